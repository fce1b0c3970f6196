//! Finding an Application's project, and keeping a project for as long as it is in use.

use std::{sync::Arc, time::Duration};

use towline_runtime::{Api, Cache, Client, Error, Next, Scope};
use towline_schema::{
    argo::{self, AppProject, DEFAULT_PROJECT, RESOURCES_FINALIZER},
    meta::{Meta, ObjectKey},
    patch::without_finalizers,
};

use super::objects::is_terminating;
use crate::{
    fault::Halt,
    spec::{ProjectLookup, homes},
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

    pub(crate) async fn find(&self, app: &ObjectKey, name: &str) -> Result<Arc<AppProject>, Halt> {
        let lookup = ProjectLookup::new(app, name);
        if let Some(project) = lookup.among(|key| self.cache.get(key)) {
            return Ok(project);
        }
        // A work delivers it a moment before the Application, which the watch may not show yet.
        match self.cache.api().get(&lookup.own).await? {
            Some(project) => Ok(Arc::new(project)),
            None => Ok(lookup.if_absent()?),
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
