//! What an Application is told about a setting that does not stop it.

use std::fmt;

use super::pattern::KindPattern;
use crate::{fault::Fault, resource::ResourceId};

#[derive(Clone)]
pub(crate) struct Notice {
    pub(crate) gravity: Gravity,
    /// It bears only on the Applications that deploy such an object, or on all if there is none.
    pub(super) kinds: Option<KindPattern>,
    pub(super) cause: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gravity {
    /// The setting is unreadable, and may have been meant to protect an object.
    Unknown,
    /// The setting is unreadable, and its last good value is in force.
    Stale,
    /// The setting is not acted on, which changes nothing that is deployed.
    Unsupported,
}

impl Notice {
    pub(super) fn new(gravity: Gravity, cause: Fault) -> Self {
        Self { gravity, kinds: None, cause }
    }

    pub(super) fn bears_on<'i>(&self, mut objects: impl Iterator<Item = &'i ResourceId>) -> bool {
        self.kinds.as_ref().is_none_or(|kinds| objects.any(|id| kinds.matches(id)))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let consequence = match self.gravity {
            Gravity::Unknown => "nothing is pruned or deleted until this is corrected: ",
            Gravity::Stale => "the last good value is in force until this is corrected: ",
            Gravity::Unsupported => "",
        };
        write!(f, "{consequence}{}", self.cause)
    }
}
