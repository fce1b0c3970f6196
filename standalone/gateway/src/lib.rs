//! The hub's one port for clusters that cannot reach its API server. Every replica serves it.
//!
//! `door` finds out which cluster a caller is the agent of. `service` then answers OCM's gRPC
//! service: each `subscription` streams that cluster's works until its `revocation`, and `report`
//! writes what the agent says of them. Both reach works only through `works`. `relay` passes the
//! agent's other requests on to the API server, under the agent's own token. `signal` tells all
//! agents at once that the switch has gone off.
//!
//! The routes may be served on any threads. They read the cache of works, and never write to it.

mod door;
mod fleet;
mod relay;
mod report;
mod revocation;
mod service;
mod signal;
mod subscription;
mod works;

use std::{convert::Infallible, sync::Arc};

use axum::{Router, routing::post};
use tokio::{sync::Semaphore, task::JoinSet};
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
    _signaller: JoinSet<Infallible>,
}

/// The gateway's routes, for [`Server::serve_exposed`](towline_runtime::Server::serve_exposed).
/// `works` must cover every cluster. Agents are told at once when the switch in the hub's
/// `namespace` goes off.
pub async fn routes(
    hub: &Client,
    works: &Cache<ManifestWork>,
    namespace: &str,
) -> Result<Router, ConfigError> {
    // Agents have limits of their own, and must not use up those of the hub's controllers.
    let hub = hub.apart().await?;
    let works = Works::new(works.clone(), Api::new(&hub));
    let api = hub.without_credentials(FIELD_MANAGER).await?;
    let fleet = Arc::new(Fleet::default());
    let listener = Arc::clone(&fleet);
    works.cache.subscribe_to_changes(move |old, new| listener.announce(old, new));
    let signaller = JoinSet::from_iter([signal::follow(hub, namespace.into(), Arc::clone(&fleet))]);
    let (door, unanswered) = (Door::new(api.clone()), Semaphore::new(relay::UNANSWERED_AT_ONCE));
    Ok(Router::new()
        .route(PUBLISH, post(service::publish))
        .route(SUBSCRIBE, post(service::subscribe))
        .fallback(relay::relay)
        .with_state(Arc::new(Gateway {
            works,
            door,
            fleet,
            api,
            unanswered,
            _signaller: signaller,
        })))
}
