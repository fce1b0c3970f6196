//! What the agent keeps about a work from one pass to the next. Losing it costs only requests.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use towline_apply::Tracked;
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, ManifestWorkStatus, ResourceIdentifier},
};

use super::rivalry::Rivalry;
use crate::{
    claims::{Claims, Recency},
    diagnose::Examination,
    key::Key,
    manifest::{Location, Manifest},
    remove::objects::Leaving,
    spoke::{executor::Access, objects::Objects},
    status::{conditions::is_complete, manifest::status_of},
    strategy::{
        drift::Residue,
        intent::{Intent, Strategy},
    },
};

#[derive(Default)]
pub(crate) struct WorkState {
    /// The UID and generation that `objects` were last taken from.
    revision: (String, i64),
    pub(super) objects: HashMap<ResourceIdentifier, ObjectState>,
    pub(crate) leaving: Leaving,
    /// A work whose record is put off would otherwise count toward the burst at every pass.
    pub(super) has_had_pass: bool,
}

/// One object of a work.
pub(super) struct ObjectState {
    pub(super) tracked: Tracked,
    pub(super) intent: Arc<Intent>,
    pub(super) recency: Recency,
    /// Set once this intent has been seen through.
    pub(super) settled: Option<Settled>,
    /// A digest of the object's version when it last needed no write, to spare planning it again.
    pub(super) clean_at: Option<u64>,
    /// Whether the intent before this one wrote the object by plain updates.
    pub(super) was_updated: bool,
    pub(super) conflict: Option<Box<Conflict>>,
    pub(super) access: Option<Access>,
    pub(super) rivalry: Rivalry,
    /// What the condition rules gave for one version of the object, since CEL is costly.
    pub(super) evaluated: Option<Box<(u64, Vec<Condition>)>>,
    /// Set for a copy while some of its workloads or hooks are not well.
    pub(super) examination: Option<Box<Examination>>,
}

#[derive(Clone, Copy)]
pub(super) struct Settled(pub(super) Residue);

/// A server-side apply that other field managers blocked, and would block again.
pub(super) struct Conflict {
    pub(super) version: u64,
    pub(super) message: String,
    pub(super) until: tokio::time::Instant,
}

impl WorkState {
    pub(crate) fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.leaving.is_empty()
    }

    /// Follows and claims the objects of `manifests`, and no others.
    pub(super) fn follow(
        &mut self,
        objects: &Objects,
        claims: &Claims,
        name: &Arc<str>,
        work: &ManifestWork,
        manifests: &[Manifest],
        reported: &ManifestWorkStatus,
    ) {
        let revision = (work.uid_str().to_owned(), work.generation());
        let is_edited = self.revision != revision;
        self.revision = revision;
        let mut earlier = std::mem::take(&mut self.objects);
        self.objects.reserve(manifests.len());
        for manifest in manifests {
            let Ok(location @ Location { id, endpoint }) = &manifest.location else { continue };
            let intent =
                Intent::new(&manifest.text, id.namespace.is_empty(), work.spec.strategy_for(id));
            let object = match earlier.remove(id).filter(|old| old.tracked.endpoint() == endpoint) {
                Some(old) if !is_edited && old.intent.fingerprint == intent.fingerprint => old,
                old => {
                    let recency = Recency::of(work, status_of(reported, &manifest.meta));
                    let track = || objects.track(location, &Key::Work(Arc::clone(name)));
                    let object = ObjectState::new(intent, recency, old, track);
                    object.claim(claims, name, id, true);
                    object
                }
            };
            if is_complete(&reported.conditions) {
                claims.withdraw(id, name);
            }
            self.leaving.remove(id);
            self.objects.insert(id.clone(), object);
        }
        for id in earlier.keys() {
            claims.withdraw(id, name);
        }
    }

    /// Stops enforcing the work's objects.
    pub(crate) fn withdraw_claims(&mut self, claims: &Claims, name: &str) {
        for (id, object) in self.objects.drain() {
            claims.withdraw(&id, name);
            // Its watch stays open, since the object may be removed next.
            self.leaving.insert(id, object.tracked);
        }
    }
}

impl ObjectState {
    fn new(
        intent: Intent,
        recency: Recency,
        mut old: Option<Self>,
        track: impl Fn() -> Tracked,
    ) -> Self {
        let examination = old.as_mut().and_then(|old| old.examination.take());
        let same_intent = old.as_ref().filter(|old| old.intent.fingerprint == intent.fingerprint);
        Self {
            settled: same_intent.and_then(|old| old.settled),
            was_updated: old.as_ref().is_some_and(Self::is_or_was_updated),
            tracked: old.map_or_else(track, |old| old.tracked),
            intent: Arc::new(intent),
            recency,
            clean_at: None,
            conflict: None,
            access: None,
            rivalry: Rivalry::default(),
            evaluated: None,
            examination,
        }
    }

    fn is_or_was_updated(&self) -> bool {
        matches!(self.intent.strategy, Strategy::Update)
            || (self.was_updated && self.settled.is_none())
    }

    /// Tells other works whether this one, whose name is `work`, writes the object.
    pub(super) fn claim(
        &self,
        claims: &Claims,
        work: &Arc<str>,
        id: &ResourceIdentifier,
        may_write: bool,
    ) {
        if may_write && !matches!(self.intent.strategy, Strategy::ReadOnly | Strategy::Unknown) {
            claims.stake(id, work, self.recency, &self.intent);
        } else {
            claims.withdraw(id, work);
        }
    }
}
