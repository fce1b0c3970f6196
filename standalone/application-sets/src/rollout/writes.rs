//! From a plan's orders to the writes that carry them out.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use towline_rollout::{Action, Member, Order};
use towline_schema::{
    argo::ApplicationSet,
    json::without_nulls,
    meta::Meta,
    rollout::{REQUESTER, annotation::MARK},
};

use super::{
    observe::Changes,
    pins::{Outline, revisions},
};
use crate::{
    Problem,
    body::Body,
    generate::Generated,
    plan::{Live, Plan, plan},
    spec::Spec,
};

/// A pass hears no news while it writes. With this few, a failure stops a large step in time.
const MOST_HANDED: usize = 48;
/// As in Argo CD's `syncApplication`, where the policy does not say.
const DEFAULT_RETRIES: u32 = 5;

/// Only the `writes` of the result count, as pruning is left to the pass that generates.
pub(super) fn writes(
    set: &ApplicationSet,
    spec: &Spec,
    changes: &Changes,
    members: &[Member],
    orders: &[Order],
    live: &Live,
) -> Result<Plan, Problem> {
    let (mut applications, mut operations, mut handed) = (BTreeMap::new(), BTreeMap::new(), 0);
    let mut handed_out = BTreeMap::new();
    for (Member { name, obstacle, .. }, Order { action, .. }) in members.iter().zip(orders) {
        let (which, mark) = match action {
            Action::Leave => continue,
            Action::Keep(which) => {
                (which, live.get(name).and_then(|app| app.annotation(MARK)).map(str::to_owned))
            }
            Action::Hand(..) | Action::Sync(..) if handed >= MOST_HANDED => continue,
            Action::Hand(which, mark) | Action::Sync(which, mark) => {
                handed += usize::from(obstacle.is_none());
                (which, Some(json!(mark).to_string()))
            }
        };
        let Some(mut body) = changes.body(*which, name).cloned() else { continue };
        body.annotations.extend(mark.map(|mark| (MARK.into(), mark)));
        if matches!(action, Action::Sync(..)) {
            operations.insert(name, sync_request(&body));
        }
        if matches!(action, Action::Hand(..)) {
            handed_out.insert(name, essence(&body));
        }
        applications.insert(name.clone(), body);
    }
    let mut plan = plan(set, spec, Generated { applications, doubt: None }, live)?;
    for write in &mut plan.writes {
        // Its step would pass on the old revision, and prove nothing.
        if handed_out.get(&write.name).is_some_and(|meant| *meant != essence(&write.body)) {
            return Err(Problem::invalid(format!(
                "Application {} cannot be given a change, as the set preserves or ignores its \
                 targetRevision or its annotation {MARK}; remove that rule",
                write.name
            )));
        }
        write.operation = operations.remove(&write.name);
    }
    Ok(plan)
}

/// What a body must keep to count as handed a change.
fn essence(body: &Body) -> (Vec<String>, Option<String>) {
    (revisions(body), body.annotations.get(MARK).cloned())
}

/// The request that Argo CD's RollingSync makes. It names no revision, since the spec does.
fn sync_request(body: &Body) -> Value {
    let policy = body.spec.parse::<Outline>().unwrap_or_default().sync_policy;
    without_nulls(&json!({
        "initiatedBy": {"username": REQUESTER, "automated": true},
        "retry": policy.get("retry").cloned().unwrap_or_else(|| json!({"limit": DEFAULT_RETRIES})),
        "sync": {"prune": policy["automated"]["prune"] == true, "syncOptions": policy["syncOptions"]},
    }))
}
