//! Keeping out of the way of upstream's pull model. Two hubs would undo each other's works.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ObjectReference};
use kube::Resource;
use tokio::sync::watch;
use towline_runtime::{Api, Cache, Client, Events, Scope, Shutdown};
use towline_schema::{
    counterpart::PULL_MODEL_DEPLOYMENTS,
    meta::{Meta, ObjectKey},
};

/// Runs `controllers` once upstream has stopped, and fails if it starts again.
pub(super) async fn in_its_absence(
    client: &Client,
    shutdown: &Shutdown,
    controllers: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let upstream = Upstream::watch(client);
    if shutdown.run_until_cancelled(upstream.stopped()).await.is_none() {
        return Ok(());
    }
    tokio::select! {
        biased;
        deployment = upstream.started() => anyhow::bail!(
            "Deployment {deployment} runs again; exiting, so that a restart can stand by"
        ),
        result = controllers => result,
    }
}

/// Upstream's Deployment, under each of its names. Unlike a counterpart that towline stands
/// aside for, it is not remembered: stopping it is how an admin hands over.
struct Upstream {
    deployments: [Cache<Deployment>; 2],
    changed: watch::Sender<()>,
    events: Events,
}

impl Upstream {
    fn watch(client: &Client) -> Self {
        let changed = watch::Sender::new(());
        let deployments = PULL_MODEL_DEPLOYMENTS.map(|name| {
            let cache = Cache::start(Api::new(client), Scope::object(&ObjectKey::new("", name)));
            let changed = changed.clone();
            cache.subscribe(move |_, _| changed.send_replace(()));
            cache
        });
        Self { deployments, changed, events: Events::new(client, "towline-hub") }
    }

    /// Returns once it is known not to run, and says meanwhile how to stop it.
    async fn stopped(&self) {
        for cache in &self.deployments {
            cache.synced().await;
        }
        let (mut changed, mut announced) = (self.changed.subscribe(), None);
        while let Some((key, about)) = self.find() {
            if announced.replace(key.clone()).as_ref() != Some(&key) {
                let message = format!(
                    "towline refuses to propagate while Deployment {key} runs. Compare the two with \
                     `towline hub --dry-run`; to hand over, run `kubectl scale deployment -n {} {} \
                     --replicas=0`",
                    key.namespace, key.name
                );
                tracing::warn!("{message}");
                self.events.warning(about, "TowlineStandsBy", &message).await;
            }
            drop(changed.changed().await);
        }
    }

    /// Returns its name once it runs.
    async fn started(&self) -> ObjectKey {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some((key, _)) = self.find() {
                return key;
            }
            drop(changed.changed().await);
        }
    }

    fn find(&self) -> Option<(ObjectKey, ObjectReference)> {
        let running = self
            .deployments
            .iter()
            .flat_map(Cache::all)
            .find(|deployment| runs_upstream(deployment))?;
        Some((running.key(), running.object_ref(&())))
    }
}

fn runs_upstream(deployment: &Deployment) -> bool {
    let Some(spec) = &deployment.spec else { return false };
    let has_pods = deployment.status.as_ref().and_then(|status| status.replicas) > Some(0);
    // An admin may have put towline into upstream's own Deployment.
    let is_towline = spec.template.spec.iter().flat_map(|pod| &pod.containers).any(|container| {
        container.command.iter().chain(&container.args).flatten().take(2).any(|word| word == "hub")
    });
    (spec.replicas != Some(0) || has_pods) && !is_towline
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn upstream_runs_until_its_last_pod_is_gone() {
        let cases = [
            (None, 0, "propagation", true),
            (Some(0), 1, "propagation", true),
            (Some(0), 0, "propagation", false),
            (Some(1), 1, "hub", false),
        ];
        for (wanted, pods, word, expected) in cases {
            let pod = json!({"spec": {"containers": [{"name": "c", "args": [word]}]}});
            let spec = json!({"replicas": wanted, "selector": {}, "template": pod});
            let deployment = json!({"spec": spec, "status": {"replicas": pods}});
            let read = serde_json::from_value(deployment.clone()).unwrap();
            assert_eq!(runs_upstream(&read), expected, "{deployment}");
        }
    }
}
