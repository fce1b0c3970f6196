//! Which of the revisions that clusters report contain the commit that is waited for.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, mem,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use serde::Deserialize;
use tokio::{sync::Semaphore, time::Instant};
use towline_git::{Access, Ancestry, Commit, Error, Options, Protocol, is_hash};
use towline_runtime::Client;
use towline_schema::argo::{Application, hydrated_source};

use crate::commands::render::NO_POLL;

/// How soon a repository is asked again after a failure, or about a revision that it lacked.
const RETRY: Duration = Duration::from_secs(30);
/// How soon one that lacks the commit is, as it may be a mirror that lags.
const SECOND_LOOK: Duration = Duration::from_secs(5);
const MOST_ASKED_AT_ONCE: usize = 8;

/// The commit, and all that has been learnt about it. The commit itself is known without Git.
pub(super) struct Wanted {
    /// In lower case, and perhaps short.
    pub(super) hash: String,
    /// How often a repository must lack the commit for that to be believed.
    denials_needed: usize,
    options: Options,
    access: Option<Access>,
    repositories: BTreeMap<Origin, Repository>,
    /// They go on only while they are [heard](Self::hear).
    inquiries: FuturesUnordered<LocalBoxFuture<'static, (Origin, Repository)>>,
    turns: Arc<Semaphore>,
}

/// A Git repository, and the project that decides which credentials it gets.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin {
    url: String,
    project: String,
}

#[derive(Default)]
struct Repository {
    /// An inquiry has it while `is_being_asked`.
    ancestry: Option<Ancestry>,
    is_being_asked: bool,
    known: Knowledge,
    failure: Option<(Instant, Error)>,
}

#[derive(Clone, Default)]
struct Knowledge {
    finding: Finding,
    /// Whether each revision that it has contains the commit.
    answers: BTreeMap<String, bool>,
    /// The revisions that it lacked, and when.
    lacked: BTreeMap<String, Instant>,
}

#[derive(Clone, Default)]
enum Finding {
    #[default]
    Unknown,
    Lacks {
        times: usize,
        last: Instant,
    },
    Has(Commit),
}

/// Reads the value of `--revision`.
pub(super) fn hash(text: &str) -> Result<String, &'static str> {
    let why =
        "write a commit's hash, or at least its first 7 digits, as `git rev-parse HEAD` prints";
    Some(text.trim().to_lowercase()).filter(|hash| is_hash(hash)).ok_or(why)
}

/// The Git repositories among an Application's sources.
pub(super) fn origins(application: &Application) -> Vec<Origin> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Spec {
        project: String,
        source: Option<Source>,
        sources: Option<Vec<Source>>,
        source_hydrator: Option<serde_json::Value>,
    }
    #[derive(Deserialize)]
    struct Source {
        #[serde(rename = "repoURL")]
        url: String,
        chart: Option<String>,
    }
    let spec = application.spec.as_ref().and_then(|spec| spec.parse().ok());
    let Spec { project, source, sources, source_hydrator } = spec.unwrap_or_default();
    let hydrated = source_hydrator.and_then(|it| Source::deserialize(hydrated_source(&it)).ok());
    let sources = sources.filter(|sources| !sources.is_empty());
    let sources = sources.unwrap_or_else(|| hydrated.or(source).into_iter().collect());
    let is_git = |source: &Source| {
        source.chart.as_deref().is_none_or(str::is_empty) && !source.url.starts_with("oci://")
    };
    let origin = |Source { url, .. }| Origin { url, project: project.clone() };
    sources.into_iter().filter(is_git).map(origin).collect()
}

impl Wanted {
    pub(super) fn new(hash: String, allow_local: bool, looks_once: bool) -> Self {
        let mut options = Options::new(env::temp_dir(), NO_POLL);
        options.allow_local = allow_local;
        Self {
            hash,
            denials_needed: if looks_once { 1 } else { 2 },
            options,
            access: None,
            repositories: BTreeMap::new(),
            inquiries: FuturesUnordered::new(),
            turns: Arc::new(Semaphore::new(MOST_ASKED_AT_ONCE)),
        }
    }

    /// Whether any of some revisions is known to be the commit, or to descend from it.
    pub(super) fn is_in<'a>(&self, revisions: impl IntoIterator<Item = &'a str>) -> bool {
        revisions.into_iter().any(|revision| {
            (is_hash(revision) && revision.to_lowercase().starts_with(&self.hash))
                || self.answer(revision) == Some(true)
        })
    }

    fn answer(&self, revision: &str) -> Option<bool> {
        self.repositories.values().filter_map(|it| it.known.answers.get(revision).copied()).max()
    }

    /// Whether none of these repositories has the commit, for certain.
    pub(super) fn is_foreign_to<'a>(&self, origins: impl IntoIterator<Item = &'a Origin>) -> bool {
        origins.into_iter().all(|origin| {
            let finding = self.repositories.get(origin).map(|it| &it.known.finding);
            matches!(finding, Some(Finding::Lacks { times, .. }) if *times >= self.denials_needed)
        })
    }

    /// Why a later commit might go unrecognised.
    pub(super) fn doubt(&self) -> Option<String> {
        let mut repositories = self.repositories.values();
        let (_, error) = repositories.find_map(|repository| repository.failure.as_ref())?;
        Some(format!(
            "cannot tell which later commits contain {}, so only that commit itself counts: \
             {error}. Repositories are read with the hub's repository Secrets, if you may list those.",
            self.hash
        ))
    }

    /// Says so, if a repository has yet to answer for the first time.
    pub(super) fn delay(&self) -> Option<String> {
        let mut asked = self.repositories.values().filter(|it| it.is_being_asked);
        let is_slow = asked.any(|it| matches!(it.known.finding, Finding::Unknown));
        is_slow.then(|| "Git did not answer in time.".into())
    }

    /// Begins to ask each repository that may have news of the commit or of the revisions.
    pub(super) async fn ask(
        &mut self,
        (hub, namespace): (&Client, &str),
        origins: &BTreeSet<Origin>,
        revisions: &BTreeSet<String>,
    ) {
        let is_open = |revision: &&String| is_hash(revision) && self.answer(revision).is_none();
        let open: Vec<_> = revisions.iter().filter(is_open).cloned().collect();
        let access = match &mut self.access {
            Some(access) => access,
            unread => unread.insert(Access::read(hub, namespace).await),
        };
        for origin in origins {
            let repository = self.repositories.entry(origin.clone()).or_default();
            if !repository.is_due(&open, Instant::now()) {
                continue;
            }
            let open_it = || {
                let remote =
                    access.remote(Protocol::Git, &origin.url, namespace, &origin.project)?;
                Ancestry::new(remote, &self.options)
            };
            let ancestry = repository.ancestry.take().map_or_else(open_it, Ok);
            repository.is_being_asked = true;
            let (origin, hash, open) = (origin.clone(), self.hash.clone(), open.clone());
            let (known, turns) = (repository.known.clone(), Arc::clone(&self.turns));
            self.inquiries.push(Box::pin(async move {
                let _turn = turns.acquire().await;
                (origin, Repository::after_asking(ancestry, known, &hash, &open).await)
            }));
        }
    }

    /// Takes in the next answer. `None` if nothing has been asked.
    pub(super) async fn hear(&mut self) -> Option<()> {
        let (origin, repository) = self.inquiries.next().await?;
        self.repositories.insert(origin, repository);
        Some(())
    }

    pub(super) async fn hear_all(&mut self) {
        while self.hear().await.is_some() {}
    }
}

impl Repository {
    fn is_due(&self, revisions: &[String], now: Instant) -> bool {
        let is_resting = self.failure.as_ref().is_some_and(|(when, _)| now - *when < RETRY);
        let may_have_news = match self.known.finding {
            Finding::Unknown => true,
            Finding::Lacks { last, .. } => now - last >= SECOND_LOOK,
            Finding::Has(_) => revisions.iter().any(|it| self.known.may_have(it, now)),
        };
        may_have_news && !is_resting && !self.is_being_asked
    }

    async fn after_asking(
        mut ancestry: Result<Ancestry, Error>,
        mut known: Knowledge,
        hash: &str,
        revisions: &[String],
    ) -> Self {
        let asked = match &mut ancestry {
            Ok(ancestry) => known.extend(ancestry, hash, revisions).await,
            Err(error) => Err(error.clone()),
        };
        let failure = asked.err().map(|error| (Instant::now(), error));
        Self { ancestry: ancestry.ok(), is_being_asked: false, known, failure }
    }
}

impl Knowledge {
    fn may_have(&self, revision: &str, now: Instant) -> bool {
        self.lacked.get(revision).is_none_or(|when| now - *when >= RETRY)
    }

    async fn extend(
        &mut self,
        ancestry: &mut Ancestry,
        hash: &str,
        revisions: &[String],
    ) -> Result<(), Error> {
        if !matches!(self.finding, Finding::Has(_)) {
            // After a failure, it is no longer known to lack the commit.
            let before = mem::take(&mut self.finding);
            let times = if let Finding::Lacks { times, .. } = before { times + 1 } else { 1 };
            let found = ancestry.find(hash).await?;
            self.finding =
                found.map_or(Finding::Lacks { times, last: Instant::now() }, Finding::Has);
        }
        let Finding::Has(commit) = &self.finding else { return Ok(()) };
        for revision in revisions {
            if !self.may_have(revision, Instant::now()) {
                continue;
            }
            if ancestry.find(revision).await?.is_some() {
                self.answers.insert(revision.clone(), ancestry.contains(revision, commit).await?);
            } else {
                self.lacked.insert(revision.clone(), Instant::now());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_git_sources_can_have_a_commit() {
        let (git, chart) = (json!({"repoURL": "a"}), json!({"repoURL": "b", "chart": "web"}));
        let cases = [
            (json!({"source": git, "sources": []}), vec!["a"]),
            (json!({"source": {"repoURL": "x"}, "sources": [chart, git]}), vec!["a"]),
            (json!({"source": {"repoURL": "oci://example.com/web"}}), vec![]),
            (json!({"sourceHydrator": {"drySource": git}}), vec!["a"]),
            (json!({"source": 7}), vec![]),
        ];
        for (spec, expected) in cases {
            let application = serde_json::from_str(&json!({"spec": spec}).to_string()).unwrap();
            let urls: Vec<_> = origins(&application).into_iter().map(|origin| origin.url).collect();
            assert_eq!(urls, expected, "{spec}");
        }
    }

    #[test]
    fn a_repository_is_asked_again_about_what_it_lacked() {
        let (start, origin) = (Instant::now(), Origin { url: "a".into(), project: String::new() });
        let lacking = |times| {
            let finding = Finding::Lacks { times, last: start };
            let known = Knowledge { finding, ..Knowledge::default() };
            Repository { known, ..Repository::default() }
        };
        for times in [1, 9] {
            let is_due = |after| lacking(times).is_due(&[], start + after);
            assert_eq!([SECOND_LOOK / 2, SECOND_LOOK].map(is_due), [false, true]);
        }
        let known = Knowledge { lacked: [("later".into(), start)].into(), ..Knowledge::default() };
        let may_have = |after| known.may_have("later", start + after);
        assert_eq!([RETRY / 2, RETRY].map(may_have), [false, true]);

        for (times, looks_once, expected) in [(1, false, false), (2, false, true), (1, true, true)]
        {
            let mut wanted = Wanted::new("aaaaaaa".into(), false, looks_once);
            wanted.repositories.insert(origin.clone(), lacking(times));
            assert_eq!(wanted.is_foreign_to([&origin]), expected, "{times} {looks_once}");
        }
    }

    #[test]
    fn the_commit_itself_is_recognised_without_git() {
        let wanted = Wanted::new(hash(" ABCDEF1\n").unwrap(), false, false);
        assert!(wanted.is_in(["1.2.3", &format!("abcdef1{}", "0".repeat(33))]));
        assert!(!wanted.is_in(["abcdef1-rc", &"0".repeat(40)]));
        assert!(["main", "abcdef", ""].into_iter().all(|text| hash(text).is_err()));
    }
}
