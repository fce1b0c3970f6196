//! Letting works go whose agent can no longer do so.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use towline_runtime::{Api, Error, Scope};
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, wire::WORK_FINALIZER},
};

/// How long an agent has to finish with its works, in case its credential outlives the namespace.
const AGENTS_TURN: Duration = Duration::from_secs(10);

/// Lets a terminating namespace end. It has taken the agent's account along, so the agent cannot
/// remove its finalizers. An agent deletes nothing for a work that merely vanishes.
pub(crate) async fn unblock_namespace(
    api: &Api<ManifestWork>,
    namespace: &str,
) -> Result<(), Error> {
    let overdue = Timestamp::now() - AGENTS_TURN;
    for work in api.list(&Scope::namespace(namespace)).await? {
        if work.metadata.deletion_timestamp.as_ref().is_some_and(|since| since.0 <= overdue) {
            remove_agents_finalizer(api, &work).await?;
        }
    }
    Ok(())
}

/// Removes the agent's finalizer, unless the work has changed since it was read.
pub(crate) async fn remove_agents_finalizer(
    api: &Api<ManifestWork>,
    work: &ManifestWork,
) -> Result<(), Error> {
    if work.has_finalizer(WORK_FINALIZER) {
        let all = work.metadata.finalizers.iter().flatten();
        let others: Vec<_> = all.filter(|&finalizer| finalizer != WORK_FINALIZER).collect();
        let version = &work.metadata.resource_version;
        let patch = json!({"metadata": {"resourceVersion": version, "finalizers": others}});
        api.merge_patch(&work.key(), &patch).await?;
    }
    Ok(())
}
