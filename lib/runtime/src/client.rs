//! One API server: credentials, rate limit, deadlines and errors.

mod config;
mod throttle;
mod transport;

use std::{
    path::PathBuf,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use config::{ConfigError, own_namespace};
use futures::future::BoxFuture;
use http::{Method, Request, Response, header};
use kube::{client::Body, core::Status};
use parking_lot::RwLock;
pub use throttle::{RateLimit, Throttle};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
pub use transport::dial;

use self::config::Loaded;
use crate::{
    Endpoint, Error, all_cores, api::send, error::root_cause, leader::Term, metrics,
    slow::outcome_of, store::Store,
};

/// The longest wait for any answer but a watch's.
const DEADLINE: Duration = Duration::from_secs(30);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
/// A server's `Retry-After` is honoured up to this.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(5);

/// How to reach an API server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// Names the server in metrics, such as `hub`.
    pub label: &'static str,
    /// The field manager that writes are recorded under.
    pub field_manager: &'static str,
    /// The file to read. Otherwise `KUBECONFIG`, `~/.kube/config`, then the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// The context to use instead of the current one.
    pub context: Option<String>,
    /// A limit on requests; none by default.
    pub rate_limit: Option<RateLimit>,
}

impl ClientOptions {
    /// Options for the server of `kubeconfig`, or the one that kubectl would find.
    pub fn new(label: &'static str, kubeconfig: Option<PathBuf>) -> Self {
        Self { label, field_manager: "towline", kubeconfig, context: None, rate_limit: None }
    }
}

/// A connection pool to one API server. It follows credentials that rotate on disk.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    restraints: Arc<Restraints>,
    store: Arc<OnceLock<KindStore>>,
}

type KindStore = (Endpoint, Arc<dyn Store>);

struct Shared {
    options: ClientOptions,
    server: String,
    default_namespace: String,
    transport: RwLock<kube::Client>,
    /// The paths that start with this prefix go another way.
    diversion: OnceLock<(String, kube::Client)>,
    /// Set by a 401, since a credential plugin's certificate expires with no file changing.
    rejected: AtomicBool,
    moved: CancellationToken,
}

#[derive(Default)]
struct Restraints {
    throttle: Option<Throttle>,
    term: OnceLock<Term>,
}

/// A request, and the words for it in an error.
pub(crate) struct Call {
    pub(crate) action: String,
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) accept: &'static str,
    pub(crate) content_type: &'static str,
    pub(crate) body: Vec<u8>,
}

impl Call {
    pub(crate) fn get(action: String, path: String) -> Self {
        Self {
            action,
            method: Method::GET,
            path,
            accept: "application/json",
            content_type: "application/json",
            body: Vec::new(),
        }
    }
}

impl Client {
    /// Reads the configuration. It does not contact the server.
    pub async fn connect(options: ClientOptions) -> Result<Self, ConfigError> {
        let loaded = Loaded::read(&options).await?;
        let client = Self::new(Shared::new(options, &loaded)?);
        tokio::spawn(follow_rotation(Arc::downgrade(&client.shared), loaded));
        Ok(client)
    }

    /// A client that has no kubeconfig, and sends every request to `transport`.
    pub fn over(transport: kube::Client, server: &str, options: ClientOptions) -> Self {
        Self::new(Shared::over(transport, server, options))
    }

    fn new(shared: Shared) -> Self {
        let throttle = shared.options.rate_limit.map(Throttle::new);
        let restraints = Restraints { throttle, ..Restraints::default() };
        Self { shared: Arc::new(shared), restraints: Arc::new(restraints), store: Arc::default() }
    }

    /// Sends the requests whose path starts with `prefix` to `transport`, also those of this
    /// client's clones. Only the first call has an effect.
    pub fn divert(&self, prefix: String, transport: kube::Client) {
        self.shared.diversion.get_or_init(|| (prefix, transport));
    }

    /// Gives the kind `K` a second home, for each [`Api`](crate::Api) that is made from now on of
    /// this client or its clones. Only the first call has an effect.
    pub fn add_store<K: kube::Resource<DynamicType = ()>>(&self, store: Arc<dyn Store>) {
        self.store.get_or_init(|| (Endpoint::of::<K>(), store));
    }

    /// The API server alone. A store must keep no other client, or neither would ever be dropped.
    pub fn without_store(&self) -> Self {
        Self { store: Arc::default(), ..self.clone() }
    }

    pub(crate) fn store_of(&self, endpoint: &Endpoint) -> Option<Arc<dyn Store>> {
        self.store.get().filter(|(of, _)| of == endpoint).map(|(_, it)| Arc::clone(it))
    }

    /// A way to the same server that presents no credentials, for requests that bring their own.
    pub async fn without_credentials(
        &self,
        field_manager: &'static str,
    ) -> Result<kube::Client, ConfigError> {
        let options = ClientOptions { field_manager, ..self.shared.options.clone() };
        let mut loaded = Loaded::read(&options).await?;
        loaded.config.auth_info = kube::config::AuthInfo::default();
        loaded.transport(&options)
    }

    /// The server's address, exactly as the kubeconfig spells it.
    pub fn server(&self) -> &str {
        &self.shared.server
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        &self.shared.default_namespace
    }

    /// Completes when the kubeconfig starts to name another server. The client never follows.
    pub async fn moved(&self) {
        self.shared.moved.cancelled().await;
    }

    /// The same server with no rate limit and no need to be the leader, as leases require.
    pub fn unrestrained(&self) -> Self {
        Self { restraints: Arc::default(), ..self.clone() }
    }

    /// The same client, for the controllers of this thread. A connection's tasks stay on the
    /// runtime that has opened it, so a thread that shared them would wait whenever another is busy.
    pub async fn with_own_connections(&self) -> Result<Self, ConfigError> {
        let Self { shared, .. } = Self::connect(self.shared.options.clone()).await?;
        Ok(Self { shared, ..self.clone() })
    }

    /// The same as [`Self::unrestrained`], but with connections of its own on [`all_cores`], so
    /// that it gets on while the controllers stall.
    pub async fn apart(&self) -> Result<Self, ConfigError> {
        let client = self.unrestrained();
        outcome_of(all_cores().spawn(async move { client.with_own_connections().await })).await
    }

    /// The whole configuration, as it is on disk now.
    pub async fn config(&self) -> Result<kube::Config, ConfigError> {
        Ok(Loaded::read(&self.shared.options).await?.config)
    }

    /// A client that acts as another user. It has its own connections.
    pub async fn impersonating(&self, user: &str, groups: &[String]) -> Result<Self, ConfigError> {
        let options = self.shared.options.clone();
        let mut loaded = Loaded::read(&options).await?;
        loaded.config.auth_info.impersonate = Some(user.to_owned());
        loaded.config.auth_info.impersonate_groups = Some(groups.to_vec());
        let shared = Arc::new(Shared::new(options, &loaded)?);
        Ok(Self { shared, restraints: Arc::clone(&self.restraints), store: Arc::default() })
    }

    /// Reads a path that is no object's, such as discovery's.
    pub async fn get_path<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        send(self, Call::get(format!("read {path}"), path.to_owned())).await?.decode()
    }

    pub(crate) fn write_only_during(&self, term: Term) {
        // A process leads once: it exits when its term ends.
        self.restraints.term.get_or_init(|| term);
    }

    pub(crate) fn may_write(&self) -> bool {
        !self.restraints.term.get().is_some_and(Term::is_over)
    }

    /// Sends a request and returns once a successful answer begins.
    pub(crate) async fn open(&self, call: Call) -> Result<Body, Error> {
        let Call { action, method, path, accept, content_type, body } = call;
        if let Some(throttle) = &self.restraints.throttle {
            throttle.admit().await;
        }
        if method != Method::GET && !self.may_write() {
            return Err(Error::NotLeader { action });
        }
        let request = Request::builder()
            .method(method.clone())
            .uri(path)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, content_type)
            .body(Body::from(body))
            .map_err(|cause| Error::malformed(&action, cause))?;
        let started = Instant::now();
        let answer = self.within_deadline(&action, self.shared.send(request)).await;
        let status = answer.as_ref().ok().map(Response::status);
        metrics::observe_request(self.shared.options.label, &method, status, started.elapsed());
        let (head, body) = answer?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        if head.status == http::StatusCode::UNAUTHORIZED {
            self.shared.rejected.store(true, Ordering::Relaxed);
        }
        let text = self.within_deadline(&action, body.collect_bytes()).await?;
        let retry_after =
            head.headers.get(header::RETRY_AFTER).and_then(|v| v.to_str().ok()?.parse().ok());
        Err(refusal(action, head.status.as_u16(), retry_after, &text))
    }

    pub(crate) async fn within_deadline<T>(
        &self,
        action: &str,
        step: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Error> {
        match timeout(DEADLINE, step).await {
            Ok(result) => result.map_err(|cause| self.unreachable(action, root_cause(&cause))),
            Err(_) => Err(self.unreachable(action, format!("timed out after {DEADLINE:?}"))),
        }
    }

    pub(crate) fn unreachable(&self, action: &str, cause: String) -> Error {
        Error::Unreachable { action: action.to_owned(), server: self.server().to_owned(), cause }
    }
}

impl Shared {
    fn new(options: ClientOptions, loaded: &Loaded) -> Result<Self, ConfigError> {
        Ok(Self::over(loaded.transport(&options)?, &loaded.server, options))
    }

    /// Boxed, as every controller's futures would otherwise grow by the size of a request.
    fn send(&self, request: Request<Body>) -> BoxFuture<'static, kube::Result<Response<Body>>> {
        let transport = match self.diversion.get() {
            Some((prefix, other)) if request.uri().path().starts_with(prefix) => other.clone(),
            _ => self.transport.read().clone(),
        };
        Box::pin(async move { transport.send(request).await })
    }

    fn over(transport: kube::Client, server: &str, options: ClientOptions) -> Self {
        Self {
            server: server.into(),
            default_namespace: transport.default_namespace().into(),
            transport: RwLock::new(transport),
            diversion: OnceLock::new(),
            rejected: AtomicBool::new(false),
            moved: CancellationToken::new(),
            options,
        }
    }
}

/// Reads an error answer. Only a 404 that names an object means that the object is absent.
pub(crate) fn refusal(action: String, code: u16, retry_after: Option<u64>, body: &[u8]) -> Error {
    let status: Status = serde_json::from_slice(body).unwrap_or_default();
    if code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty()) {
        return Error::NotServed { action };
    }
    let message = match status.message {
        message if message.is_empty() => format!("the server answered with HTTP status {code}"),
        message => message,
    };
    let retry_after = retry_after.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
    let causes = status.details.into_iter().flat_map(|details| details.causes);
    let causes = causes.map(|cause| cause.reason).collect();
    Error::Refused { action, code, reason: status.reason, message, causes, retry_after }
}

/// Swaps the transport when the kubeconfig, or a file that it names, changes.
async fn follow_rotation(shared: Weak<Shared>, mut current: Loaded) {
    let mut last_problem = String::new();
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let Some(shared) = shared.upgrade() else { return };
        let changed = current.changed_on_disk();
        if !changed && !shared.rejected.swap(false, Ordering::Relaxed) {
            continue;
        }
        let reloaded = Loaded::read(&shared.options).await;
        match reloaded.and_then(|loaded| Ok((loaded.transport(&shared.options)?, loaded))) {
            Ok((_, loaded)) if loaded.server != shared.server => return shared.moved.cancel(),
            Ok((transport, loaded)) => {
                *shared.transport.write() = transport;
                current = loaded;
                if changed {
                    tracing::info!(server = shared.server, "reloaded the credentials");
                }
            }
            // A rotation may be half written; the next round tries again.
            Err(error) if error.to_string() != last_problem => {
                last_problem = error.to_string();
                tracing::warn!("keeping the old credentials: {error}");
            }
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_404_that_names_an_object_means_absent() {
        let cases: [(&str, &[u8], bool); 4] = [
            ("object", br#"{"reason":"NotFound","details":{"name":"a"},"code":404}"#, true),
            ("kind", br#"{"reason":"NotFound","details":{},"code":404}"#, false),
            ("group", b"404 page not found\n", false),
            ("a proxy's page", b"<html>Not Found</html>", false),
        ];
        for (name, body, absent) in cases {
            assert_eq!(refusal("get".into(), 404, None, body).is_not_found(), absent, "{name}");
        }
    }

    #[test]
    fn retry_after_is_capped() {
        let wait = |seconds| refusal("get".into(), 429, Some(seconds), b"").retry_after();
        assert_eq!(wait(3), Some(Duration::from_secs(3)));
        assert_eq!(wait(u64::MAX), Some(MAX_RETRY_AFTER));
    }
}
