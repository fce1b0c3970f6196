//! Slow steps of a pass: those that compute, and those that wait for somebody else's server.

use std::{
    panic::resume_unwind,
    pin::pin,
    time::{Duration, Instant},
};

use tokio::task::{JoinError, JoinHandle, spawn_blocking, yield_now};

/// How long a wait may last before it is shown on the object that waits.
const PATIENCE: Duration = Duration::from_secs(2);

/// Runs an expression, a template or disk work on another thread. Controllers share their thread
/// with each other, or with probes and heartbeats, so nothing slow may run there.
pub async fn off_thread<T: Send + 'static>(compute: impl FnOnce() -> T + Send + 'static) -> T {
    outcome_of(spawn_blocking(compute)).await
}

pub(crate) async fn outcome_of<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        // The queue catches it, as it would a panic of the pass itself.
        Err(Ok(panic)) => resume_unwind(panic),
        // Only a runtime that is shutting down cancels the task.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Breaks up a long loop on the controllers' thread, for work that must stay on it.
pub struct TimeSlice(Instant);

impl TimeSlice {
    const LENGTH: Duration = Duration::from_millis(5);

    /// The first slice.
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    /// Lets everything else on the thread have a turn, if this slice is used up.
    ///
    /// Tokio's own budget would not do. It belongs to the task, so a loop that spends it all would
    /// also stop the futures that are polled after it, such as the probes and other controllers.
    pub async fn yield_if_over(&mut self) {
        if self.0.elapsed() >= Self::LENGTH {
            yield_now().await;
            *self = Self::begin();
        }
    }
}

/// Awaits `step`. If that takes more than two seconds, it runs `tell` meanwhile, which should say
/// what is being waited for. `tell` has ended by the time this returns.
pub async fn telling_if_slow<T>(
    step: impl Future<Output = T>,
    tell: impl Future<Output = ()>,
) -> T {
    let mut step = pin!(step);
    match tokio::time::timeout(PATIENCE, &mut step).await {
        Ok(result) => result,
        Err(_) => tokio::join!(step, tell).0,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_wait_is_told_of() {
        for (seconds, expected) in [(1, false), (3, true)] {
            let was_told = Cell::new(false);
            let step = tokio::time::sleep(Duration::from_secs(seconds));
            telling_if_slow(step, async { was_told.set(true) }).await;
            assert_eq!(was_told.get(), expected);
        }
    }
}
