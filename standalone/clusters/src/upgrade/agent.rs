//! The agent's half: every pod, leader or not, follows the order and the trial.

use std::{
    ops::ControlFlow,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use towline_runtime::{Api, Cache, Client, Error, Scope, Shutdown};
use towline_schema::{
    meta::{Meta, ObjectKey},
    work::{ManifestWork, wire::AGENT_LEASE},
};

use super::{
    deployment::Place,
    is_refusal,
    order::{Order, Progress, Report, State},
    plan::{Role, Seen, Step, plan, report},
    successor::{Fault, LeaseWatch},
};

/// The pauses between passes: during a trial, after a failure, and while an old order is there.
const DURING_TRIAL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_mins(1);
/// A hub that hangs must not delay a rollback.
const HUB_PATIENCE: Duration = Duration::from_secs(5);
const NO_DEPLOYMENT: &str = "the agent finds no Deployment that runs it; upgrade it where it \
    runs, or set POD_NAME if its pod has another host name";

/// Carries out the hub's orders to change the agent's image.
pub struct Upgrader {
    works: Cache<ManifestWork>,
    hub: Api<ManifestWork>,
    order: ObjectKey,
    home: Client,
    pod: Option<ObjectKey>,
    refusal: Option<&'static str>,
    leading_since: OnceLock<Instant>,
    retired: OnceLock<()>,
    news: Arc<Notify>,
}

/// What one pass leaves for the next.
#[derive(Default)]
struct Memory {
    /// The deadline of the trial that was open when the Deployment was last read.
    deadline: Option<Timestamp>,
    lease: LeaseWatch,
    last_problem: String,
}

impl Memory {
    fn warn(&mut self, problem: String) {
        if problem != self.last_problem {
            tracing::warn!("{problem}; retrying");
        }
        self.last_problem = problem;
    }
}

impl Upgrader {
    /// `works` are those of `cluster`. `home` is the cluster and namespace that the agent runs in.
    pub fn new(
        hub: &Client,
        works: Cache<ManifestWork>,
        cluster: &str,
        (home, namespace): (&Client, &str),
    ) -> Self {
        let news = Arc::new(Notify::new());
        let announce = Arc::clone(&news);
        works.subscribe(move |old, new| {
            if new.or(old).is_some_and(Order::is_carried_by) {
                announce.notify_one();
            }
        });
        Self {
            works,
            hub: Api::new(&hub.unrestrained()),
            order: Order::key(cluster),
            home: home.unrestrained(),
            pod: own_pod().map(|name| ObjectKey::new(namespace, name)),
            refusal: None,
            leading_since: OnceLock::new(),
            retired: OnceLock::new(),
            news,
        }
    }

    /// Answers every order with this reason, if there is one. A trial that has begun still ends.
    pub fn refusing(self, refusal: Option<&'static str>) -> Self {
        Self { refusal, ..self }
    }

    /// Notes that this process has won the election.
    pub fn begin_leading(&self) {
        self.leading_since.get_or_init(Instant::now);
        self.news.notify_one();
    }

    /// Cancels `term` once a new pod is to take over. Returns if that pod then fails, or this one
    /// is gone. The process must then exit.
    pub async fn run(&self, term: &Shutdown) {
        let mut memory = Memory::default();
        loop {
            let pause = match self.pass(term, &mut memory).await {
                Ok(ControlFlow::Break(())) => return,
                Ok(ControlFlow::Continue(pause)) => pause,
                Err(error) if error.is_conflict() => DURING_TRIAL,
                Err(error) => {
                    memory.warn(error.to_string());
                    RETRY
                }
            };
            drop(timeout(pause, self.news.notified()).await);
        }
    }

    async fn pass(
        &self,
        term: &Shutdown,
        memory: &mut Memory,
    ) -> Result<ControlFlow<(), Duration>, Error> {
        // Before the Deployment, so that a report on an older state of that conflicts.
        let work = self.works.get(&self.order);
        let work = work.as_deref().filter(|work| Order::is_carried_by(work) && !work.is_deleting());
        let role = self.role();
        let is_leaderless = role == Role::Retired && self.is_leaderless(&mut memory.lease).await;
        let mut place = match self.place().await {
            Ok(Some(place)) => place,
            Ok(None) if role == Role::Retired => return Ok(ControlFlow::Break(())),
            Err(error) if !error.is_forbidden() => return Err(error),
            unseen => {
                let why = unseen.err().map_or_else(|| NO_DEPLOYMENT.into(), |it| it.to_string());
                // A claimed order is not refused here, because its trial may have begun.
                let unanswered = work.filter(|work| Report::of(work).is_none());
                self.refuse(unanswered, self.refusal.unwrap_or(&why)).await?;
                if memory.deadline.is_some() {
                    memory.warn(format!("the trial is out of sight: {why}"));
                }
                let now = Timestamp::now();
                let told =
                    work.map(|it| Progress::of(it, now).map_or(State::Unknown, |it| it.state));
                return Ok(unsighted(role, memory.deadline, told, is_leaderless, now));
            }
        };
        memory.deadline = place.setting.open_trial().map(|trial| trial.deadline);

        let order = work.and_then(Order::of);
        let pending = work.filter(|work| Report::of(work).is_none_or(|told| told.is_claim));
        let mut seen = self.observe(&place, role, pending, order.as_ref()).await;
        seen.fault = seen.fault.or(is_leaderless.then_some(Fault::NotLeading));
        let mut told = work.and_then(Report::of);
        match plan(&seen) {
            Step::Wait => {}
            Step::Return => return Ok(ControlFlow::Break(())),
            Step::Answer(state, message) => told = Some(Report::new(state, message)),
            // The pass that finds this on the order begins the trial.
            Step::Claim => told = Some(Report::claim(&place.own_image)),
            Step::Retire => {
                tracing::info!("the new pod has reached the hub; leaving the lease to it");
                self.retired.get_or_init(|| ());
                term.cancel();
            }
            Step::Write(setting) => match place.write(&self.home, *setting).await {
                Ok(()) => log(&place),
                Err(error) if is_refusal(&error) && place.setting.open_trial().is_none() => {
                    self.refuse(pending, &error.to_string()).await?;
                    return Ok(ControlFlow::Continue(AT_REST));
                }
                Err(error) => return Err(error),
            },
        }

        memory.deadline = place.setting.open_trial().map(|trial| trial.deadline);
        let is_trying = memory.deadline.is_some();
        let is_claiming = told.as_ref().is_some_and(|told| told.is_claim);
        let leading = matches!(self.role(), Role::Leader(_)).then_some(place.own_image.as_str());
        let news = order.as_ref().and_then(|order| report(&place.setting, order, told, leading));
        match work.zip(news) {
            Some((work, report)) => self.tell(work, &report).await?,
            None if order.is_none() => self.refuse(pending, "the order is malformed").await?,
            None if is_trying => self.refuse(pending, "another upgrade is under way").await?,
            None => {}
        }
        Ok(ControlFlow::Continue(match work {
            _ if is_trying || is_claiming || self.role() == Role::Retired => DURING_TRIAL,
            Some(_) => AT_REST,
            None => Duration::MAX,
        }))
    }

    fn role(&self) -> Role {
        match (self.retired.get(), self.leading_since.get()) {
            (Some(()), _) => Role::Retired,
            (None, Some(since)) => Role::Leader(since.elapsed()),
            (None, None) => Role::Standby,
        }
    }

    async fn place(&self) -> Result<Option<Place>, Error> {
        let Some(pod) = &self.pod else { return Ok(None) };
        Place::find(&self.home, pod).await
    }

    /// This only hastens a rollback, so an error must not stand in the way of one.
    async fn is_leaderless(&self, watch: &mut LeaseWatch) -> bool {
        let Some(pod) = &self.pod else { return false };
        let key = ObjectKey::new(&pod.namespace, AGENT_LEASE);
        let lease = Api::<Lease>::new(&self.home).get(&key).await.ok().flatten();
        lease.and_then(|it| it.spec).is_some_and(|it| watch.has_lapsed(it, Instant::now()))
    }

    async fn observe<'a>(
        &self,
        place: &'a Place,
        role: Role,
        pending: Option<&ManifestWork>,
        order: Option<&'a Order>,
    ) -> Seen<'a> {
        let (mut is_proven, mut fault) = (false, None);
        match place.setting.open_trial().map(|trial| trial.order.image.as_str()) {
            Some(image) if image == place.own_image => {
                is_proven = place.is_ready && self.reaches_hub().await;
            }
            // This only hastens a rollback, so an error must not stand in the way of one.
            Some(image) => {
                fault = place.pods(&self.home, image).await.ok().and_then(|pods| Fault::of(&pods));
            }
            None => {}
        }
        // Someone who may write only works with an executor must not borrow the agent's own rights.
        let executor = pending.and_then(|work| work.spec.executor.as_ref());
        let refusal = self.refusal.or(executor.map(|_| "an order cannot have an executor"));
        Seen {
            now: Timestamp::now(),
            setting: &place.setting,
            own_image: &place.own_image,
            role,
            order: pending.and(order),
            is_claimed: pending.and_then(Report::of).is_some(),
            obstacle: refusal.map(Into::into).or_else(|| place.obstacle()),
            is_proven,
            fault,
        }
    }

    /// A server checks the right to write before it looks for the object, so a deleted order
    /// fails no trial.
    async fn reaches_hub(&self) -> bool {
        let attempt = async {
            self.hub.current_version(&Scope::namespace(&self.order.namespace)).await?;
            match self.hub.merge_patch_status(&self.order, &json!({})).await {
                Err(error) if !error.is_not_found() => Err(error),
                _ => Ok(()),
            }
        };
        matches!(timeout(HUB_PATIENCE, attempt).await, Ok(Ok(())))
    }

    async fn refuse(&self, unanswered: Option<&ManifestWork>, why: &str) -> Result<(), Error> {
        let Some(work) = unanswered.filter(|_| matches!(self.role(), Role::Leader(_))) else {
            return Ok(());
        };
        self.tell(work, &Report::new(State::Refused, why)).await
    }

    async fn tell(&self, work: &ManifestWork, report: &Report) -> Result<(), Error> {
        if Report::of(work).as_ref() == Some(report) {
            return Ok(());
        }
        let patch = report.patch(work);
        match timeout(HUB_PATIENCE, self.hub.merge_patch_status(&self.order, &patch)).await {
            Ok(written) => drop(self.works.record(written?)),
            Err(_) => self.news.notify_one(),
        }
        Ok(())
    }
}

/// When a pod that cannot read its Deployment tries again. `deadline` is that of the trial it last
/// saw, and `told` is the state of the order, if there is one.
fn unsighted(
    role: Role,
    deadline: Option<Timestamp>,
    told: Option<State>,
    is_leaderless: bool,
    now: Timestamp,
) -> ControlFlow<(), Duration> {
    // It cannot roll back, but after a restart it can do the work again.
    if role == Role::Retired && (is_leaderless || deadline.is_none_or(|end| now > end)) {
        return ControlFlow::Break(());
    }
    ControlFlow::Continue(match told {
        _ if deadline.is_some() || told.is_some_and(State::is_under_way) => RETRY,
        Some(_) => AT_REST,
        None => Duration::MAX,
    })
}

fn log(place: &Place) {
    if let Some(trial) = &place.setting.trial {
        let (image, state) = (&trial.order.image, trial.state);
        tracing::info!(%image, ?state, cause = trial.message, "the upgrade has moved on");
    }
}

/// A pod's host name is its name, unless its spec says otherwise.
fn own_pod() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    variable("POD_NAME").or_else(|| variable("KUBERNETES_SERVICE_HOST").and(variable("HOSTNAME")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::upgrade::order::tests::at;

    #[test]
    fn a_forbidden_read_ends_no_watch_over_a_trial_or_an_order() {
        use ControlFlow::{Break, Continue};
        let leader = Role::Leader(Duration::ZERO);
        let cases = [
            (leader, None, None, false, Continue(Duration::MAX)),
            (leader, None, Some(State::Refused), false, Continue(AT_REST)),
            (Role::Standby, None, Some(State::Starting), false, Continue(RETRY)),
            (leader, Some(200), None, false, Continue(RETRY)),
            (leader, Some(50), None, false, Continue(RETRY)),
            (Role::Retired, Some(200), None, false, Continue(RETRY)),
            (Role::Retired, Some(200), None, true, Break(())),
            (Role::Retired, Some(50), None, false, Break(())),
        ];
        for (role, deadline, told, is_leaderless, expected) in cases {
            let next = unsighted(role, deadline.map(at), told, is_leaderless, at(100));
            assert_eq!(next, expected, "{role:?} {deadline:?} {told:?} {is_leaderless}");
        }
    }
}
