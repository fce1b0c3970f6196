//! Reading and writing works, wherever they are kept.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};
use tonic::Status;
use towline_runtime::{Api, Cache, Error, Index, Scope};
use towline_schema::{
    meta::{Meta, ObjectKey},
    patch::without_finalizers,
    pull::claim,
    work::{ManifestWork, ManifestWorkStatus, wire::WORK_FINALIZER},
};

/// A fleet that reconnects must leave some of the database's connections to the rest of the hub.
const LISTS_AT_ONCE: usize = 4;
/// An agent waits 20 s for a subscription and 25 s for a resync, so a later turn would be wasted.
const LONGEST_QUEUEING: Duration = Duration::from_secs(15);

pub(crate) type Work = Arc<ManifestWork>;

/// A write holds only for the version that was read, and is `Aborted` if the work has changed since.
///
/// Its answer is not recorded in the cache, which may be one that a controller reads.
pub(crate) struct Works {
    pub(crate) cache: Cache<ManifestWork>,
    by_cluster: Index<String, ManifestWork>,
    api: Api<ManifestWork>,
    lists: Semaphore,
}

impl Works {
    pub(crate) fn new(cache: Cache<ManifestWork>, api: Api<ManifestWork>) -> Self {
        let by_cluster = cache.index(|work| work.metadata.namespace.clone());
        Self { cache, by_cluster, api, lists: Semaphore::new(LISTS_AT_ONCE) }
    }

    /// Fails while changes to a cluster's works do not reach the cache.
    pub(crate) fn check(&self, cluster: &str) -> Result<(), Status> {
        match self.cache.follows(cluster) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Status::unavailable("the hub is still listing its works")),
            Err(error) => Err(Status::unavailable(error.to_string())),
        }
    }

    /// Waits a while if the hub is still listing a cluster's works. An agent that was refused
    /// would be back within seconds, and a fleet's handshakes would slow that list down.
    pub(crate) async fn wait_until_listed(&self, cluster: &str) {
        drop(timeout(LONGEST_QUEUEING, self.cache.first_attempt_at(cluster)).await);
    }

    /// A work as it is now.
    pub(crate) async fn get(&self, key: &ObjectKey) -> Result<Option<Work>, Status> {
        Ok(self.api.get(key).await.map_err(refusal)?.map(Arc::new))
    }

    /// The same for a resync, which fails unless the cache agrees that a work is gone.
    pub(crate) async fn find(&self, key: &ObjectKey) -> Result<Option<Work>, Status> {
        let live = self.get(key).await?;
        if live.is_none() {
            self.confirm_gone(key)?;
        }
        Ok(live)
    }

    /// All of a cluster's works as they are now. It fails rather than return some of them.
    pub(crate) async fn list(&self, cluster: &str) -> Result<Vec<Work>, Status> {
        let slim = |mut work: ManifestWork| {
            work.metadata.managed_fields = None;
            Some(Arc::new(work))
        };
        let busy = |_| Status::unavailable("the hub is busy with other resyncs; try later");
        let _turn = timeout(LONGEST_QUEUEING, self.lists.acquire()).await.map_err(busy)?;
        let cached = self.by_cluster.keys(cluster);
        let works = self.api.list_where(&Scope::namespace(cluster), slim).await.map_err(refusal)?;
        let live: HashSet<_> = works.iter().map(|work| work.key()).collect();
        for key in cached.iter().filter(|key| !live.contains(key)) {
            self.confirm_gone(key)?;
        }
        Ok(works)
    }

    /// A real deletion soon reaches the cache. Rows that a database has lost never do, and it takes
    /// the store a while to notice them.
    fn confirm_gone(&self, key: &ObjectKey) -> Result<(), Status> {
        match self.cache.get(key) {
            Some(_) => Err(Status::unavailable(format!(
                "the hub cannot find the work {key}, and has not seen it deleted; try later"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) async fn add_finalizer(&self, read: &ManifestWork) -> Result<Work, Status> {
        self.api.merge_patch(&read.key(), &claim(read)).await.map(Arc::new).map_err(refusal)
    }

    pub(crate) async fn remove_finalizer(&self, read: &ManifestWork) -> Result<Work, Status> {
        let patch = without_finalizers(&read.metadata, |name| name == WORK_FINALIZER);
        self.api.merge_patch(&read.key(), &patch).await.map(Arc::new).map_err(refusal)
    }

    pub(crate) async fn set_status(
        &self,
        read: &ManifestWork,
        status: &ManifestWorkStatus,
    ) -> Result<Work, Status> {
        let patch = status.patch_for(&read.metadata);
        self.api.merge_patch_status(&read.key(), &patch).await.map(Arc::new).map_err(refusal)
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
