//! What the passes over all Applications share.

use towline_runtime::{Cache, Events, Queue};
use towline_schema::meta::{Meta, ObjectKey};

use crate::{
    cluster::{Census, Cluster, Neighbours, Projects, Registrations, Settings},
    fault::Halt,
    json,
    render::Renderer,
    spec::{Application, Installation, ResolvedSpec, Spec, tree},
};

pub(crate) struct Context {
    pub(crate) applications: Cache<Application>,
    pub(crate) projects: Projects,
    pub(crate) settings: Settings,
    pub(crate) registrations: Registrations,
    pub(crate) census: Census,
    pub(crate) cluster: Cluster,
    pub(crate) neighbours: Neighbours,
    pub(crate) renderer: Renderer,
    pub(crate) events: Events,
    pub(crate) queue: Queue<ObjectKey>,
    pub(crate) cluster_name: Option<String>,
}

impl Context {
    pub(super) async fn resolve(&self, app: &Application) -> Result<ResolvedSpec, Halt> {
        let written = tree(app.spec.as_ref());
        let spec = json::read::<Spec>("spec", &written)?;
        let project = self.projects.find(&app.key(), &spec.value.project).await?;
        let ObjectKey { namespace: home, name } = project.key();
        let argocd_cm = self.settings.of(&home).await;
        let mut installation =
            Installation::new(project, argocd_cm, |key| self.projects.cache.get(key));
        installation.repositories = self.renderer.access().project_repositories(&home, &name);
        if installation.needs_registrations(&spec.value.destination) {
            installation.registrations = self.registrations.of(&home).await?;
        }
        Ok(ResolvedSpec::new(app, written, spec, installation).await?)
    }
}
