//! What a sync would change.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use super::{Place, Refusal};
use crate::meta::ObjectKey;

/// A revision to render in place of an Application's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// A branch, tag, ref, commit or chart version.
    pub name: String,
    /// The repository that it is of. It is needed only if the sources are in several.
    pub repository: Option<String>,
}

/// What an agent says of one Application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiffReply {
    /// Its name on the cluster.
    pub application: ObjectKey,
    /// What a sync would do, or why that is not known.
    pub outcome: Result<Diff, Refusal>,
}

/// What a sync of one Application would do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diff {
    /// What was rendered: a commit or chart version for each source, joined by commas.
    pub revision: String,
    /// In the order of a sync. An object that is in sync has none.
    pub changes: Vec<ObjectChange>,
}

/// What a sync would do to one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectChange {
    /// What would happen.
    pub action: Action,
    /// The API group; empty for the core group.
    pub group: String,
    /// The kind.
    pub kind: String,
    /// Left empty for the Application's destination, so that clusters which differ only in that
    /// have one diff.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The fields that would change, as YAML whose lines start with `+`, `-` or a space.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub patch: String,
    /// What else there is to know, such as why the server would refuse it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// As in `Deployment web`.
impl fmt::Display for ObjectChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, ObjectKey::new(&self.namespace, &self.name))
    }
}

/// The kinds of [`ObjectChange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    /// It does not exist yet.
    Create,
    /// It differs from its manifest.
    Update,
    /// It has left the source, and a sync that prunes deletes it.
    Prune,
    /// It has left the source, and stays.
    Keep,
    /// Its write would be refused, which fails the sync.
    Fail,
}

impl Action {
    /// The action as a verb, in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Prune => "prune",
            Self::Keep => "keep",
            Self::Fail => "fail",
        }
    }
}

/// The diffs of many Applications, each told once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetDiff {
    /// The most common first.
    pub groups: Vec<DiffGroup>,
    /// Those that have no diff to show, by cause.
    pub unanswered: Vec<Unanswered>,
}

impl FleetDiff {
    /// Whether a sync would change anything.
    pub fn differs(&self) -> bool {
        self.actions().any(|action| action != Action::Keep)
    }

    /// Whether a cluster has not answered, or a sync would fail.
    pub fn has_failures(&self) -> bool {
        !self.unanswered.is_empty() || self.actions().any(|action| action == Action::Fail)
    }

    fn actions(&self) -> impl Iterator<Item = Action> {
        self.groups.iter().flat_map(|group| &group.changes).map(|change| change.action)
    }
}

/// The Applications that have one diff.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiffGroup {
    /// By cluster.
    pub applications: Vec<Place>,
    /// What they have rendered.
    pub revisions: BTreeSet<String>,
    /// Empty if they are in sync.
    pub changes: Vec<ObjectChange>,
}

/// The Applications that have no diff for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unanswered {
    /// By cluster.
    pub applications: Vec<Place>,
    /// The reason.
    #[serde(flatten)]
    pub refusal: Refusal,
}
