//! Tests against real repositories on the local disk.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command, sync::Arc, time::Duration};

use tempfile::TempDir;
use tokio::{sync::Notify, time::Instant};

use super::*;

struct Fixture {
    origin: TempDir,
    repositories: Repositories,
    _dir: TempDir,
}

impl Fixture {
    fn new(poll_interval: Duration) -> Self {
        let (origin, dir) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let options =
            Options { allow_local: true, ..Options::new(dir.path().into(), poll_interval) };
        let fixture = Self { origin, repositories: Repositories::new(options), _dir: dir };
        fixture.git(&["init", "--initial-branch=main"]);
        fixture
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.origin).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
        let output = git.args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn commit(&self, content: &str) -> String {
        fs::write(self.origin.path().join("file"), content).unwrap();
        self.git(&["add", "."]);
        self.git(&["commit", "-m", content]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Each has a path, an address unless that is empty, and a commit.
    fn commit_submodules(&self, submodules: &[(&str, &str, &str)]) -> String {
        for (path, url, commit) in submodules {
            self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
            for (name, value) in [("path", path), ("url", url)].iter().filter(|_| !url.is_empty()) {
                self.git(&["config", "-f.gitmodules", &format!("submodule.{path}.{name}"), value]);
            }
        }
        self.git(&["add", ".gitmodules"]);
        self.git(&["commit", "-m", "submodules"]);
        self.git(&["rev-parse", "HEAD"])
    }

    fn remote(&self) -> Remote {
        Remote::public(self.origin.path().to_str().unwrap()).unwrap()
    }

    fn open(&self) -> Repository {
        self.repositories.open(&self.remote(), || ()).unwrap()
    }
}

const NEVER: Duration = Duration::from_hours(1);

async fn files_at(repository: &Repository, revision: &str) -> Result<Arc<Checkout>, Error> {
    repository.checkout(&repository.resolve(revision).await?).await
}

#[tokio::test]
async fn every_kind_of_revision_resolves() {
    let fixture = Fixture::new(NEVER);
    let untagged = fixture.commit("untagged");
    fixture.commit("tagged");
    fixture.git(&["tag", "--annotate", "-m", "v1", "v1"]);
    fixture.git(&["branch", "release/1"]);
    fixture.commit("latest");
    let repository = fixture.open();
    let cases = [
        ("", "latest"),
        ("HEAD", "latest"),
        ("refs/heads/main", "latest"),
        ("v1", "tagged"),
        ("release/1", "tagged"),
        ("1.*", "tagged"),
        (&untagged, "untagged"),
        (&untagged[..8], "untagged"),
    ];
    for (revision, content) in cases {
        let files = files_at(&repository, revision).await.unwrap();
        assert_eq!(files.read(Path::new("file"), 100).unwrap(), content.as_bytes(), "{revision}");
    }
    for unknown in ["--upload-pack=x", "2.*", "abcdef0", &"a".repeat(40)] {
        let error = files_at(&repository, unknown).await.err().unwrap().to_string();
        assert!(error.contains("has no") && error.contains(unknown), "{error}");
    }
}

#[tokio::test]
async fn users_share_a_checkout_and_a_refresh() {
    let fixture = Fixture::new(NEVER);
    fixture.commit("one");
    let (first, second) = (fixture.open(), fixture.open());
    let files = (files_at(&first, "").await.unwrap(), files_at(&second, "").await.unwrap());
    assert!(Arc::ptr_eq(&files.0, &files.1));

    let next = fixture.commit("two");
    first.refresh(Instant::now()).await;
    assert_eq!(second.resolve("main").await.unwrap().as_str(), next);
}

#[tokio::test]
async fn the_poll_announces_a_commit() {
    let fixture = Fixture::new(Duration::from_millis(20));
    fixture.commit("one");
    let changed = Arc::new(Notify::new());
    let announce = Arc::clone(&changed);
    let repository =
        fixture.repositories.open(&fixture.remote(), move || announce.notify_one()).unwrap();
    repository.resolve("main").await.unwrap();
    let next = fixture.commit("two");
    while repository.resolve("main").await.unwrap().as_str() != next {
        tokio::time::timeout(Duration::from_mins(1), changed.notified()).await.unwrap();
    }
}

#[tokio::test]
async fn nothing_leads_out_of_a_checkout() {
    let fixture = Fixture::new(NEVER);
    let link =
        |target: &str, name: &str| symlink(target, fixture.origin.path().join(name)).unwrap();
    link(".", "here");
    link("here/file", "alias");
    link("a/b", "deep");
    let repository = fixture.open();
    let files = files_at(&repository, &fixture.commit("inside")).await.unwrap().copy().unwrap();
    assert_eq!(files.read(Path::new("alias"), 100).unwrap(), b"inside");
    assert!(matches!(files.read(Path::new("alias"), 2), Err(Error::TooLarge { .. })));
    for path in ["..", "/file", "here/..", "a/../../b"] {
        assert!(files.resolve(Path::new(""), path).is_err(), "{path}");
    }

    assert!(files.resolve(Path::new(""), "deep/../../c").is_ok());
    assert!(files.resolve_as_go(Path::new(""), "deep/../../c").is_err());
    assert_eq!(files.resolve_as_go(Path::new("x"), "../deep/../alias"), Ok("file".into()));

    for target in ["/absent", "../absent", "here/../absent", "out"] {
        link(target, "out");
        let error = files_at(&repository, &fixture.commit(target)).await.err().unwrap();
        assert!(error.to_string().contains("symbolic link out"), "{target}: {error}");
        fs::remove_file(fixture.origin.path().join("out")).unwrap();
    }
}

#[tokio::test]
async fn a_pull_request_is_listed_once_it_is_asked_for() {
    let fixture = Fixture::new(NEVER);
    fixture.commit("merged");
    fixture.git(&["checkout", "--detach"]);
    fixture.git(&["update-ref", "refs/pull/7/head", &fixture.commit("proposed")]);
    fixture.git(&["checkout", "main"]);
    let repository = fixture.open();
    for (revision, content) in [("main", "merged"), ("refs/pull/7/head", "proposed")] {
        let files = files_at(&repository, revision).await.unwrap();
        assert_eq!(files.read(Path::new("file"), 100).unwrap(), content.as_bytes());
    }
}

#[tokio::test]
async fn submodules_are_put_in_place_and_a_missing_one_is_no_empty_directory() {
    let [top, middle, inner] = [(); 3].map(|()| Fixture::new(NEVER));
    let pinned = inner.commit("pinned");
    inner.commit("later");
    let beside = format!("../{}", inner.origin.path().file_name().unwrap().display());
    let middle_commit = middle.commit_submodules(&[("inner", &beside, &pinned)]);
    symlink("vendor/middle/inner/file", top.origin.path().join("alias")).unwrap();
    top.commit("top");
    let commit = top.commit_submodules(&[
        ("vendor/middle", middle.remote().url(), &middle_commit),
        ("vendor/gone", "./absent", &pinned),
        ("vendor/stray", "", &pinned),
    ]);
    let repository = top.open();
    let commit = repository.resolve(&commit).await.unwrap();
    let whole = || repository.checkout_with_submodules(&commit, &Remote::public);

    let files = whole().await.unwrap();
    assert_eq!(files.read(Path::new("alias"), 100).unwrap(), b"pinned");
    assert!(Arc::ptr_eq(&files, &whole().await.unwrap()));
    assert!(files.require_complete(Path::new("vendor/middle")).is_ok());
    assert!(files.copy().unwrap().require_complete(Path::new("vendor")).is_err());
    for (path, cause) in [("vendor/gone", "git failed"), ("vendor/stray", ".gitmodules")] {
        let error = files.find(Path::new(""), path).unwrap_err().to_string();
        assert!(error.contains(path) && error.contains(cause), "{error}");
    }
    let alone = repository.checkout(&commit).await.unwrap();
    assert!(alone.find(Path::new(""), "vendor/middle").is_err());
}

#[tokio::test]
async fn no_link_leads_out_by_way_of_a_submodule() {
    let [top, inner] = [(); 2].map(|()| Fixture::new(NEVER));
    symlink(".", inner.origin.path().join("here")).unwrap();
    symlink("inner/here/../../absent", top.origin.path().join("out")).unwrap();
    top.commit("top");
    top.commit_submodules(&[("inner", inner.remote().url(), &inner.commit("inner"))]);
    let repository = top.open();
    let commit = repository.resolve("main").await.unwrap();
    let error = repository.checkout_with_submodules(&commit, &Remote::public).await.err().unwrap();
    assert!(error.to_string().contains("symbolic link out"), "{error}");
}

#[tokio::test]
async fn a_short_hash_of_two_commits_is_not_taken_for_a_missing_one() {
    let (fixture, dir) = (Fixture::new(NEVER), TempDir::new().unwrap());
    let tree = fixture.git(&["write-tree"]);
    // These messages were searched for, and give hashes that start alike.
    for message in ["13126", "13711"] {
        let text =
            format!("tree {tree}\nauthor a <a> 0 +0000\ncommitter a <a> 0 +0000\n\n{message}\n");
        fs::write(fixture.origin.path().join("commit"), text).unwrap();
        let commit = fixture.git(&["hash-object", "-t", "commit", "-w", "commit"]);
        fixture.git(&["branch", message, &commit]);
    }
    let options = Options { allow_local: true, ..Options::new(dir.path().into(), NEVER) };
    let mut ancestry = Ancestry::new(fixture.remote(), &options).unwrap();
    let error = ancestry.find("a542e61").await.unwrap_err().to_string();
    assert!(error.contains("give more digits"), "{error}");
    assert!(ancestry.find("a542e61c").await.unwrap().is_some());
    assert_eq!(ancestry.find("a542e610").await, Ok(None));
}

#[tokio::test]
async fn a_commit_contains_its_ancestors_and_nothing_else() {
    for filters in ["true", "false"] {
        let (fixture, dir) = (Fixture::new(NEVER), TempDir::new().unwrap());
        fixture.git(&["config", "uploadpack.allowFilter", filters]);
        let (before, wanted) = (fixture.commit("before"), fixture.commit("wanted"));
        let options = Options { allow_local: true, ..Options::new(dir.path().into(), NEVER) };
        let mut ancestry = Ancestry::new(fixture.remote(), &options).unwrap();
        let commit = ancestry.find(&wanted[..7]).await.unwrap().unwrap();
        assert_eq!(commit.as_str(), wanted);

        let later = fixture.commit("later");
        fixture.git(&["checkout", "--detach"]);
        let proposed = fixture.commit("proposed");
        fixture.git(&["update-ref", "refs/pull/7/head", &proposed]);
        fixture.git(&["checkout", "-b", "aside", &before]);
        let (aside, unknown) = (fixture.commit("aside"), "a".repeat(40));
        let cases = [
            (&*before, false),
            (&wanted, true),
            (&aside, false),
            (&unknown, false),
            (&later, true),
            (&proposed, true),
            ("--all", false),
        ];
        for (revision, expected) in cases {
            assert_eq!(ancestry.contains(revision, &commit).await, Ok(expected), "{revision}");
        }
        drop(fixture);
        assert!(ancestry.contains(&unknown, &commit).await.is_err());
    }
}

#[tokio::test]
async fn a_local_repository_needs_permission() {
    let fixture = Fixture::new(NEVER);
    let strict = Repositories::new(Options::new(fixture.origin.path().into(), NEVER));
    let error = strict.open(&fixture.remote(), || ()).err().unwrap();
    assert!(error.to_string().contains("--allow-local-repositories"), "{error}");
}

#[tokio::test]
async fn a_program_is_held_to_its_limits() {
    let home = TempDir::new().unwrap();
    let shell = |script| Program::new("sh", home.path()).args(["-c", script]);
    let slow = shell("sleep 60").run(Duration::from_millis(10)).await;
    assert!(matches!(slow, Err(Error::TooSlow { .. })), "{slow:?}");
    assert!(matches!(shell("yes").run(NEVER).await, Err(Error::TooLarge { .. })));
    let failed = shell("echo bad hunter2 >&2; exit 1").hiding(["hunter2"]).run(NEVER).await;
    assert_eq!(failed.unwrap_err().to_string(), "sh failed: bad ***");
}
