//! A child process and its log.

use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

use crate::Error;

const POLL: Duration = Duration::from_millis(50);
/// Starting takes seconds; a loaded machine gets much longer.
const START_DEADLINE: Duration = Duration::from_mins(3);
const TAIL_LINES: usize = 15;

/// A process in a sandbox. Dropping it kills it.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn new(name: &str, child: Child, log: PathBuf) -> Self {
        Self { name: name.to_owned(), child, log }
    }

    /// The name that it was started under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that it has printed, and that earlier processes of its name did.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Asks it to end, by SIGTERM.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
    }

    /// Sends a signal that it is sure to end on, and waits until it is gone.
    pub(crate) fn end_by(&mut self, signal: Signal) {
        self.signal(signal);
        let _ = self.child.wait();
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Until it is reaped, its id cannot belong to another process.
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    /// Ends it by SIGKILL, and waits until it is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits until it ends.
    pub async fn exited(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.exit_status() {
                return status;
            }
            sleep(POLL).await;
        }
    }

    /// Waits until `probe` is true. Gives up at once if the process ends.
    pub(crate) async fn ready<F>(&mut self, probe: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = bool>,
    {
        let ready = timeout(START_DEADLINE, async {
            while !probe().await {
                sleep(POLL).await;
            }
        });
        tokio::select! {
            status = self.exited() => Err(self.failure(status)),
            ready = ready => ready.map_err(|_| Error::NotReady {
                name: self.name.clone(),
                waited: START_DEADLINE,
                log: self.log_tail(),
            }),
        }
    }

    pub(crate) fn failure(&self, status: ExitStatus) -> Error {
        Error::Exited { name: self.name.clone(), status, log: self.log_tail() }
    }

    /// The last lines of its log, indented and safe for a terminal.
    pub fn log_tail(&self) -> String {
        let log = self.log().replace(|c: char| c.is_control() && c != '\n', " ");
        let skipped = log.lines().count().saturating_sub(TAIL_LINES);
        log.lines().skip(skipped).map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use crate::scope::Scope;

    #[tokio::test]
    async fn a_process_that_dies_while_starting_is_quoted() {
        let scope = Scope::new().unwrap();
        let script = "echo no such flag >&2; exit 3";
        let mut process = scope.spawn("server", Command::new("sh").args(["-c", script])).unwrap();

        let error = process.ready(|| async { false }).await.unwrap_err();

        assert_eq!(
            error.to_string(),
            "server ended (exit status: 3); its log ends:\n    no such flag"
        );
    }
}
