//! Giving each cluster a Lease, and saying when it is no longer renewed.

mod plan;
mod send;

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};
use towline_runtime::{Api, Cache, Client, Error, Next, Queue, Shutdown};
use towline_schema::{
    cluster::{self, AVAILABLE, HEARTBEAT_LABEL, HEARTBEAT_LEASE, ManagedCluster},
    meta::{Meta, ObjectKey},
    patch::guarded,
};

use self::plan::{Action, Observed, Pulse, last_seen, plan};
pub use self::send::{send_heartbeats, send_heartbeats_as, send_heartbeats_with};
use crate::{Judge, claims::copy_claims, registration, works::unblock_namespace};

const WORKERS: usize = 4;
/// How often a cluster's deleted namespace is looked for. The hub has no right to watch namespaces.
const NAMESPACE_RETRY: Duration = Duration::from_secs(5);

/// The controller. Only the leader runs it.
pub struct Heartbeats {
    clusters: Cache<ManagedCluster>,
    leases: Cache<Lease>,
    queue: Queue<String>,
    /// `None` until it is known whether OCM runs here.
    judge: watch::Sender<Option<Judge>>,
    pulses: Mutex<HashMap<String, Pulse>>,
}

impl Heartbeats {
    /// Follows the fleet and its heartbeats' Leases.
    pub fn new(clusters: Cache<ManagedCluster>, leases: Cache<Lease>) -> Self {
        let queue = Queue::new("heartbeats");
        let (of_clusters, of_leases) = (queue.clone(), queue.clone());
        clusters.subscribe(move |old, new| {
            new.or(old).into_iter().for_each(|cluster| of_clusters.add(cluster.key().name));
        });
        leases.subscribe(move |old, new| {
            new.or(old).into_iter().for_each(|lease| of_leases.add(lease.key().namespace));
        });
        Self { clusters, leases, queue, judge: watch::Sender::new(None), pulses: Mutex::default() }
    }

    /// Runs until shutdown. `namespace` is the hub's own, where it records having seen OCM.
    pub async fn run(&self, client: &Client, namespace: &str, judge: Judge, shutdown: &Shutdown) {
        let mut judges = self.judge.subscribe();
        let decide = async {
            self.clusters.synced().await;
            self.leases.synced().await;
            match judge {
                Judge::Auto => registration::look_out(client, namespace, &self.judge).await,
                chosen => drop(self.judge.send_replace(Some(chosen))),
            }
        };
        let revisit = async {
            while judges.changed().await.is_ok() {
                self.clusters.all().iter().for_each(|cluster| self.queue.add(cluster.key().name));
            }
        };
        tokio::join!(
            shutdown.run_until_cancelled(self.forgive_outages()),
            shutdown.run_until_cancelled(decide),
            shutdown.run_until_cancelled(revisit),
            copy_claims(&self.clusters, &self.leases, shutdown),
            self.queue.run(WORKERS, shutdown, |cluster| self.reconcile(client, cluster)),
        );
    }

    /// While the hub's API server is away no agent can renew, so each count then starts over.
    async fn forgive_outages(&self) {
        loop {
            self.leases.failed().await;
            self.leases.current().await;
            for pulse in self.pulses.lock().values_mut() {
                pulse.seen = Instant::now();
            }
        }
    }

    async fn reconcile(&self, client: &Client, name: String) -> Result<Next, Error> {
        let judge = *self.judge.borrow();
        let Some((judge, cluster)) =
            judge.zip(self.clusters.get(&ObjectKey::cluster_scoped(&name)))
        else {
            self.pulses.lock().remove(&name);
            return Ok(Next::Idle);
        };
        let key = ObjectKey::new(&name, HEARTBEAT_LEASE);
        let lease = self.leases.get(&key);
        let (now, time) = (Instant::now(), Timestamp::now());
        let pulse = self.pulses.lock().get(&name).copied();
        let seen = Observed { judge, cluster: &cluster, lease: lease.as_deref(), pulse, now, time };
        let (action, pulse) = plan(&seen);
        // Only after a success, so that a heartbeat is still news to the retry.
        let next = match self.execute(&cluster, &key, action).await {
            Err(error) if action == Action::CreateLease => {
                return self.mind_namespace(client, &cluster, error).await;
            }
            outcome => outcome?,
        };
        self.pulses.lock().extend(pulse.map(|pulse| (name, pulse)));
        Ok(next)
    }

    async fn execute(
        &self,
        cluster: &ManagedCluster,
        key: &ObjectKey,
        action: Action,
    ) -> Result<Next, Error> {
        let spec = json!({"leaseDurationSeconds": cluster.heartbeat_interval().as_secs()});
        match action {
            Action::Nothing => {}
            Action::LookAgain(delay) => return Ok(Next::After(delay)),
            Action::CreateLease => {
                let labels = json!({HEARTBEAT_LABEL: "true", cluster::NAME_LABEL: cluster.name()});
                let owner = kube::Resource::owner_ref(cluster, &());
                let metadata =
                    json!({"name": key.name, "labels": labels, "ownerReferences": [owner]});
                let lease = json!({"metadata": metadata, "spec": spec});
                self.leases.create(key, &lease).await?;
            }
            Action::Claim => {
                let patch =
                    json!({"metadata": {"labels": {HEARTBEAT_LABEL: "true"}}, "spec": spec});
                self.leases.merge_patch(key, &patch).await?;
            }
            Action::Disclaim => {
                let patch = json!({"metadata": {"labels": {HEARTBEAT_LABEL: null}}});
                self.leases.merge_patch(key, &patch).await?;
            }
            Action::MarkAlive => {
                self.mark(cluster, "True", cluster::ALIVE, "Its agent sends heartbeats.").await?;
            }
            Action::MarkSilent { last_seen } => {
                return self.mark_silent(cluster, key, last_seen).await;
            }
        }
        Ok(Next::Idle)
    }

    /// A Lease that cannot be created again is how the hub learns that a namespace was deleted.
    async fn mind_namespace(
        &self,
        client: &Client,
        cluster: &ManagedCluster,
        refusal: Error,
    ) -> Result<Next, Error> {
        let is_terminating = refusal.is_namespace_terminating();
        // A cluster that was never judged may simply not have been given its namespace yet.
        let verdict = cluster.availability().filter(|_| is_terminating || refusal.is_not_found());
        if verdict.is_some_and(|verdict| verdict.reason != cluster::NAMESPACE_DELETED) {
            let advice = cluster::rejoin_advice(cluster.name());
            let message = format!("It cannot reach the hub: {advice}.");
            self.mark(cluster, "Unknown", cluster::NAMESPACE_DELETED, &message).await?;
            tracing::warn!(cluster = cluster.name(), "{advice}");
        }
        if is_terminating {
            unblock_namespace(&Api::new(client), cluster.name()).await?;
        } else if verdict.is_none() {
            return Err(refusal);
        }
        Ok(Next::After(NAMESPACE_RETRY))
    }

    async fn mark_silent(
        &self,
        cluster: &ManagedCluster,
        key: &ObjectKey,
        since: Timestamp,
    ) -> Result<Next, Error> {
        let live = self.leases.fetch(key).await;
        // An outage that is still going on is no evidence either.
        if live.is_err() || self.leases.failure().is_some() {
            self.pulses.lock().remove(cluster.name());
            return Ok(Next::After(cluster.heartbeat_interval()));
        }
        if live?.and_then(|lease| last_seen(cluster, &lease)) == Some(since) {
            let message = format!("Its agent has sent no heartbeat since {since:.0}.");
            self.mark(cluster, "Unknown", cluster::SILENT, &message).await?;
            tracing::warn!(cluster = cluster.name(), "no heartbeat since {since:.0}");
        }
        Ok(Next::Idle)
    }

    /// Sets the availability condition. The others are kept whole, and so are read afresh.
    async fn mark(
        &self,
        cluster: &ManagedCluster,
        status: &str,
        reason: &str,
        message: &str,
    ) -> Result<(), Error> {
        let (api, key) = (self.clusters.api().decoded_as::<Value>(), cluster.key());
        let Some(live) = api.get(&key).await? else { return Ok(()) };
        let mut conditions = live["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.retain(|condition| condition["type"] != AVAILABLE);
        conditions.push(json!({
            "type": AVAILABLE,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": format!("{:.0}", Timestamp::now()),
        }));
        let patch = guarded(&live, json!({"status": {"conditions": conditions}}));
        self.clusters.merge_patch_status(&key, &patch).await?;
        Ok(())
    }
}
