//! The ConfigMap in which the brake's count outlives a leader.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::sync::Mutex;
use towline_runtime::{Api, Client, Error, Outage};
use towline_schema::{meta::ObjectKey, pull::wire::BRAKE_CONFIG_MAP};

use super::Counted;

/// One brake's entry in that ConfigMap.
pub struct Store {
    api: Api<ConfigMap>,
    entry: &'static str,
    /// Each entry has its own, so that no apply removes another.
    manager: &'static str,
    key: ObjectKey,
    /// What the ConfigMap holds. It is locked during a write, so that many passes share the next.
    saved: Mutex<Vec<Counted>>,
}

impl Store {
    /// For the works of Applications. `namespace` is the hub's own.
    pub fn new(client: &Client, namespace: &str) -> Self {
        let (api, key) = (Api::new(client), ObjectKey::new(namespace, BRAKE_CONFIG_MAP));
        Self {
            api,
            entry: "deletions.json",
            manager: "towline-brake",
            key,
            saved: Mutex::default(),
        }
    }

    /// For the works of replica sets.
    pub fn of_replica_sets(client: &Client, namespace: &str) -> Self {
        let (entry, manager) = ("replica-sets.json", "towline-brake-replica-sets");
        Self { entry, manager, ..Self::new(client, namespace) }
    }

    /// What earlier leaders have counted. It retries until the API server answers.
    pub async fn load(&self) -> Vec<Counted> {
        let mut outage = Outage::default();
        let stored = loop {
            match self.api.get(&self.key).await.or_else(|error| self.forgive(error)) {
                Ok(stored) => break stored,
                Err(error) => outage.endure(&error).await,
            }
        };
        let Some(text) = stored.and_then(|stored| stored.data?.remove(self.entry)) else {
            return Vec::new();
        };
        let counted: Vec<Counted> = serde_json::from_str(&text).unwrap_or_else(|cause| {
            tracing::warn!("ConfigMap {} is damaged, so the brake counts anew: {cause}", self.key);
            Vec::new()
        });
        self.saved.lock().await.clone_from(&counted);
        counted
    }

    /// Returns once the ConfigMap holds what `count` gives, which is asked when it is our turn.
    pub async fn save(&self, count: impl FnOnce() -> Vec<Counted>) -> Result<(), Error> {
        let mut saved = self.saved.lock().await;
        let counted = count();
        if counted != *saved {
            let object = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": self.key.name},
                "data": {self.entry: json!(counted).to_string()},
            });
            let written = self.api.apply(&self.key, &object, self.manager, true).await;
            written.map(Some).or_else(|error| self.forgive(error))?;
            *saved = counted;
        }
        Ok(())
    }

    /// A hub whose role predates this ConfigMap must go on deleting, and then counts in memory.
    fn forgive(&self, error: Error) -> Result<Option<ConfigMap>, Error> {
        if !error.is_forbidden() {
            return Err(error);
        }
        tracing::warn!(config_map = %self.key, "the brake's count will not survive a restart: {error}");
        Ok(None)
    }
}
