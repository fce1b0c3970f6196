//! An object as a pass has read it.

use std::sync::Arc;

use serde_json::Value;
use towline_apply::{LiveObject, compare::fingerprint};
use towline_schema::patch::Versioned;

#[derive(Clone)]
pub(super) struct Live {
    pub(super) object: Arc<Value>,
    pub(super) source: LiveObject,
}

impl From<LiveObject> for Live {
    fn from(source: LiveObject) -> Self {
        Self { object: Arc::new(source.to_value()), source }
    }
}

impl Live {
    /// A digest of its UID and resource version.
    pub(super) fn version(&self) -> u64 {
        fingerprint(&self.object.version())
    }

    /// The last writer of the object's content, other than `own`.
    pub(super) fn other_manager(&self, own: Option<&str>) -> Option<&str> {
        let others = self.source.managers().iter().filter(|other| Some(&*other.name) != own);
        others.max_by_key(|other| other.time.as_ref()).map(|other| &*other.name)
    }
}
