//! What is still known while the work store fails.
//!
//! Heartbeats do not pass through the store, so its clusters stay available. Yet their works say
//! only what was true before. They count as silent once they would have, had the heartbeats stopped.

use towline_runtime::store::is_stored;
use towline_schema::{
    cluster::{HEARTBEAT_GRACE, ManagedCluster},
    meta::Meta,
    work::{ManifestWork, StoreFailure, StoreNote},
};

use super::{Board, Filling, Shared, Sources};
use crate::{
    Standing,
    standing::{Evidence, lose_sight},
};

impl Shared {
    pub(super) fn note_changed(&self, new: Option<&ManifestWork>) {
        let now = new.and_then(StoreNote::of).and_then(|note| note.failure);
        let before = std::mem::replace(&mut *self.outage.lock(), now.clone());
        if before == now {
            return;
        }
        for cluster in self.sources.clusters.all() {
            let [was_lost, is_lost] =
                [&before, &now].map(|it| it.as_ref().is_some_and(|it| outlasts(it, &cluster)));
            if was_lost != is_lost {
                self.update_cluster(cluster.name());
            }
        }
        self.changed.send_replace(());
    }

    pub(super) fn heed_outage(&self, standing: &mut Standing, seen: Evidence<'_>) {
        let outage = self.outage.lock();
        let is_overdue = |failure: &StoreFailure| {
            seen.work.is_some_and(|work| is_stored(work.work()))
                && seen.cluster.is_some_and(|cluster| outlasts(failure, cluster))
        };
        if outage.as_ref().is_some_and(is_overdue)
            || !self.sources.works.has_listed(seen.target.cluster)
        {
            let why = outage.as_ref().map_or("the work store is not listed yet", |it| &it.message);
            standing.since = outage.as_ref().map(|failure| failure.since);
            lose_sight(standing, format!("Its status cannot arrive: {why}."));
        }
    }
}

impl Board {
    /// If the board has begun without the work store, judges everything anew once that is listed.
    pub async fn complete(&self) {
        self.fill().await;
        if self.0.filled.get() == Some(&Filling::WithoutTheWorkStore) {
            let Sources { works, applications, .. } = self.sources();
            works.synced().await;
            // With no break, or a rollout would skip the clusters that are still judged as silent.
            applications.all().iter().for_each(|application| self.0.update(application.key()));
        }
    }

    /// What is wrong with the work store, if anything is.
    pub(crate) fn store_failure(&self) -> Option<String> {
        self.0.outage.lock().as_ref().map(|failure| failure.message.clone())
    }
}

fn outlasts(failure: &StoreFailure, cluster: &ManagedCluster) -> bool {
    failure.length() >= cluster.heartbeat_interval().saturating_mul(HEARTBEAT_GRACE)
}
