//! From an Application's sources to its manifests.

mod capabilities;
mod charts;
mod directory;
mod documents;
mod failure;
mod helm;
mod job;
mod jsonnet;
mod kustomize;
mod options;
mod origin;
mod overrides;
mod plugin;
mod variables;

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::Instant;
use towline_apply::compare::fingerprint;
use towline_git::{Access, Repositories};

pub(crate) use self::origin::SourceCache;
pub use self::{capabilities::Capabilities, options::RenderOptions};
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
    spec::{Manifest, ResolvedSpec, SourceType, Sources, Tool},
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
    /// About options that were not honoured.
    pub(crate) warnings: Vec<String>,
}

/// What the renders of all Applications share.
pub(crate) struct Renderer {
    repositories: Repositories,
    charts: Charts,
    tools: Arc<Tools>,
}

impl Renderer {
    pub(crate) fn new(
        capabilities: Capabilities,
        access: Access,
        options: towline_git::Options,
        rendering: RenderOptions,
    ) -> Self {
        let repositories = Repositories::new(options.clone());
        Self {
            repositories,
            charts: Charts::default(),
            tools: Arc::new(Tools::new(capabilities, access, options, rendering)),
        }
    }

    pub(crate) fn access(&self) -> &Access {
        &self.tools.access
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
        self.cache.revisions.clear();
        for (index, source) in sources.each.iter().enumerate() {
            let pinned = revisions.get(index).filter(|revision| !revision.is_empty());
            let origin =
                self.origin(source, pinned.unwrap_or(&source.target_revision).trim()).await;
            origins.push(origin.inspect_err(|_| self.cache.wake_after(retry))?);
        }
        let revisions: Vec<_> = origins.iter().map(Origin::revision).collect();
        self.cache.revisions.clone_from(&revisions);
        let names = (&resolved.owner.key, &resolved.rendered_as, &resolved.project.key);
        let switches = resolved.argocd_cm.tool_switches();
        let key =
            fingerprint(&(sources, &revisions, names, switches, namespace_manifest(resolved)));
        // A change of build options must not make a chart draw new random values.
        let versions = sources.each.iter().map(|source| &source.kustomize.version);
        let options = versions.map(|version| resolved.argocd_cm.kustomize_build_options(version));
        let with_options =
            fingerprint(&(key, options.collect::<Vec<_>>(), resolved.argocd_cm.is_for_manager));

        let known = self.cache.renders.get(&key).or_else(|| self.cache.renders.get(&with_options));
        let (_, result) = if let Some(known) =
            known.filter(|(at, result)| result.is_ok() || at.elapsed() < retry)
        {
            known
        } else {
            let rendered = Box::pin(self.render(sources, &origins)).await;
            let types = rendered.as_ref().map(|rendered| &rendered.types);
            let is_independent = types.is_ok_and(|types| !types.contains(&SourceType::Kustomize));
            let key = if is_independent { key } else { with_options };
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
                index,
                field: format!(".spec.{field}"),
                revision: origin.revision(),
                files: origin.files(self.writer).await?,
                dir: "".into(),
                variables: Variables::new(self.resolved, source, &origin.revision()),
                references: references.clone(),
                warnings: Vec::new(),
            };
            let (of_source, type_) = render_source(job, self.renderer).await?;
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
        (rendered.skipped, rendered.warnings) = (found.skipped, found.warnings);
        Ok(rendered)
    }
}

/// The objects of one source, and what has rendered them.
async fn render_source(job: Job, renderer: &Renderer) -> Result<(Found, SourceType), Fault> {
    let (job, type_) = job.locate().await?;
    let (mut found, type_) = match (plugin::choose(&job).await?, type_) {
        (Some(plugin), _) => (Box::pin(plugin::render(&job, plugin)).await?, SourceType::Plugin),
        (None, SourceType::Helm) => {
            job.resolved.argocd_cm.permit_tool(Tool::Helm)?;
            (helm::render(&job).await?, type_)
        }
        (None, SourceType::Kustomize) => {
            job.resolved.argocd_cm.permit_tool(Tool::Kustomize)?;
            (kustomize::render(&job, renderer).await?, type_)
        }
        (None, _) => {
            let read =
                job.on_disk(|job| directory::render(&job.files, &job.dir, &job.source.directory));
            let (mut found, programs) = read.await?;
            if !programs.is_empty() {
                job.resolved.argocd_cm.permit_tool(Tool::Jsonnet)?;
                found.append(Box::pin(jsonnet::render(&job, programs)).await?)?;
            }
            (found, type_)
        }
    };
    found.warnings.extend_from_slice(&job.warnings);
    Ok((found, type_))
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
