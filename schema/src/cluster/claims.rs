//! Cluster claims: what a cluster says of itself, for placements to select by.

use kube::core::ObjectMeta;
use serde::Deserialize;

use crate::foreign::{Shape, foreign_kind, lenient};

/// The names of claims, and the marks that carry them to the hub.
pub mod claim {
    /// The claim of a cluster's version of Kubernetes.
    pub const KUBERNETES_VERSION: &str = "kubeversion.open-cluster-management.io";
    /// The claims that do not count toward a cluster's limit.
    pub const RESERVED: [&str; 4] = [
        "id.k8s.io",
        KUBERNETES_VERSION,
        "platform.open-cluster-management.io",
        "product.open-cluster-management.io",
    ];
    /// The label that keeps a ClusterClaim from the hub.
    pub const SPOKE_ONLY_LABEL: &str = "open-cluster-management.io/spoke-only";
    /// On a heartbeat's Lease: its cluster's claims, as a JSON object of names and values.
    pub const REPORT: &str = "towline.dev/claims";
    /// On a ManagedCluster: the names of the claims that the hub took from its heartbeats, and so
    /// may remove, joined by commas.
    pub const COPIED: &str = "towline.dev/copied-claims";
}

/// One claim, on the cluster that makes it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ClusterClaim {
    /// The standard metadata. Its name is the claim's.
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "lenient")]
    spec: ClusterClaimSpec,
}

foreign_kind!(
    ClusterClaim, ClusterResourceScope,
    "cluster.open-cluster-management.io" / "v1alpha1" / "clusterclaims",
    short: [],
    Shape { fields: &["spec"], status_subresource: false, columns: &[("Value", ".spec.value")] }
);

impl ClusterClaim {
    /// What is claimed; empty if that is missing, or is not text.
    pub fn value(&self) -> &str {
        &self.spec.value
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ClusterClaimSpec {
    value: String,
}
