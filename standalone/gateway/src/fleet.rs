//! The clusters that have called this replica: their limits, and the queues of their subscriptions.
//!
//! Nothing here waits, so a slow agent holds up no other.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tonic::Status;
use towline_cloudevents::codec::{Occasion, Resync};
use towline_runtime::{RateLimit, Throttle, metrics::register};
use towline_schema::{meta::Meta, pull::FreezeSignal, work::ManifestWork};

use crate::works::Work;

/// A subscription that is further behind is ended, and its agent resyncs.
const MAX_QUEUED: usize = 4096;

static LIMITED: LazyLock<Family<[(&str, &str); 1], Counter>> = LazyLock::new(|| {
    register("gateway_limited", "Calls of agents that were refused at a limit", Family::default())
});

#[derive(Default)]
pub(crate) struct Fleet {
    clusters: Mutex<HashMap<String, Arc<Cluster>>>,
    signal: Mutex<FreezeSignal>,
}

pub(crate) struct Cluster {
    pub(crate) calls: Limit,
    /// Each reads all of the cluster's works.
    pub(crate) resyncs: Limit,
    pub(crate) waiting_resyncs: Seats,
    pub(crate) subscriptions: Seats,
    pub(crate) relayed: Seats,
    queues: Mutex<HashMap<String, mpsc::Sender<Item>>>,
}

/// What a subscription has yet to send.
#[derive(Clone)]
pub(crate) enum Item {
    Work(Work, Occasion),
    /// A work that has changed only in what agents write.
    Echo(Work),
    /// The UID of a work that has gone.
    Missing(String),
    /// The freeze signal has changed.
    Signal,
    Resync(Arc<(Resync, Option<OwnedSemaphorePermit>)>),
}

impl Fleet {
    pub(crate) fn cluster(&self, name: &str) -> Arc<Cluster> {
        Arc::clone(self.clusters.lock().entry(name.into()).or_default())
    }

    pub(crate) fn signal(&self) -> FreezeSignal {
        self.signal.lock().clone()
    }

    /// Tells every subscription.
    pub(crate) fn set_signal(&self, signal: FreezeSignal) {
        *self.signal.lock() = signal;
        let clusters: Vec<_> = self.clusters.lock().values().cloned().collect();
        for cluster in clusters {
            cluster.push(&Item::Signal, None);
        }
    }

    /// Tells a cluster's subscriptions of a change.
    pub(crate) fn announce(&self, old: Option<&ManifestWork>, new: Option<&ManifestWork>) {
        let name = new.or(old).and_then(|work| work.metadata.namespace.as_ref());
        let Some(cluster) = name.and_then(|name| self.clusters.lock().get(name).cloned()) else {
            return;
        };
        // After a restore or a move out of the store, an agent would take every change for one that it has seen.
        if old.zip(new).is_some_and(|(old, new)| version(new) < version(old)) {
            return cluster.queues.lock().clear();
        }
        let same = old.zip(new).filter(|(old, new)| old.uid_str() == new.uid_str());
        if let Some(old) = old.filter(|_| same.is_none()) {
            cluster.push(&Item::Missing(old.uid_str().into()), None);
        }
        let Some(work) = new.cloned().map(Arc::new) else { return };
        let item = match same {
            None => Item::Work(work, Occasion::Created),
            Some((old, new)) if is_news(old, new) => Item::Work(work, Occasion::Updated),
            Some(_) => Item::Echo(work),
        };
        cluster.push(&item, None);
    }
}

pub(crate) fn version(work: &ManifestWork) -> Option<u64> {
    work.metadata.resource_version.as_ref()?.parse().ok()
}

/// Whether more has changed than the status and the agent's finalizer.
fn is_news(old: &ManifestWork, new: &ManifestWork) -> bool {
    let (is_deleting, old, new) = (new.is_deleting(), &old.metadata, &new.metadata);
    (&old.generation, &old.labels, &old.annotations, &old.deletion_timestamp)
        != (&new.generation, &new.labels, &new.annotations, &new.deletion_timestamp)
        || (is_deleting && old.finalizers != new.finalizers)
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            calls: Limit::new("calls", 500, 1000),
            resyncs: Limit::new("resyncs", 1, 20),
            waiting_resyncs: Seats::new("waiting resyncs", 16),
            subscriptions: Seats::new("subscriptions", 8),
            relayed: Seats::new("relayed requests", 64),
            queues: Mutex::default(),
        }
    }
}

impl Cluster {
    pub(crate) fn listen(&self, subscription: &str) -> mpsc::Receiver<Item> {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| !queue.is_closed());
        queues.insert(subscription.into(), sender);
        receiver
    }

    /// Queues an item for all subscriptions, or `only` for one. Returns whether any has taken it.
    pub(crate) fn push(&self, item: &Item, only: Option<&str>) -> bool {
        let mut is_taken = false;
        self.queues.lock().retain(|id, queue| {
            if only.is_some_and(|only| only != id) {
                return true;
            }
            let has_room = queue.try_send(item.clone()).is_ok();
            is_taken |= has_room;
            has_room
        });
        is_taken
    }
}

/// A limit on how often something happens.
pub(crate) struct Limit {
    what: &'static str,
    per_second: u16,
    throttle: Option<Throttle>,
}

impl Limit {
    pub(crate) fn new(what: &'static str, per_second: u16, burst: u32) -> Self {
        let throttle = RateLimit::new(per_second.into(), burst).map(Throttle::new);
        Self { what, per_second, throttle }
    }

    pub(crate) fn admit(&self) -> Result<(), Status> {
        let is_admitted = self.throttle.as_ref().is_none_or(Throttle::try_admit);
        is_admitted.then_some(()).ok_or_else(|| exceeded(self.what, self.per_second, "a second"))
    }
}

/// A limit on how many there are of something.
pub(crate) struct Seats {
    what: &'static str,
    count: u16,
    free: Arc<Semaphore>,
}

impl Seats {
    fn new(what: &'static str, count: u16) -> Self {
        Self { what, count, free: Arc::new(Semaphore::new(count.into())) }
    }

    pub(crate) fn take(&self) -> Result<OwnedSemaphorePermit, Status> {
        let seat = Arc::clone(&self.free).try_acquire_owned();
        seat.map_err(|_| exceeded(self.what, self.count, "at once"))
    }
}

fn exceeded(what: &'static str, limit: u16, unit: &str) -> Status {
    LIMITED.get_or_create(&[("limit", what)]).inc();
    Status::resource_exhausted(format!("the hub's limit on {what} is {limit} {unit}; try later"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn work(mut metadata: Value) -> ManifestWork {
        for (field, usual) in [("namespace", "east"), ("uid", "1"), ("resourceVersion", "5")] {
            metadata.as_object_mut().unwrap().entry(field).or_insert(usual.into());
        }
        serde_json::from_str(&json!({"metadata": metadata, "spec": {}}).to_string()).unwrap()
    }

    #[test]
    fn a_change_is_told_only_to_its_own_cluster() {
        let cases: [(Option<Value>, &[&str]); 7] = [
            (Some(json!({"generation": 2})), &["work"]),
            (Some(json!({"annotations": {"a": "b"}})), &["work"]),
            (Some(json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})), &["work"]),
            (Some(json!({"resourceVersion": "6", "finalizers": ["a"]})), &["echo"]),
            (Some(json!({"uid": "2"})), &["missing", "work"]),
            (None, &["missing"]),
            (Some(json!({"resourceVersion": "4"})), &["ended"]),
        ];
        for (new, expected) in cases {
            let fleet = Fleet::default();
            let [mut east, mut west] = ["east", "west"].map(|it| fleet.cluster(it).listen("a"));
            fleet.announce(Some(&work(json!({}))), new.clone().map(work).as_ref());
            let mut heard: Vec<_> = std::iter::from_fn(|| east.try_recv().ok())
                .map(|item| match item {
                    Item::Missing(_) => "missing",
                    Item::Echo(_) => "echo",
                    _ => "work",
                })
                .collect();
            heard.extend(east.is_closed().then_some("ended"));
            assert_eq!(heard, expected, "{new:?}");
            assert!(west.try_recv().is_err() && !west.is_closed());
        }
    }

    #[test]
    fn a_subscription_that_falls_behind_is_ended_and_holds_up_no_other() {
        let fleet = Fleet::default();
        let [slow, mut quick] = ["slow", "quick"].map(|id| fleet.cluster("east").listen(id));
        for _ in 0..=MAX_QUEUED {
            fleet.announce(None, Some(&work(json!({}))));
            assert!(quick.try_recv().is_ok());
        }
        assert!(slow.is_closed() && !quick.is_closed());
    }

    #[tokio::test]
    async fn a_limit_is_one_clusters_own() {
        let fleet = Fleet::default();
        let seats: Vec<_> = (0..9).map(|_| fleet.cluster("east").subscriptions.take()).collect();
        assert!(seats[7].is_ok());
        assert!(seats[8].as_ref().unwrap_err().message().contains("subscriptions is 8 at once"));
        assert!(fleet.cluster("west").subscriptions.take().is_ok());
        assert!((0..1000).any(|_| fleet.cluster("east").resyncs.admit().is_err()));
        assert!(fleet.cluster("west").resyncs.admit().is_ok());
    }
}
