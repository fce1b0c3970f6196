//! The hub's care for its database: it says what is wrong with it, remembers how far it has come,
//! and answers the commands that reach it through the hub.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::Resource;
use prometheus_client::metrics::gauge::Gauge;
use serde::Serialize;
use towline_questions::{Answer, Askers, Right, Turns, answer_commands};
use towline_runtime::{
    Cache, Client, Events, Shutdown, metrics, off_thread,
    store::{Fault, Store, Write},
};
use towline_schema::{
    cluster::ManagedCluster,
    json::RawJson,
    meta::ObjectKey,
    question::Refusal,
    work::{ManifestWork, StoreNote},
};
use towline_seal::PrivateKey;

use crate::{
    Address, Database, Homes,
    edit::{self, Outcome},
    note::Scribe,
    recovery::recover,
    wire::{Call, Packed, Sealed},
};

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
    scribe: Scribe,
    key: PrivateKey,
    turns: Turns,
}

impl Steward {
    /// Puts the database beside the API server of `hub`. It waits for the latter alone.
    /// `namespace` is the hub's own.
    pub async fn start(hub: &Client, namespace: &str, address: Address) -> Self {
        let scribe = Scribe::start(hub, namespace);
        let database = Database::start(address, scribe.load().await, true);
        scribe.share_with(&database);
        Self {
            hub: hub.unrestrained(),
            homes: Homes::add_to(hub, &database),
            database,
            scribe,
            key: PrivateKey::generate(),
            turns: Turns::new(CALLS_AT_ONCE, CALLS_A_MINUTE),
        }
    }

    /// The database itself.
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// Follows the hub's [`StoreNote`].
    pub fn note(&self) -> &Cache<ManifestWork> {
        &self.scribe.notes
    }

    /// What every replica does, until shutdown. The caches must cover the fleet.
    pub async fn run(
        &self,
        clusters: &Cache<ManagedCluster>,
        works: &Cache<ManifestWork>,
        shutdown: &Shutdown,
    ) {
        self.homes.follow(clusters, works);
        let complaints = shutdown.run_until_cancelled(self.complain());
        tokio::join!(complaints, self.scribe.run(&self.database, shutdown));
    }

    async fn complain(&self) {
        let (shared, events) = (&self.database.shared, Events::new(&self.hub, "towline-hub"));
        let about = StoreNote::default().to_work(&self.scribe.key).object_ref(&());
        let (mut states, mut last) = (shared.state.subscribe(), None);
        loop {
            let complaint = shared.complaint();
            FAILING.set(complaint.is_some().into());
            match &complaint {
                _ if complaint == last => {}
                None => tracing::info!("the work store works again"),
                Some(complaint) => {
                    let message = format!("{complaint}. Nothing is deleted meanwhile");
                    tracing::warn!("{message}");
                    events.warning(about.clone(), "WorkStoreFails", &message).await;
                }
            }
            last = complaint;
            drop(states.changed().await);
        }
    }

    /// Answers commands, until the future is dropped. Only the leader runs it.
    pub async fn answer_commands(&self, askers: Askers) -> Infallible {
        answer_commands(&self.hub, askers, |user, call| Answer::one(self.answer(user, call))).await
    }

    async fn answer(&self, user: UserInfo, call: Call) -> Result<Packed, Refusal> {
        let _turn = self.turns.take(name(&user))?;
        let on = Right::to::<ManifestWork>;
        match call {
            Call::Get(key) => {
                let right = on("get", &key.namespace).of(Some(&key.name), None);
                pack(self.doing(&user, [right], self.homes.get(&key)).await).await
            }
            Call::Page(filter, after) => {
                let page = self.homes.page(&filter, after.as_ref());
                pack(self.doing(&user, [on("list", &filter.namespace)], page).await).await
            }
            Call::Changes(filter, after) => {
                let changes = self.homes.changes(&filter, after);
                pack(self.doing(&user, [on("watch", &filter.namespace)], changes).await).await
            }
            Call::Key => pack(Ok(self.key.public().to_string())).await,
            Call::Write(key, write) => pack(self.write(&user, &key, &write).await).await,
            Call::Recover => {
                let recovery = Box::pin(async {
                    tracing::warn!(user = name(&user), "recovering the work store");
                    recover(&self.hub, &self.database).await
                });
                pack(self.doing(&user, [on("update", ""), on("delete", "")], recovery).await).await
            }
        }
    }

    async fn write(
        &self,
        user: &UserInfo,
        key: &ObjectKey,
        write: &Sealed,
    ) -> Result<Option<RawJson>, Fault> {
        let write = write.open(&self.key)?;
        self.doing(user, rights(key, &write), async { Ok(()) }).await?;
        // As the admission policy has it for the API server's works.
        let account = self.new_executor(key, &write).await?;
        let execute_as = |account: String| {
            Right::to::<ManifestWork>("execute-as", &key.namespace).of(Some(&account), None)
        };
        let write = async {
            // The API server's audit log does not show what was written.
            tracing::info!(user = name(user), work = %key, "a command writes to the work store");
            self.homes.write(key, write).await
        };
        self.doing(user, account.map(execute_as), write).await
    }

    /// The service account that a write would make a work's executor, if that is another than now.
    async fn new_executor(&self, key: &ObjectKey, write: &Write) -> Result<Option<String>, Fault> {
        let old: Option<ManifestWork> =
            self.homes.get(key).await?.as_ref().map(edit::read).transpose()?;
        let before = old.as_ref().and_then(|old| old.spec.executor.clone());
        let Outcome::Stored(new) = edit::apply(old, key, write, Timestamp::now())? else {
            return Ok(None);
        };
        let changed = new.spec.executor.filter(|now| Some(now) != before.as_ref());
        let account = changed.and_then(|executor| executor.subject?.service_account);
        Ok(account.map(|it| format!("system:serviceaccount:{}:{}", it.namespace, it.name)))
    }

    /// Awaits `step` only if the user has the `rights`.
    async fn doing<T>(
        &self,
        user: &UserInfo,
        rights: impl IntoIterator<Item = Right>,
        step: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        for right in rights {
            let is_held = right.is_held_by(&self.hub, user).await;
            if !is_held.map_err(|refusal| Fault::Unavailable(refusal.message))? {
                return Err(Fault::Forbidden(format!("{} cannot {right}", name(user))));
            }
        }
        step.await
    }
}

fn name(user: &UserInfo) -> &str {
    user.username.as_deref().unwrap_or_default()
}

async fn pack<T: Serialize + Send + 'static>(answer: Result<T, Fault>) -> Result<Packed, Refusal> {
    off_thread(move || Packed::of(&answer)).await.map_err(Refusal::failed)
}

/// What the same write would take on the API server.
fn rights(key: &ObjectKey, write: &Write) -> Vec<Right> {
    let on = |verb| Right::to::<ManifestWork>(verb, &key.namespace);
    let on_it = |verb, part| on(verb).of(Some(&key.name), part);
    match write {
        Write::Create(_) => vec![on("create")],
        Write::Replace(_) => vec![on_it("update", None)],
        Write::Merge(_) | Write::Patch(_) => vec![on_it("patch", None)],
        Write::MergeStatus(_) => vec![on_it("patch", Some("status"))],
        Write::Delete { .. } => vec![on_it("delete", None)],
        // A move sets or passes over every field.
        _ => vec![on("create"), on("update"), on("delete"), on_it("patch", Some("status"))],
    }
}
