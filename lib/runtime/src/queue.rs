//! The work queue: keys that need a pass, and the workers that give them one.

mod schedule;
#[cfg(test)]
mod tests;

use std::{fmt::Display, hash::Hash, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use self::schedule::{Schedule, Turn};
use crate::{Error, Failure, Shutdown, TimeSlice, metrics::QueueMetrics, when_woken};

/// How long passes under way may take to finish once shutdown begins.
const DRAIN: Duration = Duration::from_secs(5);

/// When every worker is taken and no pass has ended for this long, they are all waiting for some
/// server. They then give up their workers, so that other keys get their turn.
const STALL: Duration = Duration::from_millis(200);
/// Passes that end within this time were merely slow, as no server's timeout is so short.
const MERELY_SLOW: Duration = Duration::from_secs(5);
/// Takes the place of [`STALL`] after such a pass. More passes would only slow a busy server further.
const STALL_OF_A_SLOW_SERVER: Duration = Duration::from_millis(800);
/// How many passes may wait without a worker. Each holds a connection and some memory.
const MOST_STALLED: usize = 1000;

/// Which waiting keys go first. Lower ones still get every eighth turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Someone just edited the object, and is waiting.
    Urgent,
    /// Most events, new objects included.
    Normal,
    /// A resync, or the fan-out of one event to many keys.
    Background,
}

/// What a successful pass asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing, until the key is added again.
    Idle,
    /// Another pass after this long, at the latest.
    After(Duration),
}

/// Keys that need a pass. A key waits once however often it is added, never runs twice at a
/// time, and runs again if it was added while running. Clones share one queue.
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    name: &'static str,
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
    metrics: QueueMetrics,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K: Clone + Eq + Hash + Display> Queue<K> {
    /// An empty queue. The name labels its logs and metrics.
    pub fn new(name: &'static str) -> Self {
        let (schedule, metrics) = (Mutex::new(Schedule::default()), QueueMetrics::new(name));
        Self(Arc::new(Shared { name, schedule, changed: Notify::new(), metrics }))
    }

    /// Asks for a pass at [`Priority::Normal`], cutting short any backoff.
    pub fn add(&self, key: K) {
        self.add_with(key, Priority::Normal);
    }

    /// Asks for a pass. A waiting key can move up, never down.
    pub fn add_with(&self, key: K, priority: Priority) {
        self.change(|schedule| schedule.add(key, priority));
    }

    /// Asks for a pass after a delay. Of two delays for one key, the earlier stands.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.change(|schedule| schedule.add_after(key, delay));
    }

    /// Called from the pass over `key`: lets the keys that are waiting have their turn, and then
    /// goes on. In a burst, every pass then does its urgent part before any does the rest.
    pub async fn give_way(&self, key: K) {
        if let Some(resumed) = self.change(|schedule| schedule.give_way(key)) {
            drop(resumed.await);
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut Schedule<K>) -> R) -> R {
        let mut schedule = self.0.schedule.lock();
        let result = change(&mut schedule);
        self.0.metrics.set_depth(schedule.waiting());
        self.0.changed.notify_one();
        result
    }

    /// Runs `reconcile` on keys until shutdown, `workers` at a time. Passes that are stuck do not
    /// count toward that. A key whose pass fails or panics is retried with a backoff of its own.
    ///
    /// All passes run in the caller's task, so nothing happens between two of a pass's awaits.
    pub async fn run<F, E>(&self, workers: usize, shutdown: &Shutdown, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = Result<Next, E>>,
        E: Failure,
    {
        let mut running = FuturesUnordered::new();
        let (workers, mut stall) = (workers.max(1), STALL);
        let (mut slice, mut stopping) =
            (TimeSlice::begin(), pin!(when_woken(shutdown.cancelled())));
        loop {
            let is_full = self.0.schedule.lock().working() >= workers;
            tokio::select! {
                biased;
                () = &mut stopping => break,
                Some(took) = running.next() => {
                    if (STALL..MERELY_SLOW).contains(&took) {
                        stall = STALL_OF_A_SLOW_SERVER;
                    }
                }
                turn = self.next_turn(workers) => {
                    if let Turn::Start(key) = turn {
                        running.push(self.pass(key.clone(), reconcile(key)));
                    }
                }
                () = tokio::time::sleep(stall), if is_full && running.len() <= MOST_STALLED => {
                    self.0.schedule.lock().free_workers();
                    stall = STALL;
                }
            }
            self.0.metrics.set_running(running.len());
            // Passes that never wait would otherwise keep the watches from running.
            slice.yield_if_over().await;
        }
        self.0.schedule.lock().stop();
        if tokio::time::timeout(DRAIN, running.count()).await.is_err() {
            tracing::warn!(queue = self.0.name, "stopping with passes still under way");
        }
    }

    async fn next_turn(&self, workers: usize) -> Turn<K> {
        loop {
            let due = {
                let mut schedule = self.0.schedule.lock();
                let has_worker = schedule.working() < workers;
                if has_worker && let Some(turn) = schedule.next_turn() {
                    self.0.metrics.set_depth(schedule.waiting());
                    return turn;
                }
                schedule.next_due().filter(|_| has_worker)
            };
            match due {
                Some(due) => drop(tokio::time::timeout_at(due, self.0.changed.notified()).await),
                None => self.0.changed.notified().await,
            }
        }
    }

    /// Returns how long it took.
    async fn pass<E: Failure>(
        &self,
        key: K,
        reconcile: impl Future<Output = Result<Next, E>>,
    ) -> Duration {
        let started = Instant::now();
        let outcome = AssertUnwindSafe(reconcile).catch_unwind().await;
        self.0.metrics.observe_pass(matches!(outcome, Ok(Ok(_))), started.elapsed());
        let queue = self.0.name;
        match outcome {
            Ok(Ok(next)) => self.change(|schedule| schedule.succeed(key, next)),
            Ok(Err(failure)) => {
                let request = failure.request_error();
                let at_least = request.and_then(Error::retry_after).unwrap_or_default();
                let failures = self.change(|schedule| schedule.fail(key.clone(), at_least));
                // Losing a race is routine, and a lasting failure need not fill the log.
                let routine = request.is_some_and(Error::is_conflict) && failures < 8;
                if !routine && failures.is_power_of_two() {
                    tracing::warn!(queue, %key, failures, "{failure}; retrying");
                } else {
                    tracing::debug!(queue, %key, failures, "{failure}; retrying");
                }
            }
            Err(_) => {
                tracing::error!(queue, %key, "a pass panicked, which is a bug in towline; retrying");
                self.change(|schedule| schedule.fail(key, Duration::from_secs(1)));
            }
        }
        started.elapsed()
    }
}
