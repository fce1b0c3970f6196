//! What people decide about a held deletion. The decision is recorded on the work, and the hub
//! carries it out.

use serde_json::json;
use towline_runtime::{Api, Client, Error};
use towline_schema::{
    meta::Meta,
    pull::wire::annotation::{DELETION_APPROVED, HELD_SINCE, RELEASE},
    replica_set::Replica,
    work::ManifestWork,
};

/// Has a held work deleted with its objects. Returns false if it is no longer held as it was read.
pub async fn approve(client: &Client, work: Replica<'_>) -> Result<bool, Error> {
    decide(client, work.work(), DELETION_APPROVED).await
}

/// The same, but its objects stay.
pub async fn release(client: &Client, work: Replica<'_>) -> Result<bool, Error> {
    decide(client, work.work(), RELEASE).await
}

async fn decide(client: &Client, work: &ManifestWork, decision: &str) -> Result<bool, Error> {
    /// How the API server answers a patch whose test has failed.
    const UNPROCESSABLE: u16 = 422;
    let pointer = |key: &str| format!("/metadata/annotations/{}", key.replace('/', "~1"));
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": work.uid_str()},
        {"op": "test", "path": pointer(HELD_SINCE), "value": work.annotation(HELD_SINCE)},
        {"op": "add", "path": pointer(decision), "value": "true"},
    ]);
    match Api::<ManifestWork>::new(client).json_patch(&work.key(), &patch).await {
        Err(error) if error.is_not_found() || error.code() == Some(UNPROCESSABLE) => Ok(false),
        written => written.map(|_| true),
    }
}
