//! The freeze signal for agents that read the API server: one ConfigMap, which all of them watch.
//!
//! It names each model that is off, for as long as that has works to freeze.

use std::{sync::Once, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use towline_runtime::{Api, Client, Error, Next, Preconditions, Queue, Shutdown};
use towline_schema::{
    meta::{Meta, ObjectKey},
    pull::FreezeSignal,
};
use towline_switch::Switch;

/// How often a signal that stands is checked against the sweep.
const WHILE_STANDING: Duration = Duration::from_secs(2);
/// How often the hub looks for one that it has not sent, as a restored backup may hold.
const AT_REST: Duration = Duration::from_mins(1);

pub(crate) struct Signaller {
    api: Api<ConfigMap>,
    queue: Queue<ObjectKey>,
}

impl Signaller {
    pub(crate) fn new(client: &Client) -> Self {
        Self { api: Api::new(client), queue: Queue::new("freeze-signal") }
    }

    /// Keeps the signal as `wanted` has it, which is asked again at each move of the switch.
    pub(crate) async fn run<F: Future<Output = FreezeSignal>>(
        &self,
        switch: &Switch,
        shutdown: &Shutdown,
        wanted: impl Fn() -> F,
    ) {
        let mut positions = switch.subscribe_all();
        // An earlier leader may have left one, or failed to send one.
        positions.mark_changed();
        let follow_switch = async {
            while positions.changed().await.is_ok() {
                self.queue.add(FreezeSignal::key());
            }
        };
        let warning = Once::new();
        let pass = async |key| match self.publish(&key, wanted().await).await {
            // A hub under an older role may lack the right, and its orders stop agents without it.
            Err(error) if error.is_forbidden() => {
                warning.call_once(|| {
                    tracing::warn!("{error}; apply the hub's manifests for a faster switch");
                });
                Ok(Next::After(AT_REST))
            }
            outcome => outcome,
        };
        tokio::select! {
            () = self.queue.run(1, shutdown, pass) => {}
            () = follow_switch => {}
        }
    }

    async fn publish(&self, key: &ObjectKey, signal: FreezeSignal) -> Result<Next, Error> {
        let (live, wanted) = (self.api.get(key).await?, signal.to_config_map());
        match (live, &wanted) {
            (None, None) => {}
            (None, Some(wanted)) => drop(self.api.create(key, wanted).await?),
            (Some(live), Some(_)) if FreezeSignal::in_config_map(&live) == signal => {}
            (Some(_), Some(wanted)) => drop(self.api.merge_patch(key, wanted).await?),
            (Some(live), None) => {
                let same = Preconditions { uid: live.uid_str(), resource_version: None };
                self.api.delete(key, same).await?;
                tracing::info!("the freeze signal {key} is withdrawn");
            }
        }
        Ok(Next::After(wanted.map_or(AT_REST, |_| WHILE_STANDING)))
    }
}
