//! A repository Secret on its way from the hub to one cluster.
//!
//! Each travels in a work of its own. The hub creates the work empty, and the agent answers with
//! its public key. The hub then seals the Secret to that key, and the agent unseals it. To take a
//! Secret back the hub says so in the work, because a work that merely vanishes deletes nothing.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    argo::AppProject,
    meta::{Meta, ObjectKey},
    work::{
        ManifestWork, ManifestWorkSpec,
        wire::{ERRAND_LABEL, condition::APPLIED},
    },
};

/// The value of [`ERRAND_LABEL`] on these works.
pub const ERRAND: &str = "credential";
/// On a Secret that an agent has unsealed, and so may change or delete: the agent's cluster.
pub const DELIVERED_LABEL: &str = "towline.dev/delivered-to";
/// On an Application: further repositories that its sources read, with commas between them.
pub const ALSO_READS: &str = "towline.dev/also-reads";
/// The Secret, in an agent's namespace, that holds its private key.
pub const KEY_SECRET: &str = "towline-sealing-key";
/// The key in that Secret's data.
pub const KEY_FIELD: &str = "private-key";
/// The most bytes of data that a Secret may have.
pub const MAX_BYTES: usize = 64 * 1024;

/// The types of the conditions by which an agent answers.
pub mod condition {
    /// Its message is the agent's public key.
    pub const KEY: &str = "SealingKey";
    /// Whether the agent has done what the work asks. It is Unknown while the agent waits.
    pub const SETTLED: &str = "CredentialSettled";
}

/// What a credential's work says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    /// The Secret, which has the same namespace and name on the hub and the cluster.
    pub secret: ObjectKey,
    /// The project that it names.
    pub project: String,
    /// The [`digest`] of each address that it serves. These outlast the Secret on the hub, and then
    /// tell whether a deletion on the cluster still needs it.
    pub serves: BTreeSet<String>,
    /// What the agent is to do.
    pub contents: Contents,
}

/// What a parcel holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state")]
pub enum Contents {
    /// Nothing yet, as the hub does not know the agent's key.
    AwaitingKey,
    /// The Secret.
    Sealed {
        /// The public key that it was sealed to.
        key: String,
        /// Ties `text` to a version of the hub's Secret. No data of the Secret goes into it.
        stamp: String,
        /// A sealed [`Plain`].
        text: String,
    },
    /// Nothing any more. The agent deletes the Secret.
    Withdrawn,
}

/// A Secret as it is sealed. It has no `Debug`, so that no log line can hold one.
#[derive(Serialize, Deserialize)]
pub struct Plain {
    /// `repository` or `repo-creds`.
    pub secret_type: String,
    /// The Secret's data.
    pub data: BTreeMap<String, ByteString>,
}

impl Plain {
    /// The bytes to seal. They are padded, so that their number does not tell a password's length.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.resize(bytes.len().next_multiple_of(1024), b' ');
        bytes
    }
}

/// What an agent has made of the current generation of a credential's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer<'a> {
    /// Nothing yet.
    Pending,
    /// It has done what the work asks.
    Settled,
    /// It cannot, for this cause.
    Failed(&'a str),
    /// It has taken the work for an ordinary one, as OCM's agent and older ones do.
    NotUnderstood,
}

impl<'a> Answer<'a> {
    /// Reads a work's status.
    pub fn of(work: &'a ManifestWork) -> Self {
        let current = |type_| {
            let condition = work.status.as_ref()?.condition(type_)?;
            (condition.observed_generation == work.metadata.generation).then_some(condition)
        };
        match current(condition::SETTLED) {
            Some(it) if it.status == "True" => Self::Settled,
            Some(it) if it.status == "False" => Self::Failed(&it.message),
            None if current(APPLIED).is_some() => Self::NotUnderstood,
            _ => Self::Pending,
        }
    }
}

/// The public key that an agent has put into a work's status.
pub fn published_key(work: &ManifestWork) -> Option<&str> {
    Some(&work.status.as_ref()?.condition(condition::KEY)?.message)
}

/// What a seal is bound to, so that it opens for no other cluster or Secret.
pub fn context(cluster: &str, secret: &ObjectKey) -> String {
    format!("towline credential {cluster} {secret}")
}

/// A short name for some text that is no secret.
pub fn digest(text: &str) -> String {
    format!("{:.20}", hex::encode(Sha256::digest(text)))
}

/// The work that carries a Secret to a cluster.
pub fn work_key(cluster: &str, secret: &ObjectKey) -> ObjectKey {
    ObjectKey::new(cluster, format!("credential-{}", digest(&secret.to_string())))
}

impl Parcel {
    const FIELD: &str = "parcel";

    /// Reads a work, if it carries a credential.
    pub fn of(work: &ManifestWork) -> Option<Self> {
        work.label(ERRAND_LABEL).filter(|errand| *errand == ERRAND)?;
        let wrapper: ConfigMap = work.spec.workload.manifests.first()?.parse().ok()?;
        let parcel: Self = serde_json::from_str(wrapper.data?.get(Self::FIELD)?).ok()?;
        let key = work.key();
        (work_key(&key.namespace, &parcel.secret) == key).then_some(parcel)
    }

    /// The work for a cluster, as a change to the one that is `live`.
    pub fn to_work(&self, cluster: &str, live: Option<&ManifestWork>) -> ManifestWork {
        let ObjectKey { namespace, name } = work_key(cluster, &self.secret);
        let data = [(Self::FIELD, json!(self).to_string())].into();
        let spec = ManifestWorkSpec::errand(&ObjectKey::new(&self.secret.namespace, &name), &data);
        let mut metadata = live.map_or_else(ObjectMeta::default, |live| live.metadata.clone());
        (metadata.namespace, metadata.name) = (Some(namespace), Some(name));
        metadata.labels.get_or_insert_default().insert(ERRAND_LABEL.into(), ERRAND.into());
        ManifestWork { metadata, spec, status: None }
    }
}

/// What a project must admit before its Secrets travel for an Application.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// The project, on the hub.
    pub project: &'a AppProject,
    /// The addresses of the `repository` Secrets that name it, which add to its `sourceRepos`.
    pub own_repositories: &'a [String],
    /// The Application's namespace on the hub.
    pub namespace: &'a str,
    /// The addresses that it reads.
    pub repositories: &'a [String],
    /// The cluster that it is for.
    pub cluster: &'a str,
    /// The namespace that it deploys to, if it names one.
    pub destination: &'a str,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::PullWork;

    #[test]
    fn a_parcel_is_read_only_from_the_work_that_is_named_for_its_secret() {
        let secret = ObjectKey::new("argocd", "acme");
        let (serves, contents) = ([digest("a")].into(), Contents::Withdrawn);
        let parcel = Parcel { secret, project: "shop".into(), serves, contents };
        let mut work = parcel.to_work("east", None);
        assert_eq!(Parcel::of(&work), Some(parcel));
        assert!(PullWork::new(&work).is_none());
        work.metadata.name = Some("another".into());
        assert_eq!(Parcel::of(&work), None);
    }

    #[test]
    fn the_size_of_what_is_sealed_hides_the_length_of_a_password() {
        let size = |length| {
            let data = [("password".into(), ByteString(vec![b'x'; length]))].into();
            let bytes = Plain { secret_type: "repository".into(), data }.to_bytes();
            assert!(serde_json::from_slice::<Plain>(&bytes).is_ok());
            bytes.len()
        };
        assert_eq!(size(1), size(200));
    }
}
