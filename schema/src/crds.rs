//! The CRDs that a hub and a spoke need. `config/crds` holds the same, as files.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

use crate::{
    applied::AppliedManifestWork,
    argo::{AppProject, Application, ApplicationSet},
    cluster::{ClusterClaim, ManagedCluster, PlacementDecision},
    gitops::GitOpsCluster,
    placement::{ManagedClusterSet, ManagedClusterSetBinding, Placement},
    replica_set::ManifestWorkReplicaSet,
    report::MulticlusterApplicationSetReport,
    work::ManifestWork,
};

/// What `towline hub` reads and writes.
pub fn hub() -> Vec<CustomResourceDefinition> {
    vec![
        Application::crd(),
        AppProject::crd(),
        ApplicationSet::crd(),
        ManagedCluster::crd(),
        ManagedClusterSet::crd(),
        ManagedClusterSetBinding::crd(),
        Placement::crd(),
        PlacementDecision::crd(),
        GitOpsCluster::crd(),
        ManifestWork::crd(),
        ManifestWorkReplicaSet::crd(),
        MulticlusterApplicationSetReport::crd(),
    ]
}

/// What `towline agent` keeps on its cluster, and the kinds of Argo CD that it handles there.
pub fn spoke() -> Vec<CustomResourceDefinition> {
    vec![
        AppliedManifestWork::crd(),
        Application::crd(),
        AppProject::crd(),
        ApplicationSet::crd(),
        ClusterClaim::crd(),
    ]
}
