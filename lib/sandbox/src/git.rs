//! Git, for making the repositories that a sandbox's Applications sync from.

use std::borrow::Borrow;
use std::path::Path;
use std::process::Command;
use std::{env, io};

/// Runs Git in `repository`, and returns what it printed. It leaves out the user's settings and
/// environment, which could lead it to another repository.
pub fn git(repository: &Path, arguments: &[impl Borrow<str>]) -> io::Result<String> {
    let mut git = Command::new("git");
    git.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(repository);
    git.args(["-c", "user.name=towline", "-c", "user.email=towline@localhost"]);
    let cannot_run = |cause| io::Error::other(format!("cannot run git: {cause}; install it"));
    let output = git.args(arguments.iter().map(Borrow::borrow)).output().map_err(cannot_run)?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("`git {}` failed: {complaint}", arguments.join(" "))));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
