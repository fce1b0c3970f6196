//! The requests of an [`Api`] that go to its store.

use serde::de::DeserializeOwned;
use towline_schema::{json::RawJson, meta::ObjectKey};

use super::{Api, Scope, Verb};
use crate::{
    Error,
    store::{Changes, Fault, Store, Write},
};

impl<T> Api<T> {
    /// The store, if it may have objects of this namespace. An empty name means all.
    pub(crate) fn store_for(&self, namespace: &str) -> Option<&dyn Store> {
        self.store.as_deref().filter(|store| namespace.is_empty() || store.covers(namespace))
    }

    pub(super) async fn write_stored(
        &self,
        verb: &Verb,
        key: &ObjectKey,
        write: impl FnOnce() -> serde_json::Result<Write>,
    ) -> Result<Option<RawJson>, Error> {
        let Some(store) = self.store_for(&key.namespace) else { return Ok(None) };
        let action = || self.action(verb, key);
        if !self.client.may_write() {
            return Err(Error::NotLeader { action: action() });
        }
        let write = write().map_err(|cause| Error::malformed(&action(), cause))?;
        store.write(key, write).await.map_err(|fault| fault.during(action()))
    }

    /// Hands each of the store's objects to `take`, with the version of its page. Returns the
    /// versions of the first page and of the last.
    pub(crate) async fn list_stored(
        &self,
        scope: &Scope,
        mut take: impl FnMut(ObjectKey, RawJson, u64) -> Result<(), Error>,
    ) -> Result<(u64, u64), Error> {
        let Some(store) = &self.store else { return Ok((0, 0)) };
        let failed = |fault: Fault| fault.during(format!("list {}", self.endpoint));
        let (filter, mut after, mut first) = (scope.filter().map_err(failed)?, None, None);
        loop {
            let page = store.page(&filter, after.as_ref()).await.map_err(failed)?;
            let version = *first.get_or_insert(page.version);
            after = page.objects.last().map(|(key, _)| key.clone());
            for (key, object) in page.objects {
                take(key, object, page.version)?;
            }
            if !page.has_more || after.is_none() {
                return Ok((version, page.version));
            }
        }
    }

    pub(crate) async fn stored_changes(&self, scope: &Scope, after: u64) -> Result<Changes, Error> {
        let Some(store) = &self.store else { return std::future::pending().await };
        let changes = async { store.changes(&scope.filter()?, after).await };
        changes.await.map_err(|fault| fault.during(format!("watch {}", self.endpoint)))
    }
}

impl<T: DeserializeOwned> Api<T> {
    pub(super) async fn get_stored(&self, key: &ObjectKey) -> Result<Option<T>, Error> {
        let Some(store) = self.store_for(&key.namespace) else { return Ok(None) };
        let object = store.get(key).await.map_err(|it| it.during(self.action(&Verb::GET, key)))?;
        object.map(|object| self.decode_stored(&Verb::GET, key, &object)).transpose()
    }

    pub(super) fn decode_stored(
        &self,
        verb: &Verb,
        key: &ObjectKey,
        object: &RawJson,
    ) -> Result<T, Error> {
        object.parse().map_err(|cause| Error::malformed(&self.action(verb, key), cause))
    }
}
