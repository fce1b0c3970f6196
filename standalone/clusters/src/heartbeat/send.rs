//! The agent's half: renewing the Lease that the hub has made for its cluster.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, StatefulSet},
        coordination::v1::Lease,
    },
    apimachinery::pkg::{apis::meta::v1::MicroTime, version::Info},
};
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use towline_runtime::{Api, Cache, Client, Error, Outage, Scope, backoff};
use towline_schema::{
    cluster::{AGENT_VERSION, HEARTBEAT_LEASE, KUBERNETES_VERSION, requested_interval},
    counterpart::Counterpart,
    gitops::{SYNCER, Syncer},
    meta::{Meta, ObjectKey},
};

/// The pauses of an agent that may not watch the Lease, which is normal where OCM made its role.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(30);
/// A slow list of workloads must not make a cluster look dead.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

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
    loop {
        let interval = request.borrow_and_update().as_ref().map(|(interval, _)| *interval);
        tokio::select! {
            Ok(()) = request.changed() => {}
            never = beat(&leases, &key, &spoke, syncs, interval) => return never,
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

async fn beat(
    leases: &Cache<Lease>,
    key: &ObjectKey,
    spoke: &Client,
    syncs: bool,
    interval: Option<Duration>,
) -> Infallible {
    let Some(interval) = interval else { return std::future::pending().await };
    let mut outage = Outage::default();
    loop {
        match renew(leases, key, spoke, syncs).await {
            Ok(()) => {
                outage = Outage::default();
                sleep(interval).await;
            }
            Err(error) => outage.endure(&error).await,
        }
    }
}

async fn renew(
    leases: &Cache<Lease>,
    key: &ObjectKey,
    spoke: &Client,
    syncs: bool,
) -> Result<(), Error> {
    // An agent can outlive its cluster, and must not vouch for it then.
    let version = spoke.get_path::<Info>("/version").await?.git_version;
    let lists = timeout(LIST_TIMEOUT, list_argo_cd(spoke)).await.unwrap_or_default();
    if let Some(lease) = leases.get(key) {
        let mut renewed = Lease::clone(&lease);
        let annotations = renewed.metadata.annotations.get_or_insert_default();
        annotations.extend([
            (KUBERNETES_VERSION.into(), version),
            (AGENT_VERSION.into(), env!("CARGO_PKG_VERSION").into()),
        ]);
        match syncer(&lists, syncs) {
            Some(syncer) => annotations.insert(SYNCER.into(), syncer.as_str().into()),
            None => annotations.remove(SYNCER),
        };
        renewed.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        leases.record(leases.api().replace(key, &renewed).await?);
    }
    Ok(())
}

/// A StatefulSet or a Deployment of Argo CD's application controller.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Workload {
    status: WorkloadStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    ready_replicas: i32,
}

/// Those of each kind. A list that fails is `None`, as it must not stop a heartbeat.
type Lists = [Option<Vec<Workload>>; 2];

async fn list_argo_cd(spoke: &Client) -> Lists {
    let scope = Scope::all().labels(Counterpart::ApplicationController.selector());
    let sets = Api::<StatefulSet>::new(spoke).decoded_as::<Workload>();
    let deployments = Api::<Deployment>::new(spoke).decoded_as::<Workload>();
    <[_; 2]>::from(tokio::join!(sets.list(&scope), deployments.list(&scope))).map(Result::ok)
}

/// What syncs on the cluster, or `None` if that is not known.
fn syncer(lists: &Lists, syncs: bool) -> Option<Syncer> {
    let found = || lists.iter().flatten().flatten();
    if found().any(|workload| workload.status.ready_replicas > 0) {
        Some(Syncer::ArgoCd)
    } else if lists.iter().any(Option::is_none) {
        None
    } else if syncs {
        // The agent may be standing aside for a controller that runs nothing.
        found().next().is_none().then_some(Syncer::Towline)
    } else {
        Some(Syncer::Nobody)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn argo_cd_syncs_only_with_a_ready_replica_and_a_failed_list_says_nothing() {
        let (ready, idle) = (json!({"status": {"readyReplicas": 1}}), json!({"status": {}}));
        let cases = [
            (json!([[ready], []]), true, Some(Syncer::ArgoCd)),
            (json!([null, [idle, ready]]), false, Some(Syncer::ArgoCd)),
            (json!([[idle], []]), false, Some(Syncer::Nobody)),
            (json!([[idle], []]), true, None),
            (json!([[], []]), true, Some(Syncer::Towline)),
            (json!([[], null]), true, None),
            (json!([null, null]), false, None),
        ];
        for (lists, syncs, expected) in cases {
            assert_eq!(syncer(&Lists::deserialize(&lists).unwrap(), syncs), expected, "{lists}");
        }
    }
}
