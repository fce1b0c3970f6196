//! Spreading the hub over its cores.
//!
//! The watches of the large kinds and the switch run on every core. Delivery has a thread to
//! itself, and the other controllers share the main one. Each of these two has a view of the caches.

use towline_propagation::{Caches, Options};
use towline_runtime::{Client, OwnThread, Shutdown, all_cores};
use towline_switch::Switch;

pub(super) struct Threads {
    /// They change on any thread, so no controller may read them.
    pub(super) watched: Caches,
    /// The main thread's view of those.
    pub(super) caches: Caches,
    delivery: OwnThread,
    watching: Client,
    delivering: Client,
}

impl Threads {
    /// A standby does this too, so that it can take over at once.
    pub(super) async fn start(client: &Client) -> anyhow::Result<Self> {
        let (shared, delivery) = (client.clone(), OwnThread::start("delivery")?);
        let watch = all_cores().spawn(async move {
            let watching = shared.with_own_connections().await?;
            anyhow::Ok((Caches::start(&watching), watching))
        });
        let ((watched, watching), shared) = (watch.await??, client.clone());
        let delivering = delivery.run(async move { shared.with_own_connections().await }).await??;
        Ok(Self { caches: watched.view(client), watched, delivery, watching, delivering })
    }

    /// Both threads read the switch before they write, so its requests must wait for neither.
    pub(super) async fn start_switch(&self, namespace: &str) -> anyhow::Result<Switch> {
        let (client, namespace) = (self.watching.clone(), namespace.to_owned());
        Ok(all_cores().spawn(async move { Switch::start(&client, &namespace).await }).await?)
    }

    /// Delivers until shutdown. All passes share one thread, so that the collision check and the
    /// brake each see what every earlier pass has decided.
    pub(super) async fn deliver(
        &self,
        switch: &Switch,
        options: Options,
        shutdown: &Shutdown,
    ) -> anyhow::Result<()> {
        // The main thread must first have seen whether this hub is blind to some works.
        if shutdown
            .run_until_cancelled(self.caches.synced_but_for_a_failing_store())
            .await
            .is_none()
        {
            return Ok(());
        }
        let (client, watched) = (self.delivering.clone(), self.watched.clone());
        let (switch, shutdown) = (switch.clone(), shutdown.clone());
        let job = async move {
            let caches = watched.view(&client);
            towline_propagation::run(&client, &caches, &switch, options, &shutdown).await;
        };
        Ok(self.delivery.run(Box::pin(job)).await?)
    }
}
