//! Finding the programs of a control plane, and installing them when they are missing.

mod archive;
mod cache;
mod conda;
mod download;
mod postgres;
#[cfg(test)]
mod tests;
mod tool;

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use self::archive::Archive;
use self::cache::{Cache, GENERATION};
pub(crate) use self::postgres::find_or_install_postgres;
pub use self::tool::Tool;
use crate::Error;
use crate::error::with_causes;

/// The programs that a sandbox runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Programs {
    pub(crate) etcd: PathBuf,
    pub(crate) kube_apiserver: PathBuf,
    pub(crate) kube_controller_manager: PathBuf,
    kubectl: Option<PathBuf>,
}

/// A slow step of an installation.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Another process is installing the programs.
    Waiting,
    /// A package manager is installing them from conda-forge.
    Installing {
        /// `micromamba`, `mamba` or `conda`.
        manager: &'static str,
    },
    /// A file is arriving from their makers.
    Downloading {
        /// Bytes so far.
        received: u64,
        /// Bytes in all, if the server said.
        total: Option<u64>,
    },
}

type Report<'a> = &'a (dyn Fn(Progress) + Sync);

impl Programs {
    /// Looks in `KUBEBUILDER_ASSETS`, on `PATH` and in the cache under `XDG_CACHE_HOME`. Failing
    /// that, fills the cache from conda-forge or else from the makers' releases.
    pub async fn find_or_install(report: impl Fn(Progress) + Sync) -> Result<Self, Error> {
        Sources::from_env().find_or_install(&report).await
    }

    /// kube-apiserver.
    pub fn kube_apiserver(&self) -> &Path {
        &self.kube_apiserver
    }

    /// kubectl, if it was found too. A sandbox does not need it.
    pub fn kubectl(&self) -> Option<&Path> {
        self.kubectl.as_deref()
    }

    fn find_in(dirs: &[PathBuf]) -> Option<Self> {
        Some(Self {
            etcd: find_executable(dirs, "etcd")?,
            kube_apiserver: find_executable(dirs, "kube-apiserver")?,
            kube_controller_manager: find_executable(dirs, "kube-controller-manager")?,
            kubectl: find_executable(dirs, "kubectl"),
        })
    }
}

/// Everywhere that programs may come from.
struct Sources {
    dirs: Vec<PathBuf>,
    cache_home: Option<PathBuf>,
    archive: Option<Archive>,
}

impl Sources {
    fn from_env() -> Self {
        let variable = |name| env::var_os(name).map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let dirs = variable("KUBEBUILDER_ASSETS").into_iter().chain(env::split_paths(&path));
        Self {
            // The programs run in another directory, and an empty entry is none.
            dirs: dirs.filter_map(|dir| std::path::absolute(dir).ok()).collect(),
            cache_home: variable("XDG_CACHE_HOME")
                .filter(|dir| dir.is_absolute())
                .or_else(|| Some(env::home_dir()?.join(".cache"))),
            archive: Archive::for_this_machine(),
        }
    }

    async fn find_or_install(&self, report: Report<'_>) -> Result<Programs, Error> {
        if let Some(programs) = Programs::find_in(&self.dirs) {
            return Ok(programs);
        }
        let Some(home) = &self.cache_home else {
            let attempts = vec!["neither XDG_CACHE_HOME nor HOME names a place for them".into()];
            return Err(Error::Install { attempts });
        };
        let cache = Cache::lock(home, GENERATION, report).await?;
        if let Some(programs) = cache.programs() {
            return Ok(programs);
        }

        let mut attempts = Vec::new();
        if let Some(manager) = conda::Manager::find(&self.dirs) {
            match cache.fill(manager.install(&cache.prefix(), &conda::PACKAGES, report)).await {
                Ok(programs) => return Ok(programs),
                Err(error) => attempts.push(with_causes(&error)),
            }
        } else {
            attempts.push("none of micromamba, mamba and conda is on PATH".into());
        }
        if let Some(archive) = &self.archive {
            match cache.fill(archive.install(&cache.prefix(), report)).await {
                Ok(programs) => return Ok(programs),
                Err(error) => attempts.push(with_causes(&error)),
            }
        } else {
            attempts.push("their makers do not publish them all for this system".into());
        }
        Err(Error::Install { attempts })
    }

    /// The `bin` of a cache entry that holds one package from conda-forge. `None` if there is no
    /// place or no package manager to install it with.
    async fn install_package(
        &self,
        entry: &str,
        package: &str,
        report: Report<'_>,
    ) -> Result<Option<PathBuf>, Error> {
        let Some(home) = &self.cache_home else { return Ok(None) };
        let cache = Cache::lock(home, entry, report).await?;
        if !cache.is_complete() {
            let Some(manager) = conda::Manager::find(&self.dirs) else { return Ok(None) };
            cache.refill(manager.install(&cache.prefix(), &[package], report)).await?;
            cache.mark_complete()?;
        }
        Ok(Some(cache.prefix().join("bin")))
    }
}

fn find_executable(dirs: &[PathBuf], name: &str) -> Option<PathBuf> {
    dirs.iter().map(|dir| dir.join(name)).find(|path| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    })
}
