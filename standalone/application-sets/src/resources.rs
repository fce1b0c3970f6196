//! `status.resources`: the sync status and health of a set's Applications.
//!
//! It has a queue of its own, as a change of health is no reason to run the generators.

use std::{sync::Arc, time::Duration};

use k8s_openapi::Resource;
use serde_json::{Value, json};
use towline_runtime::{Cache, Index, Queue};
use towline_schema::{
    argo::{Application, ApplicationSet, set::GENERATED_BY},
    json::without_nulls,
    meta::{Meta, ObjectKey},
};

/// Argo CD's own limit, which keeps a set within what etcd stores.
const MOST_LISTED: usize = 5000;
/// How long changes are gathered for one write, which holds the whole list.
const GATHERING: Duration = Duration::from_secs(2);
/// A long list waits this long for each entry instead, as one of 3,500 takes the API server two
/// seconds to write.
const PER_ENTRY: Duration = Duration::from_millis(2);

/// The set that an Application is marked for.
pub(crate) fn generated_by(app: &Application) -> Option<ObjectKey> {
    Some(ObjectKey::new(app.metadata.namespace.as_ref()?, app.annotation(GENERATED_BY)?))
}

/// A queue that gets each set whose list may be out of date.
pub(crate) fn queue(
    sets: &Cache<ApplicationSet>,
    applications: &Cache<Application>,
    by_set: &Index<ObjectKey, Application>,
) -> Queue<ObjectKey> {
    let queue = Queue::new("set-resources");
    let (changed, by_set) = (queue.clone(), by_set.clone());
    applications.subscribe(move |old, new| {
        if old.map(shown) != new.map(shown) {
            for set in old.into_iter().chain(new).filter_map(generated_by) {
                let listed = by_set.count(&set).min(MOST_LISTED).try_into().unwrap_or(u32::MAX);
                changed.add_after(set, GATHERING.max(PER_ENTRY * listed));
            }
        }
    });
    let created = queue.clone();
    sets.subscribe(move |old, new| {
        if let Some(new) = new.filter(|new| old.is_none_or(|old| old.uid_str() != new.uid_str())) {
            created.add_after(new.key(), GATHERING);
        }
    });
    queue
}

/// All that an Application's entry depends on.
fn shown(app: &Application) -> (Option<&str>, &str, &str) {
    (app.annotation(GENERATED_BY), &app.status.sync.status, &app.status.health.status)
}

/// The fields of the status, unless the set has them already.
pub(crate) fn changes(
    set: &ApplicationSet,
    mut applications: Vec<Arc<Application>>,
) -> Option<Value> {
    applications.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    let count = applications.len();
    let listed: Vec<_> = applications.iter().take(MOST_LISTED).map(|app| entry(app)).collect();
    let shown = set.status.resources.as_ref().and_then(|shown| shown.parse::<Vec<Value>>().ok());
    // The CRD of an older Argo CD drops the count.
    let is_counted = set.status.resources_count.is_none_or(|shown| shown == count);
    (shown.unwrap_or_default() != listed || !is_counted)
        .then(|| json!({"resources": listed, "resourcesCount": count}))
}

fn entry(app: &Application) -> Value {
    let known = |status: &str| Some(status.to_owned()).filter(|status| !status.is_empty());
    without_nulls(&json!({
        "group": Application::GROUP,
        "version": Application::VERSION,
        "kind": Application::KIND,
        "namespace": app.metadata.namespace,
        "name": app.name(),
        "status": known(&app.status.sync.status),
        "health": {"status": known(&app.status.health.status)},
    }))
}
