//! The five requests that an agent makes of works: list, watch, get, and two kinds of patch.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use futures::stream;
use http::{Method, Request, Response, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, ManifestWorkStatus, wire::WORK_FINALIZER},
};

use super::{
    Source,
    book::{Change, Entry, hold},
    session::Session,
};
use crate::{codec::Report, driver::Fault};

#[derive(Serialize)]
struct List<'a> {
    metadata: Value,
    items: Vec<&'a ManifestWork>,
}

#[derive(Serialize)]
struct WatchLine<'a, T> {
    #[serde(rename = "type")]
    type_: &'static str,
    object: &'a T,
}

impl Source {
    /// An error is what a broken connection to an API server would be.
    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<kube::client::Body>,
    ) -> Result<Response<Body>, Fault> {
        let (head, body) = request.into_parts();
        let rest = head.uri.path().strip_prefix(&self.path());
        let path: Vec<_> = rest.unwrap_or("other").split('/').collect();
        let number = |name: &str| {
            let mut pairs = head.uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name)?.1.parse::<u64>().ok()
        };
        let changes = async {
            let bytes = body.collect_bytes().await.map_err(invalid)?;
            serde_json::from_slice::<Value>(&bytes).map_err(invalid)
        };
        let outcome = match (&head.method, &path[..]) {
            (&Method::GET, [""]) => match number("resourceVersion").zip(number("timeoutSeconds")) {
                Some((version, seconds)) => self.watch(version, Duration::from_secs(seconds)),
                None => self.list().await,
            },
            (&Method::GET, ["", name]) => self.get(name).await,
            (&Method::PATCH, ["", name]) => self.set_finalizer(name, &changes.await?).await,
            (&Method::PATCH, ["", name, "status"]) => self.set_status(name, &changes.await?).await,
            _ => {
                Err(Fault::Refused(StatusCode::FORBIDDEN, "this driver carries only works".into()))
            }
        };
        match outcome {
            Err(Fault::Refused(code, message)) => {
                let status = status(code, &message, path.get(1).copied());
                let mut response = Response::new(json_body(&status));
                *response.status_mut() = code;
                Ok(response)
            }
            outcome => outcome.map(Response::new),
        }
    }

    async fn list(&self) -> Result<Body, Fault> {
        self.connected().await?;
        let book = self.book.lock();
        let metadata = json!({"resourceVersion": book.clock.borrow().to_string()});
        Ok(json_body(&List { metadata, items: book.entries().map(|it| &*it.work).collect() }))
    }

    fn watch(self: &Arc<Self>, version: u64, duration: Duration) -> Result<Body, Fault> {
        let (source, session, end) = (Arc::clone(self), self.current()?, Instant::now() + duration);
        Ok(Body::from_stream(stream::try_unfold(version, move |version| {
            let (source, session) = (Arc::clone(&source), Arc::clone(&session));
            async move {
                tokio::select! {
                    biased;
                    fault = session.ended() => Err(fault),
                    () = sleep_until(end) => Ok(None),
                    lines = source.lines_after(version) => Ok(Some(lines)),
                }
            }
        })))
    }

    /// Waits for changes, and returns them with the version that they lead to.
    async fn lines_after(&self, version: u64) -> (Vec<u8>, u64) {
        let mut clock = self.book.lock().clock.subscribe();
        drop(clock.wait_for(|now| *now != version).await);
        let Some(changes) = self.book.lock().changes_after(version) else {
            let expired = status(StatusCode::GONE, "the watch has fallen behind", None);
            return (watch_line("ERROR", &expired), version);
        };
        let line = |Change { work, is_removal }: &Change| {
            watch_line(if *is_removal { "DELETED" } else { "MODIFIED" }, &**work)
        };
        (changes.iter().flat_map(line).collect(), version + changes.len() as u64)
    }

    async fn get(&self, name: &str) -> Result<Body, Fault> {
        let confirmed = async { self.current()?.confirm(name).await };
        // No refusal of the question may read as the answer that the work is absent.
        confirmed.await.map_err(|fault| Fault::Unreachable(fault.to_string()))?;
        if self.book.lock().is_unreadable(name) {
            return Err(invalid("the source's last event for it could not be read"));
        }
        Ok(json_body(&*self.entry(name)?.work))
    }

    async fn set_status(&self, name: &str, patch: &Value) -> Result<Body, Fault> {
        let turn = self.entry(name)?.turn;
        let _turn = turn.lock().await;
        let (session, entry) = self.guard(name, patch)?;
        let mut status = json!({"status": entry.report().status});
        json_patch::merge(&mut status, patch);
        let status: ManifestWorkStatus =
            serde_json::from_value(status["status"].take()).map_err(invalid)?;
        let report = Report { status: status.clone(), ..entry.report() };
        let version = session.send(report, &entry.source).await?;
        let written =
            self.book.lock().edit(&entry.work, version, |work| work.status = Some(status));
        Ok(json_body(&*written.ok_or_else(absent)?))
    }

    /// A gateway adds the agent's finalizer at any status, and removes it at one that says deleted.
    async fn set_finalizer(&self, name: &str, patch: &Value) -> Result<Body, Fault> {
        let turn = self.entry(name)?.turn;
        let _turn = turn.lock().await;
        let (session, entry) = self.guard(name, patch)?;
        let wanted = patch["metadata"]["finalizers"].as_array();
        let wanted = wanted.ok_or_else(|| invalid("only its finalizers and status can change"))?;
        let is_deleted = wanted.iter().all(|finalizer| finalizer != WORK_FINALIZER);
        if is_deleted && !entry.work.is_deleting() {
            return Err(invalid("its finalizer can go only while it is being deleted"));
        }
        let version = session.send(Report { is_deleted, ..entry.report() }, &entry.source).await?;
        let mut book = self.book.lock();
        if !is_deleted {
            return Ok(json_body(&*book.edit(&entry.work, version, hold).ok_or_else(absent)?));
        }
        // Only towline's gateway is sure to say what has become of the work.
        if !session.is_towline() {
            book.remove(entry.work.uid_str());
        }
        Ok(json_body(&*entry.work))
    }

    /// The work, if it is still the one that the patch was made for.
    fn guard(&self, name: &str, patch: &Value) -> Result<(Arc<Session>, Entry), Fault> {
        let (session, entry) = (self.current()?, self.entry(name)?);
        let metadata = &entry.work.metadata;
        for (field, now) in
            [("uid", &metadata.uid), ("resourceVersion", &metadata.resource_version)]
        {
            if patch["metadata"][field].as_str().is_some_and(|then| Some(then) != now.as_deref()) {
                return Err(Fault::Refused(StatusCode::CONFLICT, "it has changed".into()));
            }
        }
        Ok((session, entry))
    }

    fn entry(&self, name: &str) -> Result<Entry, Fault> {
        self.current()?;
        self.book.lock().get(name).cloned().ok_or_else(absent)
    }
}

fn absent() -> Fault {
    Fault::Refused(StatusCode::NOT_FOUND, "the source has no such work".into())
}

#[expect(clippy::needless_pass_by_value, reason = "it serves `map_err`")]
fn invalid(cause: impl ToString) -> Fault {
    Fault::Refused(StatusCode::UNPROCESSABLE_ENTITY, cause.to_string())
}

fn status(code: StatusCode, message: &str, name: Option<&str>) -> Value {
    json!({"code": code.as_u16(), "message": message, "details": {"name": name.unwrap_or_default()}})
}

fn json_body(value: &impl Serialize) -> Body {
    serde_json::to_vec(value).unwrap_or_default().into()
}

fn watch_line(type_: &'static str, object: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(&WatchLine { type_, object }).unwrap_or_default();
    // A source may have laid a manifest out over several lines.
    line.retain(|byte| *byte != b'\n');
    line.push(b'\n');
    line
}
