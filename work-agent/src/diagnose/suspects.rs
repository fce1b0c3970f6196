//! Which of an Application's objects may have failing Pods, by its own status.

use serde_json::Value;
use towline_runtime::Endpoint;
use towline_schema::{
    argo::{HEALTHY, PROGRESSING, RUNNING},
    details::Symptom,
    meta::ObjectKey,
    sync::{
        ARGO_CD_MANAGERS, INSTANCE_LABEL,
        annotation::{APPLICATION_NAMESPACE, TRACKING_ID},
        application_of_instance, tracked_instance,
    },
};

use crate::metadata::annotation;

/// Of one Application. Hooks come first.
const MAX_SUSPECTS: usize = 20;

/// The kinds that have Pods: group, version, kind and resource.
const WORKLOADS: [[&str; 4]; 8] = [
    ["", "v1", "Pod", "pods"],
    ["apps", "v1", "DaemonSet", "daemonsets"],
    ["apps", "v1", "Deployment", "deployments"],
    ["apps", "v1", "ReplicaSet", "replicasets"],
    ["apps", "v1", "StatefulSet", "statefulsets"],
    ["argoproj.io", "v1alpha1", "Rollout", "rollouts"],
    ["batch", "v1", "CronJob", "cronjobs"],
    ["batch", "v1", "Job", "jobs"],
];

/// An Application that is not well.
#[derive(Debug, PartialEq)]
pub(super) struct Case {
    pub(super) application: ObjectKey,
    /// That of its last sync, which is what the Pods are of.
    pub(super) revision: String,
    pub(super) suspects: Vec<Suspect>,
    /// Whether all are hooks that have ended, so that one look is enough.
    pub(super) is_closed: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Suspect {
    pub(super) endpoint: Endpoint,
    pub(super) kind: &'static str,
    pub(super) key: ObjectKey,
    pub(super) is_hook: bool,
}

impl Case {
    pub(super) fn of(application: &Value) -> Option<Self> {
        let (status, metadata) = (&application["status"], &application["metadata"]);
        let sync = &status["operationState"];
        let is_unwell = !["", HEALTHY].contains(&text(&status["health"]["status"]));
        let is_unfinished_hook = |task: &&Value| {
            sync["phase"] != "Succeeded"
                && !text(&task["hookType"]).is_empty()
                && [RUNNING, "Failed", "Error"].contains(&text(&task["hookPhase"]))
        };
        let hooks = list(&sync["syncResult"]["resources"]).filter(is_unfinished_hook);
        let objects = list(&status["resources"]).filter(|object| is_unwell && may_ail(object));
        let named = (hooks.clone().map(|hook| Suspect::of(hook, true)))
            .chain(objects.map(|object| Suspect::of(object, false)));
        let suspects: Vec<_> = named.flatten().take(MAX_SUSPECTS).collect();
        suspects.first()?;
        let is_running = hooks.clone().any(|hook| hook["hookPhase"] == RUNNING);
        Some(Self {
            application: ObjectKey::new(text(&metadata["namespace"]), text(&metadata["name"])),
            revision: [&sync["syncResult"], &status["sync"]]
                .into_iter()
                .find_map(revision)
                .unwrap_or_default(),
            is_closed: !is_running && suspects.iter().all(|suspect| suspect.is_hook),
            suspects,
        })
    }

    /// Whether what was found earlier may still hold.
    pub(super) fn covers(&self, symptom: &Symptom) -> bool {
        symptom.revision == self.revision
            && self.suspects.iter().any(|suspect| suspect.has(symptom))
    }

    /// Whether a live object is the Application's own. Its status also lists what it only wants.
    pub(super) fn owns(&self, suspect: &Suspect, object: &Value) -> bool {
        let Suspect { endpoint, kind, key, .. } = suspect;
        // Helm gives the objects of any release the same label.
        let mut writers = list(&object["metadata"]["managedFields"]).map(|it| text(&it["manager"]));
        let is_argo_cds = writers.any(|writer| ARGO_CD_MANAGERS.contains(&writer));
        let instance = match annotation(object, TRACKING_ID) {
            Some(id) => tracked_instance(id, [&endpoint.group, kind, &key.namespace, &key.name]),
            None => object["metadata"]["labels"][INSTANCE_LABEL].as_str().filter(|_| is_argo_cds),
        };
        let home = annotation(object, APPLICATION_NAMESPACE).unwrap_or_default();
        instance.map(|instance| application_of_instance(instance, home)).is_some_and(|named| {
            named == self.application || named == ObjectKey::new("", &self.application.name)
        })
    }
}

impl Suspect {
    fn of(listed: &Value, is_hook: bool) -> Option<Self> {
        let is_its_kind = |[group, _, kind, _]: &[&str; 4]| {
            text(&listed["group"]) == *group && listed["kind"] == *kind
        };
        let [group, version, kind, resource] = WORKLOADS.into_iter().find(is_its_kind)?;
        let key = ObjectKey::new(text(&listed["namespace"]), text(&listed["name"]));
        let endpoint =
            Endpoint { group: group.into(), version: version.into(), resource: resource.into() };
        (!key.namespace.is_empty()).then_some(Self { endpoint, kind, key, is_hook })
    }

    pub(super) fn has(&self, symptom: &Symptom) -> bool {
        (self.kind, &self.key.namespace, &self.key.name)
            == (&symptom.kind, &symptom.namespace, &symptom.name)
    }
}

/// Since version 3, Argo CD leaves the health of single objects out. It calls those `Unknown` that
/// the project does not permit.
fn may_ail(object: &Value) -> bool {
    object["hook"] != true
        && match text(&object["health"]["status"]) {
            "" => object["status"] != "Unknown",
            health => [PROGRESSING, "Degraded"].contains(&health),
        }
}

fn revision(holder: &Value) -> Option<String> {
    let several: Vec<_> = list(&holder["revisions"]).map(text).collect();
    [text(&holder["revision"]).to_owned(), several.join(",")].into_iter().find(|it| !it.is_empty())
}

fn list(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn case(status: &Value) -> Option<Case> {
        Case::of(&json!({"metadata": {"namespace": "team", "name": "web"}, "status": status}))
    }

    fn unwell(mut changes: Value) -> Value {
        let web =
            json!({"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"});
        json_patch::merge(&mut changes, &web);
        json!({"health": {"status": "Progressing"}, "resources": [changes]})
    }

    #[test]
    fn only_workloads_and_hooks_that_may_ail_are_suspects() {
        let hook = |phase: &str, outcome: &str| {
            let job = json!({
                "group": "batch", "kind": "Job", "namespace": "shop", "name": "migrate",
                "hookType": "PostSync", "hookPhase": outcome,
            });
            let sync = json!({"phase": phase, "syncResult": {"resources": [job]}});
            json!({"health": {"status": "Healthy"}, "operationState": sync})
        };
        let mut well = unwell(json!({}));
        well["health"]["status"] = json!("Healthy");
        let cases = [
            (json!({"resources": 7, "operationState": []}), None),
            (well, None),
            (unwell(json!({"health": {"status": "Degraded"}})), Some(("web", false))),
            (unwell(json!({"health": {"status": "Missing"}})), None),
            (unwell(json!({"status": "Synced"})), Some(("web", false))),
            (unwell(json!({"status": "Unknown"})), None),
            (hook("Running", "Running"), Some(("migrate", false))),
            (hook("Failed", "Failed"), Some(("migrate", true))),
            (hook("Running", "Succeeded"), None),
        ];
        for (status, expected) in cases {
            let case = case(&status);
            let first = case.as_ref().map(|it| (it.suspects[0].key.name.as_str(), it.is_closed));
            assert_eq!(first, expected, "{status}");
        }
    }

    #[test]
    fn another_applications_object_is_not_looked_at() {
        let case = case(&unwell(json!({}))).unwrap();
        let tracked = |instance: &str, home: Option<&str>| {
            let id = format!("{instance}:apps/Deployment:shop/web");
            json!({"annotations": {TRACKING_ID: id, APPLICATION_NAMESPACE: home}, "labels": {INSTANCE_LABEL: "web"}})
        };
        let labelled = |by: &str| json!({"labels": {INSTANCE_LABEL: "web"}, "managedFields": [{"manager": by}]});
        let cases = [
            (tracked("web", None), true),
            (tracked("team_web", Some("team")), true),
            (tracked("web", Some("other")), false),
            (tracked("other_web", None), false),
            (tracked("api", None), false),
            (labelled("argocd-controller"), true),
            (json!({"annotations": {TRACKING_ID: "web:batch/Job:shop/web"}}), false),
            (labelled("helm"), false),
            (json!({}), false),
        ];
        for (metadata, expected) in cases {
            assert_eq!(
                case.owns(&case.suspects[0], &json!({"metadata": metadata})),
                expected,
                "{metadata}"
            );
        }
    }
}
