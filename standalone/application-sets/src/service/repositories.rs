//! Listing the repositories of an organisation or group, with their branches.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use towline_schema::text::prefix;
use url::Url;

use super::{Answer, Forge, pulls::Label, session::Session};
use crate::{
    budget::check_rows,
    params::normalize,
    pattern::{Pattern, admits},
    spec::Text,
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Search {
    pub(crate) group: Group,
    pub(crate) filters: Vec<Filter>,
    pub(crate) protocol: CloneProtocol,
}

/// The settings below the forge's name.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "the switches are Argo CD's")]
pub(crate) struct Group {
    #[serde(alias = "organization", alias = "group")]
    pub(crate) owner: Text,
    all_branches: bool,
    exclude_archived_repos: bool,
    include_subgroups: bool,
    include_shared_projects: Option<bool>,
    topic: String,
    /// Without it Argo CD lists archived projects too, and with it only those. Both are listed here.
    #[serde(rename = "includeArchivedRepos")]
    _include_archived_repos: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CloneProtocol {
    #[default]
    #[serde(alias = "")]
    Ssh,
    Https,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Filter {
    repository_match: Option<Pattern>,
    label_match: Option<Pattern>,
    branch_match: Option<Pattern>,
    paths_exist: Option<Vec<String>>,
    paths_do_not_exist: Option<Vec<String>>,
}

/// The fields of all three forges. GitLab's `name` is a title, and its `path` is the name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Repository {
    id: u64,
    name: String,
    path: Option<String>,
    owner: Option<Account>,
    namespace: Option<Account>,
    /// GitLab has none for a project without commits.
    default_branch: Option<String>,
    #[serde(alias = "ssh_url_to_repo")]
    ssh_url: String,
    #[serde(alias = "http_url_to_repo")]
    clone_url: String,
    html_url: Option<String>,
    topics: Option<Vec<String>>,
    /// What GitLab called topics before its version 14.
    tag_list: Option<Vec<String>>,
    archived: Option<bool>,
    /// Only Gitea says so.
    empty: Option<bool>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Account {
    #[serde(alias = "full_path")]
    login: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Branch {
    name: String,
    commit: Commit,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Commit {
    #[serde(alias = "id")]
    sha: String,
}

/// One repository, as filters and rows see it on any forge.
struct Candidate<'a> {
    forge: Forge,
    session: &'a Session<'a>,
    repository: &'a Repository,
    owner: &'a str,
    name: &'a str,
    labels: Vec<String>,
}

impl Search {
    pub(super) async fn run(&self, forge: Forge, session: &Session<'_>) -> Result<Answer, String> {
        let Group { owner: Text(owner), include_subgroups, topic, .. } = &self.group;
        let url = if forge == Forge::GitLab {
            let with_shared = self.group.include_shared_projects.unwrap_or(true).to_string();
            let subgroups = include_subgroups.to_string();
            let wanted = [
                ("include_subgroups", &*subgroups),
                ("with_shared", &with_shared),
                ("topic", topic),
            ];
            session.url(["groups", owner, "projects"], &wanted)
        } else {
            session.url(["orgs", owner, "repos"], &[])
        };
        let listed = session.list::<Repository>(forge, &url).await?;
        let mut rows = Vec::new();
        for repository in &listed.ok_or_else(|| session.not_found(&url))? {
            if !self.group.exclude_archived_repos || repository.archived != Some(true) {
                let candidate = Candidate::new(forge, session, repository, owner).await?;
                rows.extend(self.rows(&candidate).await?);
                check_rows(rows.len())?;
            }
        }
        Ok(session.answer(&rows))
    }

    /// Argo CD sorts filters into those that look at branches and those that do not. A branch must
    /// pass one filter of each sort that the generator has, and an empty filter is of neither.
    async fn rows(&self, candidate: &Candidate<'_>) -> Result<Vec<Value>, String> {
        let (of_branches, of_names): (Vec<_>, Vec<_>) =
            self.filters.iter().filter(|it| !it.is_empty()).partition(|it| it.looks_at_branches());
        let may_pass =
            |sort: &[&Filter]| sort.is_empty() || sort.iter().any(|it| it.names(candidate));
        let mut rows = Vec::new();
        if !may_pass(&of_names) || !may_pass(&of_branches) {
            return Ok(rows);
        }
        for branch in candidate.branches(self.group.all_branches).await? {
            let mut passes = of_branches.is_empty();
            for filter in &of_branches {
                passes = passes || filter.passes(candidate, &branch.name).await?;
            }
            rows.extend(passes.then(|| candidate.row(&branch, self.protocol)));
        }
        Ok(rows)
    }
}

impl Filter {
    fn looks_at_branches(&self) -> bool {
        self.branch_match.is_some()
            || self.paths_exist.is_some()
            || self.paths_do_not_exist.is_some()
    }

    fn is_empty(&self) -> bool {
        !self.looks_at_branches() && self.repository_match.is_none() && self.label_match.is_none()
    }

    /// Whether it passes a repository, as far as that takes no request.
    fn names(&self, Candidate { name, labels, .. }: &Candidate<'_>) -> bool {
        let is_labelled = |pattern: &Pattern| labels.iter().any(|it| admits(Some(pattern), it));
        admits(self.repository_match.as_ref(), name)
            && self.label_match.as_ref().is_none_or(is_labelled)
    }

    async fn passes(&self, candidate: &Candidate<'_>, branch: &str) -> Result<bool, String> {
        if !self.names(candidate) || !admits(self.branch_match.as_ref(), branch) {
            return Ok(false);
        }
        for (paths, wanted) in [(&self.paths_exist, true), (&self.paths_do_not_exist, false)] {
            for path in paths.iter().flatten() {
                if candidate.has(branch, path.trim_end_matches('/')).await? != wanted {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

impl<'a> Candidate<'a> {
    async fn new(
        forge: Forge,
        session: &'a Session<'a>,
        repository: &'a Repository,
        group: &'a str,
    ) -> Result<Self, String> {
        let Repository { name, path, owner, namespace, topics, tag_list, .. } = repository;
        let account = namespace.as_ref().or(owner.as_ref()).filter(|_| forge != Forge::Gitea);
        let owner = account.and_then(|account| account.login.as_deref()).unwrap_or(group);
        let topics = topics.as_ref().filter(|topics| !topics.is_empty());
        let labels = topics.or(tag_list.as_ref()).cloned().unwrap_or_default();
        let name = path.as_ref().unwrap_or(name);
        let mut candidate = Self { forge, session, repository, owner, name, labels };
        // For Gitea, Argo CD takes the labels that issues can have, and not the topics.
        if forge == Forge::Gitea {
            let labels = session.list::<Label>(forge, &candidate.url(["labels"], &[])).await?;
            candidate.labels = labels.into_iter().flatten().map(|label| label.name).collect();
        }
        Ok(candidate)
    }

    fn url<'s>(
        &self,
        below: impl IntoIterator<Item = &'s str>,
        parameters: &[(&str, &str)],
    ) -> Url {
        let id = self.repository.id.to_string();
        let mut path = match self.forge {
            Forge::GitLab => vec!["projects", &id, "repository"],
            Forge::GitHub | Forge::Gitea => vec!["repos", self.owner, self.name],
        };
        for segment in below {
            path.push(segment);
        }
        self.session.url(path, parameters)
    }

    async fn branches(&self, all: bool) -> Result<Vec<Branch>, String> {
        let Repository { default_branch, empty, .. } = self.repository;
        let Some(name) = default_branch.as_deref().filter(|_| *empty != Some(true)) else {
            return Ok(Vec::new());
        };
        let url = self.url(["branches"].into_iter().chain((!all).then_some(name)), &[]);
        let found = if all {
            self.session.list(self.forge, &url).await?.map(Vec::from_iter)
        } else {
            self.session.get(&url).await?.map(|branch| vec![branch])
        };
        match (found, self.forge) {
            (Some(branches), _) => Ok(branches),
            // That is how these two report a repository without commits.
            (None, Forge::GitLab) => Ok(Vec::new()),
            (None, Forge::GitHub) if !all => Ok(Vec::new()),
            (None, _) => Err(self.session.not_found(&url)),
        }
    }

    async fn has(&self, branch: &str, path: &str) -> Result<bool, String> {
        let at = [("ref", branch)];
        let file = match self.forge {
            Forge::GitLab => self.url(["files", path], &at),
            _ => self.url(["contents"].into_iter().chain(path.split('/')), &at),
        };
        let is_found = self.session.get::<IgnoredAny>(&file).await?.is_some();
        if is_found || self.forge != Forge::GitLab {
            return Ok(is_found);
        }
        // Before its version 17.7, GitLab lists a directory that is not there as empty.
        let directory = self.url(["tree"], &[("ref", branch), ("path", path)]);
        let entries = self.session.get::<Vec<IgnoredAny>>(&directory).await?;
        Ok(entries.is_some_and(|entries| !entries.is_empty()))
    }

    fn row(&self, Branch { name, commit }: &Branch, protocol: CloneProtocol) -> Value {
        let Repository { id, ssh_url, clone_url, html_url, .. } = self.repository;
        let url = match (protocol, html_url) {
            (CloneProtocol::Ssh, _) => ssh_url,
            // That is what Argo CD gives, and it lacks the `.git`.
            (CloneProtocol::Https, Some(page)) if self.forge == Forge::Gitea => page,
            (CloneProtocol::Https, _) => clone_url,
        };
        json!({
            "organization": self.owner,
            "repository": self.name,
            "repository_id": id,
            "url": url,
            "branch": name,
            "branchNormalized": normalize(name),
            "sha": commit.sha,
            "short_sha": prefix(&commit.sha, 8),
            "short_sha_7": prefix(&commit.sha, 7),
            "labels": self.labels.join(","),
        })
    }
}
