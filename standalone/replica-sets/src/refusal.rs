//! Why the hub changes none of a set's works.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    /// That of the set's condition.
    pub(crate) reason: &'static str,
    /// The cause and the way out.
    pub(crate) message: String,
}

impl Refusal {
    pub(crate) fn new(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string() }
    }
}
