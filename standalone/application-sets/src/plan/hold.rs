//! Holding a prune of many Applications on a spoke, which has no brake behind the set.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use towline_schema::{
    argo::{Application, ApplicationSet},
    meta::Meta,
    sync::annotation::{PRUNE_APPROVED, PRUNE_LIMIT},
};

use crate::body::Body;

/// The same as the limit of the hub's brake.
const DEFAULT_LIMIT: usize = 10;

/// Why the `doomed` must wait for a person, if they must. Both ways out are annotations on the set,
/// so they can be given in Git.
pub(super) fn reason(set: &ApplicationSet, doomed: &[Arc<Application>]) -> Option<String> {
    let with_workloads = doomed.iter().filter(|app| Body::of(app).cascades());
    let uids: Vec<_> = with_workloads.map(|app| app.uid_str()).collect();
    // A limit that cannot be read holds everything.
    let limit =
        set.annotation(PRUNE_LIMIT).map_or(DEFAULT_LIMIT, |it| it.trim().parse().unwrap_or(0));
    let id = format!("prune-{}", hex::encode(&Sha256::digest(uids.join(","))[..6]));
    (uids.len() > limit && set.annotation(PRUNE_APPROVED) != Some(&id)).then(|| {
        format!(
            "that would delete {} workloads at once, and the limit is {limit}. Revert the change to \
             keep them. To prune them, annotate the set with {PRUNE_APPROVED}={id}, or set \
             {PRUNE_LIMIT} to a larger whole number",
            uids.len()
        )
    })
}
