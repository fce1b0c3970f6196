//! What a hub knows of the clusters that it delivers to.

use tokio::sync::watch;
use towline_runtime::Cache;
use towline_schema::{cluster::ManagedCluster, meta::ObjectKey, rollout::Report};
use towline_switch::State;

/// What rollouts go by on a hub. Elsewhere they go by each Application's own status.
pub struct Fleet {
    pub(super) reports: Box<dyn Reports>,
    pub(super) clusters: Cache<ManagedCluster>,
    pub(super) switch: watch::Receiver<State>,
}

/// What the clusters have said of the Applications that were delivered to them.
pub trait Reports {
    /// `None` for an Application that the hub does not deliver.
    fn of(&self, application: &ObjectKey) -> Option<Report>;

    /// Calls `listener` with the key of a set whenever a report of its Applications changes.
    fn subscribe(&self, listener: Box<dyn Fn(ObjectKey) + Send>);
}

impl Fleet {
    /// The reports and the clusters must have been listed.
    pub fn new(
        reports: impl Reports + 'static,
        clusters: Cache<ManagedCluster>,
        switch: watch::Receiver<State>,
    ) -> Self {
        Self { reports: Box::new(reports), clusters, switch }
    }

    pub(super) fn is_silent(&self, cluster: &str) -> bool {
        let cluster = self.clusters.get(&ObjectKey::cluster_scoped(cluster));
        cluster.is_some_and(|cluster| cluster.is_unreachable())
    }
}
