//! Snapshots as ControllerRevisions, which their set owns.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use kube::core::{ObjectMeta, PartialObjectMeta};
use parking_lot::Mutex;
use serde_json::json;
use towline_runtime::{Api, Client, Error, Preconditions, Scope, off_thread};
use towline_schema::{
    argo::ApplicationSet,
    meta::{Meta, ObjectKey},
    rollout::{Record, SET_UID_LABEL},
};

use super::snapshot::Snapshot;
use crate::plan::owner;

const FIELD: &str = "gzip";

/// By name. `None` is for one that has been deleted or tampered with.
type Known = HashMap<String, Option<Arc<Snapshot>>>;

pub(super) struct Store {
    api: Api<ControllerRevision>,
    /// By set. A snapshot never changes, so none is watched.
    known: Mutex<HashMap<ObjectKey, Known>>,
}

impl Store {
    pub(super) fn new(client: &Client) -> Self {
        Self { api: Api::new(client), known: Mutex::default() }
    }

    pub(super) async fn get(
        &self,
        set: &ObjectKey,
        name: &str,
    ) -> Result<Option<Arc<Snapshot>>, Error> {
        if let Some(known) = self.known.lock().get(set).and_then(|known| known.get(name)) {
            return Ok(known.clone());
        }
        let stored = self.api.get(&ObjectKey::new(&set.namespace, name)).await?;
        let packed = stored.and_then(|stored| Some(stored.data?.0[FIELD].as_str()?.to_owned()));
        let own_name = name.to_owned();
        let snapshot = off_thread(move || Snapshot::unpack(own_name, packed?)).await;
        if snapshot.is_none() {
            tracing::warn!(%set, name, "the ControllerRevision of a change is missing or altered");
        }
        let mut known = self.known.lock();
        Ok(known.entry(set.clone()).or_default().entry(name.into()).or_insert(snapshot).clone())
    }

    pub(super) async fn put(
        &self,
        set: &ApplicationSet,
        snapshot: &Arc<Snapshot>,
    ) -> Result<(), Error> {
        let key = set.key();
        let is_stored = |known: &Known| known.get(&snapshot.name).is_some_and(Option::is_some);
        if self.known.lock().get(&key).is_some_and(is_stored) {
            return Ok(());
        }
        let revision = ControllerRevision {
            metadata: ObjectMeta {
                name: Some(snapshot.name.clone()),
                labels: Some([(SET_UID_LABEL.into(), set.uid_str().into())].into()),
                owner_references: Some(vec![owner(set)]),
                ..ObjectMeta::default()
            },
            data: Some(RawExtension(json!({FIELD: snapshot.packed}))),
            revision: set.generation(),
        };
        match self.api.create(&ObjectKey::new(&key.namespace, &snapshot.name), &revision).await {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => {}
        }
        let mut known = self.known.lock();
        known.entry(key).or_default().insert(snapshot.name.clone(), Some(Arc::clone(snapshot)));
        Ok(())
    }

    /// Deletes the snapshots that no rollback could return to, and forgets all but two.
    pub(super) async fn tidy(&self, set: &ApplicationSet, record: &Record) -> Result<(), Error> {
        let (key, current) = (set.key(), &record.current.change);
        let is_in_use =
            |name: &str| record.good.iter().chain([current]).any(|it| it.snapshot == name);
        self.known.lock().entry(key.clone()).or_default().retain(|name, _| is_in_use(name));
        let scope =
            Scope::namespace(&key.namespace).labels(format!("{SET_UID_LABEL}={}", set.uid_str()));
        let listing = self.api.decoded_as::<PartialObjectMeta<ControllerRevision>>();
        for stored in listing.list(&scope).await? {
            if record.completed().chain([current]).all(|change| change.snapshot != stored.name()) {
                let same = Preconditions { uid: stored.uid_str(), resource_version: None };
                self.api.delete(&stored.key(), same).await?;
            }
        }
        Ok(())
    }

    pub(super) fn forget(&self, set: &ObjectKey) {
        self.known.lock().remove(set);
    }
}
