//! Requests whose answers go into the cache, so that the next pass need not wait for the watch.

use std::sync::Arc;

use kube::Resource;
use serde::{Serialize, de::DeserializeOwned};
use towline_schema::meta::ObjectKey;

use super::Cache;
use crate::{Error, api::Edit};

/// Each sends its request as [`crate::Api`] does, and then [records](Cache::record) the object.
impl<T: Resource + DeserializeOwned + Send + Sync + 'static> Cache<T> {
    /// Reads an object live. That it is absent is not recorded.
    pub async fn fetch(&self, key: &ObjectKey) -> Result<Option<Arc<T>>, Error> {
        Ok(self.api.get(key).await?.map(|live| self.record(live)))
    }

    /// Creates an object.
    pub async fn create(&self, key: &ObjectKey, object: &impl Serialize) -> Result<Arc<T>, Error> {
        self.write(Edit::CREATE, key, object).await
    }

    /// Replaces an object, if it still has the body's `resourceVersion`.
    pub async fn replace(&self, key: &ObjectKey, object: &impl Serialize) -> Result<Arc<T>, Error> {
        self.write(Edit::REPLACE, key, object).await
    }

    /// Sends a JSON merge patch.
    pub async fn merge_patch(
        &self,
        key: &ObjectKey,
        patch: &impl Serialize,
    ) -> Result<Arc<T>, Error> {
        self.write(Edit::MERGE_PATCH, key, patch).await
    }

    /// Sends a JSON merge patch to the `status` subresource.
    pub async fn merge_patch_status(
        &self,
        key: &ObjectKey,
        patch: &impl Serialize,
    ) -> Result<Arc<T>, Error> {
        self.write(Edit::MERGE_PATCH_STATUS, key, patch).await
    }

    /// Sends an RFC 6902 patch.
    pub async fn json_patch(
        &self,
        key: &ObjectKey,
        patch: &impl Serialize,
    ) -> Result<Arc<T>, Error> {
        self.write(Edit::JSON_PATCH, key, patch).await
    }

    async fn write(
        &self,
        edit: Edit,
        key: &ObjectKey,
        body: &impl Serialize,
    ) -> Result<Arc<T>, Error> {
        let answer = self.api.write(edit, key, body).await?;
        Ok(self.record(answer.without_managed_fields().decode()?))
    }
}
