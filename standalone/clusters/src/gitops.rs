//! Giving ApplicationSet generators what they need to use a placement's clusters, and saying
//! whether those can sync. Agent mode's delivery is propagation's.

mod access;
mod addon;
mod install;
mod mirroring;
mod provide;
mod secrets;
mod source;

use std::{collections::HashSet, time::Duration};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Secret},
};
use serde_json::json;
use towline_runtime::{
    Api, Cache, Client, DispatcherWatch, Error, Index, Next, Preconditions, Priority, Queue, Scope,
    Shutdown,
};
use towline_schema::{
    cluster::{HEARTBEAT_LEASE, ManagedCluster, PlacementDecision},
    gitops::{
        AgentMode, CLUSTER_SECRET_SELECTOR, ClusterSecret, GitOpsCluster, PLACEMENT_CONFIG_MAP,
        SYNCER, condition, install::LABEL,
    },
    meta::{Meta, ObjectKey},
    work::ManifestWork,
};

use self::{addon::INSTALL_FAILED, mirroring::Mirroring, provide::NAMESPACE_IN_USE};
use crate::{
    argo_cd::Report,
    conditions::{Finding, write_status},
};

const RECHECK: Duration = Duration::from_secs(30);

/// Keeps each GitOpsCluster's Secrets, ConfigMaps and RBAC, until shutdown.
pub async fn run_gitops_clusters(
    client: &Client,
    clusters: &Cache<ManagedCluster>,
    decisions: &Cache<PlacementDecision>,
    shutdown: &Shutdown,
) {
    let registrations: Cache<GitOpsCluster> = Cache::start(Api::new(client), Scope::all());
    let of_clusters = Scope::all().labels(CLUSTER_SECRET_SELECTOR);
    let secrets = Cache::start(Api::<Secret>::new(client).decoded_as(), of_clusters);
    let config_maps: Cache<ConfigMap> =
        Cache::start(Api::new(client), Scope::object(&ObjectKey::new("", PLACEMENT_CONFIG_MAP)));
    let heartbeats =
        Cache::start(Api::new(client), Scope::object(&ObjectKey::new("", HEARTBEAT_LEASE)));
    let mirroring = Mirroring::start(client);
    let synced = async {
        // These report their own failures, and Secrets are provided without them.
        drop(tokio::join!(heartbeats.first_attempt(), mirroring.requests.first_attempt()));
        tokio::join!(registrations.synced(), secrets.synced());
        tokio::join!(clusters.synced(), decisions.synced());
    };
    if shutdown.run_until_cancelled(synced).await.is_none() {
        return;
    }
    let controller = Controller {
        client: client.clone(),
        registrations,
        secrets_of: secrets.index(ClusterSecret::place),
        secrets,
        clusters: clusters.clone(),
        own_clusters: clusters.index(|cluster| cluster.is_local().then_some(())),
        decisions_of: decisions.index(PlacementDecision::placement),
        choices: decisions.index(|decision| {
            let namespace = decision.key().namespace;
            decision.clusters().map(|it| ObjectKey::new(&namespace, it)).collect::<Vec<_>>()
        }),
        heartbeats,
        dispatchers: DispatcherWatch::start(client),
        mirroring,
        installs: Cache::start(Api::new(client), Scope::all().labels(LABEL)),
    };
    let queue = controller.follow(decisions, &config_maps);
    let leftovers = controller.follow_leftovers();
    let requests =
        controller.follow_requests("mirror-requests", &controller.mirroring.requests, decisions);
    let installs = controller.follow_requests("argo-cd-installs", &controller.installs, decisions);
    tokio::join!(
        requests.run(1, shutdown, |_| controller.end_mirroring()),
        installs.run(1, shutdown, |_| controller.end_installs()),
        queue.run(2, shutdown, |key| controller.reconcile(key)),
        leftovers.run(2, shutdown, |key| controller.clear_away(key)),
    );
}

struct Controller {
    client: Client,
    registrations: Cache<GitOpsCluster>,
    secrets: Cache<ClusterSecret>,
    /// By the Secret's namespace and its cluster's name.
    secrets_of: Index<ObjectKey, ClusterSecret>,
    clusters: Cache<ManagedCluster>,
    own_clusters: Index<(), ManagedCluster>,
    decisions_of: Index<ObjectKey, PlacementDecision>,
    /// By the decision's namespace and a cluster's name.
    choices: Index<ObjectKey, PlacementDecision>,
    heartbeats: Cache<Lease>,
    dispatchers: DispatcherWatch,
    mirroring: Mirroring,
    /// The works that install Argo CD.
    installs: Cache<ManifestWork>,
}

impl Controller {
    fn follow(
        &self,
        decisions: &Cache<PlacementDecision>,
        config_maps: &Cache<ConfigMap>,
    ) -> Queue<ObjectKey> {
        let queue = Queue::new("gitops-clusters");
        // Filed under each namespace that it reads or writes, and under `None` with all others.
        let concerned = self.registrations.index(|registration| {
            [
                Some(registration.key().namespace),
                registration.argo_namespace().map(str::to_owned),
                None,
            ]
        });
        let add_all_in = {
            let queue = queue.clone();
            move |namespace: Option<String>| {
                for key in concerned.keys(&namespace) {
                    queue.add_with(key, Priority::Background);
                }
            }
        };
        let add = add_all_in.clone();
        decisions
            .subscribe(move |old, new| add(new.or(old).map(|decision| decision.key().namespace)));
        let add = add_all_in.clone();
        self.secrets
            .subscribe(move |old, new| add(new.or(old).map(|secret| secret.key().namespace)));
        let add = add_all_in.clone();
        config_maps.subscribe(move |old, new| {
            add(new.or(old).map(|config_map| config_map.key().namespace));
        });
        let add = add_all_in.clone();
        self.dispatchers.subscribe(move || add(None));
        let add = add_all_in.clone();
        self.heartbeats.subscribe(move |old, new| {
            let [before, now] =
                [old, new].map(|it| it.map(|it| (it.annotation(SYNCER), Report::of(it))));
            if before != now {
                add(None);
            }
        });
        let add = add_all_in.clone();
        self.installs.subscribe(move |_, _| add(None));
        let add = add_all_in.clone();
        self.mirroring.requests.subscribe(move |_, new| {
            if new.is_none() {
                add(None);
            }
        });
        self.clusters.subscribe(move |old, new| {
            let [before, now] =
                [old, new].map(|it| it.map(|it| (&it.metadata.labels, it.is_unreachable())));
            if before != now {
                add_all_in(None);
            }
        });
        let of_edits = queue.clone();
        self.registrations
            .subscribe(move |_, new| new.into_iter().for_each(|edited| of_edits.add(edited.key())));
        queue
    }

    /// Has a key whenever one of `works` may no longer be wanted.
    fn follow_requests(
        &self,
        name: &'static str,
        works: &Cache<ManifestWork>,
        decisions: &Cache<PlacementDecision>,
    ) -> Queue<&'static str> {
        let queue = Queue::new(name);
        let [of_edits, of_decisions, of_requests] = [(); 3].map(|()| queue.clone());
        self.registrations.subscribe(move |_, _| of_edits.add("all"));
        decisions.subscribe(move |_, _| of_decisions.add("all"));
        works.subscribe(move |_, _| of_requests.add("all"));
        queue
    }

    async fn end_mirroring(&self) -> Result<Next, Error> {
        let mut autonomous = self.registrations.all();
        autonomous
            .retain(|it| it.agent_mode() == Some(Ok(AgentMode::Autonomous)) && !it.is_deleting());
        let placed = autonomous.iter().filter_map(|it| self.placed(it)).flatten();
        let wanted: HashSet<_> = placed.map(|cluster| cluster.name().to_owned()).collect();
        for request in self.mirroring.requests.all().iter().map(|work| work.key()) {
            if !wanted.contains(&request.namespace) {
                self.mirroring.turn_off(&request).await?;
            }
        }
        Ok(Next::Idle)
    }

    /// The Secrets that may have outlived their cluster.
    fn follow_leftovers(&self) -> Queue<ObjectKey> {
        let queue = Queue::new("cluster-secrets");
        let ours = self.secrets.index(|secret| secret.made_for().map(str::to_owned));
        let of_clusters = queue.clone();
        self.clusters.subscribe(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                ours.keys(gone.name()).into_iter().for_each(|key| of_clusters.add(key));
            }
        });
        let of_secrets = queue.clone();
        self.secrets.subscribe(move |_, new| {
            if let Some(secret) = new {
                of_secrets.add(secret.key());
            }
        });
        queue
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let Some(registration) =
            self.registrations.get(&key).filter(|registration| !registration.is_deleting())
        else {
            return Ok(Next::Idle);
        };
        let (ready, outcome) = match self.provide(&registration).await {
            Ok(ready) if [NAMESPACE_IN_USE, INSTALL_FAILED].contains(&ready.reason) => {
                (ready, Ok(Next::After(RECHECK)))
            }
            Ok(ready) => (ready, Ok(Next::Idle)),
            Err(error) if error.blocks_creation() => {
                (Finding::no("WriteFailed", error.to_string()), Err(error))
            }
            Err(error) => return Err(error),
        };
        let (mut conditions, generation) =
            (registration.status.conditions.clone(), registration.generation());
        ready.record(condition::READY, generation, &mut conditions);
        unsupported(&registration).record(condition::UNSUPPORTED, generation, &mut conditions);
        if conditions != registration.status.conditions {
            let phase = if ready.holds { "successful" } else { "failed" };
            let status =
                json!({"conditions": conditions, "phase": phase, "message": ready.message});
            write_status(&self.registrations, &registration, status).await?;
        }
        outcome
    }

    /// Deletes a Secret that we made for a cluster that is gone.
    async fn clear_away(&self, key: ObjectKey) -> Result<Next, Error> {
        if let Some(secret) = self.secrets.get(&key)
            && let Some(cluster) = secret.made_for().map(ObjectKey::cluster_scoped)
            && self.clusters.get(&cluster).is_none()
            && self.clusters.api().get(&cluster).await?.is_none()
        {
            let resource_version = secret.metadata.resource_version.as_deref();
            let unchanged = Preconditions { uid: secret.uid_str(), resource_version };
            self.secrets.api().delete(&key, unchanged).await?;
        }
        Ok(Next::Idle)
    }
}

fn unsupported(registration: &GitOpsCluster) -> Finding {
    let features = [
        (
            registration.wants_olm(),
            "olmSubscription: towline installs nothing by OLM. Its agent syncs Applications itself.",
        ),
        (registration.wants_policy(), "createPolicyTemplate: towline creates no Policy."),
    ];
    let asked: Vec<_> =
        features.iter().filter(|(is_asked, _)| *is_asked).map(|feature| feature.1).collect();
    if asked.is_empty() {
        Finding::no("AllProvided", "It asks for nothing that towline lacks.")
    } else {
        Finding::yes("NotProvided", asked.join(" "))
    }
}
