//! The objects that the benchmark writes, as an admin and as Argo CD.

use serde_json::{Value, json};
use towline_schema::{
    argo,
    pull::wire::{annotation, label},
};

/// Holds the hub's switch.
pub(crate) const HUB_NAMESPACE: &str = "towline";
/// Holds the Applications, on the hub and on the spokes.
pub(crate) const NAMESPACE: &str = "argocd";
const ARGO: &str = "argoproj.io/v1alpha1";

/// One Application of a set.
#[derive(Clone)]
pub(crate) struct App {
    pub(crate) set: String,
    pub(crate) set_uid: String,
    pub(crate) cluster: String,
}

impl App {
    pub(crate) fn name(&self) -> String {
        format!("{}-{}", self.set, self.cluster)
    }

    pub(crate) fn manifest(&self) -> Value {
        let mut metadata = pulled_to(&self.cluster);
        metadata["name"] = json!(self.name());
        metadata["ownerReferences"] = json!([{"apiVersion": ARGO, "kind": "ApplicationSet", "name": self.set, "uid": self.set_uid}]);
        json!({"apiVersion": ARGO, "kind": "Application", "metadata": metadata, "spec": spec(&self.set)})
    }

    /// The patch by which Argo CD says that it is Synced and Healthy.
    pub(crate) fn healthy(&self) -> Value {
        let spec = spec(&self.set);
        let compared = json!({"source": spec["source"], "destination": spec["destination"]});
        let resources = [("apps", "Deployment"), ("", "Service")].map(|(group, kind)| {
            json!({"group": group, "version": "v1", "kind": kind, "namespace": self.set, "name": "web", "status": "Synced"})
        });
        json!({"status": {
            "health": {"status": argo::HEALTHY},
            "sync": {"status": argo::SYNCED, "revision": REVISION, "comparedTo": compared},
            "operationState": {"operation": {"sync": {}}, "phase": "Succeeded", "startedAt": STARTED_AT},
            "resources": resources,
        }})
    }
}

pub(crate) const REVISION: &str = "0123456789abcdef0123456789abcdef01234567";
pub(crate) const STARTED_AT: &str = "2026-01-01T00:00:00Z";

/// The metadata, but for a name, of an Application that is delivered to `cluster`.
pub(crate) fn pulled_to(cluster: &str) -> Value {
    let annotations = json!({annotation::CLUSTER: cluster, argo::SKIP_RECONCILE: "true"});
    json!({"namespace": NAMESPACE, "labels": {label::PULL: "true"}, "annotations": annotations})
}

fn spec(set: &str) -> Value {
    json!({
        "project": argo::DEFAULT_PROJECT,
        "source": {"repoURL": "https://git.example.com/apps.git", "path": set, "targetRevision": "main"},
        "destination": {"server": argo::IN_CLUSTER_SERVER, "namespace": set},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    })
}

/// A set that generates nothing: the benchmark writes its Applications itself.
pub(crate) fn application_set(name: &str) -> Value {
    let spec = json!({"generators": [], "template": {"metadata": {}, "spec": spec(name)}});
    json!({"apiVersion": ARGO, "kind": "ApplicationSet", "metadata": {"namespace": NAMESPACE, "name": name}, "spec": spec})
}

pub(crate) fn project() -> Value {
    let metadata = json!({"namespace": NAMESPACE, "name": argo::DEFAULT_PROJECT});
    let spec = json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]});
    json!({"apiVersion": ARGO, "kind": "AppProject", "metadata": metadata, "spec": spec})
}

pub(crate) fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub(crate) fn managed_cluster(name: &str, labels: &Value) -> Value {
    let api_version = "cluster.open-cluster-management.io/v1";
    let metadata = json!({"name": name, "labels": labels});
    json!({"apiVersion": api_version, "kind": "ManagedCluster", "metadata": metadata, "spec": {"hubAcceptsClient": true}})
}

/// One role and one binding, where `towline cluster add` makes a pair for each cluster. The hub's
/// port still keeps each token to its own cluster.
pub(crate) fn rights_of_all_agents() -> [Value; 2] {
    let (group, name) = ("rbac.authorization.k8s.io", "simulated-agents");
    let (api_version, metadata) = (format!("{group}/v1"), json!({"name": name}));
    let rules = json!([{
        "apiGroups": ["work.open-cluster-management.io", "coordination.k8s.io"],
        "resources": ["manifestworks", "manifestworks/status", "leases"],
        "verbs": ["get", "list", "watch", "patch", "update"],
    }]);
    [
        json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": api_version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:serviceaccounts"}],
        }),
    ]
}

/// One page of a decision, and the status patch that fills it.
pub(crate) fn decision(page: usize, clusters: &[String]) -> (Value, Value) {
    let metadata = json!({"namespace": NAMESPACE, "name": format!("fleet-{page}")});
    let decisions: Value =
        clusters.iter().map(|name| json!({"clusterName": name, "reason": ""})).collect();
    let api_version = "cluster.open-cluster-management.io/v1beta1";
    (
        json!({"apiVersion": api_version, "kind": "PlacementDecision", "metadata": metadata}),
        json!({"status": {"decisions": decisions}}),
    )
}
