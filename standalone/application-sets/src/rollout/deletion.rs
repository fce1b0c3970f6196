//! `deletionOrder: Reverse`: a deleted set's Applications go from the last step to the first.

use std::sync::Arc;

use serde_json::Value;
use towline_schema::{
    argo::{Application, ApplicationSet, RESOURCES_FINALIZER},
    meta::Meta,
    patch::with_finalizer,
};

use super::Strategy;
use crate::{
    plan::{Live, has_owner, is_ours},
    spec::SyncPolicy,
};

/// The garbage collector's finalizer on an owner whose dependents are to stay.
const ORPHAN: &str = "orphan";

/// The patch that keeps the garbage collector from deleting them all at once, if one is needed.
pub(super) fn guard(set: &ApplicationSet, strategy: &Strategy) -> Option<Value> {
    (strategy.deletes_in_reverse && !set.has_finalizer(RESOURCES_FINALIZER))
        .then(|| with_finalizer(&set.metadata, RESOURCES_FINALIZER))
}

/// The Applications that must have gone before any other of a deleted set goes. Those that no step
/// selects are first.
pub(crate) fn next(set: &ApplicationSet, live: &Live) -> Vec<Arc<Application>> {
    let deletes =
        SyncPolicy::of(set).is_some_and(SyncPolicy::deletes) && !set.has_finalizer(ORPHAN);
    let strategy = Strategy::of(set).ok().flatten();
    let Some(strategy) = strategy.filter(|it| it.deletes_in_reverse && deletes) else {
        return Vec::new();
    };
    let step = |app: &Application| {
        let labels = app.metadata.labels.clone().unwrap_or_default();
        strategy.selecting(&labels).next().unwrap_or(usize::MAX)
    };
    let owned = live.values().filter(|app| is_ours(set, app) && has_owner(app, set));
    let last = owned.clone().map(|app| step(app)).max();
    owned.filter(|app| Some(step(app)) == last).cloned().collect()
}
