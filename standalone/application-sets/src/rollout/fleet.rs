//! What a hub knows of the clusters that it delivers to.

use tokio::sync::watch;
use towline_runtime::Cache;
use towline_schema::{
    argo::ApplicationSet, cluster::ManagedCluster, meta::ObjectKey, pull::Model, rollout::Report,
};
use towline_switch::{State, States};

/// What rollouts go by on a hub. Elsewhere they go by each Application's own status.
pub struct Fleet {
    pub(super) reports: Box<dyn Reports>,
    pub(super) clusters: Cache<ManagedCluster>,
    switch: Positions,
    pub(crate) sets: Option<Cache<ApplicationSet>>,
}

#[derive(Clone)]
enum Positions {
    Shared(watch::Receiver<State>),
    ByModel(watch::Receiver<States>),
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
        Self { reports: Box::new(reports), clusters, switch: Positions::Shared(switch), sets: None }
    }

    /// The same, with a switch that has a position for each model.
    pub fn with_models(
        reports: impl Reports + 'static,
        clusters: Cache<ManagedCluster>,
        switch: watch::Receiver<States>,
    ) -> Self {
        Self {
            reports: Box::new(reports),
            clusters,
            switch: Positions::ByModel(switch),
            sets: None,
        }
    }

    /// Shares a cache of all sets, so that the hub holds and decodes each only once.
    pub fn with_sets(self, sets: Cache<ApplicationSet>) -> Self {
        Self { sets: Some(sets), ..self }
    }

    pub(super) fn is_on(&self, model: Model) -> bool {
        match &self.switch {
            Positions::Shared(state) => state.borrow().is_enabled(),
            Positions::ByModel(states) => states.borrow().of(model).is_enabled(),
        }
    }

    /// Calls `moved` at each move of the switch, for as long as there is one.
    pub(super) async fn follow_switch(&self, moved: impl Fn()) {
        let mut switch = self.switch.clone();
        while match &mut switch {
            Positions::Shared(state) => state.changed().await.is_ok(),
            Positions::ByModel(states) => states.changed().await.is_ok(),
        } {
            moved();
        }
    }

    pub(super) fn is_silent(&self, cluster: &str) -> bool {
        let cluster = self.clusters.get(&ObjectKey::cluster_scoped(cluster));
        cluster.is_some_and(|cluster| cluster.is_unreachable())
    }
}
