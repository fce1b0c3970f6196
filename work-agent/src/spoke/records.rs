//! A work's record: the AppliedManifestWork on the spoke that lists and owns its objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Map, Value, json};
use towline_runtime::{Api, Cache, Client, Error, Preconditions, Propagation, Scope};
use towline_schema::{
    applied::{
        AppliedManifestWork, AppliedManifestWorkSpec, AppliedManifestWorkStatus, AppliedResource,
        FINALIZER,
        annotation::{
            EVICTION_APPROVED, EVICTION_HELD, HELD_OBJECTS, READ_ONLY, WORK_REVISION, WORK_UID,
        },
    },
    meta::{Meta, ObjectKey},
    patch::{guarded, with_finalizer, without_finalizers},
    work::{ManifestWork, ManifestWorkSpec, ResourceIdentifier},
};

use super::{owners::is_read_only, predecessors::Candidates};
use crate::{
    hub::works::{Works, revision},
    key::Key,
    manifest::Manifest,
    options::Options,
};

pub(crate) type Record = Arc<AppliedManifestWork>;

pub(crate) struct Records {
    pub(crate) cache: Cache<AppliedManifestWork>,
    pub(super) agent_id: String,
    pub(super) candidates: Candidates,
    hub_hash: String,
    /// Whether works are stored on disk, so that records must tell which version is current.
    notes_revision: bool,
}

impl Records {
    pub(crate) fn start(spoke: &Client, hub_hash: &str, options: &Options) -> Self {
        Self {
            cache: Cache::start(Api::new(spoke), Scope::all()),
            agent_id: options.agent_id.as_deref().unwrap_or(hub_hash).into(),
            candidates: Candidates::default(),
            hub_hash: hub_hash.into(),
            notes_revision: options.state_dir.is_some(),
        }
    }

    /// Waits for the first list, and notes the records from other addresses of the hub.
    pub(crate) async fn synced(&self) {
        self.cache.synced().await;
        self.candidates.gather(self.cache.all(), &self.hub_hash, &self.agent_id);
    }

    pub(crate) fn name(&self, key: &Key) -> ObjectKey {
        match key {
            Key::Work(work) => ObjectKey::cluster_scoped(format!("{}-{work}", self.hub_hash)),
            Key::Foreign(record) => ObjectKey::cluster_scoped(&**record),
        }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Record> {
        self.cache.get(&self.name(key))
    }

    /// Stands in for a record that has not been made yet. It lists nothing, and can own nothing.
    pub(crate) fn blank(&self, key: &Key) -> Record {
        Arc::new(AppliedManifestWork::new(&self.name(key).name, AppliedManifestWorkSpec::default()))
    }

    pub(crate) fn is_ours(&self, record: &AppliedManifestWork) -> bool {
        record.spec.agent_id == self.agent_id
    }

    /// The pass that looks after a record, unless that is another agent's job.
    pub(crate) fn key_of(&self, record: &AppliedManifestWork, works: &Works) -> Option<Key> {
        let (is_ours, its_work) = (self.is_ours(record), record.spec.manifest_work_name.as_str());
        let succeeds_it = |work: Arc<ManifestWork>| {
            self.predecessors(&work).iter().any(|old| old.name() == record.name())
        };
        match record.name().strip_prefix(&self.hub_hash).and_then(|rest| rest.strip_prefix('-')) {
            Some(work) => (is_ours || works.get(work).is_some()).then(|| Key::Work(work.into())),
            None if works.get(its_work).is_some_and(succeeds_it) => {
                Some(Key::Work(its_work.into()))
            }
            None => is_ours.then(|| Key::Foreign(record.name().into())),
        }
    }

    /// The records that a work had under earlier addresses of the hub, as they are now.
    pub(crate) fn predecessors(&self, work: &ManifestWork) -> Vec<Record> {
        let now = |then: Record| {
            self.cache.get(&then.key()).filter(|now| now.uid_str() == then.uid_str())
        };
        self.candidates.of(work).into_iter().filter_map(now).collect()
    }

    /// Whether `work` is the last version that any agent acted on here. A stored copy may be older.
    pub(crate) fn is_at_revision(&self, work: &ManifestWork) -> bool {
        self.get(&Key::Work(work.name().into())).is_some_and(|record| {
            !record.is_deleting() && record.annotation(WORK_REVISION) == Some(&revision(work))
        })
    }

    /// Creates or corrects a work's record.
    pub(crate) async fn ensure(
        &self,
        key: &Key,
        work: &ManifestWork,
        manifests: &[Manifest],
    ) -> Result<Record, Error> {
        let existing = self.get(key);
        let spec = AppliedManifestWorkSpec {
            hub_hash: self.hub_hash.clone(),
            agent_id: self.agent_id.clone(),
            manifest_work_name: work.name().into(),
        };
        let labels = work.metadata.labels.clone().unwrap_or_default();
        let mut annotations =
            existing.as_ref().and_then(|old| old.metadata.annotations.clone()).unwrap_or_default();
        let frozen = frozen_objects(&work.spec, manifests, existing.as_deref());
        let ours = [
            (READ_ONLY, serde_json::to_string(&frozen).ok().filter(|_| !frozen.is_empty())),
            (WORK_REVISION, self.notes_revision.then(|| revision(work))),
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
            let mut record = AppliedManifestWork::new(&self.name(key).name, spec);
            record.metadata.labels = Some(labels);
            record.metadata.annotations = Some(annotations);
            record.metadata.finalizers = Some(vec![FINALIZER.into()]);
            return self.cache.create(&record.key(), &record).await;
        };
        let labels = changes(record.metadata.labels.as_ref(), &labels);
        let annotations = changes(record.metadata.annotations.as_ref(), &annotations);
        let is_current = labels.is_empty() && annotations.is_empty() && record.spec == spec;
        if is_current && record.has_finalizer(FINALIZER) {
            return Ok(record);
        }
        let mut patch = with_finalizer(&record.metadata, FINALIZER);
        patch["metadata"]["labels"] = labels.into();
        patch["metadata"]["annotations"] = annotations.into();
        patch["spec"] = json!(spec);
        self.patch(&record, &patch).await
    }

    pub(super) async fn patch(&self, record: &Record, patch: &Value) -> Result<Record, Error> {
        self.cache.merge_patch(&record.key(), patch).await
    }

    /// Edits the record's status, and writes it if that changed anything.
    pub(crate) async fn edit_status(
        &self,
        record: &Record,
        edit: impl FnOnce(&mut AppliedManifestWorkStatus),
    ) -> Result<Record, Error> {
        let mut status = record.status.clone().unwrap_or_default();
        edit(&mut status);
        status.applied_resources.sort();
        if *record.status.as_ref().unwrap_or(&AppliedManifestWorkStatus::default()) == status {
            return Ok(Arc::clone(record));
        }
        let status = json!({
            "appliedResources": Some(&status.applied_resources).filter(|list| !list.is_empty()),
            "evictionStartTime": status.eviction_start_time,
        });
        let patch = guarded(&record.metadata, json!({"status": status}));
        self.cache.merge_patch_status(&record.key(), &patch).await
    }

    pub(crate) async fn annotate(
        &self,
        record: &Record,
        name: &str,
        value: Option<&str>,
    ) -> Result<Record, Error> {
        if record.annotation(name) == value {
            return Ok(Arc::clone(record));
        }
        let patch = json!({"metadata": {"annotations": {name: value}}});
        self.patch(record, &guarded(&record.metadata, patch)).await
    }

    /// Starts a record's deletion. Its finalizer holds it until the objects are removed.
    pub(crate) async fn delete(&self, mut record: Record) -> Result<(), Error> {
        // Without it the garbage collector would take every object, the `ReadOnly` ones too.
        if !record.has_finalizer(FINALIZER) {
            record = self.patch(&record, &with_finalizer(&record.metadata, FINALIZER)).await?;
        }
        let resource_version = record.metadata.resource_version.as_deref();
        let unchanged = Preconditions { uid: record.uid_str(), resource_version };
        self.cache.api().delete(&record.key(), unchanged).await
    }

    /// Deletes a record, and leaves all its objects: neither its finalizer nor the garbage collector
    /// takes one.
    pub(crate) async fn forget(&self, record: Record) -> Result<(), Error> {
        let all: BTreeSet<_> = resources(&record).iter().map(AppliedResource::id).collect();
        let record = self.annotate(&record, READ_ONLY, Some(&json!(all).to_string())).await?;
        let same = Preconditions { uid: record.uid_str(), resource_version: None };
        self.cache.api().delete_with(&record.key(), same, Propagation::Orphan).await
    }

    pub(crate) async fn remove_finalizer(&self, record: &Record) -> Result<(), Error> {
        let patch = without_finalizers(&record.metadata, |name| name == FINALIZER);
        match self.cache.api().merge_patch(&record.key(), &patch).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}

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

/// The work's `ReadOnly` objects, and dropped ones that were so and are still listed.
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
