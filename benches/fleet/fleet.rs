//! Fresh clusters for one run, and ways to act on them and to watch them.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;
use towline_runtime::{Api, Cache, Client, ClientOptions, Scope};
use towline_sandbox::{Audit, Cluster, Kind, Request, Sandbox};
use towline_schema::{crds, meta::Meta, pull::wire::SWITCH_CONFIG_MAP};

use crate::{
    Setup,
    objects::{self, App, HUB_NAMESPACE, NAMESPACE},
};

/// The user that the measured programs sign in as.
pub(crate) const CONTENDER: &str = "contender";
/// How many requests the benchmark has under way in a burst.
pub(crate) const CLIENTS: usize = 8;
const DECISION_PAGE: usize = 100;
/// An API server delays each create by two seconds while its CRD is younger than this.
const NEW_CRD_PERIOD: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_mins(30);

pub(crate) struct Fleet {
    pub(crate) hub: Cluster,
    pub(crate) spokes: Vec<Cluster>,
    pub(crate) sandbox: Sandbox,
}

impl Fleet {
    /// Starts a hub that permits `clusters`, with an API server for each of the first `real`.
    pub(crate) async fn start(
        setup: &Setup,
        clusters: &[String],
        real: usize,
    ) -> anyhow::Result<Self> {
        Self::start_with(setup, clusters, real, true, &json!({})).await
    }

    /// Starts a hub without an audit log or spokes, whose clusters have these labels.
    pub(crate) async fn start_large(
        setup: &Setup,
        clusters: &[String],
        labels: &Value,
    ) -> anyhow::Result<Self> {
        Self::start_with(setup, clusters, 0, false, labels).await
    }

    async fn start_with(
        setup: &Setup,
        clusters: &[String],
        real: usize,
        is_audited: bool,
        labels: &Value,
    ) -> anyhow::Result<Self> {
        let sandbox = Sandbox::start(&setup.programs).await?;
        let other_crds = setup.crds.as_deref().map(read_crds).transpose()?;
        let add = async |name: &str, ours: Vec<CustomResourceDefinition>| {
            // No controllers run, as their load would be measured along with the contenders.
            let cluster = if is_audited {
                sandbox.add_cluster(name).await?
            } else {
                sandbox.add_unaudited_cluster(name).await?
            };
            cluster.install_crds(other_crds.as_ref().unwrap_or(&ours)).await?;
            anyhow::Ok(cluster)
        };
        let spokes = try_join_all(clusters.iter().take(real).map(|name| add(name, crds::spoke())));
        let (hub, spokes) = tokio::try_join!(add("hub", crds::hub()), spokes)?;
        tokio::time::sleep(NEW_CRD_PERIOD).await;

        let client = hub.client();
        for manifest in
            [objects::namespace(HUB_NAMESPACE), objects::namespace(NAMESPACE), objects::project()]
        {
            client.create(&manifest).await?;
        }
        in_parallel(CLIENTS, clusters, async |name| {
            client.create(&objects::namespace(name)).await?;
            Ok(client.create(&objects::managed_cluster(name, labels)).await?)
        })
        .await?;
        for (page, clusters) in clusters.chunks(DECISION_PAGE).enumerate() {
            let (decision, status) = objects::decision(page, clusters);
            client.create(&decision).await?.patch_status(&status).await?;
        }
        Ok(Self { hub, spokes, sandbox })
    }

    /// Creates a set, and returns its Applications, which do not exist yet.
    pub(crate) async fn set(&self, name: String, clusters: &[String]) -> anyhow::Result<Vec<App>> {
        let set = self.hub.client().create(&objects::application_set(&name)).await?.get().await?;
        let set_uid = set.unwrap_or_default()["metadata"]["uid"]
            .as_str()
            .context("a set has no UID")?
            .to_owned();
        Ok(clusters
            .iter()
            .map(|it| App { set: name.clone(), set_uid: set_uid.clone(), cluster: it.clone() })
            .collect())
    }

    pub(crate) fn spoke(&self, name: &str) -> anyhow::Result<&Cluster> {
        self.spokes.iter().find(|spoke| spoke.name() == name).context("no such spoke")
    }

    pub(crate) async fn switch_off(&self) -> anyhow::Result<()> {
        let switch = self.hub.client().object(
            Kind::new("v1", "ConfigMap"),
            HUB_NAMESPACE,
            SWITCH_CONFIG_MAP,
        );
        let off = json!({"data": {"config.yaml": "pullModel: {basic: {disabled: true}}"}});
        Ok(switch.patch(&off).await.map(drop)?)
    }

    /// Starts to count the contender's requests.
    pub(crate) fn meter(&self) -> Meter {
        Meter(std::iter::once(&self.hub).chain(&self.spokes).map(Cluster::audit).collect())
    }
}

fn read_crds(dir: &Path) -> anyhow::Result<Vec<CustomResourceDefinition>> {
    let files = fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    files.map(|file| Ok(serde_saphyr::from_str(&fs::read_to_string(file?.path())?)?)).collect()
}

pub(crate) struct Meter(Vec<Audit>);

impl Meter {
    pub(crate) fn requests(&self) -> anyhow::Result<Vec<Request>> {
        // Over gRPC, an agent signs in with its cluster's account.
        let is_measured = |request: &Request| {
            request.user == CONTENDER || request.user.starts_with("system:serviceaccount:")
        };
        let mut requests = Vec::new();
        for audit in &self.0 {
            requests.extend(audit.requests()?.into_iter().filter(is_measured));
        }
        Ok(requests)
    }
}

pub(crate) async fn in_parallel<I, T>(
    width: usize,
    items: impl IntoIterator<Item = I>,
    act: impl AsyncFn(I) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    stream::iter(items).map(|item| act(item)).buffer_unordered(width).try_collect().await
}

pub(crate) async fn connect(cluster: &Cluster) -> anyhow::Result<Client> {
    Ok(Client::connect(ClientOptions::new("benchmark", Some(cluster.kubeconfig().into()))).await?)
}

/// When a watch first saw each object, by name, reach some state.
pub(crate) struct Sightings(watch::Receiver<HashMap<String, Instant>>);

impl Sightings {
    pub(crate) fn of<T>(
        caches: &[Cache<T>],
        is_there: impl Fn(&T) -> bool + Clone + Send + 'static,
    ) -> Self
    where
        T: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        let (seen, reader) = watch::channel(HashMap::new());
        let seen = Arc::new(seen);
        for cache in caches {
            let (seen, is_there) = (Arc::clone(&seen), is_there.clone());
            cache.subscribe(move |_, new| {
                if let Some(object) = new.filter(|object| is_there(object)) {
                    seen.send_modify(|seen| {
                        seen.entry(object.name().to_owned()).or_insert_with(Instant::now);
                    });
                }
            });
        }
        Self(reader)
    }

    /// Waits for all of these, and returns when the last was seen.
    pub(crate) async fn of_all(
        &self,
        names: impl IntoIterator<Item = String>,
    ) -> anyhow::Result<Instant> {
        let (mut reader, mut last) = (self.0.clone(), None);
        for name in names {
            let sighting =
                tokio::time::timeout(DEADLINE, reader.wait_for(|seen| seen.contains_key(&name)))
                    .await;
            last = last.max(
                sighting
                    .with_context(|| format!("gave up waiting for {name}"))??
                    .get(&name)
                    .copied(),
            );
        }
        last.context("there was nothing to wait for")
    }
}

pub(crate) async fn follow<T>(cluster: &Cluster) -> anyhow::Result<Cache<T>>
where
    T: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
{
    follow_in(cluster, Scope::all()).await
}

pub(crate) async fn follow_in<T>(cluster: &Cluster, scope: Scope) -> anyhow::Result<Cache<T>>
where
    T: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
{
    let cache = Cache::start(Api::new(&connect(cluster).await?), scope);
    cache.first_attempt().await?;
    Ok(cache)
}

pub(crate) fn count<T>(items: &[T]) -> f64 {
    number(items.len())
}

pub(crate) fn number(count: usize) -> f64 {
    f64::from(u32::try_from(count).unwrap_or(u32::MAX))
}
