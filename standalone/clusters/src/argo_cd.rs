//! The agent's view of Argo CD on its cluster: who syncs, and when to hand over.
//!
//! The add-on installs Argo CD by an Application, which the agent syncs like any other. That sync
//! creates the very controller that the agent stands aside for, so the agent waits for its end.
//! Nothing of this is remembered, and a restarted agent comes to the same conclusions.

mod progress;
mod report;

use std::sync::OnceLock;

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::watch;
use towline_runtime::{Api, Cache, Client, Error, Lookout, Outage, Scope, Shutdown};
use towline_schema::{
    argo::Application,
    counterpart::Counterpart,
    gitops::{Syncer, install},
    meta::{Meta, ObjectKey},
};

use self::progress::{Duty, Installation, Presence, Role, Seen};
pub(crate) use self::report::{Report, Stage};

/// Follows Argo CD's application controller on an agent's cluster, from when it is first asked.
pub struct ArgoCdWatch {
    spoke: Client,
    controllers: OnceLock<[Cache<Workload>; 2]>,
    installations: OnceLock<Cache<Installation>>,
    /// Its receivers also hear of each change to the caches.
    role: watch::Sender<Role>,
}

impl ArgoCdWatch {
    /// For an agent that does not sync Applications.
    pub fn new(spoke: &Client) -> Self {
        let (controllers, installations) = Default::default();
        // A backlog of works under a rate limit must not hold up a heartbeat.
        Self {
            spoke: spoke.unrestrained(),
            controllers,
            installations,
            role: watch::Sender::new(Role::Off),
        }
    }

    /// Notes that the agent syncs whether or not there is an Argo CD.
    pub fn sync_regardless(&self) {
        self.role.send_replace(Role::Regardless);
    }

    /// Notes that the agent syncs, but has yet to call [`Self::sync_until_handover`].
    pub fn expect_to_sync(&self) {
        self.role.send_replace(Role::Starting);
    }

    /// Runs `sync` for as long as the agent is needed, and returns then or at shutdown. Its argument
    /// is the only Application that is left to the agent, if Argo CD has taken over the others.
    ///
    /// `namespace` is the agent's own. Argo CD is not installed on a cluster that `is_hub`.
    pub async fn sync_until_handover<F: Future<Output = ()>>(
        &self,
        namespace: &str,
        is_hub: bool,
        shutdown: &Shutdown,
        sync: impl Fn(Option<ObjectKey>) -> F,
    ) {
        let start = async {
            let recorded =
                Lookout::recorded(&self.spoke, namespace, Counterpart::ApplicationController).await;
            for cache in self.controllers() {
                cache.synced().await;
            }
            // An agent that may not list these can still sync some namespace.
            drop(self.installations().first_attempt().await);
            if recorded.is_some() { Duty::Nothing } else { self.next_duty(None).await }
        };
        let Some(mut duty) = shutdown.run_until_cancelled(start).await else { return };
        loop {
            let only = match &duty {
                Duty::Everything => None,
                Duty::Installation(key) => {
                    tracing::info!("Argo CD runs; syncing only {key}, until that is complete");
                    Some(key.clone())
                }
                Duty::Nothing => break,
            };
            self.role.send_replace(if is_hub { Role::OnTheHub } else { Role::InCharge });
            duty = tokio::select! {
                biased;
                next = self.next_duty(Some(&duty)) => next,
                () = sync(only) => return,
            };
        }
        self.role.send_replace(Role::Aside);
    }

    /// Waits for a duty that differs from `current`.
    async fn next_duty(&self, current: Option<&Duty>) -> Duty {
        let (mut changes, mut outage) = (self.changes(), Outage::default());
        loop {
            changes.mark_unchanged();
            let seen = self.seen();
            let duty = seen.duty();
            if duty == Duty::Nothing && seen.installation.is_none() {
                // Standing aside is for good, and one watch may be ahead of the other.
                match self.installations().api().list(&installations()).await.map(|mut it| it.pop())
                {
                    Ok(Some(live)) => drop(self.installations().record(live)),
                    Ok(None) | Err(Error::NotServed { .. }) => return duty,
                    Err(error) if error.is_forbidden() => return duty,
                    Err(error) => outage.endure(&error).await,
                }
            } else if Some(&duty) == current {
                drop(changes.changed().await);
            } else {
                return duty;
            }
        }
    }

    /// Waits until the controllers have been listed, or have failed to be.
    pub(crate) async fn first_attempt(&self) {
        for cache in self.controllers() {
            drop(cache.first_attempt().await);
        }
        drop(self.changes().wait_for(|role| *role != Role::Starting).await);
    }

    /// Waits until a watch that is not following its server does so. If it then finds nothing new,
    /// [`Self::changes`] tells nobody.
    pub(crate) async fn recovery(&self) {
        async fn of<T: Resource + DeserializeOwned + Send + Sync + 'static>(
            cache: Option<&Cache<T>>,
        ) {
            match cache.filter(|cache| !cache.is_synced() || cache.failure().is_some()) {
                Some(cache) => cache.current().await,
                None => std::future::pending().await,
            }
        }
        let [sets, deployments] = self.controllers();
        tokio::select! {
            () = of(Some(sets)) => {}
            () = of(Some(deployments)) => {}
            () = of(self.installations.get()) => {}
        }
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    /// What a heartbeat says. A watch that has failed knows nothing.
    pub(crate) fn news(&self) -> (Option<Syncer>, Option<Report>) {
        let is_current = |it: &Cache<Workload>| it.is_synced() && it.failure().is_none();
        if !self.controllers().iter().all(is_current) {
            return (None, None);
        }
        let seen = self.seen();
        let is_listed = self.installations.get().is_none_or(Cache::is_synced);
        (seen.syncer(), seen.report().filter(|_| is_listed))
    }

    fn seen(&self) -> Seen {
        let presence = |workload: &Workload| match workload.status.ready_replicas {
            1.. => Presence::Ready,
            _ => Presence::Idle,
        };
        let workloads = self.controllers().iter().flat_map(Cache::all);
        let installations = self.installations.get().map(Cache::all).unwrap_or_default();
        Seen {
            role: *self.role.borrow(),
            controller: workloads.map(|it| presence(&it)).max().unwrap_or(Presence::Absent),
            installation: installations.into_iter().min_by_key(|it| it.key()),
        }
    }

    fn controllers(&self) -> &[Cache<Workload>; 2] {
        self.controllers.get_or_init(|| {
            let scope = Scope::all().labels(Counterpart::ApplicationController.selector());
            [self.follow::<StatefulSet, _>(scope.clone()), self.follow::<Deployment, _>(scope)]
        })
    }

    fn installations(&self) -> &Cache<Installation> {
        self.installations.get_or_init(|| self.follow::<Application, _>(installations()))
    }

    fn follow<K, T>(&self, scope: Scope) -> Cache<T>
    where
        K: Resource<DynamicType = ()>,
        T: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        let cache = Cache::start(Api::<K>::new(&self.spoke).decoded_as(), scope);
        let role = self.role.clone();
        cache.subscribe(move |_, _| role.send_modify(|_| {}));
        cache
    }
}

fn installations() -> Scope {
    Scope::object(&ObjectKey::new("", install::NAME)).labels(install::LABEL)
}

/// A StatefulSet or a Deployment of Argo CD's application controller.
#[derive(Clone, Default, Deserialize, Resource)]
#[resource(inherit = Deployment)]
#[serde(default)]
struct Workload {
    metadata: ObjectMeta,
    status: WorkloadStatus,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    ready_replicas: i32,
}
