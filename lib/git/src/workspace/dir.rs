//! A directory that only this user can read, and that goes when it is dropped.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::runtime::Handle;

pub(crate) struct PrivateDir {
    pub(crate) path: PathBuf,
    guard: Option<TempDir>,
}

impl PrivateDir {
    pub(crate) fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let dir =
            tempfile::Builder::new().prefix(prefix).permissions(private).tempdir_in(parent)?;
        Ok(Self { path: dir.path().canonicalize()?, guard: Some(dir) })
    }
}

impl Drop for PrivateDir {
    /// Removing a commit's files can take seconds, so that leaves the controllers' thread.
    fn drop(&mut self) {
        if let (Some(dir), Ok(runtime)) = (self.guard.take(), Handle::try_current()) {
            runtime.spawn_blocking(|| drop(dir));
        }
    }
}

/// Writes a key or a login, unless the file is there already, and returns its path. OpenSSH refuses
/// a key with CRLF, without a final newline, or that others may read.
pub(crate) fn write_private(path: &Path, text: &str) -> io::Result<String> {
    if !path.exists() {
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(path)?;
        text.lines().try_for_each(|line| writeln!(file, "{}", line.trim()))?;
    }
    Ok(path.to_string_lossy().into_owned())
}
