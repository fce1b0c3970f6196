//! What the passes over all Applications share.

use k8s_openapi::api::core::v1::ConfigMap;
use towline_runtime::{Cache, Events, Queue};
use towline_schema::{
    meta::{Meta, ObjectKey},
    sync::SETTINGS,
};

use crate::{
    cluster::{Cluster, Neighbours, Projects},
    fault::Halt,
    json,
    render::Renderer,
    spec::{Application, ArgoCdConfig, ResolvedSpec, Spec, tree},
};

pub(crate) struct Context {
    pub(crate) applications: Cache<Application>,
    pub(crate) projects: Projects,
    pub(crate) argocd_cm: Cache<ConfigMap>,
    pub(crate) cluster: Cluster,
    pub(crate) neighbours: Neighbours,
    pub(crate) renderer: Renderer,
    pub(crate) events: Events,
    pub(crate) queue: Queue<ObjectKey>,
}

impl Context {
    pub(super) async fn resolve(&self, app: &Application) -> Result<ResolvedSpec, Halt> {
        let written = tree(app.spec.as_ref());
        let spec = json::read::<Spec>("spec", &written)?;
        let project = self.projects.find(&app.key(), &spec.value.project).await?;
        let config = self.argocd_cm.get(&ObjectKey::new(&project.value.key.namespace, SETTINGS));
        let config =
            config.as_ref().and_then(|config| config.data.as_ref()).map(ArgoCdConfig::read);
        let config = config.transpose()?.unwrap_or_default();
        Ok(ResolvedSpec::new(app, written, spec, project, config).await?)
    }
}
