//! The one work in which a hub tells of its database.
//!
//! It is a work so that whoever may list works can learn that there are more elsewhere.

use std::time::Duration;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{ManifestWork, wire::ERRAND_LABEL};
use crate::{
    cluster::{HOME_LABEL, WorkHome},
    meta::{Meta, ObjectKey},
};

const ERRAND: &str = "work-store";
const ANNOTATION: &str = "towline.dev/work-store";

/// What the hub's replicas know of their database. It is kept in the API server, in the hub's own
/// namespace, and any replica may write it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoreNote {
    /// How far the database has been seen to have come.
    pub seen: Option<StoreMark>,
    /// What is wrong with it, for any replica.
    pub failure: Option<StoreFailure>,
}

/// A state of a database. Those of one database sort by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoreMark {
    /// Tells it from other hubs' databases. A backup has it too.
    pub id: i64,
    /// The version at which it was made, or last recovered.
    pub base: i64,
    /// The version of its last change.
    pub version: i64,
    /// How many works it has.
    pub works: i64,
}

/// A database that cannot be read, written or trusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreFailure {
    /// The cause and the way out.
    pub message: String,
    /// When it began.
    pub since: Timestamp,
    /// When it was last found to go on. So a reader needs no clock of its own.
    pub until: Timestamp,
}

impl StoreNote {
    /// The name of its work.
    pub const NAME: &str = "towline-work-store";

    /// The note that a work carries. One that is damaged says nothing.
    pub fn of(work: &ManifestWork) -> Option<Self> {
        let is_note = work.name() == Self::NAME && work.label(ERRAND_LABEL) == Some(ERRAND);
        let read = |text| serde_json::from_str(text).ok();
        is_note.then(|| work.annotation(ANNOTATION).and_then(read).unwrap_or_default())
    }

    /// Whether the database has any works.
    pub fn has_works(&self) -> bool {
        self.seen.is_some_and(|seen| seen.works > 0)
    }

    /// The work that carries it. While there are works in the database, it is labelled as their
    /// clusters are.
    pub fn to_work(&self, ObjectKey { namespace, name }: &ObjectKey) -> ManifestWork {
        let home = if self.has_works() { WorkHome::Postgres } else { WorkHome::Kube };
        let labels = [(ERRAND_LABEL, ERRAND), (HOME_LABEL, home.as_str())];
        ManifestWork::errand(ObjectMeta {
            namespace: Some(namespace.clone()),
            name: Some(name.clone()),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            annotations: Some([(ANNOTATION.into(), serde_json::json!(self).to_string())].into()),
            ..ObjectMeta::default()
        })
    }
}

impl StoreFailure {
    /// How long it has lasted.
    pub fn length(&self) -> Duration {
        self.until.duration_since(self.since).try_into().unwrap_or_default()
    }
}
