//! Programs that only some demos and tests need.

use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::{Progress, Sources, find_executable};
use crate::Error;

/// A program that some sources need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tool {
    /// `helm`.
    Helm,
    /// `kustomize`.
    Kustomize,
    /// `oras`.
    Oras,
    /// `git-lfs`.
    GitLfs,
    /// `jsonnet`, which must be on `PATH` already: conda-forge's package has only the Python
    /// bindings. The image and `.ci/run` take Debian's, so a test that needs it is `#[ignore]`d.
    Jsonnet,
}

impl Tool {
    /// The version that the tests use. A test keeps the Dockerfile's the same.
    pub const fn version(self) -> &'static str {
        match self {
            Self::Helm => "4.2.0",
            Self::Kustomize => "5.8.1",
            Self::Oras => "1.2.3",
            Self::GitLfs => "3.7.1",
            Self::Jsonnet => "0.18.0",
        }
    }

    /// Looks for that version where [`Programs`](super::Programs) does. Failing that, installs it
    /// from conda-forge.
    pub async fn find_or_install(self, report: impl Fn(Progress) + Sync) -> Result<PathBuf, Error> {
        let sources = Sources::from_env();
        let (name, package) = match self {
            Self::Helm => ("helm", "kubernetes-helm"),
            Self::Kustomize => ("kustomize", "kustomize"),
            Self::Oras => ("oras", "oras"),
            Self::GitLfs => ("git-lfs", "git-lfs"),
            Self::Jsonnet => {
                let missing = || Error::Invalid("put jsonnet on PATH".into());
                return find_executable(&sources.dirs, "jsonnet").ok_or_else(missing);
            }
        };
        let version = self.version();
        if let Some(found) = find_executable(&sources.dirs, name)
            && has_version(&found, version).await
        {
            return Ok(found);
        }
        let (entry, exact) = (format!("{package}-{version}"), format!("{package}=={version}"));
        let bin = sources.install_package(&entry, &exact, &report).await?;
        find_executable(bin.as_slice(), name).ok_or_else(|| {
            Error::Invalid(format!("put {name} {version}, or else micromamba, on PATH"))
        })
    }
}

/// A program may print its own after a `v`, and with a suffix such as `+conda-forge`.
async fn has_version(program: &Path, version: &str) -> bool {
    Command::new(program).arg("version").output().await.is_ok_and(|output| {
        let printed = String::from_utf8_lossy(&output.stdout);
        let mut words = printed.split(['"', '+', '/', ' ', '\n']);
        words.any(|word| word.trim_start_matches('v') == version)
    })
}
