//! The writes to Applications. Each is refused if its Application has changed since the plan.

use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::json;
use towline_runtime::{Cache, Error, Preconditions};
use towline_schema::{
    argo::{Application, set::reason},
    meta::{Meta, ObjectKey},
};

use crate::{Problem, body::Body, plan::Write};

const AT_ONCE: usize = 16;

pub(crate) struct Failed {
    reason: &'static str,
    pub(crate) application: String,
    pub(crate) error: Error,
}

impl Failed {
    fn is_lost_race(&self) -> bool {
        self.error.is_conflict() || self.error.is_not_found()
    }

    /// What to show on the set. A lost race is only retried.
    pub(crate) fn problem(&self) -> Option<Problem> {
        (!self.is_lost_race()).then(|| Problem::new(self.reason, &self.error))
    }
}

pub(crate) struct Executor<'a> {
    pub(crate) applications: &'a Cache<Application>,
    pub(crate) namespace: &'a str,
}

impl Executor<'_> {
    pub(crate) async fn write_all(&self, writes: &[Write]) -> Result<(), Failed> {
        all(writes.iter().map(|write| async move { self.write(write).await.map(drop) })).await
    }

    /// Deletes them together, so that the brake sees how many there are before any takes effect.
    pub(crate) async fn prune_all(
        &self,
        doomed: &[Arc<Application>],
        preserves_workloads: bool,
    ) -> Result<(), Failed> {
        all(doomed.iter().map(|app| self.prune(app, preserves_workloads))).await
    }

    async fn write(&self, write: &Write) -> Result<Arc<Application>, Failed> {
        let (cache, key) = (self.applications, ObjectKey::new(self.namespace, &write.name));
        let (reason, written) = match &write.live {
            None => (
                reason::CREATE,
                cache.create(&key, &write.body.manifest(&key, &write.owners)).await,
            ),
            Some(live) => {
                let Body { labels, annotations, finalizers, spec } = &write.body;
                let fields = [
                    ("/metadata/resourceVersion", json!(live.metadata.resource_version)),
                    ("/metadata/labels", json!(labels)),
                    ("/metadata/annotations", json!(annotations)),
                    ("/metadata/finalizers", json!(finalizers)),
                    ("/metadata/ownerReferences", json!(write.owners)),
                    ("/spec", json!(spec)),
                ];
                let request = write.operation.clone().map(|operation| ("/operation", operation));
                let add = |(path, value)| json!({"op": "add", "path": path, "value": value});
                let patch: Vec<_> = fields.into_iter().chain(request).map(add).collect();
                (reason::UPDATE, cache.json_patch(&key, &patch).await)
            }
        };
        written.map_err(|error| Failed { reason, application: key.name, error })
    }

    async fn prune(&self, app: &Arc<Application>, preserves_workloads: bool) -> Result<(), Failed> {
        // One edit can both ask to preserve workloads and drop an Application.
        let app = match Write::preserving_workload(app).filter(|_| preserves_workloads) {
            Some(write) => self.write(&write).await?,
            None => Arc::clone(app),
        };
        let resource_version = app.metadata.resource_version.as_deref();
        let unchanged = Preconditions { uid: app.uid_str(), resource_version };
        let deleted = self.applications.api().delete(&app.key(), unchanged).await;
        deleted.map_err(|error| Failed {
            reason: reason::DELETE,
            application: app.name().into(),
            error,
        })?;
        tracing::info!(application = %app.key(), "pruned, as its set no longer wants it");
        Ok(())
    }
}

/// One failure stops no other write. The result is the first that is worth showing.
async fn all(
    writes: impl Iterator<Item = impl Future<Output = Result<(), Failed>>>,
) -> Result<(), Failed> {
    let outcomes: Vec<_> = stream::iter(writes).buffered(AT_ONCE).collect().await;
    let failures = outcomes.into_iter().filter_map(Result::err);
    failures.min_by_key(Failed::is_lost_race).map_or(Ok(()), Err)
}
