//! Limiting how many questions are answered, at once and in a minute.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::Stream;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_schema::question::{Cause, Refusal};

use crate::answer::holding;

const WINDOW: Duration = Duration::from_mins(1);

/// Hands out turns, up to a limit for each asker.
pub struct Turns {
    at_once: usize,
    per_minute: usize,
    askers: Mutex<HashMap<String, Usage>>,
}

/// The right to have one question answered. Dropping it makes room for the next.
pub struct Turn {
    _counted: Arc<()>,
}

impl Turn {
    /// Keeps the turn until `replies` are dropped.
    pub fn lasting_for<S: Stream>(self, replies: S) -> impl Stream<Item = S::Item> + use<S> {
        holding(self, replies)
    }
}

#[derive(Default)]
struct Usage {
    /// Each turn that is open holds a clone.
    open: Arc<()>,
    recent: VecDeque<Instant>,
}

impl Usage {
    fn open(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }
}

impl Turns {
    /// Limits that hold for each asker alone.
    pub fn new(at_once: usize, per_minute: usize) -> Self {
        Self { at_once, per_minute, askers: Mutex::default() }
    }

    /// A turn for `asker`, or else a refusal that names the limit. It never waits.
    pub fn take(&self, asker: &str) -> Result<Turn, Refusal> {
        let Self { at_once, per_minute, askers } = self;
        let mut askers = askers.lock();
        askers.retain(|_, usage| {
            usage.recent.retain(|at| at.elapsed() < WINDOW);
            usage.open() > 0 || !usage.recent.is_empty()
        });
        let usage = askers.entry(asker.into()).or_default();
        if usage.open() >= *at_once || usage.recent.len() >= *per_minute {
            return Err(Cause::OverLimit.because(format!(
                "{asker} may ask {at_once} questions at once, and {per_minute} a minute; ask again later"
            )));
        }
        usage.recent.push_back(Instant::now());
        Ok(Turn { _counted: Arc::clone(&usage.open) })
    }

    /// Counts `more` questions toward the asker's rate, for a turn that has come to be so many.
    pub fn charge(&self, asker: &str, more: usize) {
        if let Some(usage) = self.askers.lock().get_mut(asker) {
            usage.recent.extend(std::iter::repeat_n(Instant::now(), more));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_asker_is_held_to_both_limits() {
        let turns = Turns::new(1, 2);
        let first = turns.take("a").unwrap();
        assert!(turns.take("a").is_err() && turns.take("b").is_ok());
        drop(first);
        assert!(turns.take("a").is_ok());
        assert!(turns.take("a").is_err());
        tokio::time::advance(WINDOW).await;
        assert!(turns.take("a").is_ok());
        turns.charge("a", 1);
        assert!(turns.take("a").is_err());
    }
}
