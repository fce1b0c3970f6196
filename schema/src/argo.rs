//! Argo CD's kinds, as views that are read whole and written by patches.

mod normal;
pub mod set;

use kube::core::ObjectMeta;
pub use normal::{drop_unset, normalise};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    details::ComparedTo,
    foreign::{Shape, foreign_kind, lenient, lenient_list},
    json::RawJson,
};

/// Asks Argo CD to compare an Application with its source again. It is removed once done.
pub const REFRESH: &str = "argocd.argoproj.io/refresh";
/// What an Argo CD notes on an Application for itself, and changes or removes as it goes.
pub const BOOKKEEPING: [&str; 4] = [
    "argocd.argoproj.io/hydrate",
    "argocd.argoproj.io/hydrate-timestamp",
    "argocd.argoproj.io/refresh-timestamp",
    "notified.notifications.argoproj.io",
];
/// Keeps the hub's own Argo CD away from an Application.
pub const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
/// Options for syncing one object.
pub const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
/// On a namespace, names the Argo CD instance that may deploy into it.
pub const MANAGED_BY: &str = "argocd.argoproj.io/managed-by";
/// Selects the Deployments of an Argo CD installation.
pub const INSTALLATION_SELECTOR: &str = "app.kubernetes.io/part-of=argocd";
/// Makes Argo CD delete the workload along with its Application.
pub const RESOURCES_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
/// Its form that does not wait for the dependents of the workload's objects.
pub const BACKGROUND_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io/background";
/// How an Application names the cluster that it is stored in.
pub const IN_CLUSTER_SERVER: &str = "https://kubernetes.default.svc";
/// The project that every Argo CD creates for itself.
pub const DEFAULT_PROJECT: &str = "default";
/// The sync status of a workload that matches its source.
pub const SYNCED: &str = "Synced";
/// The health status of a workload that works.
pub const HEALTHY: &str = "Healthy";
/// The health status of a workload that is rolling out.
pub const PROGRESSING: &str = "Progressing";
/// The phase of a sync that has not ended.
pub const RUNNING: &str = "Running";
/// The phase that a person gives a running sync to stop it.
pub const TERMINATING: &str = "Terminating";
/// The sync or health status when nothing is known.
pub const UNKNOWN: &str = "Unknown";

/// Whether a finalizer makes Argo CD delete the workload, in any of its three spellings.
pub fn cascades(finalizer: &str) -> bool {
    matches!(finalizer.strip_prefix(RESOURCES_FINALIZER), Some("" | "/foreground" | "/background"))
}

/// Whether a `syncPolicy` makes its Application sync by itself.
pub fn is_automated(sync_policy: &Value) -> bool {
    let automated = &sync_policy["automated"];
    automated.is_object() && automated["enabled"] != false
}

/// The source that is synced under a `sourceHydrator`: the branch that the hydrator writes to.
pub fn hydrated_source(hydrator: &Value) -> Value {
    let (dry, hydrated) = (&hydrator["drySource"], &hydrator["syncSource"]);
    let own_url = hydrated.get("repoURL").filter(|url| url.is_string() && *url != "");
    json!({
        "repoURL": own_url.unwrap_or(&dry["repoURL"]),
        "path": hydrated["path"],
        "targetRevision": hydrated["targetBranch"],
    })
}

/// The sources of a spec that Argo CD uses, in its order of precedence. With none, this is one null.
pub fn sources(spec: &Value) -> Vec<Value> {
    let hydrator = &spec["sourceHydrator"];
    match spec["sources"].as_array() {
        _ if hydrator.is_object() => vec![hydrated_source(hydrator)],
        Some(sources) if !sources.is_empty() => sources.clone(),
        _ => vec![spec["source"].clone()],
    }
}

/// Whether a source with this `repoURL` and `chart` is in Git, and not in a chart's repository or a
/// registry.
pub fn is_git_source(url: &str, chart: &str) -> bool {
    chart.is_empty() && !url.trim().starts_with("oci://")
}

/// Whether a finalizer is one that Argo CD adds to an Application with PreDelete or PostDelete hooks.
pub fn runs_hooks(finalizer: &str) -> bool {
    set::KEPT_FINALIZERS.contains(&finalizer.strip_suffix("/cleanup").unwrap_or(finalizer))
}

/// Whether a finalizer is removed by whoever carries out an Application's deletion.
pub fn finalizes(finalizer: &str) -> bool {
    cascades(finalizer) || runs_hooks(finalizer)
}

/// A workload, and the source that it is synced from. Any stored Application decodes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Application {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    /// The whole spec, unchecked.
    pub spec: Option<RawJson>,
    /// A sync that has been requested and has not finished.
    pub operation: Option<RawJson>,
    /// The part of the status that towline reads.
    #[serde(deserialize_with = "lenient")]
    pub status: ApplicationStatus,
}

foreign_kind!(
    Application, NamespaceResourceScope, "argoproj.io" / "v1alpha1" / "applications",
    short: ["app", "apps"],
    Shape {
        fields: &["spec", "operation", "status"],
        status_subresource: false,
        columns: &[
            ("Sync Status", ".status.sync.status"),
            ("Health Status", ".status.health.status"),
        ],
    }
);

impl Application {
    /// The spec, decoded anew on each call, or null if it has none.
    pub fn spec_value(&self) -> Value {
        self.spec.as_ref().and_then(|spec| spec.parse().ok()).unwrap_or_default()
    }

    /// The name in `spec.project`, if that is a non-empty string.
    pub fn project(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Spec {
            project: String,
        }
        let Spec { project } = self.spec.as_ref()?.parse().ok()?;
        (!project.is_empty()).then_some(project)
    }

    /// The name of the first ApplicationSet among the owners. A mirror belongs to no set.
    pub fn application_set(&self) -> Option<&str> {
        use k8s_openapi::Resource;
        let set = self.metadata.owner_references.iter().flatten().find(|owner| {
            owner.kind.eq_ignore_ascii_case(ApplicationSet::KIND)
                && owner.api_version.eq_ignore_ascii_case(ApplicationSet::API_VERSION)
        });
        set.filter(|_| !crate::mirror::is_mirror(self)).map(|owner| owner.name.as_str())
    }
}

/// How an Application is doing. A missing or malformed field is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ApplicationStatus {
    /// Whether the workload works.
    #[serde(deserialize_with = "lenient")]
    pub health: Health,
    /// Whether the workload matches its source.
    #[serde(deserialize_with = "lenient")]
    pub sync: SyncStatus,
    /// The running or last sync.
    #[serde(deserialize_with = "lenient")]
    pub operation_state: OperationState,
    /// When the workload was compared with its source, in RFC 3339.
    #[serde(deserialize_with = "lenient")]
    pub reconciled_at: String,
    /// Errors, warnings and notes. Several controllers share the list, each with its own types.
    #[serde(deserialize_with = "lenient_list")]
    pub conditions: Vec<ApplicationCondition>,
}

/// Whether a workload works.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Health {
    /// Such as `Healthy`, `Progressing` or `Degraded`.
    pub status: String,
    /// Why.
    pub message: String,
}

/// Whether a workload matches its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SyncStatus {
    /// `Synced`, `OutOfSync` or `Unknown`.
    pub status: String,
    /// The revision that it was compared with.
    pub revision: String,
    /// The spec that it was compared with. The hub does not write this for what it delivers.
    #[serde(rename = "comparedTo", deserialize_with = "ComparedTo::read")]
    pub compared_to: Option<ComparedTo>,
}

/// A running or finished sync.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct OperationState {
    /// Such as `Running`, `Succeeded` or `Failed`.
    pub phase: String,
    /// When it began, in RFC 3339.
    pub started_at: String,
    /// When it ended, in RFC 3339.
    pub finished_at: String,
}

/// Something to know about an Application. Unlike most conditions it has no status: it is
/// listed while it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApplicationCondition {
    /// Argo CD shows a type that ends in `Error` or `Warning` as one.
    #[serde(rename = "type")]
    pub type_: String,
    /// The cause and the way out.
    pub message: String,
    /// Since when, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
}

/// What a group of Applications may deploy, from where and to where.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AppProject {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    /// The whole spec, unchecked.
    pub spec: Option<RawJson>,
}

foreign_kind!(
    AppProject, NamespaceResourceScope, "argoproj.io" / "v1alpha1" / "appprojects",
    short: ["appproj", "appprojs"],
    Shape { fields: &["spec", "status"], status_subresource: false, columns: &[] }
);

/// A generator of Applications.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ApplicationSet {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    /// The whole spec, unchecked.
    pub spec: Option<RawJson>,
    /// How generating went.
    #[serde(deserialize_with = "lenient")]
    pub status: set::Status,
}

foreign_kind!(
    ApplicationSet, NamespaceResourceScope, "argoproj.io" / "v1alpha1" / "applicationsets",
    short: ["appset", "appsets"],
    Shape { fields: &["spec", "status"], status_subresource: true, columns: &[] }
);

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;
    use serde_json::{Value, json};

    use super::*;

    fn application(object: &Value) -> Application {
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn a_malformed_field_spoils_only_itself() {
        let status = json!({"health": 7, "conditions": "x", "sync": {"status": "Synced"}});
        let app = application(&json!({"spec": {"project": ["a"]}, "status": status}));
        assert_eq!(app.project(), None);
        assert_eq!(app.status.health, Health::default());
        assert_eq!(app.status.sync.status, SYNCED);
        assert_eq!(application(&json!({"spec": null, "status": 1})), Application::default());
    }

    #[test]
    fn the_set_is_the_first_owner_of_that_kind_in_any_case() {
        let owner = |api_version, kind, name| json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": "1"});
        let owners = [
            owner("example.com/v1", "ApplicationSet", "foreign"),
            owner("ArgoProj.io/v1alpha1", "applicationset", "first"),
            owner("argoproj.io/v1alpha1", "ApplicationSet", "second"),
        ];
        let app = application(&json!({"metadata": {"ownerReferences": owners}}));
        assert_eq!(app.application_set(), Some("first"));
    }

    #[test]
    fn only_argo_cds_resource_finalizers_cascade() {
        for (suffix, expected) in [("", true), ("/background", true), (".example.com", false)] {
            assert_eq!(cascades(&format!("{RESOURCES_FINALIZER}{suffix}")), expected, "{suffix}");
        }
    }

    #[test]
    fn the_application_crd_keeps_unknown_fields_and_has_no_subresource() {
        let crd = serde_json::to_value(Application::crd()).unwrap();
        let version = &crd["spec"]["versions"][0];
        assert_eq!(crd["metadata"]["name"], "applications.argoproj.io");
        assert_eq!(crd["spec"]["scope"], "Namespaced");
        assert_eq!(version["subresources"], Value::Null);
        let spec = &version["schema"]["openAPIV3Schema"]["properties"]["spec"];
        assert_eq!(spec["x-kubernetes-preserve-unknown-fields"], true);
    }
}
