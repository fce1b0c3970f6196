//! Reading and writing the objects of one kind.

mod address;
mod exchange;
mod stored;
mod verb;

use std::{
    collections::{BTreeMap, HashSet},
    marker::PhantomData,
    sync::Arc,
};

use http::Method;
use kube::{Resource, core::ObjectMeta};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;
use towline_schema::{json::RawJson, meta::ObjectKey, patch::guarded};

pub(crate) use self::address::encode;
pub use self::address::{Endpoint, Scope};
use self::{exchange::Answer, verb::Verb};
pub(crate) use self::{exchange::send, verb::Edit};
use crate::{
    Client, Error,
    client::Call,
    store::{Store, Write},
    watch::Identity,
};

/// Small pages keep the memory of a list near that of its result.
pub(crate) const PAGE_SIZE: u32 = 100;
/// Asks for a list without the objects' contents, which may be large or secret.
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// What must still be true of an object for it to be deleted.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preconditions<'a> {
    /// Its UID, so that a successor of the same name is spared.
    pub uid: &'a str,
    /// Its version, so that any change since the decision spares it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<&'a str>,
}

/// What a deletion does with the object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Propagation {
    /// They go first, and the object stays until they are gone.
    Foreground,
    /// They go after the object.
    Background,
    /// They stay.
    Orphan,
}

/// One page of a list, with its objects not yet decoded.
#[derive(Deserialize)]
pub(crate) struct Page {
    pub(crate) metadata: PageMeta,
    pub(crate) items: Option<Vec<RawJson>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PageMeta {
    #[serde(default)]
    pub(crate) resource_version: String,
    #[serde(default, rename = "continue")]
    pub(crate) next: String,
}

/// The objects of one kind on one server, decoded as `T`. Every read is live.
pub struct Api<T> {
    pub(crate) client: Client,
    pub(crate) endpoint: Arc<Endpoint>,
    /// The kind's second home, if it has one.
    pub(crate) store: Option<Arc<dyn Store>>,
    decoded: PhantomData<fn() -> T>,
}

impl<T> Clone for Api<T> {
    fn clone(&self) -> Self {
        self.decoded_as()
    }
}

impl<T: Resource<DynamicType = ()>> Api<T> {
    /// The API of a kind known at compile time.
    pub fn new(client: &Client) -> Self {
        Self::at(client, Endpoint::of::<T>())
    }
}

impl<T> Api<T> {
    /// The API of a kind found at run time.
    pub fn at(client: &Client, endpoint: Endpoint) -> Self {
        let store = client.store_of(&endpoint);
        Self { client: client.clone(), endpoint: Arc::new(endpoint), store, decoded: PhantomData }
    }

    /// The same objects, decoded as another type, such as `serde_json::Value`.
    pub fn decoded_as<U>(&self) -> Api<U> {
        Api {
            client: self.client.clone(),
            endpoint: Arc::clone(&self.endpoint),
            store: self.store.clone(),
            decoded: PhantomData,
        }
    }

    /// The same objects, over the connections of another client of their server.
    pub(crate) fn through(&self, client: &Client) -> Self {
        Self { client: client.clone(), ..self.clone() }
    }

    /// The version from which a watch would see every later change.
    pub async fn current_version(&self, scope: &Scope) -> Result<String, Error> {
        Ok(self.page(scope, 1, "").await?.metadata.resource_version)
    }

    /// The names of all of the API server's objects in a scope. It gives up with `None` once it has
    /// read more than `most`, and there is another page.
    pub async fn names(
        &self,
        scope: &Scope,
        most: usize,
    ) -> Result<Option<HashSet<String>>, Error> {
        let (mut names, mut next) = (HashSet::new(), String::new());
        while names.len() <= most {
            let call = Call { accept: ONLY_METADATA, ..self.page_call(scope, PAGE_SIZE, &next)? };
            let page: Page = send(&self.client, call).await?.decode()?;
            for item in page.items.iter().flatten() {
                let identity = Identity::of(item.as_str()).map_err(|it| self.undecodable(&it))?;
                names.insert(identity.key().name);
            }
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(Some(names));
            }
        }
        Ok(None)
    }

    fn undecodable(&self, cause: &serde_json::Error) -> Error {
        Error::malformed(&format!("list {}", self.endpoint), cause)
    }

    /// Deletes an object, leaving its dependents to the garbage collector. Absence is success.
    pub async fn delete(
        &self,
        key: &ObjectKey,
        preconditions: Preconditions<'_>,
    ) -> Result<(), Error> {
        self.delete_with(key, preconditions, Propagation::Background).await
    }

    /// The same, with a policy for its dependents.
    pub async fn delete_with(
        &self,
        key: &ObjectKey,
        preconditions: Preconditions<'_>,
        propagation: Propagation,
    ) -> Result<(), Error> {
        let Preconditions { uid, resource_version } = preconditions;
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        let call = self.object_call(Verb::DELETE, key, "", &options)?;
        let stored =
            |_| Write::Delete { uid: uid.into(), version: resource_version.map(Into::into) };
        match self.decoded_as().write_either(key, call, &stored).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes an object whose finalizers nobody would complete, if it is still the one that was read.
    pub async fn delete_despite_finalizers(&self, read: &ObjectMeta) -> Result<(), Error> {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let key = ObjectKey::new(text(&read.namespace), text(&read.name));
        if read.finalizers.is_some() {
            let patch = guarded(read, json!({"metadata": {"finalizers": null}}));
            self.decoded_as::<IgnoredAny>().merge_patch(&key, &patch).await?;
        }
        self.delete(&key, Preconditions { uid: &text(&read.uid), resource_version: None }).await
    }

    pub(crate) async fn page(&self, scope: &Scope, limit: u32, next: &str) -> Result<Page, Error> {
        send(&self.client, self.page_call(scope, limit, next)?).await?.decode()
    }

    fn page_call(&self, scope: &Scope, limit: u32, next: &str) -> Result<Call, Error> {
        let query = match next {
            "" => format!("limit={limit}"),
            next => format!("limit={limit}&continue={}", encode(next)),
        };
        self.collection_call("list", scope, &query)
    }

    pub(crate) fn collection_call(
        &self,
        verb: &str,
        scope: &Scope,
        query: &str,
    ) -> Result<Call, Error> {
        let action = match scope.namespace.as_str() {
            "" => format!("{verb} {}", self.endpoint),
            namespace => format!("{verb} {} in {namespace}", self.endpoint),
        };
        let path = self
            .endpoint
            .collection_path(&scope.namespace)
            .map_err(|cause| Error::malformed(&action, cause))?;
        let selectors = [("labelSelector", &scope.labels), ("fieldSelector", &scope.fields)];
        let selectors = selectors.iter().filter(|(_, selector)| !selector.is_empty());
        let query = selectors.fold(query.to_owned(), |query, (name, value)| {
            format!("{query}&{name}={}", encode(value))
        });
        Ok(Call::get(action, format!("{path}?{query}")))
    }

    pub(crate) fn get_call(&self, key: &ObjectKey, suffix: &str) -> Result<Call, Error> {
        self.object_call(Verb::GET, key, suffix, &())
    }

    fn action(&self, verb: &Verb, key: &ObjectKey) -> String {
        format!("{} {} {key}", verb.name, self.endpoint)
    }

    fn object_call(
        &self,
        verb: Verb,
        key: &ObjectKey,
        suffix: &str,
        body: &impl Serialize,
    ) -> Result<Call, Error> {
        let action = self.action(&verb, key);
        let path = match verb.method {
            Method::POST => self.endpoint.collection_path(&key.namespace),
            _ => self.endpoint.object_path(key),
        };
        let path = path.map_err(|cause| Error::malformed(&action, cause))? + suffix;
        let body = match verb.method {
            Method::GET => Vec::new(),
            _ => serde_json::to_vec(body).map_err(|cause| Error::malformed(&action, cause))?,
        };
        Ok(Call {
            method: verb.method,
            content_type: verb.content_type,
            body,
            ..Call::get(action, path)
        })
    }
}

impl<T: DeserializeOwned> Api<T> {
    /// Reads an object. `None` means that the server said this very object does not exist.
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<T>, Error> {
        self.decoded_as().read_either(key).await?.map(|answer| answer.decode()).transpose()
    }

    /// Any one of the API server's objects in a scope. It comes from the server's own cache, which
    /// may lag a little, and spares etcd a search.
    pub async fn any(&self, scope: &Scope) -> Result<Option<T>, Error> {
        let call = self.collection_call("list", scope, "limit=1&resourceVersion=0")?;
        let page: Page = send(&self.client, call).await?.decode()?;
        let first = page.items.into_iter().flatten().next();
        first.map(|item| item.parse().map_err(|cause| self.undecodable(&cause))).transpose()
    }

    /// Reads every object in a scope. It fails rather than return some of them.
    pub async fn list(&self, scope: &Scope) -> Result<Vec<T>, Error> {
        self.list_where(scope, Some).await
    }

    /// The same, keeping only what `keep` makes of each, so that few of many take little memory.
    pub async fn list_where<U>(
        &self,
        scope: &Scope,
        keep: impl Fn(T) -> Option<U>,
    ) -> Result<Vec<U>, Error> {
        let malformed = |cause| self.undecodable(&cause);
        let mut objects = Vec::new();
        if self.store_for(&scope.namespace).is_none() {
            let take = |item: RawJson| item.parse().map(|object| objects.extend(keep(object)));
            self.list_served(scope, take).await?;
            return Ok(objects);
        }
        let mut by_key = BTreeMap::new();
        let mut take =
            |key, item: RawJson| item.parse().map(|it| drop(by_key.insert(key, keep(it))));
        // The server first, so that no object is missed on its way into the store. One on its way out
        // can be, which is why only `get` proves absence.
        self.list_served(scope, |item| take(Identity::of(item.as_str())?.key(), item)).await?;
        self.list_stored(scope, |key, item, _| take(key, item).map_err(malformed)).await?;
        Ok(by_key.into_values().flatten().collect())
    }

    async fn list_served(
        &self,
        scope: &Scope,
        mut take: impl FnMut(RawJson) -> serde_json::Result<()>,
    ) -> Result<(), Error> {
        let mut next = String::new();
        loop {
            let page = self.page(scope, PAGE_SIZE, &next).await?;
            page.items
                .into_iter()
                .flatten()
                .try_for_each(&mut take)
                .map_err(|cause| self.undecodable(&cause))?;
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(());
            }
        }
    }

    /// Sends a write to the store, or else to the server.
    pub(crate) async fn write(
        &self,
        edit: Edit,
        key: &ObjectKey,
        body: &impl Serialize,
    ) -> Result<Answer, Error> {
        let call = self.object_call(edit.verb, key, edit.suffix, body)?;
        self.decoded_as().write_either(key, call, &edit.stored).await
    }

    /// Sends a request that no store takes.
    async fn ask_server(
        &self,
        verb: Verb,
        key: &ObjectKey,
        suffix: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        send(&self.client, self.object_call(verb, key, suffix, body)?).await?.decode()
    }

    /// Creates an object.
    pub async fn create(&self, key: &ObjectKey, object: &impl Serialize) -> Result<T, Error> {
        self.write(Edit::CREATE, key, object).await?.decode()
    }

    /// Posts to a subresource of an object, such as a service account's `token`.
    pub async fn create_subresource(
        &self,
        key: &ObjectKey,
        subresource: &'static str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let suffix = format!("/{}/{subresource}", encode(&key.name));
        self.ask_server(Verb::CREATE, key, &suffix, body).await
    }

    /// Asks whether an object could be created, and stores nothing.
    pub async fn create_dry_run(
        &self,
        key: &ObjectKey,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        self.ask_server(Verb::CREATE, key, "?dryRun=All", object).await
    }

    /// Replaces an object, if it still has the body's `resourceVersion`.
    pub async fn replace(&self, key: &ObjectKey, object: &impl Serialize) -> Result<T, Error> {
        self.write(Edit::REPLACE, key, object).await?.decode()
    }

    /// Asks whether an object could be replaced, and stores nothing.
    pub async fn replace_dry_run(
        &self,
        key: &ObjectKey,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        self.ask_server(Verb::REPLACE, key, "?dryRun=All", object).await
    }

    /// Sends a JSON merge patch. Put `metadata.resourceVersion` in it to guard against other writers.
    pub async fn merge_patch(&self, key: &ObjectKey, patch: &impl Serialize) -> Result<T, Error> {
        self.write(Edit::MERGE_PATCH, key, patch).await?.decode()
    }

    /// Sends a JSON merge patch to the `status` subresource.
    pub async fn merge_patch_status(
        &self,
        key: &ObjectKey,
        patch: &impl Serialize,
    ) -> Result<T, Error> {
        self.write(Edit::MERGE_PATCH_STATUS, key, patch).await?.decode()
    }

    /// Sends an RFC 6902 patch.
    pub async fn json_patch(&self, key: &ObjectKey, patch: &impl Serialize) -> Result<T, Error> {
        self.write(Edit::JSON_PATCH, key, patch).await?.decode()
    }

    /// Applies an object on the server side. With `force`, fields are taken from other managers.
    pub async fn apply(
        &self,
        key: &ObjectKey,
        object: &impl Serialize,
        manager: &str,
        force: bool,
    ) -> Result<T, Error> {
        let query = format!("?fieldManager={}&force={force}", encode(manager));
        self.ask_server(Verb::APPLY, key, &query, object).await
    }

    /// Asks what a forced apply would make of an object, and stores nothing.
    pub async fn apply_dry_run(
        &self,
        key: &ObjectKey,
        object: &impl Serialize,
        manager: &str,
    ) -> Result<T, Error> {
        self.apply_dry_run_with(key, object, manager, true).await
    }

    /// The same, for an apply that may not be forced.
    pub async fn apply_dry_run_with(
        &self,
        key: &ObjectKey,
        object: &impl Serialize,
        manager: &str,
        force: bool,
    ) -> Result<T, Error> {
        let query = format!("?fieldManager={}&force={force}&dryRun=All", encode(manager));
        self.ask_server(Verb::APPLY, key, &query, object).await
    }
}
