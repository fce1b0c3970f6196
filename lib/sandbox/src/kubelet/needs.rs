//! The Secrets and ConfigMaps without which a Pod's containers cannot be given their variables.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Container, Pod, PodSpec, Secret};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::time::sleep;

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Store {
    Secret,
    ConfigMap,
}

/// An object, or one key of it.
#[derive(Debug, PartialEq)]
struct Need<'a> {
    store: Store,
    name: &'a str,
    key: Option<&'a str>,
}

/// The Pods that lack something, by namespace and name. No change to a Pod says that it has come.
#[derive(Default)]
pub(super) struct Blocked(Mutex<HashSet<(String, String)>>);

impl Blocked {
    pub(super) fn add(&self, pod: &Pod) {
        self.0.lock().insert((pod.namespace().unwrap_or_default(), pod.name_any()));
    }

    /// Waits until it is time to try them again, and takes them out as they are by then.
    pub(super) async fn due(&self, client: &kube::Client) -> kube::Result<Vec<Pod>> {
        sleep(RETRY_INTERVAL).await;
        let (names, mut pods) = (std::mem::take(&mut *self.0.lock()), Vec::new());
        for (namespace, name) in names {
            pods.extend(Api::<Pod>::namespaced(client.clone(), &namespace).get_opt(&name).await?);
        }
        Ok(pods)
    }
}

/// What a Pod lacks, in a kubelet's words. One that has started needs nothing any more.
pub(super) async fn first_unmet(client: &kube::Client, pod: &Pod) -> kube::Result<Option<String>> {
    let is_pending = pod.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Pending"));
    let Some(spec) = pod.spec.as_ref().filter(|_| is_pending) else { return Ok(None) };
    let namespace = pod.namespace().unwrap_or_default();
    for Need { store, name, key } in needs(spec) {
        let keys: Option<Vec<String>> = match store {
            Store::Secret => (Api::<Secret>::namespaced(client.clone(), &namespace).get_opt(name))
                .await?
                .map(|secret| secret.data.unwrap_or_default().into_keys().collect()),
            Store::ConfigMap => (Api::<ConfigMap>::namespaced(client.clone(), &namespace))
                .get_opt(name)
                .await?
                .map(|config| config.data.unwrap_or_default().into_keys().collect()),
        };
        let Some(keys) = keys else {
            return Ok(Some(format!("{} {name:?} not found", format!("{store:?}").to_lowercase())));
        };
        if let Some(key) = key.filter(|key| keys.iter().all(|present| present != key)) {
            return Ok(Some(format!("couldn't find key {key} in {store:?} {namespace}/{name}")));
        }
    }
    Ok(None)
}

/// Volumes are not acted out, so whatever a Pod mounts is taken to exist.
fn needs(spec: &PodSpec) -> Vec<Need<'_>> {
    let is_mounted = |need: &Need<'_>| {
        spec.volumes.iter().flatten().any(|volume| {
            let mounted = match need.store {
                Store::Secret => volume.secret.as_ref().and_then(|it| it.secret_name.as_deref()),
                Store::ConfigMap => volume.config_map.as_ref().map(|it| it.name.as_str()),
            };
            mounted == Some(need.name)
        })
    };
    spec.containers.iter().flat_map(needs_of).filter(|need| !is_mounted(need)).collect()
}

fn needs_of<'a>(container: &'a Container) -> Vec<Need<'a>> {
    let mut needs = Vec::new();
    let mut add = |store, name: &'a str, key: Option<&'a str>, optional| {
        if optional != Some(true) {
            needs.push(Need { store, name, key });
        }
    };
    for source in container.env_from.iter().flatten() {
        if let Some(secret) = &source.secret_ref {
            add(Store::Secret, &secret.name, None, secret.optional);
        }
        if let Some(config) = &source.config_map_ref {
            add(Store::ConfigMap, &config.name, None, config.optional);
        }
    }
    for source in container.env.iter().flatten().filter_map(|it| it.value_from.as_ref()) {
        if let Some(secret) = &source.secret_key_ref {
            add(Store::Secret, &secret.name, Some(&secret.key), secret.optional);
        }
        if let Some(config) = &source.config_map_key_ref {
            add(Store::ConfigMap, &config.name, Some(&config.key), config.optional);
        }
    }
    needs
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_what_its_variables_require_and_it_does_not_mount() {
        let variable = |source| json!({"name": "A", "valueFrom": source});
        let container = json!({
            "name": "main",
            "envFrom": [{"configMapRef": {"name": "all"}}, {"secretRef": {"name": "mounted"}}],
            "env": [
                variable(json!({"secretKeyRef": {"name": "db", "key": "password"}})),
                variable(json!({"configMapKeyRef": {"name": "extra", "key": "a", "optional": true}})),
            ],
        });
        let volume = json!({"name": "files", "secret": {"secretName": "mounted"}});
        let spec = json!({"containers": [container], "volumes": [volume]});
        let expected = [
            Need { store: Store::ConfigMap, name: "all", key: None },
            Need { store: Store::Secret, name: "db", key: Some("password") },
        ];
        assert_eq!(needs(&serde_json::from_value(spec).unwrap()), expected);
    }
}
