//! Sending an [`Api`]'s requests to whichever home has the object.
//!
//! Nothing here knows the object's type, and the futures are boxed. Otherwise the compiler would
//! repeat this code for every kind, in every crate, and code is most of a process's memory.

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use towline_schema::{json::RawJson, meta::ObjectKey};

use super::{Api, Verb};
use crate::{Client, Error, client::Call, managed_fields::without_managed_fields, store::Write};

/// The JSON with which a request has succeeded.
pub(crate) struct Answer {
    action: String,
    text: String,
}

impl Answer {
    pub(crate) fn without_managed_fields(self) -> Self {
        Self { text: without_managed_fields(&self.text).into(), ..self }
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(&self.text).map_err(|cause| Error::malformed(&self.action, cause))
    }
}

/// Sends a request to the API server, and reads the whole answer.
pub(crate) fn send(client: &Client, call: Call) -> BoxFuture<'_, Result<Answer, Error>> {
    Box::pin(async move {
        let action = call.action.clone();
        let body = client.open(call).await?.collect_bytes();
        let text = String::from_utf8(client.within_deadline(&action, body).await?.into());
        Ok(Answer { text: text.map_err(|cause| Error::malformed(&action, cause))?, action })
    })
}

impl Api<()> {
    pub(super) fn read_either(
        self,
        key: &ObjectKey,
    ) -> BoxFuture<'_, Result<Option<Answer>, Error>> {
        Box::pin(async move {
            if let Some(answer) = self.read_stored(key).await? {
                return Ok(Some(answer));
            }
            match send(&self.client, self.get_call(key, "")?).await {
                // It may have moved into the store between the two reads.
                Err(error) if error.is_not_found() => self.read_stored(key).await,
                result => result.map(Some),
            }
        })
    }

    async fn read_stored(&self, key: &ObjectKey) -> Result<Option<Answer>, Error> {
        let Some(store) = self.store_for(&key.namespace) else { return Ok(None) };
        let action = self.action(&Verb::GET, key);
        let object = store.get(key).await.map_err(|fault| fault.during(action.clone()))?;
        Ok(object.map(|object| Answer { action, text: object.as_str().into() }))
    }

    /// Offers the store what `stored` makes of the call's body. If it declines, the server gets
    /// the call.
    pub(super) fn write_either<'a>(
        self,
        key: &'a ObjectKey,
        call: Call,
        stored: &'a (dyn Fn(RawJson) -> Write + Sync),
    ) -> BoxFuture<'a, Result<Answer, Error>> {
        Box::pin(async move {
            if let Some(store) = self.store_for(&key.namespace) {
                let action = call.action.clone();
                if !self.client.may_write() {
                    return Err(Error::NotLeader { action });
                }
                let body = serde_json::from_slice(&call.body);
                let write = stored(body.map_err(|cause| Error::malformed(&action, cause))?);
                let written = store.write(key, write).await;
                if let Some(object) = written.map_err(|fault| fault.during(action.clone()))? {
                    return Ok(Answer { action, text: object.as_str().into() });
                }
            }
            send(&self.client, call).await
        })
    }
}
