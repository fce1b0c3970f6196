//! A working tree on this machine, read in place of the repository that it was cloned from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use crate::{Error, Program, Remote, workspace::dir::PrivateDir};

const DEADLINE: Duration = Duration::from_mins(3);

/// A private clone of a working tree, with its files as they are on disk as one more commit. The
/// checked-out branch, the default branch and `HEAD` name that commit.
#[derive(Clone)]
pub struct Snapshot {
    dir: Arc<PrivateDir>,
    /// Those of the working tree's remotes.
    locations: Vec<String>,
}

impl Snapshot {
    /// The root of the working tree that `dir` is in, if it is in one.
    pub async fn root_of(dir: &Path) -> Result<Option<PathBuf>, Error> {
        let mut git = Program::new("git", dir).args(["rev-parse", "--show-toplevel"]);
        let output = git.output(DEADLINE).await?;
        Ok(output.status.success().then(|| line(&output.stdout).into()))
    }

    /// Takes one under `parent`, and changes nothing in `root`. `None` if `root` has no remote.
    pub async fn take(root: &Path, parent: &Path) -> Result<Option<Self>, Error> {
        let ask = async |args: &[&str]| {
            let mut git = Program::new("git", root).args(args);
            Ok::<_, Error>(line(&git.output(DEADLINE).await?.stdout))
        };
        let remotes = ask(&["config", "--get-regexp", r"^remote\..*\.url$"]).await?;
        let urls = remotes.lines().filter_map(|entry| Some(entry.split_once(' ')?.1));
        let locations: Vec<_> = urls.map(location).collect();
        if locations.is_empty() {
            return Ok(None);
        }
        let snapshot = Self { dir: Arc::new(PrivateDir::new(parent, "snapshot-")?), locations };
        let clone = snapshot.git().args(["clone", "--quiet", "--mirror", "--shared", "--"]);
        clone.args([root, snapshot.path()]).run(DEADLINE).await?;
        let commit = snapshot.commit_files(root).await?;

        let default = ask(&["symbolic-ref", "--short", "refs/remotes/origin/HEAD"]).await?;
        // A clone that CI makes does not know the default branch.
        let defaults =
            default.strip_prefix("origin/").map_or(vec!["main", "master"], |one| vec![one]);
        let current = ask(&["branch", "--show-current"]).await?;
        snapshot.run(&["update-ref", "--no-deref", "HEAD", &commit]).await?;
        let as_pushed = "+refs/remotes/origin/*:refs/heads/*";
        snapshot.run(&["fetch", "--quiet", "--update-shallow", ".", as_pushed]).await?;
        for branch in defaults.into_iter().chain([&*current]).filter(|name| !name.is_empty()) {
            snapshot.run(&["update-ref", &format!("refs/heads/{branch}"), &commit]).await?;
        }
        Ok(Some(snapshot))
    }

    async fn commit_files(&self, root: &Path) -> Result<String, Error> {
        // The index tells which ignored files are tracked, and where the submodules are.
        let git = || self.git().env("GIT_DIR", self.path()).env("GIT_WORK_TREE", root);
        let head =
            git().args(["rev-parse", "--verify", "--quiet", "HEAD"]).output(DEADLINE).await?;
        // A branch that has no commit yet tracks nothing.
        let tracked = if head.status.success() { "HEAD" } else { "--empty" };
        git().args(["read-tree", tracked]).run(DEADLINE).await?;
        git().args(["add", "--all"]).run(DEADLINE).await?;
        let tree = self.run(&["write-tree"]).await?;
        let author = ["-c", "user.name=towline", "-c", "user.email=towline@localhost"];
        self.run(&[&author[..], &["commit-tree", "-m", "Snapshot", &tree]].concat()).await
    }

    async fn run(&self, args: &[&str]) -> Result<String, Error> {
        Ok(line(&self.git().env("GIT_DIR", self.path()).args(args).run(DEADLINE).await?))
    }

    fn git(&self) -> Program {
        Program::new("git", self.path()).env("GIT_ALLOW_PROTOCOL", "file")
    }

    fn path(&self) -> &Path {
        &self.dir.path
    }

    pub(crate) fn stands_for(&self, remote: &Remote) -> bool {
        self.locations.contains(&location(remote.url()))
    }

    /// Has `git` read this, and no server, when it is given the address of `remote`.
    pub(crate) fn in_place_of(&self, remote: &Remote, git: Program) -> Program {
        let setting = format!("url.file://{}.insteadOf", self.path().display());
        let git = git.env("GIT_CONFIG_COUNT", "1").env("GIT_CONFIG_KEY_0", setting);
        git.env("GIT_CONFIG_VALUE_0", remote.url()).env("GIT_ALLOW_PROTOCOL", "file")
    }
}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.locations.fmt(f)
    }
}

/// An address without its scheme and login, as people clone over SSH what Argo CD reads by HTTPS.
fn location(url: &str) -> String {
    let normal = crate::normalise(url);
    let rest = normal.split_once("://").map_or(&*normal, |(_, rest)| rest);
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

fn line(printed: &[u8]) -> String {
    String::from_utf8_lossy(printed).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_address_has_one_location() {
        let spellings = [
            "https://example.com/Team/app.git",
            "https://ci:token@example.com/team/app/",
            "git@example.com:team/app.git",
            "ssh://git@example.com/team/app",
        ];
        for url in spellings {
            assert_eq!(location(url), "example.com/team/app", "{url}");
        }
    }
}
