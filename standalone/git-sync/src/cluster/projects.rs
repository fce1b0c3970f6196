//! Finding an Application's project, and keeping a project for as long as it is in use.

use std::time::Duration;

use towline_runtime::{Api, Cache, Client, Error, Next, Scope};
use towline_schema::{
    argo::{self, AppProject, DEFAULT_PROJECT, RESOURCES_FINALIZER},
    meta::{Meta, ObjectKey},
    patch::without_finalizers,
    sync::ARGO_CD_NAMESPACES,
};

use super::objects::is_terminating;
use crate::{
    fault::{Fault, Halt},
    json::Read,
    spec::{Project, tree},
};

/// For a deleted project that is still in use. An Application's deletion cuts it short.
const RECHECK: Duration = Duration::from_mins(1);

pub(crate) struct Projects {
    pub(crate) cache: Cache<AppProject>,
    client: Client,
    /// Where the Applications are that may use a project.
    scope: Scope,
}

impl Projects {
    pub(crate) fn start(client: &Client, scope: Scope) -> Self {
        let cache = Cache::start(Api::new(client), Scope::all());
        Self { cache, client: client.clone(), scope }
    }

    pub(crate) async fn find(&self, app: &ObjectKey, name: &str) -> Result<Read<Project>, Halt> {
        let own =
            ObjectKey::new(&app.namespace, if name.is_empty() { DEFAULT_PROJECT } else { name });
        // Argo CD would create this one, and only in its own namespace.
        let is_built_in =
            own.name == DEFAULT_PROJECT && ARGO_CD_NAMESPACES.contains(&own.namespace.as_str());
        let homes = if is_built_in { vec![own.namespace.clone()] } else { homes(app) };
        let read =
            |project: &AppProject| Ok(Project::read(project.key(), &tree(project.spec.as_ref()))?);
        if let Some(project) =
            homes.iter().find_map(|home| self.cache.get(&ObjectKey::new(home, &own.name)))
        {
            return read(&project);
        }
        // A work delivers it a moment before the Application, which the watch may not show yet.
        match self.cache.api().get(&own).await? {
            Some(project) => read(&project),
            None if is_built_in => Ok(Project::read(own, &Project::unrestricted())?),
            None => {
                let (name, homes) = (own.name, homes.join(" or "));
                Err(Fault::Invalid(format!(
                    "there is no AppProject {name:?} in {homes}; create it"
                ))
                .into())
            }
        }
    }

    /// Lets a deleted project go once no Application needs it, as its finalizer asks.
    /// It never holds up the deletion of its namespace, as Applications elsewhere may never go.
    pub(crate) async fn finalize(&self, key: ObjectKey) -> Result<Next, Error> {
        let Some(project) = self.cache.get(&key).filter(|project| awaits_finalizing(project))
        else {
            return Ok(Next::Idle);
        };
        let needs_it = |app: &argo::Application| {
            app.project().as_deref().unwrap_or(DEFAULT_PROJECT) == key.name
                && homes(&app.key()).contains(&key.namespace)
        };
        if Api::new(&self.client).list(&self.scope).await?.iter().any(needs_it)
            && !is_terminating(&self.client, &key.namespace).await?
        {
            return Ok(Next::After(RECHECK));
        }
        let patch = without_finalizers(&project.metadata, |name| name == RESOURCES_FINALIZER);
        self.cache.api().merge_patch(&key, &patch).await?;
        Ok(Next::Idle)
    }
}

pub(crate) fn awaits_finalizing(project: &AppProject) -> bool {
    project.is_deleting() && project.has_finalizer(RESOURCES_FINALIZER)
}

/// The namespaces in which an Application's project is looked for, in order.
pub(crate) fn homes(app: &ObjectKey) -> Vec<String> {
    let usual = ARGO_CD_NAMESPACES.into_iter().filter(|home| *home != app.namespace);
    [app.namespace.as_str()].into_iter().chain(usual).map(str::to_owned).collect()
}
