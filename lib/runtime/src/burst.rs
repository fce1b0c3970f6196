//! Letting a burst of urgent work go ahead of the passes that can wait for its end.

use std::{collections::HashSet, hash::Hash, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::Next;

/// A burst has at least this many events, none further apart than [`LULL`].
const LEAST: u32 = 20;
const LULL: Duration = Duration::from_secs(1);

/// Knows whether events are coming thick and fast. Clones share one count.
///
/// A queue's depth would not tell: a busy API server holds the backlog in its watches.
#[derive(Clone, Default)]
pub struct Burst {
    /// When the last event was, and how many have come with no lull.
    events: Arc<Mutex<Option<(Instant, u32)>>>,
}

impl Burst {
    /// Counts an event.
    pub fn count(&self) {
        let mut events = self.events.lock();
        let earlier = events.filter(|(at, _)| at.elapsed() < LULL).map_or(0, |(_, count)| count);
        *events = Some((Instant::now(), earlier.saturating_add(1)));
    }

    /// Whether there is one now.
    pub fn is_on(&self) -> bool {
        self.end().is_some()
    }

    /// When it ends unless more comes.
    fn end(&self) -> Option<Instant> {
        let (last, count) = (*self.events.lock())?;
        Some(last + LULL).filter(|end| count >= LEAST && Instant::now() < *end)
    }
}

/// The keys of one queue that wait for the end of a [`Burst`].
pub struct PutOff<K> {
    keys: Mutex<HashSet<K>>,
    has_keys: Notify,
}

impl<K> Default for PutOff<K> {
    fn default() -> Self {
        Self { keys: Mutex::default(), has_keys: Notify::new() }
    }
}

impl<K: Eq + Hash> PutOff<K> {
    /// Ends a pass, and has the next wait for the end of the burst, but no longer than `patience`.
    pub fn add(&self, key: K, patience: Duration) -> Next {
        self.keys.lock().insert(key);
        self.has_keys.notify_one();
        Next::After(patience)
    }

    /// For a key that has its pass, so that a long burst does not gather those that no longer wait.
    pub fn forget(&self, key: &K) {
        self.keys.lock().remove(key);
    }

    /// Hands the keys to `resume` after each burst. It never returns.
    pub async fn resume_after(&self, burst: &Burst, resume: impl Fn(K)) {
        loop {
            self.has_keys.notified().await;
            while let Some(end) = burst.end() {
                sleep_until(end).await;
            }
            let keys = mem::take(&mut *self.keys.lock());
            keys.into_iter().for_each(&resume);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_many_events_with_no_lull() {
        let cases = [
            (LEAST - 1, Duration::ZERO, false),
            (LEAST, Duration::ZERO, true),
            (LEAST, LULL / 2, true),
            (LEAST * 2, LULL, false),
        ];
        for (events, gap, expected) in cases {
            let burst = Burst::default();
            for _ in 0..events {
                sleep(gap).await;
                burst.count();
            }
            assert_eq!(burst.is_on(), expected, "{events} events, {gap:?} apart");
            sleep(LULL).await;
            assert!(!burst.is_on());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn what_still_waits_is_resumed_once_after_the_lull() {
        let (burst, started, resumed) = (Burst::default(), Instant::now(), Mutex::new(Vec::new()));
        let (put_off, patience) = (PutOff::default(), LULL * 5);
        let events = async {
            for _ in 0..3 {
                (0..LEAST).for_each(|_| burst.count());
                for key in ["waits", "gives up"] {
                    assert_eq!(put_off.add(key, patience), Next::After(patience));
                }
                sleep(LULL / 2).await;
            }
            put_off.forget(&"gives up");
            sleep(LULL * 9).await;
        };
        tokio::select! {
            () = events => {}
            () = put_off.resume_after(&burst, |key| resumed.lock().push((key, started.elapsed()))) => {}
        }
        assert_eq!(*resumed.lock(), [("waits", LULL * 2)]);
    }
}
