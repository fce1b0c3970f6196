//! The HTTP server for probes and metrics.

mod exposed;
mod tls;

use std::{io, net::SocketAddr, path::Path, time::Duration};

use axum::{Router, http::StatusCode, routing::get};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tower::BoxError;

pub use self::exposed::Authenticated;
use crate::metrics;

const MAX_CONNECTIONS: usize = 1024;
/// How long a client may take to finish its handshake, or its request's head.
const SLOW_CLIENT: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE_BYTE: u8 = 0x16;

/// `/healthz`, `/readyz` and `/metrics`. `ready` says why the process is not ready, if it is not.
pub fn probes(ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static) -> Router {
    let readiness = move || {
        std::future::ready(match ready() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
        })
    };
    let metrics = async || {
        let content_type =
            [("content-type", "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        metrics::render()
            .map(|text| (content_type, text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let alive = get(async || "ok\n");
    Router::new()
        .route("/healthz", alive.clone())
        .route("/livez", alive)
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
}

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    /// The address is taken or not ours.
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Bind(SocketAddr, io::Error),
    /// No certificate could be made or loaded.
    #[error("cannot set up TLS: {0}")]
    Tls(BoxError),
}

/// A listening socket.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<tls::Tls>,
}

impl Server {
    /// Listens for plain HTTP.
    pub async fn bind(address: SocketAddr) -> Result<Self, ServerError> {
        let failed = |cause| ServerError::Bind(address, cause);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, tls: None })
    }

    /// Also answers HTTPS on the same port, with a certificate made now. It suits the kubelet's
    /// probes, which do not verify it.
    pub fn with_self_signed_tls(self) -> Result<Self, ServerError> {
        Ok(Self { tls: Some(tls::self_signed().map_err(ServerError::Tls)?), ..self })
    }

    /// Also answers HTTPS on the same port, with these PEM files. It follows their renewal.
    pub fn with_tls(self, certificate: &Path, key: &Path) -> Result<Self, ServerError> {
        Ok(Self { tls: Some(tls::from_files(certificate, key).map_err(ServerError::Tls)?), ..self })
    }

    /// The address, with the port that was chosen if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `routes` until the future is dropped.
    pub async fn serve(self, routes: Router) {
        self.accept(Routes { plain: routes.clone(), encrypted: routes }).await;
    }

    /// Serves both sets of routes, but `private` only over HTTPS if the server has TLS.
    pub async fn serve_with_private(self, open: Router, private: Router) {
        let all = open.clone().merge(private);
        let use_https = async || (StatusCode::BAD_REQUEST, "Use https:// for this address.\n");
        let plain = if self.tls.is_some() { open.fallback(use_https) } else { all.clone() };
        self.accept(Routes { plain, encrypted: all }).await;
    }

    async fn accept(self, routes: Routes) {
        tracing::info!("listening on {}", self.address);
        let serve = |stream| connection(stream, self.tls.clone(), routes.clone());
        self.accept_up_to(MAX_CONNECTIONS, serve).await;
    }

    async fn accept_up_to<F>(&self, most: usize, serve: impl Fn(TcpStream) -> F)
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            match self.listener.accept().await {
                Ok((stream, _)) if connections.len() < most => {
                    connections.spawn(serve(stream));
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

#[derive(Clone)]
struct Routes {
    plain: Router,
    encrypted: Router,
}

async fn connection(
    stream: TcpStream,
    tls: Option<tls::Tls>,
    routes: Routes,
) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    timeout(SLOW_CLIENT, stream.peek(&mut first)).await??;
    match tls.filter(|_| first == [TLS_HANDSHAKE_BYTE]) {
        Some(tls) => http(timeout(SLOW_CLIENT, tls.accept(stream)).await??, routes.encrypted).await,
        None => http(stream, routes.plain).await,
    }
}

async fn http(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> Result<(), BoxError> {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(SLOW_CLIENT);
    Ok(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await?)
}
