//! Listing and following the objects that an [`Api`]'s store keeps.

use towline_schema::{json::RawJson, meta::ObjectKey};

use super::{Api, Scope};
use crate::{
    Error,
    store::{Changes, Fault, Store},
};

impl<T> Api<T> {
    /// The store, if it may have objects of this namespace. An empty name means all.
    pub(crate) fn store_for(&self, namespace: &str) -> Option<&dyn Store> {
        self.store.as_deref().filter(|store| namespace.is_empty() || store.covers(namespace))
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
