//! The hub's care for its database: it says what is wrong with it, remembers how far it has come,
//! and answers the commands that reach it through the hub.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::Duration,
};

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    core::v1::{ConfigMap, ObjectReference},
};
use kube::Resource;
use prometheus_client::metrics::gauge::Gauge;
use serde::Serialize;
use tokio::{sync::watch, time::sleep};
use towline_questions::{Answer, Askers, Right, Turns, answer_commands};
use towline_runtime::{
    Cache, Client, Events, Shutdown, metrics, off_thread,
    store::{Fault, Store, Write},
};
use towline_schema::{cluster::ManagedCluster, question::Refusal, work::ManifestWork};

use crate::{
    Address, Database, Homes,
    bookmark::Bookmark,
    recovery::recover,
    wire::{Call, Packed},
};

/// A restore to within this time of the end of the last replica goes unnoticed.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// The limits for each user. A command that has ended leaves its last poll open for a while.
const CALLS_AT_ONCE: usize = 128;
const CALLS_A_MINUTE: usize = 6000;

static FAILING: LazyLock<Gauge> = LazyLock::new(|| {
    let help = "Whether the work store cannot be read, written or trusted";
    metrics::register("work_store_failing", help, Gauge::default())
});

/// A hub's database.
pub struct Steward {
    hub: Client,
    database: Database,
    homes: Arc<Homes>,
    bookmark: Bookmark,
    complaints: watch::Sender<Option<String>>,
    turns: Turns,
}

impl Steward {
    /// Puts the database beside the API server of `hub`. It waits for the latter alone.
    /// `namespace` is the hub's own.
    pub async fn start(hub: &Client, namespace: &str, address: Address) -> Self {
        let bookmark = Bookmark::new(hub, namespace);
        let database = Database::start(address, bookmark.load().await, true);
        Self {
            hub: hub.unrestrained(),
            homes: Homes::add_to(hub, &database),
            database,
            bookmark,
            complaints: watch::Sender::default(),
            turns: Turns::new(CALLS_AT_ONCE, CALLS_A_MINUTE),
        }
    }

    /// The database itself.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// What is wrong with the database, for as long as [`Self::run`] runs.
    pub fn complaints(&self) -> watch::Receiver<Option<String>> {
        self.complaints.subscribe()
    }

    /// What every replica does, until shutdown. `clusters` must cover the fleet.
    pub async fn run(&self, clusters: &Cache<ManagedCluster>, shutdown: &Shutdown) {
        self.homes.follow(clusters);
        tokio::join!(shutdown.run_until_cancelled(self.complain()), self.remember(shutdown));
    }

    async fn complain(&self) {
        let (shared, events) = (&self.database.shared, Events::new(&self.hub, "towline-hub"));
        let about = ObjectReference {
            kind: Some(ConfigMap::kind(&()).into()),
            namespace: Some(self.bookmark.key.namespace.clone()),
            name: Some(self.bookmark.key.name.clone()),
            ..ObjectReference::default()
        };
        let mut states = shared.state.subscribe();
        loop {
            let complaint = shared.complaint();
            FAILING.set(complaint.is_some().into());
            match (self.complaints.send_replace(complaint.clone()), complaint) {
                (before, now) if before == now => {}
                (_, None) => tracing::info!("the work store works again"),
                (_, Some(complaint)) => {
                    let message = format!("{complaint}. Nothing is deleted meanwhile");
                    tracing::warn!("{message}");
                    events.warning(about.clone(), "WorkStoreFails", &message).await;
                }
            }
            drop(states.changed().await);
        }
    }

    async fn remember(&self, shutdown: &Shutdown) {
        let (mut saved, mut has_warned) = (None, false);
        loop {
            let is_last = shutdown.run_until_cancelled(sleep(SAVE_INTERVAL)).await.is_none();
            let seen = *self.database.shared.seen.lock();
            if let Some(mark) = seen.filter(|_| seen != saved) {
                match tokio::time::timeout(SAVE_INTERVAL, self.bookmark.save(mark)).await {
                    Ok(Ok(())) => (saved, has_warned) = (seen, false),
                    Ok(Err(error)) if !std::mem::replace(&mut has_warned, true) => {
                        tracing::warn!("a restore of the work store could go unnoticed: {error}");
                    }
                    _ => {}
                }
            }
            if is_last {
                return;
            }
        }
    }

    /// Answers commands, until the future is dropped. Only the leader runs it.
    pub async fn answer_commands(&self, askers: Askers) -> Infallible {
        let answer = |user, call: Packed| Answer::one(self.answer(user, call));
        answer_commands(&self.hub, askers, answer).await
    }

    async fn answer(&self, user: UserInfo, call: Packed) -> Result<Packed, Refusal> {
        let name = user.username.as_deref().unwrap_or_default();
        let _turn = self.turns.take(name)?;
        let call: Call = off_thread(move || call.open()).await.map_err(Refusal::failed)?;
        for right in rights(&call) {
            if !right.is_held_by(&self.hub, &user).await? {
                let refusal = Fault::Forbidden(format!("{name} cannot {right}"));
                return pack::<()>(Err(refusal)).await;
            }
        }
        match call {
            Call::Get(key) => pack(self.homes.get(&key).await).await,
            Call::Page(filter, after) => pack(self.homes.page(&filter, after.as_ref()).await).await,
            Call::Changes(filter, after) => pack(self.homes.changes(&filter, after).await).await,
            Call::Write(key, write) => {
                // The API server's audit log does not show what was written.
                tracing::info!(user = name, work = %key, "a command writes to the work store");
                pack(self.homes.write(&key, write).await).await
            }
            Call::Recover => {
                tracing::warn!(user = name, "asked to recover the work store");
                pack(recover(&self.database).await).await
            }
        }
    }
}

async fn pack<T: Serialize + Send + 'static>(answer: Result<T, Fault>) -> Result<Packed, Refusal> {
    off_thread(move || Packed::of(&answer)).await.map_err(Refusal::failed)
}

/// What the same would take on the API server.
fn rights(call: &Call) -> Vec<Right> {
    let on = Right::to::<ManifestWork>;
    let (key, verbs): (_, &[_]) = match call {
        Call::Page(filter, _) => return vec![on("list", &filter.namespace)],
        Call::Changes(filter, _) => return vec![on("watch", &filter.namespace)],
        Call::Recover => return vec![on("update", ""), on("delete", "")],
        Call::Get(key) => (key, &[("get", None)]),
        Call::Write(key, Write::Create(_)) => return vec![on("create", &key.namespace)],
        Call::Write(key, Write::Replace(_)) => (key, &[("update", None)]),
        Call::Write(key, Write::Merge(_) | Write::Patch(_)) => (key, &[("patch", None)]),
        Call::Write(key, Write::MergeStatus(_)) => (key, &[("patch", Some("status"))]),
        Call::Write(key, Write::Delete { .. }) => (key, &[("delete", None)]),
        // A move sets or passes over every field.
        Call::Write(key, _) => (
            key,
            &[("create", None), ("update", None), ("delete", None), ("patch", Some("status"))],
        ),
    };
    verbs.iter().map(|(verb, part)| on(verb, &key.namespace).of(Some(&key.name), *part)).collect()
}
