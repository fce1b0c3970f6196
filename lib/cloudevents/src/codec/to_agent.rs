//! The events that a source sends.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_schema::{
    json::RawJson,
    meta::Meta,
    work::{
        DeleteOption, Executor, ManifestConfig, ManifestWork, ManifestWorkSpec, ManifestWorkStatus,
    },
};

use super::{
    GATEWAY, Malformed, attribute, event, metadata, parse, required, suffix, typed, version,
    with_metadata,
};
use crate::event::Event;

const HEARTBEAT: &str = "io.open-cluster-management.cloudevents.heartbeat";
const RESYNC_RESPONSE: &str = "resync_response";

/// What an event tells an agent.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub enum ToAgent {
    /// The source has this work, or has been asked to delete it.
    Work(Box<Delivery>),
    /// The source has no work with this UID. That does not say that anyone meant to delete it.
    Missing(String),
    /// The source wants its statuses again: those whose hash differs, or all if it lists none.
    StatusResync {
        /// Who asks.
        source: String,
        /// The hash that it has for each UID.
        hashes: HashMap<String, String>,
    },
    /// A heartbeat, or an event that is for someone else.
    Nothing,
}

/// A work, as an event has it.
#[derive(Debug, PartialEq)]
#[non_exhaustive]
pub struct Delivery {
    /// Who has sent it, and wants its status.
    pub source: String,
    /// Its generation is 0 if the source counts none. Only towline's gateway sends its status.
    pub work: ManifestWork,
    /// OCM's sources send a deletion without the spec.
    pub has_spec: bool,
}

/// Why a work is sent.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Occasion {
    /// It is new.
    Created,
    /// It has changed, or its deletion has begun.
    Updated,
    /// The agent has asked.
    Resync,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Bundle<'a> {
    manifests: &'a [RawJson],
    #[serde(skip_serializing_if = "Option::is_none")]
    delete_option: Option<&'a DeleteOption>,
    manifest_configs: &'a [ManifestConfig],
    #[serde(skip_serializing_if = "Option::is_none")]
    executer: Option<&'a Executor>,
    /// Towline's own. It tells an agent that has restarted what has been done already.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<&'a ManifestWorkStatus>,
}

/// The manifests stay text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReceivedBundle {
    manifests: Option<Vec<RawJson>>,
    delete_option: Value,
    manifest_configs: Value,
    executer: Value,
    status: Option<ManifestWorkStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusHashes {
    status_hashes: Vec<StatusHash>,
}

#[derive(Deserialize)]
struct StatusHash {
    #[serde(rename = "resourceID")]
    uid: String,
    #[serde(default, rename = "statusHash")]
    hash: String,
}

/// The event by which a gateway sends a work. A deletion has the spec too, as an agent that has
/// been away may not know what is to be orphaned.
pub fn work(work: &ManifestWork, occasion: Occasion) -> Event {
    let action = match occasion {
        Occasion::Created => "spec.create_request",
        Occasion::Updated => "spec.update_request",
        Occasion::Resync => "spec.resync_response",
    };
    let metadata = ObjectMeta { managed_fields: None, ..work.metadata.clone() };
    let event = with_metadata(event(GATEWAY, action, &work.key().namespace), &metadata)
        .with(attribute::VERSION, work.generation())
        .with_json(&Bundle {
            manifests: &work.spec.workload.manifests,
            delete_option: work.spec.delete_option.as_ref(),
            manifest_configs: &work.spec.manifest_configs,
            executer: work.spec.executor.as_ref(),
            status: work.status.as_ref(),
        });
    match metadata.deletion_timestamp {
        Some(time) => event.with(attribute::DELETED_AT, time.0),
        None => event,
    }
}

/// The event by which a gateway says that it has no such work.
///
/// As from OCM's gateway, it has no version. OCM's agent discards it for that reason, and would
/// otherwise delete the work's objects at once.
pub fn missing(cluster: &str, uid: &str) -> Event {
    event(GATEWAY, "spec.resync_response", cluster)
        .with(attribute::UID, uid)
        .with(attribute::DELETED_AT, Timestamp::now())
}

/// The event by which a gateway shows that it is still there.
pub fn heartbeat() -> Event {
    Event::new(GATEWAY, HEARTBEAT.into())
}

impl Event {
    pub(crate) fn answers_resync(&self) -> bool {
        suffix(self) == Some(("spec", RESYNC_RESPONSE))
    }
}

impl ToAgent {
    /// Reads an event as the agent of `cluster`.
    pub fn decode(event: &Event, cluster: &str) -> Result<Self, Malformed> {
        match suffix(event) {
            Some(("status", "resync_request")) => {
                let listed: StatusHashes = parse(event.payload().unwrap_or(b"{}"), "data")?;
                let hashes = listed.status_hashes.into_iter().map(|it| (it.uid, it.hash));
                Ok(Self::StatusResync { source: event.source.clone(), hashes: hashes.collect() })
            }
            Some(("spec", action))
                if action != "resync_request"
                    && required(event, attribute::CLUSTER)? == cluster =>
            {
                Self::decode_spec(event, action)
            }
            _ => Ok(Self::Nothing),
        }
    }

    fn decode_spec(event: &Event, action: &str) -> Result<Self, Malformed> {
        let is_bare = event.get(attribute::METADATA).is_none() && event.payload().is_none();
        let is_absence = match action {
            RESYNC_RESPONSE => is_bare,
            // A gateway says this once the object has left its API server, in whatever way.
            "delete_request" => event.source == GATEWAY,
            _ => false,
        };
        if is_absence && event.get(attribute::DELETED_AT).is_some() {
            return Ok(Self::Missing(required(event, attribute::UID)?));
        }
        let metadata = metadata(event)?;
        let work = metadata.name.clone().zip(metadata.uid.clone());
        let delivery = Delivery::decode(event, metadata).map_err(|it| Malformed { work, ..it })?;
        Ok(Self::Work(Box::new(delivery)))
    }
}

impl Delivery {
    fn decode(event: &Event, mut metadata: ObjectMeta) -> Result<Self, Malformed> {
        let deleted_at = event.get(attribute::DELETED_AT).map(|time| time.parse()).transpose();
        let no_time = |_| Malformed::new("the event's deletiontimestamp is no time");
        metadata.deletion_timestamp = deleted_at.map_err(no_time)?.map(Time);
        metadata.generation = Some(version(event)?);
        let (spec, status) = match event.payload() {
            Some(data) => bundle(data)?,
            None => Default::default(),
        };
        // A work with no manifests would read as an order to delete all that it has delivered.
        let has_spec = !spec.workload.manifests.is_empty();
        let is_stated = event.source == GATEWAY && event.payload().is_some();
        if !has_spec && !is_stated && metadata.deletion_timestamp.is_none() {
            return Err(Malformed::new("the event has no manifests"));
        }
        let work = ManifestWork { metadata, spec, status };
        Ok(Self { source: event.source.clone(), work, has_spec: has_spec || is_stated })
    }
}

fn bundle(data: &[u8]) -> Result<(ManifestWorkSpec, Option<ManifestWorkStatus>), Malformed> {
    let no_bundle = |_| Malformed::new("the event's data is no manifest bundle");
    let mut bundle: ReceivedBundle = serde_json::from_slice(data).map_err(no_bundle)?;
    // No API server has put the default in the place of Go's empty string.
    if let Some(option) = bundle.delete_option.as_object_mut() {
        option.retain(|_, value| value != "");
    }
    let options = json!({
        "deleteOption": bundle.delete_option,
        "manifestConfigs": bundle.manifest_configs,
        "executor": bundle.executer,
    });
    let mut spec: ManifestWorkSpec = typed(options, "data")?;
    spec.workload.manifests = bundle.manifests.unwrap_or_default();
    Ok((spec, bundle.status))
}
