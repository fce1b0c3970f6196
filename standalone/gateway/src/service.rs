//! The two methods of the gRPC service. No message is read before its sender is known.

use std::{future::ready, sync::Arc};

use axum::{
    body::Body,
    extract::{Request, State},
    response::Response,
};
use tonic::{Status, metadata::MetadataValue, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;
use towline_cloudevents::{
    codec::{DATA_TYPE, Resync, ToSource},
    event::{
        MAX_MESSAGE_BYTES, PublishRequest, SUBSCRIPTION_HEADER, SubscriptionRequest,
        TOWLINE_HEADER, WRITTEN_HEADER, random_id,
    },
};
use towline_runtime::Authenticated;

use crate::{
    Gateway,
    door::{Agent, Right},
    fleet::{Item, version},
    report, subscription,
};

/// The longest name of an object, which is more than any UID needs.
const MAX_NAME_BYTES: usize = 253;

impl Gateway {
    /// Who is calling, if it is an agent that is within its rate.
    pub(crate) async fn admit(&self, headers: &http::HeaderMap) -> Result<Agent, Status> {
        let agent = self.door.admit(headers).await?;
        self.fleet.cluster(&agent.cluster).calls.admit().map(|()| agent)
    }

    async fn take(
        &self,
        agent: &Agent,
        request: PublishRequest,
    ) -> Result<tonic::Response<()>, Status> {
        let event = ToSource::decode(&request.event.unwrap_or_default());
        let event = event.map_err(|error| Status::invalid_argument(error.to_string()))?;
        agent.speaks_for(event.cluster())?;
        let mut response = tonic::Response::new(());
        match event {
            ToSource::Status(report) => {
                self.door.check(agent, Right::Report).await?;
                let written = report::write(&self.works, &report).await?;
                if let Some(version) = written.as_deref().and_then(version) {
                    response.metadata_mut().insert(WRITTEN_HEADER, version.into());
                }
            }
            ToSource::Resync(request) => self.queue_resync(request)?,
        }
        Ok(response)
    }

    fn queue_resync(&self, request: Resync) -> Result<(), Status> {
        let cluster = self.fleet.cluster(&request.cluster);
        let uids = request.versions.iter().map(|(uid, _)| uid);
        if uids.chain(&request.only).any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Status::invalid_argument("a name in the resync is too long"));
        }
        // One work, and the UID that marks the end of the answer.
        let is_small = request.only.is_some() && request.versions.len() <= 2;
        let seat = if is_small {
            None
        } else {
            cluster.resyncs.admit()?;
            Some(cluster.waiting_resyncs.take()?)
        };
        let subscription = request.subscription.clone();
        let item = Item::Resync(Arc::new((request, seat)));
        cluster.push(&item, subscription.as_deref()).then_some(()).ok_or_else(|| {
            Status::failed_precondition(
                "the agent has no subscription at this replica of the hub; a load balancer must \
                 pass whole connections through",
            )
        })
    }
}

pub(crate) async fn publish(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let agent = match gateway.admit(request.headers()).await {
        Ok(agent) => agent,
        Err(refusal) => return refusal.into_http(),
    };
    let method = service_fn(move |request: tonic::Request<PublishRequest>| {
        let (gateway, agent) = (Arc::clone(&gateway), agent.clone());
        async move { gateway.take(&agent, request.into_inner()).await }
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    authenticated(grpc.unary(method, request).await.map(Body::new))
}

pub(crate) async fn subscribe(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let agent = match gateway.admit(request.headers()).await {
        Ok(agent) => agent,
        Err(refusal) => return refusal.into_http(),
    };
    gateway.works.wait_until_listed(&agent.cluster).await;
    let is_towline = request.headers().contains_key(TOWLINE_HEADER);
    let open = move |request: SubscriptionRequest| {
        agent.speaks_for(&request.cluster_name)?;
        if request.data_type != DATA_TYPE {
            return Err(Status::invalid_argument(format!("the hub serves only {DATA_TYPE}")));
        }
        let id = random_id();
        let events = subscription::open(Arc::clone(&gateway), agent.clone(), &id, is_towline)?;
        let mut response = tonic::Response::new(events);
        let headers = response.metadata_mut();
        headers.insert(TOWLINE_HEADER, MetadataValue::from_static(env!("CARGO_PKG_VERSION")));
        headers.insert(SUBSCRIPTION_HEADER, id.parse().map_err(|_| Status::internal("bad ID"))?);
        Ok(response)
    };
    let method = service_fn(move |request: tonic::Request<SubscriptionRequest>| {
        ready(open(request.into_inner()))
    });
    let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    authenticated(grpc.server_streaming(method, request).await.map(Body::new))
}

pub(crate) fn authenticated(mut response: Response) -> Response {
    response.extensions_mut().insert(Authenticated);
    response
}
