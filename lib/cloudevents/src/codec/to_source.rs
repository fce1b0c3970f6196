//! The events that an agent sends.

use std::sync::atomic::{AtomicI64, Ordering};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towline_schema::{
    meta::ObjectKey,
    work::{ManifestStatus, ManifestWorkStatus, ResourceStatus},
};

use super::{
    Malformed, attribute, event, metadata, parse, required, suffix, version, with_metadata,
};
use crate::event::Event;

/// The condition by which an agent says that it is done with a work that is being deleted.
const DELETED: &str = "Deleted";
/// When the time of a Snowflake ID begins, in milliseconds since 1970.
const SNOWFLAKE_EPOCH: i64 = 1_288_834_974_657;

/// What an event tells a source.
#[derive(Debug, PartialEq)]
pub enum ToSource {
    /// An agent reports on one work.
    Status(Report),
    /// An agent wants to be brought up to date.
    Resync(Resync),
}

/// What has become of a work.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The work's cluster and name.
    pub key: ObjectKey,
    /// The work's UID.
    pub uid: String,
    /// The generation that the agent has.
    pub version: i64,
    /// The work's status.
    pub status: ManifestWorkStatus,
    /// Whether the agent has finished the work's deletion.
    pub is_deleted: bool,
}

/// A request for the works that differ. The source sends those first, and then, in the order of
/// `versions`, names each UID that it does not have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resync {
    /// Whose works are wanted.
    pub cluster: String,
    /// The UID and generation of each work that the agent has.
    pub versions: Vec<(String, i64)>,
    /// For towline's gateway: the one subscription to answer.
    pub subscription: Option<String>,
    /// For towline's gateway: the name of the one work to read.
    pub only: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusData {
    conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_status: Vec<ManifestStatus>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Versions {
    resource_versions: Vec<Version>,
}

#[derive(Serialize, Deserialize)]
struct Version {
    #[serde(rename = "resourceID")]
    uid: String,
    #[serde(default, rename = "resourceVersion")]
    version: i64,
}

impl ToSource {
    /// Reads an agent's event.
    pub fn decode(event: &Event) -> Result<Self, Malformed> {
        let data = || event.payload().ok_or_else(|| Malformed::new("the event has no data"));
        match suffix(event) {
            Some(("spec", "resync_request")) => {
                let Versions { resource_versions } = parse(data()?, "data")?;
                Ok(Self::Resync(Resync {
                    cluster: required(event, attribute::CLUSTER)?,
                    versions: resource_versions.into_iter().map(|v| (v.uid, v.version)).collect(),
                    subscription: event.get(attribute::SUBSCRIPTION),
                    only: event.get(attribute::ONLY),
                }))
            }
            Some(("status", "update_request" | "resync_response")) => {
                let ObjectMeta { namespace, name, uid, .. } = metadata(event)?;
                let StatusData { mut conditions, resource_status } = parse(data()?, "data")?;
                let is_deleted = conditions.iter().any(says_deleted);
                conditions.retain(|condition| !says_deleted(condition));
                let resource_status = ResourceStatus { manifests: resource_status };
                Ok(Self::Status(Report {
                    key: ObjectKey::new(namespace.unwrap_or_default(), name.unwrap_or_default()),
                    uid: uid.unwrap_or_default(),
                    version: version(event)?,
                    status: ManifestWorkStatus { conditions, resource_status },
                    is_deleted,
                }))
            }
            _ => Err(Malformed::new("the event is neither a work's status nor a resync of works")),
        }
    }

    /// The cluster that the event claims to come from.
    pub fn cluster(&self) -> &str {
        match self {
            Self::Status(report) => &report.key.namespace,
            Self::Resync(resync) => &resync.cluster,
        }
    }
}

impl Report {
    /// The event by which `agent` sends it to `source`.
    pub fn encode(self, agent: &str, source: &str) -> Event {
        let hash = self.hash();
        let Self { key: ObjectKey { namespace, name }, uid, version, status, is_deleted } = self;
        let (mut conditions, mut manifests) = (status.conditions, status.resource_status.manifests);
        // The generations that the agent has counted for itself mean nothing to the source.
        let of_manifests = manifests.iter_mut().flat_map(|entry| &mut entry.conditions);
        for condition in conditions.iter_mut().chain(of_manifests).filter(|_| version == 0) {
            condition.observed_generation = None;
        }
        // A work's rules may name a condition so, and the source would drop the work for it.
        conditions.retain(|condition| !says_deleted(condition));
        if is_deleted {
            conditions.retain(|condition| condition.type_ != DELETED);
            conditions.push(Condition {
                type_: DELETED.into(),
                status: "True".into(),
                reason: "ManifestsDeleted".into(),
                message: format!("The agent of {namespace} has finished the deletion"),
                observed_generation: None,
                last_transition_time: Time(Timestamp::now()),
            });
        }
        let event = event(agent, "status.update_request", &namespace);
        let (namespace, name, uid) = (Some(namespace), Some(name), Some(uid));
        with_metadata(event, &ObjectMeta { namespace, name, uid, ..ObjectMeta::default() })
            .with(attribute::VERSION, version)
            .with(attribute::ORIGINAL_SOURCE, source)
            .with(attribute::SEQUENCE, sequence_id().to_string().as_str())
            .with(attribute::STATUS_HASH, hash.as_str())
            .with_json(&StatusData { conditions, resource_status: manifests })
    }

    /// A source that hashes a status in its own way only gets it again needlessly.
    pub(crate) fn hash(&self) -> String {
        hex::encode(Sha256::digest(serde_json::to_vec(&self.status).unwrap_or_default()))
    }
}

impl Resync {
    /// The event by which `agent` sends it.
    pub fn encode(self, agent: &str) -> Event {
        let versions = self.versions.into_iter().map(|(uid, version)| Version { uid, version });
        let mut event = event(agent, "spec.resync_request", &self.cluster)
            .with_json(&Versions { resource_versions: versions.collect() });
        for (name, value) in
            [(attribute::SUBSCRIPTION, self.subscription), (attribute::ONLY, self.only)]
        {
            if let Some(value) = value {
                event = event.with(name, value.as_str());
            }
        }
        event
    }
}

fn says_deleted(condition: &Condition) -> bool {
    condition.type_ == DELETED && condition.status == "True"
}

/// A Snowflake ID: the time, a node and a count. Maestro drops a status whose ID has not risen, and
/// refuses one from another node than the last, so this is node 1 like OCM's agent.
pub(super) fn sequence_id() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = (Timestamp::now().as_millisecond() - SNOWFLAKE_EPOCH) << 12;
    LAST.fetch_max(now, Ordering::Relaxed);
    let tick = LAST.fetch_add(1, Ordering::Relaxed);
    ((tick >> 12) << 22) | (1 << 12) | (tick & 0xfff)
}
