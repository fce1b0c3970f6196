//! Watching for those who would dispatch an Application by its destination, as agent mode does.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use kube::{Resource, core::PartialObjectMeta};
use towline_schema::{
    counterpart::Counterpart,
    gitops::{Dispatchers, PRINCIPAL_SELECTORS},
    meta::Meta,
};

use crate::{Api, Cache, Client, Error, Scope};

/// Follows argocd-agent's principal and Argo CD's application controllers. Unlike a
/// [`Lookout`](crate::Lookout) it remembers nothing, as deleting them is how an admin hands over.
pub struct DispatcherWatch {
    principals: [Workloads; 2],
    argo_cds: [Workloads; 2],
}

struct Workloads {
    kind: String,
    /// Only the metadata is read, which is the same for both kinds.
    cache: Cache<PartialObjectMeta<Deployment>>,
}

impl Workloads {
    fn start<K: Resource<DynamicType = ()>>(client: &Client, selector: &str) -> Self {
        let cache = Cache::start(Api::<K>::new(client).decoded_as(), Scope::all().labels(selector));
        Self { kind: K::kind(&()).into(), cache }
    }

    fn first(&self, namespace: &str) -> Option<String> {
        let keys = self.cache.all().into_iter().map(|workload| workload.key());
        let key = keys.filter(|key| key.namespace == namespace).min()?;
        Some(format!("{} {key}", self.kind))
    }
}

impl DispatcherWatch {
    /// Starts to list and watch them in every namespace.
    pub fn start(client: &Client) -> Self {
        let argo_cd = Counterpart::ApplicationController.selector();
        Self {
            principals: PRINCIPAL_SELECTORS.map(|it| Workloads::start::<Deployment>(client, it)),
            argo_cds: [
                Workloads::start::<StatefulSet>(client, argo_cd),
                Workloads::start::<Deployment>(client, argo_cd),
            ],
        }
    }

    /// Those in an Argo namespace, or `None` until all have been listed.
    pub fn of(&self, namespace: &str) -> Option<Dispatchers> {
        self.all().all(|it| it.cache.is_synced()).then(|| Dispatchers {
            principal: self.principals.iter().find_map(|it| it.first(namespace)),
            argo_cd: self.argo_cds.iter().find_map(|it| it.first(namespace)),
        })
    }

    /// Waits until all have been listed, however long that takes.
    pub async fn synced(&self) {
        for workloads in self.all() {
            workloads.cache.synced().await;
        }
    }

    /// Waits until all have been listed, or one has failed to be.
    pub async fn first_attempt(&self) -> Result<(), Error> {
        for workloads in self.all() {
            workloads.cache.first_attempt().await?;
        }
        Ok(())
    }

    /// Calls `handler` whenever one comes or goes.
    pub fn subscribe(&self, handler: impl Fn() + Clone + Send + 'static) {
        for (workloads, handler) in self.all().zip(std::iter::repeat(handler)) {
            workloads.cache.subscribe(move |old, new| {
                if old.is_some() != new.is_some() {
                    handler();
                }
            });
        }
    }

    fn all(&self) -> impl Iterator<Item = &Workloads> {
        self.principals.iter().chain(&self.argo_cds)
    }
}
