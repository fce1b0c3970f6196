//! The files that Git LFS keeps apart from a repository.

use std::time::Duration;

use serde::Deserialize;

use crate::{Commit, Error, Program, workspace::budget::Budget};

/// Where in a clone Git LFS keeps files, and where it keeps them while they arrive.
pub(super) const STORE: &str = "lfs";
pub(super) const PARTIAL_FILES: &str = "lfs/incomplete";

#[derive(Deserialize)]
struct Listing {
    files: Option<Vec<Pointer>>,
}

#[derive(Deserialize)]
struct Pointer {
    size: u64,
}

/// Counts the commit's large files before any is downloaded.
pub(super) async fn count(
    git_lfs: Program,
    commit: &Commit,
    budget: &mut Budget,
    deadline: Duration,
) -> Result<(), Error> {
    let listing = git_lfs.args(["ls-files", "--json", commit.as_str()]).run(deadline).await?;
    let Listing { files } = serde_json::from_slice(&listing).map_err(|_| Error::Failed {
        program: "git-lfs",
        message: "its list of files cannot be read".into(),
    })?;
    files.into_iter().flatten().try_for_each(|file| budget.spend(file.size))
}

/// Has `git` download each large file of the repository at `url` as it writes the commit.
pub(super) fn downloading(git: Program, url: &str) -> Program {
    let settings = [
        &format!("remote.origin.url={url}"),
        "filter.lfs.process=git-lfs filter-process",
        "filter.lfs.required=true",
        // The fetch as a whole is tried again, and a repository cannot ask to go without a file.
        "lfs.transfer.maxRetries=1",
        "lfs.skipDownloadErrors=false",
    ];
    git.args(settings.into_iter().flat_map(|setting| ["-c", setting]))
}

/// What Git LFS prints is not passed on: it quotes signed addresses, which are credentials.
pub(super) fn with_way_out(error: Error) -> Error {
    let Error::Failed { .. } = error else { return error };
    let message = "a file cannot be downloaded; check that the server has it, \
                   and that the repository Secret may read it";
    Error::Failed { program: "git-lfs", message: message.into() }
}
