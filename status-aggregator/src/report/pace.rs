//! Spacing the writes of one report, so that a burst does not cost a rewrite for each cluster.

use std::time::Duration;

use tokio::time::Instant;

/// A rewrite costs the API server in proportion to the report's size.
const PER_ENTRY: Duration = Duration::from_millis(2);
/// The largest reports take the API server about a second, which must not be all of its time.
const LONGEST: Duration = Duration::from_secs(5);
/// Writes that may follow each other at once after a quiet time: a rollout takes a few steps.
const BURST: u32 = 3;

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
pub(super) struct Pace {
    full_at: Option<Instant>,
    interval: Duration,
}

impl Pace {
    /// One that allows no write before `start`.
    pub(super) fn starting_at(start: Instant) -> Self {
        Self { full_at: Some(start), interval: Duration::ZERO }
    }

    /// How long the next write must wait, if at all.
    pub(super) fn pause(&self, now: Instant) -> Option<Duration> {
        let debt = self.full_at?.saturating_duration_since(now);
        debt.checked_sub(self.interval * (BURST - 1)).filter(|pause| !pause.is_zero())
    }

    /// Takes the token for one write of a report of that size.
    pub(super) fn charge(&mut self, entries: usize, now: Instant) {
        self.interval =
            LONGEST.min(PER_ENTRY.saturating_mul(entries.try_into().unwrap_or(u32::MAX)));
        self.full_at = Some(self.full_at.map_or(now, |full_at| full_at.max(now)) + self.interval);
    }
}
