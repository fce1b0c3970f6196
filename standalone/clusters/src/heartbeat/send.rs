//! The agent's half: renewing the Lease that the hub has made for its cluster.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::Lease,
    apimachinery::pkg::{apis::meta::v1::MicroTime, version::Info},
};
use tokio::{sync::watch, time::sleep};
use towline_runtime::{Api, Cache, Client, Error, Outage, Scope, backoff};
use towline_schema::{
    cluster::{AGENT_VERSION, HEARTBEAT_LEASE, KUBERNETES_VERSION, requested_interval},
    meta::{Meta, ObjectKey},
};

/// The pauses of an agent that may not watch the Lease, which is normal where OCM made its role.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(30);

/// Renews `cluster`'s Lease on `hub` for as long as `spoke` answers, until the future is dropped.
/// A Lease that no towline hub has asked it to renew, such as OCM's, is left alone.
pub async fn send_heartbeats(hub: &Client, spoke: &Client, cluster: &str) -> Infallible {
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
            never = beat(&leases, &key, &spoke, interval) => return never,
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
    interval: Option<Duration>,
) -> Infallible {
    let Some(interval) = interval else { return std::future::pending().await };
    let mut outage = Outage::default();
    loop {
        match renew(leases, key, spoke).await {
            Ok(()) => {
                outage = Outage::default();
                sleep(interval).await;
            }
            Err(error) => outage.endure(&error).await,
        }
    }
}

async fn renew(leases: &Cache<Lease>, key: &ObjectKey, spoke: &Client) -> Result<(), Error> {
    // An agent can outlive its cluster, and must not vouch for it then.
    let version = spoke.get_path::<Info>("/version").await?.git_version;
    if let Some(lease) = leases.get(key) {
        let mut renewed = Lease::clone(&lease);
        renewed.metadata.annotations.get_or_insert_default().extend([
            (KUBERNETES_VERSION.into(), version),
            (AGENT_VERSION.into(), env!("CARGO_PKG_VERSION").into()),
        ]);
        renewed.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        leases.record(leases.api().replace(key, &renewed).await?);
    }
    Ok(())
}
