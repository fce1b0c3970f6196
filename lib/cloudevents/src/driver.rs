//! One connection to a source. When it breaks, `source` makes another.

mod grpc;
mod mqtt;

use std::{sync::Arc, time::Duration};

use futures::stream::BoxStream;
use http::StatusCode;
use kube::client::ConfigExt;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tower::BoxError;
use towline_runtime::root_cause;

use crate::{Driver, config::Config, event::Event};

/// It leaves time for a resync within the deadline of the request that waits for both.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Why a source has not done what was asked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Unreachable(String),
    /// With the status that an API server would have given.
    #[error("{1}")]
    Refused(StatusCode, String),
}

impl Fault {
    fn of(error: impl Into<BoxError>) -> Self {
        Self::Unreachable(root_cause(&*error.into()))
    }
}

pub(crate) type Events = BoxStream<'static, Result<Event, Fault>>;

/// The sending half of a connection. It works for as long as its [`Events`] are read.
pub(crate) enum Publisher {
    Grpc(grpc::Publisher),
    Mqtt(mqtt::Publisher),
}

impl Publisher {
    /// Returns once the server or the broker has taken the event. Towline's gateway tells the
    /// work's new resource version, if it has written one.
    pub(crate) async fn publish(&self, event: Event) -> Result<Option<u64>, Fault> {
        match self {
            Self::Grpc(publisher) => publisher.publish(event).await,
            Self::Mqtt(publisher) => publisher.publish(event).await.map(|()| None),
        }
    }

    /// The subscription's ID, if the server is towline's gateway.
    pub(crate) fn towline_subscription(&self) -> Option<&str> {
        match self {
            Self::Grpc(publisher) => publisher.towline_subscription.as_deref(),
            Self::Mqtt(_) => None,
        }
    }
}

/// Connects, and subscribes to the events of `cluster`.
pub(crate) async fn subscribe(
    driver: Driver,
    config: &Config,
    cluster: &str,
    client_id: &str,
) -> Result<(Publisher, Events), Fault> {
    let attempt = async {
        match driver {
            Driver::Grpc => grpc::subscribe(config, cluster).await,
            Driver::Mqtt => mqtt::subscribe(config, cluster, client_id).await,
        }
    };
    let limit = config.settings.dial_timeout.unwrap_or(CONNECT_TIMEOUT).min(CONNECT_TIMEOUT);
    let too_slow = |_| Fault::Unreachable(format!("no subscription after {limit:?}"));
    timeout(limit, attempt).await.map_err(too_slow)?
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// `protocol` is what the TLS handshake asks for.
async fn open(server: &kube::Config, protocol: Option<&str>) -> Result<Box<dyn Socket>, Fault> {
    let stream = towline_runtime::dial(server).await.map_err(Fault::of)?;
    if server.cluster_url.scheme_str() != Some("https") {
        return Ok(Box::new(stream));
    }
    let mut tls = server.rustls_client_config().map_err(Fault::of)?;
    tls.alpn_protocols = protocol.into_iter().map(Into::into).collect();
    let host = server.tls_server_name.as_deref().or(server.cluster_url.host()).unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(Fault::of)?;
    let stream = TlsConnector::from(Arc::new(tls)).connect(name, stream).await;
    Ok(Box::new(stream.map_err(Fault::of)?))
}
