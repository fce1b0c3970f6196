//! The store as a command sees it that has no way to the database: each call is a question to the hub.

use std::{sync::Arc, time::Duration};

use kube::Resource;
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use towline_questions::ask_hub;
use towline_runtime::{
    Api, Client, Error, Scope,
    store::{Changes, Fault, Filter, Page, Reply, Store, Write},
};
use towline_schema::{
    cluster::{ManagedCluster, STORED_SELECTOR},
    json::RawJson,
    meta::ObjectKey,
    question::{Cause, Refusal},
    work::ManifestWork,
};

use crate::{
    Recovery,
    homes::unavailable,
    wire::{Call, Packed, Sealed},
};

/// Well within what the hub allows one user, who may run several commands.
const CALLS_AT_ONCE: usize = 8;
/// A command that follows changes asks this often at most, as each question is a write to etcd.
const BETWEEN_POLLS: Duration = Duration::from_millis(250);
const RECHECK: Duration = Duration::from_secs(1);

/// The database of whichever hub is running.
pub struct ThroughHub {
    hub: Client,
    /// Where its questions are put.
    namespace: String,
    usage: Mutex<Usage>,
    turns: Semaphore,
    /// The key of the hub that last answered.
    key: Mutex<Option<String>>,
}

/// Whether any cluster has works in the database. Most hubs have none, and are never asked.
#[derive(Clone, Copy)]
enum Usage {
    Unknown,
    /// A cluster may get its first work there at any moment, so this is soon checked again.
    UnusedAt(Instant),
    Used,
}

impl ThroughHub {
    /// Puts it beside the API server of `hub`.
    pub fn add_to(hub: &Client, namespace: &str) -> Arc<Self> {
        let store = Arc::new(Self {
            hub: hub.without_store(),
            namespace: namespace.into(),
            usage: Mutex::new(Usage::Unknown),
            turns: Semaphore::new(CALLS_AT_ONCE),
            key: Mutex::default(),
        });
        hub.add_store::<ManifestWork>(Arc::clone(&store) as _);
        store
    }

    /// Has the hub asked even if no cluster uses its database yet.
    pub fn insist(&self) {
        *self.usage.lock() = Usage::Used;
    }

    /// Has the hub take a restored or emptied database back into use.
    pub async fn recover(&self) -> Result<Recovery, Fault> {
        self.ask(Call::Recover).await
    }

    async fn call<T: DeserializeOwned + Default>(&self, call: Call) -> Result<T, Fault> {
        if self.is_used().await? { self.ask(call).await } else { Ok(T::default()) }
    }

    async fn is_used(&self) -> Result<bool, Fault> {
        let usage = *self.usage.lock();
        match usage {
            Usage::Used => return Ok(true),
            Usage::UnusedAt(time) if time.elapsed() < RECHECK => return Ok(false),
            _ => {}
        }
        // A user may be allowed to list only one of the two. A cluster is labelled sooner, and the
        // note also tells of works whose ManagedCluster has gone.
        let is_used = has_labelled::<ManifestWork>(&self.hub).await?
            || has_labelled::<ManagedCluster>(&self.hub).await?;
        *self.usage.lock() = if is_used { Usage::Used } else { Usage::UnusedAt(Instant::now()) };
        Ok(is_used)
    }

    /// Waits until a cluster uses the database, and then has the caller list its works.
    async fn first_use(&self) -> Result<Changes, Fault> {
        let (clusters, scope) = (Api::<ManagedCluster>::new(&self.hub), labelled());
        let wait = async || {
            let version = clusters.current_version(&scope).await?;
            if clusters.any(&scope).await?.is_none() {
                clusters.watch(&scope, &version).await?.next().await?;
            }
            Ok(())
        };
        loop {
            match wait().await {
                Ok(()) => break,
                Err(Error::NotServed { .. }) => std::future::pending().await,
                Err(error) if error.is_forbidden() => std::future::pending().await,
                // The watch of the API server's works meets the same trouble, and tells of it.
                Err(_) => sleep(RECHECK).await,
            }
        }
        self.insist();
        Err(Fault::Expired)
    }

    async fn send(&self, key: &ObjectKey, write: &Write) -> Result<Option<RawJson>, Fault> {
        let known = self.key.lock().clone();
        if let Some(known) = known {
            match self.ask(Call::Write(key.clone(), Sealed::of(write, &known)?)).await {
                Err(Fault::Expired) => {}
                outcome => return outcome,
            }
        }
        let fresh: String = self.ask(Call::Key).await?;
        *self.key.lock() = Some(fresh.clone());
        self.ask(Call::Write(key.clone(), Sealed::of(write, &fresh)?)).await
    }

    async fn ask<T: DeserializeOwned>(&self, call: Call) -> Result<T, Fault> {
        let _turn = self.turns.acquire().await;
        let answer = async { ask_hub(&self.hub, &self.namespace, &call).await?.only().await };
        let answer: Packed = answer.await.map_err(refused)?;
        answer.open::<Result<T, Fault>>()?
    }
}

async fn has_labelled<K: Resource<DynamicType = ()>>(hub: &Client) -> Result<bool, Fault> {
    match Api::<K>::new(hub).decoded_as::<IgnoredAny>().any(&labelled()).await {
        Err(error) if error.is_forbidden() => Ok(false),
        Err(Error::NotServed { .. }) => Ok(false),
        found => Ok(found.map_err(unavailable)?.is_some()),
    }
}

fn labelled() -> Scope {
    Scope::all().labels(STORED_SELECTOR)
}

fn refused(Refusal { cause, message }: Refusal) -> Fault {
    let hint = if cause == Cause::Silent { ", and with --work-store" } else { "" };
    let message = format!(
        "without --work-store, this command reaches PostgreSQL through the hub, but {message}{hint}"
    );
    if cause == Cause::Forbidden { Fault::Forbidden(message) } else { Fault::Unavailable(message) }
}

impl Store for ThroughHub {
    fn get<'a>(&'a self, key: &'a ObjectKey) -> Reply<'a, Option<RawJson>> {
        Box::pin(self.call(Call::Get(key.clone())))
    }

    fn page<'a>(&'a self, filter: &'a Filter, after: Option<&'a ObjectKey>) -> Reply<'a, Page> {
        Box::pin(self.call(Call::Page(filter.clone(), after.cloned())))
    }

    fn changes<'a>(&'a self, filter: &'a Filter, after: u64) -> Reply<'a, Changes> {
        Box::pin(async move {
            // That is the version of the empty page which stands in while no cluster uses it.
            if after == 0 {
                return self.first_use().await;
            }
            sleep(BETWEEN_POLLS).await;
            self.ask(Call::Changes(filter.clone(), after)).await
        })
    }

    fn write<'a>(&'a self, key: &'a ObjectKey, write: Write) -> Reply<'a, Option<RawJson>> {
        Box::pin(async move {
            if self.is_used().await? { self.send(key, &write).await } else { Ok(None) }
        })
    }
}
