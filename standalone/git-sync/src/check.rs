//! Finding out whether an Application would sync, by the steps of a pass that write nothing.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::Serialize;
use serde_json::Value;
use towline_git::Access;
use towline_runtime::off_thread;
use towline_schema::{
    argo::{AppProject, DEFAULT_PROJECT},
    meta::{Meta, ObjectKey},
    pull::{self, Target, wire},
    sync::SETTINGS,
};

use crate::{
    cluster::Notify,
    fault::Fault,
    json::{self, text},
    render::{Capabilities, Render, RenderOptions, Rendered, Renderer, SourceCache},
    resource::ResourceId,
    spec::{
        Application, ArgoCdConfig, Installation, ProjectLookup, Registration, ResolvedSpec, Spec,
        is_original, tree,
    },
    status::writer::StatusWriter,
};

/// The objects that govern Applications.
#[derive(Default)]
#[non_exhaustive]
pub struct Surroundings {
    /// The projects.
    pub projects: Vec<AppProject>,
    /// Whether those are all. If not, one that is missing is taken to permit everything.
    pub has_all_projects: bool,
    /// `argocd-cm`, and the hosts to trust.
    pub config_maps: Vec<ConfigMap>,
    /// Those of repositories and clusters.
    pub secrets: Vec<Secret>,
}

/// Something that stops an Application, or that its owner should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong, without where. Several Applications may share it.
    pub cause: String,
    /// All that the Application's condition would say.
    pub message: String,
}

impl Finding {
    /// One that names no place.
    pub fn new(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { cause: message.clone(), message }
    }
}

impl From<Fault> for Finding {
    fn from(fault: Fault) -> Self {
        Self { cause: fault.cause(), message: fault.to_string() }
    }
}

/// What became of one Application.
#[derive(Default)]
#[non_exhaustive]
pub struct Checked {
    /// What would keep it from syncing.
    pub failure: Option<Finding>,
    /// What would not.
    pub warnings: Vec<Finding>,
    /// The objects that it would deploy.
    pub manifests: Vec<Value>,
}

/// Renders Applications as the controller does, and changes nothing.
pub struct Checker {
    projects: HashMap<ObjectKey, Arc<AppProject>>,
    has_all_projects: bool,
    /// By namespace.
    argocd_cms: HashMap<String, Arc<ArgoCdConfig>>,
    secrets: Vec<Secret>,
    renderer: Renderer,
}

/// What a check has fetched and rendered. While it lives, other checks share the clones, and a
/// second check of its Application renders only what has changed.
#[derive(Default)]
pub struct CheckCache(SourceCache);

impl Checker {
    /// Charts are told of `capabilities` as those of their cluster.
    pub async fn new(
        surroundings: Surroundings,
        capabilities: Capabilities,
        repositories: towline_git::Options,
        rendering: RenderOptions,
    ) -> Self {
        let Surroundings { projects, has_all_projects, config_maps, secrets } = surroundings;
        let access = Access::fixed(secrets.clone(), config_maps.clone());
        let read = |stored: ConfigMap| {
            let config = ArgoCdConfig::read(&stored, &ArgoCdConfig::default());
            (stored.key().namespace, Arc::new(config))
        };
        let stored = config_maps.into_iter().filter(|stored| stored.name() == SETTINGS);
        Self {
            projects: projects.into_iter().map(|each| (each.key(), Arc::new(each))).collect(),
            has_all_projects,
            argocd_cms: off_thread(move || stored.map(read).collect()).await,
            secrets,
            renderer: Renderer::new(capabilities, access, repositories, rendering),
        }
    }

    /// Checks the manifest of an Application.
    pub async fn check(&self, manifest: &Value, cache: &mut CheckCache) -> Checked {
        let mut checked = Checked::default();
        match self.render(manifest, &mut cache.0, &mut checked.warnings).await {
            Ok(rendered) => {
                let manifests = rendered.manifests.iter();
                checked.manifests = manifests.map(|each| tree(Some(&each.json))).collect();
            }
            Err(fault) => checked.failure = Some(fault.into()),
        }
        checked
    }

    async fn render(
        &self,
        manifest: &Value,
        cache: &mut SourceCache,
        warnings: &mut Vec<Finding>,
    ) -> Result<Arc<Rendered>, Fault> {
        let app = serde_json::from_str(&manifest.to_string()).map_err(Fault::invalid);
        let app: Arc<Application> = Arc::new(app?);
        let resolved = Arc::new(self.resolve(&app, warnings).await?);
        if let Some(refusal) = &resolved.refusal {
            return Err(refusal.clone());
        }
        let (writer, notify): (_, Notify) = (StatusWriter::silent(&app).into(), Arc::new(|| {}));
        // What failed under other settings may now succeed.
        cache.forget_failures();
        let resolved = &resolved;
        let render =
            Render { renderer: &self.renderer, resolved, writer: &writer, cache, notify: &notify };
        let rendered = render.run(&resolved.sources, &[]).await?;

        for manifest in &rendered.manifests {
            permit(resolved, &manifest.id).map_err(|fault| fault.at(&manifest.origin))?;
        }
        let notices = resolved.notices(&rendered.manifests.iter().map(|manifest| &manifest.id));
        let notices = notices.into_iter().map(ToString::to_string);
        warnings.extend(notices.chain(rendered.warnings.clone()).map(Finding::new));
        let skipped = |place| Fault::invalid(SKIPPED).at(place).into();
        warnings.extend(rendered.skipped.first().map(skipped));
        let is_empty = !rendered.manifests.iter().any(|manifest| manifest.is_tracked);
        warnings.extend(is_empty.then(|| Finding::new(NO_OBJECTS)));
        Ok(rendered)
    }

    async fn resolve(
        &self,
        app: &Application,
        warnings: &mut Vec<Finding>,
    ) -> Result<ResolvedSpec, Fault> {
        let (key, mut written) = (app.key(), tree(app.spec.as_ref()));
        let lookup = ProjectLookup::new(&key, text(&written["project"]));
        let stored = |key: &ObjectKey| self.projects.get(key).cloned();
        let project = match lookup.among(stored) {
            Some(project) => project,
            None if self.has_all_projects => lookup.if_absent()?,
            None => {
                let is_unusual = lookup.own.name != DEFAULT_PROJECT;
                warnings.extend(is_unusual.then(|| Finding::new(NO_PROJECT)));
                lookup.unrestricted()
            }
        };
        let home = project.key();
        let argocd_cm = self.argocd_cms.get(&home.namespace).cloned().unwrap_or_default();
        let mut installation = Installation::new(project, argocd_cm, stored);
        installation.repositories =
            self.renderer.access().project_repositories(&home.namespace, &home.name);
        let secrets = self.secrets.iter().filter(|secret| secret.key().namespace == home.namespace);
        installation.registrations = secrets.filter_map(Registration::of).collect();

        let destination = json::read("spec.destination", &written["destination"])?.value;
        if installation.is_elsewhere(&destination) || is_original(app) {
            warnings.extend((!is_original(app)).then(|| Finding::new(pushed())));
            pull::aim_at_own_cluster(
                &mut written,
                Target { cluster: "", namespace: &key.namespace },
            );
        }
        let spec = json::read::<Spec>("spec", &written)?;
        ResolvedSpec::new(app, written, spec, installation).await
    }
}

const SKIPPED: &str = "a document is not a Kubernetes object, so nothing would be pruned";
const NO_OBJECTS: &str = "it renders no object; check its path, and its options or plugin";
const NO_PROJECT: &str =
    "its AppProject is not in the files, so it was checked as if that permitted everything";

fn pushed() -> String {
    format!(
        "its destination is another cluster, so it was checked as a hub would deliver it; that \
         takes agent mode, or the label {}=true and the annotation {}",
        wire::label::PULL,
        wire::annotation::CLUSTER,
    )
}

/// Only a cluster knows whether a kind has namespaces, so either reading will do.
fn permit(resolved: &ResolvedSpec, id: &ResourceId) -> Result<(), Fault> {
    let within = |namespace: &str| {
        resolved.project.permit_object(&ResourceId { namespace: namespace.into(), ..id.clone() })
    };
    let own = Some(&id.namespace).filter(|namespace| !namespace.is_empty());
    within("").or_else(|_| within(own.unwrap_or(&resolved.spec.destination.namespace)))
}
