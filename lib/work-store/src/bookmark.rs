//! The ConfigMap that tells a hub, after a restart, how far its database had come.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use towline_runtime::{Api, Client, Error, Outage};
use towline_schema::meta::ObjectKey;

use crate::head::Mark;

const NAME: &str = "towline-work-store";
const ENTRY: &str = "seen.json";

pub(crate) struct Bookmark {
    api: Api<ConfigMap>,
    pub(crate) key: ObjectKey,
}

impl Bookmark {
    /// `namespace` is the hub's own. Every replica writes it, as any may be the last to run.
    pub(crate) fn new(hub: &Client, namespace: &str) -> Self {
        Self { api: Api::new(&hub.unrestrained()), key: ObjectKey::new(namespace, NAME) }
    }

    /// It retries until the API server answers.
    pub(crate) async fn load(&self) -> Option<Mark> {
        let mut outage = Outage::default();
        let stored = loop {
            match self.api.get(&self.key).await {
                Ok(stored) => break stored,
                Err(error) => outage.endure(&error).await,
            }
        };
        let damaged = |cause: &serde_json::Error| {
            tracing::warn!(
                "ConfigMap {} is damaged, so the work store is taken as it is: {cause}",
                self.key
            );
        };
        serde_json::from_str(stored?.data?.get(ENTRY)?).inspect_err(damaged).ok()
    }

    pub(crate) async fn save(&self, mark: Mark) -> Result<(), Error> {
        let (metadata, data) = (json!({"name": NAME}), json!({ENTRY: json!(mark).to_string()}));
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.api.apply(&self.key, &object, NAME, true).await.map(drop)
    }
}
