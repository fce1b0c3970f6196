//! The HTTP stack. kube's own sets neither `TCP_NODELAY` nor keepalive, and retries for minutes.

use std::time::Duration;

use http::{HeaderValue, Uri, header};
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

type Connector = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// With three probes, a dead link is noticed within 30 s.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(15);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// Below the API server's 90 s, so that we never write to a connection that it is closing.
const POOL_IDLE: Duration = Duration::from_secs(80);
/// A connection's buffer grows in a burst, and every watch has one. An answer's head must fit.
const BUFFER_BYTES: usize = 32 << 10;

pub(super) fn build(mut config: Config, field_manager: &str) -> Result<kube::Client, BoxError> {
    // The API server takes the field manager from what precedes the slash.
    let agent = format!("{field_manager}/towline-{}", env!("CARGO_PKG_VERSION"));
    config.headers.push((header::USER_AGENT, HeaderValue::from_str(&agent)?));

    let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(POOL_IDLE)
        .http1_max_buf_size(BUFFER_BYTES)
        .build(config.rustls_https_connector_with_connector(connector(&config)?)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}

/// Opens a connection to the server of `config` as a client would, through its proxy if it has one.
pub async fn dial(config: &Config) -> Result<TcpStream, BoxError> {
    Ok(connector(config)?.oneshot(config.cluster_url.clone()).await?.into_inner())
}

fn connector(config: &Config) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE_IDLE));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(3));

    // Like kubectl, we reach this machine directly whatever `HTTPS_PROXY` says.
    let is_local = config.cluster_url.host().is_some_and(crate::is_loopback);
    let Some(proxy) = config.proxy_url.as_ref().filter(|_| !is_local) else {
        return Ok(Connector::new(tcp.map_err(BoxError::from)));
    };
    let route = Matcher::builder().all(proxy.to_string()).build().intercept(&config.cluster_url);
    let route = route
        .filter(|_| proxy.scheme_str() == Some("http"))
        .ok_or("only http:// proxies are supported")?;
    let tunnel = Tunnel::new(route.uri().clone(), tcp);
    let tunnel = match route.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    };
    Ok(Connector::new(tunnel.map_err(BoxError::from)))
}
