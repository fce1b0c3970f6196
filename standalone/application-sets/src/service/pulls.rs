//! Listing a repository's pull requests, which GitLab calls merge requests.

use serde::Deserialize;
use serde_json::{Value, json};
use towline_schema::text::prefix;

use super::{Answer, Forge, session::Session};
use crate::{
    params::slug,
    pattern::{Pattern, admits},
    spec::Text,
};

const SLUG_LENGTH: usize = 50;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Search {
    pub(crate) repository: Repository,
    pub(crate) filters: Vec<Filter>,
    /// Whether a repository that is not found just has no pull requests.
    pub(crate) may_be_missing: bool,
}

/// The settings below the forge's name.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Repository {
    pub(crate) owner: String,
    #[serde(alias = "project")]
    pub(crate) repo: Text,
    labels: Vec<String>,
    pull_request_state: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filter {
    #[serde(rename = "branchMatch")]
    branch: Option<Pattern>,
    #[serde(rename = "targetBranchMatch")]
    target_branch: Option<Pattern>,
    #[serde(rename = "titleMatch")]
    title: Option<Pattern>,
}

/// As GitLab writes it. The others' are turned into this.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct MergeRequest {
    iid: u64,
    title: String,
    source_branch: String,
    target_branch: String,
    /// A request whose branch was never pushed has none.
    sha: Option<String>,
    labels: Vec<String>,
    author: Option<User>,
}

/// As GitHub and Gitea write it.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct PullRequest {
    number: u64,
    title: String,
    head: End,
    base: End,
    labels: Option<Vec<Label>>,
    user: Option<User>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct End {
    #[serde(rename = "ref")]
    branch: String,
    sha: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Label {
    pub(super) name: String,
}

/// Gitea sends both.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct User {
    login: Option<String>,
    username: Option<String>,
}

impl Search {
    pub(super) async fn run(&self, forge: Forge, session: &Session<'_>) -> Result<Answer, String> {
        let Repository { owner, repo, labels, pull_request_state } = &self.repository;
        let (url, listed): (_, Option<Vec<_>>) = if forge == Forge::GitLab {
            let wanted = [("state", &**pull_request_state), ("labels", &labels.join(","))];
            let url = session.url(["projects", &repo.0, "merge_requests"], &wanted);
            let listed = session.list::<MergeRequest>(forge, &url).await?;
            (url, listed.map(Vec::from_iter))
        } else {
            let url = session.url(["repos", owner, &repo.0, "pulls"], &[("state", "open")]);
            let listed = session.list::<PullRequest>(forge, &url).await?.map(|pulls| {
                let is_labelled = |it: &MergeRequest| labels.iter().all(|l| it.labels.contains(l));
                pulls.into_iter().map(MergeRequest::from).filter(is_labelled).collect()
            });
            (url, listed)
        };
        if listed.is_none() && !self.may_be_missing {
            return Err(session.not_found(&url));
        }
        let chosen = listed.iter().flatten().filter(|request| {
            self.filters.is_empty() || self.filters.iter().any(|filter| filter.passes(request))
        });
        Ok(session.answer(&chosen.map(MergeRequest::row).collect::<Vec<_>>()))
    }
}

impl Filter {
    fn passes(&self, request: &MergeRequest) -> bool {
        admits(self.branch.as_ref(), &request.source_branch)
            && admits(self.target_branch.as_ref(), &request.target_branch)
            && admits(self.title.as_ref(), &request.title)
    }
}

impl MergeRequest {
    fn row(&self) -> Value {
        let sha = self.sha.as_deref().unwrap_or_default();
        let author = self.author.as_ref().and_then(|it| it.login.as_ref().or(it.username.as_ref()));
        json!({
            "number": self.iid.to_string(),
            "title": self.title,
            "branch": self.source_branch,
            "branch_slug": branch_slug(&self.source_branch),
            "target_branch": self.target_branch,
            "target_branch_slug": branch_slug(&self.target_branch),
            "head_sha": sha,
            "head_short_sha": prefix(sha, 8),
            "head_short_sha_7": prefix(sha, 7),
            "author": author.map_or("", String::as_str),
            "labels": self.labels,
        })
    }
}

impl From<PullRequest> for MergeRequest {
    fn from(PullRequest { number, title, head, base, labels, user }: PullRequest) -> Self {
        Self {
            iid: number,
            title,
            source_branch: head.branch,
            target_branch: base.branch,
            sha: head.sha,
            labels: labels.into_iter().flatten().map(|label| label.name).collect(),
            author: user,
        }
    }
}

/// Go's gosimple/slug spells out two signs, and drops quotes.
fn branch_slug(branch: &str) -> String {
    let spelt = branch.replace('&', "and").replace('@', "at").replace(['"', '\''], "");
    slug(&spelt, SLUG_LENGTH, true)
}
