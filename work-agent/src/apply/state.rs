//! What the agent keeps about a work from one pass to the next. Losing it costs only requests.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use towline_apply::Tracked;
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, ManifestWorkStatus, ResourceIdentifier},
};

use crate::{
    apply::rivalry::Rivalry,
    claims::Recency,
    controller::{Agent, Key},
    manifest::{Location, Manifest},
    spoke::executor::Access,
    status,
    strategy::{Intent, Residue, Strategy},
};

#[derive(Default)]
pub(crate) struct WorkState {
    /// The UID and generation that `objects` were last aligned with.
    revision: (String, i64),
    pub(crate) objects: HashMap<ResourceIdentifier, ObjectState>,
    /// Objects that the work has let go of, and that are not gone yet.
    pub(crate) leaving: HashMap<ResourceIdentifier, Tracked>,
}

/// One object of a work.
pub(crate) struct ObjectState {
    pub(crate) tracked: Tracked,
    pub(crate) intent: Arc<Intent>,
    pub(crate) recency: Recency,
    /// Set once this intent has been seen through.
    pub(crate) settled: Option<Settled>,
    /// A digest of the object's version when it last needed no write, to spare planning it again.
    pub(crate) clean_at: Option<u64>,
    /// Whether the intent before this one wrote the object by plain updates.
    pub(crate) was_updated: bool,
    pub(crate) conflict: Option<Box<Conflict>>,
    pub(crate) permit: Option<Access>,
    pub(crate) rivalry: Rivalry,
    /// What the condition rules gave for one version of the object, since CEL is costly.
    pub(crate) ruling: Option<Box<(String, Vec<Condition>)>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Settled(pub(crate) Residue);

/// A server-side apply that other field managers blocked, and would block again.
pub(crate) struct Conflict {
    pub(crate) resource_version: String,
    pub(crate) message: String,
    pub(crate) until: tokio::time::Instant,
}

impl WorkState {
    pub(crate) fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.leaving.is_empty()
    }

    /// Follows and claims the objects of `manifests`, and no others.
    pub(crate) fn align(
        &mut self,
        agent: &Agent,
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
            let Ok(target) = &manifest.target else { continue };
            let strategy = work.spec.strategy_for(&target.id);
            let intent = Intent::new(&manifest.text, target.id.namespace.is_empty(), strategy);
            let known =
                earlier.remove(&target.id).filter(|it| *it.tracked.endpoint() == target.endpoint);
            let followed = match known {
                Some(known) if !is_edited && known.intent.fingerprint == intent.fingerprint => {
                    known
                }
                known => {
                    let recency = Recency::of(work, status::entry_for(reported, &manifest.meta));
                    let followed = ObjectState::new(agent, name, target, intent, recency, known);
                    followed.claim(agent, name, &target.id, true);
                    followed
                }
            };
            self.leaving.remove(&target.id);
            self.objects.insert(target.id.clone(), followed);
        }
        for id in earlier.keys() {
            agent.claims.withdraw(id, name);
        }
    }

    /// Stops enforcing the work's objects.
    pub(crate) fn abandon(&mut self, agent: &Agent, name: &str) {
        for (id, followed) in self.objects.drain() {
            agent.claims.withdraw(&id, name);
            // Its watch stays open, since the object may be released next.
            self.leaving.insert(id, followed.tracked);
        }
    }
}

impl ObjectState {
    fn new(
        agent: &Agent,
        name: &Arc<str>,
        target: &Location,
        intent: Intent,
        recency: Recency,
        earlier: Option<Self>,
    ) -> Self {
        let same_intent = earlier.as_ref().filter(|it| it.intent.fingerprint == intent.fingerprint);
        Self {
            settled: same_intent.and_then(|it| it.settled),
            was_updated: earlier.as_ref().is_some_and(Self::is_or_was_updated),
            tracked: earlier
                .map_or_else(|| agent.track(target, Key::Work(Arc::clone(name))), |it| it.tracked),
            intent: Arc::new(intent),
            recency,
            clean_at: None,
            conflict: None,
            permit: None,
            rivalry: Rivalry::default(),
            ruling: None,
        }
    }

    fn is_or_was_updated(&self) -> bool {
        matches!(self.intent.method, Strategy::Update)
            || (self.was_updated && self.settled.is_none())
    }

    /// Tells other works whether this one writes the object.
    pub(crate) fn claim(
        &self,
        agent: &Agent,
        name: &Arc<str>,
        id: &ResourceIdentifier,
        may_write: bool,
    ) {
        if may_write && !matches!(self.intent.method, Strategy::ReadOnly | Strategy::Unknown) {
            agent.claims.stake(id, name, self.recency, &self.intent);
        } else {
            agent.claims.withdraw(id, name);
        }
    }
}
