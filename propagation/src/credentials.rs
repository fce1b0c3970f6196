//! Sends a project's repository Secrets, sealed, to the clusters where its Applications use them.
//!
//! A pass covers one cluster. `needs` finds what its Applications have a claim to, `plan` sets
//! that beside the works that carry credentials there, and this module writes the difference.

mod needs;
mod plan;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use towline_git::ProjectSecrets;
use towline_runtime::{Api, Cache, Client, Error, Index, Next, Priority, Queue, Shutdown};
use towline_schema::{
    argo::Application,
    credential::{Claim, DELIVERED_LABEL, ERRAND, work_key},
    meta::{Meta, ObjectKey},
    pull::{self, PullWork},
    work::{ManifestWork, wire::ERRAND_LABEL},
};
use towline_switch::{States, Switch};

use self::{
    needs::{Needs, Use},
    plan::{Action, Plan, plan},
};
use crate::{
    execute,
    fleet::{Caches, Fleet},
    routes::Routes,
    triggers::{Agenda, gathering, is_same_for_delivery},
};

/// Says whether a project admits an Application, or else why not. The rules are those of whatever
/// syncs Applications, which this crate does not know.
pub type Admit = fn(Claim<'_>) -> Result<(), String>;

const WORKERS: usize = 4;
/// A pass reads all of a cluster's Applications, so the events of this long share one.
const GATHER: Duration = Duration::from_millis(50);
/// How long a Secret must be unwanted before it is withdrawn. The caches of Secrets, projects and
/// Applications are each a little behind, and people replace a Secret by deleting it first.
const SETTLE: Duration = Duration::from_secs(2);

/// What keeps a credential from each Application of one cluster.
type Troubles = HashMap<ObjectKey, String>;

pub(crate) struct Courier {
    admit: Admit,
    secrets: Cache<Secret>,
    /// By the project that they name, which is in their own namespace.
    secrets_by_project: Index<ObjectKey, Secret>,
    works_by_cluster: Index<String, ManifestWork>,
    queue: Queue<String>,
    troubles: Mutex<HashMap<String, Troubles>>,
    /// By cluster and Secret, since when it has been unwanted there.
    unwanted: Mutex<HashMap<String, HashMap<ObjectKey, Instant>>>,
}

impl Courier {
    pub(crate) fn start(client: &Client, caches: &Caches, admit: Admit) -> Self {
        let secrets = Cache::start(Api::<Secret>::new(client), ProjectSecrets::scope());
        Self {
            admit,
            secrets_by_project: secrets.index(project_of),
            works_by_cluster: caches.works.index(|work| work.metadata.namespace.clone()),
            secrets,
            queue: Queue::new("credentials"),
            troubles: Mutex::default(),
            unwanted: Mutex::default(),
        }
    }

    /// Why a credential that the Application needs has not reached its cluster, if that is known.
    pub(crate) fn trouble(&self, app: &Application) -> Option<String> {
        self.troubles.lock().get(pull::target(app)?.cluster)?.get(&app.key()).cloned()
    }

    /// Finds the troubles that the last leader showed, so that their conditions do not flicker.
    pub(crate) async fn prepare(&self, fleet: &Fleet, switch: &States) {
        // The cache reports its own failure, and Applications are delivered all the same.
        if self.secrets.first_attempt().await.is_ok() {
            for cluster in fleet.caches.clusters.all() {
                let troubles = self.plan(fleet, switch, cluster.name()).troubles;
                self.troubles.lock().insert(cluster.name().into(), troubles);
            }
        }
    }

    pub(crate) async fn run(
        &self,
        fleet: &Fleet,
        switch: &Switch,
        agenda: &Agenda,
        shutdown: &Shutdown,
    ) {
        if shutdown.run_until_cancelled(self.secrets.synced()).await.is_none() {
            return;
        }
        let news_for_all = self.follow(&fleet.caches);
        let mut positions = switch.subscribe_all();
        let fan_out = async {
            loop {
                let mut works = 0;
                for cluster in fleet.caches.clusters.each() {
                    self.queue.add_after(cluster.name().into(), GATHER);
                    works += self.works_by_cluster.count(cluster.name());
                }
                // Together, those passes read every work. News of this time shares the next round.
                sleep(gathering(Duration::ZERO, works)).await;
                tokio::select! {
                    () = news_for_all.notified() => {}
                    Ok(()) = positions.changed() => {}
                }
            }
        };
        let pass = |cluster| self.reconcile(fleet, switch, agenda, cluster);
        tokio::select! {
            () = self.queue.run(WORKERS, shutdown, pass) => {}
            () = fan_out => {}
        }
    }

    /// Returns what tells of a change that may bear on any cluster.
    fn follow(&self, caches: &Caches) -> Arc<Notify> {
        let (queue, works) = (self.queue.clone(), self.works_by_cluster.clone());
        let gather = move |cluster: &str| {
            queue.add_after(cluster.into(), gathering(GATHER, works.count(cluster)));
        };
        let (for_application, for_work) = (gather.clone(), gather.clone());
        caches.applications.subscribe(move |old, new| {
            if old.zip(new).is_none_or(|(old, new)| !is_same_for_delivery(old, new)) {
                for target in old.into_iter().chain(new).filter_map(pull::target) {
                    for_application(target.cluster);
                }
            }
        });
        let queue = self.queue.clone();
        caches.works.subscribe_to_changes(move |old, new| {
            let Some(work) = new.or(old) else { return };
            // The feedback on an Application is the most frequent event, and changes no need.
            let version = |it: &ManifestWork| (it.generation(), it.metadata.annotations.clone());
            if work.label(ERRAND_LABEL) == Some(ERRAND) {
                queue.add_after(work.key().namespace, GATHER);
            } else if PullWork::new(work).is_some() && old.map(version) != new.map(version) {
                for_work(&work.key().namespace);
            }
        });
        caches.clusters.subscribe(move |old, new| {
            if let Some(cluster) =
                new.or(old).filter(|_| old.map(needs::is_served) != new.map(needs::is_served))
            {
                gather(cluster.name());
            }
        });
        let news = Arc::new(Notify::new());
        tell(&self.secrets, &news);
        tell(&caches.projects, &news);
        tell(&caches.decisions, &news);
        tell(&caches.argo_deployments, &news);
        news
    }

    fn plan(&self, fleet: &Fleet, switch: &States, cluster: &str) -> Plan {
        let registration = fleet.caches.clusters.get(&ObjectKey::cluster_scoped(cluster));
        if !registration.as_deref().is_some_and(needs::is_served) {
            return Plan::default();
        }
        let (works, mut needs) = (self.works_by_cluster.get(cluster), Needs::default());
        for work in works.iter().filter_map(|work| PullWork::new(work)) {
            let app = fleet.caches.applications.get(&work.application());
            // Under a switch that is not on, a work keeps what it has and gets nothing new.
            let app =
                app.filter(|app| pull::model(app).is_some_and(|it| switch.of(it).is_enabled()));
            let usage = Use::of(work, app.as_deref(), |app, target| fleet.admit(app, target));
            needs.add(&usage, self.admit, |project| self.secrets_by_project.get(project));
        }
        let is_current = |secret: &ObjectKey, project: &ObjectKey| {
            self.secrets.get(secret).and_then(|it| project_of(&it)).as_ref() == Some(project)
        };
        plan(cluster, needs, &works, is_current)
    }

    async fn reconcile(
        &self,
        fleet: &Fleet,
        switch: &Switch,
        agenda: &Agenda,
        cluster: String,
    ) -> Result<Next, Error> {
        let began = Instant::now();
        let states = switch.states();
        let Plan { mut actions, mut troubles } = self.plan(fleet, &states, &cluster);
        let has_agent_mode = fleet.routes.as_ref().is_some_and(Routes::is_in_use);
        let is_on = states.basic.is_enabled() || (has_agent_mode && states.agent.is_enabled());
        let is_waiting = self.put_off_withdrawals(&fleet.caches, &cluster, &mut actions);
        let mut outcome = Ok(if is_waiting { Next::After(SETTLE) } else { Next::Idle });
        if !actions.is_empty() && is_on && switch.read_all_since(began).await == states {
            for action in actions {
                let Err(error) = execute(&fleet.caches.works, &cluster, &action).await else {
                    continue;
                };
                if let Action::Send { users, .. } = action
                    && error.is_lasting()
                {
                    troubles.extend(users.into_iter().map(|app| (app, error.to_string())));
                }
                outcome = Err(error);
            }
        }
        let mut all = self.troubles.lock();
        let shown = all.remove(&cluster).unwrap_or_default();
        let changed = shown.keys().chain(troubles.keys());
        let changed = changed.filter(|app| shown.get(*app) != troubles.get(*app));
        agenda.add(changed.cloned(), Priority::Normal);
        all.extend((!troubles.is_empty()).then_some((cluster, troubles)));
        outcome
    }

    /// Takes out the withdrawals that have not settled, or that rest on a cache which has lost
    /// its watch. Returns whether there were any.
    fn put_off_withdrawals(
        &self,
        caches: &Caches,
        cluster: &str,
        actions: &mut Vec<Action>,
    ) -> bool {
        let Caches { applications, works, projects, .. } = caches;
        let failures =
            [self.secrets.failure(), applications.failure(), works.failure(), projects.failure()];
        let (count, mut all) = (actions.len(), self.unwanted.lock());
        let earlier = all.remove(cluster).filter(|_| failures.iter().all(Option::is_none));
        actions.retain(|action| {
            let Action::Withdraw { secret, .. } = action else { return true };
            let since = earlier.as_ref().and_then(|earlier| earlier.get(secret).copied());
            let since = since.unwrap_or_else(Instant::now);
            all.entry(cluster.into()).or_default().insert(secret.clone(), since);
            since.elapsed() >= SETTLE
        });
        actions.len() < count
    }
}

/// The project that a Secret is kept to. One that an agent unsealed on the hub's own cluster is no
/// source, or it would keep itself from being withdrawn.
fn project_of(secret: &Secret) -> Option<ObjectKey> {
    let is_source = secret.label(DELIVERED_LABEL).is_none() && !secret.is_deleting();
    let project = ProjectSecrets::project_of(secret).filter(|_| is_source)?;
    Some(ObjectKey::new(secret.key().namespace, project))
}

fn tell<T>(cache: &Cache<T>, news: &Arc<Notify>)
where
    T: kube::Resource + serde::de::DeserializeOwned + Send + Sync + 'static,
{
    let news = Arc::clone(news);
    cache.subscribe(move |_, _| news.notify_one());
}

async fn execute(works: &Cache<ManifestWork>, cluster: &str, action: &Action) -> Result<(), Error> {
    let (secret, work, deed) = match action {
        Action::Send { secret, work, .. } => (secret, work, "updated the work of a credential"),
        Action::Withdraw { secret, work } => (secret, work, "withdrew a credential"),
        Action::Delete(work) => return execute::delete(works.api(), work).await,
    };
    let key = work_key(cluster, secret);
    match work.metadata.uid {
        Some(_) => works.replace(&key, work).await?,
        None => works.create(&key, work).await?,
    };
    tracing::info!(%secret, work = %key, "{deed}");
    Ok(())
}
