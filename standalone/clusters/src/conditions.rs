//! Keeping standard conditions without needless writes.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use towline_runtime::{Cache, Error};
use towline_schema::{condition, meta::Meta, patch::guarded};

/// What a condition says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Finding {
    pub(crate) holds: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Finding {
    pub(crate) fn yes(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: true, reason, message: message.into() }
    }

    pub(crate) fn no(reason: &'static str, message: impl Into<String>) -> Self {
        Self { holds: false, reason, message: message.into() }
    }

    /// Puts it into `conditions`. The time of transition moves only with the status.
    pub(crate) fn record(&self, type_: &str, generation: i64, conditions: &mut Vec<Condition>) {
        let Self { holds, reason, message } = self;
        let new = condition::standard(type_, *holds, reason, message, generation, Timestamp::now());
        condition::set(conditions, new);
    }
}

/// Merges `status` into an object's, unless the object has changed since it was read.
pub(crate) async fn write_status<K>(
    cache: &Cache<K>,
    object: &K,
    status: impl Serialize,
) -> Result<(), Error>
where
    K: Resource + DeserializeOwned + Send + Sync + 'static,
{
    let patch = guarded(object.meta(), json!({"status": status}));
    cache.merge_patch_status(&object.key(), &patch).await?;
    Ok(())
}
