//! Watching for the freeze signal on the hub's API server. The hub's port sends it among the works.

use std::{convert::Infallible, mem, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use towline_runtime::{Api, Client, Scope, backoff};
use towline_schema::pull::FreezeSignal;
use towline_switch::follow_signal;

use super::works::Works;

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A whole fleet may lack the right for good, and must not keep the API server busy with asking.
const SLOWEST_RETRY: Duration = Duration::from_mins(5);

pub(crate) async fn follow(hub: &Client, works: &Works) -> Infallible {
    let key = FreezeSignal::key();
    wait_until_readable(&Api::new(hub), &Scope::object(&key), works).await;
    let heed = |signal: FreezeSignal| {
        let is_raised = !signal.is_empty();
        works.set_signal(signal);
        if is_raised {
            announce();
        }
    };
    follow_signal(hub, &key, FreezeSignal::in_config_map, heed).await
}

pub(crate) fn announce() {
    tracing::info!("the switch has gone off; its works wait for the freeze order");
}

/// A hub that OCM or an older towline has set up lets no agent read it, which is no fault.
async fn wait_until_readable(api: &Api<ConfigMap>, scope: &Scope, works: &Works) {
    let mut has_told = false;
    for pause in backoff(FIRST_RETRY, SLOWEST_RETRY) {
        works.cache.current().await;
        match api.current_version(scope).await {
            Ok(_) => return,
            Err(error) if error.is_forbidden() && !mem::replace(&mut has_told, true) => {
                tracing::info!(
                    "the switch may take longer to stop this agent, until the hub's ClusterRole \
                     towline-freeze-signal is bound to it: {error}"
                );
            }
            Err(_) => {}
        }
        tokio::time::sleep(pause).await;
    }
}
