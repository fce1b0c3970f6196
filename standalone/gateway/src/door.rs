//! Who is calling, and whether the hub's RBAC lets them.
//!
//! A token says whose it is. The door then asks the API server, with that very token, about the
//! works of that one cluster. So a single request proves the token and the right.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::Resource;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};
use tonic::Status;
use towline_schema::{cluster::AGENT_ACCOUNT, meta::is_dns_label, work::ManifestWork};

use crate::fleet::Limit;

/// How long the API server's yes is believed.
const TRUST: Duration = Duration::from_secs(30);
/// How long a token stays known after that, and is spared the limit on strangers.
const MEMORY: Duration = Duration::from_mins(10);
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_TOKEN_BYTES: usize = 8192;
/// Each takes a connection. When a fleet reconnects, thousands of handshakes with the API server
/// would cost more than the questions do.
const REVIEWS_AT_ONCE: usize = 32;

/// A caller whose token has been accepted.
#[derive(Clone)]
pub(crate) struct Agent {
    pub(crate) cluster: String,
    pub(crate) authorization: HeaderValue,
    digest: [u8; 32],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Right {
    ReadWorks,
    Report,
}

pub(crate) struct Door {
    api: kube::Client,
    granted: Mutex<Granted>,
    strangers: Limit,
    turns: Semaphore,
}

struct Granted {
    at: HashMap<([u8; 32], Right), Instant>,
    swept: Instant,
}

impl Door {
    pub(crate) fn new(api: kube::Client) -> Self {
        let granted = Mutex::new(Granted { at: HashMap::new(), swept: Instant::now() });
        let strangers = Limit::new("new tokens", 500, 1000);
        Self { api, granted, strangers, turns: Semaphore::new(REVIEWS_AT_ONCE) }
    }

    /// The agent that these headers sign in, if it may read its cluster's works.
    pub(crate) async fn admit(&self, headers: &HeaderMap) -> Result<Agent, Status> {
        let agent = headers.get(header::AUTHORIZATION).and_then(claimed).ok_or_else(|| {
            Status::unauthenticated("this port takes only the tokens of `towline cluster add`")
        })?;
        if !self.granted.lock().at.contains_key(&(agent.digest, Right::ReadWorks)) {
            self.strangers.admit()?;
        }
        self.check(&agent, Right::ReadWorks).await.map(|()| agent)
    }

    /// Goes by a recent answer, if there is one. `Unavailable` means that there was no answer.
    pub(crate) async fn check(&self, agent: &Agent, right: Right) -> Result<(), Status> {
        let granted = self.granted.lock().at.get(&(agent.digest, right)).copied();
        if granted.is_some_and(|at| at.elapsed() < TRUST) {
            return Ok(());
        }
        self.check_now(agent, right).await
    }

    /// For what could lead to a deletion. `cluster remove` counts on a revoked agent getting none.
    pub(crate) async fn check_now(&self, agent: &Agent, right: Right) -> Result<(), Status> {
        let (key, asked) = ((agent.digest, right), Instant::now());
        let answer = timeout(DEADLINE, self.review(agent, right)).await.ok().flatten();
        let answer = answer.ok_or_else(away)?;
        let mut granted = self.granted.lock();
        if granted.swept.elapsed() > MEMORY {
            granted.at.retain(|_, at| at.elapsed() < MEMORY);
            granted.swept = asked;
        }
        if answer.is_ok() {
            granted.at.insert(key, asked);
        } else {
            granted.at.remove(&key);
        }
        answer
    }

    /// `None` if the API server has not said.
    async fn review(&self, agent: &Agent, right: Right) -> Option<Result<(), Status>> {
        let (verb, subresource, words) = match right {
            Right::ReadWorks => ("list", "", "read"),
            Right::Report => ("patch", "status", "report on"),
        };
        let review = json!({"spec": {"resourceAttributes": {
            "group": ManifestWork::group(&()), "resource": ManifestWork::plural(&()),
            "subresource": subresource, "verb": verb, "namespace": agent.cluster,
        }}});
        let request = Request::post(SelfSubjectAccessReview::url_path(&(), None))
            .header(header::AUTHORIZATION, &agent.authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .body(review.to_string().into_bytes().into());
        let _turn = self.turns.acquire().await.ok()?;
        let response = self.api.send(request.ok()?).await.ok()?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Some(Err(Status::unauthenticated("the hub does not accept this token")));
        }
        let body = response.into_body().collect_bytes().await.ok()?;
        let is_allowed =
            serde_json::from_slice::<Value>(&body).ok()?["status"]["allowed"].as_bool()?;
        Some(is_allowed.then_some(()).ok_or_else(|| {
            Status::permission_denied(format!(
                "the agent of {0} may not {words} its works; run `towline cluster add {0}` again",
                agent.cluster
            ))
        }))
    }
}

impl Agent {
    pub(crate) fn speaks_for(&self, cluster: &str) -> Result<(), Status> {
        let refusal = || format!("this token is for the cluster {} alone", self.cluster);
        (cluster == self.cluster).then_some(()).ok_or_else(|| Status::permission_denied(refusal()))
    }
}

pub(crate) fn away() -> Status {
    Status::unavailable("the hub's API server is away")
}

/// The agent that a token says it belongs to. Nothing is proven yet.
fn claimed(authorization: &HeaderValue) -> Option<Agent> {
    let token = authorization.to_str().ok()?.strip_prefix("Bearer ")?;
    let payload = token.split('.').nth(1).filter(|_| token.len() <= MAX_TOKEN_BYTES)?;
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()?;
    let account = claims["sub"].as_str()?.strip_prefix("system:serviceaccount:")?;
    let (cluster, name) = account.split_once(':')?;
    let mut authorization = authorization.clone();
    authorization.set_sensitive(true);
    let digest = Sha256::digest(token).into();
    (name == AGENT_ACCOUNT && is_dns_label(cluster)).then(|| Agent {
        cluster: cluster.into(),
        authorization,
        digest,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_agents_token_names_a_cluster() {
        let cases = [
            ("system:serviceaccount:east:towline-agent", Some("east")),
            ("system:serviceaccount:east:default", None),
            ("system:serviceaccount::towline-agent", None),
            ("system:serviceaccount:a/b:towline-agent", None),
            ("admin", None),
        ];
        for (subject, expected) in cases {
            let payload = URL_SAFE_NO_PAD.encode(json!({"sub": subject}).to_string());
            let agent = claimed(&format!("Bearer e30.{payload}.c2ln").parse().unwrap());
            assert_eq!(agent.map(|agent| agent.cluster).as_deref(), expected, "{subject}");
        }
    }
}
