//! Reading and writing objects of any kind as JSON, much as kubectl does.
//!
//! It shares no code with the controllers' client, so that it can check their work.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use http::header::CONTENT_TYPE;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::api::PropagationPolicy;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tower::ServiceBuilder;

use crate::Error;

const DEADLINE: Duration = Duration::from_mins(1);
/// Below the API server's 90 s, so that no request meets a connection that it is closing.
const POOL_IDLE: Duration = Duration::from_mins(1);
const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// An `apiVersion` and a `kind`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kind {
    api_version: Cow<'static, str>,
    name: Cow<'static, str>,
}

impl Kind {
    /// For example, `Kind::new("apps/v1", "Deployment")`.
    pub const fn new(api_version: &'static str, kind: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), name: Cow::Borrowed(kind) }
    }

    /// The kind of a typed object.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::owned(&K::api_version(&()), &K::kind(&()))
    }

    fn owned(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.to_owned().into(), name: kind.to_owned().into() }
    }

    fn root(&self) -> String {
        let prefix = if self.api_version.contains('/') { "apis" } else { "api" };
        format!("/{prefix}/{}", self.api_version)
    }
}

/// A connection to one cluster. Cheap to clone.
#[derive(Clone)]
pub struct Client {
    cluster: Arc<str>,
    http: kube::Client,
    plurals: Arc<Mutex<HashMap<Kind, String>>>,
}

impl Client {
    pub(crate) async fn new(cluster: &str, kubeconfig: &str) -> Result<Self, Error> {
        let connect = async {
            let (kubeconfig, options) =
                (Kubeconfig::from_yaml(kubeconfig)?, KubeConfigOptions::default());
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?;
            let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
                .pool_timer(TokioTimer::new())
                .pool_idle_timeout(POOL_IDLE)
                .build(config.rustls_https_connector()?);
            let service = ServiceBuilder::new()
                .layer(config.base_uri_layer())
                .option_layer(config.auth_layer()?)
                .map_err(Cause::from)
                .service(pool);
            Ok(kube::Client::new(service, config.default_namespace))
        };
        let http = connect.await.map_err(|source: Cause| Error::Unanswered {
            request: format!("connecting to {cluster}"),
            source,
        })?;
        Ok(Self { cluster: cluster.into(), http, plurals: Arc::default() })
    }

    /// Names an object, which need not exist. The namespace of a cluster-scoped one is empty.
    pub fn object(&self, kind: Kind, namespace: &str, name: &str) -> Object {
        Object { client: self.clone(), kind, namespace: namespace.into(), name: name.into() }
    }

    /// Creates an object that does not exist yet.
    pub async fn create(&self, manifest: &Value) -> Result<Object, Error> {
        let object = self.object_of(manifest)?;
        let path = self.collection(&object.kind, &object.namespace).await?;
        self.send(Method::POST, &path, JSON, Some(manifest)).await?;
        Ok(object)
    }

    /// Creates or updates an object by a forced server-side apply.
    pub async fn apply(&self, manifest: &Value) -> Result<Object, Error> {
        let object = self.object_of(manifest)?;
        let query = "?fieldManager=towline-sandbox&force=true";
        object.send(Method::PATCH, query, "application/apply-patch+yaml", Some(manifest)).await?;
        Ok(object)
    }

    /// The objects of a kind in one namespace, or in all if that is empty.
    pub async fn list(&self, kind: &Kind, namespace: &str) -> Result<Vec<Value>, Error> {
        let mut list = self.get(&self.collection(kind, namespace).await?).await?;
        match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// The same connection, for typed requests and watches.
    pub(crate) fn typed(&self) -> kube::Client {
        self.http.clone()
    }

    pub(crate) async fn is_ready(&self) -> bool {
        self.get("/readyz").await.is_ok()
    }

    pub(crate) async fn wait_until_served(&self, version: &str, kind: &str) -> Result<(), Error> {
        let (kind, started) = (Kind::owned(version, kind), Instant::now());
        loop {
            match self.list(&kind, "").await {
                Err(_) if started.elapsed() < DEADLINE => sleep(Duration::from_millis(50)).await,
                outcome => return outcome.map(drop),
            }
        }
    }

    fn object_of(&self, manifest: &Value) -> Result<Object, Error> {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str);
        let required = |pointer| {
            text(pointer).ok_or_else(|| Error::Invalid(format!("the manifest lacks {pointer}")))
        };
        let kind = Kind::owned(required("/apiVersion")?, required("/kind")?);
        let namespace = text("/metadata/namespace").unwrap_or_default();
        Ok(self.object(kind, namespace, required("/metadata/name")?))
    }

    async fn collection(&self, kind: &Kind, namespace: &str) -> Result<String, Error> {
        let (root, plural) = (kind.root(), self.plural(kind).await?);
        Ok(match namespace {
            "" => format!("{root}/{plural}"),
            _ => format!("{root}/namespaces/{namespace}/{plural}"),
        })
    }

    async fn plural(&self, kind: &Kind) -> Result<String, Error> {
        if let Some(plural) = self.plurals.lock().get(kind) {
            return Ok(plural.clone());
        }
        let discovered = found(self.get(&kind.root()).await)?.unwrap_or_default();
        let plural = (discovered["resources"].as_array().into_iter().flatten())
            .filter(|resource| resource["kind"] == *kind.name)
            .filter_map(|resource| resource["name"].as_str())
            .find(|name| !name.contains('/'));
        let Some(plural) = plural else {
            let (cluster, Kind { api_version, name }) = (&self.cluster, kind);
            return Err(Error::Invalid(format!("{cluster} does not serve {api_version} {name}")));
        };
        self.plurals.lock().insert(kind.clone(), plural.to_owned());
        Ok(plural.to_owned())
    }

    async fn get(&self, path: &str) -> Result<Value, Error> {
        self.send(Method::GET, path, JSON, None).await
    }

    /// An answer that is not JSON reads as null.
    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let request = format!("{method} {path} on {}", self.cluster);
        let exchange = async {
            let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
            let builder = http::Request::builder().method(method).uri(path);
            let request = builder.header(CONTENT_TYPE, content_type).body(body.into())?;
            let (head, body) = self.http.send(request).await?.into_parts();
            Ok::<_, Cause>((head.status, body.collect_bytes().await?))
        };
        let (status, body) = match timeout(DEADLINE, exchange).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(source)) => return Err(Error::Unanswered { request, source }),
            Err(late) => return Err(Error::Unanswered { request, source: late.into() }),
        };
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        let message = answer["message"].as_str().unwrap_or("no reason given").to_owned();
        Err(Error::Refused { request, code: status.as_u16(), message })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "client of {}", self.cluster)
    }
}

/// The address of one object on one cluster. Every method is a live request.
#[derive(Debug, Clone)]
pub struct Object {
    client: Client,
    kind: Kind,
    namespace: String,
    name: String,
}

impl Object {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The object, if it exists.
    pub async fn get(&self) -> Result<Option<Value>, Error> {
        found(self.send(Method::GET, "", JSON, None).await)
    }

    /// Applies a JSON merge patch, and returns the result.
    pub async fn patch(&self, patch: &Value) -> Result<Value, Error> {
        self.send(Method::PATCH, "", MERGE_PATCH, Some(patch)).await
    }

    /// Applies a JSON merge patch to the `status` subresource, and returns the result.
    pub async fn patch_status(&self, patch: &Value) -> Result<Value, Error> {
        self.send(Method::PATCH, "/status", MERGE_PATCH, Some(patch)).await
    }

    /// Applies a list of JSON Patch operations, and returns the result.
    pub async fn json_patch(&self, operations: &Value) -> Result<Value, Error> {
        self.send(Method::PATCH, "", "application/json-patch+json", Some(operations)).await
    }

    /// Asks for its deletion, if it exists. Finalizers may keep it a while.
    pub async fn delete(&self) -> Result<(), Error> {
        found(self.send(Method::DELETE, "", JSON, None).await).map(drop)
    }

    /// The same, and tells the garbage collector what to do with its dependents.
    pub async fn delete_with(&self, policy: PropagationPolicy) -> Result<(), Error> {
        let options = json!({"propagationPolicy": policy});
        found(self.send(Method::DELETE, "", JSON, Some(&options)).await).map(drop)
    }

    async fn send(
        &self,
        method: Method,
        suffix: &str,
        content_type: &str,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let collection = self.client.collection(&self.kind, &self.namespace).await?;
        let path = format!("{collection}/{}{suffix}", self.name);
        self.client.send(method, &path, content_type, body).await
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { client, kind, namespace, name } = self;
        let slash = if namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {namespace}{slash}{name} on {}", kind.name, client.cluster)
    }
}

fn found(answer: Result<Value, Error>) -> Result<Option<Value>, Error> {
    match answer {
        Err(Error::Refused { code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}
