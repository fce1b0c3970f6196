//! A port that a whole fleet connects to, and that strangers may reach too.

use std::{future::pending, sync::Arc, time::Duration};

use axum::{Router, middleware::map_response, response::Response};
use hyper::server::conn::{http1, http2};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpStream, sync::Notify, time::timeout};
use tower::BoxError;

use super::{SLOW_CLIENT, Server, tls::Tls};

const MAX_CONNECTIONS: usize = 32_768;
const MAX_STREAMS: u32 = 128;
/// How long a connection may last before one of its requests has been authenticated.
const STRANGER: Duration = Duration::from_secs(30);
/// As at an API server. Clients give up an idle connection sooner, and so never meet its close.
const IDLE: Duration = Duration::from_secs(90);
/// A peer that has gone without a word is noticed after twice this time.
const PING: Duration = Duration::from_secs(20);

/// Among a response's extensions, it says that the caller is known, and may stay connected.
#[derive(Clone, Copy)]
pub struct Authenticated;

impl Server {
    /// Serves `routes` over HTTP/2 and HTTP/1.1, and only with TLS, until the future is dropped.
    /// A connection is closed soon unless one of its responses is [`Authenticated`].
    pub async fn serve_exposed(self, routes: Router) {
        if let Some(tls) = self.tls.clone().map(Tls::offering_http2) {
            let serve = |stream| connection(stream, tls.clone(), routes.clone());
            self.accept_up_to(MAX_CONNECTIONS, serve).await;
        }
    }
}

async fn connection(stream: TcpStream, tls: Tls, routes: Router) -> Result<(), BoxError> {
    stream.set_nodelay(true)?;
    let stream = timeout(SLOW_CLIENT, tls.accept(stream)).await??;
    let known = Arc::new(Notify::new());
    let witness = Arc::clone(&known);
    let routes = routes.layer(map_response(move |response: Response| {
        if response.extensions().get::<Authenticated>().is_some() {
            witness.notify_one();
        }
        std::future::ready(response)
    }));
    let serve = async {
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let (stream, service) = (TokioIo::new(stream), TowerToHyperService::new(routes));
        if is_http2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.timer(TokioTimer::new()).max_concurrent_streams(MAX_STREAMS);
            builder.keep_alive_interval(PING).keep_alive_timeout(PING);
            return Ok(builder.serve_connection(stream, service).await?);
        }
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE);
        Ok(builder.serve_connection(stream, service).await?)
    };
    let expel = async {
        timeout(STRANGER, known.notified()).await?;
        pending().await
    };
    tokio::select! {
        outcome = serve => outcome,
        outcome = expel => outcome,
    }
}
