//! The limits, and the meter that enforces them from inside an evaluation.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    time::{Duration, Instant},
};

pub(crate) const MAX_SOURCE_BYTES: usize = 4096;
pub(crate) const MAX_DEPTH: usize = 128;
/// For one JSONPath or jq expression.
pub(crate) const MAX_PATH_COST: usize = 250_000;
pub(crate) const MAX_CEL_COST: usize = 1_000_000;
pub(crate) const MAX_CEL_PASS_COST: usize = 10_000_000;
pub(crate) const MAX_CEL_PASS_TIME: Duration = MAX_TIME.saturating_mul(5);
pub(crate) const MAX_MESSAGE_BYTES: usize = 32_768;
/// Tests of the cost limits must not depend on the machine's speed.
pub(crate) const MAX_TIME: Duration = Duration::from_secs(if cfg!(test) { 600 } else { 1 });

const BYTES_PER_COST: usize = 10;
/// Small expressions never look at the clock, so a starved process cannot fail them.
const COST_BETWEEN_CLOCK_READS: usize = 4096;

/// What all expressions of one computation may cost on a thread that async tasks share.
const SHARED_THREAD_COST: usize = 4096;

thread_local! {
    /// What is left of that, while such a computation runs.
    static SHARED_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `compute`, but fails its expressions and returns `None` if they cost more than a trifle.
pub(crate) fn within_shared_cost<T>(compute: impl FnOnce() -> T) -> Option<T> {
    SHARED_LEFT.set(Some(SHARED_THREAD_COST));
    let result = catch_unwind(AssertUnwindSafe(compute));
    let is_within = SHARED_LEFT.take() != Some(0);
    Some(result.unwrap_or_else(|panic| resume_unwind(panic))).filter(|_| is_within)
}

pub(crate) fn charge_shared(cost: usize) -> Result<(), Limit> {
    SHARED_LEFT.set(SHARED_LEFT.get().map(|left| left.saturating_sub(cost)));
    if SHARED_LEFT.get() == Some(0) { Err(Limit::Time) } else { Ok(()) }
}

/// A limit that an expression ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Limit {
    /// The expression's text is too long.
    #[error("the expression is longer than {MAX_SOURCE_BYTES} bytes; split it into several")]
    Length,
    /// The expression, or a value that it walks, is nested too deeply.
    #[error(
        "the expression or its data is nested too deeply; flatten it, or split it into several"
    )]
    Depth,
    /// One expression visited or built too much.
    #[error("the expression exceeds its cost limit of {0}; make it visit or build less")]
    Cost(usize),
    /// Evaluation took too long.
    #[error("the expression ran out of time; make it visit or build less")]
    Time,
    /// The CEL expressions of one manifest together used up their cost or time.
    #[error("CEL evaluation budget exceeded; give this manifest fewer or cheaper rules")]
    Budget,
    /// A regular expression is too long, or compiles to too much.
    #[error("the regular expression is too large; shorten it, or lower its repeat counts")]
    Regex,
    /// A message expression gave too much text.
    #[error("the message is longer than {MAX_MESSAGE_BYTES} bytes; shorten it")]
    Message,
}

pub(crate) fn check_length(source: &str) -> Result<(), Limit> {
    if source.len() > MAX_SOURCE_BYTES { Err(Limit::Length) } else { Ok(()) }
}

/// The depth one level further down.
pub(crate) fn deeper(depth: usize) -> Result<usize, Limit> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Limit::Depth) }
}

/// Counts an evaluation's work. Whatever loops or allocates pays first, which bounds memory too.
pub(crate) struct Meter {
    spent: usize,
    allowance: usize,
    next_clock_read: usize,
    deadline: Instant,
}

impl Meter {
    pub(crate) fn new(allowance: usize, time: Duration) -> Self {
        let deadline = Instant::now() + time;
        Self { spent: 0, allowance, next_clock_read: COST_BETWEEN_CLOCK_READS, deadline }
    }

    pub(crate) fn for_path() -> Self {
        Self::new(MAX_PATH_COST, MAX_TIME)
    }

    pub(crate) fn spent(&self) -> usize {
        self.spent.min(self.allowance)
    }

    pub(crate) fn charge(&mut self, cost: usize) -> Result<(), Limit> {
        charge_shared(cost)?;
        self.spent = self.spent.saturating_add(cost);
        if self.spent > self.allowance {
            return Err(Limit::Cost(self.allowance));
        }
        if self.spent >= self.next_clock_read {
            self.next_clock_read = self.spent + COST_BETWEEN_CLOCK_READS;
            self.check_clock()?;
        }
        Ok(())
    }

    /// Pays for reading or writing this much text.
    pub(crate) fn charge_bytes(&mut self, bytes: usize) -> Result<(), Limit> {
        self.charge(bytes.div_ceil(BYTES_PER_COST))
    }

    pub(crate) fn check_clock(&self) -> Result<(), Limit> {
        if Instant::now() < self.deadline { Ok(()) } else { Err(Limit::Time) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn meter_stops_just_past_its_allowance_and_stays_stopped() {
        let mut meter = Meter::new(10, MAX_TIME);
        assert_eq!(meter.charge(9), Ok(()));
        assert_eq!(meter.charge_bytes(10), Ok(()));
        assert_eq!(meter.charge(1), Err(Limit::Cost(10)));
        assert_eq!(meter.charge(usize::MAX), Err(Limit::Cost(10)));
    }

    #[test]
    fn meter_stops_past_its_deadline_but_spares_small_work() {
        let mut meter = Meter::new(MAX_PATH_COST, Duration::ZERO);
        assert_eq!(meter.charge(COST_BETWEEN_CLOCK_READS - 1), Ok(()));
        assert_eq!(meter.charge(1), Err(Limit::Time));
    }
}
