//! Staged rollouts on the wire: what people write on a set, and what the hub records.
//!
//! A *change* is a set's Applications with every source pinned. A *rollout* hands one change to the
//! set's steps in turn. The set has the [`Record`] of that, each Application has a [`Mark`], and a
//! person steers with a [`Request`].

mod clock;
mod record;
mod report;
mod request;
mod step;
mod words;

pub use clock::Clock;
use jiff::Timestamp;
pub use record::{Change, Failure, Members, Names, Phase, Record, Rollout, Soak, Turn, Wait};
pub use report::{Reach, Report, SyncPhase, Wellbeing};
pub use request::{Refusal, Request};
use serde::{Deserialize, Serialize};
pub use step::StepState;

use crate::{argo::ApplicationSet, meta::Meta, pull::is_true};

/// The `strategy.type` of a set that is rolled out in steps.
pub const ROLLING_SYNC: &str = "RollingSync";

/// The label by which a ControllerRevision names the set whose change it holds.
pub const SET_UID_LABEL: &str = "towline.dev/set-uid";
/// Who requests the syncs of a rollout, by the name that Argo CD uses.
pub const REQUESTER: &str = "applicationset-controller";

/// Annotations on a set, and one on its Applications.
pub mod annotation {
    /// How long a step must stay Ready before the next opens.
    pub const SOAK: &str = "towline.dev/soak";
    /// How long an Application may take to become Ready.
    pub const DEADLINE: &str = "towline.dev/deadline";
    /// The failures that a step tolerates, as a number or a percentage.
    pub const MAX_FAILURES: &str = "towline.dev/max-failures";
    /// `halt` or `rollback`.
    pub const ON_FAILURE: &str = "towline.dev/on-failure";
    /// The steps, counted from 1, that wait for a person.
    pub const APPROVE_STEPS: &str = "towline.dev/approve-steps";
    /// With `true`, no Application is changed, and the deadlines stand still.
    pub const PAUSED: &str = "towline.dev/paused";
    /// A [`Request`](super::Request). The hub removes it in the write that grants it.
    pub const REQUEST: &str = "towline.dev/rollout-request";
    /// The hub's [`Record`](super::Record).
    pub const RECORD: &str = "towline.dev/rollout";
    /// On an Application and its copy, the hub's [`Mark`](super::Mark).
    pub const MARK: &str = "towline.dev/change";
}

/// Argo CD's conditions on a set that is rolled out, and their reasons.
pub mod condition {
    /// The type that says whether a rollout is under way.
    pub const PROGRESSING: &str = "RolloutProgressing";
    /// Its reason once the change has reached every step.
    pub const COMPLETE: &str = "ApplicationSetRolloutComplete";
    /// Its reason once the change has been halted or rolled back.
    pub const FAILED: &str = "ApplicationSetRolloutError";
    /// The type that says whether anything is wrong with the steps or the annotations.
    pub const INVALID_CONFIG: &str = "InvalidRolloutConfig";
    /// Its reason if something is.
    pub const INVALID: &str = "ApplicationSetInvalidRolloutConfig";
    /// Its reason if nothing is.
    pub const VALID: &str = "ApplicationSetValidRolloutConfig";
    /// Both types.
    pub const TYPES: [&str; 2] = [PROGRESSING, INVALID_CONFIG];
}

/// Whether an object of this kind may hold data or deploy others, so that no rollback deletes it
/// without a person.
pub fn holds_data(group: &str, kind: &str) -> bool {
    matches!(
        (group, kind),
        ("", "Namespace" | "PersistentVolumeClaim" | "PersistentVolume")
            | ("argoproj.io", "Application" | "ApplicationSet")
    )
}

/// Whether a person has paused the rollouts of a set of either kind.
pub fn is_paused(set: &impl Meta) -> bool {
    set.annotation(annotation::PAUSED).is_some_and(|value| is_true(value.trim()))
}

impl ApplicationSet {
    /// Whether its strategy is `RollingSync`, whatever is wrong with the rest of its spec.
    pub fn is_rolling(&self) -> bool {
        #[derive(Deserialize)]
        struct Spec {
            strategy: Strategy,
        }
        #[derive(Deserialize)]
        struct Strategy {
            r#type: String,
        }
        let spec = self.spec.as_ref().and_then(|spec| spec.parse::<Spec>().ok());
        spec.is_some_and(|spec| spec.strategy.r#type == ROLLING_SYNC)
    }

    /// Whether a person has paused its rollouts.
    pub fn is_paused(&self) -> bool {
        is_paused(self)
    }

    /// The record of its rollouts, if it has one that can be read.
    pub fn rollouts(&self) -> Option<Record> {
        Record::of(self)
    }
}

/// When and how an Application was handed a change. It is written together with the spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Mark {
    /// The number of the change.
    pub change: u64,
    /// The number of the change whose rollback this is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_of: Option<u64>,
    /// When, on the set's [`Clock`].
    pub at: Timestamp,
    /// When the sync began that the cluster had last reported. Any other sync is of this change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_sync: Option<Timestamp>,
    /// How the Application was doing until then.
    pub before: Before,
    /// Whether the hub has requested a sync of this change.
    pub requested: bool,
}

/// How an Application was doing when it was handed a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Before {
    /// It was Ready on the last good change.
    Good,
    /// It was not Ready, and what was wrong may go on showing for a moment.
    Unready,
    /// It did not exist, or was Ready on something else.
    #[default]
    Other,
}

impl Mark {
    /// An Application's mark, if it has one that can be read.
    pub fn of(application: &impl Meta) -> Option<Self> {
        serde_json::from_str(application.annotation(annotation::MARK)?).ok()
    }
}

/// An entry of Argo CD's `status.applicationStatus`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ApplicationProgress {
    /// The Application's name.
    pub application: String,
    /// How far it has come with the change that its step is to have.
    pub status: ProgressStatus,
    /// Its step, from `"1"`, or `"-1"` if none selects it.
    pub step: String,
    /// What its sources are pinned to in that change.
    pub target_revisions: Vec<String>,
    /// The same, for people.
    pub message: String,
    /// When `status` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Timestamp>,
}

/// Argo CD's four states. It has none for a failure, which [`Rollout::failures`] tells of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgressStatus {
    /// It has not been handed the change.
    #[default]
    Waiting,
    /// It has been, and its cluster has not reported on that.
    Pending,
    /// Its cluster has reported, and it is not Ready.
    Progressing,
    /// It has been Ready on the change, and has not failed since.
    Healthy,
}
