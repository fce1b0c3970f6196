//! The upstream controllers that towline stands aside for, and how they are recognised.

/// The ConfigMap, in towline's own namespace, that names the counterparts it has ever seen.
pub const RECORD: &str = "towline-stood-aside";
/// The names that the Deployment of upstream's pull model goes by.
pub const PULL_MODEL_DEPLOYMENTS: [&str; 2] =
    ["multicloud-integrations", "multicluster-integrations"];

/// An upstream controller that does one of towline's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Counterpart {
    /// Argo CD's application controller.
    ApplicationController,
    /// Argo CD's ApplicationSet controller.
    ApplicationSetController,
    /// OCM's registration controller.
    Registration,
    /// OCM's placement controller, and its registration, which keeps sets and taints.
    Placement,
    /// The GitOpsCluster controller of OCM's Argo CD integration.
    GitOpsClusters,
    /// OCM's work controller, which serves ManifestWorkReplicaSets.
    ReplicaSets,
    /// A towline hub on an agent's own cluster, which generates every ApplicationSet there.
    Hub,
}

impl Counterpart {
    /// Its key in the [`RECORD`].
    pub fn job(self) -> &'static str {
        match self {
            Self::ApplicationController => "git-sync",
            Self::ApplicationSetController => "application-sets",
            Self::Registration => "heartbeats",
            Self::Placement => "placement",
            Self::GitOpsClusters => "gitops-clusters",
            Self::ReplicaSets => "replica-sets",
            Self::Hub => "hubs-application-sets",
        }
    }

    /// The project that it is a part of.
    pub fn project(self) -> &'static str {
        match self {
            Self::ApplicationController | Self::ApplicationSetController => "Argo CD",
            Self::Registration | Self::Placement | Self::GitOpsClusters | Self::ReplicaSets => {
                "OCM"
            }
            Self::Hub => "a hub",
        }
    }

    /// The labels of its Deployment or StatefulSet.
    pub fn selector(self) -> &'static str {
        match self {
            // Argo CD's operator puts the instance's name into every other label.
            Self::ApplicationController => {
                "app.kubernetes.io/part-of=argocd,\
                 app.kubernetes.io/component=application-controller"
            }
            Self::ApplicationSetController => {
                "app.kubernetes.io/part-of in (argocd,argocd-applicationset),\
                 app.kubernetes.io/component in (applicationset-controller,controller)"
            }
            Self::Registration => {
                "app in (cluster-manager-registration-controller,\
                 clustermanager-registration-controller)"
            }
            Self::Placement => {
                "app in (cluster-manager-placement-controller,clustermanager-placement-controller,\
                 cluster-manager-registration-controller,clustermanager-registration-controller,\
                 clustermanager-controller)"
            }
            Self::ReplicaSets => {
                "app in (cluster-manager-work-controller,clustermanager-work-controller)"
            }
            Self::GitOpsClusters | Self::Hub => "",
        }
    }

    /// The names that its Deployment goes by, if that has no labels to tell it by.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::GitOpsClusters => {
                &["multicloud-integrations-gitops", "multicluster-operators-application"]
            }
            Self::Hub => &["towline-hub"],
            _ => &[],
        }
    }
}
