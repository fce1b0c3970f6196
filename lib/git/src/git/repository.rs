//! Sharing one clone and one poll among the users of a repository.

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Mutex as AsyncMutex, task::JoinSet, time::Instant};

use super::{
    clone::BareClone,
    refs::{Refs, is_hash, is_other_ref},
    snapshot::Snapshot,
    submodules::Assemblies,
};
use crate::{
    Checkout, Commit, Error, Remote, Resolution, VersionRange, credentials::address::Transport,
};

/// Checkouts that stay on disk while nobody reads them.
pub(super) const CACHED_CHECKOUTS: usize = 4;
/// How soon a repository that failed is asked again, unless the poll comes sooner.
const RETRY: Duration = Duration::from_secs(15);

/// How repositories are kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// An existing directory for clones and checkouts.
    pub dir: PathBuf,
    /// How often each repository is asked for its branches and tags.
    pub poll_interval: Duration,
    /// Whether a path or `file://` address may be read. Off by default.
    pub allow_local: bool,
    /// Working trees to read in place of the repositories that they were cloned from.
    pub snapshots: Vec<Snapshot>,
}

impl Options {
    /// Options that refuse local repositories.
    pub fn new(dir: PathBuf, poll_interval: Duration) -> Self {
        Self { dir, poll_interval, allow_local: false, snapshots: Vec::new() }
    }

    /// Fails unless `git` may read the remote.
    pub(super) fn permit(&self, remote: &Remote) -> Result<(), Error> {
        if remote.address.transport == Transport::Local && !self.allow_local {
            let way_out = "start towline with --allow-local-repositories to read it";
            return Err(Error::Invalid(format!(
                "{} is on the local disk; {way_out}",
                remote.url()
            )));
        }
        if remote.is_oci() {
            return Err(Error::Invalid(format!("{remote:?} is not a Git repository")));
        }
        Ok(())
    }
}

/// The repositories that are in use.
#[derive(Clone)]
pub struct Repositories {
    options: Arc<Options>,
    open: Arc<Mutex<HashMap<Remote, Weak<Polled>>>>,
}

struct Polled {
    shared: Arc<Shared>,
    _poll: JoinSet<()>,
}

struct Shared {
    clone: BareClone,
    options: Options,
    listing: Mutex<Option<Listing>>,
    is_listing: AsyncMutex<()>,
    /// When a user first asked for a ref that is no branch or tag.
    lists_all_since: OnceLock<Instant>,
    /// When a user last asked for news.
    refreshed: Mutex<Option<Instant>>,
    fetched: Mutex<Fetched>,
    is_fetching: AsyncMutex<()>,
    assemblies: Assemblies,
    listeners: Mutex<Vec<Weak<dyn Fn() + Send + Sync>>>,
}

struct Listing {
    asked: Instant,
    refs: Result<Arc<Refs>, Error>,
}

#[derive(Default)]
struct Fetched {
    checkouts: VecDeque<(Commit, Arc<Checkout>)>,
    abbreviations: HashMap<String, Commit>,
    /// By hash, so that a commit's many users do not each wait for it to fail.
    failures: HashMap<String, (Instant, Error)>,
}

impl Repositories {
    /// None is open yet.
    pub fn new(options: Options) -> Self {
        Self { options: Arc::new(options), open: Arc::default() }
    }

    /// Follows a repository for as long as the result lives. `on_change` is called when a branch
    /// or tag moves, and when the repository begins or ceases to fail.
    pub fn open(
        &self,
        remote: &Remote,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Result<Repository, Error> {
        self.options.permit(remote)?;
        let mut open = self.open.lock();
        let polled = if let Some(polled) = open.get(remote).and_then(Weak::upgrade) {
            polled
        } else {
            let polled = Arc::new(Polled::start(remote, &self.options)?);
            open.retain(|_, polled| polled.strong_count() > 0);
            open.insert(remote.clone(), Arc::downgrade(&polled));
            polled
        };
        let listener: Arc<dyn Fn() + Send + Sync> = Arc::new(on_change);
        let mut listeners = polled.shared.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        drop(listeners);
        Ok(Repository { polled, listener, all: self.clone(), submodules: Arc::default() })
    }
}

impl Polled {
    fn start(remote: &Remote, options: &Options) -> Result<Self, Error> {
        let snapshot = options.snapshots.iter().find(|snapshot| snapshot.stands_for(remote));
        let shared = Arc::new(Shared {
            clone: BareClone::new(remote.clone(), snapshot.cloned(), &options.dir)?,
            options: options.clone(),
            listing: Mutex::default(),
            is_listing: AsyncMutex::default(),
            lists_all_since: OnceLock::new(),
            assemblies: Assemblies::default(),
            refreshed: Mutex::default(),
            fetched: Mutex::default(),
            is_fetching: AsyncMutex::default(),
            listeners: Mutex::default(),
        });
        let mut poll = JoinSet::new();
        poll.spawn(Arc::clone(&shared).poll());
        Ok(Self { shared, _poll: poll })
    }
}

impl Shared {
    async fn poll(self: Arc<Self>) {
        let interval = self.options.poll_interval;
        let mut refs = self.list(None).await;
        loop {
            tokio::time::sleep(if refs.is_ok() { interval } else { interval.min(RETRY) }).await;
            refs = self.list(Some(Instant::now())).await;
        }
    }

    /// The refs as they were at `since` or later. Those who ask together share one request.
    async fn list(&self, since: Option<Instant>) -> Result<Arc<Refs>, Error> {
        let known = || {
            let listing = self.listing.lock();
            listing.as_ref().filter(|last| Some(last.asked) >= since).map(|last| last.refs.clone())
        };
        once_for_all(&self.is_listing, known, Box::pin(self.list_now())).await
    }

    async fn list_now(&self) -> Result<Arc<Refs>, Error> {
        let (asked, all) = (Instant::now(), self.lists_all_since.get().is_some());
        let refs = self.clone.list_refs(all).await.map(Arc::new);
        let before = self.listing.lock().replace(Listing { asked, refs: refs.clone() });
        // Git's words for one failure vary, with the time that it waited for instance.
        if before.is_none_or(|before| before.refs.as_ref().ok() != refs.as_ref().ok()) {
            if let Err(error) = &refs {
                tracing::warn!(repository = self.clone.url(), "{error}; retrying");
            }
            let listeners: Vec<_> =
                self.listeners.lock().iter().filter_map(Weak::upgrade).collect();
            for listener in listeners {
                listener();
            }
        }
        refs
    }
}

/// One user's hold on a repository.
#[derive(Clone)]
pub struct Repository {
    polled: Arc<Polled>,
    listener: Arc<dyn Fn() + Send + Sync>,
    all: Repositories,
    /// Those of the last checkout, held so that the next finds them fetched.
    pub(super) submodules: Arc<Mutex<Vec<Self>>>,
}

impl Repository {
    /// Asks for the branches and tags now, unless that was done after `since`.
    pub async fn refresh(&self, since: Instant) {
        let shared = &self.polled.shared;
        {
            let mut refreshed = shared.refreshed.lock();
            *refreshed = (*refreshed).max(Some(since));
        }
        drop(shared.list(Some(since)).await);
    }

    /// The commit that a ref, a hash, a range of tags or `HEAD` named at the last poll. Empty means
    /// `HEAD`.
    pub async fn resolve(&self, revision: &str) -> Result<Commit, Error> {
        Ok(self.resolve_with_prefix(revision, "").await?.commit)
    }

    /// As [`Repository::resolve`], where the tag of a version starts with `tag_prefix`.
    pub async fn resolve_with_prefix(
        &self,
        revision: &str,
        tag_prefix: &str,
    ) -> Result<Resolution, Error> {
        if let Some(commit) = Commit::parse(revision) {
            return Ok(commit.into());
        }
        let shared = &self.polled.shared;
        let since =
            is_other_ref(revision).then(|| *shared.lists_all_since.get_or_init(Instant::now));
        if let Some(found) = shared.list(since).await?.find(revision, tag_prefix) {
            return Ok(found);
        } else if !is_hash(revision) {
            let is_range = VersionRange::of_revision(revision).is_some();
            let what = if is_range { "tag in the range" } else { "branch or tag" };
            let after = if tag_prefix.is_empty() { "" } else { " after the tagPrefix " };
            let url = shared.clone.url();
            return Err(Error::Invalid(format!(
                "{url} has no {what} {revision:?}{after}{tag_prefix}"
            )));
        }
        let known = |fetched: &Fetched| fetched.abbreviations.get(revision).cloned();
        let fetch = async {
            let commit = shared.clone.obtain(revision).await?;
            shared.fetched.lock().abbreviations.insert(revision.to_owned(), commit.clone());
            Ok(commit)
        };
        Ok(self.fetch_unless_known(revision, known, Box::pin(fetch)).await?.into())
    }

    /// The files of a commit, without those of its submodules. A failure is not announced again: try later.
    pub async fn checkout(&self, commit: &Commit) -> Result<Arc<Checkout>, Error> {
        let shared = &self.polled.shared;
        let known = |fetched: &Fetched| {
            Some(Arc::clone(&fetched.checkouts.iter().find(|(cached, _)| cached == commit)?.1))
        };
        let fetch = async {
            let checkout = Arc::new(shared.clone.check_out(commit, &shared.options.dir).await?);
            let checkouts = &mut shared.fetched.lock().checkouts;
            checkouts.truncate(CACHED_CHECKOUTS - 1);
            checkouts.push_front((commit.clone(), Arc::clone(&checkout)));
            Ok(checkout)
        };
        self.fetch_unless_known(commit.as_str(), known, Box::pin(fetch)).await
    }

    pub(super) fn remote(&self) -> &Remote {
        &self.polled.shared.clone.remote
    }

    pub(super) fn assemblies(&self) -> &Assemblies {
        &self.polled.shared.assemblies
    }

    /// Follows another repository for the same user.
    pub(super) fn open_beside(&self, remote: &Remote) -> Result<Self, Error> {
        let listener = Arc::clone(&self.listener);
        self.all.open(remote, move || listener())
    }

    /// As [`Repository::checkout`], but it waits for no server that failed its last poll.
    pub(super) async fn checkout_if_up(&self, commit: &Commit) -> Result<Arc<Checkout>, Error> {
        let shared = &self.polled.shared;
        let is_here = shared.fetched.lock().checkouts.iter().any(|(cached, _)| cached == commit);
        if !is_here {
            shared.list(None).await?;
        }
        self.checkout(commit).await
    }

    /// A clone takes one fetch at a time. Whoever needs none does not wait for one that hangs.
    async fn fetch_unless_known<T>(
        &self,
        hash: &str,
        known: impl Fn(&Fetched) -> Option<T>,
        fetch: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let shared = &self.polled.shared;
        let answer = || {
            let (interval, refreshed) = (shared.options.poll_interval, *shared.refreshed.lock());
            let mut fetched = shared.fetched.lock();
            fetched.failures.retain(|_, (when, error)| {
                when.elapsed() < pause_after(error, refreshed > Some(*when), interval)
            });
            known(&fetched).map(Ok).or_else(|| Some(Err(fetched.failures.get(hash)?.1.clone())))
        };
        once_for_all(&shared.is_fetching, answer, async {
            fetch.await.inspect_err(|error| {
                shared.fetched.lock().failures.insert(hash.into(), (Instant::now(), error.clone()));
            })
        })
        .await
    }
}

/// Runs `ask` unless its answer is `known`, or becomes so while another caller has the `turn`.
pub(super) async fn once_for_all<T>(
    turn: &AsyncMutex<()>,
    known: impl Fn() -> Option<T>,
    ask: impl Future<Output = T>,
) -> T {
    if let Some(answer) = known() {
        return answer;
    }
    let _turn = turn.lock().await;
    if let Some(answer) = known() { answer } else { ask.await }
}

/// How long a failure is remembered. Learning that a commit does not exist takes a whole clone.
fn pause_after(error: &Error, is_refreshed: bool, poll_interval: Duration) -> Duration {
    match error {
        Error::Invalid(_) if !is_refreshed => poll_interval,
        _ => poll_interval.min(RETRY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_commit_is_remembered_for_a_poll_unless_a_user_refreshes() {
        let (missing, poll) = (Error::Invalid("no commit".into()), Duration::from_mins(3));
        assert_eq!(pause_after(&missing, false, poll), poll);
        assert_eq!(pause_after(&missing, true, poll), RETRY);
        assert_eq!(pause_after(&Error::Disk("full".into()), false, poll), RETRY);
    }
}
