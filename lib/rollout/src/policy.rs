//! How a set wants to be rolled out, whichever kind of set it is.

use std::str::FromStr;

use jiff::SignedDuration;
use towline_schema::rollout::Members;

/// The most steps that a set may have.
pub const MAX_STEPS: usize = 100;
/// How long a member may take to become Ready, where it must have a deadline and none is given.
pub const DEFAULT_DEADLINE: SignedDuration = SignedDuration::from_mins(15);

/// A set's steps, and what happens when one fails.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// What the steps hold. Clusters are paced as OCM paces them: each keeps its place under the
    /// cap through its own soak, or until its deadline if it fails, and no change ever queues.
    pub members: Members,
    /// In order.
    pub steps: Vec<Step>,
    /// A digest of what they select.
    pub selectors: String,
    /// Whether a failed change is rolled back, rather than halted.
    pub rolls_back: bool,
}

/// The terms on which one step takes a change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    /// How many of its members may be on their way at once. It allows at least one.
    pub cap: Option<Amount>,
    /// How long it must stay Ready before it passes.
    pub soak: SignedDuration,
    /// How long a member may take to become Ready.
    pub deadline: Option<SignedDuration>,
    /// The failures that it tolerates.
    pub max_failures: Amount,
    /// Whether more failures than that make it wait for them to pass, rather than fail the change.
    pub is_patient: bool,
    /// Whether it waits for a person.
    pub needs_approval: bool,
    /// Whether it waits while it has no member, rather than pass.
    pub is_mandatory: bool,
}

/// So many of a step's members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    /// This many.
    Count(usize),
    /// This share, from 0 to 100.
    Percent(usize),
}

impl Policy {
    /// A step by its number, from 1. A member that no step selects is judged as those of the first.
    pub(crate) fn step(&self, number: Option<usize>) -> Step {
        let index = number.unwrap_or_default().saturating_sub(1);
        self.steps.get(index).copied().unwrap_or_default()
    }

    /// How many of the `size` members of a step may be on their way at once.
    pub fn cap(&self, step: usize, size: usize) -> usize {
        self.step(Some(step)).cap.map_or(usize::MAX, |cap| cap.of(size).max(1))
    }

    /// How many of them may fail.
    pub(crate) fn tolerated(&self, step: usize, size: usize) -> usize {
        self.step(Some(step)).max_failures.of(size)
    }

    pub(crate) fn is_of_clusters(&self) -> bool {
        self.members == Members::Clusters
    }
}

impl Amount {
    /// A percentage rounds down, as in Argo CD.
    pub fn of(self, size: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => size * percent / 100,
        }
    }

    /// A percentage rounds up, as in OCM.
    pub fn rounded_up(self, size: usize) -> Self {
        match self {
            Self::Count(_) => self,
            Self::Percent(percent) => Self::Count((size * percent).div_ceil(100)),
        }
    }

    /// Whether it is none of any step.
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl Default for Amount {
    fn default() -> Self {
        Self::Count(0)
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|it| *it <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        amount.ok_or_else(|| "write a whole number, or a percentage up to 100%".into())
    }
}
