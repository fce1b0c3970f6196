//! Passing an agent's other requests on to the API server: heartbeats, renewals and mirrors.
//!
//! They go with the agent's own token and none of the hub's, so RBAC and admission judge them as if
//! the agent had come directly. Only its cluster's namespace can be reached this way.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use http_body_util::BodyExt;
use serde_json::json;
use tokio::time::timeout;
use tonic::{Code, Status};
use towline_cloudevents::event::MAX_MESSAGE_BYTES;

use crate::{
    Gateway,
    door::{Agent, away},
    service::authenticated,
};

const DEADLINE: Duration = Duration::from_secs(30);
/// How many requests of the whole fleet may wait for the API server's first word. Each takes a
/// connection. It is more than one cluster's seats, so that none can use them up.
pub(crate) const UNANSWERED_AT_ONCE: usize = 128;

pub(crate) async fn relay(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let agent = match gateway.admit(request.headers()).await {
        Ok(agent) => agent,
        Err(status) => return refusal(&status),
    };
    let answer = timeout(DEADLINE, forward(&gateway, &agent, request)).await;
    let answer = answer.unwrap_or_else(|_| Err(away()));
    authenticated(answer.unwrap_or_else(|status| refusal(&status)))
}

async fn forward(gateway: &Gateway, agent: &Agent, request: Request) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    if !is_within(head.uri.path(), &agent.cluster) {
        let message = format!("this port leads only to the namespace {}", agent.cluster);
        return Err(Status::permission_denied(message));
    }
    let seat = gateway.fleet.cluster(&agent.cluster).relayed.take()?;
    let too_large =
        |_| Status::out_of_range(format!("a request may have {MAX_MESSAGE_BYTES} bytes"));
    let body = to_bytes(body, MAX_MESSAGE_BYTES).await.map_err(too_large)?;
    let mut request = http::Request::builder()
        .method(head.method)
        .uri(head.uri.path_and_query().map_or("", |path| path.as_str()))
        .header(header::AUTHORIZATION, &agent.authorization);
    // No other header passes, so nobody is impersonated and no connection is upgraded.
    for name in [header::ACCEPT, header::CONTENT_TYPE] {
        if let Some(value) = head.headers.get(&name) {
            request = request.header(name, value);
        }
    }
    let request = request.body(body.into()).map_err(|_| away())?;
    let turn = gateway.unanswered.acquire().await;
    let (head, body) = gateway.api.send(request).await.map_err(|_| away())?.into_parts();
    drop(turn);
    // A watch keeps its seat for as long as it lasts.
    let body = body.map_frame(move |frame| {
        let _ = &seat;
        frame
    });
    let mut response = (head.status, Body::new(body)).into_response();
    for name in [header::CONTENT_TYPE, header::RETRY_AFTER] {
        if let Some(value) = head.headers.get(&name) {
            response.headers_mut().insert(name, value.clone());
        }
    }
    Ok(response)
}

fn is_within(path: &str, cluster: &str) -> bool {
    let segments: Vec<_> = path.split('/').collect();
    let is_plain = |segment: &&str| !matches!(*segment, "" | "." | "..") && !segment.contains('%');
    let leads_there = match segments[..] {
        ["", "version"] => true,
        ["", "api", _, "namespaces", namespace, _, ..]
        | ["", "apis", _, _, "namespaces", namespace, _, ..] => namespace == cluster,
        _ => false,
    };
    leads_there && segments.iter().skip(1).all(is_plain)
}

/// In the form in which an API server refuses.
fn refusal(status: &Status) -> Response {
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::OutOfRange => StatusCode::PAYLOAD_TOO_LARGE,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let body = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure",
        "code": code.as_u16(), "message": status.message(),
    });
    (code, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clusters_namespace_is_reached() {
        let cases = [
            ("/version", true),
            ("/api/v1/namespaces/east/serviceaccounts/towline-agent/token", true),
            ("/apis/coordination.k8s.io/v1/namespaces/east/leases", true),
            ("/apis/coordination.k8s.io/v1/namespaces/west/leases", false),
            ("/apis/coordination.k8s.io/v1/leases", false),
            ("/api/v1/namespaces/east", false),
            ("/api/v1/namespaces/east/../west/secrets", false),
            ("/api/v1/namespaces/east/%2e%2e/west/secrets", false),
            ("/apis//v1/namespaces/east/leases", false),
            ("/metrics", false),
        ];
        for (path, expected) in cases {
            assert_eq!(is_within(path, "east"), expected, "{path}");
        }
    }
}
