//! The loop: it wires the agent's parts together, and turns events into passes.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use towline_runtime::{
    Burst, Cache, Client, Events, Next, Priority, PutOff, Queue, Shutdown, when_woken,
};
use towline_schema::{
    applied::{AppliedManifestWork, annotation::EVICTION_HELD, hub_hash},
    meta::Meta,
    pull::{FreezeOrder, FreezeSignal, PullWork},
    question::{Decision, HeldEviction},
    work::{ManifestWork, wire::FIELD_MANAGER},
};

use crate::{
    apply::{enforce::Enforcer, state::WorkState, work::Applier},
    claims::Claims,
    diagnose::Examiner,
    error::Error,
    hub::{
        order::OrderKeeper,
        report::Reporter,
        signal,
        store::Store,
        works::{Works, delivers, is_only_claimed, revision},
    },
    key::Key,
    metrics::METRICS,
    options::Options,
    remove::{eviction::Evictor, objects::Remover, teardown},
    spoke::{executor::Executors, objects::Objects, originals::HubProbe, records::Records},
};

/// How long a silent hub may keep the agent from starting on its last known works.
const HUB_PATIENCE: Duration = Duration::from_secs(5);

/// When to look again at a work that waits for the rest of a list, or for its freeze order.
const ORDER_PATIENCE: Duration = Duration::from_secs(1);

/// A work agent. It follows the hub and the spoke from the start, and acts once it is run.
#[derive(Clone)]
pub struct WorkAgent(Arc<Controller>);

struct Controller {
    options: Options,
    queue: Queue<Key>,
    works: Arc<Works>,
    records: Arc<Records>,
    store: Option<Arc<Store>>,
    order_keeper: OrderKeeper,
    applier: Applier,
    evictor: Evictor,
    /// A pass takes its work's state out, and puts it back when it ends.
    states: Mutex<HashMap<Key, WorkState>>,
}

impl WorkAgent {
    /// Starts to list and watch. It writes nothing, so a standby replica may do this.
    pub fn new(hub: &Client, spoke: &Client, options: Options) -> Self {
        std::sync::LazyLock::force(&METRICS);
        let (queue, hub_hash) = (Queue::new("works"), hub_hash(hub.server()));
        let works = Arc::new(Works::start(hub, &options.cluster));
        let records = Arc::new(Records::start(spoke, &hub_hash, &options));
        let objects = Arc::new(Objects::new(spoke, options.poll_interval, &queue));
        let claims = Claims::new(&queue);
        let store = options
            .state_dir
            .as_ref()
            .map(|dir| Arc::new(Store::new(dir, &hub_hash, &options.cluster)));
        let remover = Remover {
            works: works.clone(),
            records: records.clone(),
            objects: objects.clone(),
            claims: claims.clone(),
            queue: queue.clone(),
        };
        let evictor = Evictor {
            remover: remover.clone(),
            events: Events::new(spoke, FIELD_MANAGER),
            grace: options.eviction_grace,
            has_brake: options.eviction_brake,
        };
        let newcomers = Burst::default();
        let applier = Applier {
            works: works.clone(),
            records: records.clone(),
            objects,
            enforcer: Enforcer {
                spoke: spoke.clone(),
                claims,
                executors: Executors::new(spoke),
                records: records.clone(),
                queue: queue.clone(),
            },
            remover,
            reporter: Reporter::new(works.clone(), store.clone(), newcomers.clone()),
            newcomers,
            unrecorded: PutOff::default(),
            hub_probe: HubProbe::new(spoke),
            examiner: options.report_pods.then(|| Examiner::new(spoke)),
            max_json_raw: options.max_json_raw,
        };
        let (order_keeper, states) =
            (OrderKeeper::new(works.clone(), store.clone()), Mutex::default());
        Self(Arc::new(Controller {
            options,
            queue,
            works,
            records,
            store,
            order_keeper,
            applier,
            evictor,
            states,
        }))
    }

    /// The cluster's works on the hub, errands included, so that those need no watch of their own.
    pub fn works(&self) -> Cache<ManifestWork> {
        self.0.works.cache.clone()
    }

    /// Watches for the freeze signal, where `hub` is an API server. It writes nothing.
    pub async fn follow_freeze_signal(&self, hub: &Client) -> Infallible {
        signal::follow(hub, &self.0.works).await
    }

    /// The evictions that wait for a person.
    pub async fn held_evictions(&self) -> Vec<HeldEviction> {
        self.0.records.cache.synced().await;
        self.0.records.held_evictions()
    }

    /// Carries out a person's word on held evictions, and returns the UIDs that were still held.
    pub async fn decide(&self, decision: &Decision) -> Result<Vec<String>, towline_runtime::Error> {
        self.0.records.decide(decision).await
    }

    /// Why the agent has nothing to go on yet, if it has not.
    pub fn unready(&self) -> Option<String> {
        let Controller { records, works, .. } = &*self.0;
        let failure = match (records.cache.is_synced(), works.are_known()) {
            (true, true) => return None,
            (false, _) => records.cache.failure(),
            (true, false) => works.cache.failure(),
        };
        Some(failure.map_or_else(|| "still listing works".into(), |error| error.to_string()))
    }

    /// Applies works and reports on them, until shutdown.
    pub async fn run(&self, shutdown: &Shutdown) {
        let (agent, workers) = (&*self.0, self.0.options.workers);
        if shutdown.run_until_cancelled(agent.prepare()).await.is_none() {
            return;
        }
        self.subscribe();
        let passes = agent.queue.run(workers, shutdown, |key| agent.pass(key));
        let background = shutdown.run_until_cancelled(async {
            let Applier { newcomers, unrecorded, .. } = &agent.applier;
            let resume = unrecorded.resume_after(newcomers, |key| agent.queue.add(key));
            tokio::join!(agent.follow_hub(), agent.follow_rbac(), agent.keep_store(), resume)
        });
        let reports = agent.applier.reporter.run(workers, shutdown);
        let orders = agent.order_keeper.run(shutdown);
        tokio::join!(
            when_woken(passes),
            when_woken(reports),
            when_woken(orders),
            when_woken(background)
        );
    }

    fn subscribe(&self) {
        let agent = Arc::downgrade(&self.0);
        self.0.works.cache.subscribe(move |old, new| {
            agent.upgrade().inspect(|agent| agent.work_changed(old, new));
        });
        // A replica that takes over while the hub is away has just replayed what it knew.
        if self.0.works.cache.is_synced() {
            self.0.works.forget_early();
        }
        let agent = Arc::downgrade(&self.0);
        self.0.records.cache.subscribe(move |old, new| {
            agent.upgrade().inspect(|agent| agent.record_changed(old, new));
        });
    }
}

impl Controller {
    /// Learns what every work wants before acting on any, so that none undoes or deletes another's.
    async fn prepare(&self) {
        self.records.synced().await;
        let _ = tokio::time::timeout(HUB_PATIENCE, self.works.cache.first_attempt()).await;
        if let Some(store) = self.store.as_ref().filter(|_| !self.works.are_known()) {
            let mut works = store.load().await;
            works.retain(|work| {
                self.records.is_at_revision(work) || FreezeOrder::is_carried_by(work)
            });
            tracing::warn!("the hub has not answered; enforcing {} last known works", works.len());
            self.works.remember(works);
        }
        let names = self.works.all();
        let mut works: Vec<_> = names.iter().filter_map(|it| self.works.get(it.name())).collect();
        works.retain(|work| !work.is_deleting());
        self.applier.objects.discover(&works).await;
        for work in works {
            let name = work.name().into();
            // A kind that is not discovered yet has no claim, so this is what protects its objects.
            self.works.mark_unread(&name);
            let state = self.applier.first_state(&name, &work);
            self.states.lock().insert(Key::Work(Arc::clone(&name)), state);
            self.queue.add(Key::Work(name));
        }
    }

    async fn pass(&self, key: Key) -> Result<Next, Error> {
        self.applier.unrecorded.forget(&key);
        let mut state = self.states.lock().remove(&key).unwrap_or_default();
        let outcome = Box::pin(self.dispatch(&key, &mut state)).await;
        if !state.is_empty() {
            self.states.lock().insert(key, state);
        }
        outcome
    }

    async fn dispatch(&self, key: &Key, state: &mut WorkState) -> Result<Next, Error> {
        let Key::Work(name) = key else { return self.evictor.pass(key, &mut state.leaving).await };
        let work = self.works.get(name);
        if self.works.is_early(name) || work.as_ref().is_some_and(|it| self.works.awaits_order(it))
        {
            return Ok(Next::After(ORDER_PATIENCE));
        }
        let _underway = work.as_ref().map(|work| self.order_keeper.begin(name, work));
        if let Some(work) = work.as_ref().filter(|work| !work.is_deleting()) {
            return self.applier.pass(name, work, state).await;
        }
        self.works.mark_read(name, work.as_deref());
        state.withdraw_claims(&self.applier.enforcer.claims, name);
        self.applier.reporter.forget(name);
        match work {
            Some(work) => {
                teardown::pass(&self.applier.remover, key, work, &mut state.leaving).await
            }
            None => self.evictor.pass(key, &mut state.leaving).await,
        }
    }

    fn work_changed(&self, old: Option<&ManifestWork>, new: Option<&ManifestWork>) {
        if new.or(old).is_some_and(FreezeOrder::is_carried_by) {
            self.order_changed(&[old, new].map(|work| work.and_then(FreezeOrder::of)));
        }
        if new.and_then(FreezeSignal::of).is_some() {
            signal::announce();
        }
        let [old, new] = [old, new].map(|work| work.filter(|work| delivers(work)));
        let Some(name) = new.or(old).map(|work| Arc::from(work.name())) else { return };
        if old.map(revision) != new.map(revision) {
            self.works.mark_unread(&name);
            if new.or(old).and_then(PullWork::new).is_some() {
                self.works.mark_if_early(&name);
            }
        }
        match old.zip(new) {
            Some((old, new)) if old.generation() != new.generation() => {
                self.queue.add_with(Key::Work(name), Priority::Urgent);
            }
            Some((old, new)) if is_only_claimed(old, new) => {}
            Some((old, new))
                if new.has_metadata_of(old) && self.applier.reporter.recheck(&name) => {}
            _ => self.queue.add(Key::Work(name)),
        }
    }

    fn order_changed(&self, orders: &[Option<FreezeOrder>; 2]) {
        self.order_keeper.review();
        if orders[0] == orders[1] {
            return;
        }
        for work in self.works.all().iter().filter_map(|work| PullWork::new(work)) {
            let [before, now] =
                orders.each_ref().map(|it| it.as_ref().is_some_and(|it| it.stops(work)));
            if before != now {
                // Until its pass, the garbage collector could still take the copy of an armed work.
                let priority =
                    if work.is_armed() { Priority::Urgent } else { Priority::Background };
                self.queue.add_with(Key::Work(work.work().name().into()), priority);
            }
        }
    }

    fn record_changed(&self, old: Option<&AppliedManifestWork>, new: Option<&AppliedManifestWork>) {
        let held = |record: Option<&AppliedManifestWork>| {
            let ours = record.filter(|record| self.records.is_ours(record));
            i64::from(ours.is_some_and(|record| record.annotation(EVICTION_HELD).is_some()))
        };
        METRICS.evictions_held.inc_by(held(new) - held(old));
        let records = [old, new].into_iter().flatten();
        for key in records.filter_map(|record| self.records.key_of(record, &self.works)) {
            self.queue.add(key);
        }
    }

    /// Deletions wait while the hub is away, so each return is a reason for a pass over everything.
    async fn follow_hub(&self) {
        let Self { works, records, .. } = self;
        loop {
            works.cache.current().await;
            works.set_connected(true);
            works.forget_early();
            if let Some(store) = &self.store {
                let order = works.order_on_hub().filter(|work| FreezeOrder::of(work).is_some());
                store.keep_only(
                    works.all().iter().chain(&order).map(|work| work.name().into()).collect(),
                );
            }
            self.resync(|_| true);
            for key in records.cache.all().iter().filter_map(|record| records.key_of(record, works))
            {
                self.queue.add_with(key, Priority::Background);
            }
            works.cache.failed().await;
            works.set_connected(false);
        }
    }

    async fn follow_rbac(&self) {
        if self.options.follow_rbac {
            let on_change = || self.resync(|work| work.spec.executor.is_some());
            self.applier.enforcer.executors.follow_rbac(on_change).await;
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
