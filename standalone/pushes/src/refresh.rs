//! Putting the refresh annotations on the readers of pushes.

use std::{mem, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use towline_runtime::{Api, Cache, Client, Error, Next, Queue, Shutdown, off_thread};
use towline_schema::{
    argo::{self, Application, ApplicationSet},
    meta::{Meta, ObjectKey},
    patch::guarded,
};

use crate::{
    push::Push,
    readers::{self, Reader},
};

/// Finding the readers looks at every Application, so the pushes of this long share one look.
const ROUND: Duration = Duration::from_secs(1);
const MOST_IN_A_ROUND: usize = 100;
const WORKERS: usize = 8;

/// The pushes whose readers have yet to be found.
#[derive(Default)]
pub(crate) struct Inbox {
    pushes: Mutex<Vec<Push>>,
    filled: Notify,
}

impl Inbox {
    /// Whether there was room for it.
    pub(crate) fn offer(&self, push: Push) -> bool {
        let mut pushes = self.pushes.lock();
        if pushes.len() < MOST_IN_A_ROUND && !pushes.contains(&push) {
            pushes.push(push);
            self.filled.notify_one();
            return true;
        }
        pushes.contains(&push)
    }
}

pub(crate) struct Refresher<'a> {
    pub(crate) client: Client,
    pub(crate) applications: &'a Cache<Application>,
    pub(crate) sets: &'a Cache<ApplicationSet>,
}

impl Refresher<'_> {
    pub(crate) async fn run(&self, inbox: &Inbox, shutdown: &Shutdown) {
        let queue = Queue::new("pushes");
        let refresh = |reader| async move {
            match reader {
                Reader::Application(key) => self.refresh_application(&key).await,
                Reader::Set(key) => self.refresh_set(&key).await,
            }
        };
        tokio::join!(
            shutdown.run_until_cancelled(self.find_readers(inbox, &queue)),
            queue.run(WORKERS, shutdown, refresh),
        );
    }

    async fn find_readers(&self, inbox: &Inbox, queue: &Queue<Reader>) {
        self.applications.synced().await;
        // The cache reports its own failure, and a hub may lack the sets' CRD.
        drop(self.sets.first_attempt().await);
        loop {
            inbox.filled.notified().await;
            let pushes = mem::take(&mut *inbox.pushes.lock());
            let (count, applications, sets) =
                (pushes.len(), self.applications.all(), self.sets.all());
            let readers = off_thread(move || readers::of(&pushes, &applications, &sets)).await;
            tracing::info!(pushes = count, readers = readers.len(), "refreshing what reads a push");
            for reader in readers {
                queue.add(reader);
            }
            sleep(ROUND).await;
        }
    }

    /// A refresh that waits on the hub has yet to reach the cluster, and so serves this push too.
    async fn refresh_application(&self, key: &ObjectKey) -> Result<Next, Error> {
        let app = self.applications.get(key).filter(|app| app.annotation(argo::REFRESH).is_none());
        if let Some(app) = app {
            // Guarded, so that it cannot replace a hard refresh.
            let patch = json!({"metadata": {"annotations": {argo::REFRESH: "normal"}}});
            let api = Api::<Application>::new(&self.client);
            api.merge_patch(key, &guarded(&app.metadata, patch)).await?;
        }
        Ok(Next::Idle)
    }

    async fn refresh_set(&self, key: &ObjectKey) -> Result<Next, Error> {
        let Some(set) = self.sets.get(key) else { return Ok(Next::Idle) };
        // A refresh that is under way may have asked the repository before this push.
        if set.annotation(argo::set::REFRESH).is_some() {
            return Ok(Next::After(ROUND));
        }
        let patch = json!({"metadata": {"annotations": {argo::set::REFRESH: "true"}}});
        let api = Api::<ApplicationSet>::new(&self.client);
        api.merge_patch(key, &guarded(&set.metadata, patch)).await?;
        Ok(Next::Idle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::push::tests::push;

    #[test]
    fn a_round_takes_so_many_pushes_and_any_repeat() {
        let inbox = Inbox::default();
        let offer = |number: usize| inbox.offer(push(&format!("refs/tags/{number}")));
        assert!((0..MOST_IN_A_ROUND).flat_map(|number| [number; 2]).all(offer));
        assert!(!offer(MOST_IN_A_ROUND) && offer(0));
    }
}
