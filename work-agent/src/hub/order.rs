//! Keeping the hub's freeze order for a restart, and telling the hub that it is obeyed.
//!
//! The order itself takes effect in [`Works`], from the moment at which the watch shows it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use towline_runtime::{Error, Next, Queue, Shutdown};
use towline_schema::{
    meta::Meta,
    pull::{FreezeOrder, PullWork, wire::FREEZE_WORK},
    work::{ManifestWork, ManifestWorkStatus},
};

use super::{store::Store, works::Works};
use crate::status::work::stopped;

/// How often passes that began before the order are looked at.
const POLL: Duration = Duration::from_millis(10);

pub(crate) struct OrderKeeper {
    works: Arc<Works>,
    store: Option<Arc<Store>>,
    /// The works that passes are acting on, as those passes read them.
    underway: Mutex<HashMap<Arc<str>, Arc<ManifestWork>>>,
    queue: Queue<&'static str>,
}

/// No order that stops this work is answered until this is dropped.
pub(crate) struct Underway<'a> {
    keeper: &'a OrderKeeper,
    name: &'a str,
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        self.keeper.underway.lock().remove(self.name);
    }
}

impl OrderKeeper {
    pub(crate) fn new(works: Arc<Works>, store: Option<Arc<Store>>) -> Self {
        Self { works, store, underway: Mutex::default(), queue: Queue::new("freeze-order") }
    }

    /// For when the order has come, changed or gone.
    pub(crate) fn review(&self) {
        self.queue.add(FREEZE_WORK);
    }

    /// Notes that a pass acts on `work`.
    pub(crate) fn begin<'a>(
        &'a self,
        name: &'a Arc<str>,
        work: &Arc<ManifestWork>,
    ) -> Underway<'a> {
        self.underway.lock().insert(Arc::clone(name), Arc::clone(work));
        Underway { keeper: self, name }
    }

    pub(crate) async fn run(&self, shutdown: &Shutdown) {
        self.queue.run(1, shutdown, |_| self.pass()).await;
    }

    async fn pass(&self) -> Result<Next, Error> {
        let (name, work) = (&Arc::from(FREEZE_WORK), self.works.order_on_hub());
        let Some((work, order)) = work.as_ref().zip(work.as_deref().and_then(FreezeOrder::of))
        else {
            if let Some(store) = self.store.as_ref().filter(|_| self.works.cache.is_synced()) {
                store.forget(name);
            }
            return Ok(Next::Idle);
        };
        if let Some(store) = &self.store {
            store.save(name, work, &ManifestWorkStatus::default());
            store.flushed(name).await;
        }
        let is_enforced = |work: &Arc<_>| PullWork::new(work).is_some_and(|it| order.stops(it));
        if self.underway.lock().values().any(is_enforced) {
            return Ok(Next::After(POLL));
        }
        if FreezeOrder::obeyed(work).is_none() {
            tracing::warn!(
                generation = work.generation(),
                "the switch is off; enforcing no work that it governs"
            );
            match self.works.set_status(work, &stopped(work)).await {
                // The hub has changed or withdrawn it, and that event asks for another pass.
                Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
        Ok(Next::Idle)
    }
}
