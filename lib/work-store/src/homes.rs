//! Which works go to the database: the new ones of gRPC clusters, and those that are there already.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_runtime::{
    Api, Cache, Client, Error,
    store::{Changes, Fault, Filter, Page, Reply, Store, Write, is_stored},
};
use towline_schema::{
    cluster::{HOME_LABEL, ManagedCluster, WorkHome},
    json::RawJson,
    meta::ObjectKey,
    patch::guarded,
    work::ManifestWork,
};

use crate::{Database, edit, moving::take_off_server};

/// A database, for the clusters that use it.
pub struct Homes {
    database: Database,
    served: Api<ManifestWork>,
    registry: Api<ManagedCluster>,
    /// Without them, as in a command, the database is asked about every cluster.
    caches: OnceLock<(Cache<ManagedCluster>, Cache<ManifestWork>)>,
    /// Clusters whose works have been seen there. Those outlive a ManagedCluster and its label.
    tenants: Mutex<HashSet<String>>,
}

impl Homes {
    /// Puts `database` beside the API server of `hub`.
    pub fn add_to(hub: &Client, database: &Database) -> Arc<Self> {
        // Whoever writes through this has passed the checks of their own client.
        let own = hub.without_store().unrestrained();
        let homes = Arc::new(Self {
            database: database.clone(),
            served: Api::new(&own),
            registry: Api::new(&own),
            caches: OnceLock::new(),
            tenants: Mutex::default(),
        });
        hub.add_store::<ManifestWork>(Arc::clone(&homes) as _);
        homes
    }

    /// From now on, a failing database holds up no cluster that does not use it.
    pub(crate) fn follow(&self, clusters: &Cache<ManagedCluster>, works: &Cache<ManifestWork>) {
        self.caches.get_or_init(|| (clusters.clone(), works.clone()));
    }

    fn clusters(&self) -> Option<&Cache<ManagedCluster>> {
        self.caches.get().map(|(clusters, _)| clusters)
    }

    /// Whether a new work would hide one of the API server's.
    async fn has_namesake(&self, key: &ObjectKey) -> Result<bool, Fault> {
        match self.caches.get() {
            Some((_, works)) => Ok(works.get(key).is_some_and(|work| !is_stored(&*work))),
            None => Ok(self.served.get(key).await.map_err(unavailable)?.is_some()),
        }
    }

    fn note<'a>(&self, keys: impl Iterator<Item = &'a ObjectKey>) {
        let mut tenants = self.tenants.lock();
        for key in keys {
            if !tenants.contains(&key.namespace) {
                tenants.insert(key.namespace.clone());
            }
        }
    }

    /// Whether a cluster's new works go to the database. If so, it is labelled by now: a hub or a
    /// command that does not know of the database goes by that label.
    async fn admits(&self, cluster: &str) -> Result<bool, Error> {
        let (key, cache) = (ObjectKey::cluster_scoped(cluster), self.clusters());
        let cached = cache.and_then(|cache| cache.get(&key)).filter(|it| it.work_home().is_some());
        if let Some(cluster) = cached {
            return Ok(cluster.stores_new_works());
        }
        loop {
            let live = self.registry.get(&key).await?.filter(ManagedCluster::stores_new_works);
            let Some(live) = live else { return Ok(false) };
            if live.work_home().is_some() {
                return Ok(true);
            }
            let patch = guarded(&live.metadata, labelling(WorkHome::Postgres));
            match self.registry.merge_patch(&key, &patch).await {
                Err(error) if error.is_conflict() => {}
                labelled => return labelled.map(|_| true),
            }
        }
    }

    /// A move that was cut short has left a hidden copy, which must not outlive the work. A
    /// `deletion` that is going to fail leaves it, as a move may be about to need it.
    async fn drop_hidden_copy(&self, key: &ObjectKey, deletion: &Write) -> Result<(), Fault> {
        let Some(copy) = self.served.get(key).await.map_err(unavailable)? else { return Ok(()) };
        let Some(work) = self.database.get(key).await? else { return Ok(()) };
        edit::apply(Some(edit::read(&work)?), key, deletion, Timestamp::now())?;
        take_off_server(&self.served, &copy).await.map_err(unavailable)
    }
}

impl Store for Homes {
    fn covers(&self, cluster: &str) -> bool {
        let Some(clusters) = self.clusters().filter(|it| it.is_synced()) else { return true };
        let known = clusters.get(&ObjectKey::cluster_scoped(cluster));
        known.is_some_and(|it| it.has_stored_works() || it.stores_new_works())
            || self.tenants.lock().contains(cluster)
    }

    fn get<'a>(&'a self, key: &'a ObjectKey) -> Reply<'a, Option<RawJson>> {
        self.database.get(key)
    }

    fn page<'a>(&'a self, filter: &'a Filter, after: Option<&'a ObjectKey>) -> Reply<'a, Page> {
        Box::pin(async move {
            let page = self.database.page(filter, after).await?;
            let is_whole = after.is_none() && filter.name.is_empty() && filter.label.is_empty();
            if is_whole && page.objects.is_empty() {
                self.tenants.lock().remove(&filter.namespace);
            }
            self.note(page.objects.iter().map(|(key, _)| key));
            Ok(page)
        })
    }

    fn changes<'a>(&'a self, filter: &'a Filter, after: u64) -> Reply<'a, Changes> {
        Box::pin(async move {
            let news = self.database.changes(filter, after).await?;
            self.note(news.changes.iter().filter(|it| it.object.is_some()).map(|it| &it.key));
            Ok(news)
        })
    }

    fn write<'a>(&'a self, key: &'a ObjectKey, write: Write) -> Reply<'a, Option<RawJson>> {
        Box::pin(async move {
            match write {
                Write::Create(_) | Write::MoveIn { .. }
                    if !self.admits(&key.namespace).await.map_err(unavailable)? =>
                {
                    // The API server cannot know that the name is taken here.
                    return self.get(key).await?.map_or(Ok(None), |_| Err(Fault::Exists));
                }
                Write::Create(_) if self.has_namesake(key).await? => return Err(Fault::Exists),
                Write::Delete { .. } => self.drop_hidden_copy(key, &write).await?,
                _ => {}
            }
            self.database.write(key, write).await
        })
    }
}

/// The patch that notes on a ManagedCluster where its works are.
pub(crate) fn labelling(home: WorkHome) -> Value {
    json!({"metadata": {"labels": {HOME_LABEL: home.as_str()}}})
}

#[expect(clippy::needless_pass_by_value, reason = "it serves `map_err`")]
pub(crate) fn unavailable(error: Error) -> Fault {
    Fault::Unavailable(error.to_string())
}
