//! Standing aside for an upstream controller that does the same job.

use std::convert::Infallible;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::ConfigMap,
};
use kube::{Resource, core::PartialObjectMeta};
use serde_json::json;
use tokio::{sync::watch, task::JoinSet};
use towline_schema::{
    counterpart::{Counterpart, RECORD},
    meta::{Meta, ObjectKey},
};

use crate::{Api, Cache, Client, Error, Outage, Scope, Shutdown};

/// Looks out for a counterpart's Deployment or StatefulSet, in every namespace.
///
/// A sighting is recorded in a ConfigMap and holds for good: a Deployment also vanishes during an
/// upgrade or a restore, which is no reason to take over.
pub struct Lookout {
    sighting: watch::Receiver<Sighting>,
    _task: JoinSet<()>,
}

#[derive(Clone, PartialEq)]
enum Sighting {
    NotYetKnown,
    Never,
    Seen(String),
}

impl Lookout {
    /// Returns once it is known whether the counterpart has been seen, retrying until then.
    /// `namespace` is our own, and holds the record.
    pub async fn start(client: &Client, namespace: &str, counterpart: Counterpart) -> Self {
        let (publisher, mut sighting) = watch::channel(Sighting::NotYetKnown);
        let (client, record) = (client.clone(), ObjectKey::new(namespace, RECORD));
        let mut task = JoinSet::new();
        task.spawn(async move { look_out(&client, &record, counterpart, &publisher).await });
        drop(sighting.wait_for(|sighting| *sighting != Sighting::NotYetKnown).await);
        Self { sighting, _task: task }
    }

    /// The workload that has been recorded for the counterpart, if any. It retries until it knows.
    pub async fn recorded(
        client: &Client,
        namespace: &str,
        counterpart: Counterpart,
    ) -> Option<String> {
        let (records, record) = (Api::<ConfigMap>::new(client), ObjectKey::new(namespace, RECORD));
        persist(|| records.get(&record)).await?.data?.remove(counterpart.job())
    }

    /// Runs `job` until the counterpart is seen, and then logs `way_back`, the flag that makes
    /// towline take the job over. It returns when the job ends, or else at shutdown.
    pub async fn run_in_absence(
        client: &Client,
        namespace: &str,
        counterpart: Counterpart,
        way_back: &str,
        shutdown: &Shutdown,
        job: impl Future<Output = ()>,
    ) {
        let start = Self::start(client, namespace, counterpart);
        let Some(lookout) = shutdown.run_until_cancelled(start).await else { return };
        tokio::select! {
            biased;
            workload = lookout.sighted() => tracing::warn!(
                job = counterpart.job(),
                "standing aside for {}, seen as {workload}; to take over, pass {way_back}",
                counterpart.project()
            ),
            () = job => return,
        }
        // The lookout may still be writing its record.
        shutdown.cancelled().await;
    }

    /// The workload that was seen, such as `StatefulSet argocd/argocd-application-controller`.
    pub fn seen(&self) -> Option<String> {
        match &*self.sighting.borrow() {
            Sighting::Seen(workload) => Some(workload.clone()),
            Sighting::NotYetKnown | Sighting::Never => None,
        }
    }

    /// Waits until the counterpart has been seen. Keep the lookout afterwards, so that it can
    /// finish its record.
    pub async fn sighted(&self) -> String {
        let mut sighting = self.sighting.clone();
        drop(sighting.wait_for(|sighting| matches!(sighting, Sighting::Seen(_))).await);
        match self.seen() {
            Some(workload) => workload,
            None => match std::future::pending::<Infallible>().await {},
        }
    }
}

async fn look_out(
    client: &Client,
    record: &ObjectKey,
    counterpart: Counterpart,
    publisher: &watch::Sender<Sighting>,
) {
    if let Some(workload) = Lookout::recorded(client, &record.namespace, counterpart).await {
        publisher.send_replace(Sighting::Seen(workload));
        return;
    }

    let (report, mut found) = watch::channel(None);
    let scopes = match counterpart.names() {
        [] => vec![Scope::all().labels(counterpart.selector())],
        names => names.iter().map(|&name| Scope::object(&ObjectKey::new("", name))).collect(),
    };
    let mut watches = Vec::new();
    for scope in scopes {
        watches.push(tokio::join!(
            follow::<Deployment>(client, scope.clone(), report.clone()),
            follow::<StatefulSet>(client, scope, report.clone()),
        ));
    }
    if found.borrow().is_none() {
        publisher.send_replace(Sighting::Never);
    }
    let Ok(Some(workload)) = found.wait_for(Option::is_some).await.map(|workload| workload.clone())
    else {
        return;
    };
    drop(watches);
    publisher.send_replace(Sighting::Seen(workload.clone()));

    let object = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": record.name},
        "data": {counterpart.job(): workload},
    });
    // A manager for each job, so that no apply removes another's entry.
    let manager = format!("towline-{}", counterpart.job());
    let records = Api::<ConfigMap>::new(client);
    persist(|| records.apply(record, &object, &manager, true)).await;
}

async fn follow<K: Resource<DynamicType = ()> + Send + Sync + 'static>(
    client: &Client,
    scope: Scope,
    report: watch::Sender<Option<String>>,
) -> Cache<PartialObjectMeta<K>> {
    let api = Api::<K>::new(client).decoded_as::<PartialObjectMeta<K>>();
    let cache = Cache::start(api, scope);
    cache.synced().await;
    cache.subscribe(move |_, workload| {
        if let Some(workload) = workload {
            report.send_replace(Some(format!("{} {}", K::kind(&()), workload.key())));
        }
    });
    cache
}

async fn persist<T, F: Future<Output = Result<T, Error>>>(request: impl Fn() -> F) -> T {
    let mut outage = Outage::default();
    loop {
        match request().await {
            Ok(answer) => return answer,
            Err(error) => outage.endure(&error).await,
        }
    }
}
