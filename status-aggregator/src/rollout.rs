//! The sets that are rolled out in steps, as the hub's record on each tells of them.

mod chart;
mod milestone;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use chart::{Chart, Member, MemberState, Step};
pub use milestone::Attempt;
pub(crate) use milestone::Milestone;
pub(crate) use towline_schema::rollout::StepState;
use towline_schema::{
    argo::ApplicationSet,
    json::RawJson,
    meta::{Meta, ObjectKey},
    rollout::{Phase, Record, Wait},
};

/// A set whose first rollout has begun.
#[derive(Clone, Debug)]
pub(crate) struct RollingSet {
    pub(crate) key: ObjectKey,
    pub(crate) record: Record,
    /// Its `status.applicationStatus`, which is read only to draw a [`Chart`].
    progress: Option<RawJson>,
}

/// A set's current rollout in one word. The most urgent sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub(crate) enum State {
    Halted,
    RollingBack,
    RolledBack,
    /// It cannot go on until something else is mended.
    Blocked,
    NeedsApproval,
    Paused,
    Progressing,
    Completed,
}

impl RollingSet {
    pub(crate) fn of(set: &ApplicationSet) -> Option<Self> {
        let record =
            set.rollouts().filter(|it| it.current.change.number > 0 && set.is_rolling())?;
        Some(Self { key: set.key(), record, progress: set.status.application_status.clone() })
    }

    pub(crate) fn state(&self) -> State {
        match (self.record.current.phase, &self.record.waiting) {
            (Phase::Halted, _) => State::Halted,
            (Phase::RollingBack, _) => State::RollingBack,
            (Phase::RolledBack, _) => State::RolledBack,
            (_, Some(Wait::Approval)) => State::NeedsApproval,
            (_, Some(Wait::Resume | Wait::Switch)) => State::Paused,
            (_, Some(Wait::Answer | Wait::Held { .. } | Wait::Error)) => State::Blocked,
            (Phase::Completed, _) => State::Completed,
            _ => State::Progressing,
        }
    }
}

impl State {
    pub(crate) const ALL: [Self; 8] = [
        Self::Halted,
        Self::RollingBack,
        Self::RolledBack,
        Self::Blocked,
        Self::NeedsApproval,
        Self::Paused,
        Self::Progressing,
        Self::Completed,
    ];

    /// Its name, as in JSON.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Halted => "Halted",
            Self::RollingBack => "RollingBack",
            Self::RolledBack => "RolledBack",
            Self::Blocked => "Blocked",
            Self::NeedsApproval => "NeedsApproval",
            Self::Paused => "Paused",
            Self::Progressing => "Progressing",
            Self::Completed => "Completed",
        }
    }
}
