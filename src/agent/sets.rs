//! Generating the ApplicationSets on a spoke, unless Argo CD or a hub does.

use std::sync::Arc;

use clap::{Args, ValueEnum};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, Resource, core::PartialObjectMeta};
use tokio::sync::Notify;
use towline_application_sets::{Options, Site};
use towline_runtime::{Api, Cache, Client, Error, Lookout, Outage, Scope, Shutdown};
use towline_schema::{
    argo::ApplicationSet,
    cluster::ManagedCluster,
    counterpart::Counterpart,
    meta::{Meta, ObjectKey},
};

use crate::flags::GeneratorArgs;

const WAY_BACK: &str = "--generate-application-sets=always";

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(super) struct SetArgs {
    /// When to generate Applications from this cluster's ApplicationSets, while syncing
    #[arg(
        long,
        env = "TOWLINE_GENERATE_APPLICATION_SETS",
        value_enum,
        default_value = "auto",
        value_name = "WHEN"
    )]
    generate_application_sets: When,
    #[command(flatten)]
    generators: GeneratorArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum When {
    /// Unless Argo CD's ApplicationSet controller or a hub has been seen on this cluster
    Auto,
    /// Even then. Remove the other first
    Always,
    /// Leave them to another controller
    Never,
}

pub(super) struct Generator {
    spoke: Client,
    options: Options,
    when: When,
    takes_over_from_argo_cd: bool,
}

impl SetArgs {
    /// A generator for the namespaces that are synced.
    pub(super) fn generator(
        &self,
        spoke: &Client,
        sync: &towline_git_sync::Options,
        takes_over_from_argo_cd: bool,
    ) -> Generator {
        let mut options = self.generators.options(sync.repositories.clone());
        options.site = Site::Spoke;
        options.namespaces.clone_from(&sync.namespaces);
        let when = self.generate_application_sets;
        Generator { spoke: spoke.clone(), options, when, takes_over_from_argo_cd }
    }
}

impl Generator {
    /// Generates until shutdown. Until there is a set, it costs one watch. `cluster` is the spoke's
    /// name on its hub, and `namespace` is the agent's own.
    pub(super) async fn run(self, cluster: &str, namespace: &str, shutdown: &Shutdown) {
        if self.when == When::Never
            || shutdown.run_until_cancelled(self.first_set()).await.is_none()
        {
            return;
        }
        match self.when {
            When::Auto => Box::pin(self.in_absence_of_others(cluster, namespace, shutdown)).await,
            _ => Box::pin(self.generate(shutdown)).await,
        }
    }

    async fn first_set(&self) {
        let scope = self.options.scope();
        let sets = Api::<ApplicationSet>::new(&self.spoke);
        if let Err(Error::NotServed { .. }) = sets.current_version(&scope).await {
            let crd = Scope::object(&ObjectKey::cluster_scoped(ApplicationSet::crd_name()));
            appearance::<CustomResourceDefinition>(&self.spoke, crd, |_| true).await;
        }
        let options = self.options.clone();
        appearance::<ApplicationSet>(&self.spoke, scope, move |set| options.covers(&set.namespace))
            .await;
    }

    async fn in_absence_of_others(&self, cluster: &str, namespace: &str, shutdown: &Shutdown) {
        let spoke = &self.spoke;
        match shutdown.run_until_cancelled(is_own_hub(spoke, cluster)).await {
            Some(false) => {}
            Some(true) => {
                return tracing::info!(
                    "leaving ApplicationSets to the hub, which is this cluster; to take over, \
                     pass {WAY_BACK}"
                );
            }
            None => return,
        }
        let job = self.generate(shutdown);
        let job =
            Lookout::run_in_absence(spoke, namespace, Counterpart::Hub, WAY_BACK, shutdown, job);
        if self.takes_over_from_argo_cd {
            return job.await;
        }
        let argo_cds = Counterpart::ApplicationSetController;
        Lookout::run_in_absence(spoke, namespace, argo_cds, WAY_BACK, shutdown, job).await;
    }

    async fn generate(&self, shutdown: &Shutdown) {
        tracing::info!("generating Applications from ApplicationSets");
        let applications = Cache::start(Api::new(&self.spoke), self.options.scope());
        towline_application_sets::run(&self.spoke, &applications, self.options.clone(), shutdown)
            .await;
    }
}

/// Waits until an object is there that `is_meant` accepts.
async fn appearance<K: Resource<DynamicType = ()> + Send + Sync + 'static>(
    client: &Client,
    scope: Scope,
    is_meant: impl Fn(&ObjectKey) -> bool + Send + 'static,
) {
    let cache = Cache::start(Api::<K>::new(client).decoded_as::<PartialObjectMeta<K>>(), scope);
    let seen = Arc::new(Notify::new());
    let witness = Arc::clone(&seen);
    cache.subscribe(move |_, new| {
        if new.is_some_and(|object| is_meant(&object.key())) {
            witness.notify_one();
        }
    });
    seen.notified().await;
}

/// A hub that runs outside its cluster has no Deployment to be known by. But only a spoke that is
/// its own hub holds its own ManagedCluster.
pub(super) async fn is_own_hub(spoke: &Client, cluster: &str) -> bool {
    let (clusters, mut outage) = (Api::<ManagedCluster>::new(spoke), Outage::default());
    loop {
        match clusters.get(&ObjectKey::cluster_scoped(cluster)).await {
            Ok(found) => return found.is_some(),
            Err(Error::NotServed { .. }) => return false,
            Err(error) if error.is_forbidden() => return false,
            Err(error) => outage.endure(&error).await,
        }
    }
}
