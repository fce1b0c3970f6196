//! The cluster's works: as the hub has them, or as last known while it has never answered.
//!
//! A work that the hub's freeze order stops is handed out as if it were frozen already, so that no
//! pass needs to know of orders.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use towline_runtime::{Api, Cache, Client, Error, Scope};
use towline_schema::{
    json::RawJson,
    meta::{Meta, ObjectKey},
    patch::without_finalizers,
    pull::{FreezeOrder, FreezeSignal, PullWork, claim, wire::FREEZE_WORK},
    work::{
        ManifestWork, ManifestWorkStatus,
        wire::{ERRAND_LABEL, WORK_FINALIZER},
    },
};

use crate::metrics::METRICS;

/// Marks a work that is frozen only by an order. It never leaves the agent and its store.
const STOPPED: &str = "towline.dev/stopped";

pub(crate) struct Works {
    pub(crate) cache: Cache<ManifestWork>,
    namespace: String,
    remembered: Mutex<HashMap<String, Arc<ManifestWork>>>,
    connected_since: Mutex<Option<Instant>>,
    /// The freeze signal from the hub's API server. That of its port is in the cache.
    signal: Mutex<FreezeSignal>,
    /// The works whose current spec has staked no claims yet.
    unread: Mutex<HashSet<Arc<str>>>,
    /// The works whose change came in a list that is not complete yet.
    early: Mutex<HashSet<Arc<str>>>,
}

impl Works {
    pub(crate) fn start(hub: &Client, namespace: &str) -> Self {
        Self {
            cache: Cache::start(Api::new(hub), Scope::namespace(namespace)),
            namespace: namespace.into(),
            remembered: Mutex::default(),
            connected_since: Mutex::default(),
            signal: Mutex::default(),
            unread: Mutex::default(),
            early: Mutex::default(),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<ManifestWork>> {
        let work = self.on_hub(name).or_else(|| self.remembered.lock().get(name).cloned());
        work.filter(|work| delivers(work)).map(|work| self.under_order(work))
    }

    pub(crate) fn order_on_hub(&self) -> Option<Arc<ManifestWork>> {
        self.cache.get(&FreezeOrder::key(&self.namespace))
    }

    fn under_order(&self, work: Arc<ManifestWork>) -> Arc<ManifestWork> {
        let order =
            self.order_on_hub().or_else(|| self.remembered.lock().get(FREEZE_WORK).cloned());
        let order = order.as_deref().and_then(FreezeOrder::of);
        let Some(mut frozen) = order.and_then(|order| order.apply_to(&work)) else { return work };
        frozen.metadata.annotations.get_or_insert_default().insert(STOPPED.into(), "true".into());
        Arc::new(frozen)
    }

    /// Whether the hub has signalled that an order for this work is on its way. That lasts no
    /// longer than the connection, as nobody could take it back afterwards.
    pub(crate) fn awaits_order(&self, work: &ManifestWork) -> bool {
        let carrier = self.cache.get(&ObjectKey::new(&self.namespace, FreezeSignal::NAME));
        let signal = carrier.as_deref().and_then(FreezeSignal::of);
        let signal = signal.unwrap_or_else(|| self.signal.lock().clone());
        self.is_current() && PullWork::new(work).is_some_and(|work| signal.stops(work))
    }

    pub(crate) fn set_signal(&self, signal: FreezeSignal) {
        *self.signal.lock() = signal;
    }

    /// Notes a change that a list has brought, as a later page of that list may hold an order.
    pub(crate) fn mark_if_early(&self, name: &Arc<str>) {
        if !self.is_current() {
            self.early.lock().insert(Arc::clone(name));
        }
    }

    /// Whether a work has to wait for the rest of the list that changed it.
    pub(crate) fn is_early(&self, name: &str) -> bool {
        !self.is_current() && self.early.lock().contains(name)
    }

    /// For when all that is in the cache has come in complete lists.
    pub(crate) fn forget_early(&self) {
        *self.early.lock() = HashSet::new();
    }

    fn is_current(&self) -> bool {
        self.cache.is_synced() && self.cache.failure().is_none()
    }

    pub(crate) fn on_hub(&self, name: &str) -> Option<Arc<ManifestWork>> {
        self.cache.get(&ObjectKey::new(&self.namespace, name)).filter(|work| delivers(work))
    }

    /// Every work as the hub wrote it, whatever an order says.
    pub(crate) fn all(&self) -> Vec<Arc<ManifestWork>> {
        let mut all = self.cache.all();
        all.extend(self.remembered.lock().values().cloned());
        all.retain(|work| delivers(work));
        all
    }

    pub(crate) fn are_known(&self) -> bool {
        self.cache.is_synced() || !self.remembered.lock().is_empty()
    }

    /// Stands these in for the hub's, until it is connected.
    pub(crate) fn remember(&self, works: Vec<ManifestWork>) {
        if !self.cache.is_synced() {
            *self.remembered.lock() =
                works.into_iter().map(|work| (work.name().into(), Arc::new(work))).collect();
        }
    }

    pub(crate) fn set_connected(&self, is_connected: bool) {
        METRICS.hub_connected.set(is_connected.into());
        *self.connected_since.lock() = is_connected.then(Instant::now);
        *self.remembered.lock() = HashMap::new();
    }

    /// Since when the hub has been watched without a failure.
    pub(crate) fn connected_since(&self) -> Option<Instant> {
        self.connected_since.lock().filter(|_| self.cache.failure().is_none())
    }

    pub(crate) fn mark_unread(&self, name: &Arc<str>) {
        self.unread.lock().insert(Arc::clone(name));
    }

    /// Notes that a pass has dealt with `seen`, unless the work has changed since.
    pub(crate) fn mark_read(&self, name: &str, seen: Option<&ManifestWork>) {
        if self.get(name).as_deref().map(revision) == seen.map(revision) {
            self.unread.lock().remove(name);
        }
    }

    /// A work that still waits for its turn, and has a manifest of this name.
    pub(crate) fn unread_naming(&self, object: &str) -> Option<Arc<str>> {
        let names_it = |text: &RawJson| {
            text.as_str().contains(object)
                && text.parse::<Value>().is_ok_and(|json| json["metadata"]["name"] == object)
        };
        let wants_it = |work: Arc<ManifestWork>| {
            !work.is_deleting() && work.spec.workload.manifests.iter().any(names_it)
        };
        self.unread.lock().iter().find(|name| self.get(name).is_some_and(wants_it)).cloned()
    }

    /// Asks the hub itself, as must be done before anything is deleted.
    pub(crate) async fn fetch(&self, name: &str) -> Result<Option<Arc<ManifestWork>>, Error> {
        self.cache.fetch(&ObjectKey::new(&self.namespace, name)).await
    }

    /// Replaces a work's status, unless it is that already. Returns the work as it then is.
    pub(crate) async fn set_status(
        &self,
        work: &Arc<ManifestWork>,
        status: &ManifestWorkStatus,
    ) -> Result<Arc<ManifestWork>, Error> {
        if work.status.as_ref().unwrap_or(&ManifestWorkStatus::default()) == status {
            return Ok(Arc::clone(work));
        }
        let patch = status.patch_for(&work.metadata);
        let written = self.cache.merge_patch_status(&work.key(), &patch).await?;
        Ok(self.under_order(written))
    }

    pub(crate) async fn add_finalizer(&self, work: &ManifestWork) -> Result<(), Error> {
        if !work.has_finalizer(WORK_FINALIZER) {
            self.cache.merge_patch(&work.key(), &claim(work)).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove_finalizer(&self, work: &ManifestWork) -> Result<(), Error> {
        let patch = without_finalizers(&work.metadata, |name| name == WORK_FINALIZER);
        match self.cache.api().merge_patch(&work.key(), &patch).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}

/// Whether a work has objects to apply. An errand has none, unless an older agent has taken it for
/// an ordinary work, whose finalizer must then be seen to.
pub(crate) fn delivers(work: &ManifestWork) -> bool {
    work.label(ERRAND_LABEL).is_none() || (work.is_deleting() && work.has_finalizer(WORK_FINALIZER))
}

/// Whether a work has gained the agent's finalizer, and is otherwise the same. The pass that has
/// added that goes on to apply it, so it needs no other.
pub(crate) fn is_only_claimed(old: &ManifestWork, new: &ManifestWork) -> bool {
    let rest = |work: &ManifestWork| ObjectMeta {
        finalizers: None,
        resource_version: None,
        managed_fields: None,
        ..work.metadata.clone()
    };
    old.metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
        && new.metadata.finalizers.as_ref().is_some_and(|all| all == &[WORK_FINALIZER])
        && old.status == new.status
        && rest(old) == rest(new)
}

/// Whether a work is frozen only by an order, so that the hub takes it to be enforced.
pub(crate) fn is_stopped(work: &ManifestWork) -> bool {
    work.annotation(STOPPED).is_some()
}

/// Names one version of a work's spec.
pub(crate) fn revision(work: &ManifestWork) -> String {
    format!("{}/{}", work.uid_str(), work.generation())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_needs_no_pass_unless_another_change_comes_with_it() {
        let work = |changes: &[&Value]| -> ManifestWork {
            let mut work = json!({"metadata": {"uid": "a", "resourceVersion": "1"}, "spec": {}});
            for change in changes {
                json_patch::merge(&mut work, change);
            }
            serde_json::from_str(&work.to_string()).unwrap()
        };
        let claim = json!({"metadata": {"finalizers": [WORK_FINALIZER], "resourceVersion": "2"}});
        let cases = [
            (json!({}), true),
            (json!({"metadata": {"uid": "b"}}), false),
            (json!({"metadata": {"annotations": {"a": "b"}}}), false),
            (json!({"metadata": {"finalizers": ["example.com/other"]}}), false),
            (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), false),
            (json!({"status": {}}), false),
        ];
        for (change, expected) in cases {
            assert_eq!(
                is_only_claimed(&work(&[]), &work(&[&claim, &change])),
                expected,
                "{change}"
            );
        }
        assert!(!is_only_claimed(&work(&[&claim]), &work(&[])), "a lost finalizer is put back");
    }
}
