//! Why a set is not up to date.

use std::fmt::Display;

use towline_schema::{
    argo::set::reason,
    text::{MAX_MESSAGE_BYTES, clip},
};

/// What is wrong with a set, in words for its author.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
    /// Whether it may pass with no event to say so.
    pub(crate) may_pass: bool,
}

impl Problem {
    pub(crate) fn new(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: clip(&message.to_string(), MAX_MESSAGE_BYTES), may_pass: false }
    }

    pub(crate) fn generating(message: impl Display) -> Self {
        Self::new(reason::GENERATION, message)
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(reason::VALIDATION, message)
    }

    pub(crate) fn unreadable(cause: impl Display) -> Self {
        Self { may_pass: true, ..Self::generating(cause) }
    }

    /// Says where in the set it is.
    pub(crate) fn at(self, place: &str) -> Self {
        Self { may_pass: self.may_pass, ..Self::new(self.reason, format!("{place}: {self}")) }
    }
}

/// The first few names, and how many more there are.
pub(crate) fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    towline_schema::text::some_of(names, 5)
}
