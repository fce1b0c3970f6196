//! What is still known while the work store fails.
//!
//! Heartbeats do not pass through the store, so its clusters stay available. Yet their works say
//! only what was true before. They count as silent once they would have, had the heartbeats stopped.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use towline_runtime::store::is_stored;
use towline_schema::{
    cluster::{HEARTBEAT_GRACE, ManagedCluster},
    meta::Meta,
    pull::PullWork,
};

use super::Board;
use crate::{Standing, standing::lose_sight};

pub(super) struct Outage {
    began: Instant,
    since: Timestamp,
    complaint: String,
}

impl Outage {
    pub(super) fn obscure(&self, standing: &mut Standing, work: PullWork<'_>, on: &ManagedCluster) {
        if is_stored(work.work()) && self.began.elapsed() >= grace(on) {
            standing.since = Some(self.since);
            lose_sight(standing, format!("Its status cannot arrive: {}.", self.complaint));
        }
    }
}

fn grace(cluster: &ManagedCluster) -> Duration {
    cluster.heartbeat_interval().saturating_mul(HEARTBEAT_GRACE)
}

impl Board {
    /// Heeds what is wrong with the work store, until the future is dropped.
    pub async fn follow_store(
        &self,
        mut complaints: watch::Receiver<Option<String>>,
    ) -> Infallible {
        loop {
            let complaint = complaints.borrow_and_update().clone();
            let earlier = self.0.outage.lock().take().map(|it| (it.began, it.since));
            let (began, since) = earlier.unwrap_or((Instant::now(), Timestamp::now()));
            *self.0.outage.lock() = complaint.map(|complaint| Outage { began, since, complaint });
            self.0.changed.send_replace(());
            tokio::select! {
                biased;
                never = self.reassess(began) => return never,
                Ok(()) = complaints.changed() => {}
            }
        }
    }

    /// Judges each cluster's Applications anew, once its grace has passed.
    async fn reassess(&self, began: Instant) -> Infallible {
        let clusters = self.sources().clusters.all();
        for wait in clusters.iter().map(|cluster| grace(cluster)).collect::<BTreeSet<_>>() {
            if began.elapsed() < wait {
                if self.store_failure().is_none() {
                    break;
                }
                sleep_until(began + wait).await;
            }
            let overdue = clusters.iter().filter(|it| grace(it) == wait && self.is_filled());
            overdue.for_each(|cluster| self.0.update_cluster(cluster.name()));
        }
        std::future::pending().await
    }

    /// What is wrong with the work store, if anything is.
    pub(crate) fn store_failure(&self) -> Option<String> {
        self.0.outage.lock().as_ref().map(|outage| outage.complaint.clone())
    }
}
