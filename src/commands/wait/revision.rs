//! Which of the revisions that clusters report contain the commit that is waited for.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    time::Duration,
};

use serde::Deserialize;
use tokio::time::Instant;
use towline_git::{Access, Ancestry, Commit, Error, Options, Protocol, is_hash};
use towline_runtime::Client;
use towline_schema::argo::{Application, hydrated_source};

use crate::commands::render::NO_POLL;

/// How soon a repository that failed is asked again.
const RETRY: Duration = Duration::from_secs(30);

/// The commit, and all that has been learnt about it. The commit itself is known without Git.
pub(super) struct Wanted {
    /// In lower case, and perhaps short.
    pub(super) hash: String,
    options: Options,
    access: Option<Access>,
    repositories: BTreeMap<Origin, Repository>,
}

/// A Git repository, and the project that decides which credentials it gets.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Origin {
    url: String,
    project: String,
}

#[derive(Default)]
struct Repository {
    ancestry: Option<Ancestry>,
    finding: Finding,
    /// Whether each revision that was asked about contains the commit.
    answers: BTreeMap<String, bool>,
    failure: Option<(Instant, Error)>,
}

#[derive(Default, PartialEq)]
enum Finding {
    #[default]
    Unknown,
    Lacks,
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
    pub(super) fn new(hash: String, allow_local: bool) -> Self {
        let mut options = Options::new(env::temp_dir(), NO_POLL);
        options.allow_local = allow_local;
        Self { hash, options, access: None, repositories: BTreeMap::new() }
    }

    /// Whether any of some revisions is known to be the commit, or to descend from it.
    pub(super) fn is_in<'a>(&self, revisions: impl IntoIterator<Item = &'a str>) -> bool {
        revisions.into_iter().any(|revision| {
            (is_hash(revision) && revision.to_lowercase().starts_with(&self.hash))
                || self.repositories.values().any(|it| it.answers.get(revision) == Some(&true))
        })
    }

    /// Whether none of these repositories has the commit, for certain.
    pub(super) fn is_foreign_to<'a>(&self, origins: impl IntoIterator<Item = &'a Origin>) -> bool {
        let lacks =
            |origin| self.repositories.get(origin).is_some_and(|it| it.finding == Finding::Lacks);
        origins.into_iter().all(lacks)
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

    /// Asks the repositories about whichever of the revisions are new.
    pub(super) async fn learn(
        &mut self,
        (hub, namespace): (&Client, &str),
        origins: &BTreeSet<Origin>,
        revisions: &BTreeSet<String>,
    ) {
        let access = match &mut self.access {
            Some(access) => access,
            unread => unread.insert(Access::read(hub, namespace).await),
        };
        for origin in origins {
            let repository = self.repositories.entry(origin.clone()).or_default();
            if repository.failure.as_ref().is_some_and(|(when, _)| when.elapsed() < RETRY) {
                continue;
            }
            let open = || {
                let remote =
                    access.remote(Protocol::Git, &origin.url, namespace, &origin.project)?;
                Ancestry::new(remote, &self.options)
            };
            let asked = repository.ask(open, &self.hash, revisions).await;
            repository.failure = asked.err().map(|error| (Instant::now(), error));
        }
    }
}

impl Repository {
    async fn ask(
        &mut self,
        open: impl FnOnce() -> Result<Ancestry, Error>,
        hash: &str,
        revisions: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let ancestry = match &mut self.ancestry {
            Some(ancestry) => ancestry,
            unopened => unopened.insert(open()?),
        };
        if self.finding == Finding::Unknown {
            self.finding = ancestry.find(hash).await?.map_or(Finding::Lacks, Finding::Has);
        }
        let Finding::Has(commit) = &self.finding else { return Ok(()) };
        for revision in revisions {
            if !self.answers.contains_key(revision) {
                self.answers.insert(revision.clone(), ancestry.contains(revision, commit).await?);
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
    fn the_commit_itself_is_recognised_without_git() {
        let wanted = Wanted::new(hash(" ABCDEF1\n").unwrap(), false);
        assert!(wanted.is_in(["1.2.3", &format!("abcdef1{}", "0".repeat(33))]));
        assert!(!wanted.is_in(["abcdef1-rc", &"0".repeat(40)]));
        assert!(["main", "abcdef", ""].into_iter().all(|text| hash(text).is_err()));
    }
}
