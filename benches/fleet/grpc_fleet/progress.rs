//! How many Applications the hub shows as Healthy, followed without keeping any of them.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    time::Duration,
};

use futures::future::try_join;
use kube::Resource;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::sleep;
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    argo::{self, Application, Health},
    report::{MulticlusterApplicationSetReport as Report, Summary},
};

#[derive(Default)]
pub(super) struct Progress {
    /// The Applications that have been Healthy.
    healthy: Mutex<HashSet<Box<str>>>,
    /// How many each report calls Healthy.
    reported: Mutex<HashMap<Box<str>, usize>>,
}

#[derive(Deserialize)]
struct Named {
    name: Box<str>,
}

#[derive(Deserialize)]
struct SlimApplication {
    metadata: Named,
    #[serde(default)]
    status: SlimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SlimStatus {
    health: Health,
}

#[derive(Deserialize)]
struct SlimReport {
    metadata: Named,
    #[serde(default)]
    statuses: SlimStatuses,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SlimStatuses {
    summary: Summary,
}

impl Progress {
    pub(super) async fn follow(&self, hub: &Client) -> Infallible {
        let applications = each_state::<Application, _>(hub, |app: SlimApplication| {
            if app.status.health.status == argo::HEALTHY {
                self.healthy.lock().insert(app.metadata.name);
            }
        });
        let reports = each_state::<Report, _>(hub, |report: SlimReport| {
            let mut reported = self.reported.lock();
            let most = reported.entry(report.metadata.name).or_default();
            *most = report.statuses.summary.healthy.0.max(*most);
        });
        tokio::select! {
            never = applications => never,
            never = reports => never,
        }
    }

    pub(super) fn healthy(&self) -> usize {
        self.healthy.lock().len()
    }

    pub(super) fn reported(&self) -> usize {
        self.reported.lock().values().sum()
    }
}

/// Shows `see` the states of a kind's objects, though not always in order.
async fn each_state<K, Slim>(hub: &Client, see: impl Fn(Slim)) -> Infallible
where
    K: Resource<DynamicType = ()>,
    Slim: DeserializeOwned,
{
    let (api, scope) = (Api::<K>::new(hub).decoded_as::<Slim>(), Scope::all());
    let attempt = async || -> anyhow::Result<Infallible> {
        let mut watch = api.watch(&scope, &api.current_version(&scope).await?).await?;
        let changes = async {
            loop {
                see(watch.next().await?.object.parse()?);
            }
        };
        // Beside the watch, whose version would expire during a long list.
        let list = async {
            let show = |object| {
                see(object);
                None::<()>
            };
            anyhow::Ok(api.list_where(&scope, show).await?)
        };
        try_join(changes, list).await.map(|(never, _)| never)
    };
    loop {
        let Err(error) = attempt().await;
        eprintln!("The benchmark lists {} again: {error:#}", K::plural(&()));
        sleep(Duration::from_secs(1)).await;
    }
}
