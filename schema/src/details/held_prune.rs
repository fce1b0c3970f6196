//! A removal of objects that waits for a person, as the cluster tells the hub of it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MAX_RESOURCES_BYTES, clip, list, text};

/// Objects whose removal waits for a person: an automated prune that is too large or would lose
/// data in a rollback, or a prune or deletion that must be confirmed. An annotation of the
/// Application has it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldPrune {
    /// What the approval of a held prune must quote. It differs for a later hold.
    pub id: String,
    /// When the hold began.
    pub since: Timestamp,
    /// How many objects would be pruned.
    pub count: usize,
    /// How many objects the Application has on the cluster, with those.
    pub total: usize,
    /// As many of the objects as fit in 8 KiB, each as `Kind namespace/name`.
    pub objects: Vec<String>,
    /// The change whose rollback this prune is. Unless that is over the limit too, the objects are
    /// those that hold data, and all others are pruned.
    #[serde(default, rename = "rollbackOf", skip_serializing_if = "Option::is_none")]
    pub rollback_of: Option<u64>,
    /// Whether a rollback's prune is held whole, because it is too large.
    #[serde(default, rename = "isOverLimit", skip_serializing_if = "std::ops::Not::not")]
    pub is_over_limit: bool,
}

impl HeldPrune {
    /// The hold of a prune of `objects`.
    pub fn new(id: String, since: Timestamp, objects: Vec<String>, total: usize) -> Self {
        let (count, rollback_of, is_over_limit) = (objects.len(), None, false);
        Self { id, since, count, total, objects, rollback_of, is_over_limit }.bounded()
    }

    /// The annotation outlasts the condition while an approved prune is being carried out.
    pub(super) fn of(application: &Value, condition: &str, annotation: &str) -> Option<Self> {
        list(&application["status"]["conditions"]).find(|listed| listed["type"] == condition)?;
        Self::parse(text(&application["metadata"]["annotations"][annotation]))
    }

    pub(super) fn parse(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok().map(Self::bounded)
    }

    fn bounded(mut self) -> Self {
        let mut size = 0;
        self.objects.retain(|object| {
            size += object.len() + r#""","#.len();
            size <= MAX_RESOURCES_BYTES
        });
        Self { id: clip(&self.id), ..self }
    }
}
