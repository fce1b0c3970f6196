//! The logs of simulated Pods. The API server fetches a log from its Pod's node, so there is one.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, RawQuery};
use axum::routing::get;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;
use towline_runtime::Server;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::{Client, Error};

/// A Pod has a log only if its `spec.nodeName` is this. Nothing schedules the others, as a Pod on a
/// node would make the end of its namespace wait out a grace period.
pub const NODE: &str = "stand-in";

const FIRST_LINES: usize = 3;
const PACE: Duration = Duration::from_millis(300);

/// Registers the node, and returns the future that serves its logs.
pub(super) async fn register(client: &Client) -> Result<impl Future<Output = ()> + use<>, Error> {
    let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into()).await;
    let server = server.and_then(Server::with_self_signed_tls).map_err(Error::Logs)?;
    // The taint keeps DaemonSets without Pods.
    let spec = json!({"taints": [{"key": NODE, "effect": "NoSchedule"}]});
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}, "spec": spec});
    let status = json!({"status": {
        "addresses": [{"type": "InternalIP", "address": Ipv4Addr::LOCALHOST}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": server.address().port()}},
    }});
    client.apply(&node).await?.patch_status(&status).await?;
    let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(log));
    // The server would log its address in the middle of the demo's narration.
    Ok(server.serve(routes).with_subscriber(NoSubscriber::new()))
}

async fn log(
    Path((_, pod, container)): Path<(String, String, String)>,
    RawQuery(query): RawQuery,
) -> Body {
    let query = query.unwrap_or_default();
    let option = |name| query.split('&').find_map(|pair| pair.strip_prefix(name));
    let run = if option("previous=") == Some("true") { "previous" } else { "current" };
    let tail = option("tailLines=").and_then(|count| count.parse().ok()).unwrap_or(FIRST_LINES);
    let last = if option("follow=") == Some("true") { usize::MAX } else { FIRST_LINES };
    let lines = stream::iter(FIRST_LINES.saturating_sub(tail)..last).then(move |index| {
        let line =
            format!("simulated: line {} of the {run} run of {container} in {pod}\n", index + 1);
        async move {
            if index >= FIRST_LINES {
                sleep(PACE).await;
            }
            Ok::<_, Infallible>(line)
        }
    });
    Body::from_stream(lines)
}
