//! Clusters and placement decisions, as views that are read whole and written by patches.

mod claims;
mod home;

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::core::ObjectMeta;
use serde::Deserialize;

pub use self::{
    claims::{ClusterClaim, claim},
    home::{GRPC, HOME_LABEL, STORED_SELECTOR, TRANSPORT_LABEL, WorkHome},
};
use crate::{
    foreign::{Shape, foreign_kind, lenient},
    meta::{Meta, ObjectKey},
    mirror,
    placement::label,
};

/// The type of the condition that says whether a cluster is alive.
pub const AVAILABLE: &str = "ManagedClusterConditionAvailable";
/// The Lease, in a cluster's hub namespace, that is renewed as its heartbeat.
pub const HEARTBEAT_LEASE: &str = "managed-cluster-lease";
/// The label by which a towline hub asks its own agent to renew that Lease.
pub const HEARTBEAT_LABEL: &str = "towline.dev/heartbeat";
/// How many heartbeats a cluster may miss.
pub const HEARTBEAT_GRACE: u32 = 5;
/// The label that names the cluster that an object belongs to.
pub const NAME_LABEL: &str = "open-cluster-management.io/cluster-name";
/// The reason of a cluster's availability while it sends heartbeats.
pub const ALIVE: &str = "ManagedClusterAvailable";
/// The reason once they have stopped.
pub const SILENT: &str = "ManagedClusterLeaseUpdateStopped";
/// The reason once its namespace on the hub is gone, and its agent's credential with it.
pub const NAMESPACE_DELETED: &str = "ManagedClusterNamespaceDeleted";
/// The taint of a cluster whose heartbeat has stopped.
pub const UNREACHABLE_TAINT: &str = "cluster.open-cluster-management.io/unreachable";
/// The taint of a cluster that reports its own API server down.
pub const UNAVAILABLE_TAINT: &str = "cluster.open-cluster-management.io/unavailable";
/// On a cluster: the `timeAdded` of the one taint that towline added, and so may remove.
pub const TAINTED_AT: &str = "towline.dev/tainted-at";
/// On what the hub's placement and GitOpsCluster controllers create, and so may change or delete.
pub const MADE_BY_LABEL: &str = "towline.dev/made-by";
/// The label on a cluster's hub namespace, once `towline cluster add` has given it a credential.
pub const JOINED_LABEL: &str = "towline.dev/joined";
/// The type of the condition that OCM's registration agent sets.
pub const JOINED_BY_OCM: &str = "ManagedClusterJoined";
/// The label that repeats a cluster's name, for placements to select.
pub const OWN_NAME_LABEL: &str = "name";
/// The name of an agent's service account, role and binding in its cluster's hub namespace.
pub const AGENT_ACCOUNT: &str = "towline-agent";
/// On a heartbeat's Lease: the version of towline that renews it.
pub const AGENT_VERSION: &str = "towline.dev/agent-version";
/// On a heartbeat's Lease: its cluster's version of Kubernetes.
pub const KUBERNETES_VERSION: &str = "towline.dev/kubernetes-version";

/// What to tell of a cluster whose namespace on the hub has been deleted. The command comes early,
/// because tables show only the start of a message.
pub fn rejoin_advice(cluster: &str) -> String {
    format!(
        "its hub namespace is gone; rejoin with `towline cluster add {cluster}`, and apply the \
         output on the cluster. Its workloads keep running meanwhile. If the namespace is still \
         Terminating, wait for that to end. If the cluster joined in another way, create the namespace"
    )
}

/// When a heartbeat's Lease was last renewed, by the clock of whoever did that.
pub fn last_heartbeat(lease: &Lease) -> Option<jiff::Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

/// How often a towline hub wants this Lease renewed, if it is one of towline's.
pub fn requested_interval(lease: &Lease) -> Option<Duration> {
    lease.label(HEARTBEAT_LABEL)?;
    let seconds = u64::try_from(lease.spec.as_ref()?.lease_duration_seconds?).ok()?;
    (seconds > 0).then(|| Duration::from_secs(seconds))
}

/// A cluster of the fleet. Its works are in the hub namespace of the same name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ManagedCluster {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    /// What the hub's admin has set.
    #[serde(deserialize_with = "lenient")]
    pub spec: ManagedClusterSpec,
    /// What is known of the cluster.
    #[serde(deserialize_with = "lenient")]
    pub status: ManagedClusterStatus,
}

foreign_kind!(
    ManagedCluster, ClusterResourceScope,
    "cluster.open-cluster-management.io" / "v1" / "managedclusters",
    short: ["mcl", "mcls"],
    Shape {
        fields: &["spec", "status"],
        status_subresource: true,
        columns: &[(
            "Available",
            r#".status.conditions[?(@.type=="ManagedClusterConditionAvailable")].status"#,
        )],
    }
);

impl ManagedCluster {
    /// The condition that says whether the cluster is alive, if anything has judged that.
    pub fn availability(&self) -> Option<&ClusterCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == AVAILABLE)
    }

    /// Whether this is the hub's own cluster, by the name or label that OCM gives it.
    pub fn is_local(&self) -> bool {
        const LOCAL: &str = "local-cluster";
        self.name() == LOCAL || self.label(LOCAL) == Some("true")
    }

    /// Whether its agent has been allowed to write mirrors, for which its hub namespace is kept.
    pub fn may_mirror(&self) -> bool {
        self.label(mirror::CLUSTER_LABEL).is_some()
    }

    /// The time between its heartbeats.
    pub fn heartbeat_interval(&self) -> Duration {
        let seconds = self.spec.lease_duration_seconds.filter(|&seconds| seconds > 0);
        Duration::from_secs(seconds.unwrap_or(60).into())
    }

    /// Whether a deletion may be sent to it: it is neither down nor being removed.
    pub fn is_reachable(&self) -> bool {
        !self.is_unreachable() && !self.is_deleting()
    }

    /// Whether the cluster is tainted or reported as down. One that nothing has judged is not.
    pub fn is_unreachable(&self) -> bool {
        let marks_outage =
            |taint: &Taint| [UNREACHABLE_TAINT, UNAVAILABLE_TAINT].contains(&taint.key.as_str());
        self.spec.taints.iter().any(marks_outage)
            || self.availability().is_some_and(|condition| condition.status != "True")
    }
}

/// What the hub's admin has set for a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ManagedClusterSpec {
    /// Seconds between heartbeats; absent or 0 means 60.
    #[serde(deserialize_with = "lenient")]
    pub lease_duration_seconds: Option<u32>,
    /// Marks that keep placements away.
    #[serde(deserialize_with = "lenient")]
    pub taints: Vec<Taint>,
}

/// A mark that keeps placements away from a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Taint {
    /// What it stands for.
    pub key: String,
    /// A detail that tolerations can match.
    #[serde(deserialize_with = "lenient")]
    pub value: String,
    /// What it does.
    #[serde(deserialize_with = "lenient")]
    pub effect: crate::placement::Effect,
    /// When it was added, which is when a timed toleration starts to run out.
    #[serde(rename = "timeAdded", deserialize_with = "lenient")]
    pub time_added: Option<jiff::Timestamp>,
}

/// What is known of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ManagedClusterStatus {
    /// Whether it has been accepted, has joined and is alive.
    pub conditions: Vec<ClusterCondition>,
    #[serde(deserialize_with = "lenient")]
    cluster_claims: Vec<Claim>,
    #[serde(deserialize_with = "lenient")]
    version: Versions,
}

impl ManagedClusterStatus {
    /// What the cluster says of itself, as names and values.
    pub fn claims(&self) -> impl Iterator<Item = (&str, &str)> {
        self.cluster_claims.iter().map(|claim| (claim.name.as_str(), claim.value.as_str()))
    }

    /// Its version of Kubernetes, as OCM's registration reports it.
    pub fn kubernetes_version(&self) -> Option<&str> {
        self.version.kubernetes.as_deref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Claim {
    name: String,
    value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Versions {
    kubernetes: Option<String>,
}

/// A standard condition, any field of which may be missing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterCondition {
    /// What it is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// Why, as one word.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When the status last changed.
    #[serde(deserialize_with = "lenient")]
    pub last_transition_time: Option<jiff::Timestamp>,
}

/// Clusters that a placement chose. It permits the Applications of its namespace to use them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PlacementDecision {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "lenient")]
    status: Decisions,
}

foreign_kind!(
    PlacementDecision, NamespaceResourceScope,
    "cluster.open-cluster-management.io" / "v1beta1" / "placementdecisions",
    short: [],
    Shape { fields: &["status"], status_subresource: true, columns: &[] }
);

impl PlacementDecision {
    /// The names of the chosen clusters.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        self.status.decisions.iter().map(|decision| decision.cluster_name.as_str())
    }

    /// The placement that it is labelled with.
    pub fn placement(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(self.key().namespace, self.label(label::PLACEMENT)?))
    }

    /// The name of its decision group; empty if that has none.
    pub fn group_name(&self) -> &str {
        self.label(label::GROUP_NAME).unwrap_or_default()
    }

    /// The number of its decision group, from 0. A decision without a readable one is in group 0.
    pub fn group_index(&self) -> u32 {
        self.label(label::GROUP_INDEX).and_then(|index| index.parse().ok()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Decisions {
    decisions: Vec<Decision>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Decision {
    cluster_name: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_is_unreachable_only_on_evidence() {
        let tainted = |key| json!({"spec": {"taints": [{"key": key}]}});
        let judged =
            |status| json!({"status": {"conditions": [{"type": AVAILABLE, "status": status}]}});
        let cases = [
            (json!({}), false),
            (tainted("gpu"), false),
            (tainted(UNREACHABLE_TAINT), true),
            (tainted(UNAVAILABLE_TAINT), true),
            (judged("True"), false),
            (judged("False"), true),
            (judged("Unknown"), true),
        ];
        for (object, expected) in cases {
            let cluster: ManagedCluster = serde_json::from_str(&object.to_string()).unwrap();
            assert_eq!(cluster.is_unreachable(), expected, "{object}");
        }
    }
}
