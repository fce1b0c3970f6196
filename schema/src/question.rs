//! What a person may ask about a cluster through the hub, and what comes back.
//!
//! A command puts a [`Request`] to the hub. The hub checks the caller's rights, and puts a
//! [`Question`] to each agent concerned.

mod diff;
mod eviction;
mod logs;
mod tree;
pub mod wire;

use std::{fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::{diff::*, eviction::*, logs::*, tree::*};
use crate::{
    meta::ObjectKey,
    subject::Subject,
    text::{MAX_MESSAGE_BYTES, clip},
};

/// What a command asks of the hub.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "the fields' types say what they are")]
pub enum Request {
    /// It is answered with a list of [`Tree`]s.
    Tree { selection: Selection },
    /// It is answered with [`LogEntry`]s.
    Logs { selection: Selection, options: LogOptions },
    /// It is answered with a [`FleetDiff`].
    Diff { selection: Selection, revision: Option<Revision> },
    /// It is answered with a timeline.
    History { subject: Subject, limit: u16, only_rollouts: bool },
    /// It is answered with [`FleetEvictions`]. Without a cluster, all are asked.
    Evictions { cluster: Option<String> },
    /// It is answered with the UIDs that were still held.
    Decide { cluster: String, decision: Decision },
}

/// Some Applications on the hub.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// An Application, or a set.
    pub subject: Subject,
    /// Narrows it to what is delivered to this cluster.
    pub cluster: Option<String>,
}

/// What the hub asks of one agent. Applications go by their names on the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields' types say what they are")]
pub enum Question {
    /// It is answered with a [`LiveTree`].
    Tree { application: ObjectKey },
    /// It is answered with [`LogEntry`]s.
    Logs { application: ObjectKey, options: LogOptions },
    /// It is answered with a [`DiffReply`] for each Application, in any order.
    Diff { applications: Vec<ObjectKey>, revision: Option<Revision> },
    /// It is answered with a list of [`HeldEviction`]s.
    Evictions,
    /// It is answered with the UIDs that were still held.
    Decide { decision: Decision },
}

impl Request {
    /// How long its answer may take. That is longer than any one question's, so that the asker
    /// hears which cluster was slow.
    pub fn time_limit(&self) -> Duration {
        match self {
            Self::Logs { .. } | Self::Diff { .. } | Self::Evictions { .. } => {
                Duration::from_mins(11)
            }
            Self::Tree { .. } | Self::History { .. } | Self::Decide { .. } => {
                Duration::from_mins(2)
            }
        }
    }
}

impl Question {
    /// The longest of all time limits.
    pub const LONGEST: Duration = Duration::from_mins(10);

    /// How long its answer may take.
    pub fn time_limit(&self) -> Duration {
        match self {
            Self::Logs { options, .. } if options.follow => Self::LONGEST,
            Self::Diff { .. } => Duration::from_mins(3),
            _ => Duration::from_secs(30),
        }
    }
}

/// Why there is no answer, or no more of it.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[error("{message}")]
pub struct Refusal {
    /// The kind of cause.
    pub cause: Cause,
    /// The cause and the way out, as a clause with no full stop.
    pub message: String,
}

/// The kinds of [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// The question has to be put differently.
    Invalid,
    /// What it names is not there.
    NotFound,
    /// The caller lacks a right, or the cluster's admin has turned such questions off.
    Forbidden,
    /// A limit of size, rate or time has been reached.
    OverLimit,
    /// Nobody answers.
    Silent,
    /// Whoever would answer cannot do this at all.
    Unsupported,
    /// It was tried, and has failed.
    #[serde(other)]
    Failed,
}

impl Cause {
    /// A refusal of this kind.
    pub fn because(self, message: impl Display) -> Refusal {
        Refusal { cause: self, message: clip(&message.to_string(), MAX_MESSAGE_BYTES) }
    }
}

impl Refusal {
    /// For a request or a program that has failed.
    pub fn failed(error: impl Display) -> Self {
        Cause::Failed.because(error)
    }

    /// The same refusal, saying whom it is about.
    pub fn about(self, whom: impl Display) -> Self {
        self.cause.because(format!("{whom}: {self}"))
    }
}

/// An Application on the hub, and its cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// The cluster.
    pub cluster: String,
    /// The Application.
    #[serde(flatten)]
    pub application: ObjectKey,
}
