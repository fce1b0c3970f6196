//! GitOpsClusters, which make a placement's clusters known to ApplicationSet generators.

mod claims;

pub use claims::{CLUSTER_SECRET_SELECTOR, ClusterSecret, Dispatchers, PRINCIPAL_SELECTORS, Rival};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    foreign::{Shape, foreign_kind, lenient},
    meta::Meta,
};

/// The ConfigMap that tells a `clusterDecisionResource` generator how to read decisions.
pub const PLACEMENT_CONFIG_MAP: &str = "acm-placement";
/// The same, for the PlacementRules that came before placements.
pub const PLACEMENT_RULE_CONFIG_MAP: &str = "acm-placementrule";
/// On a cluster Secret: the keys of the labels that were copied from its cluster.
pub const COPIED_LABELS: &str = "towline.dev/copied-labels";

/// On a cluster's heartbeat Lease: the [`Syncer`] that its agent reports.
pub const SYNCER: &str = "towline.dev/syncer";

/// The marks by which the add-on installs Argo CD.
pub mod install {
    /// On a GitOpsCluster: where Argo CD's manifests are, written as an Application's `source`.
    pub const SOURCE: &str = "towline.dev/argo-cd-source";
    /// The name of the work that installs it, and of the Application and project in that work.
    pub const NAME: &str = "towline-argo-cd";
    /// The label on that work and that Application.
    pub const LABEL: &str = "towline.dev/installs-argo-cd";
    /// On that work: the GitOpsCluster that asked for it, as `namespace/name`.
    pub const ASKED_BY: &str = "towline.dev/gitops-cluster";
    /// On that Application: a digest of its source, by which an agent says which one it means.
    pub const DIGEST: &str = "towline.dev/source-digest";
    /// On a cluster's heartbeat Lease: whether its agent can install, or how far it has come.
    pub const REPORT: &str = "towline.dev/argo-cd-install";
    /// Beside that: the second of the heartbeat that it came with. An agent from before the add-on
    /// renews the Lease and leaves both as they were, and must not seem to have made the report.
    pub const REPORTED_AT: &str = "towline.dev/argo-cd-reported-at";
}

/// What deploys the Applications on a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Syncer {
    /// towline's agent.
    Towline,
    /// Argo CD's application controller.
    ArgoCd,
    /// Neither.
    Nobody,
}

impl Syncer {
    /// Its value in the annotation [`SYNCER`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Towline => "towline",
            Self::ArgoCd => "argo-cd",
            Self::Nobody => "none",
        }
    }

    /// What a heartbeat Lease says, if anything that this version knows.
    pub fn of(lease: &impl Meta) -> Option<Self> {
        let said = lease.annotation(SYNCER)?;
        [Self::Towline, Self::ArgoCd, Self::Nobody].into_iter().find(|it| it.as_str() == said)
    }
}

/// Which side owns the Applications under `argoCDAgent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentMode {
    /// The hub, which delivers them by their destination.
    Managed,
    /// Each cluster, which shows them on the hub as mirrors.
    Autonomous,
}

/// Labels on cluster Secrets, and one on Applications.
pub mod label {
    /// What a Secret is to Argo CD; `cluster` for these.
    pub const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";
    /// Marks a Secret that stands for a ManagedCluster.
    pub const MANAGED: &str = "apps.open-cluster-management.io/acm-cluster";
    /// That cluster's name.
    pub const CLUSTER_NAME: &str = "apps.open-cluster-management.io/cluster-name";
    /// The host in its `server`.
    pub const CLUSTER_SERVER: &str = "apps.open-cluster-management.io/cluster-server";
    /// Where its credential came from; `blank` if it has none.
    pub const DATA_SOURCE: &str = "apps.open-cluster-management.io/data-source";
    /// `true` keeps an Application out of agent mode.
    pub const IGNORE_SYNC: &str = "argocd-agent.argoproj-labs.io/ignore-sync";
}

/// The types of conditions.
pub mod condition {
    /// Everything that towline provides for it is in place.
    pub const READY: &str = "Ready";
    /// It asks for something that towline does not provide.
    pub const UNSUPPORTED: &str = "Unsupported";
}

/// Registers the clusters of a placement in an Argo CD namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GitOpsCluster {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "lenient")]
    spec: Value,
    /// The outcome.
    #[serde(deserialize_with = "lenient")]
    pub status: GitOpsClusterStatus,
}

foreign_kind!(
    GitOpsCluster, NamespaceResourceScope,
    "apps.open-cluster-management.io" / "v1beta1" / "gitopsclusters",
    short: [],
    Shape {
        fields: &["spec", "status"],
        status_subresource: true,
        columns: &[("Ready", r#".status.conditions[?(@.type=="Ready")].status"#)],
    }
);

impl GitOpsCluster {
    /// The namespace to register the clusters in.
    pub fn argo_namespace(&self) -> Option<&str> {
        self.text("/argoServer/argoNamespace")
    }

    /// The name of the Placement beside it, unless it refers to another kind.
    pub fn placement(&self) -> Option<&str> {
        let is_placement = self.text("/placementRef/kind").is_none_or(|kind| kind == "Placement");
        self.text("/placementRef/name").filter(|_| is_placement)
    }

    /// Whether it wants Secrets with no credential in them.
    pub fn wants_blank_secrets(&self) -> bool {
        self.is_on("/createBlankClusterSecrets") || self.wants_addon() || self.wants_argocd_agent()
    }

    /// Whether it wants each cluster to be able to sync Applications.
    pub fn wants_addon(&self) -> bool {
        self.is_on("/gitopsAddon/enabled")
    }

    /// Whether it wants Argo CD's operator installed by OLM.
    pub fn wants_olm(&self) -> bool {
        self.is_on("/gitopsAddon/olmSubscription/enabled")
    }

    /// The mode of `argoCDAgent`, if that is enabled. The error is a value that names no mode.
    pub fn agent_mode(&self) -> Option<Result<AgentMode, &Value>> {
        let mode = self.spec.pointer("/gitopsAddon/argoCDAgent/mode").unwrap_or(&Value::Null);
        self.wants_argocd_agent().then(|| match mode.as_str() {
            None if mode.is_null() => Ok(AgentMode::Managed),
            Some("" | "managed") => Ok(AgentMode::Managed),
            Some("autonomous") => Ok(AgentMode::Autonomous),
            _ => Err(mode),
        })
    }

    /// Whether it has `argoCDAgent` enabled.
    pub fn wants_argocd_agent(&self) -> bool {
        self.is_on("/gitopsAddon/argoCDAgent/enabled")
    }

    /// Whether it wants a Policy that creates service accounts on each cluster.
    pub fn wants_policy(&self) -> bool {
        self.is_on("/createPolicyTemplate")
    }

    /// The name of the Secret for one cluster.
    pub fn secret_name(&self, cluster: &str) -> String {
        let account = self.text("/managedServiceAccountRef").unwrap_or("application-manager");
        format!("{cluster}-{account}-cluster-secret")
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.spec.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    fn is_on(&self, pointer: &str) -> bool {
        self.spec.pointer(pointer) == Some(&Value::Bool(true))
    }
}

/// What came of a GitOpsCluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GitOpsClusterStatus {
    /// Whether it is ready, and what it does not get.
    pub conditions: Vec<Condition>,
}
