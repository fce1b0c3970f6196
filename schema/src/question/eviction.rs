//! The evictions that agents hold for a person.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::work::ResourceIdentifier;

/// A work that is missing from the hub, and whose objects stay until a person decides.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldEviction {
    /// The name that the work had.
    pub work: String,
    /// The UID of its record on the cluster, by which it is decided.
    pub uid: String,
    /// Why it is held.
    pub message: String,
    /// Since when the work has been missing.
    pub missing_since: Option<Timestamp>,
    /// What approving it would delete.
    pub objects: Vec<ResourceIdentifier>,
}

/// What the clusters that were asked hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetEvictions {
    /// By cluster, leaving out those that hold none.
    pub held: BTreeMap<String, Vec<HeldEviction>>,
    /// The clusters that have not told, and why.
    pub unanswered: BTreeMap<String, Refusal>,
}

/// A person's word on some held evictions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// What becomes of their objects.
    pub fate: Fate,
    /// Their records' UIDs.
    pub uids: Vec<String>,
}

/// What becomes of the objects of a held eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// They are deleted.
    Delete,
    /// They stay, unmanaged.
    Keep,
}
