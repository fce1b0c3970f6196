//! The loop. Each pass covers one set, which may be gone, and all of its works.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_brake::{Brake, BrakeLimits, count_hold};
use towline_runtime::{Api, Cache, Client, Error, Events, Index, Next, Queue, Scope, Shutdown};
use towline_schema::{
    cluster::{ManagedCluster, PlacementDecision},
    meta::{Meta, ObjectKey},
    placement::Placement,
    pull::HoldReason,
    replica_set::{ManifestWorkReplicaSet, Replica},
    work::ManifestWork,
};

use crate::{
    pass::{Memory, Pass},
    store::Store,
};

const WORKERS: usize = 8;
/// How soon a pass that has lost a race is made again.
const AFTER_A_RACE: Duration = Duration::from_millis(20);

/// What the controller shares with the rest of its hub.
#[derive(Clone)]
pub struct Hub {
    /// The hub's API server.
    pub client: Client,
    /// The hub's own namespace, where the brake's count is saved.
    pub namespace: String,
    /// Every work.
    pub works: Cache<ManifestWork>,
    /// Every cluster.
    pub clusters: Cache<ManagedCluster>,
    /// Every decision.
    pub decisions: Cache<PlacementDecision>,
    /// The most bytes that the manifests of one work may have.
    pub manifest_limit: usize,
    /// The limits on deletions.
    pub brake: BrakeLimits,
}

/// Serves replica sets until shutdown. It begins once the hub has their kind, and may list it.
pub async fn run(hub: Hub, shutdown: &Shutdown) {
    if let Some(controller) = shutdown.run_until_cancelled(Controller::start(hub)).await {
        controller.queue.run(WORKERS, shutdown, |key| controller.reconcile(key)).await;
    }
}

pub(crate) struct Controller {
    pub(crate) hub: Hub,
    pub(crate) sets: Cache<ManifestWorkReplicaSet>,
    pub(crate) placements: Cache<Placement>,
    /// By placement.
    pub(crate) decisions: Index<ObjectKey, PlacementDecision>,
    /// By set.
    pub(crate) works: Index<ObjectKey, ManifestWork>,
    /// By the namespace of their sets, the works that the brake holds and nobody has decided on.
    pub(crate) braked: Index<String, ManifestWork>,
    /// The clusters that are unreachable or have been removed. A decision lists a removed one for a
    /// moment longer, and a new work would bring back what `cluster remove` has just deleted.
    pub(crate) silent: Arc<Mutex<HashSet<String>>>,
    pub(crate) brake: Arc<Mutex<Brake>>,
    pub(crate) brake_store: towline_brake::Store,
    pub(crate) store: Store,
    pub(crate) events: Events,
    pub(crate) queue: Queue<ObjectKey>,
    /// By key and UID. A pass takes its set's out, and puts it back.
    memories: Mutex<HashMap<ObjectKey, (String, Memory)>>,
}

impl Controller {
    async fn start(hub: Hub) -> Self {
        let client = &hub.client;
        let sets = Cache::start(Api::new(client), Scope::all());
        sets.synced().await;
        let placements = Cache::start(Api::new(client), Scope::all());
        tokio::join!(
            placements.synced(),
            hub.works.synced(),
            hub.clusters.synced(),
            hub.decisions.synced()
        );

        let brake_store = towline_brake::Store::of_replica_sets(client, &hub.namespace);
        let (counted, works) = (brake_store.load().await, hub.works.clone());
        let controller = works.together(|| {
            let controller = Self::new(hub, sets, placements, brake_store);
            controller.follow();
            controller
        });
        let own = controller.works.terms().into_iter().flat_map(|set| controller.works.each(&set));
        let existing: HashSet<_> = own.map(|work| work.uid_str().to_owned()).collect();
        controller.brake.lock().restore(counted, |work| existing.contains(work));
        controller
    }

    fn new(
        hub: Hub,
        sets: Cache<ManifestWorkReplicaSet>,
        placements: Cache<Placement>,
        brake_store: towline_brake::Store,
    ) -> Self {
        Self {
            sets,
            placements,
            decisions: hub.decisions.index(PlacementDecision::placement),
            works: hub.works.index(set_of),
            braked: hub.works.index(|work| {
                let set = set_of(work).filter(|_| undecided_hold(work) == Some(HoldReason::Brake));
                set.map(|set| set.namespace)
            }),
            silent: Arc::default(),
            brake: Arc::new(Mutex::new(Brake::new(hub.brake, (Instant::now(), Timestamp::now())))),
            brake_store,
            store: Store::new(&hub.client),
            events: Events::new(&hub.client, "towline-hub"),
            queue: Queue::new("replica-sets"),
            memories: Mutex::default(),
            hub,
        }
    }

    fn follow(&self) {
        let queue = self.queue.clone();
        self.sets.subscribe(move |old, new| {
            let intent = |set: &ManifestWorkReplicaSet| {
                let metadata = set.metadata.clone();
                (
                    metadata.uid,
                    metadata.generation,
                    metadata.labels,
                    metadata.annotations,
                    metadata.finalizers,
                )
            };
            if let Some(set) = new.or(old).filter(|_| old.map(intent) != new.map(intent)) {
                queue.add(set.key());
            }
        });
        let (queue, brake) = (self.queue.clone(), Arc::clone(&self.brake));
        self.hub.works.subscribe(move |old, new| {
            if let Some(gone) = old.filter(|old| new.map(Meta::uid_str) != Some(old.uid_str())) {
                brake.lock().finish(gone.uid_str());
            }
            count_hold(old.and_then(undecided_hold), new.and_then(undecided_hold));
            old.into_iter().chain(new).filter_map(set_of).for_each(|set| queue.add(set));
        });

        // A set is filed under each of its placements, and with all others under `None`.
        let users =
            self.sets.index(|set| set.placements().map(Some).chain([None]).collect::<Vec<_>>());
        let queue = self.queue.clone();
        let wake = move |placement: Option<ObjectKey>| {
            users.keys(&placement).into_iter().for_each(|set| queue.add(set));
        };
        let (of_placement, of_decision) = (wake.clone(), wake.clone());
        self.placements.subscribe(move |old, new| of_placement(new.or(old).map(Meta::key)));
        self.hub.decisions.subscribe(move |old, new| {
            let placements = old.into_iter().chain(new).filter_map(PlacementDecision::placement);
            placements.map(Some).for_each(&of_decision);
        });
        let silent = Arc::clone(&self.silent);
        self.hub.clusters.subscribe(move |old, new| {
            let is_news = match (old, new) {
                (_, Some(it)) if it.is_reachable() => silent.lock().remove(it.name()),
                _ => new.or(old).is_some_and(|it| silent.lock().insert(it.name().into())),
            };
            if is_news {
                wake(None);
            }
        });
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let known = self.memories.lock().remove(&key);
        let outcome = match self.sets.get(&key) {
            None => self.clear_away(&key).await,
            Some(set) => {
                let uid = set.uid_str().to_owned();
                let mut memory = known.filter(|it| it.0 == uid).map(|it| it.1).unwrap_or_default();
                let outcome = Box::pin(Pass::new(self, set, &mut memory).run()).await;
                self.memories.lock().insert(key, (uid, memory));
                outcome
            }
        };
        match outcome {
            Err(error) if error.is_conflict() && !error.blocks_creation() => {
                Ok(Next::After(AFTER_A_RACE))
            }
            outcome => Ok(outcome?.map_or(Next::Idle, Next::After)),
        }
    }
}

fn set_of(work: &ManifestWork) -> Option<ObjectKey> {
    Replica::new(work).map(Replica::set)
}

fn undecided_hold(work: &ManifestWork) -> Option<HoldReason> {
    Replica::new(work)?.hold().filter(|hold| !hold.approved).map(|hold| hold.reason)
}
