//! The loop: observe, plan, confirm, execute.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::future::{OptionFuture, join3};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;
use towline_runtime::{Client, Error, Index, Next, Priority, Shutdown, metrics};
use towline_schema::{
    argo::Application,
    meta::{Meta, ObjectKey},
    pull::{self, HoldReason, PullWork},
    work::ManifestWork,
};
use towline_switch::Switch;

use crate::{
    Caches, Options,
    brake::{self, Brake, Clearance},
    claims::Claims,
    credentials::Courier,
    execute::Executor,
    fleet::Fleet,
    observed::{Observed, Presence},
    orders::Orders,
    plan::{Action, Plan, plan},
    routes::Routes,
    triggers::Agenda,
};

/// When to look again if a live read contradicts the caches, and no event has come by then.
const CACHE_LAG: Duration = Duration::from_millis(250);
/// When a deletion looks again for the work store.
const UNLISTED_WAIT: Duration = Duration::from_secs(5);

/// Delivers Applications until shutdown. It begins once every cache has synced. If the work store
/// fails before that, it begins with the clusters that do not use it.
pub async fn run(
    client: &Client,
    caches: &Caches,
    switch: &Switch,
    options: Options,
    shutdown: &Shutdown,
) {
    let controller = caches.works.together(|| Controller::new(client, caches, switch, options));
    if shutdown.run_until_cancelled(controller.prepare()).await.is_none() {
        return;
    }
    let Controller { agenda, courier, fleet, orders, .. } = &controller;
    // First, as another thread may move the switch while the caches are taken in.
    let mut positions = switch.subscribe_all();
    caches.works.together(|| {
        orders.follow(caches, switch, agenda);
        agenda.follow(caches);
    });
    let follow_switch = async {
        while positions.changed().await.is_ok() {
            orders.send_all().await;
            agenda.add(fleet.applications(), Priority::Normal);
        }
    };
    let catch_up = async {
        if !caches.works.is_synced() {
            caches.works.synced().await;
            orders.send_all().await;
            agenda.add(fleet.applications(), Priority::Background);
        }
    };
    let follow_routes = fleet.routes.as_ref().map(|routes| routes.follow(caches, agenda));
    let passes = agenda.queue.run(options.workers, shutdown, |key| controller.reconcile(key));
    let credentials = courier.as_ref().map(|it| Box::pin(it.run(fleet, switch, agenda, shutdown)));
    tokio::select! {
        _ = join3(Box::pin(orders.run(fleet, switch, shutdown)), passes, OptionFuture::from(credentials)) => {}
        _ = join3(follow_switch, Box::pin(catch_up), OptionFuture::from(follow_routes)) => {}
    }
}

struct Controller {
    fleet: Fleet,
    switch: Switch,
    agenda: Agenda,
    orders: Orders,
    executor: Executor,
    courier: Option<Courier>,
    claims: Claims,
    brake: Arc<Mutex<Brake>>,
    brake_store: brake::Store,
    /// By hub namespace, the works that the brake holds and that nobody has decided on.
    braked: Index<String, ManifestWork>,
    /// The final state of deleted Applications, until their works have been seen to.
    deleted: Arc<Mutex<HashMap<ObjectKey, Arc<Application>>>>,
}

impl Controller {
    fn new(client: &Client, caches: &Caches, switch: &Switch, options: Options) -> Self {
        let mut fleet = Fleet::new(caches.clone(), options.manifest_limit);
        fleet.routes = Some(Routes::start(client, caches));
        let controller = Self {
            fleet,
            switch: switch.clone(),
            agenda: Agenda::new("propagation"),
            orders: Orders::new(client, caches),
            executor: Executor::new(client, caches.clone()),
            courier: options.credentials.map(|admit| Courier::start(client, caches, admit)),
            claims: Claims::default(),
            brake: Arc::new(Mutex::new(Brake::new(
                options.brake,
                (Instant::now(), Timestamp::now()),
            ))),
            brake_store: brake::Store::new(client, switch.namespace()),
            braked: caches.works.index(|work| {
                let braked =
                    PullWork::new(work).filter(|_| undecided_hold(work) == Some(HoldReason::Brake));
                braked.map(|work| work.application().namespace)
            }),
            deleted: Arc::default(),
        };
        let deleted = Arc::clone(&controller.deleted);
        caches.applications.witness_deletions(move |app| {
            deleted.lock().insert(app.key(), Arc::new(app.clone()));
        });
        caches.applications.subscribe(count_labelled);
        let brake = Arc::clone(&controller.brake);
        caches.works.subscribe(move |old, new| {
            if let Some(gone) = old.filter(|old| new.map(Meta::uid_str) != Some(old.uid_str())) {
                brake.lock().finish(gone.uid_str());
            }
            brake::count_hold(old.and_then(undecided_hold), new.and_then(undecided_hold));
        });
        controller
    }

    async fn prepare(&self) {
        let caches = &self.fleet.caches;
        caches.synced_but_for_a_failing_store().await;
        if let Some(routes) = &self.fleet.routes {
            // The caches report their own failures, and labelled Applications do without them.
            drop(routes.first_attempt().await);
        }
        if let Some(courier) = &self.courier {
            courier.prepare(&self.fleet, &self.switch.states()).await;
        }
        let counted = self.brake_store.load().await;
        // Mostly nothing has been counted, and then no work needs to be read.
        let uids = || caches.works.each().map(|work| work.uid_str().to_owned()).collect();
        let existing: LazyCell<HashSet<_>, _> = LazyCell::new(uids);
        let may_exist = |work: &str| existing.contains(work) || !caches.works.is_synced();
        self.brake.lock().restore(counted, may_exist);
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let event = self.agenda.take_event(&key);
        // Nothing awaits between asking the brake and telling it, and all passes share one task.
        // So two deletions can never both be taken for the last one that is allowed.
        let seen = self.observe(&key);
        if !self.has_listed_works_of(&seen) {
            return Ok(Next::Idle);
        }
        let plan = plan(&seen);
        let is_cancelled = self.tell_brake(&key, &plan);
        if !plan.actions.is_empty() {
            let Some(_claim) = self.claims.claim(&plan.actions) else {
                return Ok(Next::After(CACHE_LAG));
            };
            if !Box::pin(self.executor.confirm(&seen, &plan.actions)).await? {
                return Ok(Next::After(CACHE_LAG));
            }
            if let Some(routes) = self.fleet.routes.as_ref().filter(|_| plan.leaves_agent_mode)
                && !routes.confirm(&key.namespace).await?
            {
                return Ok(Next::After(CACHE_LAG));
            }
            // A new position has put every Application back on the agenda.
            if *self.switch.read_all_since(event).await.of(seen.model) != seen.switch {
                // That leaves out one which has no route and no work yet.
                return Ok(Next::After(CACHE_LAG));
            }
            // Saved first: once the work is gone, nothing else would tell a new leader of it.
            let is_final = |action: &Action| matches!(action, Action::Delete(_) | Action::Hold(_));
            if !plan.doomed.is_empty() && plan.actions.iter().any(is_final) {
                self.save_brake().await?;
            }
            Box::pin(self.executor.run(&seen, &plan.actions)).await?;
        }
        if is_cancelled {
            self.save_brake().await?;
        }
        Ok(plan.wake.map_or(Next::Idle, Next::After))
    }

    fn has_listed_works_of(&self, seen: &Observed) -> bool {
        let target = seen.app.stored().and_then(pull::target).map(|target| target.cluster);
        let others = seen.works.iter().filter_map(|it| it.work.metadata.namespace.as_deref());
        others.chain(target).all(|cluster| self.fleet.caches.works.has_listed(cluster))
    }

    fn observe(&self, key: &ObjectKey) -> Observed {
        let mut deleted = self.deleted.lock();
        let absence = deleted.get(key).cloned().map_or(Presence::Missing, Presence::SeenDeleted);
        let mut seen = self.fleet.observe(key, &self.switch.states(), absence, |work| {
            if self.braked.count(&key.namespace) > 0 {
                return Clearance::Hold;
            } else if !self.fleet.caches.works.is_synced() {
                // Holds that keep the brake engaged may be among the works that are not listed.
                return Clearance::Settling(UNLISTED_WAIT);
            }
            self.brake.lock().clearance(&key.namespace, work.uid_str(), Instant::now())
        });
        if seen.works.is_empty() || seen.app.stored().is_some() {
            deleted.remove(key);
        }
        let trouble = |(courier, app): (&Courier, _)| courier.trouble(app);
        seen.credential_trouble = self.courier.as_ref().zip(seen.app.stored()).and_then(trouble);
        seen
    }

    /// Returns whether the plan takes back a deletion that had been counted.
    fn tell_brake(&self, key: &ObjectKey, plan: &Plan) -> bool {
        let mut brake = self.brake.lock();
        let is_cancelled =
            plan.kept.as_ref().is_some_and(|work| brake.cancel(&key.namespace, work));
        for work in &plan.doomed {
            self.agenda.add(brake.count(key, work, Instant::now()), Priority::Urgent);
        }
        is_cancelled
    }

    async fn save_brake(&self) -> Result<(), Error> {
        self.brake_store.save(|| self.brake.lock().snapshot(Instant::now())).await
    }
}

fn undecided_hold(work: &ManifestWork) -> Option<HoldReason> {
    let work = PullWork::new(work).filter(|pull| !pull.is_leaving())?;
    work.hold().filter(|hold| !hold.approved).map(|hold| hold.reason)
}

fn count_labelled(old: Option<&Application>, new: Option<&Application>) {
    static LABELLED: LazyLock<Gauge> = LazyLock::new(|| {
        metrics::register(
            "labelled_applications",
            "Applications with the pull label",
            Gauge::default(),
        )
    });
    let [old, new] = [old, new].map(|app| i64::from(app.is_some_and(pull::is_labelled)));
    LABELLED.inc_by(new - old);
}
