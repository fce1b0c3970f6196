//! PostgreSQL's programs.

use std::path::PathBuf;

use tokio::process::Command;

use super::{Report, Sources, find_executable};
use crate::Error;

const MAJOR: &str = "18";
const PROGRAMS: [&str; 5] = ["postgres", "initdb", "pg_isready", "psql", "pg_dump"];

/// A directory that holds them all, from where [`Programs`](super::Programs) looks. Failing that,
/// installs them from conda-forge.
pub(crate) async fn find_or_install_postgres(report: Report<'_>) -> Result<PathBuf, Error> {
    let sources = Sources::from_env();
    for dir in &sources.dirs {
        if is_usable(dir).await {
            return Ok(dir.clone());
        }
    }
    let (entry, package) = (format!("postgresql-{MAJOR}"), format!("postgresql={MAJOR}"));
    sources.install_package(&entry, &package, report).await?.ok_or_else(|| {
        Error::Invalid(format!("put PostgreSQL {MAJOR}'s programs, or else micromamba, on PATH"))
    })
}

async fn is_usable(dir: &PathBuf) -> bool {
    if !PROGRAMS.iter().all(|name| find_executable(std::slice::from_ref(dir), name).is_some()) {
        return false;
    }
    let version = Command::new(dir.join("postgres")).arg("--version").output().await;
    version.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains(&format!(") {MAJOR}.")))
}
