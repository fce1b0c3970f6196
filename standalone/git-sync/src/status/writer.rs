//! Writing an Application's status: when a pass ends, and while it waits for somebody's server.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_runtime::{Cache, Error, telling_if_slow};
use towline_schema::meta::Meta;

use super::{Status, operation::now};
use crate::{
    resource::ResourceId,
    spec::{Application, is_original, tree},
};

/// A server that a pass may have to wait for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited<'a> {
    /// At this address, which holds no credential.
    Repository(&'a str),
    ChartDependencies,
    Schemas,
    KustomizeDownloads,
    /// With this name. It may be waiting for any server.
    Plugin(&'a str),
    Discovery,
    Object(&'a ResourceId),
}

/// The writer for one pass. No write goes through if somebody else has changed the status.
pub(crate) struct StatusWriter {
    /// `None` for an Application that is only being checked.
    applications: Option<Cache<Application>>,
    app: Mutex<Arc<Application>>,
    /// Of several requests that are slow at once, one is told of.
    telling: tokio::sync::Mutex<()>,
}

impl StatusWriter {
    pub(crate) fn new(applications: &Cache<Application>, app: &Arc<Application>) -> Self {
        Self { applications: Some(applications.clone()), ..Self::silent(app) }
    }

    /// One that keeps every status to itself.
    pub(crate) fn silent(app: &Arc<Application>) -> Self {
        Self { applications: None, app: Mutex::new(Arc::clone(app)), telling: ().into() }
    }

    /// The Application as the pass read it, with the pass's own writes.
    pub(crate) fn app(&self) -> Arc<Application> {
        Arc::clone(&self.app.lock())
    }

    /// Writes `status` and `more` of a JSON patch, unless anything has changed since [`Self::app`].
    pub(crate) async fn write(&self, status: &mut Status, more: Vec<Value>) -> Result<(), Error> {
        status.rest.insert("reconciledAt".into(), json!(now()));
        if let Some(applications) = &self.applications {
            let written = patch(applications, &self.app(), status, more).await?;
            *self.app.lock() = written;
        }
        Ok(())
    }

    /// Accepts an edit of anything but the status as the base of the next write.
    pub(crate) async fn rebase(&self) -> Result<bool, Error> {
        let Some(applications) = &self.applications else { return Ok(false) };
        let live = applications.api().get(&self.app().key()).await?;
        let Some(live) = live.filter(|live| self.may_write_to(live)) else { return Ok(false) };
        *self.app.lock() = applications.record(live);
        Ok(true)
    }

    /// Awaits `step`, and says in the status what it waits for if that takes long.
    pub(crate) async fn waiting_for<T>(
        &self,
        awaited: Awaited<'_>,
        step: impl Future<Output = T>,
    ) -> T {
        // Boxed, so that a pass is no larger for what it seldom does.
        telling_if_slow(Box::pin(step), async { Box::pin(self.tell(awaited)).await }).await
    }

    async fn tell(&self, awaited: Awaited<'_>) {
        let (Some(applications), Ok(_turn)) = (&self.applications, self.telling.try_lock()) else {
            return;
        };
        let awaited = match awaited {
            Awaited::Repository(url) => &format!("the repository {url}"),
            Awaited::ChartDependencies => "the repositories of the chart's dependencies",
            Awaited::Schemas => "the servers that the chart's schema refers to",
            Awaited::KustomizeDownloads => {
                "the servers of the kustomization's remote bases or schemas"
            }
            Awaited::Plugin(name) => &format!("the plugin {name}"),
            Awaited::Discovery => "the API server, or an APIService, to list its kinds",
            Awaited::Object(id) => &format!("the API server, or a webhook, to answer about {id}"),
        };
        let read = self.app();
        let latest = applications.get(&read.key()).filter(|latest| self.may_write_to(latest));
        let Some(latest) = latest else { return };
        tracing::info!(application = %read.key(), "a pass is waiting for {awaited}");
        let mut status = Status::read(tree(latest.status.as_ref()));
        status.set_waiting(format!("waiting for {awaited}; drift goes unseen meanwhile"));
        match patch(applications, &latest, &status, Vec::new()).await {
            // The pass has not seen that edit, so its next write must still conflict.
            Ok(told) if latest.metadata.resource_version != read.metadata.resource_version => {
                Arc::make_mut(&mut self.app.lock()).status.clone_from(&told.status);
            }
            Ok(told) => *self.app.lock() = told,
            Err(error) => {
                tracing::warn!(application = %read.key(), "{error}");
            }
        }
    }

    fn may_write_to(&self, live: &Application) -> bool {
        let app = self.app();
        live.uid_str() == app.uid_str() && live.status == app.status && !is_original(live)
    }
}

async fn patch(
    applications: &Cache<Application>,
    app: &Application,
    status: &Status,
    more: Vec<Value>,
) -> Result<Arc<Application>, Error> {
    let version = &app.metadata.resource_version;
    let mut patch = vec![
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}),
        json!({"op": "add", "path": "/status", "value": status.to_value()}),
    ];
    patch.extend(more);
    applications.json_patch(&app.key(), &patch).await
}
