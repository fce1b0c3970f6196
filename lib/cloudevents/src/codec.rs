//! What events mean: works on their way to an agent, and statuses on their way to a source.

#[cfg(test)]
mod tests;
mod to_agent;
mod to_source;

use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use to_agent::{Delivery, Occasion, ToAgent, heartbeat, missing, work};
pub use to_source::{Report, Resync, ToSource};

use crate::event::Event;

/// The start of the type of every event about works.
pub const DATA_TYPE: &str = "io.open-cluster-management.works.v1alpha1.manifestbundles";
/// The source that a gateway to ordinary ManifestWorks calls itself, be it OCM's or towline's.
pub(crate) const GATEWAY: &str = "kube";

mod attribute {
    pub(super) const CLUSTER: &str = "clustername";
    pub(super) const DELETED_AT: &str = "deletiontimestamp";
    pub(super) const METADATA: &str = "metadata";
    pub(super) const ORIGINAL_SOURCE: &str = "originalsource";
    pub(super) const SEQUENCE: &str = "sequenceid";
    pub(super) const STATUS_HASH: &str = "statushash";
    pub(super) const UID: &str = "resourceid";
    pub(super) const VERSION: &str = "resourceversion";
    /// Towline's own: the one subscription that wants the answer to a resync.
    pub(super) const SUBSCRIPTION: &str = "towlinesubscription";
    /// Towline's own: the one work that a resync asks about.
    pub(super) const ONLY: &str = "towlineonly";
}

/// Why an event cannot be read. It never quotes the event's data.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Malformed {
    cause: String,
    /// The name and UID of the work that the event is about, if that much could be read.
    pub(crate) work: Option<(String, String)>,
}

impl Malformed {
    fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), work: None }
    }
}

fn event(source: &str, suffix: &str, cluster: &str) -> Event {
    Event::new(source, format!("{DATA_TYPE}.{suffix}"))
        .with(attribute::CLUSTER, cluster)
        .with(attribute::ORIGINAL_SOURCE, "")
}

/// The two last words of an event's type, such as `spec` and `update_request`.
fn suffix(event: &Event) -> Option<(&str, &str)> {
    event.kind.strip_prefix(DATA_TYPE)?.strip_prefix('.')?.split_once('.')
}

fn required(event: &Event, name: &str) -> Result<String, Malformed> {
    let value = event.get(name).filter(|value| !value.is_empty());
    value.ok_or_else(|| Malformed::new(format!("the event has no {name}")))
}

fn version(event: &Event) -> Result<i64, Malformed> {
    let version = required(event, attribute::VERSION)?.parse();
    version.map_err(|_| Malformed::new("the event's resourceversion is no integer"))
}

/// The work's metadata. Where the event has no name for it, the UID serves.
fn metadata(event: &Event) -> Result<ObjectMeta, Malformed> {
    let uid = required(event, attribute::UID)?;
    let text = event.get(attribute::METADATA).unwrap_or_else(|| "{}".into());
    let given: ObjectMeta = parse(text.as_bytes(), attribute::METADATA)?;
    Ok(ObjectMeta {
        name: given.name.filter(|name| !name.is_empty()).or_else(|| Some(uid.clone())),
        namespace: Some(required(event, attribute::CLUSTER)?),
        uid: Some(uid),
        managed_fields: None,
        ..given
    })
}

fn with_metadata(event: Event, metadata: &ObjectMeta) -> Event {
    let text = serde_json::to_string(metadata).unwrap_or_default();
    event
        .with(attribute::UID, metadata.uid.as_deref().unwrap_or_default())
        .with(attribute::METADATA, text.as_str())
}

/// Reads JSON as Go writes it, where an empty list or a missing time is `null`.
fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T, Malformed> {
    let not_json = |_| Malformed::new(format!("the event's {what} is not JSON"));
    typed(serde_json::from_slice(json).map_err(not_json)?, what)
}

fn typed<T: DeserializeOwned>(mut value: Value, what: &str) -> Result<T, Malformed> {
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value)
        .map_err(|error| Malformed::new(format!("the event's {what} is wrong at {}", error.path())))
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            // A manifest's entry must have its list of conditions, even an empty one.
            if let Some(conditions) = fields.get_mut("conditions").filter(|it| it.is_null()) {
                *conditions = Value::Array(Vec::new());
            }
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
