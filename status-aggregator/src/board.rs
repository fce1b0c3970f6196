//! The standing of every Application, kept current by the caches' events.

mod outage;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Once, Weak},
    time::Duration,
};

use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use tokio::{
    sync::{OnceCell, watch},
    time::timeout,
};
use towline_runtime::{Api, Cache, Client, Index, Scope, TimeSlice};
use towline_schema::{
    argo::{Application, ApplicationSet},
    cluster::{HEARTBEAT_LEASE, ManagedCluster},
    meta::{Meta, ObjectKey},
    mirror::Mirror,
    pull::{self, PullWork, Target},
    work::{ManifestWork, StoreFailure, StoreNote},
};

use crate::{
    HeldDeletion,
    rollout::{Chart, RollingSet},
    standing::{Evidence, Standing, Tenure, is_same_evidence, judge, judge_mirror},
};

/// Judging the clusters of a work store as silent costs two writes for each of their Applications.
const STORE_PATIENCE: Duration = Duration::from_secs(15);

/// The caches that a [`Board`] reads.
#[derive(Clone)]
#[non_exhaustive]
pub struct Sources {
    /// The hub's Applications.
    pub applications: Cache<Application>,
    /// Their works.
    pub works: Cache<ManifestWork>,
    /// The fleet.
    pub clusters: Cache<ManagedCluster>,
    /// The clusters' heartbeats. They only tell when a silent cluster was last seen.
    pub heartbeats: Cache<Lease>,
    /// The sets, if their rollouts are to be told of. No standing depends on them.
    pub sets: Option<Cache<ApplicationSet>>,
    /// The hub's note on its work store, if it has one.
    pub store_note: Option<Cache<ManifestWork>>,
}

impl Sources {
    /// Takes the caches that other controllers share, and starts that of the heartbeats.
    pub fn new(
        client: &Client,
        applications: Cache<Application>,
        works: Cache<ManifestWork>,
        clusters: Cache<ManagedCluster>,
    ) -> Self {
        let in_every_namespace = Scope::object(&ObjectKey::cluster_scoped(HEARTBEAT_LEASE));
        let heartbeats = Cache::start(Api::new(client), in_every_namespace);
        Self { applications, works, clusters, heartbeats, sets: None, store_note: None }
    }

    /// Adds the sets.
    pub fn with_sets(self, sets: Cache<ApplicationSet>) -> Self {
        Self { sets: Some(sets), ..self }
    }
}

type Listener = Box<dyn Fn(Option<&Standing>, Option<&Standing>) + Send>;

/// The standing of every Application that has the pull label and a target, and of every mirror.
/// Clones share it.
#[derive(Clone)]
pub struct Board(Arc<Shared>);

struct Shared {
    sources: Sources,
    works_by_application: Index<ObjectKey, ManifestWork>,
    applications_by_cluster: Index<String, Application>,
    held_works: Index<(), ManifestWork>,
    state: Mutex<State>,
    outage: Mutex<Option<StoreFailure>>,
    changed: watch::Sender<()>,
    following: Once,
    filled: OnceCell<Filling>,
}

#[derive(PartialEq)]
enum Filling {
    Whole,
    WithoutTheWorkStore,
}

#[derive(Default)]
struct State {
    rows: BTreeMap<ObjectKey, Row>,
    members: HashMap<ObjectKey, BTreeSet<ObjectKey>>,
    listeners: Vec<Listener>,
}

struct Row {
    standing: Arc<Standing>,
    tenure: Option<Tenure>,
}

impl Board {
    /// A board that stays empty until someone awaits [`Board::fill`].
    pub fn new(sources: Sources) -> Self {
        let cluster_of = |app: &Application| {
            let target = pull::target(app).map(|target| target.cluster.to_owned());
            target.or_else(|| Some(Mirror::of(app)?.cluster))
        };
        let shared = Arc::new(Shared {
            works_by_application: sources.works.index(application_of),
            applications_by_cluster: sources.applications.index(cluster_of),
            held_works: sources.works.index(|work| HeldDeletion::of(work).map(drop)),
            sources,
            state: Mutex::default(),
            outage: Mutex::default(),
            changed: watch::Sender::new(()),
            following: Once::new(),
            filled: OnceCell::new(),
        });
        Self(shared)
    }

    /// Waits until the caches are full, so that nothing is ever judged from half of one, and
    /// follows them from then on. Any number of callers may wait. If the work store goes on failing, it
    /// begins without that, and [`Board::complete`] must follow.
    pub async fn fill(&self) {
        let follow = async || {
            let sources = self.sources();
            sources.applications.synced().await;
            sources.works.synced_but_for_a_failing_store().await;
            drop(timeout(STORE_PATIENCE, sources.works.synced()).await);
            sources.clusters.synced().await;
            // These caches report their own failures, and the board can do without them.
            drop(sources.heartbeats.first_attempt().await);
            if let Some(note) = &sources.store_note {
                drop(note.first_attempt().await);
            }
            let is_whole = sources.works.is_synced();
            // An earlier caller may have been dropped halfway.
            self.0.following.call_once(|| Shared::follow(&self.0));
            self.0.update_all().await;
            if is_whole { Filling::Whole } else { Filling::WithoutTheWorkStore }
        };
        self.0.filled.get_or_init(follow).await;
    }

    pub(crate) fn is_filled(&self) -> bool {
        self.0.filled.initialized()
    }

    /// The caches behind the board.
    pub fn sources(&self) -> &Sources {
        &self.0.sources
    }

    /// The standing of one Application.
    pub fn get(&self, application: &ObjectKey) -> Option<Arc<Standing>> {
        self.0.state.lock().rows.get(application).map(|row| Arc::clone(&row.standing))
    }

    /// Every standing, by namespace and name.
    pub fn all(&self) -> Vec<Arc<Standing>> {
        self.0.state.lock().rows.values().map(|row| Arc::clone(&row.standing)).collect()
    }

    pub(crate) fn size_of_set(&self, set: &ObjectKey) -> usize {
        self.0.state.lock().members.get(set).map_or(0, BTreeSet::len)
    }

    /// The standings of one set's Applications, by name.
    pub(crate) fn of_set(&self, set: &ObjectKey) -> Vec<Arc<Standing>> {
        let state = self.0.state.lock();
        let rows = state
            .members
            .get(set)
            .into_iter()
            .flatten()
            .filter_map(|member| state.rows.get(member));
        rows.map(|row| Arc::clone(&row.standing)).collect()
    }

    /// Every work that was made from an Application, be it gone or aimed elsewhere by now.
    pub fn works_of(&self, application: &ObjectKey) -> Vec<Arc<ManifestWork>> {
        self.0.works_by_application.get(application)
    }

    /// The deletions that wait for a person, by cluster, then by work.
    pub fn held_deletions(&self) -> Vec<HeldDeletion> {
        self.0.held_works.get(&()).iter().filter_map(|work| HeldDeletion::of(work)).collect()
    }

    /// The sets that are rolled out in steps, with the most urgent first.
    pub(crate) fn rolling_sets(&self, namespace: Option<&str>) -> Vec<RollingSet> {
        let is_in_view = |set: &Arc<ApplicationSet>| {
            namespace.is_none() || set.metadata.namespace.as_deref() == namespace
        };
        let sets = self.sources().sets.iter().flat_map(Cache::all).filter(is_in_view);
        let mut sets: Vec<_> = sets.filter_map(|set| RollingSet::of(&set)).collect();
        sets.sort_unstable_by(|a, b| (a.state(), &a.key).cmp(&(b.state(), &b.key)));
        sets
    }

    pub(crate) fn rolling_set(&self, key: &ObjectKey) -> Option<RollingSet> {
        RollingSet::of(&*self.sources().sets.as_ref()?.get(key)?)
    }

    pub(crate) fn chart(&self, set: &RollingSet) -> Chart {
        set.chart(|application| self.get(application))
    }

    /// As [`Board::subscribe`], for the sets that are rolled out in steps.
    pub(crate) fn subscribe_to_rollouts(
        &self,
        listener: impl Fn(Option<RollingSet>, Option<RollingSet>) + Send + 'static,
    ) {
        if let Some(sets) = &self.sources().sets {
            sets.subscribe(move |old, new| match [old, new].map(|set| RollingSet::of(set?)) {
                [None, None] => {}
                [old, new] => listener(old, new),
            });
        }
    }

    /// Tells that some standing has changed since the receiver last looked.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changed.subscribe()
    }

    /// Calls `listener` with the old and new standing at every change, starting with those that
    /// are already here. It must not call the board.
    pub fn subscribe(
        &self,
        listener: impl Fn(Option<&Standing>, Option<&Standing>) + Send + 'static,
    ) {
        let mut state = self.0.state.lock();
        state.rows.values().for_each(|row| listener(None, Some(&row.standing)));
        state.listeners.push(Box::new(listener));
    }
}

fn application_of(work: &ManifestWork) -> Option<ObjectKey> {
    PullWork::new(work).map(PullWork::application)
}

/// Makes a cache's handler, which must not keep the board, and so its own cache, alive.
fn handler<T>(
    shared: &Arc<Shared>,
    handle: fn(&Shared, Option<&T>, Option<&T>),
) -> impl Fn(Option<&T>, Option<&T>) + Send + use<T> {
    let shared: Weak<Shared> = Arc::downgrade(shared);
    move |old, new| {
        if let Some(shared) = shared.upgrade() {
            handle(&shared, old, new);
        }
    }
}

impl Shared {
    /// What the caches already hold is left to [`Self::update_all`], which judges each once.
    fn follow(shared: &Arc<Self>) {
        let Sources { applications, works, clusters, heartbeats, store_note, .. } = &shared.sources;
        if let Some(note) = store_note {
            *shared.outage.lock() = note.all().iter().find_map(|it| StoreNote::of(it)?.failure);
            note.subscribe_to_changes(handler(shared, |board, _, new| board.note_changed(new)));
        }
        applications.subscribe_to_changes(handler::<Application>(shared, |board, old, new| {
            if old.zip(new).is_none_or(|(old, new)| !is_same_evidence(old, new)) {
                new.or(old).into_iter().for_each(|app| board.update(app.key()));
            }
        }));
        works.subscribe_to_changes(handler(shared, |board, old, new| {
            let (before, now) = (old.and_then(application_of), new.and_then(application_of));
            let left = before.filter(|before| Some(before) != now.as_ref());
            left.into_iter().chain(now).for_each(|application| board.update(application));
        }));
        clusters.subscribe_to_changes(handler::<ManagedCluster>(shared, |board, old, new| {
            let [before, now] = [old, new].map(|cluster| cluster.map(ManagedCluster::availability));
            if let Some(cluster) = new.or(old).filter(|_| before != now) {
                board.update_cluster(cluster.name());
            }
        }));
        // A renewal changes no standing: the cluster's condition follows it, and that does.
        heartbeats.subscribe_to_changes(handler::<Lease>(shared, |board, old, new| {
            if let (None, Some(lease)) = (old, new) {
                board.update_cluster(&lease.key().namespace);
            }
        }));
    }

    async fn update_all(&self) {
        let mut slice = TimeSlice::begin();
        for application in self.sources.applications.all() {
            self.update(application.key());
            slice.yield_if_over().await;
        }
    }

    fn update_cluster(&self, cluster: &str) {
        self.applications_by_cluster.keys(cluster).into_iter().for_each(|key| self.update(key));
    }

    fn update(&self, key: ObjectKey) {
        // Held while reading, so that of two racing events the later evidence wins.
        let mut state = self.state.lock();
        let old = state.rows.remove(&key);
        let new = self.assess(&key, old.as_ref().and_then(|row| row.tenure));
        let [before, now] = [&old, &new].map(|row| row.as_ref().map(|row| &*row.standing));
        if before != now {
            state.refile(&key, before.and_then(Standing::set_key), now.and_then(Standing::set_key));
            state.listeners.iter().for_each(|listener| listener(before, now));
            self.changed.send_replace(());
        }
        state.rows.extend(new.map(|row| (key, row)));
    }

    fn assess(&self, key: &ObjectKey, tenure: Option<Tenure>) -> Option<Row> {
        let application = self.sources.applications.get(key)?;
        let mirror = Mirror::of(&application);
        let target = match &mirror {
            Some(it) => Target { cluster: &it.cluster, namespace: &it.original.namespace },
            None => pull::target(&application)?,
        };
        let works = self.works_by_application.get(key);
        let work = pull::own_work(
            &application,
            target,
            works.iter().filter_map(|work| PullWork::new(work)),
        )
        // An agent stops reporting on a work that is deleted, so its last word may be stale.
        .filter(|work| !work.work().is_deleting() || application.is_deleting());
        let cluster = self.sources.clusters.get(&ObjectKey::cluster_scoped(target.cluster));
        let lease = self.sources.heartbeats.get(&ObjectKey::new(target.cluster, HEARTBEAT_LEASE));
        let (cluster, heartbeat) = (cluster.as_deref(), lease.as_deref());
        let seen = Evidence { application: &application, target, work, cluster, heartbeat };
        let (mut standing, tenure) = match &mirror {
            Some(it) => (judge_mirror(Evidence { work: None, ..seen }, it.original.clone()), None),
            None => judge(seen, tenure),
        };
        if mirror.is_none() {
            self.heed_outage(&mut standing, seen);
        }
        Some(Row { standing: Arc::new(standing), tenure })
    }
}

impl State {
    fn refile(&mut self, application: &ObjectKey, from: Option<ObjectKey>, to: Option<ObjectKey>) {
        if let Some(from) = from
            && let Some(members) = self.members.get_mut(&from)
            && members.remove(application)
            && members.is_empty()
        {
            self.members.remove(&from);
        }
        if let Some(to) = to {
            self.members.entry(to).or_default().insert(application.clone());
        }
    }
}
