//! The Git flags that the hub and the agent share.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use clap::Args;
use towline_git::Options;

use crate::flags::{Switch, duration};

const SHORTEST_POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct GitArgs {
    /// How often each repository is asked for new commits
    #[arg(long, env = "TOWLINE_GIT_POLL_INTERVAL", default_value = "3m", value_parser = duration, value_name = "DURATION")]
    git_poll_interval: Duration,
    /// Allow repositories on this process's own disk
    #[arg(long, env = "TOWLINE_ALLOW_LOCAL_REPOSITORIES", switch = false)]
    allow_local_repositories: bool,
}

impl GitArgs {
    /// Clones are kept in `state_dir` if that can be written, or else among the temporary files.
    pub(crate) fn options(&self, state_dir: Option<&Path>) -> Options {
        let dir = match state_dir.map(|dir| emptied(&dir.join("repositories"))) {
            Some(Ok(dir)) => dir,
            Some(Err(error)) => {
                tracing::warn!("{error:#}; keeping clones among the temporary files");
                env::temp_dir()
            }
            None => env::temp_dir(),
        };
        let mut options = Options::new(dir, self.git_poll_interval.max(SHORTEST_POLL));
        options.allow_local = self.allow_local_repositories;
        options
    }
}

/// A process that was killed has left its clones behind.
fn emptied(dir: &Path) -> anyhow::Result<PathBuf> {
    let prepared = match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::create_dir_all(dir).and_then(|()| dir.canonicalize()),
    };
    prepared.with_context(|| format!("cannot prepare {}", dir.display()))
}
