//! The ways in which a work goes: deleted, held for a person, or released.

use towline_schema::{
    argo::Application,
    meta::Meta,
    pull::{self, HoldReason, PullWork},
    work::wire::{WORK_FINALIZER, condition},
};

use super::{Action, Planner};
use crate::{brake::Clearance, draft::Draft, render::copy_finalizers, routes::Routing};

/// Why a work is no longer wanted.
pub(super) enum Cause {
    /// Its Application was deleted or has moved, and last had these finalizers.
    Intended(Vec<String>),
    /// Its Application was deleted after leaving the pull model.
    Unselected(Vec<String>),
    /// Its Application is gone, and nobody saw it go.
    FoundGone,
}

impl Cause {
    pub(super) fn deletion(app: &Application, routing: &Routing, still_stored: bool) -> Self {
        // The last event shows the finalizers as they were before someone removed them.
        let last =
            if app.is_deleting() && !still_stored { Vec::new() } else { copy_finalizers(app) };
        // The recorded route outlives agent mode's claim if the deletion came before the next pass.
        let has_left =
            !pull::is_labelled(app) && matches!(routing, Routing::Outside | Routing::Aside(_));
        if pull::target(app).is_none() || has_left {
            Self::Unselected(last)
        } else {
            Self::Intended(last)
        }
    }
}

/// What to do if the cluster cannot apply an armed work.
#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    Hold,
    Delete,
}

impl Planner<'_> {
    /// Looks after a work whose fate has been decided. Returns whether it was one.
    pub(super) fn continue_removal(&mut self, work: PullWork<'_>) -> bool {
        if work.is_releasing() {
            if !self.in_doubt() {
                self.plan.actions.extend(release_step(work));
            }
        } else if self.is_being_deleted(work) {
            if self.is_disabled() {
                self.update(Draft::of(work).freeze());
            }
        } else if let Some(hold) = work.hold() {
            if hold.approved && self.seen.switch.is_enabled() {
                self.carry_out_approved(work, hold.reason);
            } else {
                self.leave(work);
            }
        } else {
            return false;
        }
        true
    }

    /// Deletes a work that is no longer wanted, unless anything speaks for asking a person.
    pub(super) fn remove(&mut self, work: PullWork<'_>, cause: &Cause) {
        let Some(facts) = self.seen.facts(work).filter(|_| !self.in_doubt()) else { return };
        self.plan.doomed.push(work.work().uid_str().into());
        let finalizers = match cause {
            Cause::Intended(last) | Cause::Unselected(last) => Some(last.as_slice()),
            Cause::FoundGone => None,
        };
        let draft = Draft::of(work).with_finalizers(finalizers);
        let reason = match cause {
            Cause::Unselected(_) => return self.hold(work, HoldReason::Frozen, draft.freeze()),
            _ if work.is_frozen() || self.is_disabled() => Some(HoldReason::Frozen),
            _ if !facts.reachable => Some(HoldReason::ClusterUnreachable),
            Cause::FoundGone if work.cascades() => Some(HoldReason::FoundGone),
            _ => (facts.brake == Clearance::Hold).then_some(HoldReason::Brake),
        };
        if let Some(reason) = reason {
            return self.hold(work, reason, draft);
        }
        if let Clearance::Settling(rest) = facts.brake {
            // The Application that knows its last finalizers may be gone by the end of the wait.
            self.update(draft);
            return self.wake_in(rest);
        }
        self.carry_out(work, draft, OnFailure::Hold);
    }

    fn carry_out_approved(&mut self, work: PullWork<'_>, held_for: HoldReason) {
        // An agent deletes no frozen copy, but thawing one that is absent would bring it back.
        if work.is_frozen() && has_nothing_to_remove(work) {
            if is_answered(work) {
                self.plan.actions.push(Action::Delete(work.work().key()));
            }
            return;
        }
        let on_failure = match held_for {
            HoldReason::FinalizersNotApplied => OnFailure::Delete,
            _ => OnFailure::Hold,
        };
        let draft = if work.is_frozen() { Draft::of(work).thaw_copy() } else { Draft::of(work) };
        self.carry_out(work, draft, on_failure);
    }

    /// The next step of a deletion that may go ahead: it arms the work, waits until the agent has
    /// confirmed that very generation, and then deletes it.
    fn carry_out(&mut self, work: PullWork<'_>, draft: Draft<'_>, on_failure: OnFailure) {
        let delete = Action::Delete(work.work().key());
        if is_untouched(work) {
            return self.plan.actions.push(delete);
        }
        if let Some(armed) = draft.arm().changes() {
            return self.plan.actions.push(Action::Arm(armed));
        }
        let failure =
            work.answer().filter(|_| !work.is_confirmed() && !has_nothing_to_remove(work));
        let is_ready = match failure {
            // The agent can neither arm nor delete a copy that someone has paused on the cluster.
            Some(_) if work.copy_condition(condition::PAUSED).is_some() => false,
            // The copy's finalizers may then be the wrong ones, so the outcome is anybody's guess.
            Some(failure) if on_failure == OnFailure::Hold => {
                if self.has_lasted(failure.last_transition_time.0) {
                    self.hold(work, HoldReason::FinalizersNotApplied, Draft::of(work));
                }
                false
            }
            _ => is_answered(work),
        };
        self.plan.actions.extend(is_ready.then_some(delete));
    }
}

/// The next step in handing a copy over to its spoke, or `None` while that is up to the agent.
pub(crate) fn release_step(work: PullWork<'_>) -> Option<Action> {
    if work.work().is_deleting() {
        return None;
    }
    // If no agent has reported on the copy, the first step only asks whether it is there.
    let copy_exists = work.copy_status().is_some() && !work.is_copy_absent();
    if let Some(changed) = Draft::of(work).unmark().disown(copy_exists).changes() {
        return Some(Action::Update(changed));
    }
    // OCM's agent reports existence apart from applying, and it may be the older news.
    let available =
        work.work().status.as_ref().and_then(|status| status.condition(condition::AVAILABLE));
    let absence_is_fresh = available
        .is_some_and(|available| available.observed_generation == work.work().metadata.generation);
    let is_done =
        if copy_exists { work.is_confirmed() } else { absence_is_fresh && work.answer().is_some() };
    is_done.then(|| Action::Delete(work.work().key()))
}

/// An agent adds its finalizer before it applies anything, so without one nothing was applied.
pub(super) fn is_untouched(work: PullWork<'_>) -> bool {
    !work.work().has_finalizer(WORK_FINALIZER) && work.copy_status().is_none()
}

/// Whether the spoke has all that it is going to get from this generation.
fn is_answered(work: PullWork<'_>) -> bool {
    is_untouched(work) || work.answer().is_some() || work.copy().is_none()
}

/// Whether the cluster has nothing that the deletion is meant to remove. An absent copy does not
/// show that by itself: it may have been deleted by mistake, and have left its workload running.
fn has_nothing_to_remove(work: PullWork<'_>) -> bool {
    work.can_have_no_copy() || (work.is_copy_absent() && !work.cascades())
}
