//! Which resource serves a kind.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use parking_lot::Mutex;
use towline_runtime::{Client, Endpoint, Error};

/// How a cluster serves one kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServedKind {
    /// Where its objects are.
    pub endpoint: Endpoint,
    /// Whether they live in namespaces.
    pub namespaced: bool,
}

/// Asks about one API group at a time, and remembers only the kinds that it found.
pub struct Discovery {
    client: Client,
    found: Mutex<HashMap<(String, String), ServedKind>>,
}

impl Discovery {
    /// Discovery on the server of `client`.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), found: Mutex::default() }
    }

    /// A kind that has been found before.
    pub fn known(&self, api_version: &str, kind: &str) -> Option<ServedKind> {
        self.found.lock().get(&(api_version.to_owned(), kind.to_owned())).cloned()
    }

    /// Finds a kind. A miss is never remembered, so a new CRD is found on the next call.
    pub async fn resolve(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<ServedKind>, Error> {
        if let Some(served) = self.known(api_version, kind) {
            return Ok(Some(served));
        }
        let name = (api_version.to_owned(), kind.to_owned());
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let served = self.kinds(group, version).await?.remove(kind);
        self.found.lock().extend(served.clone().map(|served| (name, served)));
        Ok(served)
    }

    /// Finds a version in which a resource is still served, for when the known one is not.
    pub async fn relocate(&self, old: &Endpoint) -> Result<Option<Endpoint>, Error> {
        self.forget(old);
        let versions = match old.group.as_str() {
            "" => vec!["v1".to_owned()],
            group => {
                let path = Endpoint::group_path(group, "");
                let group: APIGroup = self.read(path.trim_end_matches('/')).await?;
                group.versions.into_iter().map(|served| served.version).collect()
            }
        };
        for version in versions {
            let mut endpoints =
                self.kinds(&old.group, &version).await?.into_values().map(|kind| kind.endpoint);
            if let Some(endpoint) = endpoints.find(|endpoint| endpoint.resource == old.resource) {
                return Ok(Some(endpoint));
            }
        }
        Ok(None)
    }

    /// Drops what is known of an endpoint that turned out not to be served.
    pub fn forget(&self, endpoint: &Endpoint) {
        self.found.lock().retain(|_, served| served.endpoint != *endpoint);
    }

    /// Every kind of one version of a group, by name. It asks the server each time.
    pub async fn kinds(
        &self,
        group: &str,
        version: &str,
    ) -> Result<HashMap<String, ServedKind>, Error> {
        // Anything else would be read as a different path, which answers with something else.
        if version.is_empty()
            || !version.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Ok(HashMap::new());
        }
        let list: APIResourceList = self.read(&Endpoint::group_path(group, version)).await?;
        let whole_objects =
            list.resources.into_iter().filter(|resource| !resource.name.contains('/'));
        let kinds = whole_objects.map(|found| {
            let endpoint = Endpoint {
                group: group.to_owned(),
                version: version.to_owned(),
                resource: found.name,
            };
            (found.kind, ServedKind { endpoint, namespaced: found.namespaced })
        });
        Ok(kinds.collect())
    }

    async fn read<T: serde::de::DeserializeOwned + Default>(&self, path: &str) -> Result<T, Error> {
        match self.client.get_path(path).await {
            Err(Error::NotServed { .. }) => Ok(T::default()),
            result => result,
        }
    }
}
