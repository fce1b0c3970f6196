//! A work's record on the spoke: the AppliedManifestWork that lists and owns its objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Map, Value, json};
use towline_runtime::{Error, Preconditions};
use towline_schema::{
    applied::{
        AppliedManifestWork, AppliedManifestWorkSpec, AppliedManifestWorkStatus, AppliedResource,
        FINALIZER,
        annotation::{
            EVICTION_APPROVED, EVICTION_HELD, HELD_OBJECTS, READ_ONLY, WORK_REVISION, WORK_UID,
        },
    },
    meta::Meta,
    pull::wire::label,
    work::{ManifestWork, ManifestWorkSpec, ResourceIdentifier, StrategyType},
};

use crate::{
    controller::{Agent, Key},
    hub::works::{finalizer_patch, guard, revision},
    manifest::Manifest,
};

pub(crate) type Record = Arc<AppliedManifestWork>;

pub(crate) fn resources(record: &AppliedManifestWork) -> &[AppliedResource] {
    record.status.as_ref().map_or(&[], |status| &status.applied_resources)
}

/// The objects that were `ReadOnly` when the work was last seen.
pub(crate) fn read_only(record: &AppliedManifestWork) -> BTreeSet<ResourceIdentifier> {
    let Some(list) = record.annotation(READ_ONLY) else { return BTreeSet::new() };
    // A list that someone has mangled may have named any of them.
    serde_json::from_str(list)
        .unwrap_or_else(|_| resources(record).iter().map(AppliedResource::id).collect())
}

pub(crate) fn is_read_only(spec: &ManifestWorkSpec, id: &ResourceIdentifier) -> bool {
    spec.strategy_for(id).is_some_and(|strategy| {
        !matches!(
            strategy.type_,
            StrategyType::Update | StrategyType::ServerSideApply | StrategyType::CreateOnly
        )
    })
}

/// Whether an object should have the work's record as an owner. A frozen one must not, because the
/// garbage collector would delete it with the record.
pub(crate) fn owns(spec: &ManifestWorkSpec, id: &ResourceIdentifier) -> bool {
    !spec.orphans(id) && !is_read_only(spec, id)
}

/// Whether the record's work delivers an Application. A record has its work's labels.
pub(crate) fn is_of_application(record: &AppliedManifestWork) -> bool {
    [label::PULL, label::APPLICATION_SET].iter().any(|key| record.label(key) == Some("true"))
}

/// Whether `work` is the last version that any agent acted on here. A stored copy may be older.
pub(crate) fn is_at_revision(agent: &Agent, work: &ManifestWork) -> bool {
    let record = agent.records.get(&agent.record_key(&Key::Work(work.name().into())));
    record.is_some_and(|record| {
        !record.is_deleting() && record.annotation(WORK_REVISION) == Some(&revision(work))
    })
}

/// Creates or corrects a work's record.
pub(crate) async fn ensure(
    agent: &Agent,
    key: &Key,
    work: &ManifestWork,
    manifests: &[Manifest],
) -> Result<Record, Error> {
    let (key, api) = (agent.record_key(key), agent.records.api());
    let existing = agent.records.get(&key);
    let spec = AppliedManifestWorkSpec {
        hub_hash: agent.hub_hash.clone(),
        agent_id: agent.id.clone(),
        manifest_work_name: work.name().into(),
    };
    let labels = work.metadata.labels.clone().unwrap_or_default();
    let mut annotations =
        existing.as_ref().and_then(|it| it.metadata.annotations.clone()).unwrap_or_default();
    let frozen = frozen_objects(&work.spec, manifests, existing.as_deref());
    let ours = [
        (READ_ONLY, serde_json::to_string(&frozen).ok().filter(|_| !frozen.is_empty())),
        (WORK_REVISION, agent.store.as_ref().map(|_| revision(work))),
        (WORK_UID, Some(work.uid_str().to_owned())),
        (HELD_OBJECTS, None),
        (EVICTION_HELD, None),
        (EVICTION_APPROVED, None),
    ];
    for (name, value) in ours {
        annotations.remove(name);
        annotations.extend(value.map(|value| (name.to_owned(), value)));
    }

    let Some(record) = existing else {
        let mut record = AppliedManifestWork::new(&key.name, spec);
        record.metadata.labels = Some(labels);
        record.metadata.annotations = Some(annotations);
        record.metadata.finalizers = Some(vec![FINALIZER.into()]);
        return Ok(agent.records.record(api.create(&key, &record).await?));
    };
    let labels = changes(record.metadata.labels.as_ref(), &labels);
    let annotations = changes(record.metadata.annotations.as_ref(), &annotations);
    if labels.is_empty()
        && annotations.is_empty()
        && record.spec == spec
        && record.has_finalizer(FINALIZER)
    {
        return Ok(record);
    }
    let mut patch = finalizer_patch(&*record, FINALIZER, true);
    patch["metadata"]["labels"] = labels.into();
    patch["metadata"]["annotations"] = annotations.into();
    patch["spec"] = json!(spec);
    Ok(agent.records.record(api.merge_patch(&key, &patch).await?))
}

/// The work's `ReadOnly` objects, and dropped ones that were so and are not yet released.
fn frozen_objects(
    spec: &ManifestWorkSpec,
    manifests: &[Manifest],
    record: Option<&AppliedManifestWork>,
) -> BTreeSet<ResourceIdentifier> {
    let mut frozen = record.map(read_only).unwrap_or_default();
    if let Some(record) = record.filter(|_| !frozen.is_empty()) {
        frozen = &frozen & &resources(record).iter().map(AppliedResource::id).collect();
    }
    for id in manifests.iter().filter_map(Manifest::id) {
        if is_read_only(spec, id) {
            frozen.insert(id.clone());
        } else {
            frozen.remove(id);
        }
    }
    frozen
}

/// The merge patch that turns one map into the other.
fn changes(
    old: Option<&BTreeMap<String, String>>,
    new: &BTreeMap<String, String>,
) -> Map<String, Value> {
    let keys = old.into_iter().flat_map(BTreeMap::keys).chain(new.keys());
    let changed = keys.filter(|key| old.and_then(|old| old.get(*key)) != new.get(*key));
    changed.map(|key| (key.clone(), json!(new.get(key)))).collect()
}

pub(crate) async fn set_status(
    agent: &Agent,
    record: &Record,
    mut status: AppliedManifestWorkStatus,
) -> Result<Record, Error> {
    status.applied_resources.sort();
    if *record.status.as_ref().unwrap_or(&AppliedManifestWorkStatus::default()) == status {
        return Ok(Arc::clone(record));
    }
    let mut patch = guard(&**record);
    patch["status"] = json!({
        "appliedResources": Some(&status.applied_resources).filter(|list| !list.is_empty()),
        "evictionStartTime": status.eviction_start_time,
    });
    Ok(agent.records.record(agent.records.api().merge_patch_status(&record.key(), &patch).await?))
}

pub(crate) async fn annotate(
    agent: &Agent,
    record: &Record,
    name: &str,
    value: Option<&str>,
) -> Result<Record, Error> {
    if record.annotation(name) == value {
        return Ok(Arc::clone(record));
    }
    let mut patch = guard(&**record);
    patch["metadata"]["annotations"] = json!({name: value});
    Ok(agent.records.record(agent.records.api().merge_patch(&record.key(), &patch).await?))
}

/// Starts a record's deletion. Its finalizer holds it until the objects are released.
pub(crate) async fn delete(agent: &Agent, mut record: Record) -> Result<(), Error> {
    let api = agent.records.api();
    // Without it the garbage collector would take every object, the frozen ones too.
    if !record.has_finalizer(FINALIZER) {
        record = Arc::new(
            api.merge_patch(&record.key(), &finalizer_patch(&*record, FINALIZER, true)).await?,
        );
    }
    let unchanged = Preconditions {
        uid: record.uid_str(),
        resource_version: record.metadata.resource_version.as_deref(),
    };
    api.delete(&record.key(), unchanged).await
}

pub(crate) async fn remove_finalizer(
    agent: &Agent,
    record: &AppliedManifestWork,
) -> Result<(), Error> {
    match agent
        .records
        .api()
        .merge_patch(&record.key(), &finalizer_patch(record, FINALIZER, false))
        .await
    {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
