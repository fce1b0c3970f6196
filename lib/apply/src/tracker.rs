//! Following chosen objects of any kind.
//!
//! There is one watch per kind, and it keeps no list: an object is read when it is first asked
//! for, and events for other objects are dropped. So memory follows what is tracked.

mod absence;
mod applying;
mod feed;
mod loans;
mod rebinding;
mod slots;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;
use towline_runtime::{Api, Client, Endpoint, Error, Preconditions, Propagation};
use towline_schema::meta::ObjectKey;

pub use self::{absence::find_absent, applying::Applier, loans::Loan};
use self::{applying::Setback, feed::Feed, slots::ListenerId};
use crate::{LiveObject, ownership::handed_over};

/// Hands out [`Tracked`] objects, and keeps a watch open for each kind that has one.
pub struct Tracker {
    client: Client,
    poll_interval: Duration,
    kinds: Mutex<HashMap<Endpoint, Weak<Kind>>>,
}

struct Kind {
    client: Client,
    feed: Arc<Feed>,
    _task: JoinSet<()>,
}

impl Tracker {
    /// A kind that may not be watched is read again every `poll_interval`.
    pub fn new(client: &Client, poll_interval: Duration) -> Self {
        Self { client: client.clone(), poll_interval, kinds: Mutex::default() }
    }

    /// Follows an object, which need not exist, for as long as the result lives. `on_change` is
    /// called when it may have changed, and must not call back into the tracker.
    pub fn track(
        &self,
        endpoint: &Endpoint,
        key: ObjectKey,
        on_change: impl Fn() + Send + 'static,
    ) -> Tracked {
        let mut kinds = self.kinds.lock();
        let kind = kinds.get(endpoint).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed =
                Arc::new(Feed::new(&self.client, endpoint, &key.namespace, self.poll_interval));
            let mut task = JoinSet::new();
            task.spawn(Arc::clone(&feed).run());
            let kind = Arc::new(Kind { client: self.client.clone(), feed, _task: task });
            kinds.retain(|_, kind| kind.strong_count() > 0);
            kinds.insert(endpoint.clone(), Arc::downgrade(&kind));
            kind
        });
        kind.feed.cover(&key.namespace);
        let listener = kind.feed.slots.lock().listen(&key, Box::new(on_change));
        Tracked { kind, key, listener, setback: Mutex::default() }
    }
}

/// One followed object. Its own writes update what [`Tracked::read`] returns at once.
pub struct Tracked {
    kind: Arc<Kind>,
    key: ObjectKey,
    listener: ListenerId,
    setback: Mutex<Option<Box<Setback>>>,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.kind.feed.slots.lock().leave(&self.key, self.listener);
    }
}

impl Tracked {
    /// Where the object is served.
    pub fn endpoint(&self) -> &Endpoint {
        &self.kind.feed.endpoint
    }

    /// Whether the object is polled, because its kind may not be watched.
    pub fn is_polled(&self) -> bool {
        self.kind.feed.is_polling()
    }

    /// The object as last seen. It is fetched only if that is not known.
    pub async fn read(&self) -> Result<Option<LiveObject>, Error> {
        let known = self.kind.feed.slots.lock().known(&self.key);
        match known {
            Some(known) => Ok(known.into_present()),
            None => self.fetch().await,
        }
    }

    /// The object as it is now.
    pub async fn fetch(&self) -> Result<Option<LiveObject>, Error> {
        let asked = self.kind.feed.slots.lock().moment(&self.key);
        let live = self.api().get(&self.key).await?;
        self.kind.feed.slots.lock().answer(&self.key, asked, live.clone(), self.listener);
        Ok(live)
    }

    /// The object's final state, if the watch saw it deleted and it has not come back.
    pub fn final_state(&self) -> Option<LiveObject> {
        self.kind.feed.slots.lock().known(&self.key)?.into_final_state()
    }

    /// Creates the object.
    pub async fn create(&self, object: &Value) -> Result<LiveObject, Error> {
        self.write(self.api().create(&self.key, object)).await
    }

    /// Asks whether the object could be created, and creates nothing.
    pub async fn create_dry_run(&self, object: &Value) -> Result<(), Error> {
        self.api().create_dry_run(&self.key, object).await.map(drop)
    }

    /// Replaces the object.
    pub async fn replace(&self, object: &Value) -> Result<LiveObject, Error> {
        self.write(self.api().replace(&self.key, object)).await
    }

    /// Sends a JSON merge patch.
    pub async fn merge_patch(&self, patch: &Value) -> Result<LiveObject, Error> {
        self.write(self.api().merge_patch(&self.key, patch)).await
    }

    /// Applies the object on the server side.
    pub async fn apply(
        &self,
        object: &Value,
        manager: &str,
        force: bool,
    ) -> Result<LiveObject, Error> {
        self.write(self.api().apply(&self.key, object, manager, force)).await
    }

    /// Applies the object only if it does not exist, and conflicts otherwise. A plain creation
    /// would not let later applies remove its fields.
    pub async fn create_by_apply(
        &self,
        mut object: Value,
        manager: &str,
    ) -> Result<LiveObject, Error> {
        // The server checks a version only against an object that exists, and none has this one:
        // it is that of an empty etcd.
        object["metadata"]["resourceVersion"] = "1".into();
        self.apply(&object, manager, false).await
    }

    /// Deletes the object, if it is still exactly `seen`.
    pub async fn delete(&self, seen: &Value) -> Result<(), Error> {
        self.delete_with(seen, Propagation::Background).await
    }

    /// The same, with a policy for its dependents.
    pub async fn delete_with(&self, seen: &Value, propagation: Propagation) -> Result<(), Error> {
        let field = |name: &str| seen["metadata"][name].as_str();
        let unchanged = Preconditions {
            uid: field("uid").unwrap_or_default(),
            resource_version: field("resourceVersion"),
        };
        let result = self.api().delete_with(&self.key, unchanged, propagation).await;
        self.kind.feed.slots.lock().doubt(&self.key);
        result
    }

    /// Makes `applier` the owner of what `updater` wrote by plain updates, so that a later apply
    /// can remove those fields. Owner references are left out: they may be other owners'.
    /// It conflicts unless the object is still exactly `seen`, and returns it if it changed.
    pub async fn hand_over_fields(
        &self,
        seen: &Value,
        updater: &str,
        applier: &str,
    ) -> Result<Option<LiveObject>, Error> {
        let object = self.trees().get(&self.key).await?;
        match object.and_then(|object| handed_over(&object, updater, applier)) {
            Some(owners) => self.set_owners(seen, owners).await.map(Some),
            None => Ok(None),
        }
    }

    fn api(&self) -> &Api<LiveObject> {
        &self.kind.feed.api
    }

    async fn write(
        &self,
        request: impl Future<Output = Result<LiveObject, Error>>,
    ) -> Result<LiveObject, Error> {
        let asked = self.kind.feed.slots.lock().moment(&self.key);
        let result = request.await;
        let mut slots = self.kind.feed.slots.lock();
        match &result {
            Ok(live) => slots.answer(&self.key, asked, Some(live.clone()), self.listener),
            // Anything but a plain refusal suggests that the object is not as we think.
            Err(error) if !matches!(error.code(), Some(400 | 403 | 422)) => slots.doubt(&self.key),
            Err(_) => {}
        }
        result
    }
}
