//! The threads beside a process's main one.

use std::{future::pending, sync::LazyLock, thread, time::Duration};

use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinSet,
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

/// Why the job of an [`OwnThread`] has no result.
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

/// A thread with a runtime to itself. It lasts as long as the process, because its jobs may leave
/// connections in a shared pool, which work only while it runs.
pub struct OwnThread {
    name: &'static str,
    runtime: Handle,
}

impl OwnThread {
    /// Starts the thread.
    pub fn start(name: &'static str) -> Result<Self, ThreadError> {
        let refused = |cause| ThreadError::Refused(name, cause);
        let runtime = Builder::new_current_thread().enable_all().build().map_err(refused)?;
        let started = Self { name, runtime: runtime.handle().clone() };
        let run = move || runtime.block_on(pending::<()>());
        thread::Builder::new().name(name.into()).spawn(run).map_err(refused)?;
        Ok(started)
    }

    /// Runs `job`, and the tasks that it spawns, on the thread. Dropping the future drops the job.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, ThreadError> {
        let mut running = JoinSet::new();
        running.spawn_on(job, &self.runtime);
        tokio::select! {
            Some(outcome) = running.join_next() => outcome.map_err(|_| ThreadError::Panicked(self.name)),
            () = stuck(&self.runtime) => Err(ThreadError::Stuck(self.name)),
        }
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

    use futures::FutureExt;
    use tokio::{sync::oneshot, time::Instant};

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
        let own = OwnThread::start("job").unwrap();
        let name = own.run(async { thread::current().name().map(str::to_owned) });
        assert_eq!(name.await.unwrap().as_deref(), Some("job"));
        let panicked = own.run::<()>(async { panic!("on purpose") }).await;
        assert!(matches!(panicked, Err(ThreadError::Panicked("job"))));
    }

    #[tokio::test]
    async fn a_job_ends_when_nobody_waits_for_it() {
        let (own, (alive, is_alive)) = (OwnThread::start("job").unwrap(), oneshot::channel::<()>());
        let job = own.run(async move {
            let _alive = alive;
            pending::<()>().await;
        });
        assert!(job.now_or_never().is_none());
        assert!(is_alive.await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_that_blocks_its_thread_is_stuck() {
        let (own, (_unblock, blocked)) = (OwnThread::start("job").unwrap(), mpsc::channel::<()>());
        let outcome = own.run(async move { blocked.recv() }).await;
        assert!(matches!(outcome, Err(ThreadError::Stuck("job"))));
    }
}
