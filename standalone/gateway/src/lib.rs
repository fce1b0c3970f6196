//! The hub's one port for clusters that cannot reach its API server. Every replica serves it.
//!
//! `door` finds out which cluster a caller is the agent of. `service` then answers OCM's gRPC
//! service: each `subscription` streams that cluster's works, and `report` writes what the agent
//! says of them. Both reach works only through `works`. `relay` passes the agent's other requests
//! on to the API server, under the agent's own token.

mod door;
mod fleet;
mod relay;
mod report;
mod service;
mod subscription;
mod works;

use std::sync::Arc;

use axum::{Router, routing::post};
use tokio::sync::Semaphore;
use towline_cloudevents::event::{PUBLISH, SUBSCRIBE};
use towline_runtime::{Api, Cache, Client, ConfigError};
use towline_schema::work::{ManifestWork, wire::FIELD_MANAGER};

use self::{door::Door, fleet::Fleet, works::Works};

struct Gateway {
    works: Works,
    door: Door,
    fleet: Arc<Fleet>,
    /// The API server, for requests that bring their own credentials.
    api: kube::Client,
    unanswered: Semaphore,
}

/// The gateway's routes, for [`Server::serve_exposed`](towline_runtime::Server::serve_exposed).
/// `works` must cover every cluster.
pub async fn routes(hub: &Client, works: &Cache<ManifestWork>) -> Result<Router, ConfigError> {
    // Agents have limits of their own, and must not use up those of the hub's controllers.
    let works = Works::new(works.clone(), Api::new(&hub.unrestrained()));
    let api = hub.without_credentials(FIELD_MANAGER).await?;
    let fleet = Arc::new(Fleet::default());
    let listener = Arc::clone(&fleet);
    works.cache.subscribe(move |old, new| listener.announce(old, new));
    let (door, unanswered) = (Door::new(api.clone()), Semaphore::new(relay::UNANSWERED_AT_ONCE));
    Ok(Router::new()
        .route(PUBLISH, post(service::publish))
        .route(SUBSCRIBE, post(service::subscribe))
        .fallback(relay::relay)
        .with_state(Arc::new(Gateway { works, door, fleet, api, unanswered })))
}
