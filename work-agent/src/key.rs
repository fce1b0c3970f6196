//! The keys of the agent's queue.

use std::{fmt, sync::Arc};

/// What a pass is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// A work of our hub, and its AppliedManifestWork. Either may be missing.
    Work(Arc<str>),
    /// An AppliedManifestWork that this agent made for another hub.
    Foreign(Arc<str>),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Work(name) | Self::Foreign(name)) = self;
        f.write_str(name)
    }
}
