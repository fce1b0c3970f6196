//! Finding and following the objects that works name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use serde_json::Value;
use towline_apply::{Discovery, Tracked, Tracker};
use towline_runtime::{Client, Error, Queue};
use towline_schema::{applied::AppliedResource, work::ManifestWork};

use crate::{
    key::Key,
    manifest::{Location, Manifest, unknown_kinds},
};

/// How long the start waits for the next answer about a kind. An aggregated API may never give one.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Objects {
    pub(crate) discovery: Discovery,
    tracker: Tracker,
    queue: Queue<Key>,
}

impl Objects {
    pub(crate) fn new(spoke: &Client, poll_interval: Duration, queue: &Queue<Key>) -> Self {
        let (discovery, tracker) = (Discovery::new(spoke), Tracker::new(spoke, poll_interval));
        Self { discovery, tracker, queue: queue.clone() }
    }

    /// Asks about all kinds of `works` at once, and waits for as long as answers keep coming.
    pub(crate) async fn discover(&self, works: &[Arc<ManifestWork>]) {
        let kinds: BTreeSet<_> =
            works.iter().flat_map(|work| unknown_kinds(&self.known_manifests(work))).collect();
        let mut answers: FuturesUnordered<_> =
            kinds.iter().map(|(version, kind)| self.discovery.resolve(version, kind)).collect();
        while let Ok(Some(_)) = tokio::time::timeout(DISCOVERY_PATIENCE, answers.next()).await {}
    }

    /// A work's manifests, without asking about any kind that is not known yet.
    pub(crate) fn known_manifests(&self, work: &ManifestWork) -> Vec<Manifest> {
        Manifest::all(work, |(version, kind)| Ok(self.discovery.known(version, kind)))
    }

    /// A work's manifests, in the order to apply them.
    pub(crate) async fn manifests(&self, work: &ManifestWork) -> Vec<Manifest> {
        let manifests = self.known_manifests(work);
        let kinds = unknown_kinds(&manifests);
        if kinds.is_empty() {
            return manifests;
        }
        let answers =
            join_all(kinds.iter().map(|(version, kind)| self.discovery.resolve(version, kind)));
        let answers: BTreeMap<_, _> = kinds.iter().zip(answers.await).collect();
        Manifest::all(work, |name @ (version, kind)| {
            answers.get(name).cloned().unwrap_or_else(|| Ok(self.discovery.known(version, kind)))
        })
    }

    /// Follows an object, and asks for a pass over `key` whenever it changes.
    pub(crate) fn track(&self, location: &Location, key: &Key) -> Tracked {
        let (queue, key) = (self.queue.clone(), key.clone());
        self.tracker.track(&location.endpoint, location.key(), move || queue.add(key.clone()))
    }

    /// Reads an object live, in whichever version its kind is still served.
    pub(crate) async fn fetch(
        &self,
        key: &Key,
        resource: &AppliedResource,
        tracked: &mut Tracked,
    ) -> Result<Option<Value>, Error> {
        let live = match tracked.fetch().await {
            Err(Error::NotServed { .. }) => {
                let Some(endpoint) = self.discovery.relocate(tracked.endpoint()).await? else {
                    return Ok(None);
                };
                *tracked = self.track(&Location { endpoint, id: resource.id() }, key);
                tracked.fetch().await?
            }
            outcome => outcome?,
        };
        Ok(live.map(|live| live.to_value()))
    }
}
