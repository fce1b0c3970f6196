//! How a step stands, so that the command line and the dashboard cannot disagree.

use std::cmp::Ordering::{Equal, Greater, Less};

use serde::Serialize;

use super::{Phase, Record, Wait};

/// How one step of the current rollout stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum StepState {
    /// Its turn has not come.
    Waiting,
    /// It opens once a person approves.
    NeedsApproval,
    /// Its Applications are taking the change.
    Open,
    /// They are Ready, and must stay so for a while.
    Soaking,
    /// The rollout has moved past it.
    Passed,
    /// The rollout has halted at it.
    Failed,
    /// Its Applications are returning to the last good change.
    RollingBack,
    /// It has returned to the last good change, or has never left it.
    OnEarlierChange,
}

impl Record {
    /// Steps count from 1.
    pub fn state_of_step(&self, number: usize) -> StepState {
        match (self.current.phase, number.cmp(&self.current.step)) {
            (Phase::Completed, _) | (Phase::Progressing | Phase::Halted, Less) => StepState::Passed,
            (Phase::Halted, Equal) => StepState::Failed,
            (Phase::RolledBack, _) | (Phase::RollingBack, Greater) => StepState::OnEarlierChange,
            (Phase::RollingBack, Equal) => StepState::RollingBack,
            (Phase::Progressing, Equal) => match self.waiting {
                Some(Wait::Approval) => StepState::NeedsApproval,
                Some(Wait::Soak { .. }) => StepState::Soaking,
                _ if self.turn.is_some() => StepState::Open,
                _ => StepState::Waiting,
            },
            _ => StepState::Waiting,
        }
    }
}
