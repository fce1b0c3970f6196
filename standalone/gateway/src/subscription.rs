//! One agent's stream of events. It does its own reading, and only as fast as the agent listens.

use std::{
    collections::{HashSet, VecDeque},
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::{StreamExt, stream, stream::BoxStream};
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tonic::Status;
use towline_cloudevents::{
    codec::{self, Occasion, Resync},
    event::Event,
};
use towline_runtime::metrics::register;
use towline_schema::{
    meta::{Meta, ObjectKey},
    pull::FreezeSignal,
};

use crate::{
    Gateway,
    door::{Agent, Right},
    fleet::Item,
    revocation,
    works::{Work, Works},
};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);

static OPEN: LazyLock<Gauge> = LazyLock::new(|| {
    register("gateway_subscriptions", "Agents that get their works over gRPC", Gauge::default())
});

struct Subscription {
    gateway: Arc<Gateway>,
    agent: Agent,
    /// OCM's agent would take an echo or a freeze signal for a work to apply.
    is_towline: bool,
    queue: mpsc::Receiver<Item>,
    /// The rest of the answer to a resync. The changes that came during its read follow it.
    answer: VecDeque<Item>,
    next_heartbeat: Instant,
    /// A task of its own, so that a slow API server holds up no event, and a slow agent no check.
    revocation: JoinSet<Status>,
    _seat: OwnedSemaphorePermit,
}

/// The events of the agent's cluster from now on. The stream ends with the first error.
pub(crate) fn open(
    gateway: Arc<Gateway>,
    agent: Agent,
    id: &str,
    is_towline: bool,
) -> Result<BoxStream<'static, Result<Event, Status>>, Status> {
    gateway.works.check(&agent.cluster)?;
    let cluster = gateway.fleet.cluster(&agent.cluster);
    let subscription = Subscription {
        _seat: cluster.subscriptions.take()?,
        queue: cluster.listen(id),
        answer: VecDeque::new(),
        next_heartbeat: Instant::now() + HEARTBEAT_INTERVAL,
        revocation: JoinSet::from_iter([until_revoked(Arc::clone(&gateway), agent.clone())]),
        gateway,
        agent,
        is_towline,
    };
    OPEN.inc();
    let events = stream::try_unfold(subscription, |mut subscription| async {
        Ok(Some((subscription.next().await?, subscription)))
    });
    Ok(events.boxed())
}

async fn until_revoked(gateway: Arc<Gateway>, agent: Agent) -> Status {
    revocation::awaited(|| gateway.door.check(&agent, Right::ReadWorks)).await
}

impl Drop for Subscription {
    fn drop(&mut self) {
        OPEN.dec();
    }
}

impl Subscription {
    async fn next(&mut self) -> Result<Event, Status> {
        loop {
            let Some(item) = self.next_item().await? else { return self.heartbeat() };
            let Gateway { works, door, .. } = &*self.gateway;
            match item {
                Item::Work(work, occasion) => {
                    if work.is_deleting() {
                        door.check_now(&self.agent, Right::ReadWorks).await?;
                    }
                    return Ok(codec::work(&work, occasion));
                }
                Item::Echo(work) if self.is_towline => {
                    return Ok(codec::work(&work, Occasion::Updated));
                }
                Item::Signal if self.is_towline => {
                    return Ok(match self.signal() {
                        Some(work) => codec::work(&work, Occasion::Updated),
                        None => codec::missing(&self.agent.cluster, FreezeSignal::NAME),
                    });
                }
                Item::Echo(_) | Item::Signal => {}
                Item::Missing(uid) => return Ok(codec::missing(&self.agent.cluster, &uid)),
                Item::Resync(request) => {
                    let mut works = read(works, &request.0).await?;
                    door.check_now(&self.agent, Right::ReadWorks).await?;
                    works.extend(self.signal());
                    self.answer = answer(&request.0, works);
                }
            }
        }
    }

    fn signal(&self) -> Option<Work> {
        let work = self.gateway.fleet.signal().to_work(&self.agent.cluster);
        work.filter(|_| self.is_towline).map(Arc::new)
    }

    /// `None` when a heartbeat is due.
    async fn next_item(&mut self) -> Result<Option<Item>, Status> {
        if !self.answer.is_empty() {
            return Ok(self.answer.pop_front());
        }
        let behind = || Status::unavailable("the subscription has fallen behind the hub");
        tokio::select! {
            biased;
            Some(end) = self.revocation.join_next() => {
                Err(end.unwrap_or_else(|_| Status::internal("the hub cannot check the token")))
            }
            () = sleep_until(self.next_heartbeat) => Ok(None),
            item = self.queue.recv() => item.ok_or_else(behind).map(Some),
        }
    }

    /// An agent must not think that it follows a hub that has lost its store.
    fn heartbeat(&mut self) -> Result<Event, Status> {
        self.gateway.works.check(&self.agent.cluster)?;
        self.next_heartbeat = Instant::now() + HEARTBEAT_INTERVAL;
        Ok(codec::heartbeat())
    }
}

/// A live read: a failure ends the stream, and nothing is called missing.
async fn read(works: &Works, request: &Resync) -> Result<Vec<Work>, Status> {
    match &request.only {
        Some(name) => {
            Ok(Vec::from_iter(works.find(&ObjectKey::new(&request.cluster, name)).await?))
        }
        None => works.list(&request.cluster).await,
    }
}

/// Every work is sent, as the agent's versions do not tell of labels and annotations.
fn answer(request: &Resync, works: Vec<Work>) -> VecDeque<Item> {
    let present: HashSet<_> = works.iter().map(|work| work.uid_str().to_owned()).collect();
    let missing = request.versions.iter().filter(|(uid, _)| !present.contains(uid));
    let works = works.into_iter().map(|work| Item::Work(work, Occasion::Resync));
    works.chain(missing.map(|(uid, _)| Item::Missing(uid.clone()))).collect()
}
