//! What has been told, and the ConfigMap in which that outlives a leader.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::time::{Instant, timeout};
use towline_runtime::{Api, Client, Outage};
use towline_schema::{meta::ObjectKey, pull::wire::NOTIFIED_CONFIG_MAP};

use super::news::{Id, News};

/// How long news must have been untrue to be news again, so that what flaps is told once.
const FORGET_AFTER: Duration = Duration::from_mins(10);
/// How long the news of a dropped message waits for another.
const RESEND_AFTER: Duration = Duration::from_mins(1);
/// These take two thirds of what a ConfigMap can hold.
const MOST_SAVED: usize = 40_000;
/// How long a slow API server may hold up a shutdown.
const SAVE_DEADLINE: Duration = Duration::from_secs(2);
const SAVE_RETRY: Duration = Duration::from_secs(30);
const DATA_KEY: &str = "digests";
const FIELD_MANAGER: &str = "towline-notifier";

/// The news that is not to be sent.
#[derive(Default)]
pub(super) struct Told {
    /// What has arrived, with the time at which it was last true.
    sent: BTreeMap<Id, Instant>,
    /// What has not, with the time at which it was given up.
    dropped: BTreeMap<Id, Instant>,
}

impl Told {
    /// Takes in all that is so, and returns what is to be sent of it.
    pub(super) fn untold(&mut self, mut present: Vec<News>, now: Instant) -> Vec<News> {
        present.retain(|news| self.sent.get_mut(&news.id).map(|seen| *seen = now).is_none());
        self.sent.retain(|_, seen| now.duration_since(*seen) < FORGET_AFTER);
        self.dropped.retain(|_, at| now.duration_since(*at) < RESEND_AFTER);
        present.retain(|news| !self.dropped.contains_key(&news.id));
        present
    }

    pub(super) fn add(&mut self, news: &[News], now: Instant) {
        self.sent.extend(news.iter().map(|news| (news.id, now)));
    }

    /// Later news goes ahead meanwhile, as the webhook may have refused only this.
    pub(super) fn put_off(&mut self, news: &[News], now: Instant) {
        self.dropped.extend(news.iter().map(|news| (news.id, now)));
    }

    pub(super) fn from_text(text: &str, now: Instant) -> Self {
        let ids = text.split_whitespace().filter_map(|word| Id::from_str_radix(word, 16).ok());
        Self { sent: ids.map(|id| (id, now)).collect(), ..Self::default() }
    }

    pub(super) fn to_text(&self) -> String {
        self.sent.keys().take(MOST_SAVED).map(|id| format!("{id:x}")).collect::<Vec<_>>().join(" ")
    }
}

pub(super) struct Ledger {
    pub(super) told: Told,
    api: Api<ConfigMap>,
    key: ObjectKey,
    /// What the ConfigMap holds.
    saved: String,
    failed_at: Option<Instant>,
}

impl Ledger {
    /// Retries until the API server answers. A hub that may not read the ConfigMap cannot tell
    /// old news from new, and takes all that is `present` for old.
    pub(super) async fn load(client: &Client, namespace: &str, present: &[News]) -> Self {
        let (api, key) =
            (Api::<ConfigMap>::new(client), ObjectKey::new(namespace, NOTIFIED_CONFIG_MAP));
        let mut outage = Outage::default();
        let (stored, old) = loop {
            match api.get(&key).await {
                Ok(stored) => break (stored, &[][..]),
                Err(error) if error.is_forbidden() => break (None, present),
                Err(error) => outage.endure(&error).await,
            }
        };
        let saved = stored.and_then(|stored| stored.data?.remove(DATA_KEY)).unwrap_or_default();
        let mut told = Told::from_text(&saved, Instant::now());
        told.add(old, Instant::now());
        Self { told, api, key, saved, failed_at: None }
    }

    /// Brings the ConfigMap up to date, or leaves that to a later call.
    pub(super) async fn save(&mut self) {
        let text = self.told.to_text();
        if text == self.saved || self.failed_at.is_some_and(|at| at.elapsed() < SAVE_RETRY) {
            return;
        }
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": self.key.name},
            "data": {DATA_KEY: text},
        });
        let write = self.api.apply(&self.key, &object, FIELD_MANAGER, true);
        let why = match timeout(SAVE_DEADLINE, write).await {
            Ok(Ok(_)) => {
                (self.saved, self.failed_at) = (text, None);
                return;
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server is slow".into(),
        };
        if self.failed_at.replace(Instant::now()).is_none() {
            tracing::warn!(config_map = %self.key, "a restart may repeat notifications: {why}");
        }
    }
}
