//! A server on loopback that takes a hub's notifications.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{net::TcpListener, task::JoinHandle};

use super::{Launch, RUNTIME, Value, eventually};

const SECRET_PATH: &str = "/services/hunter2";

pub(crate) struct Hook {
    url: String,
    state: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

struct State {
    status: Option<u16>,
    requests: usize,
    accepted: Vec<Value>,
}

impl Hook {
    pub(crate) fn start() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}{SECRET_PATH}", listener.local_addr().unwrap());
        let state =
            Arc::new(Mutex::new(State { status: Some(200), requests: 0, accepted: vec![] }));
        let shared = Arc::clone(&state);
        let server = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = Arc::clone(&shared);
                let service = service_fn(move |request| respond(request, Arc::clone(&state)));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, state, server }
    }

    pub(crate) fn notified_by(&self, hub: Launch) -> Launch {
        hub.env("TOWLINE_NOTIFY_URL", &self.url).flag("--notify-group-wait", "200ms")
    }

    /// With `None`, requests hang.
    pub(crate) fn answer_with(&self, status: Option<u16>) {
        self.state.lock().status = status;
    }

    pub(crate) fn requests(&self) -> usize {
        self.state.lock().requests
    }

    /// Those that it has accepted.
    pub(crate) fn messages(&self) -> Vec<Value> {
        self.state.lock().accepted.clone()
    }

    /// Every event so far, as its kind and name.
    pub(crate) fn events(&self) -> Vec<String> {
        let messages = self.messages();
        let events = messages.iter().flat_map(|message| message["events"].as_array().unwrap());
        events.map(|it| format!("{} {}", it["kind"], it["name"]).replace('"', "")).collect()
    }

    #[track_caller]
    pub(crate) fn wait_for_events(&self, expected: &[&str]) {
        eventually(&format!("the webhook has {expected:?}"), || match self.events() {
            events if events == expected => Ok(()),
            events => Err(events),
        });
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn respond(
    request: http::Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<http::Response<Empty<Bytes>>, Infallible> {
    let is_proper =
        request.uri() == SECRET_PATH && request.headers()["content-type"] == "application/json";
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let status = {
        let mut state = state.lock();
        state.requests += 1;
        if is_proper && state.status == Some(200) {
            state.accepted.push(serde_json::from_slice(&body).unwrap());
        }
        state.status
    };
    let Some(status) = status else { return std::future::pending().await };
    Ok(http::Response::builder().status(status).body(Empty::new()).unwrap())
}
