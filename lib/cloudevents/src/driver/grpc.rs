//! Events over gRPC: one stream down, and one call for each event that goes up.

use std::time::Duration;

use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode, uri::PathAndQuery};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use serde_json::Value;
use tokio::time::timeout;
use tonic::{Code, Status, Streaming, body::Body, client::Grpc, metadata::MetadataValue};
use tonic_prost::ProstCodec;
use tower::{BoxError, ServiceBuilder, util::BoxCloneSyncService};
use towline_runtime::root_cause;
use towline_schema::text::{MAX_MESSAGE_BYTES as MAX_TEXT_BYTES, clip};

use super::{Events, Fault, open};
use crate::{
    codec::DATA_TYPE,
    config::Config,
    event::{
        Event, MAX_MESSAGE_BYTES, PUBLISH, PublishRequest, SUBSCRIBE, SUBSCRIPTION_HEADER,
        SubscriptionRequest, TOWLINE_HEADER, WRITTEN_HEADER,
    },
};

const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// Towline's gateway sends a heartbeat every ten seconds, unless it is waiting for its store.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);

type Channel = BoxCloneSyncService<Request<Body>, Response<Incoming>, Status>;

pub(crate) struct Publisher {
    grpc: Grpc<Channel>,
    pub(super) towline_subscription: Option<String>,
}

pub(super) async fn subscribe(
    config: &Config,
    cluster: &str,
) -> Result<(super::Publisher, Events), Fault> {
    let (socket, pings) =
        (open(&config.server, Some("h2")).await?, &config.settings.keep_alive_config);
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new());
    builder.keep_alive_interval(pings.enable.then(|| pings.time.unwrap_or(PING_INTERVAL)));
    builder.keep_alive_timeout(pings.timeout.unwrap_or(PING_TIMEOUT));
    let (sender, connection) = builder.handshake(TokioIo::new(socket)).await.map_err(Fault::of)?;
    // It ends with the last call, and its error is told to each of those.
    tokio::spawn(connection);

    let origin = config.server.cluster_url.clone();
    let mut grpc = Grpc::with_origin(channel(sender, &config.server)?, origin)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let request = SubscriptionRequest { cluster_name: cluster.into(), data_type: DATA_TYPE.into() };
    let mut request = tonic::Request::new(request);
    let version = MetadataValue::from_static(env!("CARGO_PKG_VERSION"));
    request.metadata_mut().insert(TOWLINE_HEADER, version);
    grpc.ready().await?;
    let path = PathAndQuery::from_static(SUBSCRIBE);
    let answer = grpc.server_streaming(request, path, ProstCodec::default()).await?;

    let header = |name| Some(answer.metadata().get(name)?.to_str().ok()?.to_owned());
    let towline_subscription = header(TOWLINE_HEADER).and(header(SUBSCRIPTION_HEADER));
    let usual = towline_subscription.as_ref().map(|_| LONGEST_SILENCE);
    let events = events(answer.into_inner(), config.settings.server_healthiness_timeout.or(usual));
    Ok((super::Publisher::Grpc(Publisher { grpc, towline_subscription }), events))
}

fn channel(sender: http2::SendRequest<Body>, server: &kube::Config) -> Result<Channel, Fault> {
    let service = ServiceBuilder::new()
        .map_err(|error: BoxError| Status::unavailable(root_cause(&*error)))
        .option_layer(server.auth_layer().map_err(Fault::of)?)
        .map_err(BoxError::from)
        .service_fn(move |request| sender.clone().send_request(request));
    Ok(Channel::new(service))
}

fn events(stream: Streaming<Event>, longest_silence: Option<Duration>) -> Events {
    let limit = longest_silence.unwrap_or(Duration::MAX);
    let next = move |mut stream: Streaming<Event>| async move {
        let silent = |_| Fault::Unreachable(format!("the server has been silent for {limit:?}"));
        let event = timeout(limit, stream.message()).await.map_err(silent)??;
        Ok(event.map(|event| (event, stream)))
    };
    stream::try_unfold(stream, next).boxed()
}

impl Publisher {
    pub(super) async fn publish(&self, event: Event) -> Result<Option<u64>, Fault> {
        let (mut grpc, path) = (self.grpc.clone(), PathAndQuery::from_static(PUBLISH));
        let request = tonic::Request::new(PublishRequest { event: Some(event) });
        grpc.ready().await?;
        let answer = grpc.unary(request, path, ProstCodec::<_, ()>::default()).await?;
        Ok(answer.metadata().get(WRITTEN_HEADER).and_then(|it| it.to_str().ok()?.parse().ok()))
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let message = clip(status.message(), MAX_TEXT_BYTES);
        let code = match status.code() {
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Aborted => StatusCode::CONFLICT,
            Code::OutOfRange => StatusCode::PAYLOAD_TOO_LARGE,
            Code::InvalidArgument => StatusCode::UNPROCESSABLE_ENTITY,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::FailedPrecondition => {
                return passed_on(status.message()).unwrap_or(Self::Unreachable(message));
            }
            Code::Unimplemented => {
                return Self::Unreachable("it serves no works over gRPC; check the port".into());
            }
            _ => return Self::Unreachable(message),
        };
        Self::Refused(code, message)
    }
}

/// OCM's gateway passes on its API server's refusal as JSON.
fn passed_on(message: &str) -> Option<Fault> {
    let status = &serde_json::from_str::<Value>(message).ok()?["ErrStatus"];
    let code = StatusCode::from_u16(status["code"].as_u64()?.try_into().ok()?).ok()?;
    let message = clip(status["message"].as_str()?, MAX_TEXT_BYTES);
    code.is_client_error().then_some(Fault::Refused(code, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_race_behind_ocms_gateway_is_a_conflict() {
        let fault = |message: &str| Fault::from(Status::failed_precondition(message));
        let conflict = fault(r#"{"ErrStatus":{"message":"modified","code":409}}"#);
        assert_eq!(conflict, Fault::Refused(StatusCode::CONFLICT, "modified".into()));
        for other in ["{}", r#"{"ErrStatus":{"message":"","code":200}}"#] {
            assert_eq!(fault(other), Fault::Unreachable(other.into()));
        }
    }
}
