//! What becomes of a set's rollout, and who is handed which change. No I/O and no clock.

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

use super::Policy;

pub(super) struct Observed<'a> {
    pub(super) record: Record,
    pub(super) policy: &'a Policy,
    /// By name.
    pub(super) members: &'a [Member],
    /// The highest number that any of the set's Applications has.
    pub(super) highest_mark: u64,
    /// What the set generates now, if that is not the current change.
    pub(super) newer: Option<Change>,
    pub(super) request: Option<Request>,
    pub(super) inputs: Inputs,
    /// What keeps the hub from changing any Application: a pause, or the switch.
    pub(super) standstill: Option<Wait>,
    pub(super) now: Timestamp,
}

/// How generating the set's present spec has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Inputs {
    Read,
    Unread,
    Unreadable,
}

/// An Application of the current change, or of the last good one.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "the facts are independent")]
pub(super) struct Member {
    pub(super) name: String,
    /// From 1.
    pub(super) step: Option<usize>,
    pub(super) is_in_current: bool,
    pub(super) is_in_good: bool,
    /// Whether no step selected it in the last good change, which so proved nothing for it.
    pub(super) was_left_out: bool,
    pub(super) exists: bool,
    pub(super) mark: Option<Mark>,
    pub(super) is_automated: bool,
    pub(super) report: Report,
    /// When it was last seen Ready under this mark, on the set's clock.
    pub(super) ready_at: Option<Timestamp>,
    /// Since when this leader has followed it, on the set's clock.
    pub(super) known_since: Timestamp,
    /// Whether the set's repositories have answered since it became one of [`Plan::suspects`].
    pub(super) is_confirmed: bool,
    /// Why it could not be written.
    pub(super) obstacle: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// It is written before any Application is.
    pub(super) record: Record,
    /// Why the request did nothing.
    pub(super) refusal: Option<Refusal>,
    /// One for each member. `None` if the record now names other changes, so that it must be
    /// written and the members observed again.
    pub(super) orders: Option<Vec<Order>>,
    /// The members whose failure would be explained by a repository that is down. They fail only
    /// once the hub has asked the repositories itself.
    pub(super) suspects: Vec<String>,
    /// When the plan would change with no other news.
    pub(super) wake: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Order {
    pub(super) action: Action,
    /// The change that `progress` is about.
    pub(super) goal: Which,
    pub(super) progress: ProgressStatus,
    pub(super) is_ready: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Leave,
    /// It has this change. Whatever else was done to it is undone.
    Keep(Which),
    Hand(Which, Mark),
    /// As `Keep`, with a request for a sync and the mark that says so.
    Sync(Which, Mark),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Which {
    Current,
    Good,
}

impl Member {
    fn has(&self, change: &Change) -> bool {
        self.mark.as_ref().is_some_and(|mark| mark.change == change.number)
    }
}

pub(super) fn plan(seen: Observed<'_>) -> Plan {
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
        Some(newer) if number == 0 || (!is_still && gives_way(&plan.record, members)) => {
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
pub(super) fn stand_still(record: &mut Record, cause: Wait, has_newer: bool, now: Timestamp) {
    let is_under_way = record.current.phase.is_under_way();
    if is_under_way {
        record.clock.stop(now);
    }
    record.waiting = Some(cause).filter(|_| is_under_way || has_newer);
}

/// Once the steps select others, neither the passed steps nor the approvals mean what they did.
/// It breaks if a completed rollout goes on again, as the last good change is then needed.
fn adopt_steps(record: &mut Record, policy: &Policy, members: &[Member]) -> ControlFlow<()> {
    record.steps = policy.strategy.steps.len();
    record.current.step = record.current.step.clamp(1, record.steps);
    let selectors = policy.strategy.selectors();
    if mem::replace(&mut record.selectors, selectors) == record.selectors {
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
/// to pass goes on, or else a busy repository would starve the last step.
fn gives_way(record: &Record, members: &[Member]) -> bool {
    let steps = members.iter().filter(|it| it.is_in_current).filter_map(|member| member.step);
    record.current.phase != Phase::Progressing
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
