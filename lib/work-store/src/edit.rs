//! What a write makes of a work, by the rules of an API server. Nothing here does I/O.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use towline_runtime::{
    random_id,
    store::{Fault, Write},
};
use towline_schema::{
    json::RawJson,
    meta::{Meta, ObjectKey, is_dns_label, is_qualified, is_subdomain, is_word},
    work::ManifestWork,
};

/// The default of etcd, so that any work can move back there.
const MAX_BYTES: usize = 3 << 19;
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    /// There is no such work.
    Absent,
    Unchanged,
    /// The work as it is to be, but for its version.
    Stored(ManifestWork),
    /// The work as it last was.
    Removed(ManifestWork),
}

/// Whether a work could have this key. Any other is absent, and must not reach SQL.
pub(crate) fn is_possible(key: &ObjectKey) -> bool {
    is_dns_label(&key.namespace) && is_subdomain(&key.name)
}

pub(crate) fn apply(
    old: Option<ManifestWork>,
    key: &ObjectKey,
    write: &Write,
    now: Timestamp,
) -> Result<Outcome, Fault> {
    let Some(old) = old else {
        return match write {
            Write::Create(body) => create(key, read(body)?, now),
            Write::MoveIn { object, replacing: None } => move_in(key, read(object)?),
            _ => Ok(Outcome::Absent),
        };
    };
    match write {
        Write::Create(_) | Write::MoveIn { replacing: None, .. } => Err(Fault::Exists),
        Write::Replace(body) => {
            let new: ManifestWork = read(body)?;
            if new.metadata.resource_version.is_none() {
                return Err(invalid("an update needs metadata.resourceVersion"));
            }
            update(old, new)
        }
        Write::Merge(patch) => {
            let patch = read(patch)?;
            let metadata = merged(&old.metadata, &patch, "metadata")?;
            let spec = merged(&old.spec, &patch, "spec")?;
            update(old, ManifestWork { metadata, spec, status: None })
        }
        Write::MergeStatus(patch) => {
            let patch = read(patch)?;
            guard(&old, &merged(&ObjectMeta::default(), &patch, "metadata")?)?;
            let status = merged(&old.status, &patch, "status")?;
            let is_news = status != old.status;
            Ok(if is_news {
                Outcome::Stored(ManifestWork { status, ..old })
            } else {
                Outcome::Unchanged
            })
        }
        Write::Patch(steps) => {
            let mut tree = serde_json::to_value(&old).map_err(invalid)?;
            json_patch::patch(&mut tree, &read::<json_patch::Patch>(steps)?).map_err(invalid)?;
            update(old, read(&tree.into())?)
        }
        Write::Delete { uid, version } => {
            require(&old, Some(uid), version.as_ref())?;
            Ok(delete(old, now))
        }
        Write::MoveIn { object, replacing } => {
            require(&old, None, replacing.as_ref())?;
            move_in(key, read(object)?)
        }
        Write::MoveOut(version) => {
            require(&old, None, Some(version)).map(|()| Outcome::Removed(old))
        }
        _ => Err(invalid("this version of towline does not know the write")),
    }
}

/// A work's JSON, under its new version.
pub(crate) fn seal(work: &mut ManifestWork, version: i64) -> Result<RawJson, Fault> {
    work.metadata.resource_version = Some(version.to_string());
    let text = RawJson::of(work).map_err(invalid)?;
    match text.as_str().len() {
        ..=MAX_BYTES => Ok(text),
        bytes => Err(invalid(format!("it would have {bytes} bytes, and may have {MAX_BYTES}"))),
    }
}

fn create(key: &ObjectKey, mut work: ManifestWork, now: Timestamp) -> Result<Outcome, Fault> {
    let own = ObjectMeta {
        namespace: Some(key.namespace.clone()),
        name: Some(key.name.clone()),
        uid: Some(random_id()),
        generation: Some(1),
        creation_timestamp: Some(to_the_second(now)),
        ..ObjectMeta::default()
    };
    work.metadata = with_editable(own, work.metadata)?;
    Ok(Outcome::Stored(ManifestWork { status: None, ..work }))
}

fn move_in(key: &ObjectKey, mut work: ManifestWork) -> Result<Outcome, Fault> {
    if work.key() != *key || work.uid_str().is_empty() {
        return Err(invalid("only a work of the same name, with its UID, can move in"));
    }
    let own = ObjectMeta { managed_fields: None, ..work.metadata.clone() };
    work.metadata = with_editable(own, work.metadata)?;
    Ok(Outcome::Stored(work))
}

fn update(old: ManifestWork, new: ManifestWork) -> Result<Outcome, Fault> {
    guard(&old, &new.metadata)?;
    let mut metadata = with_editable(old.metadata.clone(), new.metadata)?;
    if old.is_deleting() {
        let mut finalizers = metadata.finalizers.iter().flatten();
        if finalizers.any(|finalizer| !old.has_finalizer(finalizer)) {
            return Err(invalid("no finalizer can be added while it is being deleted"));
        } else if metadata.finalizers.is_none() {
            return Ok(Outcome::Removed(old));
        }
    }
    if new.spec != old.spec {
        metadata.generation = Some(old.generation().saturating_add(1));
    } else if metadata == old.metadata {
        return Ok(Outcome::Unchanged);
    }
    Ok(Outcome::Stored(ManifestWork { metadata, spec: new.spec, status: old.status }))
}

fn delete(mut work: ManifestWork, now: Timestamp) -> Outcome {
    if work.metadata.finalizers.is_none() {
        return Outcome::Removed(work);
    } else if work.is_deleting() {
        return Outcome::Unchanged;
    }
    work.metadata.generation = Some(work.generation().saturating_add(1));
    work.metadata.deletion_timestamp = Some(to_the_second(now));
    work.metadata.deletion_grace_period_seconds = Some(0);
    Outcome::Stored(work)
}

/// The metadata that the store keeps for itself, with the fields that a writer may set.
fn with_editable(own: ObjectMeta, written: ObjectMeta) -> Result<ObjectMeta, Fault> {
    let filled = |map: Option<BTreeMap<String, String>>| map.filter(|map| !map.is_empty());
    let (labels, annotations) = (filled(written.labels), filled(written.annotations));
    let is_label = |key, value: &str| is_qualified(key) && (value.is_empty() || is_word(value));
    if let Some((key, _)) = labels.iter().flatten().find(|(key, value)| !is_label(key, value)) {
        return Err(invalid(format!("its label {key:?} is not a valid one")));
    } else if let Some((key, _)) = annotations.iter().flatten().find(|(key, _)| !is_qualified(key))
    {
        return Err(invalid(format!("{key:?} is not a valid key for an annotation")));
    }
    let sizes = annotations.iter().flatten().map(|(key, value)| key.len() + value.len());
    if sizes.sum::<usize>() > MAX_ANNOTATION_BYTES {
        return Err(invalid(format!("its annotations may have {MAX_ANNOTATION_BYTES} bytes")));
    }
    let finalizers = written.finalizers.filter(|list| !list.is_empty());
    let owner_references = written.owner_references.filter(|list| !list.is_empty());
    Ok(ObjectMeta { labels, annotations, finalizers, owner_references, ..own })
}

fn guard(old: &ManifestWork, written: &ObjectMeta) -> Result<(), Fault> {
    require(old, written.uid.as_ref(), written.resource_version.as_ref())
}

fn require(
    old: &ManifestWork,
    uid: Option<&String>,
    version: Option<&String>,
) -> Result<(), Fault> {
    let pairs = [(uid, &old.metadata.uid), (version, &old.metadata.resource_version)];
    let holds = pairs.iter().all(|(then, now)| then.is_none() || *then == now.as_ref());
    holds.then_some(()).ok_or(Fault::Changed)
}

/// One field of a work, under a merge patch to the whole.
fn merged<T>(old: &T, patch: &Value, field: &str) -> Result<T, Fault>
where
    T: Clone + Serialize + DeserializeOwned,
{
    let Some(patch) = patch.get(field) else { return Ok(old.clone()) };
    let mut tree = serde_json::to_value(old).map_err(invalid)?;
    json_patch::merge(&mut tree, patch);
    read(&tree.into())
}

/// The parser's own words could quote a manifest, and that may be a Secret.
pub(crate) fn read<T: DeserializeOwned>(json: &RawJson) -> Result<T, Fault> {
    json.parse().map_err(|it| invalid(format!("it is no valid work, at byte {}", it.column())))
}

fn to_the_second(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

#[expect(clippy::needless_pass_by_value, reason = "it serves `map_err`")]
fn invalid(cause: impl ToString) -> Fault {
    Fault::Invalid(cause.to_string())
}
