//! The loop of rollouts. Each pass covers one set, and waits for no server but the API server.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use towline_runtime::{Cache, Client, Error, Index, Next, Queue, Shutdown};
use towline_schema::{
    argo::{Application, ApplicationSet},
    cluster::ManagedCluster,
    meta::{Meta, ObjectKey},
    rollout::annotation::RECORD,
};

use super::{Fleet, Policy, Proposal, memory::Memory, pass::Pass, proposal::propose, store::Store};
use crate::{Options, Problem, inputs::Source, plan::Live, resources::generated_by, spec::Spec};

const WORKERS: usize = 8;
/// How soon a pass that has lost a race is made again.
const AFTER_A_RACE: Duration = Duration::from_millis(20);
/// How long news from the fleet is gathered before a pass, for each Application of the set. A pass
/// reads them all, so those of a large set would otherwise follow each other without a break.
const GATHERING: Duration = Duration::from_micros(100);

pub(crate) struct Rollouts {
    pub(super) sets: Cache<ApplicationSet>,
    pub(super) applications: Cache<Application>,
    pub(super) store: Store,
    pub(super) fleet: Option<Fleet>,
    pub(super) options: Options,
    queue: Queue<ObjectKey>,
    /// The queue of the passes that generate.
    generating: Queue<ObjectKey>,
    by_set: Index<ObjectKey, Application>,
    recorded: Index<Option<ObjectKey>, ApplicationSet>,
    exchanges: Mutex<HashMap<ObjectKey, Exchange>>,
    /// By key and UID. A pass takes its set's out, and puts it back.
    memories: Mutex<HashMap<ObjectKey, (String, Memory)>>,
}

/// What the two queues tell each other about a set.
#[derive(Clone, Default)]
pub(super) struct Exchange {
    /// The set's UID and generation that `proposal` is about.
    about: (String, i64),
    /// `None` if the set could not be generated.
    pub(super) proposal: Option<Arc<Proposal>>,
    /// When a rollout last wanted to know whether the set's repositories are up.
    asked: Option<Instant>,
    /// When the last reading began that asked them all.
    pub(super) answered: Option<Instant>,
}

impl Rollouts {
    pub(crate) fn new(
        client: &Client,
        sets: &Cache<ApplicationSet>,
        applications: &Cache<Application>,
        by_set: &Index<ObjectKey, Application>,
        generating: &Queue<ObjectKey>,
        options: &Options,
        fleet: Option<Fleet>,
    ) -> Self {
        // A set with a record is filed under its key, and with all others under `None`.
        let terms = |set: &ApplicationSet| {
            set.annotation(RECORD).map(|_| [Some(set.key()), None]).into_iter().flatten()
        };
        Self {
            sets: sets.clone(),
            applications: applications.clone(),
            store: Store::new(client),
            fleet,
            options: options.clone(),
            queue: Queue::new("rollouts"),
            generating: generating.clone(),
            by_set: by_set.clone(),
            recorded: sets.index(terms),
            exchanges: Mutex::default(),
            memories: Mutex::default(),
        }
    }

    pub(crate) async fn run(&self, shutdown: &Shutdown) {
        self.follow();
        tokio::join!(
            self.queue.run(WORKERS, shutdown, |key| self.reconcile(key)),
            shutdown.run_until_cancelled(self.follow_switch()),
        );
    }

    fn follow(&self) {
        let queue = self.queue.clone();
        self.sets.subscribe(move |old, new| {
            let intent =
                |set: &ApplicationSet| (set.generation(), set.metadata.annotations.clone());
            if let Some(set) = new.or(old).filter(|_| old.map(intent) != new.map(intent)) {
                queue.add(set.key());
            }
        });
        let (queue, recorded) = (self.queue.clone(), self.recorded.clone());
        let by_set = self.by_set.clone();
        let wake = move |set: Option<ObjectKey>| {
            for set in recorded.keys(&set) {
                let size = by_set.count(&set).try_into().unwrap_or(u32::MAX);
                queue.add_after(set, GATHERING * size);
            }
        };
        let wake_set = wake.clone();
        self.applications.subscribe(move |old, new| {
            let sets = old.into_iter().chain(new).filter_map(generated_by);
            sets.for_each(|set| wake_set(Some(set)));
        });
        let Some(fleet) = &self.fleet else { return };
        let wake_set = wake.clone();
        fleet.reports.subscribe(Box::new(move |set| wake_set(Some(set))));
        fleet.clusters.subscribe(move |old, new| {
            if old.is_some_and(ManagedCluster::is_unreachable)
                != new.is_some_and(ManagedCluster::is_unreachable)
            {
                wake(None);
            }
        });
    }

    async fn follow_switch(&self) {
        let revisit = || self.recorded.keys(&None).into_iter().for_each(|set| self.queue.add(set));
        if let Some(fleet) = &self.fleet {
            fleet.follow_switch(revisit).await;
        }
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let known = self.memories.lock().remove(&key);
        let set = self.sets.get(&key);
        let Some(set) = set.filter(|set| self.options.covers(&key.namespace) && !set.is_deleting())
        else {
            self.forget(&key);
            return Ok(Next::Idle);
        };
        let uid = set.uid_str().to_owned();
        let mut memory = known.filter(|known| known.0 == uid).map(|it| it.1).unwrap_or_default();
        let policy = Policy::of(&set).transpose();
        let pass = Pass { rollouts: self, set, memory: &mut memory };
        let outcome = match policy {
            Some(Ok(policy)) => Box::pin(pass.run(policy)).await,
            Some(Err(problem)) => pass.hold(Some(&problem.message)).await,
            None => {
                self.forget(&key);
                return pass.clear().await;
            }
        };
        self.memories.lock().insert(key, (uid, memory));
        match outcome {
            Err(error) if error.is_conflict() => Ok(Next::After(AFTER_A_RACE)),
            outcome => outcome,
        }
    }

    fn forget(&self, set: &ObjectKey) {
        self.exchanges.lock().remove(set);
        self.store.forget(set);
    }

    /// The Applications that a set has marked, and those that have a name which it wants.
    pub(crate) fn live<'a>(
        &self,
        set: &ObjectKey,
        wanted: impl IntoIterator<Item = &'a String>,
    ) -> Live {
        let get = |name: &String| self.applications.get(&ObjectKey::new(&set.namespace, name));
        let all = wanted.into_iter().filter_map(get).chain(self.by_set.get(set));
        all.map(|app| (app.name().to_owned(), app)).collect()
    }

    /// Generates a set for its rollouts. They learn of the outcome through [`Self::publish`].
    pub(crate) async fn propose(
        &self,
        set: &Arc<ApplicationSet>,
        spec: &Arc<Spec>,
        source: &mut impl Source,
    ) -> Result<Arc<Proposal>, Problem> {
        Policy::of(set)?;
        Ok(Arc::new(propose(set, spec, &self.store, source).await?))
    }

    /// `live_since` is set if no input was older than that.
    pub(crate) fn publish(
        &self,
        set: &ApplicationSet,
        proposal: Option<Arc<Proposal>>,
        live_since: Option<Instant>,
    ) {
        let mut exchanges = self.exchanges.lock();
        let exchange = exchanges.entry(set.key()).or_default();
        (exchange.about, exchange.proposal) = ((set.uid_str().into(), set.generation()), proposal);
        exchange.answered = exchange.answered.max(live_since);
        self.queue.add(set.key());
    }

    /// Whether the set's repositories must be asked now. A rollout may want to know if they are up.
    /// And an edit may go with a commit since the last poll, without which it would fail.
    pub(crate) fn needs_news(&self, set: &ApplicationSet) -> bool {
        self.exchange(set).map_or_else(|| set.is_rolling(), |it| it.asked > it.answered)
    }

    pub(super) fn ask(&self, set: &ObjectKey, now: Instant) {
        self.exchanges.lock().entry(set.clone()).or_default().asked = Some(now);
        self.generating.add(set.clone());
    }

    /// `None` until the set's present spec has been generated, or has failed to be.
    pub(super) fn exchange(&self, set: &ApplicationSet) -> Option<Exchange> {
        let exchange = self.exchanges.lock().get(&set.key()).cloned();
        exchange.filter(|it| (it.about.0.as_str(), it.about.1) == (set.uid_str(), set.generation()))
    }
}
