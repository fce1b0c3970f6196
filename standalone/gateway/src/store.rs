//! Where works are kept. This is all that the gateway knows of that.

use std::sync::Arc;

use serde_json::json;
use tonic::Status;
use towline_runtime::{Api, Cache, Error, Scope};
use towline_schema::{
    meta::{Meta, ObjectKey},
    patch::guarded,
    work::{ManifestWork, ManifestWorkStatus},
};

pub(crate) type Work = Arc<ManifestWork>;

/// A write holds only for the version that was read, and is `Aborted` if the work has changed since.
pub(crate) trait Store: Send + Sync + 'static {
    /// Calls `handler` with a work's old and new state at every change, in order.
    fn follow(
        &self,
        handler: impl Fn(Option<&ManifestWork>, Option<&ManifestWork>) + Send + 'static,
    );

    /// Fails while changes do not reach that handler.
    fn check(&self) -> Result<(), Status>;

    /// A work as it was last seen, if that is at hand.
    fn last_seen(&self, key: &ObjectKey) -> Option<Work>;

    /// A work as it is now.
    fn get(&self, key: &ObjectKey) -> impl Future<Output = Result<Option<Work>, Status>> + Send;

    /// All of a cluster's works as they are now. It fails rather than return some of them.
    fn list(&self, cluster: &str) -> impl Future<Output = Result<Vec<Work>, Status>> + Send;

    fn set_finalizers(
        &self,
        read: &ManifestWork,
        finalizers: &[&str],
    ) -> impl Future<Output = Result<Work, Status>> + Send;

    fn set_status(
        &self,
        read: &ManifestWork,
        status: &ManifestWorkStatus,
    ) -> impl Future<Output = Result<Work, Status>> + Send;
}

/// The ManifestWorks of the hub's API server.
pub(crate) struct ApiStore {
    pub(crate) cache: Cache<ManifestWork>,
    pub(crate) api: Api<ManifestWork>,
}

impl Store for ApiStore {
    fn follow(
        &self,
        handler: impl Fn(Option<&ManifestWork>, Option<&ManifestWork>) + Send + 'static,
    ) {
        self.cache.subscribe(handler);
    }

    fn check(&self) -> Result<(), Status> {
        match self.cache.failure() {
            // An expired watch is routine, and the list that follows brings what it has missed.
            Some(error) if error.code() != Some(410) => Err(Status::unavailable(error.to_string())),
            _ if self.cache.is_synced() => Ok(()),
            _ => Err(Status::unavailable("the hub is still listing its works")),
        }
    }

    fn last_seen(&self, key: &ObjectKey) -> Option<Work> {
        self.cache.get(key)
    }

    async fn get(&self, key: &ObjectKey) -> Result<Option<Work>, Status> {
        Ok(self.api.get(key).await.map_err(refusal)?.map(Arc::new))
    }

    async fn list(&self, cluster: &str) -> Result<Vec<Work>, Status> {
        let slim = |mut work: ManifestWork| {
            work.metadata.managed_fields = None;
            Some(Arc::new(work))
        };
        self.api.list_where(&Scope::namespace(cluster), slim).await.map_err(refusal)
    }

    async fn set_finalizers(
        &self,
        read: &ManifestWork,
        finalizers: &[&str],
    ) -> Result<Work, Status> {
        let patch = guarded(&read.metadata, json!({"metadata": {"finalizers": finalizers}}));
        let written = self.api.merge_patch(&read.key(), &patch).await.map_err(refusal)?;
        // A work that is being deleted may have gone with this write.
        Ok(if written.is_deleting() { Arc::new(written) } else { self.cache.record(written) })
    }

    async fn set_status(
        &self,
        read: &ManifestWork,
        status: &ManifestWorkStatus,
    ) -> Result<Work, Status> {
        let manifests = json!({"manifests": status.resource_status.manifests});
        let status = json!({"conditions": status.conditions, "resourceStatus": manifests});
        let patch = guarded(&read.metadata, json!({"status": status}));
        let written = self.api.merge_patch_status(&read.key(), &patch).await.map_err(refusal)?;
        Ok(self.cache.record(written))
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it serves `map_err`")]
fn refusal(error: Error) -> Status {
    let message = error.to_string();
    match error.code() {
        Some(404 | 409) => Status::aborted(message),
        Some(400 | 413 | 422) => Status::invalid_argument(message),
        // The hub's own credentials or rights are not the agent's to mend.
        _ => Status::unavailable(message),
    }
}
