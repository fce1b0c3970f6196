//! What a person means by a name: an ApplicationSet, an Application, or whichever has it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::meta::ObjectKey;

/// A set or an Application on the hub.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// Its namespace and name.
    #[serde(flatten)]
    pub key: ObjectKey,
    /// Which of the two, if that was said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
}

/// The kinds that a name can stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// One Application.
    Application,
    /// A set, and with it the Applications that it owns.
    ApplicationSet,
}

impl Subject {
    /// The Application of this name, and no set.
    pub fn application(key: ObjectKey) -> Self {
        Self { key, kind: Some(Kind::Application) }
    }

    /// Whether the name can stand for an object of this kind.
    pub fn may_be(&self, kind: Kind) -> bool {
        self.kind.is_none_or(|said| said == kind)
    }
}

/// As a command takes it.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            None => self.key.fmt(f),
            Some(Kind::Application) => write!(f, "application/{}", self.key),
            Some(Kind::ApplicationSet) => write!(f, "applicationset/{}", self.key),
        }
    }
}
