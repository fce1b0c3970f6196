//! The agent's own Deployment: finding it, judging whether it may be changed, and changing it.

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, ReplicaSet},
        core::v1::{Container, Pod, PodTemplateSpec},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::Resource;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use towline_runtime::{Api, Client, Error, Scope};
use towline_schema::{
    meta::{Meta, ObjectKey},
    sync::{INSTANCE_LABEL, annotation::TRACKING_ID},
    work::wire::{annotation::SPEC_HASH, manager, upgrade::ANNOTATION},
};

use super::{
    order::{Order, State},
    successor::is_ready,
};

/// The `minReadySeconds` during a trial: a year. No new pod counts as available meanwhile, so
/// Kubernetes removes no old one, whatever the probes say.
const HOLD: i32 = 365 * 24 * 60 * 60;
/// The agent's container, in a pod that has several.
const CONTAINER: &str = "agent";
/// The labels and annotations by which other tools mark what they would change back.
const MANAGERS: [(&str, &str); 7] = [
    (TRACKING_ID, "an Application"),
    (manager::FLUX, "Flux"),
    (manager::HELM, "Helm"),
    (SPEC_HASH, "an operator"),
    (manager::KLUSTERLET, "OCM's operator"),
    (manager::MANAGED_BY, "another tool"),
    (INSTANCE_LABEL, "an Application or a release"),
];

/// One attempt at an order, as the Deployment records it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Trial {
    pub(super) order: Order,
    /// The image to return to.
    pub(super) from: String,
    pub(super) state: State,
    pub(super) message: String,
    /// When the present state must have ended.
    pub(super) deadline: Timestamp,
    /// What to restore at the end.
    pub(super) pace: Pace,
}

/// The fields of a Deployment that a trial borrows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pace {
    min_ready_seconds: Option<i32>,
    progress_deadline_seconds: Option<i32>,
}

impl Pace {
    /// An API server wants the deadline to be the longer one.
    pub(super) const HELD: Self =
        Self { min_ready_seconds: Some(HOLD), progress_deadline_seconds: Some(HOLD + 1) };
}

/// What an upgrade reads and writes of a Deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Setting {
    pub(super) image: String,
    pub(super) pace: Pace,
    pub(super) trial: Option<Trial>,
}

/// This process's place in its cluster.
pub(super) struct Place {
    deployment: Deployment,
    /// The index of the agent's container.
    container: usize,
    pub(super) setting: Setting,
    /// As the pod's ReplicaSet names it, since admission may rewrite a pod's image.
    pub(super) own_image: String,
    pub(super) is_ready: bool,
}

impl Place {
    /// `None` if no Deployment runs the pod.
    pub(super) async fn find(home: &Client, pod: &ObjectKey) -> Result<Option<Self>, Error> {
        let Some(pod) = Api::<Pod>::new(home).get(pod).await? else { return Ok(None) };
        let Some(set) = owner::<ReplicaSet>(home, &pod).await? else { return Ok(None) };
        let deployment = owner::<Deployment>(home, &set).await?;
        Ok(deployment.and_then(|deployment| Self::new(&pod, &set, deployment)))
    }

    fn new(pod: &Pod, set: &ReplicaSet, deployment: Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let (container, image) = agent_of(&spec.template)?;
        let setting = Setting {
            image: image.into(),
            pace: Pace {
                min_ready_seconds: spec.min_ready_seconds,
                progress_deadline_seconds: spec.progress_deadline_seconds,
            },
            trial: deployment.annotation(ANNOTATION).and_then(|it| serde_json::from_str(it).ok()),
        };
        let own_image = image_of(set)?.into();
        Some(Self { deployment, container, setting, own_image, is_ready: is_ready(pod) })
    }

    pub(super) fn obstacle(&self) -> Option<String> {
        let why = obstacle(&self.deployment)?;
        Some(format!("Deployment {} {why}", self.deployment.key()))
    }

    /// The Deployment's pods whose ReplicaSet has this image.
    pub(super) async fn pods(&self, home: &Client, image: &str) -> Result<Vec<Pod>, Error> {
        let labels = self.deployment.spec.iter().flat_map(|spec| &spec.selector.match_labels);
        let labels: Vec<_> =
            labels.flatten().map(|(key, value)| format!("{key}={value}")).collect();
        let scope = Scope::namespace(self.deployment.key().namespace).labels(labels.join(","));
        let mut pods = Vec::new();
        for pod in Api::<Pod>::new(home).list(&scope).await? {
            if owner::<ReplicaSet>(home, &pod).await?.as_ref().and_then(image_of) == Some(image) {
                pods.push(pod);
            }
        }
        Ok(pods)
    }

    /// Makes one write, which fails if the Deployment has changed since it was read. So of two
    /// pods, only one ends a trial.
    pub(super) async fn write(&mut self, home: &Client, setting: Setting) -> Result<(), Error> {
        let metadata = &self.deployment.metadata;
        let mut annotations = metadata.annotations.clone().unwrap_or_default();
        annotations
            .extend(setting.trial.iter().map(|it| (ANNOTATION.into(), json!(it).to_string())));
        let image = format!("/spec/template/spec/containers/{}/image", self.container);
        let patch = [
            ("/metadata/resourceVersion", json!(metadata.resource_version)),
            ("/metadata/annotations", json!(annotations)),
            ("/spec/minReadySeconds", json!(setting.pace.min_ready_seconds)),
            ("/spec/progressDeadlineSeconds", json!(setting.pace.progress_deadline_seconds)),
            (image.as_str(), json!(setting.image)),
        ]
        .map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        self.deployment = Api::new(home).json_patch(&self.deployment.key(), &patch).await?;
        self.setting = setting;
        Ok(())
    }
}

async fn owner<K>(home: &Client, object: &impl Meta) -> Result<Option<K>, Error>
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let mut owners = object.meta().owner_references.iter().flatten();
    let Some(owner) = owners.find(|owner| owner.kind == K::kind(&())) else { return Ok(None) };
    Api::new(home).get(&ObjectKey::new(object.key().namespace, &owner.name)).await
}

fn image_of(set: &ReplicaSet) -> Option<&str> {
    Some(agent_of(set.spec.as_ref()?.template.as_ref()?)?.1)
}

fn agent_of(template: &PodTemplateSpec) -> Option<(usize, &str)> {
    let containers = &template.spec.as_ref()?.containers;
    let is_agent = |container: &Container| containers.len() == 1 || container.name == CONTAINER;
    let index = containers.iter().position(is_agent)?;
    Some((index, containers[index].image.as_deref()?))
}

/// Why a new image would be undone, would not start, or would cost the old pod.
fn obstacle(deployment: &Deployment) -> Option<String> {
    let has = |mark| deployment.label(mark).or(deployment.annotation(mark)).is_some();
    if let Some((mark, manager)) = MANAGERS.into_iter().find(|(mark, _)| has(*mark)) {
        return Some(format!("is managed by {manager}, as {mark} shows; change the image there"));
    }
    if let Some(owner) = deployment.metadata.owner_references.iter().flatten().next() {
        return Some(format!("belongs to {} {}; change the image there", owner.kind, owner.name));
    }
    let spec = deployment.spec.as_ref()?;
    if spec.paused == Some(true) {
        return Some("is paused; resume it with `kubectl rollout resume`".into());
    }
    let rolling = spec.strategy.as_ref().and_then(|strategy| strategy.rolling_update.as_ref());
    // Hundredths of a pod. Kubernetes rounds a surge up, and what may be unavailable down.
    let share = |limit: &Option<IntOrString>| match limit.as_ref()? {
        IntOrString::Int(pods) => Some(i64::from(*pods) * 100),
        IntOrString::String(text) => {
            let percent = text.strip_suffix('%')?.parse::<i32>().ok()?;
            Some(i64::from(percent) * i64::from(spec.replicas.unwrap_or(1)))
        }
    };
    let keeps_old_pods = rolling.is_some_and(|limits| {
        share(&limits.max_surge) > Some(0) && share(&limits.max_unavailable) < Some(100)
    });
    (!keeps_old_pods).then(|| {
        "would stop the old pod first; give it the strategy RollingUpdate, with maxUnavailable 0"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deployment_that_is_unmanaged_and_keeps_its_old_pod_is_changed() {
        let rolling = |replicas, surge, unavailable| {
            let limits = json!({"maxSurge": surge, "maxUnavailable": unavailable});
            json!({"replicas": replicas, "strategy": {"rollingUpdate": limits}})
        };
        let usual = || rolling(1, json!("25%"), json!("25%"));
        let owner =
            json!({"apiVersion": "v1", "kind": "AppliedManifestWork", "name": "w", "uid": "1"});
        let cases = [
            (json!({}), usual(), None),
            (json!({}), rolling(4, json!(1), json!(0)), None),
            (json!({}), rolling(4, json!("25%"), json!("25%")), Some("old pod first")),
            (json!({}), rolling(1, json!(0), json!("25%")), Some("old pod first")),
            (json!({}), rolling(1, json!(1), json!(1)), Some("old pod first")),
            (json!({}), json!({"strategy": {"type": "Recreate"}}), Some("old pod first")),
            (json!({}), json!({"paused": true}), Some("paused")),
            (json!({"annotations": {TRACKING_ID: "a"}}), usual(), Some("an Application")),
            (json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "a"}}), usual(), Some("Flux")),
            (json!({"ownerReferences": [owner]}), usual(), Some("AppliedManifestWork w")),
        ];
        for (metadata, spec, expected) in cases {
            let object = json!({"metadata": metadata, "spec": spec});
            match (obstacle(&serde_json::from_value(object.clone()).unwrap()), expected) {
                (Some(found), Some(words)) => assert!(found.contains(words), "{found}"),
                (found, _) => assert_eq!(found.as_deref(), expected, "{object}"),
            }
        }
    }
}
