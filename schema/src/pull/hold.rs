//! A deletion that waits for a person.

use std::fmt;

use jiff::Timestamp;

use super::wire::{annotation, label};
use crate::{meta::Meta, work::ManifestWork};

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

impl<'a> Hold<'a> {
    /// A work's deletion, if it has been held for a person.
    pub fn of(work: &'a ManifestWork) -> Option<Self> {
        let approval = work.annotation(annotation::DELETION_APPROVED);
        Some(Self {
            reason: HoldReason::from_label(work.label(label::HELD)?),
            message: work.annotation(annotation::HELD_BECAUSE).unwrap_or_default(),
            since: work.annotation(annotation::HELD_SINCE).and_then(|time| time.parse().ok()),
            approved: approval.is_some_and(|value| value.eq_ignore_ascii_case("true")),
        })
    }

    /// Records a hold on a work. An approval that predates it does not count.
    pub fn put(work: &mut ManifestWork, reason: HoldReason, because: &str, since: Timestamp) {
        Self::lift(work);
        let metadata = &mut work.metadata;
        metadata.labels.get_or_insert_default().insert(label::HELD.into(), reason.as_str().into());
        metadata.annotations.get_or_insert_default().extend([
            (annotation::HELD_BECAUSE.into(), because.into()),
            (annotation::HELD_SINCE.into(), format!("{since:.0}")),
        ]);
    }

    /// Takes a work's hold off it, and its approval.
    pub fn lift(work: &mut ManifestWork) {
        let marks =
            [annotation::HELD_BECAUSE, annotation::HELD_SINCE, annotation::DELETION_APPROVED];
        if let Some(labels) = &mut work.metadata.labels {
            labels.remove(label::HELD);
        }
        if let Some(annotations) = &mut work.metadata.annotations {
            annotations.retain(|key, _| !marks.contains(&key.as_str()));
        }
    }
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

    fn from_label(value: &str) -> Self {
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
