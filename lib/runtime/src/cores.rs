//! The threads beside a process's main one.

use std::{future::pending, sync::LazyLock, thread, time::Duration};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::oneshot,
    time::{sleep, timeout},
};

/// Controllers that have not run for this long are stuck, and another replica should take over.
pub(crate) const LONGEST_STALL: Duration = Duration::from_mins(1);

/// A runtime with a thread for each core that the process may use. It starts at the first call.
///
/// Tasks there may read any [`Cache`](crate::Cache), but must not change one that a controller
/// reads: a pass counts on its caches standing still between two of its awaits. The controller
/// reads a [view](crate::Cache::view) of such a cache instead.
///
/// # Panics
///
/// If the system refuses the threads, as `#[tokio::main]` does.
pub fn all_cores() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().enable_all().build().expect("the system starts threads")
    });
    RUNTIME.handle()
}

/// Why the job of [`on_own_thread`] has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ThreadError {
    /// The system has refused the thread.
    #[error("cannot start the thread for {0}: {1}")]
    Refused(&'static str, std::io::Error),
    /// The job has panicked.
    #[error("the thread for {0} has panicked, which is a bug in towline")]
    Panicked(&'static str),
    /// The job has kept its thread without a break.
    #[error(
        "the thread for {0} has not run for {LONGEST_STALL:?}; exiting, so that a restart can go on"
    )]
    Stuck(&'static str),
}

/// Runs `job`, and the tasks that it spawns, on a new thread. Dropping the future drops the job.
pub async fn on_own_thread<T: Send + 'static>(
    name: &'static str,
    job: impl AsyncFnOnce() -> T + Send + 'static,
) -> Result<T, ThreadError> {
    let refused = |cause| ThreadError::Refused(name, cause);
    let runtime = Builder::new_current_thread().enable_all().build().map_err(refused)?;
    let (handle, (mut result, outcome)) = (runtime.handle().clone(), oneshot::channel());
    let run = move || {
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = result.closed() => {}
                done = Box::pin(job()) => drop(result.send(done)),
            }
            // The job may have left connections in a shared pool, which work only while this runs.
            pending::<()>().await;
        });
    };
    thread::Builder::new().name(name.into()).spawn(run).map_err(refused)?;
    tokio::select! {
        outcome = outcome => outcome.map_err(|_| ThreadError::Panicked(name)),
        () = stuck(&handle) => Err(ThreadError::Stuck(name)),
    }
}

/// Completes once a runtime has left a task waiting for [`LONGEST_STALL`].
pub(crate) async fn stuck(runtime: &Handle) {
    while timeout(LONGEST_STALL, runtime.spawn(async {})).await.is_ok() {
        sleep(Duration::from_secs(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_runtime_that_runs_nothing_is_stuck() {
        assert!(timeout(LONGEST_STALL * 10, stuck(&Handle::current())).await.is_err());
        let undriven = Builder::new_current_thread().build().unwrap();
        let started = Instant::now();
        stuck(undriven.handle()).await;
        assert_eq!(started.elapsed(), LONGEST_STALL);
        undriven.shutdown_background();
    }

    #[tokio::test]
    async fn a_job_gives_its_result_or_tells_of_its_panic() {
        let name = on_own_thread("job", async || thread::current().name().map(str::to_owned));
        assert_eq!(name.await.unwrap().as_deref(), Some("job"));
        let panicked = on_own_thread::<()>("job", async || panic!("on purpose")).await;
        assert!(matches!(panicked, Err(ThreadError::Panicked("job"))));
    }

    #[tokio::test]
    async fn a_job_ends_when_nobody_waits_for_it() {
        let ((began, has_begun), (alive, is_alive)) =
            (oneshot::channel(), oneshot::channel::<()>());
        let job = on_own_thread("job", async || {
            let _alive = alive;
            began.send(()).unwrap();
            pending::<()>().await;
        });
        tokio::select! {
            _ = job => unreachable!("the job never ends by itself"),
            outcome = has_begun => outcome.unwrap(),
        }
        assert!(is_alive.await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_that_blocks_its_thread_is_stuck() {
        let (_unblock, blocked) = mpsc::channel::<()>();
        let outcome = on_own_thread("job", async move || blocked.recv()).await;
        assert!(matches!(outcome, Err(ThreadError::Stuck("job"))));
    }
}
