//! A local copy of one kind, kept current by a watch.

mod entry;
mod feed;
mod index;
mod layers;
mod listeners;
mod objects;
mod requests;
mod shelf;
mod store;
mod view;

use std::{hash::Hash, sync::Arc};

pub use index::Index;
use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::watch, task::JoinSet};
use towline_schema::meta::ObjectKey;
pub use view::Viewer;

use self::{
    feed::{Feed, Health, Home},
    layers::Layers,
    shelf::Shelf,
    store::Store,
};
use crate::{Api, Client, Error, Scope};

/// The objects of one kind, as last seen. Clones share one copy and one watch.
///
/// An object missing here may still exist: confirm absence through [`Cache::api`].
pub struct Cache<T> {
    api: Api<T>,
    store: Arc<Store<T>>,
    origin: Arc<Origin<T>>,
    health: watch::Receiver<Health>,
    _watcher: Arc<JoinSet<()>>,
}

/// Where a cache's objects come from.
enum Origin<T> {
    /// Straight from the API server's watch.
    Server,
    /// From the two homes of its kind.
    Layers(Arc<Layers<T>>),
    /// From another cache.
    View(Cache<T>, Viewer),
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        let Self { api, store, origin, health, _watcher: watcher } = self;
        Self {
            api: api.clone(),
            store: Arc::clone(store),
            origin: Arc::clone(origin),
            health: health.clone(),
            _watcher: Arc::clone(watcher),
        }
    }
}

impl<T: Resource + DeserializeOwned + Send + Sync + 'static> Cache<T> {
    /// Starts to list and watch, retrying for as long as a clone of the cache lives.
    #[expect(clippy::needless_pass_by_value, reason = "callers make a scope for it")]
    pub fn start(api: Api<T>, scope: Scope) -> Self {
        Self::start_with(api, &scope, None)
    }

    /// The same, but it packs the objects that `packs` picks while nobody reads them. They then
    /// take a fraction of the memory, and the next read takes as long as decoding them.
    ///
    /// Such a cache is read whole through [`Self::each`], and gets its indexes and subscribers
    /// [`Self::together`].
    pub fn start_packing(api: Api<T>, scope: &Scope, packs: fn(&T) -> bool) -> Self
    where
        T: Serialize + PartialEq,
    {
        Self::start_with(api, scope, Some(&Shelf::new(packs)))
    }

    fn start_with(api: Api<T>, scope: &Scope, shelf: Option<&Arc<Shelf<T>>>) -> Self {
        let store = Arc::new(Store::new(shelf.cloned()));
        let layers = api.store.is_some().then(|| Layers::under(&store, shelf));
        let (health, health_reader) = watch::channel(Health::new(layers.is_some()));
        let mut watcher = JoinSet::new();
        let mut follow = |home, store: &Arc<_>| {
            let (api, scope, health) = (api.clone(), scope.clone(), health.clone());
            watcher.spawn(Feed { api, scope, home, store: Arc::clone(store), health }.run());
        };
        follow(Home::Server, layers.as_ref().map_or(&store, |layers| &layers.served));
        if let Some(layers) = &layers {
            follow(Home::Store, &layers.stored);
        }
        let origin = Arc::new(layers.map_or(Origin::Server, Origin::Layers));
        Self { api, store, origin, health: health_reader, _watcher: Arc::new(watcher) }
    }

    /// The same objects for the controllers of one thread, which reach the server through `client`.
    ///
    /// A view has indexes and subscribers of its own, and changes only on the thread of `viewer`.
    /// So it stands still between two awaits there, whatever other threads record.
    pub fn view(&self, viewer: &Viewer, client: &Client) -> Self {
        let mut source = self.health.clone();
        // Read first, or a list could count as complete that the view has only a part of.
        let (health, health_reader) = watch::channel(source.borrow_and_update().clone());
        Self {
            api: self.api.through(client),
            store: viewer.show(&self.store, self.watched()),
            origin: Arc::new(Origin::View(self.clone(), viewer.clone())),
            health: health_reader,
            _watcher: Arc::new(JoinSet::from_iter([viewer.clone().pass_on(source, health)])),
        }
    }

    /// The live API behind the cache.
    pub fn api(&self) -> &Api<T> {
        &self.api
    }

    /// One object.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.store.get(key)
    }

    /// Every object, in no order. An event handler should use an [`Index`] instead.
    pub fn all(&self) -> Vec<Arc<T>> {
        self.each().collect()
    }

    /// The same, one by one, so that packed objects are never all decoded at once.
    pub fn each(&self) -> impl Iterator<Item = Arc<T>> + use<T> {
        self.store.each()
    }

    /// Takes in the answer to a write or a live read, so that the next pass need not wait for
    /// the watch. Subscribers hear of it once. The object must lie in the cache's scope.
    pub fn record(&self, object: T) -> Arc<T> {
        match &*self.origin {
            Origin::Server => self.store.record(object),
            Origin::Layers(layers) => layers.of(&object).record(object),
            Origin::View(source, viewer) => {
                let object = source.record(object);
                viewer.catch_up();
                object
            }
        }
    }

    /// Calls `handler` with the old and new state at every change, starting with the objects
    /// already here. It may read caches and indexes, but must not `record` or subscribe.
    pub fn subscribe(&self, handler: impl Fn(Option<&T>, Option<&T>) + Send + 'static) {
        self.store.subscribe(Box::new(handler));
    }

    /// The same, but only for changes from now on.
    pub fn subscribe_to_changes(&self, handler: impl Fn(Option<&T>, Option<&T>) + Send + 'static) {
        self.store.subscribe_to_changes(Box::new(handler));
    }

    /// Calls `witness` with an object's final state when the watch itself sees it leave the scope,
    /// just before subscribers hear of that. An object that a later list finds missing has none,
    /// and nor has one that a store kept.
    pub fn witness_deletions(&self, witness: impl Fn(&T) + Send + 'static) {
        self.watched().add_witness(Box::new(move |last| witness(last)));
    }

    /// The store that hears of what the API server's watch sees.
    fn watched(&self) -> &Store<T> {
        match &*self.origin {
            Origin::Layers(layers) => &layers.served,
            Origin::Server | Origin::View(..) => &self.store,
        }
    }

    /// Files each object under the terms that `terms` gives for it. Indexes are brought up to
    /// date before subscribers are called.
    pub fn index<K, I>(&self, terms: impl Fn(&T) -> I + Send + 'static) -> Index<K, T>
    where
        K: Eq + Hash + Send + Sync + 'static,
        I: IntoIterator<Item = K>,
    {
        Index::over(&self.store, terms)
    }

    /// Runs `add`, and only then tells the indexes and subscribers that it has added of the objects
    /// already here, as if these were just being listed. That reads each object once for all of them.
    pub fn together<R>(&self, add: impl FnOnce() -> R) -> R {
        self.store.together(add)
    }

    /// Whether a list has ever completed.
    pub fn is_synced(&self) -> bool {
        self.health.borrow().is_synced()
    }

    /// Why the cache is not following the server right now, if it is not.
    pub fn failure(&self) -> Option<Error> {
        self.health.borrow().failure().cloned()
    }

    /// Whether the objects of one namespace have ever been listed, and are followed right now. A
    /// store that has none of them does not count.
    pub fn follows(&self, namespace: &str) -> Result<bool, Error> {
        self.follows_by(&self.health.borrow(), namespace)
    }

    /// Waits until [`Self::follows`] says yes, or fails.
    pub async fn first_attempt_at(&self, namespace: &str) {
        self.wait_for(|health| !matches!(self.follows_by(health, namespace), Ok(false))).await;
    }

    fn follows_by(&self, health: &Health, namespace: &str) -> Result<bool, Error> {
        let homes = [Some(Home::Server), self.api.store_for(namespace).map(|_| Home::Store)];
        homes.into_iter().flatten().try_fold(true, |all, home| Ok(health.of(home)? && all))
    }

    /// Waits until a list has completed.
    pub async fn synced(&self) {
        self.wait_for(Health::is_synced).await;
    }

    /// The same, but it does not wait for a store that fails. The caller must then go by
    /// [`Self::has_listed`].
    pub async fn synced_but_for_a_failing_store(&self) {
        self.wait_for(Health::is_as_full_as_can_be).await;
    }

    /// After that wait, whether the cache has all the objects of a namespace.
    pub fn has_listed(&self, namespace: &str) -> bool {
        self.is_synced() || self.api.store_for(namespace).is_none()
    }

    /// Waits until the cache follows the server, be it for the first time or again.
    pub async fn current(&self) {
        self.wait_for(|health| health.is_synced() && health.failure().is_none()).await;
    }

    /// Waits until the cache fails to follow the server.
    pub async fn failed(&self) {
        self.wait_for(|health| health.failure().is_some()).await;
    }

    /// Waits for the first list to complete or fail. The cache keeps trying either way.
    pub async fn first_attempt(&self) -> Result<(), Error> {
        let failure = |health: &Health| health.of(Home::Server).and(health.of(Home::Store)).err();
        self.wait_for(|health| health.is_synced() || failure(health).is_some()).await;
        let health = self.health.borrow();
        failure(&health).filter(|_| !health.is_synced()).map_or(Ok(()), Err)
    }

    async fn wait_for(&self, state: impl FnMut(&Health) -> bool) {
        let feed_is_gone = self.health.clone().wait_for(state).await.is_err();
        if feed_is_gone {
            std::future::pending::<()>().await;
        }
    }
}
