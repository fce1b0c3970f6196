//! A deletion that waits for a person.

use std::fmt;

use jiff::Timestamp;

/// A deletion that waits for a person, as its work records it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold<'a> {
    /// Why it is held.
    pub reason: HoldReason,
    /// The cause and the ways out.
    pub message: &'a str,
    /// When it was held.
    pub since: Option<Timestamp>,
    /// Whether a person has approved it, so that it is being carried out.
    pub approved: bool,
}

/// Why a deletion is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HoldReason {
    /// Too many Applications of its namespace were deleted at once.
    Brake,
    /// The work is frozen.
    Frozen,
    /// The cluster is unreachable or no longer registered.
    ClusterUnreachable,
    /// Nobody saw the Application being deleted, and the workload would go too.
    FoundGone,
    /// The Application has another work, on the cluster that it names.
    SecondWork,
    /// The spoke could not apply the armed copy, whose finalizers decide whether the workload goes.
    FinalizersNotApplied,
    /// A person or a later version held it.
    Other,
}

impl HoldReason {
    /// The value of the work's label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Brake => "Brake",
            Self::Frozen => "Frozen",
            Self::ClusterUnreachable => "ClusterUnreachable",
            Self::FoundGone => "FoundGone",
            Self::SecondWork => "SecondWork",
            Self::FinalizersNotApplied => "FinalizersNotApplied",
            Self::Other => "Other",
        }
    }

    pub(super) fn from_label(value: &str) -> Self {
        let known = [
            Self::Brake,
            Self::Frozen,
            Self::ClusterUnreachable,
            Self::FoundGone,
            Self::SecondWork,
            Self::FinalizersNotApplied,
        ];
        known.into_iter().find(|reason| reason.as_str() == value).unwrap_or(Self::Other)
    }
}

impl fmt::Display for HoldReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
