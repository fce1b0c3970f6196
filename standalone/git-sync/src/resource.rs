//! Naming the objects that Applications deploy, and telling whose they are.

mod tracking;

use std::fmt;

use k8s_openapi::Resource as _;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_apply::Manager;
use towline_schema::{
    argo::{Application, ApplicationSet},
    meta::ObjectKey,
    sync::{
        ARGO_CD_MANAGERS,
        annotation::{APPLICATION_NAMESPACE, INSTALLATION_ID, MANIFEST_DIGEST, TRACKING_ID},
        application_of_instance, tracked_instance,
    },
};

pub(crate) use self::tracking::Tracking;
use crate::json::annotation;

/// An object of any kind, in whichever version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ResourceId {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl ResourceId {
    pub(crate) fn of_namespace(name: &str) -> Self {
        Self { kind: "Namespace".into(), name: name.into(), ..Self::default() }
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }

    pub(crate) fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    /// Whether data may be lost with it, which no later sync brings back.
    pub(crate) fn holds_data(&self) -> bool {
        towline_schema::rollout::holds_data(&self.group, &self.kind)
    }

    /// Whether it stands for other objects, which may be deleted with it.
    pub(crate) fn deploys(&self) -> bool {
        let kinds = [Application::KIND, ApplicationSet::KIND];
        kinds.iter().any(|kind| self.is(Application::GROUP, kind))
    }

    pub(crate) fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub(crate) fn api_version(&self, version: &str) -> String {
        if self.group.is_empty() { version.into() } else { format!("{}/{version}", self.group) }
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}

/// An Application, as the objects that it deploys name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub(crate) key: ObjectKey,
    /// Argo CD's name for it, which has the namespace only if that is not its project's.
    pub(crate) instance: String,
    destination: String,
    pub(crate) tracking: Tracking,
}

/// Whose a live object is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    Ours,
    Nobodys,
    /// That of this Application. The namespace is empty if the annotations leave it out.
    Theirs(ObjectKey),
    /// As good as nobody's: the Application that it names is gone, is a hub's original, or is a
    /// namesake in another installation.
    Abandoned(ObjectKey),
}

impl Owner {
    pub(crate) fn new(key: ObjectKey, home: &str, destination: &str) -> Self {
        let instance = if key.namespace == home { key.name.clone() } else { qualified(&key) };
        Self { key, instance, destination: destination.into(), tracking: Tracking::default() }
    }

    pub(crate) fn is(&self, id: &ResourceId) -> bool {
        id.is(Application::GROUP, Application::KIND) && id.key() == self.key
    }

    /// Argo CD's `SetAppInstance` gives a cluster-scoped object the destination's namespace here.
    pub(crate) fn tracking_id(&self, id: &ResourceId) -> String {
        let namespace = if id.namespace.is_empty() { &self.destination } else { &id.namespace };
        format!("{}:{}/{}:{namespace}/{}", self.instance, id.group, id.kind, id.name)
    }

    pub(crate) fn claim_on(&self, id: &ResourceId, live: &Value) -> Claim {
        // What towline applied before there was an ID is this installation's all the same.
        let predates_id = annotation(live, INSTALLATION_ID).is_empty()
            && !annotation(live, APPLICATION_NAMESPACE).is_empty();
        match self.claim_by_name(id, live) {
            Claim::Ours if !predates_id && !self.tracking.is_of_this_installation(live) => {
                Claim::Abandoned(self.key.clone())
            }
            claim => claim,
        }
    }

    /// Whether the tracking annotation names it, in whichever installation.
    pub(crate) fn is_named_by(&self, id: &ResourceId, live: &Value) -> bool {
        self.claim_by_name(id, live) == Claim::Ours
    }

    /// Whether Argo CD, tracking by label, deployed an object for it that towline has not applied
    /// since. The label alone may be a chart's, or a controller's copy.
    pub(crate) fn inherits(&self, live: &Value, managers: &[Manager]) -> bool {
        self.tracking.instance_in_label(live) == Some(&self.instance)
            && managers.iter().any(|manager| ARGO_CD_MANAGERS.contains(&manager.name.as_str()))
            && annotation(live, MANIFEST_DIGEST).is_empty()
    }

    fn claim_by_name(&self, id: &ResourceId, live: &Value) -> Claim {
        let Some(instance) = tracked_by(id, annotation(live, TRACKING_ID)) else {
            return Claim::Nobodys;
        };
        let home = annotation(live, APPLICATION_NAMESPACE);
        let named = application_of_instance(instance, home);
        let is_ours = if home.is_empty() { instance == self.instance } else { named == self.key };
        if is_ours { Claim::Ours } else { Claim::Theirs(named) }
    }
}

fn qualified(key: &ObjectKey) -> String {
    format!("{}_{}", key.namespace, key.name)
}

pub(crate) fn tracked_by<'t>(id: &ResourceId, tracking_id: &'t str) -> Option<&'t str> {
    tracked_instance(tracking_id, [&id.group, &id.kind, &id.namespace, &id.name])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_is_ours_only_by_an_annotation_that_names_it_and_us() {
        let owner = Owner::new(ObjectKey::new("argocd", "web"), "argocd", "shop");
        let id = ResourceId {
            kind: "ConfigMap".into(),
            namespace: "shop".into(),
            name: "a:b".into(),
            group: String::new(),
        };
        let ours = "web:/ConfigMap:shop/a:b";
        assert_eq!(owner.tracking_id(&id), ours);
        let theirs = |namespace, name| Claim::Theirs(ObjectKey::new(namespace, name));
        let cases = [
            (ours, "", Claim::Ours),
            (ours, "argocd", Claim::Ours),
            (ours, "team", theirs("team", "web")),
            ("team_web:/ConfigMap:shop/a:b", "", theirs("team", "web")),
            ("api:/ConfigMap:shop/a:b", "", theirs("", "api")),
            ("web:/Secret:shop/a:b", "argocd", Claim::Nobodys),
            ("web:/ConfigMap:elsewhere/a:b", "argocd", Claim::Nobodys),
            ("web", "", Claim::Nobodys),
        ];
        for (tracking_id, namespace, expected) in cases {
            let annotations = json!({TRACKING_ID: tracking_id, APPLICATION_NAMESPACE: namespace});
            let live = json!({"metadata": {"annotations": annotations}});
            assert_eq!(owner.claim_on(&id, &live), expected, "{tracking_id} in {namespace:?}");
        }
    }

    #[test]
    fn a_namesake_in_another_installation_is_not_us() {
        let id = ResourceId::of_namespace("a");
        let cases = [
            ("east", "east", "", true),
            ("east", "west", "argocd", false),
            ("east", "", "", false),
            ("east", "", "argocd", true),
            ("", "west", "", false),
        ];
        for (ours, its, namespace, is_ours) in cases {
            let mut owner = Owner::new(ObjectKey::new("argocd", "web"), "argocd", "shop");
            owner.tracking.set_installation(ours).unwrap();
            let live = json!({"metadata": {"annotations": {
                TRACKING_ID: owner.tracking_id(&id), INSTALLATION_ID: its, APPLICATION_NAMESPACE: namespace,
            }}});
            assert_eq!(owner.claim_on(&id, &live) == Claim::Ours, is_ours, "{ours:?} {its:?}");
        }
    }

    #[test]
    fn an_application_away_from_its_project_is_named_with_its_namespace() {
        let owner = Owner::new(ObjectKey::new("team", "web"), "argocd", "shop");
        assert_eq!(owner.tracking_id(&ResourceId::of_namespace("a")), "team_web:/Namespace:shop/a");
    }
}
