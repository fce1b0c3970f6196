//! Who else has a claim to a placed cluster: argocd-agent, an Argo CD that pushes, or a namesake.

use std::sync::Arc;

use k8s_openapi::{ByteString, NamespaceResourceScope, api::core::v1::Secret};
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::label;
use crate::{
    argo::{IN_CLUSTER_SERVER, SKIP_RECONCILE},
    cluster::MADE_BY_LABEL,
    meta::{Meta, ObjectKey},
    pull::is_true,
};

/// Selects the Secrets that stand for clusters.
pub const CLUSTER_SECRET_SELECTOR: &str = "argocd.argoproj.io/secret-type=cluster";
/// Each selects the Deployment of argocd-agent's principal: as its operator makes it, and as its
/// own manifests do.
pub const PRINCIPAL_SELECTORS: [&str; 2] = [
    "app.kubernetes.io/part-of=argocd-agent,app.kubernetes.io/component=principal",
    "app.kubernetes.io/name=argocd-agent-principal",
];

/// A cluster Secret, without its credential.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ClusterSecret {
    /// The standard metadata.
    pub metadata: ObjectMeta,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    name: ByteString,
    server: ByteString,
}

impl k8s_openapi::Resource for ClusterSecret {
    const API_VERSION: &str = Secret::API_VERSION;
    const GROUP: &str = Secret::GROUP;
    const KIND: &str = Secret::KIND;
    const VERSION: &str = Secret::VERSION;
    const URL_PATH_SEGMENT: &str = Secret::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for ClusterSecret {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl ClusterSecret {
    /// Its namespace, and the name that it gives its cluster.
    pub fn place(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(self.key().namespace, str::from_utf8(&self.data.name.0).ok()?))
    }

    /// The address that it gives its cluster, without a final slash.
    pub fn server(&self) -> &str {
        str::from_utf8(&self.data.server.0).unwrap_or_default().trim().trim_end_matches('/')
    }

    /// Whether it stands for the cluster that it is stored on.
    pub fn is_local(&self) -> bool {
        self.server() == IN_CLUSTER_SERVER
    }

    /// The cluster that towline made it for.
    pub fn made_for(&self) -> Option<&str> {
        self.label(MADE_BY_LABEL).and(self.label(label::CLUSTER_NAME))
    }

    /// Whether it is known to stand for the ManagedCluster of its name. An admin says so by telling
    /// Argo CD to skip it.
    pub fn is_of_the_fleet(&self) -> bool {
        self.label(label::MANAGED).is_some() || self.is_skipped()
    }

    /// Whether Argo CD has been told to leave its cluster alone.
    pub fn is_skipped(&self) -> bool {
        self.annotation(SKIP_RECONCILE).is_some_and(is_true)
    }

    fn lets_argo_cd_push(&self) -> bool {
        !self.is_skipped() && self.label(label::DATA_SOURCE) != Some("blank")
    }
}

/// The other dispatchers on the hub, each as the kind and name of its workload.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dispatchers {
    /// argocd-agent's principal, in the Argo namespace.
    pub principal: Option<String>,
    /// Argo CD's application controller, in the Argo namespace.
    pub argo_cd: Option<String>,
}

/// Why agent mode delivers nothing to a placed cluster.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rival {
    /// argocd-agent does this job.
    #[error(
        "towline stands aside for argocd-agent's principal, seen as {0}; delete that to hand over"
    )]
    Principal(String),
    /// The hub's Argo CD has a credential for the cluster.
    #[error(
        "towline stands aside for Argo CD, seen as {workload}, which would push to cluster \
         {cluster} by Secret {secret}; to hand over, annotate that Secret with {SKIP_RECONCILE}=true"
    )]
    Push {
        /// The cluster's name.
        cluster: String,
        /// Argo CD's application controller.
        workload: String,
        /// The Secret with the credential.
        secret: ObjectKey,
    },
    /// A Secret gives the name to what may be another cluster.
    #[error(
        "two clusters claim the name {cluster}: the ManagedCluster, and that of Secret {secret}. \
         Rename or delete the Secret; if they are one cluster, annotate it with {SKIP_RECONCILE}=true"
    )]
    Namesake {
        /// The name.
        cluster: String,
        /// The Secret that uses it.
        secret: ObjectKey,
    },
}

impl Dispatchers {
    /// Who else has a claim to `cluster`, given the Secrets that use its name.
    pub fn rival(&self, cluster: &str, secrets: &[Arc<ClusterSecret>]) -> Option<Rival> {
        let pushing = secrets.iter().find(|secret| secret.lets_argo_cd_push());
        let cluster = cluster.to_owned();
        if let Some(workload) = self.principal.clone() {
            Some(Rival::Principal(workload))
        } else if let Some((workload, secret)) = self.argo_cd.clone().zip(pushing) {
            Some(Rival::Push { cluster, workload, secret: secret.key() })
        } else {
            let other = secrets.iter().find(|secret| !secret.is_of_the_fleet())?;
            Some(Rival::Namesake { cluster, secret: other.key() })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn argo_cd_is_a_rival_only_where_it_could_push() {
        let managed = json!({"labels": {label::MANAGED: "true"}});
        let blank = json!({"labels": {label::MANAGED: "true", label::DATA_SOURCE: "blank"}});
        let skipped = json!({"annotations": {SKIP_RECONCILE: "true"}});
        let cases = [
            (json!({}), true, "Argo CD"),
            (json!({}), false, "two clusters"),
            (managed.clone(), true, "Argo CD"),
            (managed, false, "nobody"),
            (blank, true, "nobody"),
            (skipped, true, "nobody"),
        ];
        for (metadata, runs, expected) in cases {
            let secret = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            let dispatchers = Dispatchers { principal: None, argo_cd: runs.then(String::new) };
            let rival = dispatchers.rival("east", &[Arc::new(secret)]);
            let said = rival.map_or("nobody".into(), |rival| rival.to_string());
            assert!(said.contains(expected), "{metadata}: {said}");
        }
    }
}
