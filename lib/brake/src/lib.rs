//! The deletion brake: deletions settle, and too many at once are all held.
//!
//! It counts in memory, and the count is saved to a [`Store`] before a deletion goes ahead. What it
//! has held is recorded on the works. So a new leader finds it as the last one left it.

mod metric;
mod store;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use jiff::Timestamp;
pub use metric::count_hold;
use serde::{Deserialize, Serialize};
pub use store::Store;
use tokio::time::Instant;
use towline_schema::meta::ObjectKey;

/// A steady trickle of deletions delays each by no more than this many settling times.
const LONGEST_SETTLING: u32 = 5;
/// How many deletions are saved at most. With the longest names, they nearly fill a ConfigMap's 1 MiB.
const MOST_SAVED: usize = 2000;

/// The limits on deletions among the Applications, or the replica sets, of one hub namespace.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BrakeLimits {
    /// How long deletions wait to see whether more follow.
    pub settle: Duration,
    /// How many may happen within the window.
    pub limit: usize,
    /// How long a deletion counts.
    pub window: Duration,
}

impl Default for BrakeLimits {
    fn default() -> Self {
        Self { settle: Duration::from_secs(2), limit: 10, window: Duration::from_mins(5) }
    }
}

/// What the brake says to a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    /// It must wait this long, to see whether more follow.
    Settling(Duration),
    /// It may go ahead.
    Go,
    /// It is one of too many.
    Hold,
}

/// One deletion within the window, as it is saved.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Counted {
    at: Timestamp,
    namespace: String,
    /// The Application or the replica set that wanted its work.
    application: String,
    /// The UID of its work.
    work: String,
}

/// Deletions are named by the UID of their work.
pub struct Brake {
    limits: BrakeLimits,
    /// One moment by both clocks. The brake runs on the steady one, and saves times of day.
    origin: (Instant, Timestamp),
    /// When each deletion was first wanted, for as long as its work exists.
    wanted: HashMap<String, Instant>,
    /// By namespace, the deletions within the window, each with its Application.
    recent: HashMap<String, BTreeMap<(Instant, String), ObjectKey>>,
}

impl Brake {
    /// One that has counted nothing. `origin` is the present moment, by both clocks.
    pub fn new(limits: BrakeLimits, origin: (Instant, Timestamp)) -> Self {
        Self { limits, origin, wanted: HashMap::new(), recent: HashMap::new() }
    }

    /// The deletions that a successor needs to know of, the newest first.
    pub fn snapshot(&self, now: Instant) -> Vec<Counted> {
        let (start, start_time) = self.origin;
        let time_of = |at: Instant| {
            let time = start_time.checked_add(at.saturating_duration_since(start)).ok()?;
            time.checked_sub(start.saturating_duration_since(at)).ok()
        };
        // Beyond the one too many, a namespace's older deletions change no clearance.
        let enough = self.limits.limit.saturating_add(1);
        let newest = self.recent.values().flat_map(|recent| recent.iter().rev().take(enough));
        let mut counted: Vec<_> = newest
            .filter(|((at, _), _)| now - *at <= self.limits.window)
            .filter_map(|((at, work), app)| {
                let ObjectKey { namespace, name: application } = app.clone();
                Some(Counted { at: time_of(*at)?, namespace, application, work: work.clone() })
            })
            .collect();
        counted.sort_by(|a, b| b.cmp(a));
        counted.truncate(MOST_SAVED);
        counted
    }

    /// Takes over a predecessor's count. A work that still `exists` is not counted a second time.
    pub fn restore(&mut self, counted: Vec<Counted>, exists: impl Fn(&str) -> bool) {
        let (start, start_time) = self.origin;
        for Counted { at, namespace, application, work } in counted {
            // A time in the future comes from a clock that runs ahead of ours, and means "just now".
            let age = start_time.duration_since(at).try_into().unwrap_or_default();
            let Some(at) = start.checked_sub(age).filter(|_| age <= self.limits.window) else {
                continue;
            };
            if exists(&work) {
                self.wanted.insert(work.clone(), at);
            }
            let app = ObjectKey::new(&namespace, application);
            self.recent.entry(namespace).or_default().insert((at, work), app);
        }
    }

    /// What it says to the deletion of a work, for something in this hub namespace.
    pub fn clearance(&mut self, namespace: &str, work: &str, now: Instant) -> Clearance {
        self.expire(namespace, now);
        let recent = self.recent.get(namespace);
        let since = self.wanted.get(work);
        if recent.map_or(0, BTreeMap::len) + usize::from(since.is_none()) > self.limits.limit {
            return Clearance::Hold;
        }
        let settle = self.limits.settle;
        let Some(&since) = since else { return Clearance::Settling(settle) };
        let newest = recent.and_then(BTreeMap::last_key_value).map_or(since, |((at, _), _)| *at);
        let until_quiet = settle.saturating_sub(now - newest);
        let at_most = settle.saturating_mul(LONGEST_SETTLING).saturating_sub(now - since);
        match until_quiet.min(at_most) {
            Duration::ZERO => Clearance::Go,
            wait => Clearance::Settling(wait),
        }
    }

    /// Counts a deletion, once. If it is the one too many, returns the Applications to look at again.
    pub fn count(&mut self, app: &ObjectKey, work: &str, now: Instant) -> Vec<ObjectKey> {
        if self.wanted.contains_key(work) {
            return Vec::new();
        }
        self.expire(&app.namespace, now);
        self.wanted.insert(work.into(), now);
        let recent = self.recent.entry(app.namespace.clone()).or_default();
        recent.insert((now, work.into()), app.clone());
        let trips = recent.len() - 1 == self.limits.limit;
        if trips { recent.values().cloned().collect() } else { Vec::new() }
    }

    /// The work is wanted again, so its deletion never counted. Returns whether it had.
    pub fn cancel(&mut self, namespace: &str, work: &str) -> bool {
        let Some((work, since)) = self.wanted.remove_entry(work) else { return false };
        self.recent.get_mut(namespace).and_then(|recent| recent.remove(&(since, work))).is_some()
    }

    /// The work is gone. Its deletion counts until the window has passed.
    pub fn finish(&mut self, work: &str) {
        self.wanted.remove(work);
    }

    fn expire(&mut self, namespace: &str, now: Instant) {
        let Some(recent) = self.recent.get_mut(namespace) else { return };
        while recent.first_key_value().is_some_and(|((at, _), _)| now - *at > self.limits.window) {
            recent.pop_first();
        }
        if recent.is_empty() {
            self.recent.remove(namespace);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Clearance::*, *};

    const SECOND: Duration = Duration::from_secs(1);

    /// A brake that has counted a deletion in `team` at each of these seconds, named by position.
    fn after(
        limit: usize,
        seconds: impl IntoIterator<Item = u32>,
    ) -> (Brake, impl Fn(u32) -> Instant) {
        let start = Instant::now();
        let at = move |second| start + SECOND * second;
        let limits = BrakeLimits { limit, ..BrakeLimits::default() };
        let mut brake = Brake::new(limits, (start, Timestamp::UNIX_EPOCH));
        for (n, second) in seconds.into_iter().enumerate() {
            brake.count(&ObjectKey::new("team", "app"), &n.to_string(), at(second));
        }
        (brake, at)
    }

    #[test]
    fn a_deletion_waits_until_its_namespace_is_quiet_but_not_forever() {
        let (mut brake, at) = after(10, [0, 1]);
        assert_eq!(brake.clearance("team", "0", at(2)), Settling(SECOND));
        assert_eq!(brake.clearance("team", "0", at(3)), Go);
        assert_eq!(brake.clearance("team", "new", at(3)), Settling(2 * SECOND));

        let (mut brake, at) = after(100, 0..=10);
        assert_eq!(brake.clearance("team", "0", at(10)), Go);
    }

    #[test]
    fn the_eleventh_holds_all_of_its_namespace_and_no_other() {
        let (mut brake, at) = after(10, [0; 10]);
        assert_eq!(brake.clearance("team", "0", at(2)), Go);
        assert_eq!(brake.clearance("team", "eleventh", at(2)), Hold);
        assert_eq!(brake.count(&ObjectKey::new("team", "app"), "eleventh", at(2)).len(), 11);
        assert_eq!(brake.clearance("team", "0", at(2)), Hold);
        assert_eq!(brake.clearance("other", "new", at(2)), Settling(2 * SECOND));
    }

    #[test]
    fn a_successor_counts_on_from_what_was_saved() {
        let (brake, at) = after(2, [0, 100]);
        let settling = Settling(2 * SECOND);
        // The successor's time of day, the work that it is asked about, and its clearance.
        let cases =
            [(200, "new", Hold), (200, "1", Go), (301, "new", settling), (-5000, "new", Hold)];
        for (second, work, expected) in cases {
            let origin = (at(1000), Timestamp::from_second(second).unwrap());
            let mut successor = Brake::new(brake.limits, origin);
            successor.restore(brake.snapshot(at(100)), |work| work == "1");
            assert_eq!(successor.clearance("team", work, at(1000)), expected, "{work} at {second}");
        }
    }

    #[test]
    fn only_what_can_still_matter_is_saved() {
        let (brake, at) = after(2, [0, 1, 2, 3, 4]);
        let saved =
            |now| brake.snapshot(at(now)).into_iter().map(|one| one.work).collect::<String>();
        assert_eq!([4, 303, 400].map(saved), ["432", "43", ""]);
    }

    #[test]
    fn finished_deletions_count_for_the_window_and_cancelled_ones_do_not() {
        let (mut brake, at) = after(1, [0]);
        brake.finish("0");
        assert_eq!(brake.clearance("team", "new", at(300)), Hold);
        assert_eq!(brake.clearance("team", "new", at(301)), Settling(2 * SECOND));

        let (mut brake, at) = after(1, [0]);
        brake.cancel("team", "0");
        assert_eq!(brake.clearance("team", "new", at(1)), Settling(2 * SECOND));
    }
}
