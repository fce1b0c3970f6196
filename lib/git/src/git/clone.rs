//! One bare clone on disk.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use towline_runtime::off_thread;

use super::{lfs, refs::Refs, submodules::Submodule};
use crate::{
    Checkout, Commit, Error, Program, Remote, Snapshot,
    workspace::{
        budget::{Budget, MAX_BYTES},
        dir::PrivateDir,
    },
};

const LIST_DEADLINE: Duration = Duration::from_secs(30);
const FETCH_DEADLINE: Duration = Duration::from_mins(3);
const LOCAL_DEADLINE: Duration = Duration::from_mins(1);
/// Each fetch leaves a pack. Starting afresh is simpler than repacking a shallow clone.
const MAX_PACK_FILES: usize = 300;
const PACKS: &str = "objects/pack";
const FETCH: [&str; 9] = [
    "-c",
    "fetch.unpackLimit=1",
    "-c",
    "gc.auto=0",
    "-c",
    "maintenance.auto=0",
    "fetch",
    "--quiet",
    "--no-tags",
];

/// Its methods that fetch must not run at the same time.
pub(crate) struct BareClone {
    pub(super) remote: Remote,
    /// What is read in place of the remote.
    snapshot: Option<Snapshot>,
    home: PrivateDir,
}

impl BareClone {
    pub(crate) fn new(
        remote: Remote,
        snapshot: Option<Snapshot>,
        parent: &Path,
    ) -> Result<Self, Error> {
        Ok(Self { remote, snapshot, home: PrivateDir::new(parent, "git-")? })
    }

    pub(crate) fn url(&self) -> &str {
        self.remote.url()
    }

    /// A forge keeps a ref for each pull request, so those are left out unless `all` are asked for.
    pub(crate) async fn list_refs(&self, all: bool) -> Result<Refs, Error> {
        // Without this, Git would read the configuration of a repository around our directory.
        let git = self.signed_in_git().await?.env("GIT_DIR", "/dev/null");
        let patterns: &[_] = if all { &[] } else { &["HEAD", "refs/heads/*", "refs/tags/*"] };
        let listing = git.args(["ls-remote", "--", self.url()]).args(patterns).run(LIST_DEADLINE);
        Ok(Refs::parse(&String::from_utf8_lossy(&listing.await.map_err(with_way_out)?)))
    }

    /// The commit with this hash or start of a hash, which is fetched if it is not here.
    pub(crate) async fn obtain(&self, hash: &str) -> Result<Commit, Error> {
        if let Some(commit) = self.find(hash).await {
            return Ok(commit);
        }
        let (files, bytes) = self.usage(PACKS);
        if files > MAX_PACK_FILES || bytes > MAX_BYTES / 2 || !self.dir().exists() {
            self.start_afresh().await?;
        }
        let alone = match Commit::parse(hash) {
            Some(commit) => {
                Some(self.fetch(&["--depth=1"], &[format!("+{commit}:refs/last")]).await)
            }
            None => None,
        };
        if let Some(Err(error @ (Error::TooLarge { .. } | Error::TooSlow { .. }))) = alone {
            return Err(error);
        } else if alone != Some(Ok(())) {
            // Some servers hand out only what a branch or tag names, or nothing shallow.
            self.start_afresh().await?;
            self.fetch(&[], &branches_and_tags()).await?;
        }
        let missing = || Error::Invalid(format!("{} has no commit {hash}", self.url()));
        self.find(hash).await.ok_or_else(missing)
    }

    pub(crate) async fn check_out(
        &self,
        commit: &Commit,
        parent: &Path,
    ) -> Result<Checkout, Error> {
        self.obtain(commit.as_str()).await?;
        let list = self.git().args(["ls-tree", "-r", "-l", "-z", commit.as_str()]);
        let listing = list.run(LOCAL_DEADLINE).await?;
        let mut tree = off_thread(move || Tree::check(&String::from_utf8_lossy(&listing))).await?;

        let mut checkout = Checkout::empty(parent)?;
        drop(fs::remove_file(self.dir().join("index")));
        let write = ["read-tree", "--reset", "-u", commit.as_str()];
        if self.remote.credentials.uses_lfs && self.snapshot.is_none() {
            lfs::count(self.program("git-lfs"), commit, &mut tree.budget, LOCAL_DEADLINE).await?;
            let git = self.signed_in_git().await?.env("GIT_WORK_TREE", checkout.root());
            let git = lfs::downloading(git, self.url()).args(write);
            self.download(git, lfs::PARTIAL_FILES).await.map_err(lfs::with_way_out)?;
            // The checkout has its own copies.
            self.discard(lfs::STORE).await;
        } else {
            self.git()
                .env("GIT_WORK_TREE", checkout.root())
                .args(write)
                .run(LOCAL_DEADLINE)
                .await?;
        }
        checkout.unfetched = self.submodules(commit, tree.submodules).await;
        off_thread(move || {
            checkout.admit(&tree.links)?;
            for Submodule { path, .. } in checkout.unfetched.clone() {
                checkout.leave_gap(path, Error::Invalid("submodules are not read here".into()));
            }
            Ok(checkout)
        })
        .await
    }

    /// Gives each its address. Where `.gitmodules` is missing or malformed, none has one.
    async fn submodules(&self, commit: &Commit, pins: Vec<(PathBuf, Commit)>) -> Vec<Submodule> {
        if pins.is_empty() {
            return Vec::new();
        }
        let file = format!("--blob={commit}:.gitmodules");
        let list = self.git().args(["config", "--list", "-z", "--no-includes", &file]);
        let settings = list.run(LOCAL_DEADLINE).await.unwrap_or_default();
        off_thread(move || Submodule::described(pins, &String::from_utf8_lossy(&settings))).await
    }

    pub(super) async fn find(&self, hash: &str) -> Option<Commit> {
        let git = Some(self.git()).filter(|_| self.dir().exists())?;
        let found = git.args(["rev-parse", "--verify", "--quiet", &format!("{hash}^{{commit}}")]);
        Commit::parse(str::from_utf8(&found.run(LOCAL_DEADLINE).await.ok()?).ok()?.trim())
    }

    /// Whether several objects have hashes that start like this.
    pub(super) async fn is_ambiguous(&self, hash: &str) -> Result<bool, Error> {
        let list = self.git().args(["rev-parse", &format!("--disambiguate={hash}")]);
        Ok(String::from_utf8_lossy(&list.run(LOCAL_DEADLINE).await?).lines().count() > 1)
    }

    async fn start_afresh(&self) -> Result<(), Error> {
        self.discard("").await;
        self.git().args(["init", "--quiet", "--bare", "--template="]).run(LOCAL_DEADLINE).await?;
        Ok(())
    }

    async fn fetch(&self, options: &[&str], refspecs: &[String]) -> Result<(), Error> {
        let git = self.signed_in_git().await?.args(FETCH).args(options);
        self.download(git.args(["--", self.url()]).args(refspecs), PACKS).await
    }

    /// Fetches commits with all their ancestors, and without their files if the server allows.
    /// A clone that is used for this serves no checkout.
    pub(super) async fn fetch_history(&self, refspecs: &[String]) -> Result<(), Error> {
        if !self.dir().exists() {
            self.start_afresh().await?;
        }
        // Git filters only a named remote. Its address is not stored, so that Git cannot turn to
        // the server by itself for an object that is missing.
        let origin = format!("remote.origin.url={}", self.url());
        let git = self.signed_in_git().await?.args(["-c", &origin]).args(FETCH);
        let git = git.args(["--filter=tree:0", "--", "origin"]).args(refspecs);
        let result = self.run_within_limit(git, PACKS).await;
        // A Git that ends by itself leaves no lock, and a refused commit must not cost the history.
        if !matches!(result, Ok(()) | Err(Error::Failed { .. })) {
            self.discard("").await;
        }
        result
    }

    /// Whether `earlier` is `later` or an ancestor of it. Both must be here with their history.
    pub(super) async fn leads_to(&self, earlier: &Commit, later: &Commit) -> Result<bool, Error> {
        let only_in_earlier = ["rev-list", "--max-count=1", &format!("{later}..{earlier}")];
        Ok(self.git().args(only_in_earlier).run(LOCAL_DEADLINE).await?.is_empty())
    }

    /// Runs a `git` that downloads into the clone's directory `into`, which may grow only so far.
    async fn run_within_limit(&self, git: Program, into: &str) -> Result<(), Error> {
        let limit = self.usage(into).1 + MAX_BYTES;
        let overflow = async {
            while self.usage(into).1 <= limit {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            result = git.run(FETCH_DEADLINE) => result.map(drop),
            () = overflow => Err(Error::TooLarge { what: self.url().into(), limit: MAX_BYTES }),
        }
    }

    /// As [`Self::run_within_limit`], and a failure discards the clone.
    async fn download(&self, git: Program, into: &str) -> Result<(), Error> {
        let result = self.run_within_limit(git, into).await;
        if result.is_err() {
            // A fetch that was cut short leaves locks and half a pack.
            self.discard("").await;
        }
        result
    }

    /// Removes a directory of the clone. The empty path is the whole clone.
    async fn discard(&self, dir: &str) {
        let dir = self.dir().join(dir);
        off_thread(|| drop(fs::remove_dir_all(dir))).await;
    }

    /// How many files a directory of the clone holds, and how many bytes.
    fn usage(&self, dir: &str) -> (usize, u64) {
        let files = fs::read_dir(self.dir().join(dir)).into_iter().flatten().flatten();
        let sizes = files.filter_map(|file| Some(file.metadata().ok()?.len()));
        sizes.fold((0, 0), |(files, bytes), size| (files + 1, bytes + size))
    }

    fn dir(&self) -> PathBuf {
        self.home.path.join("clone")
    }

    /// For work on the clone alone.
    fn git(&self) -> Program {
        self.program("git")
    }

    fn program(&self, name: &'static str) -> Program {
        Program::new(name, &self.home.path).env("GIT_DIR", self.dir())
    }

    async fn signed_in_git(&self) -> Result<Program, Error> {
        match &self.snapshot {
            Some(snapshot) => Ok(snapshot.in_place_of(&self.remote, self.git())),
            None => self.remote.sign_in(self.git(), &self.home.path).await,
        }
    }
}

pub(super) fn branches_and_tags() -> [String; 2] {
    ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:refs/{kind}/*"))
}

/// Git's and SSH's own advice is about files and prompts that a user of towline does not have.
fn with_way_out(error: Error) -> Error {
    let Error::Failed { program, message } = &error else { return error };
    let message = if message.contains("Host key verification failed") {
        "Host key verification failed; check the server's entry in argocd-ssh-known-hosts-cm"
    } else if message.contains("could not read Username") {
        "the server wants a login; add a repository Secret with a username and password"
    } else {
        return error;
    };
    Error::Failed { program, message: message.into() }
}

/// The entries of a commit that are not plain files.
struct Tree {
    links: Vec<PathBuf>,
    submodules: Vec<(PathBuf, Commit)>,
    /// What its files leave.
    budget: Budget,
}

impl Tree {
    /// Reads the output of `git ls-tree -l -z`, and refuses a commit that is too large.
    fn check(listing: &str) -> Result<Self, Error> {
        let (mut links, mut submodules, mut budget) = (vec![], vec![], Budget::of("the commit"));
        for (about, path) in listing.split('\0').filter_map(|entry| entry.split_once('\t')) {
            let mut words = about.split_whitespace();
            let [mode, _, hash, size] = [(); 4].map(|()| words.next().unwrap_or_default());
            budget.spend(size.parse().unwrap_or(0))?;
            match mode {
                "120000" => links.push(path.into()),
                "160000" => submodules.extend(Commit::parse(hash).map(|pin| (path.into(), pin))),
                _ => {}
            }
        }
        Ok(Self { links, submodules, budget })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::budget::MAX_FILES;

    #[test]
    fn a_commit_past_a_limit_is_refused_before_it_is_written() {
        let entry = |size: u64| format!("100644 blob abc {size:>7}\tfile\0");
        assert!(Tree::check(&entry(MAX_BYTES)).is_ok());
        for listing in [entry(MAX_BYTES) + &entry(1), entry(0).repeat(MAX_FILES + 1)] {
            assert!(Tree::check(&listing).is_err());
        }
    }
}
