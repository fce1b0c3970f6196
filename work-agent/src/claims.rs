//! Which works want each object, so that two of them never fight over it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use towline_runtime::Queue;
use towline_schema::{
    meta::Meta,
    work::{ManifestStatus, ManifestWork, ResourceIdentifier, wire::condition::APPLIED},
};

use crate::{
    key::Key,
    strategy::intent::{Intent, Strategy},
};

/// How recently a work was changed. The greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Recency {
    /// An agent has handled this generation before, and the status tells how that went.
    Reported { applied: bool, at: Timestamp },
    /// No agent has, so it is newer than all of those.
    New { resource_version: u64 },
}

impl Recency {
    pub(crate) fn of(work: &ManifestWork, reported: Option<&ManifestStatus>) -> Self {
        let applied = reported.and_then(|manifest| manifest.condition(APPLIED));
        if let Some(applied) = applied
            && applied.observed_generation == Some(work.generation())
        {
            let at = applied.last_transition_time.0;
            return Self::Reported { applied: applied.status == "True", at };
        }
        let version = work.metadata.resource_version.as_deref().and_then(|text| text.parse().ok());
        Self::New { resource_version: version.unwrap_or_default() }
    }
}

#[derive(Clone)]
pub(crate) struct Claims {
    objects: Arc<Mutex<HashMap<ResourceIdentifier, Claimants>>>,
    queue: Queue<Key>,
}

#[derive(Default)]
struct Claimants {
    by_work: BTreeMap<Arc<str>, (Recency, Arc<Intent>)>,
    /// The works that lost, to be woken when a claim changes.
    waiting: BTreeSet<Arc<str>>,
}

impl Claims {
    pub(crate) fn new(queue: &Queue<Key>) -> Self {
        Self { objects: Arc::default(), queue: queue.clone() }
    }

    /// Enters or replaces a work's claim.
    pub(crate) fn stake(
        &self,
        id: &ResourceIdentifier,
        work: &Arc<str>,
        recency: Recency,
        intent: &Arc<Intent>,
    ) {
        let mut objects = self.objects.lock();
        let claimants = objects.entry(id.clone()).or_default();
        let earlier = claimants.by_work.insert(Arc::clone(work), (recency, Arc::clone(intent)));
        if earlier.is_some_and(|(_, earlier)| earlier.fingerprint != intent.fingerprint) {
            self.wake(claimants);
        }
    }

    pub(crate) fn withdraw(&self, id: &ResourceIdentifier, work: &str) {
        let mut objects = self.objects.lock();
        let Some(claimants) = objects.get_mut(id) else { return };
        if claimants.by_work.remove(work).is_some() {
            self.wake(claimants);
        }
        if claimants.by_work.is_empty() {
            objects.remove(id);
        }
    }

    fn wake(&self, claimants: &mut Claimants) {
        for work in std::mem::take(&mut claimants.waiting) {
            self.queue.add(Key::Work(work));
        }
    }

    /// The newest work that outranks `work` and contradicts it. `work` is woken if that may change.
    pub(crate) fn winner_over(
        &self,
        id: &ResourceIdentifier,
        work: &Arc<str>,
        live: Option<&Value>,
    ) -> Option<Arc<str>> {
        let mut objects = self.objects.lock();
        let claimants = objects.get_mut(id)?;
        let (own_recency, own) = claimants.by_work.get(work)?;
        own.manager()?;
        let (_, winner) = (claimants.by_work.iter())
            .filter(|(name, (recency, _))| (recency, *name) > (own_recency, work))
            .filter(|(_, (_, intent))| own.contradicts(intent, live))
            .map(|(name, (recency, _))| (*recency, Arc::clone(name)))
            .max()?;
        claimants.waiting.insert(Arc::clone(work));
        Some(winner)
    }

    /// Whether any work would create the object again if it were deleted.
    pub(crate) fn is_wanted(&self, id: &ResourceIdentifier) -> bool {
        self.objects.lock().contains_key(id)
    }

    /// Whether any work writes the object by `Update`.
    pub(crate) fn is_updated(&self, id: &ResourceIdentifier) -> bool {
        self.objects.lock().get(id).is_some_and(|claimants| {
            claimants
                .by_work
                .values()
                .any(|(_, intent)| matches!(intent.strategy, Strategy::Update))
        })
    }
}
