//! The agent's half: every pod, leader or not, follows the order and the trial.

use std::{
    ops::ControlFlow,
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};
use towline_runtime::{Api, Cache, Client, Error, Scope, Shutdown};
use towline_schema::{
    meta::{Meta, ObjectKey},
    work::ManifestWork,
};

use super::{
    deployment::Place,
    order::{Order, Report, State},
    plan::{Role, Seen, Step, plan, report},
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
        let mut last_problem = String::new();
        loop {
            let pause = match self.pass(term).await {
                Ok(ControlFlow::Break(())) => return,
                Ok(ControlFlow::Continue(pause)) => pause,
                Err(error) if error.is_conflict() => DURING_TRIAL,
                Err(error) => {
                    let problem = error.to_string();
                    if problem != last_problem {
                        tracing::warn!("{problem}; retrying");
                    }
                    last_problem = problem;
                    RETRY
                }
            };
            drop(timeout(pause, self.news.notified()).await);
        }
    }

    async fn pass(&self, term: &Shutdown) -> Result<ControlFlow<(), Duration>, Error> {
        // Before the Deployment, so that a report on an older state of that conflicts.
        let work = self.works.get(&self.order);
        let work = work.as_deref().filter(|work| Order::is_carried_by(work) && !work.is_deleting());
        let role = self.role();
        let unanswered = work.filter(|work| Report::of(work).is_none());
        let mut place = match self.place().await? {
            Ok(place) => place,
            Err(_) if role == Role::Retired => return Ok(ControlFlow::Break(())),
            Err(why) => {
                self.refuse(unanswered, self.refusal.unwrap_or(&why)).await?;
                return Ok(ControlFlow::Continue(Duration::MAX));
            }
        };

        let order = work.and_then(Order::of);
        let seen = self.observe(&place, role, unanswered, order.as_ref()).await;
        let mut told = work.and_then(Report::of);
        match plan(&seen) {
            Step::Wait => {}
            Step::Return => return Ok(ControlFlow::Break(())),
            Step::Answer(state, message) => told = Some(Report { state, message, running: None }),
            Step::Retire => {
                tracing::info!("the new pod has reached the hub; leaving the lease to it");
                self.retired.get_or_init(|| ());
                term.cancel();
            }
            Step::Write(setting) => match place.write(&self.home, *setting).await {
                Ok(()) => log(&place),
                Err(error) if error.is_lasting() && place.setting.open_trial().is_none() => {
                    self.refuse(unanswered, &error.to_string()).await?;
                    return Ok(ControlFlow::Continue(AT_REST));
                }
                Err(error) => return Err(error),
            },
        }

        let is_trying = place.setting.open_trial().is_some();
        let news = order.as_ref().and_then(|order| report(&place.setting, order, told));
        match work.zip(news) {
            Some((work, report)) => self.tell(work, &report).await?,
            None if order.is_none() => self.refuse(unanswered, "the order is malformed").await?,
            None if is_trying => self.refuse(unanswered, "another upgrade is under way").await?,
            None => {}
        }
        Ok(ControlFlow::Continue(match work {
            _ if is_trying || self.role() == Role::Retired => DURING_TRIAL,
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

    /// The inner error says why this agent has no Deployment to change.
    async fn place(&self) -> Result<Result<Place, String>, Error> {
        let Some(pod) = &self.pod else { return Ok(Err(NO_DEPLOYMENT.into())) };
        match Place::find(&self.home, pod).await {
            Err(error) if error.is_forbidden() => Ok(Err(error.to_string())),
            found => Ok(found?.ok_or_else(|| NO_DEPLOYMENT.into())),
        }
    }

    async fn observe<'a>(
        &self,
        place: &'a Place,
        role: Role,
        unanswered: Option<&ManifestWork>,
        order: Option<&'a Order>,
    ) -> Seen<'a> {
        let (mut is_proven, mut failure) = (false, None);
        match place.setting.open_trial().map(|trial| trial.order.image.as_str()) {
            Some(image) if image == place.own_image => {
                is_proven = place.is_ready && self.reaches_hub().await;
            }
            // This only hastens a rollback, so an error must not stand in the way of one.
            Some(image) => failure = place.failure(&self.home, image).await.unwrap_or_default(),
            None => {}
        }
        // Someone who may write only works with an executor must not borrow the agent's own rights.
        let executor = unanswered.and_then(|work| work.spec.executor.as_ref());
        let refusal = self.refusal.or(executor.map(|_| "an order cannot have an executor"));
        Seen {
            now: Timestamp::now(),
            setting: &place.setting,
            own_image: &place.own_image,
            role,
            order: unanswered.and(order),
            obstacle: refusal.map(Into::into).or_else(|| place.obstacle()),
            is_proven,
            failure,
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
        self.tell(work, &Report { state: State::Refused, message: why.into(), running: None }).await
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
