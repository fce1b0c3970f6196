//! From a source's address and revision to its files.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_git::{Checkout, Commit, Protocol, Remote, Repository};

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
    /// The repositories must have been asked after this.
    refreshed: Option<Instant>,
    /// When to look again, for what no watch would announce.
    wake: Option<Duration>,
}

impl SourceCache {
    /// Asks the repositories again. Unless it is `hard`, an unchanged revision is not rendered.
    pub(crate) fn refresh(&mut self, hard: bool) {
        self.refreshed = Some(Instant::now());
        self.renders.retain(|(_, result)| result.is_ok() && !hard);
    }

    /// Lets go of what this pass did not use, and says when another is due.
    pub(crate) fn sweep(&mut self) -> Option<Duration> {
        self.repositories.sweep();
        self.charts.sweep();
        self.renders.sweep();
        self.wake.take()
    }

    pub(super) fn wake_after(&mut self, delay: Duration) {
        self.wake = Some(self.wake.map_or(delay, |sooner| sooner.min(delay)));
    }
}

/// A source at one revision.
pub(super) enum Origin {
    /// With the repository's address.
    Git(String, Repository, Commit),
    Chart(Arc<Chart>),
}

impl Origin {
    pub(super) fn revision(&self) -> String {
        match self {
            Self::Git(.., commit) => commit.to_string(),
            Self::Chart(chart) => chart.version.clone(),
        }
    }

    pub(super) async fn files(&self, writer: &StatusWriter) -> Result<Arc<Checkout>, Fault> {
        match self {
            Self::Chart(chart) => Ok(Arc::clone(&chart.files)),
            Self::Git(url, repository, commit) => Ok(writer
                .waiting_for(Awaited::Repository(url), repository.checkout(commit))
                .await?),
        }
    }
}

impl Render<'_> {
    pub(super) async fn origin(
        &mut self,
        source: &Source,
        revision: &str,
    ) -> Result<Origin, Fault> {
        let (Renderer { repositories, charts, tools }, cache) = (self.renderer, &mut *self.cache);
        let protocol = if source.chart.is_empty() { Protocol::Git } else { Protocol::Helm };
        let remote = tools.remote(self.resolved, protocol, &source.repo_url)?;
        let awaited = Awaited::Repository(remote.url());
        if protocol == Protocol::Helm {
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
        let commit = async {
            if let Some(since) = cache.refreshed {
                repository.refresh(since).await;
            }
            repository.resolve(revision).await
        };
        let commit = self.writer.waiting_for(awaited, commit).await?;
        Ok(Origin::Git(remote.url().into(), repository, commit))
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
}
