//! The hub's half: giving one cluster an order, and following it to its end.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use towline_runtime::{Api, Client, Error, Preconditions, Scope};
use towline_schema::{
    cluster::ManagedCluster,
    meta::{Meta, ObjectKey},
    work::{ManifestWork, wire::upgrade::WORK},
};

use super::{
    is_refusal,
    order::{Image, Order, Progress, Report, State},
};

/// How long an order is good for. It allows for clocks that disagree.
const VALIDITY: Duration = Duration::from_mins(10);
/// An agent that is connected answers within a second.
const ANSWER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

/// What to ask of each agent.
#[derive(Clone, Debug)]
pub struct Request {
    image: Image,
    timeout: Duration,
    soak: Duration,
}

impl Request {
    /// The new pod has `timeout` to reach the hub, and must then lead for `soak`.
    pub fn new(image: Image, timeout: Duration, soak: Duration) -> Self {
        Self { image, timeout, soak }
    }

    fn order(&self, previous: Option<Image>) -> Order {
        let seconds = |time: Duration| time.as_secs().try_into().unwrap_or(u16::MAX);
        Order {
            image: self.image.clone(),
            previous,
            expires: Timestamp::now() + VALIDITY,
            timeout_seconds: seconds(self.timeout),
            soak_seconds: seconds(self.soak),
        }
    }
}

/// The last upgrade of each cluster that has had one.
pub async fn progress_by_cluster(hub: &Client) -> Result<HashMap<String, Progress>, Error> {
    let (scope, now) = (Scope::object(&Order::key("")), Timestamp::now());
    let entry = |work: ManifestWork| Some((work.key().namespace, Progress::of(&work, now)?));
    Ok(Api::new(hub).list_where(&scope, entry).await?.into_iter().collect())
}

/// The image that an upgrade gave this cluster's agent, if it still runs that.
pub async fn kept_image(hub: &Client, cluster: &str) -> Result<Option<Image>, Error> {
    Ok(Api::<ManifestWork>::new(hub).get(&Order::key(cluster)).await?.as_ref().and_then(kept))
}

/// It comes from the order, since whoever has stolen an agent's token can write any report.
fn kept(work: &ManifestWork) -> Option<Image> {
    let order = Order::authorized(work).filter(|_| !work.is_deleting())?;
    // A pod that has failed its trial may still lead for a moment.
    let is_passing = |it: &Report| {
        it.state == State::RolledBack && it.running.as_deref() == Some(order.image.as_str())
    };
    let Some(running) = Report::of(work).filter(|it| !is_passing(it)).and_then(|it| it.running)
    else {
        return order.previous;
    };
    [Some(order.image), order.previous].into_iter().flatten().find(|it| it.as_str() == running)
}

/// Has one cluster's agent try an image, and returns the outcome. It follows a trial of that image
/// that is under way, and outlasts a restart of the hub. Dropping the future stops no trial.
pub async fn upgrade(hub: &Client, cluster: &str, request: &Request) -> Progress {
    let (works, key, asked) = (Api::new(hub), Order::key(cluster), Instant::now());
    let mut sender = Sender { hub, works, key, request, order: None, is_placed: false, asked };
    let mut deadline = None;
    loop {
        let problem = match sender.step().await {
            Ok(Some(outcome)) => return outcome,
            Ok(None) => "its agent has not told the outcome; look at the cluster".into(),
            Err(error) if error.is_not_found() || error.is_namespace_terminating() => {
                return sender.outcome(State::Silent, error.to_string());
            }
            Err(error) if is_refusal(&error) => {
                return sender.outcome(State::Unknown, error.to_string());
            }
            Err(error) => {
                // The agent could not have answered meanwhile.
                sender.asked = Instant::now();
                error.to_string()
            }
        };
        let longest = || sender.order.clone().unwrap_or_else(|| request.order(None)).longest();
        if Instant::now() > *deadline.get_or_insert_with(|| asked + ANSWER + longest()) {
            return sender.outcome(State::Unknown, problem);
        }
        sleep(POLL).await;
    }
}

struct Sender<'a> {
    hub: &'a Client,
    works: Api<ManifestWork>,
    key: ObjectKey,
    request: &'a Request,
    /// The order to follow, once it is chosen.
    order: Option<Order>,
    /// Whether that has been seen on the hub.
    is_placed: bool,
    asked: Instant,
}

impl Sender<'_> {
    async fn step(&mut self) -> Result<Option<Progress>, Error> {
        let work = self.works.get(&self.key).await?;
        if self.order.is_none()
            && let Some(outcome) = self.choose(work.as_ref()).await?
        {
            return Ok(Some(outcome));
        }
        let is_overdue = self.asked.elapsed() > ANSWER.min(self.request.timeout);
        match work {
            Some(work) if Order::of(&work) == self.order => {
                self.is_placed = true;
                return self.follow(&work, is_overdue).await;
            }
            _ if self.is_placed => {
                let why = "its order was deleted or replaced; the agent goes on by itself";
                return Ok(Some(self.outcome(State::Unknown, why)));
            }
            Some(work) if work.is_deleting() && is_overdue => {
                let why = format!("the last order, work {}, still waits for a finalizer", self.key);
                return Ok(Some(self.outcome(State::Silent, why)));
            }
            Some(work) => self.withdraw(&work).await?,
            None => {}
        }
        if let Some(order) = &self.order {
            self.works
                .create(&self.key, &order.work(&self.key.namespace))
                .await
                .map(drop)
                .or_else(
                    // The last order has not gone yet.
                    |error| if error.is_conflict() { Ok(()) } else { Err(error) },
                )?;
        }
        Ok(None)
    }

    /// Chooses the order to follow, or returns why the cluster gets none. An outcome that is stored
    /// may be stale, so the agent is asked again.
    async fn choose(&mut self, work: Option<&ManifestWork>) -> Result<Option<Progress>, Error> {
        let last = work.and_then(|work| Progress::of(work, Timestamp::now()));
        let is_same = last.as_ref().is_some_and(|last| last.image == self.request.image);
        let name = ObjectKey::cluster_scoped(&self.key.namespace);
        let cluster = Api::<ManagedCluster>::new(self.hub).get(&name).await?;
        let outcome = match last {
            Some(last) if is_same && last.state.is_under_way() => {
                self.order = work.and_then(Order::of);
                return Ok(None);
            }
            Some(last) if last.state.is_under_way() => {
                let why = format!("it is trying {}; wait for that to end", last.image);
                self.outcome(State::Refused, why)
            }
            _ if work.is_some_and(|work| !Order::is_carried_by(work)) => {
                self.outcome(State::Refused, format!("another work is named {WORK}; rename that"))
            }
            _ if cluster.is_none_or(|cluster| cluster.is_unreachable()) => self
                .outcome(State::Silent, "the cluster is unavailable; repeat this once it is back"),
            _ => {
                self.order = Some(self.request.order(work.and_then(kept)));
                return Ok(None);
            }
        };
        Ok(Some(outcome))
    }

    /// An order that nobody takes up is withdrawn, so that no agent finds it when nobody watches.
    async fn follow(
        &self,
        work: &ManifestWork,
        is_overdue: bool,
    ) -> Result<Option<Progress>, Error> {
        let Some(progress) = Progress::of(work, Timestamp::now()) else { return Ok(None) };
        let outcome = match progress.state {
            State::Waiting if is_overdue => self.outcome(
                State::Silent,
                "its agent gave no answer; if it runs, it is an older towline, so change the \
                 image on the cluster",
            ),
            State::Waiting | State::Starting | State::Soaking => return Ok(None),
            State::Unsupported => progress,
            _ => return Ok(Some(progress)),
        };
        self.withdraw(work).await?;
        Ok(Some(outcome))
    }

    /// It fails if the agent has answered since `work` was read.
    async fn withdraw(&self, work: &ManifestWork) -> Result<(), Error> {
        if work.is_deleting() || !Order::is_carried_by(work) {
            return Ok(());
        }
        let resource_version = work.metadata.resource_version.as_deref();
        self.works.delete(&self.key, Preconditions { uid: work.uid_str(), resource_version }).await
    }

    fn outcome(&self, state: State, message: impl Into<String>) -> Progress {
        Progress::new(&self.request.image, state, message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::upgrade::order::tests::{at, order};

    fn work(answer: Option<(State, &str)>) -> ManifestWork {
        let mut work = Order { previous: "old".parse().ok(), ..order() }.work("east");
        if let Some((state, image)) = answer {
            let report = Report { running: Some(image.into()), ..Report::new(state, "") };
            work.status = serde_json::from_str(&report.patch(&work)["status"].to_string()).unwrap();
        }
        work
    }

    #[test]
    fn only_an_image_that_was_ordered_with_full_rights_is_kept() {
        let account = json!({"namespace": "team", "name": "deployer"});
        let executor = json!({"subject": {"type": "ServiceAccount", "serviceAccount": account}});
        let cases = [
            (None, Some("old")),
            (Some((State::Upgraded, "new")), Some("new")),
            (Some((State::Unchanged, "new")), Some("new")),
            (Some((State::RolledBack, "old")), Some("old")),
            (Some((State::RolledBack, "new")), Some("old")),
            (Some((State::Upgraded, "forged")), None),
        ];
        for (answer, expected) in cases {
            assert_eq!(kept(&work(answer)).as_ref().map(Image::as_str), expected, "{answer:?}");

            let mut limited = work(answer);
            limited.spec.executor = serde_json::from_value(executor.clone()).unwrap();
            assert_eq!((kept(&limited), Progress::of(&limited, at(0))), (None, None), "{answer:?}");

            let mut leaving = work(answer);
            leaving.metadata.deletion_timestamp = serde_json::from_value(json!(at(0))).unwrap();
            assert_eq!(kept(&leaving), None, "{answer:?}");
        }
    }
}
