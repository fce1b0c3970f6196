//! One connection's life: it takes in events, resyncs, and sends statuses.

use std::{collections::HashMap, convert::Infallible, future::pending, sync::Arc, time::Duration};

use futures::StreamExt;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep_until},
};
use towline_schema::meta::Meta;

use super::{Source, book::Book};
use crate::{
    codec::{Report, Resync, ToAgent},
    driver::{Events, Fault, Publisher},
    event::{Event, random_id},
};

/// How long the answer to a resync may pause.
const PATIENCE: Duration = Duration::from_secs(25);

pub(super) struct Session {
    publisher: Publisher,
    cluster: String,
    client_id: String,
    book: Arc<Mutex<Book>>,
    state: watch::Sender<State>,
    /// Who waits for the end of a resync, by the made-up UID that will mark it.
    markers: Mutex<HashMap<String, oneshot::Sender<()>>>,
    /// When the last part of the answer to a resync came.
    answered: Mutex<Instant>,
    /// When the last whole resync that has ended began. It is locked while one is under way.
    resynced: tokio::sync::Mutex<Instant>,
}

#[derive(Clone)]
enum State {
    Syncing,
    Current,
    Ended(Fault),
}

impl Session {
    pub(super) fn start(source: &Source, publisher: Publisher, events: Events) -> Arc<Self> {
        source.book.lock().begin();
        let session = Arc::new(Self {
            publisher,
            cluster: source.cluster.clone(),
            client_id: source.client_id.clone(),
            book: Arc::clone(&source.book),
            state: watch::Sender::new(State::Syncing),
            markers: Mutex::default(),
            answered: Mutex::new(Instant::now()),
            resynced: Instant::now().into(),
        });
        tokio::spawn(Arc::clone(&session).run(events));
        session
    }

    /// Fails unless the book follows the source.
    pub(super) fn check(&self) -> Result<(), Fault> {
        match &*self.state.borrow() {
            State::Current => Ok(()),
            State::Syncing => Err(Fault::Unreachable("it is still sending its works".into())),
            State::Ended(fault) => Err(fault.clone()),
        }
    }

    pub(super) fn is_towline(&self) -> bool {
        self.publisher.towline_subscription().is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(*self.state.borrow(), State::Ended(_))
    }

    pub(super) async fn synced(&self) -> Result<(), Fault> {
        drop(self.state.subscribe().wait_for(|state| !matches!(state, State::Syncing)).await);
        self.check()
    }

    pub(super) async fn ended(&self) -> Fault {
        let mut state = self.state.subscribe();
        loop {
            if let State::Ended(fault) = &*state.borrow_and_update() {
                return fault.clone();
            }
            drop(state.changed().await);
        }
    }

    /// Brings the book's entry for one work up to date, by asking the source now.
    pub(super) async fn confirm(&self, name: &str) -> Result<(), Fault> {
        if self.is_towline() {
            return self.resync(Some(name)).await;
        }
        // Other sources read all of a cluster's works each time, so callers share an answer.
        let asked = Instant::now();
        let mut resynced = self.resynced.lock().await;
        if *resynced <= asked {
            let began = Instant::now();
            self.resync(None).await?;
            *resynced = began;
        }
        Ok(())
    }

    pub(super) async fn send(&self, report: Report, source: &str) -> Result<Option<u64>, Fault> {
        self.publish(report.encode(&self.client_id, source)).await
    }

    async fn publish(&self, event: Event) -> Result<Option<u64>, Fault> {
        let outcome = self.publisher.publish(event).await;
        // The next connection will have the credentials that are on disk by then.
        if let Err(fault @ Fault::Refused(StatusCode::UNAUTHORIZED, _)) = &outcome {
            self.end(fault.clone());
        }
        outcome
    }

    fn end(&self, fault: Fault) {
        if !self.has_ended() {
            self.state.send_replace(State::Ended(fault));
        }
    }

    async fn run(self: Arc<Self>, events: Events) {
        let fault = tokio::select! {
            biased;
            fault = self.ended() => fault,
            Err(fault) = self.receive(events) => fault,
            Err(fault) = self.sync() => fault,
        };
        self.end(fault);
    }

    async fn sync(&self) -> Result<Infallible, Fault> {
        self.resync(None).await?;
        // OCM's server confirms a subscription before it sends to it, and a broker drops what
        // overflows its queue. A second round brings what the first has lost.
        if !self.is_towline() {
            self.resync(None).await?;
        }
        self.book.lock().complete();
        if !self.has_ended() {
            self.state.send_replace(State::Current);
        }
        // The source may have missed a status, and asked for it while the agent was away.
        if matches!(self.publisher, Publisher::Mqtt(_)) {
            self.send_again(None, &HashMap::new()).await;
        }
        pending().await
    }

    async fn resync(&self, only: Option<&str>) -> Result<(), Fault> {
        let (marker, (done, end)) = (random_id(), oneshot::channel());
        let mut versions = self.book.lock().versions(only);
        versions.push((marker.clone(), 0));
        self.markers.lock().retain(|_, waiter| !waiter.is_closed());
        self.markers.lock().insert(marker, done);
        let request = Resync {
            cluster: self.cluster.clone(),
            versions,
            subscription: self.publisher.towline_subscription().map(Into::into),
            only: only.map(Into::into),
        };
        let answer = async {
            self.publish(request.encode(&self.client_id)).await?;
            end.await.map_err(|cause| Fault::Unreachable(cause.to_string()))
        };
        tokio::select! {
            outcome = answer => outcome,
            fault = self.ended() => Err(fault),
            fault = self.silence() => Err(fault),
        }
    }

    /// Ends the session if the source stops answering, as what it has sent may then be stale.
    async fn silence(&self) -> Fault {
        let mut deadline = Instant::now() + PATIENCE;
        while deadline > Instant::now() {
            sleep_until(deadline).await;
            deadline = *self.answered.lock() + PATIENCE;
        }
        let fault = Fault::Unreachable(format!("it has left a resync unanswered for {PATIENCE:?}"));
        self.end(fault.clone());
        fault
    }

    async fn receive(self: &Arc<Self>, mut events: Events) -> Result<Infallible, Fault> {
        let is_towline = self.is_towline();
        while let Some(event) = events.next().await.transpose()? {
            if event.answers_resync() {
                *self.answered.lock() = Instant::now();
            }
            match ToAgent::decode(&event, &self.cluster) {
                Ok(ToAgent::Work(delivery)) => self.book.lock().take(*delivery, is_towline),
                Ok(ToAgent::Missing(uid)) => match self.markers.lock().remove(&uid) {
                    Some(waiter) => waiter.send(()).unwrap_or_default(),
                    None => self.book.lock().remove(&uid),
                },
                Ok(ToAgent::StatusResync { source, hashes }) => {
                    let session = Arc::clone(self);
                    tokio::spawn(async move { session.send_again(Some(&source), &hashes).await });
                }
                Ok(ToAgent::Nothing) => {}
                Err(error) => {
                    let name = error.work.as_ref().map(|(name, _)| name.as_str());
                    tracing::warn!(work = name, "ignoring an event until it is corrected: {error}");
                    if let Some((name, uid)) = error.work {
                        self.book.lock().mark_unreadable(name, uid);
                    }
                }
            }
        }
        Err(Fault::Unreachable("it has ended the subscription".into()))
    }

    /// Sends the statuses whose hash is listed and differs, or all if none is listed.
    async fn send_again(&self, source: Option<&str>, hashes: &HashMap<String, String>) {
        let entries: Vec<_> = self.book.lock().entries().cloned().collect();
        for entry in entries.iter().filter(|it| source.is_none_or(|source| source == it.source)) {
            let _turn = entry.turn.lock().await;
            let now = self.book.lock().get(entry.work.name()).cloned();
            let Some(now) = now.filter(|now| now.work.status.is_some()) else { continue };
            let report = now.report();
            let differs = hashes.get(&report.uid).is_some_and(|hash| *hash != report.hash());
            if (differs || hashes.is_empty())
                && let Err(fault) = self.send(report, &now.source).await
            {
                tracing::warn!("cannot send the statuses again: {fault}");
                return self.end(fault);
            }
        }
    }
}
