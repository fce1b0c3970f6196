//! The agent's half: renewing the Lease that the hub has made for its cluster.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::{apis::meta::v1::MicroTime, version::Info},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use towline_runtime::{Api, Cache, Client, Error, Outage, Scope, backoff};
use towline_schema::{
    cluster::{AGENT_VERSION, HEARTBEAT_LEASE, KUBERNETES_VERSION, claim, requested_interval},
    gitops::{SYNCER, install},
    meta::{Meta, ObjectKey},
};

use crate::{ArgoCdWatch, claims::report_claims};

/// The pauses of an agent that may not watch the Lease, which is normal where OCM made its role.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(30);
/// A slow list of workloads must not make a cluster look dead.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);
/// The least time between a heartbeat and one that is sent early, because it has news.
const NEWS_PAUSE: Duration = Duration::from_secs(1);

/// Renews `cluster`'s Lease on `hub` for as long as `spoke` answers, until the future is dropped.
/// A Lease that no towline hub has asked it to renew, such as OCM's, is left alone.
pub async fn send_heartbeats(hub: &Client, spoke: &Client, cluster: &str) -> Infallible {
    send_heartbeats_as(hub, spoke, cluster, false).await
}

/// [`send_heartbeats`], for an agent that may have been told to sync Applications itself.
pub async fn send_heartbeats_as(
    hub: &Client,
    spoke: &Client,
    cluster: &str,
    syncs: bool,
) -> Infallible {
    let argo_cd = ArgoCdWatch::new(spoke);
    if syncs {
        argo_cd.sync_regardless();
    }
    send_heartbeats_with(hub, spoke, cluster, &argo_cd).await
}

/// [`send_heartbeats`], which also tell what `argo_cd` sees.
pub async fn send_heartbeats_with(
    hub: &Client,
    spoke: &Client,
    cluster: &str,
    argo_cd: &ArgoCdWatch,
) -> Infallible {
    // A backlog of works under a rate limit must not make a cluster look dead.
    let (hub, spoke) = (hub.unrestrained(), spoke.unrestrained());
    let key = ObjectKey::new(cluster, HEARTBEAT_LEASE);
    wait_for_permission(&Api::new(&hub), &key).await;

    let leases = Cache::<Lease>::start(Api::new(&hub), Scope::object(&key));
    // The UID is part of it so that a Lease that was made anew is renewed at once.
    let (publish, mut request) = watch::channel(None);
    leases.subscribe(move |_, new| {
        let now =
            new.and_then(|lease| Some((requested_interval(lease)?, lease.uid_str().to_owned())));
        publish.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
    });
    let heart = Heart { leases, key, spoke, argo_cd, claims: watch::Sender::new(None) };
    loop {
        let interval = request.borrow_and_update().as_ref().map(|(interval, _)| *interval);
        tokio::select! {
            Ok(()) = request.changed() => {}
            never = heart.run(interval) => return never,
        }
    }
}

async fn wait_for_permission(leases: &Api<Lease>, key: &ObjectKey) {
    let scope = Scope::object(key);
    for (earlier_tries, pause) in backoff(FIRST_PAUSE, LONGEST_PAUSE).enumerate() {
        let Some(refusal) = leases.list(&scope).await.err().filter(Error::is_forbidden) else {
            return;
        };
        if earlier_tries == 0 {
            tracing::info!("sending no heartbeats, which is right if OCM sends them: {refusal}");
        }
        sleep(pause).await;
    }
}

struct Heart<'a> {
    leases: Cache<Lease>,
    key: ObjectKey,
    spoke: Client,
    argo_cd: &'a ArgoCdWatch,
    claims: watch::Sender<Option<String>>,
}

impl Heart<'_> {
    async fn run(&self, interval: Option<Duration>) -> Infallible {
        let Some(interval) = interval else { return std::future::pending().await };
        tokio::select! {
            never = report_claims(&self.spoke, &self.claims) => never,
            never = self.beat(interval) => never,
        }
    }

    async fn beat(&self, interval: Duration) -> Infallible {
        drop(timeout(LIST_TIMEOUT, self.argo_cd.first_attempt()).await);
        let mut outage = Outage::default();
        loop {
            match self.renew().await {
                Ok(()) => {
                    outage = Outage::default();
                    drop(timeout(interval, self.news()).await);
                }
                Err(error) => outage.endure(&error).await,
            }
        }
    }

    /// Waits until a heartbeat would say something that the Lease does not.
    async fn news(&self) {
        let (mut of_argo_cd, mut of_claims) = (self.argo_cd.changes(), self.claims.subscribe());
        loop {
            sleep(NEWS_PAUSE).await;
            if self.leases.get(&self.key).is_some_and(|lease| self.annotated(&lease) != *lease) {
                return;
            }
            tokio::select! {
                _ = of_argo_cd.changed() => {}
                _ = of_claims.changed() => {}
                () = self.argo_cd.recovery() => {}
            }
        }
    }

    async fn renew(&self) -> Result<(), Error> {
        // An agent can outlive its cluster, and must not vouch for it then.
        let version = self.spoke.get_path::<Info>("/version").await?.git_version;
        if let Some(lease) = self.leases.get(&self.key) {
            let (mut renewed, now) = (self.annotated(&lease), Timestamp::now());
            renewed.metadata.annotations.get_or_insert_default().extend([
                (KUBERNETES_VERSION.into(), version),
                (install::REPORTED_AT.into(), now.as_second().to_string()),
                (AGENT_VERSION.into(), env!("CARGO_PKG_VERSION").into()),
            ]);
            renewed.spec.get_or_insert_default().renew_time = Some(MicroTime(now));
            self.leases.replace(&self.key, &renewed).await?;
        }
        Ok(())
    }

    /// The Lease with all that the watches know. Claims that are not known stay as they were.
    fn annotated(&self, lease: &Lease) -> Lease {
        let mut lease = lease.clone();
        let annotations = lease.metadata.annotations.get_or_insert_default();
        annotations.extend(self.claims.borrow().clone().map(|it| (claim::REPORT.into(), it)));
        let (syncer, report) = self.argo_cd.news();
        let news = [
            (SYNCER, syncer.map(|syncer| syncer.as_str().into())),
            (install::REPORT, report.map(|report| json!(report).to_string())),
        ];
        for (key, value) in news {
            match value {
                Some(value) => annotations.insert(key.into(), value),
                None => annotations.remove(key),
            };
        }
        lease
    }
}
