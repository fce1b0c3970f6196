//! Where installed programs are kept between runs.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Programs, Progress, Report};
use crate::Error;

/// Change this with the versions, so that old caches are not used. One that lacks a program is
/// filled afresh.
pub(super) const GENERATION: &str = "kubernetes-1.34";
/// Written last. A conda environment cannot be moved, so it is not renamed into place.
const COMPLETE: &str = ".complete";

/// Sole use of the cache, until dropped.
pub(super) struct Cache {
    prefix: PathBuf,
    _lock: File,
}

impl Cache {
    pub(super) async fn lock(
        cache_home: &Path,
        entry: &str,
        report: Report<'_>,
    ) -> Result<Self, Error> {
        let dir = cache_home.join("towline");
        fs::create_dir_all(&dir).map_err(Error::io("create", &dir))?;
        let path = dir.join("install.lock");
        let lock = File::create(&path).map_err(Error::io("create", &path))?;
        // Polled, because a blocking wait could not be cancelled by Ctrl-C.
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { prefix: dir.join(entry), _lock: lock }),
                Err(TryLockError::WouldBlock) => report(Progress::Waiting),
                Err(TryLockError::Error(error)) => return Err(Error::io("lock", &path)(error)),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Programs go into its `bin`.
    pub(super) fn prefix(&self) -> PathBuf {
        self.prefix.clone()
    }

    /// What a finished installation left.
    pub(super) fn programs(&self) -> Option<Programs> {
        self.unchecked_programs().filter(|_| self.is_complete())
    }

    pub(super) fn is_complete(&self) -> bool {
        self.prefix.join(COMPLETE).exists()
    }

    /// Runs `install`, and keeps its result if that has the programs.
    pub(super) async fn fill(
        &self,
        install: impl Future<Output = Result<(), Error>>,
    ) -> Result<Programs, Error> {
        self.refill(install).await?;
        let programs = self.unchecked_programs().ok_or_else(|| {
            let prefix = self.prefix.display();
            Error::Invalid(format!(
                "{prefix} lacks etcd, kube-apiserver or kube-controller-manager"
            ))
        })?;
        self.mark_complete()?;
        Ok(programs)
    }

    /// Clears away any unfinished installation, then runs `install`, which creates the prefix.
    pub(super) async fn refill(
        &self,
        install: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        match fs::remove_dir_all(&self.prefix) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                Err(Error::io("remove", &self.prefix)(error))
            }
            _ => install.await,
        }
    }

    pub(super) fn mark_complete(&self) -> Result<(), Error> {
        let marker = self.prefix.join(COMPLETE);
        fs::write(&marker, "").map_err(Error::io("write", &marker))
    }

    fn unchecked_programs(&self) -> Option<Programs> {
        Programs::find_in(&[self.prefix().join("bin")])
    }
}
