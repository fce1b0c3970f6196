//! One object, for a command that waits on its changes.

use std::sync::Arc;

use anyhow::Context;
use kube::Resource;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use towline_runtime::{Api, Cache, Client, Scope};
use towline_schema::meta::ObjectKey;

pub(super) struct Followed<K> {
    cache: Cache<K>,
    key: ObjectKey,
    changed: Arc<Notify>,
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static> Followed<K> {
    pub(super) async fn start(client: &Client, key: ObjectKey) -> anyhow::Result<Self> {
        let (cache, changed) =
            (Cache::start(Api::new(client), Scope::object(&key)), Arc::new(Notify::new()));
        cache.first_attempt().await?;
        let notify = Arc::clone(&changed);
        cache.subscribe(move |_, _| notify.notify_one());
        Ok(Self { cache, key, changed })
    }

    pub(super) fn get(&self) -> anyhow::Result<Arc<K>> {
        self.cache.get(&self.key).with_context(|| format!("{} {} is gone", K::kind(&()), self.key))
    }

    /// Returns once it has changed since the last call.
    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }
}
