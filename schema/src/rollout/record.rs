//! All that the hub remembers of a set's rollouts. Every list in it is bounded.

use std::{collections::BTreeSet, mem};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Clock, annotation};
use crate::{meta::Meta, text::clip};

const MAX_HISTORY: usize = 10;
const MAX_NAMES: usize = 20;
const MAX_REASON_BYTES: usize = 400;

/// The state of a set's rollouts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Record {
    /// The newest rollout, which may have ended.
    pub current: Rollout,
    /// The last change to complete before that, which a rollback returns to.
    pub good: Option<Change>,
    /// Earlier rollouts, newest first.
    pub history: Vec<Rollout>,
    /// The revisions of a newer change that waits for the current one.
    pub queued: Option<Vec<String>>,
    /// What the current rollout waits for, unless it has ended and nothing holds the next.
    pub waiting: Option<Wait>,
    /// The times of its step, once that is open.
    pub turn: Option<Turn>,
    /// How many steps the set has.
    pub steps: usize,
    /// A digest of what they select, which tells when their numbers have lost their meaning.
    pub selectors: String,
    /// The Applications that were passed over, because their clusters are silent.
    pub skipped: Names,
    /// Those that no step selects.
    pub unselected: Names,
    /// The generation of the set that the hub has taken into account.
    pub generation: i64,
    /// What deadlines and soaks are timed by.
    pub clock: Clock,
    /// What the steps hold. The record's other fields call each an Application.
    #[serde(skip_serializing_if = "crate::work::is_default")]
    pub members: Members,
}

/// What a set hands its changes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Members {
    /// Those of an ApplicationSet.
    #[default]
    Applications,
    /// Those of a ManifestWorkReplicaSet, each through its work.
    Clusters,
}

/// A set's Applications, with every source pinned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Change {
    /// It counts from 1. A retry gets a number of its own.
    pub number: u64,
    /// The ControllerRevision, beside the set, that holds the Applications. For a replica set, it
    /// is the Secret that holds the template.
    pub snapshot: String,
    /// The first few of its commits and chart versions.
    pub revisions: Vec<String>,
}

/// One attempt to bring a change to every step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rollout {
    /// What it brings.
    pub change: Change,
    /// How it stands.
    pub phase: Phase,
    /// The step that it has come to, from 1. A rollback counts down.
    pub step: usize,
    /// When it began.
    pub started: Timestamp,
    /// When it completed, halted, was rolled back or was replaced.
    pub ended: Option<Timestamp>,
    /// The steps that a person has approved.
    pub approved: BTreeSet<usize>,
    /// The first few Applications that have failed it, be that tolerated or not.
    pub failures: Vec<Failure>,
    /// The first few that did not recover in its rollback.
    pub unrecovered: Vec<Failure>,
    /// Whether a person asked for its rollback.
    pub undone: bool,
}

/// How a rollout stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// Its change is on its way through the steps.
    #[default]
    Progressing,
    /// Every step has passed.
    Completed,
    /// A step has failed, and every Application stays as it is.
    Halted,
    /// The Applications are returning to the last good change.
    RollingBack,
    /// They have returned.
    RolledBack,
    /// A newer change took its place before it had ended.
    Replaced,
}

/// An Application that did not become Ready.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Failure {
    /// Its name.
    pub application: String,
    /// Its cluster, if the hub delivers it to one.
    pub cluster: String,
    /// Its step, from 1.
    pub step: usize,
    /// Why.
    pub reason: String,
}

/// What a rollout waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "for")]
#[non_exhaustive]
pub enum Wait {
    /// Its step's Applications to become Ready.
    Applications,
    /// Its step's soak to end.
    Soak {
        /// At this real time.
        until: Timestamp,
    },
    /// A person to approve its step.
    Approval,
    /// Any Application of its step to answer.
    Answer,
    /// Somebody to free an Application, such as one whose work is frozen.
    Held {
        /// The first that is held.
        application: String,
        /// By what.
        reason: String,
    },
    /// A person to resume it.
    Resume,
    /// The switch to be turned on.
    Switch,
    /// The set's error to pass, such as a repository that cannot be reached.
    Error,
}

/// The times of an open step, on the set's [`Clock`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Turn {
    /// When it opened.
    pub opened: Timestamp,
    /// Whether each of its Applications has been handed the change, or skipped.
    pub is_handed_out: bool,
    /// It begins once they are all Ready, but for those that may fail.
    pub soak: Option<Soak>,
}

/// A soak, which begins again whenever too many Applications have left Ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Soak {
    /// When it first began.
    pub first: Timestamp,
    /// When it last began.
    pub since: Timestamp,
    /// Since when it has been interrupted.
    pub interrupted: Option<Timestamp>,
}

/// Some Applications: how many, and the first few by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Names {
    /// How many there are.
    pub count: usize,
    /// At most 20.
    pub first: Vec<String>,
}

impl<'a> FromIterator<&'a str> for Names {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut names = names.into_iter();
        let first: Vec<_> = names.by_ref().take(MAX_NAMES).map(str::to_owned).collect();
        Self { count: first.len() + names.count(), first }
    }
}

impl Change {
    /// A change that has no number yet.
    pub fn new(snapshot: String, revisions: Vec<String>) -> Self {
        Self { number: 0, snapshot, revisions }
    }
}

impl Rollout {
    /// Whether an Application is listed as having failed it or, once it has turned back, as
    /// having failed to recover.
    pub fn lists_as_failed(&self, application: &str) -> bool {
        let failures = if self.phase.is_backward() { &self.unrecovered } else { &self.failures };
        failures.iter().any(|failure| failure.application == application)
    }
}

impl Failure {
    /// How many a list in the record holds.
    pub const MOST_LISTED: usize = 5;

    /// The reason is cut short.
    pub fn new(application: &str, cluster: &str, step: usize, reason: &str) -> Self {
        let (cluster, reason) = (clip(cluster, 253), clip(reason, MAX_REASON_BYTES));
        Self { application: application.into(), cluster, step, reason }
    }
}

impl Turn {
    /// One that opens `now`.
    pub fn new(now: Timestamp) -> Self {
        Self { opened: now, ..Self::default() }
    }
}

impl Soak {
    /// One that begins `now`.
    pub fn new(now: Timestamp) -> Self {
        Self { first: now, since: now, interrupted: None }
    }
}

impl Record {
    /// A set's record, if it has one that can be read.
    pub fn of(set: &impl Meta) -> Option<Self> {
        serde_json::from_str(set.annotation(annotation::RECORD)?).ok()
    }

    /// The merge patch that makes it a set's record, unless that would change nothing. A request
    /// that has been answered goes in the same write.
    pub fn patch_for(&self, set: &impl Meta, consumes_request: bool) -> Option<Value> {
        let mut annotations = serde_json::Map::new();
        if self.current.change.number > 0 && Self::of(set).as_ref() != Some(self) {
            annotations.insert(annotation::RECORD.into(), json!(self).to_string().into());
        }
        if consumes_request && set.annotation(annotation::REQUEST).is_some() {
            annotations.insert(annotation::REQUEST.into(), Value::Null);
        }
        (!annotations.is_empty()).then(|| json!({"metadata": {"annotations": annotations}}))
    }

    /// Begins the rollout of a change, in place of the current one.
    pub fn begin(&mut self, change: Change, now: Timestamp) {
        let change = Change { number: self.current.change.number.saturating_add(1), ..change };
        let next = Rollout { change, step: 1, started: now, ..Rollout::default() };
        let mut last = mem::replace(&mut self.current, next);
        match last.phase {
            Phase::Completed => self.good = Some(last.change.clone()),
            Phase::Progressing => last.phase = Phase::Replaced,
            Phase::RollingBack => last.phase = Phase::RolledBack,
            Phase::Halted | Phase::RolledBack | Phase::Replaced => {}
        }
        last.ended.get_or_insert(now);
        // A new record has had no rollout.
        if last.change.number > 0 {
            self.history.insert(0, last);
            self.history.truncate(MAX_HISTORY);
        }
        (self.queued, self.turn, self.waiting) = (None, None, Some(Wait::Applications));
    }

    /// Turns the current rollout back, from the last step on.
    pub fn roll_back(&mut self) {
        let current = &mut self.current;
        (current.phase, current.step, current.ended) = (Phase::RollingBack, self.steps, None);
        (self.turn, self.waiting) = (None, Some(Wait::Applications));
    }

    /// Ends the current rollout.
    pub fn end(&mut self, phase: Phase, now: Timestamp) {
        (self.current.phase, self.current.ended) = (phase, Some(now));
        (self.turn, self.waiting) = (None, None);
    }

    /// Whether the current change stands in a step, so that what it has dropped may go there.
    /// `None` is for an Application that no step selects.
    pub fn has_reached(&self, step: Option<usize>) -> bool {
        let (own, is_handed_out) =
            (self.current.step, self.turn.is_some_and(|it| it.is_handed_out));
        match self.current.phase {
            Phase::Completed => true,
            Phase::Progressing | Phase::Halted => {
                step.is_some_and(|step| step < own || (step == own && is_handed_out))
            }
            Phase::RollingBack | Phase::RolledBack | Phase::Replaced => false,
        }
    }

    /// The earlier changes that completed, which a person may return to.
    pub fn completed(&self) -> impl Iterator<Item = &Change> {
        let completed = self.history.iter().filter(|rollout| rollout.phase == Phase::Completed);
        self.good.iter().chain(completed.map(|rollout| &rollout.change))
    }
}
