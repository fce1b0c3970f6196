//! Which change each member is to have, and who gets it now.

use std::collections::HashMap;

use jiff::Timestamp;
use towline_schema::rollout::{
    Before, Change, Mark, Phase, ProgressStatus, Reach, Record, SyncPhase, Wait,
};

use super::{
    Action, Member, Order, Plan, Policy, Which,
    judge::{AUTOMATION, Judge, Verdict, after, has_synced, is_unaffected},
};

/// Gives each member its order. While all `is_still`, that is to leave it.
pub(super) fn give_orders(
    plan: &mut Plan,
    policy: &Policy,
    members: &[Member],
    is_still: bool,
    now: Timestamp,
) {
    let record = &plan.record;
    let judge = Judge::new(record, policy, now);
    let (mut wakes, mut due, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    let mut orders = Vec::new();
    let mut loads = HashMap::<Option<usize>, Load>::new();
    for (index, member) in members.iter().enumerate() {
        let load = loads.entry(member.step).or_default();
        load.size += usize::from(member.is_in_current);
        let target = target(record, member);
        let mark =
            member.mark.as_ref().filter(|_| target.is_some_and(|it| has(record, member, it)));
        let verdict = mark.map(|mark| judge.verdict(member, mark));
        let mut action = target.filter(|_| mark.is_some()).map_or(Action::Leave, Action::Keep);
        match (target, mark, &verdict) {
            (Some(which), Some(mark), Some(Verdict::Underway(until))) => {
                let (slot, sync) =
                    (judge.first_deadline(member, mark), sync_time(record, member, mark));
                // One that has not been Ready keeps its place for as long as it has not failed.
                load.busy += usize::from(member.ready_at.is_none() || judge.now < slot);
                wakes.extend([*until, slot].into_iter().chain(sync));
                if sync.is_some_and(|time| time <= judge.now) {
                    action = Action::Sync(which, with_request(member, mark));
                }
            }
            (Some(Which::Current), Some(mark), Some(verdict))
                if record.current.phase == Phase::Progressing
                    && let Some(until) = judge.lingers_until(member, mark, verdict) =>
            {
                load.busy += 1;
                wakes.push(until);
            }
            // A rollback waits for no person, or a held prune would strand the rest of its step.
            (Some(Which::Current), _, Some(Verdict::Held(_))) => load.busy += 1,
            // Its failure has not been confirmed, so its place is not free yet.
            (_, _, Some(Verdict::Failed(..))) if !member.is_confirmed => {
                load.busy += usize::from(plan.suspects.contains(&member.name));
            }
            (Some(which), None, _) if is_skipped(record, member, which) => skipped.push(member),
            (Some(which), None, _) => due.push((index, which)),
            _ => {}
        }
        orders.push(order(record, member, action, verdict.as_ref()));
    }

    // Those that are broken go first: they have the least to lose, and may be what the change mends.
    due.sort_by_key(|(index, _)| members[*index].report.is_ready());
    for (index, which) in due {
        let member = &members[index];
        let load = loads.entry(member.step).or_default();
        let cap = member.step.map_or(usize::MAX, |step| policy.cap(step, load.size));
        let is_proven = which == Which::Good || record.current.phase == Phase::Completed;
        // The cap limits what can break at once, and a proven change breaks nothing that is down.
        if load.busy < cap || (is_proven && !member.report.is_ready()) {
            load.busy += usize::from(!is_proven || member.obstacle.is_none());
            orders[index].action = Action::Hand(which, mark(record, member, which, judge.now));
        }
    }

    if is_still {
        for order in &mut orders {
            order.action = Action::Leave;
        }
    } else if !matches!(record.waiting, Some(Wait::Held { .. })) {
        let next = wakes.into_iter().filter(|time| *time > judge.now).min();
        plan.wake = plan.wake.into_iter().chain(next.map(|time| record.clock.real(time))).min();
    }
    let unselected = members.iter().filter(|member| member.is_in_current && member.step.is_none());
    plan.orders = Some(orders);
    plan.record.skipped = skipped.into_iter().map(|member| member.name.as_str()).collect();
    plan.record.unselected = unselected.map(|member| member.name.as_str()).collect();
}

/// A step's Applications, and how many of them count toward its `maxUpdate`.
#[derive(Default)]
struct Load {
    size: usize,
    busy: usize,
}

fn change(record: &Record, which: Which) -> Option<&Change> {
    match which {
        Which::Current => Some(&record.current.change),
        Which::Good => record.good.as_ref(),
    }
}

fn has(record: &Record, member: &Member, which: Which) -> bool {
    change(record, which).is_some_and(|change| member.has(change))
}

/// The change that it has, if that came after the last good one.
fn past_good(record: &Record, member: &Member) -> Option<u64> {
    let good = record.good.as_ref()?.number;
    member.mark.as_ref().map(|mark| mark.change).filter(|change| *change > good)
}

/// The change that a member is to have now. With `None`, it stays as it is.
fn target(record: &Record, member: &Member) -> Option<Which> {
    let own = record.current.step;
    let current = member.is_in_current.then_some(Which::Current);
    let good = (member.is_in_good && record.good.is_some()).then_some(Which::Good);
    let kept = [current, good].into_iter().flatten().find(|which| has(record, member, *which));
    let Some(step) = member.step else {
        // No step hands it anything, but what has failed is taken from it.
        let is_touched = record.current.phase.is_backward() && past_good(record, member).is_some();
        return good.filter(|_| is_touched).or(kept);
    };
    let has_had_its_turn = step < own || (step == own && record.turn.is_some());
    match record.current.phase {
        Phase::Completed => current,
        Phase::Progressing if has_had_its_turn => current,
        Phase::RollingBack if step < own => kept,
        Phase::RollingBack | Phase::RolledBack => good.or(kept),
        // The change has dropped it, and it is being pruned.
        _ if current.is_none() && record.has_reached(member.step) => None,
        _ => kept
            .or(good.filter(|_| !member.was_left_out && !is_on_unfinished_change(record, member))),
    }
}

/// One that a halted or replaced change has reached keeps that until its next turn. One whose
/// rollback was cut short by a newer change still returns.
fn is_on_unfinished_change(record: &Record, member: &Member) -> bool {
    past_good(record, member).is_some_and(|number| {
        let mut earlier = record.history.iter();
        !earlier.any(|it| it.change.number == number && it.phase == Phase::RolledBack)
    })
}

/// A silent cluster must not come back to a change that was rolled back, so it is written then.
fn is_skipped(record: &Record, member: &Member, which: Which) -> bool {
    member.report.reach == Reach::Silent
        && !(which == Which::Good && past_good(record, member).is_some())
}

/// Whether the rollback has yet to hand it the last good change.
pub(super) fn is_owed_a_rollback(record: &Record, member: &Member) -> bool {
    member.is_in_good
        && !has(record, member, Which::Good)
        && !is_skipped(record, member, Which::Good)
}

fn mark(record: &Record, member: &Member, which: Which, at: Timestamp) -> Mark {
    let report = &member.report;
    let mut mark = Mark::default();
    (mark.change, mark.at) = (change(record, which).map_or(0, |change| change.number), at);
    mark.rollback_of = match which {
        Which::Good if record.current.phase.is_backward() => Some(record.current.change.number),
        Which::Good => past_good(record, member),
        Which::Current => None,
    };
    mark.last_sync = report.sync_started;
    mark.before = if member.exists && (!report.is_ready() || report.sync == Some(SyncPhase::Failed))
    {
        Before::Unready
    } else if has(record, member, Which::Good) || is_unaffected(member) {
        Before::Good
    } else {
        Before::Other
    };
    mark
}

/// When the hub is to request a sync, if nothing on the cluster will begin one.
fn sync_time(record: &Record, member: &Member, mark: &Mark) -> Option<Timestamp> {
    let report = &member.report;
    let is_running = report.sync == Some(SyncPhase::Running);
    // The request then replaces that sync, which may wait for a Pod that will never start.
    let is_of_failure = !has_synced(member, mark) && follows_failure(record, mark);
    let is_idle = report.reach == Reach::Reported && (!is_running || is_of_failure);
    if mark.requested || member.ready_at.is_some() || !is_idle || report.error.is_some() {
        return None;
    }
    // An automated policy repeats no sync of the same manifests, however that ended, and does not
    // sync for the sake of a hook.
    let is_old =
        mark.before == Before::Unready && (mark.last_sync.is_none() || !has_synced(member, mark));
    match report.is_synced? {
        false if !member.is_automated => Some(mark.at),
        false => is_old.then(|| after(mark.at, AUTOMATION)),
        true if is_running => Some(after(mark.at, AUTOMATION)),
        true => (is_old && report.sync == Some(SyncPhase::Failed)).then_some(mark.at),
    }
}

/// Whether the change in `mark` takes the place of one that has failed or was undone.
fn follows_failure(record: &Record, mark: &Mark) -> bool {
    let is_before = |number: u64| number.saturating_add(1) == mark.change;
    mark.rollback_of.is_some()
        || record.history.iter().any(|it| is_before(it.change.number) && it.phase.has_failed())
}

fn with_request(member: &Member, mark: &Mark) -> Mark {
    let mut mark = mark.clone();
    (mark.requested, mark.last_sync) = (true, member.report.sync_started);
    if mark.before == Before::Good {
        mark.before = Before::Other;
    }
    mark
}

fn order(record: &Record, member: &Member, action: Action, verdict: Option<&Verdict>) -> Order {
    let is_returning = record.current.phase.is_backward() && member.is_in_good;
    let goal = if is_returning || !member.is_in_current { Which::Good } else { Which::Current };
    let progress = match verdict.filter(|_| has(record, member, goal)) {
        None => ProgressStatus::Waiting,
        Some(Verdict::Ready) => ProgressStatus::Healthy,
        // As in Argo CD. It also tells the next leader that the deadline was met.
        Some(Verdict::Underway(_)) if member.ready_at.is_some() => ProgressStatus::Healthy,
        Some(_) if member.report.reach == Reach::Reported => ProgressStatus::Progressing,
        Some(_) => ProgressStatus::Pending,
    };
    Order { action, goal, progress, is_ready: verdict == Some(&Verdict::Ready) }
}
