//! The kinds that tests use. Spelled out here, so that a slip in `schema` fails a test.

use towline_sandbox::Kind;

pub(crate) const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap");
pub(crate) const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment");
pub(crate) const EVENT: Kind = Kind::new("v1", "Event");
pub(crate) const JOB: Kind = Kind::new("batch/v1", "Job");
pub(crate) const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease");
pub(crate) const NAMESPACE: Kind = Kind::new("v1", "Namespace");
pub(crate) const POD: Kind = Kind::new("v1", "Pod");
pub(crate) const SECRET: Kind = Kind::new("v1", "Secret");
pub(crate) const SERVICE: Kind = Kind::new("v1", "Service");
pub(crate) const CLUSTER_ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole");
pub(crate) const CLUSTER_ROLE_BINDING: Kind =
    Kind::new("rbac.authorization.k8s.io/v1", "ClusterRoleBinding");
pub(crate) const ROLE_BINDING: Kind = Kind::new("rbac.authorization.k8s.io/v1", "RoleBinding");

pub(crate) const APPLICATION: Kind = Kind::new("argoproj.io/v1alpha1", "Application");
pub(crate) const APPLICATION_SET: Kind = Kind::new("argoproj.io/v1alpha1", "ApplicationSet");
pub(crate) const APP_PROJECT: Kind = Kind::new("argoproj.io/v1alpha1", "AppProject");

pub(crate) const WORK: Kind = Kind::new("work.open-cluster-management.io/v1", "ManifestWork");
pub(crate) const APPLIED_WORK: Kind =
    Kind::new("work.open-cluster-management.io/v1", "AppliedManifestWork");
pub(crate) const MANAGED_CLUSTER: Kind =
    Kind::new("cluster.open-cluster-management.io/v1", "ManagedCluster");
pub(crate) const PLACEMENT_DECISION: Kind =
    Kind::new("cluster.open-cluster-management.io/v1beta1", "PlacementDecision");
pub(crate) const PLACEMENT: Kind =
    Kind::new("cluster.open-cluster-management.io/v1beta1", "Placement");
pub(crate) const GITOPS_CLUSTER: Kind =
    Kind::new("apps.open-cluster-management.io/v1beta1", "GitOpsCluster");
pub(crate) const REPORT: Kind =
    Kind::new("apps.open-cluster-management.io/v1alpha1", "MulticlusterApplicationSetReport");
pub(crate) const REPLICA_SET: Kind =
    Kind::new("work.open-cluster-management.io/v1alpha1", "ManifestWorkReplicaSet");
