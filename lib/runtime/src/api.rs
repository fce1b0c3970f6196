//! Reading and writing the objects of one kind.

use std::{fmt, marker::PhantomData, sync::Arc};

use bytes::Bytes;
use http::Method;
use kube::{Resource, core::ObjectMeta};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use towline_schema::{json::RawJson, meta::ObjectKey, patch::guarded};

use crate::{Client, Error, client::Call};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Small pages keep the memory of a list near that of its result.
pub(crate) const PAGE_SIZE: u32 = 100;

/// Where a kind is served.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// The API group; empty for the core group.
    pub group: String,
    /// The API version.
    pub version: String,
    /// The plural resource name.
    pub resource: String,
}

impl Endpoint {
    /// The path of a group and version, which is also where discovery describes it.
    pub fn group_path(group: &str, version: &str) -> String {
        match group {
            "" => format!("/api/{}", encode(version)),
            group => format!("/apis/{}/{}", encode(group), encode(version)),
        }
    }

    fn collection_path(&self, namespace: &str) -> Result<String, String> {
        let base = Self::group_path(&self.group, &self.version);
        let resource = segment(&self.resource)?;
        match namespace {
            "" => Ok(format!("{base}/{resource}")),
            namespace => Ok(format!("{base}/namespaces/{}/{resource}", segment(namespace)?)),
        }
    }

    fn object_path(&self, key: &ObjectKey) -> Result<String, String> {
        Ok(format!("{}/{}", self.collection_path(&key.namespace)?, segment(&key.name)?))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.resource, self.group)
    }
}

pub(crate) fn encode(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// Refuses a name that would address something else, such as the whole collection.
fn segment(name: &str) -> Result<impl fmt::Display, String> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(format!("{name:?} is not a valid name"));
    }
    Ok(encode(name))
}

/// Which objects a list or watch covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    namespace: String,
    labels: String,
    fields: String,
}

impl Scope {
    /// Every object of the kind.
    pub fn all() -> Self {
        Self::default()
    }

    /// The objects of one namespace.
    pub fn namespace(namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// One object.
    pub fn object(key: &ObjectKey) -> Self {
        Self::namespace(&key.namespace).fields(format!("metadata.name={}", key.name))
    }

    /// Narrows the scope by a label selector.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    /// Narrows the scope by a field selector.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: selector.into(), ..self }
    }
}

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
    decoded: PhantomData<fn() -> T>,
}

impl<T> Clone for Api<T> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            endpoint: Arc::clone(&self.endpoint),
            decoded: PhantomData,
        }
    }
}

impl<T: Resource<DynamicType = ()>> Api<T> {
    /// The API of a kind known at compile time.
    pub fn new(client: &Client) -> Self {
        let (group, version, resource) =
            (T::group(&()).into(), T::version(&()).into(), T::plural(&()).into());
        Self::at(client, Endpoint { group, version, resource })
    }
}

impl<T> Api<T> {
    /// The API of a kind found at run time.
    pub fn at(client: &Client, endpoint: Endpoint) -> Self {
        Self { client: client.clone(), endpoint: Arc::new(endpoint), decoded: PhantomData }
    }

    /// The same objects, decoded as another type, such as `serde_json::Value`.
    pub fn decoded_as<U>(&self) -> Api<U> {
        Api {
            client: self.client.clone(),
            endpoint: Arc::clone(&self.endpoint),
            decoded: PhantomData,
        }
    }

    /// The version from which a watch would see every later change.
    pub async fn current_version(&self, scope: &Scope) -> Result<String, Error> {
        Ok(self.page(scope, 1, "").await?.metadata.resource_version)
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
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        match self.client.fetch(self.object_call(Verb::DELETE, key, "", &options)?).await {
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
            self.client.fetch(self.object_call(Verb::MERGE_PATCH, &key, "", &patch)?).await?;
        }
        self.delete(&key, Preconditions { uid: &text(&read.uid), resource_version: None }).await
    }

    pub(crate) async fn page(&self, scope: &Scope, limit: u32, next: &str) -> Result<Page, Error> {
        let query = match next {
            "" => format!("limit={limit}"),
            next => format!("limit={limit}&continue={}", encode(next)),
        };
        send(&self.client, self.collection_call("list", scope, &query)?).await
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

    fn object_call(
        &self,
        verb: Verb,
        key: &ObjectKey,
        suffix: &str,
        body: &impl Serialize,
    ) -> Result<Call, Error> {
        let action = format!("{} {} {key}", verb.name, self.endpoint);
        let path = match verb.method {
            Method::POST => self.endpoint.collection_path(&key.namespace),
            _ => self.endpoint.object_path(key),
        };
        let path = path.map_err(|cause| Error::malformed(&action, cause))? + suffix;
        let body = match verb.method {
            Method::GET => Vec::new(),
            _ => serde_json::to_vec(body).map_err(|cause| Error::malformed(&action, cause))?,
        };
        Ok(Call { action, method: verb.method, path, content_type: verb.content_type, body })
    }
}

impl<T: DeserializeOwned> Api<T> {
    /// Reads an object. `None` means that the server said this very object does not exist.
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<T>, Error> {
        match send(&self.client, self.get_call(key, "")?).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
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
        let (mut objects, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.page(scope, PAGE_SIZE, &next).await?;
            for item in page.items.unwrap_or_default() {
                let undecodable =
                    |cause| Error::malformed(&format!("list {}", self.endpoint), cause);
                objects.extend(keep(item.parse().map_err(undecodable)?));
            }
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// Creates an object.
    pub async fn create(&self, key: &ObjectKey, object: &impl Serialize) -> Result<T, Error> {
        send(&self.client, self.object_call(Verb::CREATE, key, "", object)?).await
    }

    /// Posts to a subresource of an object, such as a service account's `token`.
    pub async fn create_subresource(
        &self,
        key: &ObjectKey,
        subresource: &'static str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let suffix = format!("/{}/{subresource}", encode(&key.name));
        send(&self.client, self.object_call(Verb::CREATE, key, &suffix, body)?).await
    }

    /// Asks whether an object could be created, and stores nothing.
    pub async fn create_dry_run(
        &self,
        key: &ObjectKey,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        send(&self.client, self.object_call(Verb::CREATE, key, "?dryRun=All", object)?).await
    }

    /// Replaces an object, if it still has the body's `resourceVersion`.
    pub async fn replace(&self, key: &ObjectKey, object: &impl Serialize) -> Result<T, Error> {
        send(&self.client, self.object_call(Verb::REPLACE, key, "", object)?).await
    }

    /// Asks whether an object could be replaced, and stores nothing.
    pub async fn replace_dry_run(
        &self,
        key: &ObjectKey,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        send(&self.client, self.object_call(Verb::REPLACE, key, "?dryRun=All", object)?).await
    }

    /// Sends a JSON merge patch. Put `metadata.resourceVersion` in it to guard against other writers.
    pub async fn merge_patch(&self, key: &ObjectKey, patch: &impl Serialize) -> Result<T, Error> {
        send(&self.client, self.object_call(Verb::MERGE_PATCH, key, "", patch)?).await
    }

    /// Sends a JSON merge patch to the `status` subresource.
    pub async fn merge_patch_status(
        &self,
        key: &ObjectKey,
        patch: &impl Serialize,
    ) -> Result<T, Error> {
        send(&self.client, self.object_call(Verb::MERGE_PATCH, key, "/status", patch)?).await
    }

    /// Sends an RFC 6902 patch.
    pub async fn json_patch(&self, key: &ObjectKey, patch: &impl Serialize) -> Result<T, Error> {
        send(&self.client, self.object_call(Verb::JSON_PATCH, key, "", patch)?).await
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
        send(&self.client, self.object_call(Verb::APPLY, key, &query, object)?).await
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
        send(&self.client, self.object_call(Verb::APPLY, key, &query, object)?).await
    }
}

async fn send<T: DeserializeOwned>(client: &Client, call: Call) -> Result<T, Error> {
    let action = call.action.clone();
    let body: Bytes = client.fetch(call).await?;
    serde_json::from_slice(&body).map_err(|cause| Error::malformed(&action, cause))
}

struct Verb {
    name: &'static str,
    method: Method,
    content_type: &'static str,
}

impl Verb {
    const GET: Self = Self::new("get", Method::GET, "application/json");
    const CREATE: Self = Self::new("create", Method::POST, "application/json");
    const REPLACE: Self = Self::new("update", Method::PUT, "application/json");
    const DELETE: Self = Self::new("delete", Method::DELETE, "application/json");
    const MERGE_PATCH: Self = Self::new("patch", Method::PATCH, "application/merge-patch+json");
    const JSON_PATCH: Self = Self::new("patch", Method::PATCH, "application/json-patch+json");
    const APPLY: Self = Self::new("apply", Method::PATCH, "application/apply-patch+yaml");

    const fn new(name: &'static str, method: Method, content_type: &'static str) -> Self {
        Self { name, method, content_type }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_addresses_one_object_or_is_refused() {
        let endpoint =
            Endpoint { group: String::new(), version: "v1".into(), resource: "secrets".into() };
        let cases = [
            ("a", "b", Some("/api/v1/namespaces/a/secrets/b")),
            ("", "system:x y?", Some("/api/v1/secrets/system%3Ax%20y%3F")),
            ("a", "", None),
            ("a", "..", None),
            ("a", "b/status", None),
            ("a/b", "c", None),
            ("a", "b%2Fc", None),
        ];
        for (namespace, name, expected) in cases {
            let path = endpoint.object_path(&ObjectKey::new(namespace, name)).ok();
            assert_eq!(path.as_deref(), expected, "{namespace}/{name}");
        }
    }
}
