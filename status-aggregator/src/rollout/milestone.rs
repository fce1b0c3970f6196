//! The moments of a rollout that the history and notifications tell of.
//!
//! They are read from a record as it stands, and never from the difference of two. So a replica
//! that was down, or a watch that skipped a version, still finds those that the record shows.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_schema::rollout::{Phase, Rollout, Wait};

use super::RollingSet;
use crate::Change;

/// Which rollout an event is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The set's namespace.
    pub namespace: String,
    /// The set's name.
    pub set: String,
    /// The number of the change.
    pub change: u64,
    /// The first few of its commits and chart versions.
    pub revisions: Vec<String>,
    /// When the rollout began. A set that is created anew counts its changes from 1 again.
    pub started: Timestamp,
    /// The step, for an event that is about one.
    pub step: Option<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Milestone {
    pub(crate) kind: Change,
    pub(crate) attempt: Attempt,
    /// When, if the record tells.
    pub(crate) at: Option<Timestamp>,
    pub(crate) message: String,
}

impl RollingSet {
    pub(crate) fn beginning(&self) -> Milestone {
        let current = &self.record.current;
        let message = format!("Change {} began to roll out.", current.change);
        let milestone = self.milestone(current, Change::RolloutBegan, None, message);
        Milestone { at: Some(current.started), ..milestone }
    }

    pub(crate) fn open_step(&self) -> Option<Milestone> {
        let (Rollout { change, step, .. }, steps) = (self.progressing()?, self.record.steps);
        let message = format!("Step {step} of {steps} opened for change {change}.");
        let is_open = self.record.turn.is_some();
        is_open
            .then(|| self.milestone(&self.record.current, Change::StepOpened, Some(*step), message))
    }

    pub(crate) fn awaited_approval(&self) -> Option<Milestone> {
        let current = self.progressing().filter(|_| self.record.waiting == Some(Wait::Approval))?;
        let message = self.record.headline();
        Some(self.milestone(current, Change::ApprovalNeeded, Some(current.step), message))
    }

    /// What has become of each rollout that no longer goes forward, newest first.
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = Milestone> {
        let rollouts = std::iter::once(&self.record.current).chain(&self.record.history);
        rollouts.filter_map(|rollout| self.outcome(rollout))
    }

    fn outcome(&self, rollout: &Rollout) -> Option<Milestone> {
        let (kind, step) = match rollout.phase {
            Phase::Completed => (Change::RolloutCompleted, None),
            Phase::Halted => (Change::RolloutHalted, Some(rollout.step)),
            Phase::RollingBack => (Change::RollbackBegan, None),
            Phase::RolledBack => (Change::RolledBack, None),
            Phase::Replaced => (Change::RolloutReplaced, None),
            _ => return None,
        };
        let milestone = self.milestone(rollout, kind, step, self.record.outcome_of(rollout));
        Some(Milestone { at: rollout.ended, ..milestone })
    }

    fn progressing(&self) -> Option<&Rollout> {
        Some(&self.record.current).filter(|current| current.phase == Phase::Progressing)
    }

    fn milestone(
        &self,
        rollout: &Rollout,
        kind: Change,
        step: Option<usize>,
        message: String,
    ) -> Milestone {
        let attempt = Attempt {
            namespace: self.key.namespace.clone(),
            set: self.key.name.clone(),
            change: rollout.change.number,
            revisions: rollout.change.revisions.clone(),
            started: rollout.started,
            step,
        };
        Milestone { kind, attempt, at: None, message }
    }
}
