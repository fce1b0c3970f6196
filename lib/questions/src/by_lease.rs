//! From a command to the hub: a question is a Lease, and one of its annotations answers.
//!
//! An object does not record who created it. So the Lease names its asker, and an admission policy
//! refuses it unless that is true.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    coordination::v1::Lease,
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;
use towline_runtime::{Api, Cache, Client, Error, Scope, Watch};
use towline_schema::{
    meta::{Meta, ObjectKey},
    question::{
        Cause, Refusal, Request,
        wire::{
            LABEL, NAME_PREFIX, POLICY,
            annotation::{ANSWER, ASKER, ASKER_GROUPS},
        },
    },
};

use crate::{
    Answer, Replies, envelope, only,
    parts::{self, Patience},
    serve::serve,
};

/// A hub that runs begins within a second.
const FIRST_PART: Duration = Duration::from_secs(10);

/// The questions that one part of the hub answers.
pub trait Topic: Serialize + DeserializeOwned {
    /// The value of the label on their Leases.
    const NAME: &str;

    /// How long the answer may take.
    fn time_limit(&self) -> Duration;
}

impl Topic for Request {
    const NAME: &str = "true";

    fn time_limit(&self) -> Duration {
        Self::time_limit(self)
    }
}

/// A question that has been put to the hub.
pub struct Call<T> {
    /// The answer.
    pub replies: Replies<T>,
    leases: Api<Lease>,
    lease: Lease,
}

impl<T> Call<T> {
    /// The reply to a question that has just one.
    pub async fn only(mut self) -> Result<T, Refusal> {
        let reply = only(&mut self.replies).await;
        if reply.is_err() {
            self.close().await;
        }
        reply
    }

    /// Withdraws the question. The hub does so itself after the last reply.
    pub async fn close(self) {
        envelope::withdraw(&self.leases, &self.lease.key(), self.lease.uid_str()).await;
    }
}

/// Puts a question to the hub, by a Lease in `namespace`. Any namespace will do.
pub async fn ask_hub<T: DeserializeOwned + Send + 'static>(
    hub: &Client,
    namespace: &str,
    request: &impl Topic,
) -> Result<Call<T>, Refusal> {
    let (nameless, leases) = (ObjectKey::cluster_scoped(""), Api::<Lease>::new(hub));
    let review = Api::<SelfSubjectReview>::new(hub).create(&nameless, &json!({})).await;
    let asker = review.map_err(Refusal::failed)?.status.and_then(|status| status.user_info);
    let (metadata, key) = envelope::wrap(request, namespace, label(request))?;
    let lease = signed(Lease { metadata, spec: None }, &asker.unwrap_or_default());
    let refused = |error: Error| not_asked(&error, namespace);
    let lease = leases.create(&lease.key(), &lease).await.map_err(refused)?;
    let version = lease.metadata.resource_version.as_deref().unwrap_or_default();
    let watch = leases.watch(&Scope::object(&lease.key()), version).await.map_err(refused)?;
    let silence = Cause::Silent.because(format!(
        "the hub has not answered within {FIRST_PART:?}; check that `towline hub` runs and leads, \
         with the role that this version's `towline install hub` prints"
    ));
    let patience = Patience { first: FIRST_PART, silence, time_limit: request.time_limit() };
    let replies = parts::receive(stream::unfold(watch, next_part).fuse(), key, patience);
    Ok(Call { replies, leases, lease })
}

fn label<Q: Topic>(_: &Q) -> (&'static str, &'static str) {
    (LABEL, Q::NAME)
}

fn signed(mut lease: Lease, asker: &UserInfo) -> Lease {
    lease.metadata.annotations.get_or_insert_default().extend([
        (ASKER.into(), asker.username.clone().unwrap_or_default()),
        (ASKER_GROUPS.into(), asker.groups.clone().unwrap_or_default().join("\n")),
    ]);
    lease
}

fn not_asked(error: &Error, namespace: &str) -> Refusal {
    match error {
        Error::Refused { code: 403, message, .. } => Cause::Forbidden.because(format!(
            "you may not ask the hub in namespace {namespace}; a binding to the role towline-asker \
             there allows it ({message})"
        )),
        _ if error.is_not_found() => {
            Cause::NotFound.because(format!("the hub has no namespace {namespace}"))
        }
        _ => Refusal::failed(error),
    }
}

async fn next_part(mut watch: Watch) -> Option<(Result<String, Refusal>, Watch)> {
    loop {
        let lease = match watch.next().await {
            Ok(event) if event.deleted => return None,
            Ok(event) => event.object.parse::<Lease>().unwrap_or_default(),
            Err(error) => return Some((Err(Refusal::failed(error)), watch)),
        };
        if let Some(part) = lease.annotation(ANSWER) {
            return Some((Ok(part.into()), watch));
        }
    }
}

/// What the hub takes for proof of who asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Askers {
    /// Their word, whether or not the admission policy has checked it.
    Trusted,
    /// The admission policy, which is tried out before each answer.
    Verified,
}

/// Answers commands, until the future is dropped. Only the leader runs it.
pub async fn answer_commands<'a, Q: Topic>(
    hub: &Client,
    askers: Askers,
    answer: impl Fn(UserInfo, Q) -> Answer<'a>,
) -> Infallible {
    // A person should not wait behind a backlog of deliveries.
    let api = Api::<Lease>::new(&hub.unrestrained());
    let (leases, unread) = (
        Cache::start(api.clone(), Scope::all().labels(format!("{LABEL}={}", Q::NAME))),
        api.decoded_as(),
    );
    let tend = async |lease: Arc<Lease>| {
        // With an answer, an earlier leader has begun, and what it said cannot be taken up.
        let key = envelope::answer_key(&*lease).filter(|_| lease.annotation(ANSWER).is_none());
        if let Some(key) = key {
            let (time_limit, answer) = match admit::<Q>(&api, &lease, askers).await {
                Ok(request) => (request.time_limit(), answer(asker(&lease), request)),
                Err(refusal) => (FIRST_PART, Answer::refused(refusal)),
            };
            let write = async |part| report(&unread, &lease, part).await;
            match parts::send(answer, &key, time_limit, write).await {
                Err(error) if !error.is_not_found() => tracing::warn!("{error}"),
                _ => {}
            }
        }
        envelope::withdraw(&api, &lease.key(), lease.uid_str()).await;
    };
    // An agent may update its heartbeat's Lease, but must not get to ask by it.
    serve(&leases, |lease| lease.name().starts_with(NAME_PREFIX), tend).await
}

fn asker(lease: &Lease) -> UserInfo {
    let groups = lease.annotation(ASKER_GROUPS).unwrap_or_default().split('\n');
    UserInfo {
        username: Some(lease.annotation(ASKER).unwrap_or_default().into()),
        groups: Some(groups.filter(|group| !group.is_empty()).map(Into::into).collect()),
        ..UserInfo::default()
    }
}

async fn admit<Q: Topic>(leases: &Api<Lease>, lease: &Lease, askers: Askers) -> Result<Q, Refusal> {
    let request = envelope::unwrap(lease, "the hub")?;
    if askers == Askers::Trusted {
        return Ok(request);
    }
    let (metadata, _) = envelope::wrap(&(), &lease.key().namespace, label(&request))?;
    let nameless = Lease { metadata, spec: None };
    match leases.create_dry_run(&nameless.key(), &nameless).await {
        Err(Error::Refused { message, .. }) if message.contains(&format!("'{POLICY}'")) => {
            Ok(request)
        }
        Err(error) => Err(Refusal::failed(error)),
        Ok(_) => Err(Cause::Unsupported.because(format!(
            "the hub cannot tell who asks without the admission policy {POLICY}; apply the one \
             that `towline install hub` prints, or use the dashboard"
        ))),
    }
}

async fn report(leases: &Api<IgnoredAny>, lease: &Lease, part: String) -> Result<(), Error> {
    let patch = json!({"metadata": {"uid": lease.uid_str(), "annotations": {ANSWER: part}}});
    leases.merge_patch(&lease.key(), &patch).await.map(drop)
}
