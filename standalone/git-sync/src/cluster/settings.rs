//! Following what is stored beside the projects: `argocd-cm`, and the Secrets of clusters.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use tokio::sync::Mutex;
use towline_runtime::{Api, Cache, Client, Error, Index, Scope, off_thread};
use towline_schema::{
    gitops::label::SECRET_TYPE,
    meta::{Meta, ObjectKey},
    sync::SETTINGS,
};

use crate::spec::{ArgoCdConfig, Registration};

/// The `argocd-cm` of each namespace.
pub(crate) struct Settings {
    pub(crate) cache: Cache<ConfigMap>,
    /// By namespace, the last version that was asked for.
    parsed: Mutex<HashMap<String, Parsed>>,
}

struct Parsed {
    version: Arc<ConfigMap>,
    config: Arc<ArgoCdConfig>,
}

impl Settings {
    pub(crate) fn start(client: &Client) -> Self {
        let scope = Scope::all().fields(format!("metadata.name={SETTINGS}"));
        Self { cache: Cache::start(Api::new(client), scope), parsed: Mutex::default() }
    }

    /// Each version is parsed once, by the first pass that needs it.
    pub(crate) async fn of(&self, namespace: &str) -> Arc<ArgoCdConfig> {
        let mut parsed = self.parsed.lock().await;
        let Some(stored) = self.cache.get(&ObjectKey::new(namespace, SETTINGS)) else {
            parsed.remove(namespace);
            return Arc::default();
        };
        let last = match parsed.get(namespace) {
            Some(last) if Arc::ptr_eq(&last.version, &stored) => return Arc::clone(&last.config),
            Some(last) => Arc::clone(&last.config),
            None => Arc::default(),
        };
        let version = Arc::clone(&stored);
        let config = Arc::new(off_thread(move || ArgoCdConfig::read(&stored, &last)).await);
        parsed.insert(namespace.into(), Parsed { version, config: Arc::clone(&config) });
        config
    }
}

/// The cluster Secrets that are about this cluster. They are watched once a pass asks for them.
pub(crate) struct Registrations {
    client: Client,
    on_change: Arc<dyn Fn(&str) + Send + Sync>,
    watched: OnceLock<(Cache<Secret>, Index<String, Secret>)>,
}

impl Registrations {
    /// `on_change` is called with the namespace of one that has changed.
    pub(crate) fn new(client: &Client, on_change: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { client: client.clone(), on_change: Arc::new(on_change), watched: OnceLock::new() }
    }

    pub(crate) async fn of(&self, namespace: &str) -> Result<Vec<Registration>, Error> {
        let (cache, by_namespace) = self.watched.get_or_init(|| self.watch());
        cache.first_attempt().await?;
        Ok(by_namespace.get(namespace).iter().filter_map(|own| Registration::of(own)).collect())
    }

    fn watch(&self) -> (Cache<Secret>, Index<String, Secret>) {
        let scope = Scope::all().labels(format!("{SECRET_TYPE}=cluster"));
        let cache = Cache::start(Api::new(&self.client), scope);
        let home = |secret: &Secret| Registration::of(secret).map(|_| secret.key().namespace);
        let (by_namespace, on_change) = (cache.index(home), Arc::clone(&self.on_change));
        cache.subscribe(move |old, new| {
            new.and_then(home).or_else(|| old.and_then(home)).inspect(|home| on_change(home));
        });
        (cache, by_namespace)
    }
}
