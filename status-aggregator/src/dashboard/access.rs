//! Who may see a namespace: whoever the hub's API server would let list its Applications.

use std::{collections::HashMap, fmt::Display, net::SocketAddr, time::Duration};

use axum::http::{HeaderMap, StatusCode, header, uri::Authority};
use k8s_openapi::api::authentication::v1::{TokenReview, UserInfo};
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};
use towline_questions::Askers;
use towline_runtime::{Api, Client, is_loopback};
use towline_schema::{argo::Application, meta::ObjectKey};

use super::request::Refusal;
use crate::desk::{Caller, Right, Rights};

/// How long a decision is reused, and so how long a revoked token or role still works.
const DECISION_LIFE: Duration = Duration::from_secs(30);
const MAX_DECISIONS: usize = 1024;
/// Anyone can cause a review, so they must not be able to flood the API server.
const MAX_REVIEWS: usize = 8;
const MAX_TOKEN_BYTES: usize = 16 * 1024;

/// What a reader must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Nothing, as only this machine can connect.
    Local,
    /// A bearer token of the hub's API server.
    Token,
}

impl Access {
    /// A hub whose dashboard is open to its machine also takes a command's word for who asks.
    pub fn askers(self) -> Askers {
        if self == Self::Local { Askers::Trusted } else { Askers::Verified }
    }

    /// The least that is safe on an address. The peer's own would not tell: a sidecar proxy
    /// brings everyone in from loopback.
    pub fn for_listener(address: SocketAddr) -> Self {
        if address.ip().is_loopback() { Self::Local } else { Self::Token }
    }
}

/// A token's digest, and a namespace.
type Grant = ([u8; 32], Option<String>);

pub(super) struct Guard {
    access: Access,
    client: Client,
    reviews: Semaphore,
    /// Only what was granted, so that a new role works at once.
    granted: Mutex<HashMap<Grant, Instant>>,
}

impl Guard {
    pub(super) fn new(client: &Client, access: Access) -> Self {
        // A review stores nothing, so a standby may send one.
        let client = client.unrestrained();
        Self { access, client, reviews: Semaphore::new(MAX_REVIEWS), granted: Mutex::default() }
    }

    pub(super) async fn check(
        &self,
        headers: &HeaderMap,
        namespace: Option<&str>,
    ) -> Result<(), Refusal> {
        let Some(token) = self.token(headers)? else { return Ok(()) };
        let grant = (Sha256::digest(token).into(), namespace.map(str::to_owned));
        if self.granted.lock().get(&grant).is_some_and(|at| at.elapsed() < DECISION_LIFE) {
            return Ok(());
        }
        let _turn = self.turn()?;
        self.authorize(&self.authenticate(token).await?, namespace).await?;
        let mut granted = self.granted.lock();
        granted.retain(|_, at| at.elapsed() < DECISION_LIFE);
        if granted.len() < MAX_DECISIONS {
            granted.insert(grant, Instant::now());
        }
        Ok(())
    }

    /// Who asks a question. The desk knows which rights that takes.
    pub(super) async fn identify(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        let Some(token) = self.token(headers)? else { return Ok(Caller::Local) };
        let _turn = self.turn()?;
        self.authenticate(token).await.map(Caller::User)
    }

    /// The request's token, or `None` if it needs none.
    fn token<'a>(&self, headers: &'a HeaderMap) -> Result<Option<&'a str>, Refusal> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        if self.access == Access::Local {
            // A site can point its own name at 127.0.0.1, and then read us from a browser here.
            let why = "Without tokens the hub answers only to localhost. Use that name, or start \
                       it with --require-token.";
            let is_local = text(header::HOST).is_some_and(is_this_machine);
            return is_local
                .then_some(None)
                .ok_or_else(|| Refusal::new(StatusCode::MISDIRECTED_REQUEST, why));
        }
        text(header::AUTHORIZATION).and_then(bearer_token).map(Some).ok_or_else(|| {
            let why = "A bearer token of the hub's API server is needed, such as `kubectl create \
                       token` prints.";
            Refusal::new(StatusCode::UNAUTHORIZED, why)
        })
    }

    fn turn(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        let why = "Too many tokens are being checked. Try again.";
        self.reviews.try_acquire().map_err(|_| Refusal::new(StatusCode::TOO_MANY_REQUESTS, why))
    }

    async fn authenticate(&self, token: &str) -> Result<UserInfo, Refusal> {
        let (api, review) =
            (Api::<TokenReview>::new(&self.client), json!({"spec": {"token": token}}));
        let answer = api.create(&ObjectKey::cluster_scoped(""), &review).await;
        let status = answer.map_err(|error| unchecked(&error))?.status.unwrap_or_default();
        status.user.filter(|_| status.authenticated == Some(true)).ok_or_else(|| {
            let why = "The hub's API server does not accept this token. It may have expired.";
            Refusal::new(StatusCode::UNAUTHORIZED, why)
        })
    }

    async fn authorize(&self, user: &UserInfo, namespace: Option<&str>) -> Result<(), Refusal> {
        if self.may_list(user, namespace).await? {
            return Ok(());
        }
        let name = user.username.as_deref().unwrap_or_default();
        if let Some(it) = namespace {
            let why =
                format!("{name} may not list Applications in {it}. A role there can allow it.");
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        let why = format!("{name} may not list Applications in all namespaces. Name one.");
        let mut refusal = Refusal::new(StatusCode::FORBIDDEN, why);
        let account = name.strip_prefix("system:serviceaccount:").and_then(|it| it.split_once(':'));
        if let Some((home, _)) = account
            && self.may_list(user, Some(home)).await?
        {
            refusal.home = Some(home.to_owned());
        }
        Err(refusal)
    }

    async fn may_list(&self, user: &UserInfo, namespace: Option<&str>) -> Result<bool, Refusal> {
        let right = Right::to::<Application>("list", namespace.unwrap_or_default());
        let caller = Caller::User(user.clone());
        Rights::new(&self.client).allow(&caller, right).await.map_err(|error| unchecked(&error))
    }
}

/// The cause goes to the log only, as the caller is not yet known.
fn unchecked(error: &impl Display) -> Refusal {
    tracing::warn!("a reader of the dashboard was refused: {error}");
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "The hub cannot check tokens. Its log says why.")
}

fn bearer_token(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    let token = token.trim();
    (scheme.eq_ignore_ascii_case("bearer") && (1..=MAX_TOKEN_BYTES).contains(&token.len()))
        .then_some(token)
}

fn is_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_but_loopback_needs_a_token() {
        let cases = [
            ("127.0.0.1:80", Access::Local),
            ("[::1]:80", Access::Local),
            ("0.0.0.0:80", Access::Token),
            ("[::]:80", Access::Token),
            ("192.0.2.1:80", Access::Token),
        ];
        for (address, expected) in cases {
            assert_eq!(Access::for_listener(address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn only_this_machines_names_are_local() {
        for host in ["localhost", "LocalHost:8080", "127.0.0.1:1", "[::1]:8080"] {
            assert!(is_this_machine(host), "{host}");
        }
        for host in ["", "localhost.example", "127.0.0.1.example:80", "192.0.2.1"] {
            assert!(!is_this_machine(host), "{host}");
        }
    }

    #[test]
    fn a_token_is_read_as_it_is_pasted() {
        let huge = format!("Bearer {}", "a".repeat(MAX_TOKEN_BYTES + 1));
        let cases =
            [("bearer  a.b ", Some("a.b")), ("Bearer ", None), ("Basic a", None), (&huge, None)];
        for (header, expected) in cases {
            assert_eq!(bearer_token(header), expected);
        }
    }
}
