//! A stand-in for the kubelet. It runs nothing, and writes the status that each Pod would have.

mod events;
mod logs;
mod needs;
mod status;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    DeleteParams, ListParams, Patch, PatchParams, Preconditions, WatchEvent, WatchParams,
};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::sleep;

pub use self::logs::NODE;
use self::needs::Blocked;
use self::status::Fate;
use crate::{Client, Error};

/// Its name in the audit log.
pub(crate) const USER: &str = "kubelet";

const PODS_AT_ONCE: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// It tends every Pod of a cluster, so no scheduler is needed. Dropping it stops it.
pub(crate) struct Kubelet(JoinHandle<()>);

impl Kubelet {
    pub(crate) async fn start(client: &Client) -> Result<Self, Error> {
        let (serving, client) = (logs::register(client).await?, client.typed());
        let tending = async move {
            loop {
                // Each round begins with a list of all Pods, so it makes up for any failure.
                let _ = watch(&client).await;
                sleep(RETRY_PAUSE).await;
            }
        };
        Ok(Self(tokio::spawn(async { tokio::join!(serving, tending).0 })))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn watch(client: &kube::Client) -> kube::Result<()> {
    // A watch that begins with the existing Pods would be simpler, but fails on etcd 3.4.
    let pods = Api::<Pod>::all(client.clone());
    let listed = pods.list(&ListParams::default()).await?;
    let version = listed.metadata.resource_version.unwrap_or_default();
    let changes = pods.watch(&WatchParams::default(), &version).await?;
    let events = stream::iter(listed.items).map(WatchEvent::Added).map(Ok).chain(changes);
    let blocked = Blocked::default();
    let handle = async |event| {
        let (WatchEvent::Added(pod) | WatchEvent::Modified(pod)) = event else { return Ok(()) };
        tend_unless_outdated(client, &pod, &blocked).await
    };
    let retry = async {
        loop {
            for pod in blocked.due(client).await? {
                tend_unless_outdated(client, &pod, &blocked).await?;
            }
        }
    };
    tokio::select! {
        ended = events.try_for_each_concurrent(PODS_AT_ONCE, handle) => ended,
        failed = retry => failed,
    }
}

async fn tend_unless_outdated(
    client: &kube::Client,
    pod: &Pod,
    blocked: &Blocked,
) -> kube::Result<()> {
    match tend(client, pod, blocked).await {
        // The Pod has changed or gone since this event, and another event will say so.
        Err(kube::Error::Api(refusal)) if matches!(refusal.code, 404 | 409) => Ok(()),
        outcome => outcome,
    }
}

async fn tend(client: &kube::Client, pod: &Pod, blocked: &Blocked) -> kube::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    // The API server waits for a kubelet only if the deleted Pod names a node.
    if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0) {
        let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
        let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
        pods.delete(&pod.name_any(), &at_once).await?;
        return Ok(());
    }
    let fate = Fate::of(pod, needs::first_unmet(client, pod).await?);
    if matches!(fate, Fate::Unconfigured(_)) {
        blocked.add(pod);
    }
    if let Some(status) = status::next(pod, &fate) {
        // First, so that whoever sees the status finds its events.
        events::record(client, pod, &fate).await;
        let metadata = json!({"resourceVersion": pod.resource_version()});
        let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
        pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
