//! One simulated agent. It speaks to the hub's port as the real one does, and applies nothing.

use std::{
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use http::{HeaderValue, Method};
use http_body_util::BodyExt;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::Resource;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, sleep_until, timeout},
};
use tonic::{Code, Status, Streaming};
use towline_cloudevents::{
    codec::{Report, Resync, ToAgent},
    event::{Event, random_id},
};
use towline_runtime::backoff;
use towline_schema::{
    cluster::{HEARTBEAT_LEASE, requested_interval},
    meta::ObjectKey,
    work::ManifestWorkStatus,
};

use super::{
    agents::Shared,
    book::{Answer, Book, Says},
    link::Link,
};
use crate::simulated;

// These are the real agent's.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const RESYNC_PATIENCE: Duration = Duration::from_secs(25);
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const STABLE_AFTER: Duration = Duration::from_secs(10);
const WATCH_SECONDS: std::ops::Range<u64> = 60..90;
/// What towline's gateway calls itself.
const SOURCE: &str = "kube";

/// The real agent's pauses between attempts.
struct Pauses(Box<dyn Iterator<Item = Duration> + Send>);

impl Pauses {
    fn new() -> Self {
        Self(Box::new(backoff(Duration::from_millis(100), Duration::from_secs(5))))
    }

    async fn wait(&mut self) {
        sleep(self.0.next().unwrap_or_default()).await;
    }
}

pub(super) struct Agent {
    cluster: String,
    authorization: HeaderValue,
    pub(super) book: Mutex<Book>,
    owes: Notify,
    shared: Arc<Shared>,
}

/// It outlasts a connection, as the real agent's heartbeats do not follow its subscription.
struct Pulse {
    due: Instant,
    lease: Option<Lease>,
}

impl Agent {
    pub(super) fn new(cluster: String, authorization: HeaderValue, shared: Arc<Shared>) -> Self {
        Self { cluster, authorization, book: Mutex::default(), owes: Notify::new(), shared }
    }

    pub(super) async fn run(self: Arc<Self>) -> Infallible {
        let (mut pauses, mut pulse) = (Pauses::new(), Pulse { due: Instant::now(), lease: None });
        loop {
            tokio::select! {
                () = self.shared.cut.notified() => pauses = Pauses::new(),
                Err(fault) = self.session(&mut pulse) => self.shared.faults.note(&fault),
            }
            let served = self.book.lock().record.served.take();
            if served.is_some_and(|since| since.elapsed() > STABLE_AFTER) {
                pauses = Pauses::new();
            }
            pauses.wait().await;
        }
    }

    async fn session(&self, pulse: &mut Pulse) -> anyhow::Result<Infallible> {
        let subscribe = async {
            let link = self.shared.dialer.connect(&self.authorization).await?;
            let (id, events) = link.subscribe(&self.cluster).await?;
            anyhow::Ok((link, id, events))
        };
        let (link, id, mut events) =
            timeout(CONNECT_TIMEOUT, subscribe).await.context("no subscription in time")??;

        // The hub calls a made-up UID missing last of all, which marks the end of its answer.
        let (marker, mut versions) = (random_id(), self.book.lock().versions());
        versions.push((marker.clone(), 0));
        let cluster = self.cluster.clone();
        let resync = Resync { cluster, versions, subscription: Some(id), only: None };
        link.publish(resync.encode(&self.cluster)).await?;
        while self.receive(&mut events, RESYNC_PATIENCE).await?.as_ref() != Some(&marker) {}
        self.book.lock().record.served = Some(Instant::now());

        let listen = async {
            loop {
                self.receive(&mut events, LONGEST_SILENCE).await?;
            }
        };
        tokio::select! {
            ended = listen => ended,
            ended = self.answer_all(&link) => ended,
            never = self.beat(&link, pulse) => Ok(never),
            never = self.watch_lease(&link) => Ok(never),
        }
    }

    /// Takes one event in, and returns the UID that it calls missing, if any.
    async fn receive(
        &self,
        events: &mut Streaming<Event>,
        patience: Duration,
    ) -> anyhow::Result<Option<String>> {
        let event = timeout(patience, events.message()).await.context("the hub is silent")??;
        let Some(event) = event else { bail!("the hub has ended the subscription") };
        match ToAgent::decode(&event, &self.cluster)? {
            ToAgent::Work(delivery) => {
                if self.book.lock().take(&delivery.work, &self.shared.feedback) {
                    self.owes.notify_one();
                }
                Ok(None)
            }
            ToAgent::Missing(uid) => {
                self.book.lock().remove(&uid);
                Ok(Some(uid))
            }
            _ => Ok(None),
        }
    }

    async fn answer_all(&self, link: &Link) -> anyhow::Result<Infallible> {
        let mut pauses = Pauses::new();
        loop {
            let next = self.book.lock().next_answer();
            let Some(answer) = next else {
                self.owes.notified().await;
                continue;
            };
            match self.send(link, &answer, status(&answer)?).await {
                Err(refusal) if refusal.code() != Code::NotFound => {
                    // A conflict is routine: the work's next generation is on its way.
                    if refusal.code() != Code::Aborted {
                        self.shared.faults.note(&refusal.into());
                    }
                    pauses.wait().await;
                }
                _ => {
                    self.book.lock().settle(&answer);
                    pauses = Pauses::new();
                }
            }
        }
    }

    async fn send(
        &self,
        link: &Link,
        answer: &Answer,
        status: ManifestWorkStatus,
    ) -> Result<(), Status> {
        let report = |status| {
            let (key, uid) = (ObjectKey::new(&self.cluster, &answer.name), answer.uid.clone());
            let report = Report { key, uid, version: answer.generation, status, is_deleted: false };
            link.publish(report.encode(&self.cluster, SOURCE))
        };
        // An empty status asks for the finalizer, which the real agent has before it applies.
        if matches!(answer.says, Says::Applied { needs_claim: true, .. }) {
            report(ManifestWorkStatus::default()).await?;
        }
        report(status).await
    }

    async fn beat(&self, link: &Link, pulse: &mut Pulse) -> Infallible {
        let mut pauses = Pauses::new();
        loop {
            sleep_until(pulse.due.into()).await;
            match self.renew(link, pulse).await {
                Ok(interval) => {
                    let is_first = self.book.lock().record.beaten.replace(Instant::now()).is_none();
                    // Real agents were not all started in the same second.
                    let share = if is_first { fastrand::f64() } else { 1.0 };
                    (pulse.due, pauses) = (Instant::now() + interval.mul_f64(share), Pauses::new());
                }
                Err(fault) => {
                    self.shared.faults.note(&fault);
                    pauses.wait().await;
                }
            }
        }
    }

    /// Returns the interval that the hub asks for. After a failure, the Lease is read again.
    async fn renew(&self, link: &Link, pulse: &mut Pulse) -> anyhow::Result<Duration> {
        let path = format!("{}/{HEARTBEAT_LEASE}", self.leases());
        let mut lease = match pulse.lease.take() {
            Some(lease) => lease,
            None => serde_json::from_slice(&link.relay(Method::GET, &path, Vec::new()).await?)?,
        };
        let interval = requested_interval(&lease).context("the hub asks for no heartbeats")?;
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(jiff::Timestamp::now()));
        lease.metadata.managed_fields = None;
        let written = link.relay(Method::PUT, &path, serde_json::to_vec(&lease)?).await?;
        pulse.lease = Some(serde_json::from_slice(&written)?);
        Ok(interval)
    }

    /// Only for the load: nothing is done with the events.
    async fn watch_lease(&self, link: &Link) -> Infallible {
        if !self.shared.watches_leases {
            return pending().await;
        }
        let mut pauses = Pauses::new();
        loop {
            let (leases, seconds) = (self.leases(), fastrand::u64(WATCH_SECONDS));
            let path = format!(
                "{leases}?watch=true&resourceVersion=0&timeoutSeconds={seconds}\
                 &fieldSelector=metadata.name%3D{HEARTBEAT_LEASE}"
            );
            let watch = async {
                let mut body = link.open(Method::GET, &path, Vec::new()).await?;
                while body.frame().await.transpose()?.is_some() {}
                anyhow::Ok(())
            };
            match watch.await {
                Ok(()) => pauses = Pauses::new(),
                Err(fault) => self.shared.faults.note(&fault),
            }
            pauses.wait().await;
        }
    }

    fn leases(&self) -> String {
        Lease::url_path(&(), Some(&self.cluster))
    }
}

fn status(answer: &Answer) -> serde_json::Result<ManifestWorkStatus> {
    let mut patch = match &answer.says {
        Says::Applied { application, feedback, .. } => {
            simulated::work_status(application, answer.generation, Some(feedback.clone()))
        }
        Says::Stopped => simulated::order_status(answer.generation),
    };
    serde_json::from_value(patch["status"].take())
}
