//! Filling a cache from one home: a list, then every change, and a new list when that fails.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::watch;
use towline_schema::json::RawJson;

use super::store::{Arrival, Store};
use crate::{
    Api, Error, Outage, Scope, api::PAGE_SIZE, managed_fields::without_managed_fields,
    store::Change, watch::Identity,
};

#[derive(Clone, Copy)]
pub(super) enum Home {
    Server,
    Store,
}

/// How the feed from each [`Home`] is doing.
#[derive(Clone)]
pub(super) struct Health([Progress; 2]);

#[derive(Clone)]
struct Progress {
    is_synced: bool,
    failure: Option<Error>,
}

impl Health {
    pub(super) fn new(has_store: bool) -> Self {
        Self([false, !has_store].map(|is_synced| Progress { is_synced, failure: None }))
    }

    pub(super) fn resume(&mut self, home: Home) {
        self.0[home as usize] = Progress { is_synced: true, failure: None };
    }

    pub(super) fn is_synced(&self) -> bool {
        self.0.iter().all(|feed| feed.is_synced)
    }

    pub(super) fn failure(&self) -> Option<&Error> {
        self.0.iter().find_map(|feed| feed.failure.as_ref())
    }

    /// Whether the server has been listed, and the store has been listed or has failed to be.
    pub(super) fn is_as_full_as_can_be(&self) -> bool {
        let [server, store] = &self.0;
        server.is_synced && (store.is_synced || store.failure.is_some())
    }

    /// Whether one home has been listed, unless it fails.
    pub(super) fn of(&self, home: Home) -> Result<bool, Error> {
        let Progress { is_synced, failure } = &self.0[home as usize];
        // An expired watch is routine, and the list that follows brings what it has missed.
        failure.clone().filter(|error| error.code() != Some(410)).map_or(Ok(*is_synced), Err)
    }
}

pub(super) struct Feed<T> {
    pub(super) api: Api<T>,
    pub(super) scope: Scope,
    pub(super) home: Home,
    pub(super) store: Arc<Store<T>>,
    pub(super) health: watch::Sender<Health>,
}

impl<T: Resource + DeserializeOwned> Feed<T> {
    pub(super) async fn run(self) {
        let (mut outage, mut reached) = (Outage::default(), None);
        loop {
            let Err(error) = match self.home {
                Home::Server => self.follow_server(&mut outage).await,
                Home::Store => self.follow_store(&mut outage, &mut reached).await,
            };
            // A store knows whether it can go on from a version, which an API server does not.
            reached.take_if(|_| error.code() == Some(410));
            self.health.send_modify(|it| it.0[self.home as usize].failure = Some(error.clone()));
            outage.endure(&error).await;
        }
    }

    fn resume(&self, outage: &mut Outage) {
        outage.end(&self.api.endpoint);
        self.health.send_modify(|health| health.resume(self.home));
    }

    async fn follow_server(&self, outage: &mut Outage) -> Result<Infallible, Error> {
        let version = self.list_server().await?;
        let mut watch = self.api.watch(&self.scope, &version).await?;
        self.resume(outage);
        loop {
            let notice = watch.next_notice().await?;
            let object = || self.decode(notice.object().map(RawValue::get).unwrap_or_default());
            if notice.deleted {
                self.store.witness_deletion(|| object().map(|it| it.object.into()));
            }
            // The echo of our own write is not worth decoding.
            self.store.observe(&notice.identity.key(), &notice.identity.resource_version, || {
                if notice.deleted { None } else { object() }
            });
        }
    }

    async fn list_server(&self) -> Result<String, Error> {
        let mut relist = self.store.begin_relist();
        let mut next = String::new();
        loop {
            let page = self.api.page(&self.scope, PAGE_SIZE, &next).await?;
            let version = page.metadata.resource_version;
            for object in page.items.iter().flatten().filter_map(|item| self.decode(item.as_str()))
            {
                relist.put(object, &version);
            }
            next = page.metadata.next;
            if next.is_empty() {
                relist.finish(&version);
                return Ok(version);
            }
        }
    }

    async fn follow_store(
        &self,
        outage: &mut Outage,
        reached: &mut Option<u64>,
    ) -> Result<Infallible, Error> {
        let version = match reached {
            Some(version) => {
                // Asking for one version less is answered at once, even if nothing has changed.
                self.take_changes(version.saturating_sub(1), version).await?;
                version
            }
            None => reached.insert(self.list_store().await?),
        };
        self.resume(outage);
        loop {
            self.take_changes(*version, version).await?;
        }
    }

    async fn take_changes(&self, after: u64, reached: &mut u64) -> Result<(), Error> {
        let news = self.api.stored_changes(&self.scope, after).await?;
        news.changes.iter().filter(|it| it.version > *reached).for_each(|change| self.take(change));
        *reached = news.reached.max(*reached);
        Ok(())
    }

    fn take(&self, change: &Change) {
        let object = || change.object.as_ref().and_then(|object| self.decode(object.as_str()));
        self.store.observe(&change.key, &change.version.to_string(), object);
    }

    async fn list_store(&self) -> Result<u64, Error> {
        let mut relist = self.store.begin_relist();
        let take = |_, item: RawJson, version: u64| {
            self.decode(item.as_str())
                .into_iter()
                .for_each(|it| relist.put(it, &version.to_string()));
            Ok(())
        };
        let (mut reached, last) = self.api.list_stored(&self.scope, take).await?;
        relist.finish(&reached.to_string());
        // The pages are of different moments, and agree only once the changes between them are in.
        // Only an object's last one counts, or one that has been deleted would come back for a moment.
        let mut latest = HashMap::new();
        while reached < last {
            let news = self.api.stored_changes(&self.scope, reached).await?;
            latest.extend(news.changes.into_iter().map(|change| (change.key.clone(), change)));
            reached = news.reached;
        }
        let mut latest: Vec<_> = latest.into_values().collect();
        latest.sort_by_key(|change| change.version);
        for change in &latest {
            self.take(change);
        }
        Ok(reached)
    }

    /// One object that does not decode must not keep the others from being seen.
    fn decode<'a>(&self, object: &'a str) -> Option<Arrival<'a, T>> {
        let json = without_managed_fields(object);
        let report = |cause: &serde_json::Error| {
            let key = Identity::of(object).unwrap_or_default().key();
            tracing::warn!("ignoring {} {key} until it is corrected: {cause}", self.api.endpoint);
        };
        let object = serde_json::from_str(&json).inspect_err(report).ok()?;
        Some(Arrival { object, json })
    }
}
