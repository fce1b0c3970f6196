//! A handle on the controller, for those who have something to ask of it while it runs.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::time::Instant;
use towline_schema::{
    meta::ObjectKey,
    question::{Cause, Diff, Refusal, Revision},
};

use super::{Controller, is_ours};
use crate::{
    cluster::Ticket,
    fault::Halt,
    pass::{AppCache, Pass, Wakers},
};

const NOT_SYNCED_HERE: &str = "towline does not sync it, and so cannot render it; that takes \
    `agent --sync-applications`, on a cluster without Argo CD";

/// Leads to the [`run`](crate::run) whose options hold it, for as long as that syncs. Clones share it.
#[derive(Clone, Default)]
pub struct Syncer(Arc<Mutex<Weak<Controller>>>);

impl Syncer {
    pub(super) fn lead_to(&self, controller: &Arc<Controller>) {
        *self.0.lock() = Arc::downgrade(controller);
    }

    /// What a sync would change, by what the repositories have held at some time after `asked`.
    pub(crate) async fn preview(
        &self,
        key: &ObjectKey,
        revision: Option<&Revision>,
        asked: Instant,
    ) -> Result<Diff, Refusal> {
        let unsupported = || Cause::Unsupported.because(NOT_SYNCED_HERE);
        let controller = self.0.lock().upgrade().ok_or_else(unsupported)?;
        let app = controller.context.applications.get(key).ok_or_else(|| {
            Cause::NotFound.because("it is not among the Applications that the cluster syncs")
        })?;
        if !is_ours(&controller.namespaces, &app) {
            return Err(unsupported());
        }
        let mut cache = AppCache::for_preview(controller.caches.lock().get(key), asked);
        let wakers = Wakers { object: Arc::new(|| {}), repository: Arc::new(|| {}) };
        let pass = Pass::new(&controller.context, app, &mut cache, wakers, Ticket::default());
        Box::pin(pass.preview(revision)).await.map_err(|halt| match halt {
            Halt::Fault(fault) => Refusal::failed(fault),
            Halt::Retry(error) => Refusal::failed(error),
        })
    }
}

impl fmt::Debug for Syncer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Syncer").finish_non_exhaustive()
    }
}
