//! Clusters joining the fleet and leaving it, and the credential that they hold in between.
//!
//! An agent signs in to the hub as a service account in its cluster's namespace. The hub keeps
//! the account, and only the spoke has a token for it.

mod join;
mod leave;
mod mirrors;
mod renew;
mod rights;
mod token;

use std::{fmt, io, path::PathBuf, str::FromStr};

pub use join::{HubAddress, join, leave_grpc, take_up_grpc, wait_until_accepted};
use k8s_openapi::api::core::v1::Namespace;
pub use leave::Member;
pub use mirrors::{allow_mirrors, forbid_mirrors, may_mirror};
pub(crate) use mirrors::{keep_for_mirrors, mirror_rules};
pub use renew::{Keeper, keep_renewed};
pub use token::{AgentKubeconfig, Token};
use towline_runtime::{Api, Client, ConfigError};
use towline_schema::{
    cluster::{AGENT_ACCOUNT, JOINED_BY_OCM, JOINED_LABEL, ManagedCluster},
    meta::{Meta, ObjectKey},
};

/// Why a cluster could not join, leave or renew its credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The cluster has an agent of OCM's.
    #[error(
        "cluster {0} was registered by OCM, and two agents would fight over its works; to run \
         towline there, swap the image of its work agent"
    )]
    RegisteredByOcm(ClusterName),
    /// An agent that reads the API server would miss the cluster's works.
    #[error(
        "cluster {0} has its works in PostgreSQL, which its agent reaches only over gRPC; pass \
         --transport grpc, or first run `towline works move {0} --to kube`"
    )]
    WorksAreStored(ClusterName),
    /// Its ManagedCluster waits for a finalizer.
    #[error("ManagedCluster {0} is being deleted; try again once it is gone")]
    BeingDeleted(ClusterName),
    /// The cluster's hub namespace holds an Application that is no mirror.
    #[error(
        "Application {0} is no mirror, and the cluster's agent could change it; move it to \
         another namespace, or do without --mirror-applications"
    )]
    NamespaceInUse(ObjectKey),
    /// An Application that an agent may have written would be delivered once mirrors are forbidden.
    #[error(
        "Application {0} is no mirror, but the cluster's agent could have written it, and the hub \
         would now deliver it; delete it, and run this again"
    )]
    AmongMirrors(ObjectKey),
    /// A token is not a service account's.
    #[error("the hub's answer holds no service-account token; is a proxy in the way?")]
    NoToken,
    /// The agent keeps its rights after its binding was deleted.
    #[error(
        "{0} may still read works, and would delete their workloads; find and delete the other \
         RoleBinding or ClusterRoleBinding that allows this"
    )]
    NotRevoked(String),
    /// The agent can still write Applications after the binding for mirrors was deleted.
    #[error(
        "{0} may still create Applications, and the hub would deliver them; find and delete the \
         other RoleBinding or ClusterRoleBinding that allows this"
    )]
    StillMirrors(String),
    /// The place of the agent's kubeconfig holds another hub's, or none.
    #[error("{0} does not hold this hub's kubeconfig; check --hub-kubeconfig-secret")]
    Misplaced(String),
    /// A file could not be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    File {
        /// Which file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// A kubeconfig is unusable.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A request failed.
    #[error(transparent)]
    Request(#[from] towline_runtime::Error),
}

/// A name that suits a cluster, and so also its namespace on the hub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterName(String);

impl ClusterName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Names its ManagedCluster, and its namespace.
    fn key(&self) -> ObjectKey {
        ObjectKey::cluster_scoped(&self.0)
    }

    /// Names its agent's service account, role and binding.
    fn account(&self) -> ObjectKey {
        ObjectKey::new(&self.0, AGENT_ACCOUNT)
    }

    /// Its agent, as the hub's API server calls it.
    fn user(&self) -> String {
        format!("system:serviceaccount:{self}:{AGENT_ACCOUNT}")
    }

    /// Whether it has ever been given a credential by [`join`].
    async fn has_joined(&self, hub: &Client) -> Result<bool, Error> {
        let namespace = Api::<Namespace>::new(hub).get(&self.key()).await?;
        Ok(namespace.is_some_and(|namespace| namespace.label(JOINED_LABEL).is_some()))
    }
}

impl FromStr for ClusterName {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if !towline_schema::meta::is_dns_label(name) {
            return Err("use up to 63 lowercase letters, digits and inner hyphens");
        }
        if name == "default" || name.starts_with("kube-") {
            return Err("it also names a namespace, and Kubernetes keeps this one for itself");
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn is_registered_by_ocm(cluster: &ManagedCluster) -> bool {
    cluster
        .status
        .conditions
        .iter()
        .any(|condition| condition.type_ == JOINED_BY_OCM && condition.status == "True")
}
