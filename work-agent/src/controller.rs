//! The agent's parts, and the events that ask for a pass.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use towline_apply::{Discovery, Tracked, Tracker};
use towline_runtime::{Api, Cache, Client, Events, Next, Priority, Queue, Scope, Shutdown};
use towline_schema::{
    applied::{AppliedManifestWork, annotation::EVICTION_HELD, hub_hash},
    meta::{Meta, ObjectKey},
    work::{ManifestWork, wire::FIELD_MANAGER},
};

use crate::{
    Options,
    apply::{state::WorkState, work as sync},
    claims::Claims,
    error::Error,
    hub::{
        report::Reporter,
        store::Store,
        works::{Works, revision},
    },
    manifest::Location,
    metrics::METRICS,
    remove::{eviction, teardown},
    spoke::{
        executor::Executors, originals::HubProbe, records as record, succession,
        succession::Candidates,
    },
};

/// How long a silent hub may keep the agent from starting on its last known works.
const HUB_PATIENCE: Duration = Duration::from_secs(5);

/// A work agent. It follows the hub and the spoke from the start, and acts once it is run.
#[derive(Clone)]
pub struct WorkAgent(Arc<Agent>);

impl WorkAgent {
    /// Starts to list and watch. It writes nothing, so a standby replica may do this.
    pub fn new(hub: &Client, spoke: &Client, options: Options) -> Self {
        let (queue, hub_hash) = (Queue::new("works"), hub_hash(hub.server()));
        std::sync::LazyLock::force(&METRICS);
        Self(Arc::new(Agent {
            id: options.agent_id.clone().unwrap_or_else(|| hub_hash.clone()),
            spoke: spoke.clone(),
            works: Works::start(hub, &options.cluster),
            records: Cache::start(Api::new(spoke), Scope::all()),
            discovery: Discovery::new(spoke),
            tracker: Tracker::new(spoke, options.poll_interval),
            claims: Claims::new(&queue),
            executors: Executors::new(spoke),
            hub_probe: HubProbe::new(spoke),
            candidates: Candidates::default(),
            events: Events::new(spoke, FIELD_MANAGER),
            reporter: Reporter::new(),
            store: options
                .state_dir
                .as_ref()
                .map(|dir| Store::new(dir, &hub_hash, &options.cluster)),
            memories: Mutex::default(),
            queue,
            hub_hash,
            options,
        }))
    }

    /// Why the agent has nothing to go on yet, if it has not.
    pub fn unready(&self) -> Option<String> {
        let Agent { records, works, .. } = &*self.0;
        let failure = match (records.is_synced(), works.are_known()) {
            (true, true) => return None,
            (false, _) => records.failure(),
            (true, false) => works.cache.failure(),
        };
        Some(failure.map_or_else(|| "still listing works".into(), |error| error.to_string()))
    }

    /// Applies works and reports on them, until shutdown.
    pub async fn run(&self, shutdown: &Shutdown) {
        let agent = &*self.0;
        if shutdown.run_until_cancelled(agent.prepare()).await.is_none() {
            return;
        }
        self.subscribe();
        let passes = agent.queue.run(agent.options.workers, shutdown, |key| agent.pass(key));
        let companions = shutdown.run_until_cancelled(async {
            tokio::join!(agent.follow_hub(), agent.follow_rbac(), agent.keep_store())
        });
        tokio::join!(passes, agent.reporter.run(agent, shutdown), companions);
    }

    fn subscribe(&self) {
        let agent = Arc::downgrade(&self.0);
        self.0.works.cache.subscribe(move |old, new| {
            agent.upgrade().inspect(|agent| agent.work_changed(old, new));
        });
        let agent = Arc::downgrade(&self.0);
        self.0.records.subscribe(move |old, new| {
            agent.upgrade().inspect(|agent| agent.record_changed(old, new));
        });
    }
}

/// What a pass is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// A work of our hub, and its record. Either may be missing.
    Work(Arc<str>),
    /// A record that this agent made for another hub.
    Foreign(Arc<str>),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Work(name) | Self::Foreign(name)) = self;
        f.write_str(name)
    }
}

pub(crate) struct Agent {
    pub(crate) options: Options,
    pub(crate) id: String,
    pub(crate) hub_hash: String,
    pub(crate) spoke: Client,
    pub(crate) works: Works,
    pub(crate) records: Cache<AppliedManifestWork>,
    pub(crate) discovery: Discovery,
    tracker: Tracker,
    pub(crate) claims: Claims,
    pub(crate) executors: Executors,
    pub(crate) hub_probe: HubProbe,
    pub(crate) candidates: Candidates,
    pub(crate) events: Events,
    pub(crate) reporter: Reporter,
    pub(crate) store: Option<Store>,
    pub(crate) queue: Queue<Key>,
    memories: Mutex<HashMap<Key, WorkState>>,
}

impl Agent {
    /// Follows an object, and asks for a pass whenever it changes.
    pub(crate) fn track(&self, target: &Location, key: Key) -> Tracked {
        let queue = self.queue.clone();
        self.tracker.track(&target.endpoint, target.key(), move || queue.add(key.clone()))
    }

    pub(crate) fn record_key(&self, key: &Key) -> ObjectKey {
        match key {
            Key::Work(work) => ObjectKey::cluster_scoped(format!("{}-{work}", self.hub_hash)),
            Key::Foreign(record) => ObjectKey::cluster_scoped(&**record),
        }
    }

    /// The pass that looks after a record, unless that is another agent's job.
    pub(crate) fn key_of(&self, record: &AppliedManifestWork) -> Option<Key> {
        let is_ours = record.spec.agent_id == self.id;
        match record.name().strip_prefix(&self.hub_hash).and_then(|rest| rest.strip_prefix('-')) {
            Some(work) => {
                (is_ours || self.works.get(work).is_some()).then(|| Key::Work(work.into()))
            }
            None if self.is_predecessor(record) => {
                Some(Key::Work(record.spec.manifest_work_name.as_str().into()))
            }
            None => is_ours.then(|| Key::Foreign(record.name().into())),
        }
    }

    /// Whether one of our works had this record while the hub had another address.
    fn is_predecessor(&self, record: &AppliedManifestWork) -> bool {
        self.works.get(&record.spec.manifest_work_name).is_some_and(|work| {
            succession::predecessors(self, &work).iter().any(|old| old.name() == record.name())
        })
    }

    /// Learns what every work wants before acting on any, so that none undoes or deletes another's.
    async fn prepare(&self) {
        self.records.synced().await;
        self.candidates.gather(self.records.all(), &self.hub_hash, &self.id);
        let _ = tokio::time::timeout(HUB_PATIENCE, self.works.cache.first_attempt()).await;
        if let Some(store) = self.store.as_ref().filter(|_| !self.works.are_known()) {
            let mut works = store.load().await;
            works.retain(|work| record::is_at_revision(self, work));
            tracing::warn!("the hub has not answered; enforcing {} last known works", works.len());
            self.works.remember(works);
        }
        for work in self.works.all().into_iter().filter(|work| !work.is_deleting()) {
            let (name, mut memory) = (work.name().into(), WorkState::default());
            sync::align(self, &name, &work, &self.reporter.latest(&work), &mut memory).await;
            self.memories.lock().insert(Key::Work(Arc::clone(&name)), memory);
            self.queue.add(Key::Work(name));
        }
    }

    async fn pass(&self, key: Key) -> Result<Next, Error> {
        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        let outcome = Box::pin(self.dispatch(&key, &mut memory)).await;
        if !memory.is_empty() {
            self.memories.lock().insert(key, memory);
        }
        outcome
    }

    async fn dispatch(&self, key: &Key, memory: &mut WorkState) -> Result<Next, Error> {
        let Key::Work(name) = key else { return eviction::pass(self, key, memory).await };
        let work = self.works.get(name);
        if let Some(work) = work.as_ref().filter(|work| !work.is_deleting()) {
            return sync::pass(self, name, work, memory).await.map(|()| Next::Idle);
        }
        self.works.mark_read(name, work.as_deref());
        memory.abandon(self, name);
        self.reporter.forget(name);
        if let Some(store) = self.store.as_ref().filter(|_| self.works.cache.is_synced()) {
            store.forget(name);
        }
        match work {
            Some(work) => teardown::pass(self, key, work, memory).await.map(|()| Next::Idle),
            None => eviction::pass(self, key, memory).await,
        }
    }

    fn work_changed(&self, old: Option<&ManifestWork>, new: Option<&ManifestWork>) {
        let Some(name) = new.or(old).map(|work| Arc::from(work.name())) else { return };
        if old.map(revision) != new.map(revision) {
            self.works.mark_unread(&name);
        }
        match old.zip(new) {
            Some((old, new)) if old.generation() != new.generation() => {
                self.queue.add_with(Key::Work(name), Priority::Urgent);
            }
            Some((old, new)) if differ_only_in_status(old, new) && self.reporter.recheck(&name) => {
            }
            _ => self.queue.add(Key::Work(name)),
        }
    }

    fn record_changed(&self, old: Option<&AppliedManifestWork>, new: Option<&AppliedManifestWork>) {
        let held = |record: Option<&AppliedManifestWork>| {
            let ours = record.filter(|record| record.spec.agent_id == self.id);
            i64::from(ours.is_some_and(|record| record.annotation(EVICTION_HELD).is_some()))
        };
        METRICS.evictions_held.inc_by(held(new) - held(old));
        for key in [old, new].into_iter().flatten().filter_map(|record| self.key_of(record)) {
            self.queue.add(key);
        }
    }

    /// Deletions wait while the hub is away, so each return is a reason for a pass over everything.
    async fn follow_hub(&self) {
        loop {
            self.works.cache.current().await;
            self.works.set_connected(true);
            if let Some(store) = &self.store {
                store.keep_only(self.works.all().iter().map(|work| work.name().into()).collect());
            }
            self.resync(|_| true);
            for key in self.records.all().iter().filter_map(|record| self.key_of(record)) {
                self.queue.add_with(key, Priority::Background);
            }
            self.works.cache.failed().await;
            self.works.set_connected(false);
        }
    }

    async fn follow_rbac(&self) {
        if self.options.follow_rbac {
            self.executors.follow_rbac(|| self.resync(|work| work.spec.executor.is_some())).await;
        }
    }

    async fn keep_store(&self) {
        if let Some(store) = &self.store {
            store.run(|| self.resync(|_| true)).await;
        }
    }

    fn resync(&self, concerns: impl Fn(&ManifestWork) -> bool) {
        for work in self.works.all().into_iter().filter(|work| concerns(work)) {
            self.queue.add_with(Key::Work(work.name().into()), Priority::Background);
        }
    }
}

fn differ_only_in_status(old: &ManifestWork, new: &ManifestWork) -> bool {
    let (old, new) = (&old.metadata, &new.metadata);
    (&old.uid, &old.labels, &old.annotations, &old.finalizers, &old.deletion_timestamp)
        == (&new.uid, &new.labels, &new.annotations, &new.finalizers, &new.deletion_timestamp)
}

/// Runs a computation, on another thread if it may be slow enough to hold up other works.
pub(crate) async fn off_thread<T: Send + 'static>(
    is_slow: bool,
    compute: impl FnOnce() -> T + Send + 'static,
) -> T {
    if !is_slow {
        return compute();
    }
    match tokio::task::spawn_blocking(compute).await.map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels it.
        Err(Err(_)) => std::future::pending().await,
    }
}
