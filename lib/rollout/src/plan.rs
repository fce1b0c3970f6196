//! What becomes of a set's rollout, and who is handed which change. No I/O and no clock.

#[cfg(test)]
mod cluster_tests;
mod hand_out;
#[cfg(test)]
mod histories;
mod judge;
mod steps;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;

use std::{mem, ops::ControlFlow};

use jiff::Timestamp;
use towline_schema::rollout::{
    Change, Mark, Phase, ProgressStatus, Record, Refusal, Report, Request, Wait,
};

use crate::Policy;

/// All that a plan is made from.
pub struct Observed<'a> {
    /// As the set has it.
    pub record: Record,
    /// The set's steps.
    pub policy: &'a Policy,
    /// By name.
    pub members: &'a [Member],
    /// The highest number of a change that anything of the set is marked with.
    pub highest_mark: u64,
    /// What the set asks for now, if that is not the current change.
    pub newer: Option<Change>,
    /// What a person has asked for.
    pub request: Option<Request>,
    /// Whether `newer` could be worked out.
    pub inputs: Inputs,
    /// What keeps the hub from changing any member: a pause, or the switch.
    pub standstill: Option<Wait>,
    /// The real time.
    pub now: Timestamp,
}

/// How reading what the set's present spec refers to has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inputs {
    /// It has succeeded.
    Read,
    /// It has not ended.
    Unread,
    /// It has failed.
    Unreadable,
}

/// An Application or a cluster of the current change, or of the last good one.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "the facts are independent")]
pub struct Member {
    /// Its name.
    pub name: String,
    /// From 1. `None` if no step selects it.
    pub step: Option<usize>,
    /// Whether the current change has it.
    pub is_in_current: bool,
    /// Whether the last good change has it.
    pub is_in_good: bool,
    /// Whether no step selected it in the last good change, which so proved nothing for it.
    pub was_left_out: bool,
    /// Whether its Application or its work exists.
    pub exists: bool,
    /// The change that it was last handed.
    pub mark: Option<Mark>,
    /// Whether its cluster takes a change without being asked to sync.
    pub is_automated: bool,
    /// How it is doing.
    pub report: Report,
    /// When it was last seen Ready under this mark, on the set's clock.
    pub ready_at: Option<Timestamp>,
    /// If it is Ready, since when it has been so without a break, on the set's clock.
    pub ready_since: Timestamp,
    /// Since when this leader has followed it, on the set's clock.
    pub known_since: Timestamp,
    /// Whether the set's repositories have answered since it became one of [`Plan::suspects`].
    pub is_confirmed: bool,
    /// Why it could not be written.
    pub obstacle: Option<String>,
}

/// What to write.
#[derive(Debug, Default)]
pub struct Plan {
    /// It is written before any member is.
    pub record: Record,
    /// Why the request did nothing.
    pub refusal: Option<Refusal>,
    /// One for each member. `None` if the record now names other changes, so that it must be
    /// written and the members observed again.
    pub orders: Option<Vec<Order>>,
    /// The members whose failure would be explained by a repository that is down. They fail only
    /// once the hub has asked the repositories itself.
    pub suspects: Vec<String>,
    /// When the plan would change with no other news.
    pub wake: Option<Timestamp>,
}

/// What becomes of one member.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    /// What to write to it.
    pub action: Action,
    /// The change that `progress` is about.
    pub goal: Which,
    /// How far it has come with that.
    pub progress: ProgressStatus,
    /// Whether it is Ready on the change that it is to have now.
    pub is_ready: bool,
}

/// What to write to a member.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// It stays as it is.
    Leave,
    /// It has this change. Whatever else was done to it is undone.
    Keep(Which),
    /// It gets this change, and the mark that says so.
    Hand(Which, Mark),
    /// As `Keep`, with a request for a sync and the mark that says so.
    Sync(Which, Mark),
}

/// One of the two changes that a record names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Which {
    /// That of the newest rollout.
    Current,
    /// The last to complete before it.
    Good,
}

impl Member {
    fn has(&self, change: &Change) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.change == change.number)
    }
}

/// Takes every step that is due, and gives each member its order.
pub fn plan(seen: Observed<'_>) -> Plan {
    let Observed { record, policy, members, highest_mark, newer, request, inputs, standstill, now } =
        seen;
    let number = record.current.change.number;
    let mut plan = Plan { record, ..Plan::default() };
    let adoption = adopt_steps(&mut plan.record, policy, members);
    if request.is_some() || adoption.is_break() {
        plan.refusal = request.and_then(|request| plan.record.grant(request, now).err());
        return renumbered(plan, number, highest_mark);
    }

    // A rollback needs nothing but what is stored.
    let needs_inputs = plan.record.current.phase != Phase::RollingBack;
    let unreadable = (needs_inputs && inputs == Inputs::Unreadable).then_some(Wait::Error);
    let is_still = if let Some(cause) = standstill.or(unreadable) {
        stand_still(&mut plan.record, cause, newer.is_some(), now);
        true
    } else {
        needs_inputs && inputs == Inputs::Unread
    };
    if !is_still && number > 0 {
        steps::advance(&mut plan, policy, members, now);
    }
    match newer {
        Some(newer) if number == 0 || (!is_still && gives_way(&plan.record, policy, members)) => {
            plan.record.begin(newer, now);
            return renumbered(plan, number, highest_mark);
        }
        _ if inputs != Inputs::Read => {}
        newer => plan.record.queued = newer.map(|newer| newer.revisions),
    }
    hand_out::give_orders(&mut plan, policy, members, is_still, now);
    plan
}

/// Keeps a rollout's time from running out while nothing can be done about it.
pub fn stand_still(record: &mut Record, cause: Wait, has_newer: bool, now: Timestamp) {
    let is_under_way = record.current.phase.is_under_way();
    if is_under_way {
        record.clock.stop(now);
    }
    record.waiting = Some(cause).filter(|_| is_under_way || has_newer);
}

/// Once the steps select others, neither the passed steps nor the approvals mean what they did.
/// It breaks if a completed rollout goes on again, as the last good change is then needed.
fn adopt_steps(record: &mut Record, policy: &Policy, members: &[Member]) -> ControlFlow<()> {
    (record.members, record.steps) = (policy.members, policy.steps.len().max(1));
    record.current.step = record.current.step.clamp(1, record.steps);
    if mem::replace(&mut record.selectors, policy.selectors.clone()) == record.selectors {
        return ControlFlow::Continue(());
    }
    let current = &mut record.current;
    let lacks_it = |it: &Member| it.is_in_current && it.step.is_some() && !it.has(&current.change);
    let reopens = current.phase == Phase::Completed && members.iter().any(lacks_it);
    if reopens || current.phase == Phase::Progressing {
        (current.phase, current.step, current.ended) = (Phase::Progressing, 1, None);
        current.approved.clear();
        record.turn = None;
    } else if current.phase == Phase::RollingBack {
        record.roll_back();
    }
    if reopens { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Whether a newer change takes the place of the current one now. One that is only waiting for time
/// to pass goes on, or else a busy repository would starve the last step. A change of plain
/// manifests always gives way: it may have no deadline, and would then keep its own fix out.
fn gives_way(record: &Record, policy: &Policy, members: &[Member]) -> bool {
    let steps = members.iter().filter(|it| it.is_in_current).filter_map(|member| member.step);
    policy.is_of_clusters()
        || record.current.phase != Phase::Progressing
        || matches!(record.waiting, Some(Wait::Approval | Wait::Answer | Wait::Held { .. }))
        || steps.min().is_none_or(|first| record.current.step <= first)
}

/// A record that was lost or restored counts from further back than the marks do. An Application
/// whose mark had the new number would seem to have had its turn.
fn renumbered(mut plan: Plan, before: u64, highest_mark: u64) -> Plan {
    let number = &mut plan.record.current.change.number;
    if *number != before {
        *number = (*number).max(highest_mark.saturating_add(1));
    }
    plan
}
