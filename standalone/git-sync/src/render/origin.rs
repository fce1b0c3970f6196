//! From a source's address and revision to its files.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_git::{Checkout, Commit, Error, Protocol, Remote, Repository};

use super::{
    Render, Rendered, Renderer,
    charts::{Chart, SharedChart, Wanted},
    job::Tools,
};
use crate::{
    fault::Fault,
    spec::{ResolvedSpec, Source},
    status::writer::{Awaited, StatusWriter},
    swept_cache::SweptCache,
};

/// What one Application keeps open between its passes.
#[derive(Default)]
pub(crate) struct SourceCache {
    repositories: SweptCache<Remote, Repository>,
    charts: SweptCache<Wanted, Arc<SharedChart>>,
    pub(super) renders: SweptCache<u64, (Instant, Result<Arc<Rendered>, Fault>)>,
    /// What the sources of the last render stood at, unless one could not be fetched.
    pub(crate) revisions: Vec<String>,
    /// The repositories must have been asked after this.
    refreshed: Option<Instant>,
    /// A revision of this pass that names both a tag and a branch.
    ambiguous: Option<String>,
    /// When to look again, for what no watch would announce.
    wake: Option<Duration>,
}

impl SourceCache {
    /// Asks the repositories again. Unless it is `hard`, an unchanged revision is not rendered.
    pub(crate) fn refresh(&mut self, hard: bool) {
        self.refreshed = Some(Instant::now());
        self.renders.retain(|(_, result)| result.is_ok() && !hard);
    }

    /// A cache that starts with this one's renders, and keeps nothing open for it.
    pub(crate) fn fork(&self) -> Self {
        let mut fork = Self { renders: self.renders.clone(), ..Self::default() };
        fork.forget_failures();
        fork
    }

    /// Has the repositories asked again, unless that was done after `since`.
    pub(crate) fn no_older_than(self, since: Instant) -> Self {
        Self { refreshed: Some(since), ..self }
    }

    pub(crate) fn forget_failures(&mut self) {
        self.renders.retain(|(_, result)| result.is_ok());
    }

    /// Lets go of what this pass did not use, and says when another is due.
    pub(crate) fn sweep(&mut self) -> Option<Duration> {
        self.repositories.sweep();
        self.charts.sweep();
        self.renders.sweep();
        self.ambiguous = None;
        self.wake.take()
    }

    /// What is odd about the revisions that this pass has resolved.
    pub(crate) fn warning(&self) -> Option<String> {
        self.ambiguous.as_ref().map(|revision| {
            format!(
                "targetRevision {revision:?} names both a tag and a branch, and the tag is used; \
                 write refs/tags/… or refs/heads/… to choose"
            )
        })
    }

    pub(super) fn wake_after(&mut self, delay: Duration) {
        self.wake = Some(self.wake.map_or(delay, |sooner| sooner.min(delay)));
    }
}

/// A source at one revision.
pub(super) enum Origin {
    Git(GitOrigin),
    Chart(Arc<Chart>),
}

pub(super) struct GitOrigin {
    url: String,
    repository: Repository,
    commit: Commit,
    /// These two find the credentials for submodules.
    tools: Arc<Tools>,
    resolved: Arc<ResolvedSpec>,
}

impl Origin {
    pub(super) fn revision(&self) -> String {
        match self {
            Self::Git(git) => git.commit.to_string(),
            Self::Chart(chart) => chart.version.clone(),
        }
    }

    pub(super) async fn files(&self, writer: &StatusWriter) -> Result<Arc<Checkout>, Fault> {
        match self {
            Self::Chart(chart) => Ok(Arc::clone(&chart.files)),
            Self::Git(git) => {
                let remote_at = |url: &str| git.tools.submodule(&git.resolved, url);
                let files = git.repository.checkout_with_submodules(&git.commit, &remote_at);
                Ok(writer.waiting_for(Awaited::Repository(&git.url), files).await?)
            }
        }
    }
}

impl Tools {
    /// The repository at `url`, with the credentials that the Application's project may use.
    pub(super) fn remote(
        &self,
        resolved: &ResolvedSpec,
        protocol: Protocol,
        url: &str,
    ) -> Result<Remote, Fault> {
        let project = &resolved.project.key;
        Ok(self.access.remote(protocol, url, &project.namespace, &project.name)?)
    }

    /// As in Argo CD, a project need not list a submodule. It must if a Secret is to sign in there,
    /// or a commit could read any repository that the cluster has credentials for.
    pub(super) fn submodule(&self, resolved: &ResolvedSpec, url: &str) -> Result<Remote, Error> {
        let as_source = |fault: Fault| Error::Invalid(fault.to_string());
        let remote = self.remote(resolved, Protocol::Git, url).map_err(as_source)?;
        if remote.has_login() {
            resolved.project.permit_source(remote.url()).map_err(as_source)?;
        }
        Ok(remote)
    }
}

impl Render<'_> {
    pub(super) async fn origin(
        &mut self,
        source: &Source,
        revision: &str,
    ) -> Result<Origin, Fault> {
        let (Renderer { repositories, charts, tools }, cache) = (self.renderer, &mut *self.cache);
        let is_git = source.is_git();
        let protocol = if is_git { Protocol::Git } else { Protocol::Helm };
        let remote = tools.remote(self.resolved, protocol, &source.repo_url)?;
        let awaited = Awaited::Repository(remote.url());
        if !is_git {
            let wanted = Wanted::of_source(remote.clone(), source, revision)?;
            let shared = cache.charts.get(&wanted);
            let shared = shared
                .unwrap_or_else(|| cache.charts.insert(wanted.clone(), charts.share(&wanted)));
            let chart = self
                .writer
                .waiting_for(awaited, shared.get(tools, &wanted, cache.refreshed))
                .await?;
            if !wanted.is_exactly(&chart) {
                cache.wake_after(tools.options.poll_interval);
            }
            return Ok(Origin::Chart(chart));
        }
        let repository = if let Some(repository) = cache.repositories.get(&remote) {
            repository
        } else {
            let notify = Arc::clone(self.notify);
            cache.repositories.insert(remote.clone(), repositories.open(&remote, move || notify())?)
        };
        let found = async {
            if let Some(since) = cache.refreshed {
                repository.refresh(since).await;
            }
            repository.resolve_with_prefix(revision, &source.tag_prefix).await
        };
        let found = self.writer.waiting_for(awaited, found).await?;
        if found.hides_branch {
            cache.ambiguous = Some(revision.into());
        }
        Ok(Origin::Git(GitOrigin {
            url: remote.url().into(),
            repository,
            commit: found.commit,
            tools: Arc::clone(tools),
            resolved: Arc::clone(self.resolved),
        }))
    }
}
