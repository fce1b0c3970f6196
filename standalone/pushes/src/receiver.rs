//! Answering a forge's requests. Anyone may send one, so each is held to limits before it is trusted.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::State,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::{sync::Semaphore, time::timeout};
use towline_runtime::{Cache, Client, SecretSource, Shutdown, metrics::register, off_thread};
use towline_schema::argo::{Application, ApplicationSet};

use crate::{
    push::{Malformed, Push},
    refresh::{Inbox, Refresher},
    signature::is_signed,
};

/// The path of Argo CD's own, so that a forge's settings can stay.
const PATH: &str = "/api/webhook";
const MAX_BODY_MIB: usize = 4;
const MAX_AT_ONCE: usize = 8;
/// How long a request may wait for its turn, and then take to send its body.
const PATIENCE: Duration = Duration::from_secs(5);

static REQUESTS: LazyLock<Family<[(&str, u16); 1], Counter>> = LazyLock::new(|| {
    register("push_requests", "Requests to the push webhook, by status", Family::default())
});

/// Takes pushes, and refreshes what reads them. Clones share it.
#[derive(Clone)]
pub struct Receiver(Arc<Shared>);

struct Shared {
    secrets: SecretSource,
    turns: Semaphore,
    inbox: Inbox,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("too many pushes are arriving; the next poll will find this one")]
    Busy,
    #[error("the body did not arrive within {PATIENCE:?}")]
    Slow,
    #[error("the body is cut short, or has more than {MAX_BODY_MIB} MiB")]
    TooLarge,
    #[error("the hub cannot read its secret; its log says why")]
    NoSecret,
    #[error("the signature is missing or wrong; give the webhook the hub's push secret")]
    Unsigned,
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl Receiver {
    /// `secrets` has one on each line, and a request may be signed with any.
    pub fn new(secrets: SecretSource) -> Self {
        let turns = Semaphore::new(MAX_AT_ONCE);
        Self(Arc::new(Shared { secrets, turns, inbox: Inbox::default() }))
    }

    /// `POST /api/webhook`.
    pub fn routes(&self) -> Router {
        Router::new().route(PATH, post(answer)).with_state(self.clone())
    }

    /// Acts on the pushes until shutdown. A standby runs it too, as a forge may reach any replica.
    pub async fn run(
        &self,
        client: &Client,
        applications: &Cache<Application>,
        sets: &Cache<ApplicationSet>,
        shutdown: &Shutdown,
    ) {
        Refresher { client: client.clone(), applications, sets }.run(&self.0.inbox, shutdown).await;
    }

    /// Whether the request was a push, and not another event.
    async fn take(&self, headers: HeaderMap, body: Body) -> Result<bool, Refusal> {
        let _turn = timeout(PATIENCE, self.0.turns.acquire()).await.map_err(|_| Refusal::Busy)?;
        let body = timeout(PATIENCE, to_bytes(body, MAX_BODY_MIB << 20)).await;
        let body = body.map_err(|_| Refusal::Slow)?.map_err(|_| Refusal::TooLarge)?;
        let secrets = self.0.secrets.read().await.map_err(|error| {
            tracing::warn!("refusing a push: {error}");
            Refusal::NoSecret
        })?;
        let read = move || {
            if !is_signed(&headers, &body, &secrets, Timestamp::now()) {
                return Err(Refusal::Unsigned);
            }
            Ok(Push::read(&headers, &body)?)
        };
        let Some(push) = off_thread(read).await? else { return Ok(false) };
        if self.0.inbox.offer(push) { Ok(true) } else { Err(Refusal::Busy) }
    }
}

async fn answer(
    State(receiver): State<Receiver>,
    headers: HeaderMap,
    body: Body,
) -> (StatusCode, String) {
    let (status, words) = match receiver.take(headers, body).await {
        Ok(true) => (StatusCode::ACCEPTED, "what reads this ref will be refreshed".into()),
        Ok(false) => (StatusCode::OK, "this event is no push, and is passed over".into()),
        Err(refusal) => (refusal.status(), refusal.to_string()),
    };
    REQUESTS.get_or_create(&[("code", status.as_u16())]).inc();
    (status, words + "\n")
}

impl Refusal {
    fn status(&self) -> StatusCode {
        match self {
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::NoSecret => StatusCode::SERVICE_UNAVAILABLE,
            Self::Unsigned => StatusCode::UNAUTHORIZED,
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
        }
    }
}
