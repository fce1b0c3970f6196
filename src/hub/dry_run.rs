//! `towline hub --dry-run`: says what delivery would change, and writes nothing.

use std::{collections::BTreeSet, io::Write, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use towline_propagation::{Caches, Options, Preview};
use towline_runtime::{Api, Cache, Client, Scope};
use towline_schema::{meta::ObjectKey, pull::wire::SWITCH_CONFIG_MAP};
use towline_switch::{State, States};

use crate::commands::terminal::printable;

/// Each look covers the whole hub. The pause also gives upstream time to answer an edit first.
const PAUSE: Duration = Duration::from_secs(2);

/// Prints each change when it first comes up. With `once`, returns after the first look.
pub(super) async fn run(
    client: &Client,
    namespace: &str,
    caches: &Caches,
    options: Options,
    once: bool,
) -> anyhow::Result<()> {
    let key = ObjectKey::new(namespace, SWITCH_CONFIG_MAP);
    let switches = Cache::<ConfigMap>::start(Api::new(client), Scope::object(&key));
    let preview = Preview::new(caches, options).with_agent_mode(client).await;
    if once {
        caches.first_attempt().await?;
        switches.first_attempt().await?;
    }
    tokio::join!(caches.synced(), switches.synced());
    let news = Arc::new(Notify::new());
    notify(&switches, &news);
    notify(&caches.applications, &news);
    notify(&caches.works, &news);
    notify(&caches.clusters, &news);
    notify(&caches.decisions, &news);
    notify(&caches.projects, &news);

    let mut shown = None::<BTreeSet<_>>;
    loop {
        let switch =
            switches.get(&key).map_or(States::both(State::Enabled), |it| States::from(&*it));
        let changes = preview.changes_under(&switch);
        if shown.as_ref() != Some(&changes) {
            let mut out = std::io::stdout().lock();
            for change in changes.difference(&shown.unwrap_or_default()) {
                writeln!(out, "{}", printable(&change.to_string()))?;
            }
            let (count, position) = (changes.len(), switch.basic.name());
            writeln!(
                out,
                "Changes in all: {count}, with the switch {key} {position}. Nothing was written."
            )?;
        }
        if once {
            return Ok(());
        }
        shown = Some(changes);
        news.notified().await;
        tokio::time::sleep(PAUSE).await;
    }
}

fn notify<T>(cache: &Cache<T>, changed: &Arc<Notify>)
where
    T: Resource + DeserializeOwned + Send + Sync + 'static,
{
    let changed = Arc::clone(changed);
    cache.subscribe(move |_, _| changed.notify_one());
}
