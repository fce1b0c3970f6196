//! The ways in which a set's work goes: deleted, held for a person, or released. No I/O.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use towline_brake::Clearance;
use towline_schema::{
    meta::Meta,
    pull::{Hold, HoldReason, wire::annotation::RELEASE},
    replica_set::{self, Replica},
    rollout::Members,
    work::{DeleteOption, ManifestWork, PropagationPolicy},
};

/// How long an agent gets to overcome a failure to apply a work that is about to be deleted.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

/// Why a work is no longer wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Its set was deleted, or no placement chooses its cluster.
    Intended,
    /// Its set is gone, and nobody saw it go.
    FoundGone,
    /// Its objects are to stay: another work has them, or its set was deleted without cascade.
    Released,
}

#[derive(Clone, Copy)]
pub(crate) struct Unwanted<'a> {
    pub(crate) work: Replica<'a>,
    pub(crate) cause: Cause,
    pub(crate) is_reachable: bool,
    /// That of the set's present template, which a rollout may not have brought to this work.
    pub(crate) present_option: Option<&'a DeleteOption>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// Nothing is to be done until there is news, or for this long.
    Wait(Option<Duration>),
    /// A write that deletes nothing.
    Update(ManifestWork),
    Hold(ManifestWork),
    Arm(ManifestWork),
    Delete,
}

impl Unwanted<'_> {
    /// Whether its deletion would delete anything, and so counts toward the brake.
    pub(crate) fn is_destructive(&self) -> bool {
        let work = self.work;
        !work.work().is_deleting() && !work.is_untouched() && !self.is_released()
    }

    pub(crate) fn plan(&self, brake: Clearance, now: Timestamp) -> Step {
        let (work, live) = (self.work, self.work.work());
        if live.is_deleting() {
            return Step::Wait(None);
        } else if let Some(until) = work.armed_until().filter(|until| now < *until) {
            return Step::Wait(now.duration_until(until).try_into().ok());
        } else if work.is_untouched() {
            return Step::Delete;
        }
        let mut next = live.clone();
        replica_set::withhold(&mut next, &self.option());
        if self.is_released() {
            next.metadata.annotations.get_or_insert_default().insert(RELEASE.into(), "true".into());
            Hold::lift(&mut next);
            return if next == *live { self.delete_once_applied(now) } else { Step::Update(next) };
        }
        let reason = match (work.hold(), brake) {
            (Some(hold), _) if hold.approved => None,
            (Some(_), _) if next == *live => return Step::Wait(None),
            (Some(_), _) => return Step::Update(next),
            _ if self.cause == Cause::FoundGone || !work.is_ours() => Some(HoldReason::FoundGone),
            _ if !self.is_reachable => Some(HoldReason::ClusterUnreachable),
            (None, Clearance::Hold) => Some(HoldReason::Brake),
            (None, Clearance::Settling(rest)) => return Step::Wait(Some(rest)),
            (None, Clearance::Go) => None,
        };
        if let Some(reason) = reason {
            Hold::put(&mut next, reason, &hold_message(reason, work), now);
            return Step::Hold(next);
        }
        replica_set::arm(&mut next);
        if next == *live { self.delete_once_applied(now) } else { Step::Arm(next) }
    }

    /// What keeps an object in either of the two options keeps it.
    fn option(&self) -> DeleteOption {
        let own = self.work.delete_option();
        self.present_option.map_or(own.clone(), |present| own.keeping_also(present))
    }

    fn is_released(&self) -> bool {
        self.cause == Cause::Released
            || self.work.is_releasing()
            || self.option().propagation_policy == PropagationPolicy::Orphan
    }

    /// The agent must first have set or removed the owners. A manifest that it keeps failing to
    /// apply cannot hold the deletion up for ever, and its object then stays.
    fn delete_once_applied(&self, now: Timestamp) -> Step {
        let Some(applied) = self.work.answer() else {
            return if self.work.is_complete() { Step::Delete } else { Step::Wait(None) };
        };
        let failed_for =
            now.duration_since(applied.last_transition_time.0).max(SignedDuration::ZERO);
        if applied.status == "True" || failed_for >= PATIENCE {
            return Step::Delete;
        }
        Step::Wait((PATIENCE - failed_for).try_into().ok())
    }
}

fn hold_message(reason: HoldReason, work: Replica<'_>) -> String {
    let (set, cluster) = (work.set(), work.cluster());
    let because = match reason {
        HoldReason::Brake => "too many works of its namespace's replica sets were to go at once",
        HoldReason::ClusterUnreachable => "the cluster is unreachable, or no longer registered",
        _ => "this hub did not see it become unwanted",
    };
    let target = format!("{} --cluster {cluster}", Members::Clusters.argument(&set));
    format!(
        "The deletion of what ManifestWorkReplicaSet {set} put on {cluster} is held, because \
         {because}. `towline deletions approve {target}` deletes it, `towline release {target}` \
         keeps it, and a set that chooses the cluster again cancels the hold."
    )
}
