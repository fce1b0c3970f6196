//! What the history is made of, and which changes are worth an event.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_schema::meta::ObjectKey;
use towline_switch::State;

use crate::{
    Attempt, HeldDeletion, Standing, Verdict,
    rollout::{Milestone, RollingSet},
};

/// Something that the hub saw happen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// When the hub saw it.
    pub at: Timestamp,
    /// What it happened to. `None` stands for a rollout, or for the whole hub.
    #[serde(flatten)]
    pub delivery: Option<Delivery>,
    /// The rollout that it happened to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Attempt>,
    /// What happened.
    #[serde(flatten)]
    pub change: Change,
    /// Why, where that is known.
    pub message: Option<String>,
}

/// One Application on one cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The Application's namespace on the hub.
    pub namespace: String,
    /// The Application's name.
    pub name: String,
    /// The ApplicationSet that owns it.
    pub set: Option<String>,
    /// The cluster.
    pub cluster: String,
}

/// The kinds of event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
#[non_exhaustive]
pub enum Change {
    /// The Application's verdict, sync, health, revision or cluster changed, or its failure did.
    #[non_exhaustive]
    Status {
        /// The status in one word.
        verdict: Verdict,
        /// Argo CD's sync status.
        sync: String,
        /// Argo CD's health status.
        health: String,
        /// The revision that they are about.
        revision: Option<String>,
    },
    /// The Application was deleted, or left the pull model.
    Gone,
    /// Its deletion was held for a person.
    Held,
    /// A person approved that deletion.
    Approved,
    /// The held deletion was carried out, cancelled or released.
    HoldEnded,
    /// The switch was found on.
    SwitchEnabled,
    /// The switch was found off.
    SwitchDisabled,
    /// The switch could not be read or understood.
    SwitchInDoubt,
    /// A change began to roll out.
    RolloutBegan,
    /// One of its steps opened.
    StepOpened,
    /// Its next step waits for a person.
    ApprovalNeeded,
    /// It passed its last step.
    RolloutCompleted,
    /// A step failed, and the rollout stopped there.
    RolloutHalted,
    /// The set began to return to an earlier change.
    RollbackBegan,
    /// The set has returned.
    RolledBack,
    /// A newer change took the place of one that had not ended.
    RolloutReplaced,
    /// Events before this one may be missing.
    Gap,
    /// A person released a held deletion, so that the cluster keeps the Application.
    Released,
    /// Agent mode's key in the switch was found on again.
    AgentModeEnabled,
    /// It was found off.
    AgentModeDisabled,
    /// It could not be read or understood.
    AgentModeInDoubt,
    /// A kind that a later release has added.
    #[serde(other)]
    Other,
}

impl Change {
    /// The change in a word or two, for people.
    pub fn title(&self) -> &'static str {
        match self {
            Self::Status { verdict, .. } => verdict.as_str(),
            Self::Gone => "Gone",
            Self::Held => "Held",
            Self::Approved => "Approved",
            Self::Released => "Released",
            Self::HoldEnded => "Hold ended",
            Self::SwitchEnabled => "Switch on",
            Self::SwitchDisabled => "Switch off",
            Self::SwitchInDoubt => "Switch in doubt",
            Self::AgentModeEnabled => "Agent mode on",
            Self::AgentModeDisabled => "Agent mode off",
            Self::AgentModeInDoubt => "Agent mode in doubt",
            Self::RolloutBegan => "Rollout began",
            Self::StepOpened => "Step opened",
            Self::ApprovalNeeded => "Needs approval",
            Self::RolloutCompleted => "Completed",
            Self::RolloutHalted => "Halted",
            Self::RollbackBegan => "Rolling back",
            Self::RolledBack => "Rolled back",
            Self::RolloutReplaced => "Replaced",
            Self::Gap => "Gap",
            Self::Other => "Other",
        }
    }
}

/// The events of one Application or set, with those of the whole hub among them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timeline {
    /// The latest events, oldest first.
    pub events: Vec<Event>,
    /// Whether the hub has older ones too.
    pub truncated: bool,
    /// Why the newest events are missing, if they are.
    pub warning: Option<String>,
}

impl Timeline {
    /// The most events that one request may ask for.
    pub const MAX_EVENTS: u16 = 5000;
}

/// How a subject was seen to be. It is recorded unless that is how it was last recorded.
#[derive(Clone, Debug)]
pub(super) struct Sighting {
    pub(super) subject: String,
    pub(super) event: Event,
}

impl Sighting {
    pub(super) fn of_standing(standing: &Standing, at: Timestamp) -> Self {
        let Standing { namespace, name, set, cluster, sync, health, revision, .. } =
            standing.clone();
        let verdict = standing.verdict();
        // Which of the first stages a new spec was caught in is an accident.
        let message = match verdict {
            Verdict::Pending => standing.health_message(),
            _ => standing.headline(),
        };
        let event = Event {
            at,
            delivery: Some(Delivery { namespace, name, set, cluster }),
            rollout: None,
            change: Change::Status { verdict, sync, health, revision },
            message: message.map(str::to_owned),
        };
        Self { subject: format!("application {}", standing.key()), event }
    }

    pub(super) fn of_hold(held: &HeldDeletion, at: Timestamp) -> Self {
        let HeldDeletion { namespace, name, set, cluster, work, approved, message, .. } =
            held.clone();
        let subject = format!("hold {}", ObjectKey::new(&cluster, work));
        let event = Event {
            at,
            delivery: Some(Delivery { namespace, name, set, cluster }),
            rollout: None,
            change: if approved { Change::Approved } else { Change::Held },
            message: Some(message).filter(|_| !approved),
        };
        Self { subject, event }
    }

    pub(super) fn of_switch(state: &State, at: Timestamp) -> Self {
        let (change, message) = match state {
            State::Enabled => (Change::SwitchEnabled, None),
            State::Disabled => (Change::SwitchDisabled, None),
            State::Doubt(doubt) => (Change::SwitchInDoubt, Some(doubt.to_string())),
        };
        let event = Event { at, delivery: None, rollout: None, change, message };
        Self { subject: "switch".into(), event }
    }

    /// Being on is this subject's end, so a hub that never turns agent mode off records nothing.
    pub(super) fn of_agent_switch(state: &State, at: Timestamp) -> Self {
        let change = match state {
            State::Enabled => Change::AgentModeEnabled,
            State::Disabled => Change::AgentModeDisabled,
            State::Doubt(_) => Change::AgentModeInDoubt,
        };
        let event = Event { change, ..Self::of_switch(state, at).event };
        Self { subject: "agent switch".into(), event }
    }

    /// The milestones that a set shows now, in the order in which they came. Each sort is a
    /// subject of its own, so that a pause does not make news of what was seen before it.
    pub(super) fn of_rollouts(set: &RollingSet, now: Timestamp) -> Vec<Self> {
        let milestones = [
            ("beginning", Some(set.beginning())),
            ("approval", set.awaited_approval()),
            ("step", set.open_step()),
            ("outcome", set.outcomes().next()),
        ];
        let mut seen: Vec<_> =
            milestones.into_iter().filter_map(|(sort, it)| Some((sort, it?))).collect();
        seen.sort_by_key(|(_, milestone)| milestone.attempt.change);
        let sighting = |(sort, Milestone { kind, attempt, at, message })| Self {
            subject: format!("rollout {} {sort}", set.key),
            event: Event {
                at: at.unwrap_or(now),
                delivery: None,
                rollout: Some(attempt),
                change: kind,
                message: Some(message),
            },
        };
        seen.into_iter().map(sighting).collect()
    }

    /// That a set is gone, or has no steps any more. It ends all its subjects, and is no event.
    pub(super) fn end_of_rollouts(set: &RollingSet, at: Timestamp) -> Self {
        let (rollout, change) = (Some(set.beginning().attempt), Change::Gone);
        let event = Event { at, delivery: None, rollout, change, message: None };
        Self { subject: format!("rollout {}", set.key), event }
    }

    /// The namespace and name of the set that a subject is about, if it is one of a rollout.
    pub(super) fn set_of(subject: &str) -> Option<(&str, &str)> {
        subject.strip_prefix("rollout ")?.split_once(' ')?.0.split_once('/')
    }

    pub(super) fn gap(why: String, at: Timestamp) -> Self {
        let (change, message) = (Change::Gap, Some(why));
        let event = Event { at, delivery: None, rollout: None, change, message };
        Self { subject: "gap".into(), event }
    }

    /// What must differ for a sighting to be news. Of the messages, only a failure's counts.
    pub(super) fn state(&self) -> (Option<String>, &Change) {
        let Event { delivery, rollout, change, message, .. } = &self.event;
        let place = delivery.as_ref().map(|Delivery { cluster, .. }| match (change, message) {
            (Change::Status { verdict: Verdict::Failing, .. }, Some(failure)) => {
                format!("{cluster} {}", gist(failure))
            }
            _ => cluster.clone(),
        });
        let occasion = rollout.as_ref().map(|Attempt { change, started, step, .. }| {
            format!("{change} {started} {}", step.unwrap_or_default())
        });
        (place.or(occasion), change)
    }

    /// Whether it says that the subject is no more.
    pub(super) fn is_end(&self) -> bool {
        matches!(self.event.change, Change::Gone | Change::HoldEnded | Change::AgentModeEnabled)
    }

    /// The sighting of the same subject's end, for those that have one.
    pub(super) fn end(&self) -> Option<Self> {
        let change = match self.event.change {
            Change::Status { .. } => Change::Gone,
            Change::Held | Change::Approved => Change::HoldEnded,
            _ => return None,
        };
        let event = Event { change, message: None, ..self.event.clone() };
        Some(Self { subject: self.subject.clone(), event })
    }

    /// The news, if any, in a subject's change from `old` to `new`.
    pub(super) fn news(old: Option<Self>, new: Option<Self>) -> Option<Self> {
        match (old, new) {
            (Some(old), Some(new)) if old.state() == new.state() => None,
            (Some(old), None) => old.end(),
            (_, new) => new,
        }
    }
}

/// A failure without the words that change while it lasts: the names of pods, and whatever has
/// digits, as counts, times and addresses do.
fn gist(failure: &str) -> String {
    let words = failure.split_whitespace();
    let with_previous = words.clone().zip([""].into_iter().chain(words));
    let steady = with_previous.filter(|(word, previous)| {
        !previous.eq_ignore_ascii_case("pod") && !word.contains(|c: char| c.is_ascii_digit())
    });
    steady.map(|(word, _)| word).collect::<Vec<_>>().join(" ")
}
