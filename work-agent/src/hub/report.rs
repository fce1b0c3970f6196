//! Sending status to the hub. It has a queue of its own, so that a slow hub delays no repair.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use towline_runtime::{Burst, Error, Next, Queue, Shutdown};
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, ManifestWorkStatus},
};

use super::{store::Store, works::Works};
use crate::{
    newcomer::{LONGEST_WAIT, has_no_news},
    status::work::with_foreign_conditions,
};

/// How often a report that waits for the end of a burst looks again.
const RECHECK: Duration = Duration::from_millis(500);

pub(crate) struct Reporter {
    works: Arc<Works>,
    store: Option<Arc<Store>>,
    /// What the hub has yet to hear.
    unsent: Mutex<HashMap<Arc<str>, Arc<Report>>>,
    queue: Queue<Arc<str>>,
    newcomers: Burst,
}

struct Report {
    work_uid: String,
    status: ManifestWorkStatus,
    /// Since when the hub has had something to hear of the work.
    since: Instant,
}

impl Reporter {
    pub(crate) fn new(works: Arc<Works>, store: Option<Arc<Store>>, newcomers: Burst) -> Self {
        let queue = Queue::new("work-status");
        Self { works, store, unsent: Mutex::default(), queue, newcomers }
    }

    /// A work's status as the hub will have it once all is sent.
    pub(crate) fn latest(&self, work: &ManifestWork) -> ManifestWorkStatus {
        match self.unsent.lock().get(work.name()) {
            Some(report) if report.work_uid == work.uid_str() => {
                with_foreign_conditions(&report.status, work)
            }
            _ => work.status.clone().unwrap_or_default(),
        }
    }

    /// Keeps the outcome of a pass for a restart, and has it sent.
    pub(crate) fn report(&self, name: &Arc<str>, work: &ManifestWork, status: ManifestWorkStatus) {
        if let Some(store) = &self.store {
            store.save(name, work, &status);
        }
        self.submit(name, work, status);
    }

    /// Has a status sent, unless it is nothing new.
    pub(crate) fn submit(&self, name: &Arc<str>, work: &ManifestWork, status: ManifestWorkStatus) {
        // Compared as of now: the hub may have taken an earlier report since `work` was read.
        let Some(work) = self.works.get(name).filter(|now| now.uid_str() == work.uid_str()) else {
            return;
        };
        if with_foreign_conditions(&status, &work) != self.latest(&work) {
            let mut unsent = self.unsent.lock();
            let since = unsent.get(name).map_or_else(Instant::now, |earlier| earlier.since);
            let report = Report { work_uid: work.uid_str().into(), status, since };
            unsent.insert(Arc::clone(name), Arc::new(report));
        }
        self.recheck(name);
    }

    /// Compares an unsent status with the hub's again. Returns whether there is one.
    pub(crate) fn recheck(&self, name: &Arc<str>) -> bool {
        let is_unsent = self.unsent.lock().contains_key(name);
        if is_unsent {
            self.queue.add(Arc::clone(name));
        }
        is_unsent
    }

    /// For a work that is gone, or on its way out.
    pub(crate) fn forget(&self, name: &Arc<str>) {
        self.unsent.lock().remove(name);
        if let Some(store) = self.store.as_ref().filter(|_| self.works.cache.is_synced()) {
            store.forget(name);
        }
    }

    pub(crate) async fn run(&self, workers: usize, shutdown: &Shutdown) {
        self.queue.run(workers, shutdown, |name| self.send(name)).await;
    }

    async fn send(&self, name: Arc<str>) -> Result<Next, Error> {
        // Once the hub hears that a work is applied, it should survive a restart without the hub.
        if let Some(store) = &self.store {
            store.flushed(&name).await;
        }
        let Some(report) = self.unsent.lock().get(&name).cloned() else { return Ok(Next::Idle) };
        let Some(work) = self.works.on_hub(&name) else { return Ok(Next::Idle) };
        let can_wait = has_no_news(&work, &report.status) && report.since.elapsed() < LONGEST_WAIT;
        if can_wait && self.newcomers.is_on() {
            return Ok(Next::After(RECHECK));
        } else if work.uid_str() == report.work_uid {
            self.works.set_status(&work, &with_foreign_conditions(&report.status, &work)).await?;
        }
        let mut unsent = self.unsent.lock();
        if unsent.get(&name).is_some_and(|latest| Arc::ptr_eq(latest, &report)) {
            unsent.remove(&name);
        }
        Ok(Next::Idle)
    }
}
