//! From an Application's sources to its manifests.

mod capabilities;
mod charts;
mod directory;
mod documents;
mod failure;
mod helm;
mod job;
mod kustomize;
mod origin;
mod variables;

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::Instant;
use towline_apply::compare::fingerprint;
use towline_git::{Access, Repositories};
use towline_runtime::Client;

pub(crate) use self::origin::SourceCache;
use self::{
    charts::Charts,
    documents::Found,
    job::{Job, Tools},
    origin::Origin,
    variables::Variables,
};
use crate::{
    cluster::Notify,
    fault::Fault,
    json::digest,
    spec::{Manifest, ResolvedSpec, SourceType, Sources},
    status::writer::StatusWriter,
};

/// What an Application's sources hold at some revisions.
#[derive(Default)]
pub(crate) struct Rendered {
    /// A commit or chart version for each source.
    pub(crate) revisions: Vec<String>,
    pub(crate) types: Vec<SourceType>,
    pub(crate) manifests: Vec<Arc<Manifest>>,
    /// Of all the manifests.
    pub(crate) digest: String,
    /// A source that holds nothing but hooks.
    pub(crate) empty_source: Option<String>,
    /// Documents that are not Kubernetes objects.
    pub(crate) skipped: Vec<String>,
}

/// What the renders of all Applications share.
pub(crate) struct Renderer {
    repositories: Repositories,
    charts: Charts,
    tools: Arc<Tools>,
}

impl Renderer {
    pub(crate) fn new(client: &Client, access: Access, options: towline_git::Options) -> Self {
        let repositories = Repositories::new(options.clone());
        Self {
            repositories,
            charts: Charts::default(),
            tools: Arc::new(Tools::new(client, access, options)),
        }
    }
}

/// One render of one Application.
pub(crate) struct Render<'a> {
    pub(crate) renderer: &'a Renderer,
    pub(crate) resolved: &'a Arc<ResolvedSpec>,
    pub(crate) writer: &'a Arc<StatusWriter>,
    pub(crate) cache: &'a mut SourceCache,
    /// Called when a repository has news.
    pub(crate) notify: &'a Notify,
}

impl Render<'_> {
    /// An entry of `revisions` takes the place of that source's own.
    pub(crate) async fn run(
        mut self,
        sources: &Sources,
        revisions: &[String],
    ) -> Result<Arc<Rendered>, Fault> {
        let (resolved, retry, mut origins) =
            (self.resolved, self.renderer.tools.retry(), Vec::new());
        for (index, source) in sources.each.iter().enumerate() {
            let pinned = revisions.get(index).filter(|revision| !revision.is_empty());
            let origin =
                self.origin(source, pinned.unwrap_or(&source.target_revision).trim()).await;
            origins.push(origin.inspect_err(|_| self.cache.wake_after(retry))?);
        }
        let revisions: Vec<_> = origins.iter().map(Origin::revision).collect();
        let names = (&resolved.owner, &resolved.rendered_as, &resolved.project.key);
        let key = fingerprint(&(sources, &revisions, names, namespace_manifest(resolved)));

        let known = self.cache.renders.get(&key);
        let (_, result) = if let Some(known) =
            known.filter(|(at, result)| result.is_ok() || at.elapsed() < retry)
        {
            known
        } else {
            let rendered = Box::pin(self.render(sources, &origins)).await;
            self.cache.renders.insert(key, (Instant::now(), rendered.map(Arc::new)))
        };
        result.inspect_err(|_| self.cache.wake_after(retry))
    }

    async fn render(&self, sources: &Sources, origins: &[Origin]) -> Result<Rendered, Fault> {
        let mut references = Vec::new();
        for (source, origin) in sources.each.iter().zip(origins) {
            if !source.reference.is_empty() {
                references.push((source.reference.clone(), origin.files(self.writer).await?));
            }
        }
        let (mut rendered, mut found) = (Rendered::default(), Found::default());
        for (index, (source, origin)) in sources.each.iter().zip(origins).enumerate() {
            rendered.revisions.push(origin.revision());
            if source.path.is_empty() && source.chart.is_empty() {
                rendered.types.push(SourceType::Reference);
                continue;
            }
            let field = if sources.are_several { &format!("sources[{index}]") } else { "source" };
            let job = Job {
                tools: Arc::clone(&self.renderer.tools),
                resolved: Arc::clone(self.resolved),
                writer: Arc::clone(self.writer),
                source: source.clone(),
                field: format!(".spec.{field}"),
                revision: origin.revision(),
                files: origin.files(self.writer).await?,
                dir: "".into(),
                variables: Variables::new(self.resolved, source, &origin.revision()),
                references: references.clone(),
            };
            let (job, type_) = job.locate().await?;
            let of_source = match type_ {
                SourceType::Helm => helm::render(&job).await?,
                SourceType::Kustomize => kustomize::render(&job).await?,
                _ => {
                    job.on_disk(|job| {
                        directory::render(&job.files, &job.dir, &job.source.directory)
                    })
                    .await?
                }
            };
            if of_source.manifests.iter().all(|manifest| manifest.hook.is_some()) {
                rendered.empty_source = Some(format!("{}{}", source.path, source.chart));
            }
            rendered.types.push(type_);
            found.append(of_source)?;
        }
        if found.manifests.is_empty() && rendered.empty_source.is_none() {
            // Every source is only a `ref`.
            rendered.empty_source = sources.each.first().map(|only| format!("${}", only.reference));
        }
        if let Some(namespace) = namespace_manifest(self.resolved) {
            let mut manifest = Manifest::new(namespace, "managedNamespaceMetadata".into())?;
            manifest.is_tracked = false;
            if !found.manifests.iter().any(|other| other.id == manifest.id) {
                found.manifests.push(manifest);
            }
        }
        rendered.manifests = found.manifests.into_iter().map(Arc::new).collect();
        rendered.digest = digest(rendered.manifests.iter().map(|each| &*each.digest).collect());
        rendered.skipped = found.skipped;
        Ok(rendered)
    }
}

/// The destination's Namespace, if the Application sets its metadata.
fn namespace_manifest(resolved: &ResolvedSpec) -> Option<Value> {
    let metadata = resolved.spec.sync_policy.managed_namespace_metadata.as_ref()?;
    let name = &resolved.spec.destination.namespace;
    (resolved.options.create_namespace == Some(true) && !name.is_empty()).then(|| {
        let (labels, annotations) = (&metadata.labels, &metadata.annotations);
        let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    })
}
