//! Keeping large reports from taking the hub's whole thread.
//!
//! Each change of an Application has its set's report built anew, even if nothing is then written.
//! With thousands of entries that takes far longer than the change did.

use tokio::{
    sync::{Mutex, MutexGuard},
    time::{Instant, sleep_until},
};

/// A smaller report is built in about a millisecond, and need not wait behind large ones.
const LARGE: usize = 100;
/// How many times as long as a build took the next one waits.
const REST: u32 = 4;

/// Large reports are built one at a time, in the order in which they asked.
#[derive(Default)]
pub(super) struct Turns {
    next: Mutex<Option<Instant>>,
}

/// Dropped once the report is built.
pub(super) struct Turn<'a> {
    next: MutexGuard<'a, Option<Instant>>,
    began: Instant,
}

impl Turns {
    /// Waits until a report with this many entries may be built.
    pub(super) async fn take(&self, entries: usize) -> Option<Turn<'_>> {
        if entries < LARGE {
            return None;
        }
        let next = self.next.lock().await;
        if let Some(rested) = *next {
            sleep_until(rested).await;
        }
        Some(Turn { next, began: Instant::now() })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.next = Some(Instant::now() + self.began.elapsed() * REST);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn large_reports_take_a_fifth_of_the_time_and_hold_up_no_small_one() {
        let (turns, started) = (Turns::default(), Instant::now());
        let build = async |entries| {
            let _turn = turns.take(entries).await;
            let began = started.elapsed().as_millis();
            sleep(Duration::from_millis(40)).await;
            began
        };
        assert_eq!(join_all([3500, 3500, 2, 3500].map(build)).await, [0, 200, 0, 400]);
    }
}
