//! From an Application's sources to its manifests.

mod capabilities;
mod charts;
mod directory;
mod documents;
mod failure;
mod helm;
mod kustomize;
mod variables;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use tokio::{sync::Semaphore, time::Instant};
use towline_apply::compare::fingerprint;
use towline_git::{Access, Checkout, Commit, Program, Protocol, Remote, Repositories, Repository};
use towline_runtime::Client;

use self::{
    capabilities::Capabilities,
    charts::{Chart, Charts, Wanted},
    documents::Found,
    variables::Variables,
};
use crate::{
    cluster::objects::Notify,
    fault::Fault,
    json::digest,
    spec::{
        application::{Directory, Helm, Kustomize, Source, Sources},
        manifest::Manifest,
        resolved::ResolvedSpec,
    },
    swept_cache::SweptCache,
};

/// For each run of `helm` or `kustomize`.
const DEADLINE: Duration = Duration::from_secs(90);
/// Each program takes some tens of megabytes, and a small cluster has few to spare.
const RENDERS_AT_ONCE: usize = 4;
/// How soon a failure is tried again, unless the poll comes sooner.
const RETRY: Duration = Duration::from_secs(30);
const MAX_FILE_BYTES: u64 = 10 << 20;

/// What an Application's sources hold at some revisions.
#[derive(Default)]
pub(crate) struct Rendered {
    /// A commit or chart version for each source.
    pub(crate) revisions: Vec<String>,
    /// `Directory`, `Helm` or `Kustomize` for each source; empty for one that is only a `ref`.
    pub(crate) types: Vec<&'static str>,
    pub(crate) manifests: Vec<Arc<Manifest>>,
    /// Of all the manifests.
    pub(crate) digest: String,
    /// A source that holds nothing but hooks.
    pub(crate) empty_source: Option<String>,
    /// Documents that are not Kubernetes objects.
    pub(crate) skipped: Vec<String>,
}

/// What one Application keeps open between its passes.
#[derive(Default)]
pub(crate) struct SourceCache {
    repositories: SweptCache<Remote, Repository>,
    charts: SweptCache<Wanted, Arc<charts::Slot>>,
    renders: SweptCache<u64, (Instant, Result<Arc<Rendered>, Fault>)>,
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

    fn wake_after(&mut self, delay: Duration) {
        self.wake = Some(self.wake.map_or(delay, |sooner| sooner.min(delay)));
    }
}

enum Origin {
    Git(Repository, Commit),
    Chart(Arc<Chart>),
}

impl Origin {
    fn revision(&self) -> String {
        match self {
            Self::Git(_, commit) => commit.to_string(),
            Self::Chart(chart) => chart.version.clone(),
        }
    }

    /// The files, and the directory among them that `source` means.
    async fn files(&self, source: &Source) -> Result<(Arc<Checkout>, PathBuf), Fault> {
        match self {
            Self::Chart(chart) => Ok((Arc::clone(&chart.files), chart.dir.clone())),
            Self::Git(repository, commit) => {
                let files = repository.checkout(commit).await?;
                let dir = files.find(Path::new(""), &source.path)?;
                if !files.root().join(&dir).is_dir() {
                    return Err(Fault(format!("the path {} is not a directory", source.path)));
                }
                Ok((files, dir))
            }
        }
    }
}

/// One source, ready to be rendered.
struct Job<'a> {
    renderer: &'a Renderer,
    resolved: &'a ResolvedSpec,
    source: &'a Source,
    /// Where the source is in the Application, as a JSONPath.
    field: String,
    revision: String,
    files: Arc<Checkout>,
    dir: PathBuf,
    variables: Variables,
    /// The files of the sources that have a `ref`, by that name.
    references: &'a [(&'a str, Arc<Checkout>)],
}

pub(crate) struct Renderer {
    access: Access,
    repositories: Repositories,
    charts: Charts,
    capabilities: Capabilities,
    program_turns: Semaphore,
    /// Apart from the programs', which may each take until their deadline.
    directory_turns: Semaphore,
    options: towline_git::Options,
}

impl Renderer {
    pub(crate) fn new(client: &Client, access: Access, options: towline_git::Options) -> Self {
        Self {
            access,
            repositories: Repositories::new(options.clone()),
            charts: Charts::default(),
            capabilities: Capabilities::new(client),
            program_turns: Semaphore::new(RENDERS_AT_ONCE),
            directory_turns: Semaphore::new(RENDERS_AT_ONCE),
            options,
        }
    }

    /// Renders `sources`. An entry of `revisions` takes the place of that source's own.
    pub(crate) async fn rendered(
        &self,
        resolved: &ResolvedSpec,
        sources: &Sources,
        revisions: &[String],
        source_cache: &mut SourceCache,
        notify: &Notify,
    ) -> Result<Arc<Rendered>, Fault> {
        let mut origins = Vec::new();
        for (index, source) in sources.each.iter().enumerate() {
            let pinned = revisions.get(index).filter(|revision| !revision.is_empty());
            let revision = pinned.unwrap_or(&source.target_revision).trim();
            let origin = self.origin(resolved, source, revision, source_cache, notify).await;
            origins.push(origin.inspect_err(|_| source_cache.wake_after(self.retry()))?);
        }
        let revisions: Vec<_> = origins.iter().map(Origin::revision).collect();
        let namespace = namespace_manifest(resolved);
        let names = (&resolved.owner, &resolved.rendered_as, &resolved.project.key);
        let key = fingerprint(&(sources, &revisions, names, &namespace));

        let known = source_cache.renders.get(&key);
        let known = known.filter(|(at, result)| result.is_ok() || at.elapsed() < self.retry());
        let (_, result) = if let Some(known) = known {
            known
        } else {
            let rendered = self.render(resolved, sources, &origins, namespace).await;
            source_cache.renders.insert(key, (Instant::now(), rendered.map(Arc::new)))
        };
        result.inspect_err(|_| source_cache.wake_after(self.retry()))
    }

    fn retry(&self) -> Duration {
        self.options.poll_interval.min(RETRY)
    }

    fn remote(
        &self,
        resolved: &ResolvedSpec,
        protocol: Protocol,
        url: &str,
    ) -> Result<Remote, Fault> {
        let project = &resolved.project.key;
        Ok(self.access.remote(protocol, url, &project.namespace, &project.name)?)
    }

    async fn origin(
        &self,
        resolved: &ResolvedSpec,
        source: &Source,
        revision: &str,
        source_cache: &mut SourceCache,
        notify: &Notify,
    ) -> Result<Origin, Fault> {
        if !source.chart.is_empty() {
            let remote = charts::remote(self, resolved, &source.repo_url)?;
            let wanted = Wanted::new(remote, source, revision)?;
            let slot = source_cache.charts.get(&wanted).unwrap_or_else(|| {
                source_cache.charts.insert(wanted.clone(), self.charts.slot(&wanted))
            });
            let chart = slot.get(self, &wanted, source_cache.refreshed).await?;
            if !wanted.is_exactly(&chart) {
                source_cache.wake_after(self.options.poll_interval);
            }
            return Ok(Origin::Chart(chart));
        }
        let remote = self.remote(resolved, Protocol::Git, &source.repo_url)?;
        let repository = if let Some(repository) = source_cache.repositories.get(&remote) {
            repository
        } else {
            let notify = Arc::clone(notify);
            let repository = self.repositories.open(&remote, move || notify())?;
            source_cache.repositories.insert(remote, repository)
        };
        if let Some(since) = source_cache.refreshed {
            repository.refresh(since).await;
        }
        let commit = repository.resolve(revision).await?;
        Ok(Origin::Git(repository, commit))
    }

    async fn render(
        &self,
        resolved: &ResolvedSpec,
        sources: &Sources,
        origins: &[Origin],
        namespace: Option<serde_json::Value>,
    ) -> Result<Rendered, Fault> {
        let mut references = Vec::new();
        for (source, origin) in sources.each.iter().zip(origins) {
            if !source.reference.is_empty() {
                references.push((source.reference.as_str(), origin.files(source).await?.0));
            }
        }
        let (mut rendered, mut found) = (Rendered::default(), Found::default());
        for (index, (source, origin)) in sources.each.iter().zip(origins).enumerate() {
            rendered.revisions.push(origin.revision());
            if source.path.is_empty() && source.chart.is_empty() {
                rendered.types.push("");
                continue;
            }
            let (files, dir) = origin.files(source).await?;
            let variables = Variables::new(resolved, source, &origin.revision());
            let field = if sources.are_several {
                format!(".spec.sources[{index}]")
            } else {
                ".spec.source".into()
            };
            let job = Job {
                renderer: self,
                resolved,
                source,
                field,
                revision: origin.revision(),
                files,
                dir,
                variables,
                references: &references,
            };
            let (type_, of_source) = job.run().await?;
            if of_source.manifests.iter().all(|manifest| manifest.hook.is_some()) {
                rendered.empty_source = Some(format!("{}{}", source.path, source.chart));
            }
            rendered.types.push(type_);
            found.append(of_source)?;
        }
        if found.manifests.is_empty() && rendered.empty_source.is_none() {
            // Every source is only a `ref`.
            rendered.empty_source =
                sources.each.first().map(|source| format!("${}", source.reference));
        }
        if let Some(namespace) = namespace {
            let mut manifest = Manifest::new(namespace, "managedNamespaceMetadata".into())?;
            manifest.is_tracked = false;
            if !found.manifests.iter().any(|other| other.id == manifest.id) {
                found.manifests.push(manifest);
            }
        }
        rendered.digest =
            digest(found.manifests.iter().map(|manifest| manifest.digest.as_str()).collect());
        rendered.manifests = found.manifests.into_iter().map(Arc::new).collect();
        rendered.skipped = found.skipped;
        Ok(rendered)
    }
}

impl Job<'_> {
    /// Picks the tool as Argo CD does: by the options that are set, or else by the files.
    async fn run(&self) -> Result<(&'static str, Found), Fault> {
        let (source, dir) = (self.source, self.files.root().join(&self.dir));
        let overrides = format!(".argocd-source-{}.yaml", self.resolved.rendered_as.instance);
        let overrides = [".argocd-source.yaml", &overrides];
        if let Some(file) = overrides.iter().find(|file| dir.join(file).exists()) {
            return Err(Fault::unsupported(self.dir.join(file).display()));
        }
        let mut chosen = (
            source.helm != Helm::default() || !source.chart.is_empty(),
            source.kustomize != Kustomize::default(),
            source.directory != Directory::default(),
        );
        if chosen == (false, false, false) {
            let is_chart = dir.join("Chart.yaml").exists();
            chosen = (
                is_chart,
                !is_chart && kustomize::file_in(&self.files, &self.dir).is_some(),
                false,
            );
        }
        let Renderer { program_turns, directory_turns, .. } = self.renderer;
        let turns = if chosen.0 || chosen.1 { program_turns } else { directory_turns };
        let _turn = turns.acquire().await;
        match chosen {
            (true, false, false) => Ok(("Helm", helm::render(self).await?)),
            (false, true, false) => Ok(("Kustomize", kustomize::render(self).await?)),
            (false, false, _) => {
                let (files, dir) = (Arc::clone(&self.files), self.dir.clone());
                let options = source.directory.clone();
                Ok((
                    "Directory",
                    blocking(move || directory::render(&files, &dir, &options)).await?,
                ))
            }
            _ => Err(Fault("a source may set only one of directory, helm and kustomize".into())),
        }
    }

    fn scratch(&self) -> Result<Checkout, Fault> {
        Ok(Checkout::empty(&self.renderer.options.dir)?)
    }

    async fn private_copy(&self) -> Result<Arc<Checkout>, Fault> {
        let files = Arc::clone(&self.files);
        blocking(move || Ok(Arc::new(files.copy()?))).await
    }
}

/// The destination's Namespace, if the Application sets its metadata.
fn namespace_manifest(resolved: &ResolvedSpec) -> Option<serde_json::Value> {
    let metadata = resolved.spec.sync_policy.managed_namespace_metadata.as_ref()?;
    let name = &resolved.spec.destination.namespace;
    (resolved.options.create_namespace == Some(true) && !name.is_empty()).then(|| {
        let (labels, annotations) = (&metadata.labels, &metadata.annotations);
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    })
}

/// Runs a step that would hold up every other Application if it ran on their thread.
async fn blocking<T: Send + 'static>(
    step: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let interrupted = |_| Fault("rendering was interrupted".into());
    tokio::task::spawn_blocking(step).await.map_err(interrupted)?
}

/// What `helm` or `kustomize` printed: its result, or else a complaint that must not be passed on.
async fn run(mut program: Program) -> Result<Result<Vec<u8>, String>, Fault> {
    let output = program.output(DEADLINE).await?;
    let complaint = || String::from_utf8_lossy(&output.stderr).into_owned();
    Ok(if output.status.success() { Ok(output.stdout) } else { Err(complaint()) })
}
