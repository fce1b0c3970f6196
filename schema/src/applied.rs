//! `AppliedManifestWork`: a spoke's record of one work, and the owner of its objects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::work::ResourceIdentifier;

/// Keeps the record until the agent has released the objects.
pub const FINALIZER: &str = "cluster.open-cluster-management.io/applied-manifest-work-cleanup";

/// Annotations on an `AppliedManifestWork`.
pub mod annotation {
    /// The objects that the work marks `ReadOnly`: a JSON list of resource identifiers.
    pub const READ_ONLY: &str = "towline.dev/read-only";
    /// The work that was last acted on, as `<uid>/<generation>`.
    pub const WORK_REVISION: &str = "towline.dev/work-revision";
    /// The UID of the work, which stays the same when the hub's address changes.
    pub const WORK_UID: &str = "towline.dev/work-uid";
    /// The objects that a held eviction would delete: a JSON list of resource identifiers.
    pub const HELD_OBJECTS: &str = "towline.dev/held-objects";
    /// Why eviction waits for a person, and how to approve it.
    pub const EVICTION_HELD: &str = "towline.dev/eviction-held";
    /// Set to `true` by an admin to let a held eviction go ahead.
    pub const EVICTION_APPROVED: &str = "towline.dev/eviction-approved";
}

/// Which work of which hub a record stands for.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "work.open-cluster-management.io",
    version = "v1",
    kind = "AppliedManifestWork",
    status = "AppliedManifestWorkStatus",
    derive = "Default",
    derive = "PartialEq",
    doc = "The objects that a ManifestWork put on this cluster. Deleting it deletes them."
)]
#[serde(rename_all = "camelCase")]
pub struct AppliedManifestWorkSpec {
    /// The SHA-256 of the hub's address.
    pub hub_hash: String,
    /// The agent that looks after this record.
    #[serde(default, rename = "agentID", skip_serializing_if = "String::is_empty")]
    pub agent_id: String,
    /// The work's name on the hub.
    pub manifest_work_name: String,
}

/// What a work has on this cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppliedManifestWorkStatus {
    /// The work's objects that exist, and dropped ones that are still terminating.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applied_resources: Vec<AppliedResource>,
    /// Since when the work has been missing from the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_start_time: Option<Time>,
}

/// One object of a work. Records list them in the order of these fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct AppliedResource {
    /// The API group.
    #[serde(default)]
    pub group: String,
    /// The API version.
    pub version: String,
    /// The plural resource name.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    #[serde(default)]
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The object's UID when it was applied.
    #[serde(default)]
    pub uid: String,
}

impl AppliedResource {
    /// The object's identity, which leaves out the version.
    pub fn id(&self) -> ResourceIdentifier {
        let Self { group, resource, namespace, name, .. } = self.clone();
        ResourceIdentifier { group, resource, namespace, name }
    }
}

/// Identifies a hub by the `server` of its kubeconfig, exactly as OCM's agent does.
pub fn hub_hash(server: &str) -> String {
    let address = server.split(['?', '#']).next().unwrap_or(server);
    let after_scheme = address.split_once("://").map_or(address, |(_, rest)| rest);
    let has_path = after_scheme.split_once('/').is_some_and(|(_, path)| !path.is_empty());
    hex::encode(Sha256::digest(if has_path { address } else { server }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hub_hash_matches_ocm() {
        assert_eq!(
            hub_hash("https://hub.example.com:6443"),
            "badbd4de19b639898c31f168ba913abc5d9e2bbcf25d70e3ee016190492578ae"
        );
        assert_ne!(hub_hash("https://hub/"), hub_hash("https://hub"));
        assert_ne!(hub_hash("https://hub/?a=b"), hub_hash("https://hub/"));
        assert_eq!(hub_hash("https://hub/k8s?a=b#c"), hub_hash("https://hub/k8s"));
    }
}
