//! Sending status to the hub. It has a queue of its own, so that a slow hub delays no repair.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;
use towline_runtime::{Error, Next, Queue, Shutdown};
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, ManifestWorkStatus},
};

use crate::{controller::Agent, hub::works::guard, status};

pub(crate) struct Reporter {
    /// What the hub has yet to hear.
    unsent: Mutex<HashMap<Arc<str>, Arc<Report>>>,
    queue: Queue<Arc<str>>,
}

struct Report {
    work_uid: String,
    status: ManifestWorkStatus,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        Self { unsent: Mutex::default(), queue: Queue::new("work-status") }
    }

    /// A work's status as the hub will have it once all is sent.
    pub(crate) fn latest(&self, work: &ManifestWork) -> ManifestWorkStatus {
        match self.unsent.lock().get(work.name()).filter(|report| report.work_uid == work.uid_str())
        {
            Some(report) => status::with_foreign_conditions(&report.status, work),
            None => work.status.clone().unwrap_or_default(),
        }
    }

    pub(crate) fn submit(&self, name: &Arc<str>, work: &ManifestWork, status: ManifestWorkStatus) {
        let report = Report { work_uid: work.uid_str().into(), status };
        self.unsent.lock().insert(Arc::clone(name), Arc::new(report));
        self.queue.add(Arc::clone(name));
    }

    /// Compares an unsent status with the hub's again. Returns whether there is one.
    pub(crate) fn recheck(&self, name: &Arc<str>) -> bool {
        let is_unsent = self.unsent.lock().contains_key(name);
        if is_unsent {
            self.queue.add(Arc::clone(name));
        }
        is_unsent
    }

    pub(crate) fn forget(&self, name: &str) {
        self.unsent.lock().remove(name);
    }

    pub(crate) async fn run(&self, agent: &Agent, shutdown: &Shutdown) {
        self.queue.run(agent.options.workers, shutdown, |name| self.send(agent, name)).await;
    }

    async fn send(&self, agent: &Agent, name: Arc<str>) -> Result<Next, Error> {
        // Once the hub hears that a work is applied, it should survive a restart without the hub.
        if let Some(store) = &agent.store {
            store.flushed(&name).await;
        }
        let Some(report) = self.unsent.lock().get(&name).cloned() else { return Ok(Next::Idle) };
        let Some(work) = agent.works.on_hub(&name) else { return Ok(Next::Idle) };
        if work.uid_str() == report.work_uid {
            write(agent, &work, &status::with_foreign_conditions(&report.status, &work)).await?;
        }
        let mut unsent = self.unsent.lock();
        if unsent.get(&name).is_some_and(|latest| Arc::ptr_eq(latest, &report)) {
            unsent.remove(&name);
        }
        Ok(Next::Idle)
    }
}

/// Replaces a work's status, unless it is that already. Returns the work as it then is.
pub(crate) async fn write(
    agent: &Agent,
    work: &Arc<ManifestWork>,
    status: &ManifestWorkStatus,
) -> Result<Arc<ManifestWork>, Error> {
    if work.status.as_ref().unwrap_or(&ManifestWorkStatus::default()) == status {
        return Ok(Arc::clone(work));
    }
    let mut patch = guard(&**work);
    patch["status"] = json!({"conditions": status.conditions, "resourceStatus": {"manifests": status.resource_status.manifests}});
    let works = &agent.works.cache;
    Ok(works.record(works.api().merge_patch_status(&work.key(), &patch).await?))
}
