//! One simulated agent's own connection to the hub's port.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Uri, header, uri::PathAndQuery};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use rustls::{
    client::Resumption,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::{Status, Streaming, body::Body, client::Grpc, metadata::MetadataValue};
use tonic_prost::ProstCodec;
use tower::{service_fn, util::BoxCloneSyncService};
use towline_cloudevents::{
    codec::DATA_TYPE,
    event::{
        Event, PUBLISH, PublishRequest, SUBSCRIBE, SUBSCRIPTION_HEADER, SubscriptionRequest,
        TOWLINE_HEADER,
    },
};
use towline_runtime::root_cause;

use crate::gateway::Gateway;

/// The real agent's deadline for a request.
const DEADLINE: Duration = Duration::from_secs(30);

type Channel = BoxCloneSyncService<Request<Body>, Response<Incoming>, Status>;

/// Where the port is, and how it is recognised.
pub(super) struct Dialer {
    address: SocketAddr,
    url: String,
    tls: TlsConnector,
}

impl Dialer {
    pub(super) fn new(gateway: &Gateway) -> anyhow::Result<Self> {
        let mut server = kube::Config::new(gateway.url().parse()?);
        let authority = CertificateDer::from_pem_file(&gateway.certificate.cert_file)?;
        server.root_cert = Some(vec![authority.to_vec()]);
        let mut tls = server.rustls_client_config()?;
        tls.alpn_protocols = vec![b"h2".into()];
        // Real agents share no sessions, so the hub must make every handshake in full.
        tls.resumption = Resumption::disabled();
        Ok(Self { address: gateway.port.address(), url: gateway.url(), tls: Arc::new(tls).into() })
    }

    pub(super) async fn connect(&self, authorization: &HeaderValue) -> anyhow::Result<Link> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let socket = self.tls.connect(self.address.ip().into(), socket).await?;
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await?;
        // It ends when the link and its calls are dropped.
        tokio::spawn(connection);

        let authorization = authorization.clone();
        let channel = Channel::new(service_fn(move |mut request: Request<Body>| {
            request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
            let answer = sender.clone().send_request(request);
            async { answer.await.map_err(|error| Status::unavailable(root_cause(&error))) }
        }));
        Ok(Link { channel, origin: self.url.parse()? })
    }
}

pub(super) struct Link {
    channel: Channel,
    origin: Uri,
}

impl Link {
    /// The subscription's ID, and its events. As for towline's agent, they echo every status.
    pub(super) async fn subscribe(
        &self,
        cluster: &str,
    ) -> anyhow::Result<(String, Streaming<Event>)> {
        let mut request = tonic::Request::new(SubscriptionRequest {
            cluster_name: cluster.into(),
            data_type: DATA_TYPE.into(),
        });
        let version = MetadataValue::from_static(env!("CARGO_PKG_VERSION"));
        request.metadata_mut().insert(TOWLINE_HEADER, version);
        let (mut grpc, path) = (self.grpc().await?, PathAndQuery::from_static(SUBSCRIBE));
        let answer = grpc.server_streaming(request, path, ProstCodec::default()).await?;
        let id = answer.metadata().get(SUBSCRIPTION_HEADER).context("a subscription has no ID")?;
        Ok((id.to_str()?.into(), answer.into_inner()))
    }

    pub(super) async fn publish(&self, event: Event) -> Result<(), Status> {
        let request = tonic::Request::new(PublishRequest { event: Some(event) });
        let (mut grpc, path) = (self.grpc().await?, PathAndQuery::from_static(PUBLISH));
        let answer = timeout(DEADLINE, grpc.unary(request, path, ProstCodec::<_, ()>::default()));
        answer.await.map_err(|_| Status::deadline_exceeded("no answer to an event"))?.map(drop)
    }

    /// A request that the port passes on to the API server.
    pub(super) async fn relay(
        &self,
        method: Method,
        path: &str,
        json: Vec<u8>,
    ) -> anyhow::Result<Bytes> {
        let body = async { Ok(self.open(method, path, json).await?.collect().await?.to_bytes()) };
        timeout(DEADLINE, body).await.context("no answer to a relayed request")?
    }

    /// The same, for an answer that is read as it comes.
    pub(super) async fn open(
        &self,
        method: Method,
        path: &str,
        json: Vec<u8>,
    ) -> anyhow::Result<Incoming> {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query = Some(path.parse()?);
        let request = Request::builder().method(&method).uri(Uri::from_parts(uri)?);
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let request = request.body(Body::new(Full::<Bytes>::from(json)))?;
        let response = tower::Service::call(&mut self.channel.clone(), request).await?;
        ensure!(response.status().is_success(), "{method} {path}: {}", response.status());
        Ok(response.into_body())
    }

    async fn grpc(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::with_origin(self.channel.clone(), self.origin.clone());
        grpc.ready().await.map(|()| grpc)
    }
}
