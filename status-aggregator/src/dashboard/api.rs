//! The JSON API.

use axum::{
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, HeaderName, StatusCode, Uri, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use serde::Serialize;
use serde_json::json;
use towline_schema::{meta::ObjectKey, question::Tree, subject::Kind};

use super::{
    Dashboard, View,
    question::Answer,
    request::{Query, Refusal},
};
use crate::{HeldDeletion, Overview, Timeline, history::Topic, rollout::Chart};

const DEFAULT_EVENTS: u16 = 100;
const JSON: [(HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    /// Null until it has been read.
    switch: Option<&'static str>,
    #[serde(flatten)]
    overview: Overview,
    held_deletions: Vec<HeldDeletion>,
    warnings: Vec<String>,
}

pub(super) async fn status(State(hub): State<Dashboard>, uri: Uri, headers: HeaderMap) -> Response {
    let status = async {
        let query = Query::of(&uri)?;
        hub.admit(&headers, query.get("namespace")).await?;
        let View { standings, held } = hub.view(query.get("namespace"));
        Ok(Status {
            switch: hub.0.switch.get().map(|state| state.name()),
            overview: standings.into_iter().collect(),
            held_deletions: held,
            warnings: hub.warnings(),
        })
    };
    respond(status.await)
}

pub(super) async fn rollouts(
    State(hub): State<Dashboard>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    #[derive(Serialize)]
    struct Rollouts {
        rollouts: Vec<Chart>,
        warnings: Vec<String>,
    }
    let rollouts = async {
        let (query, board) = (Query::of(&uri)?, &hub.0.board);
        hub.admit(&headers, query.get("namespace")).await?;
        let mut sets = board.rolling_sets(query.get("namespace"));
        sets.retain(|set| query.get("name").is_none_or(|name| name == set.key.name));
        let rollouts = sets.iter().map(|set| board.chart(set)).collect();
        Ok(Rollouts { rollouts, warnings: hub.warnings() })
    };
    respond(rollouts.await)
}

pub(super) async fn history(
    State(hub): State<Dashboard>,
    Path((namespace, name)): Path<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let timeline = async {
        let query = Query::of(&uri)?;
        let topic = match query.get("only") {
            None => Topic::Everything,
            Some("rollouts") => Topic::Rollouts,
            Some("application") => Topic::Only(Kind::Application),
            Some("set") => Topic::Only(Kind::ApplicationSet),
            Some(_) => {
                let why = "`only` must be `rollouts`, `application` or `set`.";
                return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
            }
        };
        let limit = query.number("limit")?.unwrap_or(DEFAULT_EVENTS);
        if !(1..=Timeline::MAX_EVENTS).contains(&limit) {
            let why = format!("`limit` must be from 1 to {}.", Timeline::MAX_EVENTS);
            return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
        }
        hub.admit(&headers, Some(&namespace)).await?;
        let key = ObjectKey::new(&namespace, &name);
        let timeline = hub.0.history.timeline(&key, topic, limit).await;
        timeline.map_err(|why| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why))
    };
    respond(timeline.await)
}

pub(super) async fn answer(State(hub): State<Dashboard>, request: Parts) -> Response {
    #[derive(Serialize)]
    struct Trees {
        trees: Vec<Tree>,
    }
    match hub.ask(request).await {
        Ok(Answer::Trees(trees)) => respond(Ok(Trees { trees })),
        Ok(Answer::Diff(diff)) => respond(Ok(diff)),
        Ok(Answer::Logs(entries)) => {
            let lines = entries.map(|entry| {
                let json = match entry {
                    Ok(entry) => serde_json::to_string(&entry),
                    Err(refusal) => Ok(error(&refusal.into())),
                };
                json.map(|json| json + "\n")
            });
            let kind = [(header::CONTENT_TYPE, "application/x-ndjson")];
            (kind, Body::from_stream(lines)).into_response()
        }
        Err(refusal) => refuse(&refusal),
    }
}

fn respond(answer: Result<impl Serialize, Refusal>) -> Response {
    match answer.map(|body| serde_json::to_string(&body)) {
        Ok(Ok(body)) => (JSON, body).into_response(),
        Ok(Err(_)) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        Err(refusal) => refuse(&refusal),
    }
}

pub(super) fn refuse(refusal: &Refusal) -> Response {
    (refusal.status, refusal.headers(), JSON, error(refusal)).into_response()
}

fn error(refusal: &Refusal) -> String {
    json!({"error": refusal.message}).to_string()
}
