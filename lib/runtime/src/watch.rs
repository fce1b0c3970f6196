//! Following changes to a kind, and riding out the times when that fails.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use bytes::BytesMut;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use memchr::memchr;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use towline_schema::{json::RawJson, meta::ObjectKey};

use crate::{Api, Error, Scope, api::encode, client::refusal, error::root_cause};

/// The server ends each request after a time in this range, which also reveals a silent link.
const REQUEST_SECONDS: std::ops::Range<u64> = 60..90;
const LATE_END: Duration = Duration::from_secs(10);
/// A request that ends sooner, with no event, would make a busy loop if it were just renewed.
const SHORTEST_REQUEST: Duration = Duration::from_secs(1);

/// A change to one object.
pub struct WatchEvent {
    /// Which object.
    pub key: ObjectKey,
    /// Its version after the change.
    pub resource_version: String,
    /// Whether it is gone.
    pub deleted: bool,
    /// The object, or its last state.
    pub object: RawJson,
}

/// A [`WatchEvent`] whose object is not read yet, as about half are echoes of a known write.
pub(crate) struct Notice {
    pub(crate) identity: Identity,
    pub(crate) deleted: bool,
    line: BytesMut,
}

impl Notice {
    pub(crate) fn object<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.line).map(|line: Line<T>| line.object)
    }
}

/// Every change in a scope since some version. It renews its request as the server ends it.
pub struct Watch {
    api: Api<()>,
    scope: Scope,
    version: String,
    stream: Stream,
}

struct Stream {
    action: String,
    body: Body,
    buffer: BytesMut,
    opened: Instant,
    deadline: Instant,
    has_delivered: bool,
}

#[derive(Deserialize)]
struct Line<T> {
    #[serde(rename = "type")]
    type_: LineType,
    object: T,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum LineType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// The little that is read of every object, even one that does not decode.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    namespace: String,
    name: String,
    pub(crate) resource_version: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Option<Identity>,
}

impl Identity {
    pub(crate) fn of(object: &str) -> serde_json::Result<Self> {
        serde_json::from_str::<Object>(object)?.identity()
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }
}

impl Object {
    fn identity(self) -> serde_json::Result<Identity> {
        self.metadata.ok_or_else(|| serde::de::Error::missing_field("metadata"))
    }
}

impl<T> Api<T> {
    /// Starts to watch from `version`. After any error, read the objects afresh: a restored
    /// server has other versions, and would resume at an old one in silence.
    pub async fn watch(&self, scope: &Scope, version: &str) -> Result<Watch, Error> {
        let api = self.decoded_as();
        let stream = Stream::open(&api, scope, version).await?;
        Ok(Watch { api, scope: scope.clone(), version: version.to_owned(), stream })
    }
}

impl Watch {
    /// Waits for the next change.
    pub async fn next(&mut self) -> Result<WatchEvent, Error> {
        let notice = self.next_notice().await?;
        let object =
            notice.object().map_err(|cause| Error::malformed(&self.stream.action, cause))?;
        let Notice { identity, deleted, .. } = notice;
        Ok(WatchEvent {
            key: identity.key(),
            resource_version: identity.resource_version,
            deleted,
            object,
        })
    }

    pub(crate) async fn next_notice(&mut self) -> Result<Notice, Error> {
        loop {
            let line = self.stream.next_line().await;
            let action = &self.stream.action;
            let Some(line) = line.map_err(|cause| self.api.client.unreachable(action, cause))?
            else {
                self.stream = Stream::open(&self.api, &self.scope, &self.version).await?;
                continue;
            };
            let malformed = |cause| Error::malformed(action, cause);
            let Line::<Object> { type_, object } =
                serde_json::from_slice(&line).map_err(malformed)?;
            if type_ == LineType::Error {
                let Line::<RawJson> { object, .. } =
                    serde_json::from_slice(&line).map_err(malformed)?;
                let code = object.parse::<Status>().map_err(malformed)?.code;
                return Err(refusal(action.clone(), code, None, object.as_str().as_bytes()));
            }
            let identity = object.identity().map_err(malformed)?;
            self.version.clone_from(&identity.resource_version);
            if type_ != LineType::Bookmark {
                return Ok(Notice { identity, deleted: type_ == LineType::Deleted, line });
            }
        }
    }
}

impl Stream {
    /// Boxed, so that the code is not repeated for every kind that is watched.
    fn open<'a>(
        api: &'a Api<()>,
        scope: &Scope,
        version: &str,
    ) -> BoxFuture<'a, Result<Self, Error>> {
        let seconds = fastrand::u64(REQUEST_SECONDS);
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            encode(version)
        );
        let call = api.collection_call("watch", scope, &query);
        Box::pin(async move {
            let call = call?;
            let action = call.action.clone();
            let body = api.client.open(call).await?;
            let opened = Instant::now();
            let deadline = opened + Duration::from_secs(seconds) + LATE_END;
            Ok(Self {
                action,
                body,
                buffer: BytesMut::new(),
                opened,
                deadline,
                has_delivered: false,
            })
        })
    }

    /// `None` when the server has ended the request in good order.
    async fn next_line(&mut self) -> Result<Option<BytesMut>, String> {
        let mut searched = 0;
        loop {
            if let Some(end) = memchr(b'\n', &self.buffer[searched..]) {
                self.has_delivered = true;
                return Ok(Some(self.buffer.split_to(searched + end + 1)));
            }
            searched = self.buffer.len();
            match timeout_at(self.deadline, self.body.frame())
                .await
                .map_err(|_| "the watch went silent")?
            {
                Some(frame) => {
                    let frame = frame.map_err(|cause| root_cause(&cause))?;
                    self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
                }
                None if self.has_delivered || self.opened.elapsed() >= SHORTEST_REQUEST => {
                    return Ok(None);
                }
                None => return Err("the watch ended at once".to_owned()),
            }
        }
    }
}

/// Paces the attempts to restore a watch, and reports each kind of trouble once.
#[derive(Default)]
pub struct Outage {
    delays: Option<ExponentialBackoff>,
    reported: Option<(std::mem::Discriminant<Error>, Option<u16>)>,
    ended: Option<Instant>,
}

impl Outage {
    /// A watch must last this long to earn a quick retry, or one that fails at once would spin.
    const STABLE_AFTER: Duration = Duration::from_secs(10);

    /// Reports a failure unless it is the last one again, then waits for the next attempt.
    pub async fn endure(&mut self, error: &Error) {
        if self.ended.take().is_some_and(|ended| ended.elapsed() > Self::STABLE_AFTER) {
            self.delays = None;
        }
        let trouble = Some((std::mem::discriminant(error), error.code()));
        // An expired version is routine: the objects are just read again.
        if error.code() != Some(410) && self.reported != trouble {
            self.reported = trouble;
            tracing::warn!("{error}; retrying");
        }
        let delays = self
            .delays
            .get_or_insert_with(|| backoff(Duration::from_millis(100), Duration::from_secs(5)));
        let delay = delays.next().max(error.retry_after()).unwrap_or_default();
        tokio::time::sleep(delay).await;
    }

    /// Notes that `what` is being watched again.
    pub fn end(&mut self, what: &impl std::fmt::Display) {
        self.ended = Some(Instant::now());
        if self.reported.take().is_some() {
            tracing::info!("watching {what} again");
        }
    }
}

/// Endless delays that double from `first` to `longest`, each stretched by up to as much again.
pub fn backoff(first: Duration, longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .without_max_times()
        .with_jitter()
        .build()
}
