//! Which key runs next: the queue's state, with no waiting in it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
    time::Duration,
};

use backon::ExponentialBackoff;
use tokio::{sync::oneshot, time::Instant};

use super::{Next, Priority};
use crate::watch::backoff;

pub(super) const FIRST_RETRY: Duration = Duration::from_millis(10);
pub(super) const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// One turn in this many goes to the key that has waited longest, so that none starves.
pub(super) const FAIR_TURN: u64 = 8;
/// Keeps the clock's arithmetic in range whatever delay is asked for.
const LONGEST_DELAY: Duration = Duration::from_hours(24 * 365);
/// How many passes may give way at a time. Each keeps all that it has read in memory.
const MOST_GIVING_WAY: usize = 256;

/// A place in line: by priority, then by arrival.
type Place = (Priority, u64);
type Timer = (Instant, u64);

pub(super) struct Schedule<K> {
    /// Holds a key only while there is something to remember about it.
    keys: HashMap<K, State>,
    line: BTreeMap<Place, K>,
    /// The keys whose passes hold a worker.
    working: HashSet<K>,
    /// The passes that have given way, and are in line to go on. Dropping a sender lets one go on.
    giving_way: HashMap<K, oneshot::Sender<()>>,
    is_stopping: bool,
    timers: BTreeMap<Timer, K>,
    arrivals: u64,
    turns: u64,
}

/// What a free worker does next.
pub(super) enum Turn<K> {
    Start(K),
    /// A pass that gave way has been told to go on.
    Resumed,
}

#[derive(Default)]
struct State {
    phase: Phase,
    timer: Option<Timer>,
    failures: u32,
    delays: Option<Box<ExponentialBackoff>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    Waiting(Place),
    Running {
        again: Option<Priority>,
    },
}

impl<K> Default for Schedule<K> {
    fn default() -> Self {
        Self {
            keys: HashMap::new(),
            line: BTreeMap::new(),
            working: HashSet::new(),
            giving_way: HashMap::new(),
            is_stopping: false,
            timers: BTreeMap::new(),
            arrivals: 0,
            turns: 0,
        }
    }
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    pub(super) fn waiting(&self) -> usize {
        self.line.len() - self.giving_way.len()
    }

    pub(super) fn working(&self) -> usize {
        self.working.len()
    }

    /// Takes the workers from all passes under way.
    pub(super) fn free_workers(&mut self) {
        self.working.clear();
    }

    /// Puts a running key at the end of the line, unless no other key is waiting.
    pub(super) fn give_way(&mut self, key: K) -> Option<oneshot::Receiver<()>> {
        if self.waiting() == 0 || self.giving_way.len() == MOST_GIVING_WAY || self.is_stopping {
            return None;
        }
        let (sender, resumed) = oneshot::channel();
        self.arrivals += 1;
        self.working.remove(&key);
        self.line.insert((Priority::Normal, self.arrivals), key.clone());
        self.giving_way.insert(key, sender);
        Some(resumed)
    }

    /// Lets every pass under way go on to its end.
    pub(super) fn stop(&mut self) {
        self.is_stopping = true;
        self.giving_way.clear();
    }

    #[cfg(test)]
    pub(super) fn remembered(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.timers.keys().next().map(|(due, _)| *due)
    }

    pub(super) fn add(&mut self, key: K, priority: Priority) {
        let state = self.keys.entry(key.clone()).or_default();
        let place = match &mut state.phase {
            Phase::Running { again } => {
                *again = Some(again.map_or(priority, |earlier| earlier.min(priority)));
                return;
            }
            Phase::Waiting(place) => {
                self.line.remove(place);
                (place.0.min(priority), place.1)
            }
            Phase::Idle => {
                self.arrivals += 1;
                (priority, self.arrivals)
            }
        };
        state.phase = Phase::Waiting(place);
        self.line.insert(place, key);
    }

    pub(super) fn add_after(&mut self, key: K, delay: Duration) {
        self.arrivals += 1;
        let timer = (Instant::now() + delay.min(LONGEST_DELAY), self.arrivals);
        let state = self.keys.entry(key.clone()).or_default();
        if state.timer.is_some_and(|earlier| earlier <= timer) {
            return;
        }
        if let Some(later) = state.timer.replace(timer) {
            self.timers.remove(&later);
        }
        self.timers.insert(timer, key);
    }

    pub(super) fn next_turn(&mut self) -> Option<Turn<K>> {
        self.fire_timers();
        let first_of = |priority| self.line.range((priority, 0)..).next().map(|(place, _)| *place);
        let place = if (self.turns + 1).is_multiple_of(FAIR_TURN) {
            let heads = [Priority::Urgent, Priority::Normal, Priority::Background].map(first_of);
            heads.into_iter().flatten().min_by_key(|(_, arrival)| *arrival)
        } else {
            first_of(Priority::Urgent)
        };
        let key = self.line.remove(&place?)?;
        self.turns += 1;
        self.working.insert(key.clone());
        if self.giving_way.remove(&key).is_some() {
            return Some(Turn::Resumed);
        }
        self.keys.entry(key.clone()).or_default().phase = Phase::Running { again: None };
        Some(Turn::Start(key))
    }

    fn fire_timers(&mut self) {
        let now = Instant::now();
        while let Some(first) = self.timers.first_entry().filter(|first| first.key().0 <= now) {
            let key = first.remove();
            self.keys.entry(key.clone()).or_default().timer = None;
            self.add(key, Priority::Normal);
        }
    }

    pub(super) fn succeed(&mut self, key: K, next: Next) {
        let state = self.keys.entry(key.clone()).or_default();
        (state.failures, state.delays) = (0, None);
        if let Next::After(delay) = next {
            self.add_after(key.clone(), delay);
        }
        self.finish(key);
    }

    /// Returns how many times in a row the key has failed.
    pub(super) fn fail(&mut self, key: K, at_least: Duration) -> u32 {
        let state = self.keys.entry(key.clone()).or_default();
        state.failures = state.failures.saturating_add(1);
        let failures = state.failures;
        let delays =
            state.delays.get_or_insert_with(|| Box::new(backoff(FIRST_RETRY, LONGEST_RETRY)));
        let delay = delays.next().unwrap_or(LONGEST_RETRY).max(at_least);
        self.add_after(key.clone(), delay);
        self.finish(key);
        failures
    }

    fn finish(&mut self, key: K) {
        self.working.remove(&key);
        let Some(state) = self.keys.get_mut(&key) else { return };
        match std::mem::take(&mut state.phase) {
            Phase::Running { again: Some(priority) } => self.add(key, priority),
            _ if state.timer.is_none() => drop(self.keys.remove(&key)),
            _ => {}
        }
    }
}
