//! Choosing pull-model works by the names of their Applications.

use std::collections::{BTreeSet, HashMap};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    meta::{Meta, ObjectKey},
    pull::{FreezeOrder, PullWork},
    replica_set::Replica,
    subject::Kind,
    work::ManifestWork,
};

use super::common::Common;

/// Every work on the hub, as read just now. Works are in their clusters' namespaces and carry
/// no label for their Application, so no narrower list would do.
pub(super) struct Works(Vec<ManifestWork>);

impl Works {
    pub(super) async fn list(client: &Client) -> anyhow::Result<Self> {
        Ok(Self(Api::new(client).list(&Scope::all()).await?))
    }

    /// Those of the Applications in one namespace, or in all, by Application and cluster.
    pub(super) fn within(&self, namespace: Option<&str>) -> Vec<PullWork<'_>> {
        let all = self.0.iter().filter_map(PullWork::new);
        let mut works: Vec<_> = all
            .filter(|work| {
                namespace.is_none_or(|namespace| work.application().namespace == namespace)
            })
            .collect();
        works.sort_by_cached_key(|work| (work.application(), work.work().key()));
        works
    }

    /// By cluster, the freeze orders that `read` gives.
    pub(super) fn orders(
        &self,
        read: fn(&ManifestWork) -> Option<FreezeOrder>,
    ) -> HashMap<String, FreezeOrder> {
        self.0
            .iter()
            .filter_map(|work| read(work).map(|order| (work.key().namespace, order)))
            .collect()
    }

    /// Those of `works` that wait for a thaw, whether or not the sweep has reached them.
    pub(super) fn frozen<'a>(&self, mut works: Vec<PullWork<'a>>) -> Vec<PullWork<'a>> {
        let orders = self.orders(FreezeOrder::of);
        let is_stopped =
            |work: PullWork<'_>| orders.get(work.cluster()).is_some_and(|it| it.stops(work));
        works.retain(|&work| (work.is_frozen() && !work.is_releasing()) || is_stopped(work));
        works
    }

    /// Those of replica sets.
    pub(super) fn replicas(&self) -> impl Iterator<Item = Replica<'_>> {
        self.0.iter().filter_map(Replica::new)
    }

    /// Those of one Application. It is an error if there are none.
    pub(super) fn of(&self, app: &ObjectKey) -> anyhow::Result<Vec<PullWork<'_>>> {
        let mut works = self.within(None);
        works.retain(|work| work.application().name == app.name);
        let elsewhere = works.first().map(|work| work.application().namespace);
        works.retain(|work| work.application() == *app);
        let hint =
            elsewhere.map_or("check the name".into(), |namespace| format!("try -n {namespace}"));
        ensure!(!works.is_empty(), "no work belongs to an Application {app}; {hint}");
        Ok(works)
    }
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Selection {
    /// The names of hub Applications
    #[arg(value_name = "NAME")]
    pub(super) names: Vec<String>,
    /// Every one in the namespace, or with -A on the hub
    #[arg(long)]
    pub(super) all: bool,
}

impl Selection {
    pub(super) async fn pick<'a>(
        &self,
        works: &'a Works,
        common: &Common,
        client: &Client,
    ) -> anyhow::Result<Vec<PullWork<'a>>> {
        if self.all {
            return Ok(works.within(common.namespace(client)));
        }
        let mut picked = Vec::new();
        for app in self.named(common, client).await? {
            picked.extend(works.of(&app)?);
        }
        Ok(picked)
    }

    pub(super) async fn named(
        &self,
        common: &Common,
        client: &Client,
    ) -> anyhow::Result<BTreeSet<ObjectKey>> {
        let mut keys = BTreeSet::new();
        for name in &self.names {
            keys.insert(common.locate_as(client, name, Kind::Application).await?);
        }
        Ok(keys)
    }
}

/// Says that nothing was found, and where else to look if there is something to find.
pub(super) fn none_found(what: &str, namespace: Option<&str>, on_the_hub: usize) -> String {
    match namespace {
        Some(namespace) if on_the_hub > 0 => {
            format!(
                "No {what} in namespace {namespace}. Other namespaces have {on_the_hub}: use -A."
            )
        }
        _ => format!("No {what}."),
    }
}

/// Names a work in JSON output.
#[derive(Serialize)]
pub(super) struct WorkRef {
    pub(super) namespace: String,
    pub(super) application: String,
    pub(super) cluster: String,
    pub(super) work: String,
}

impl From<PullWork<'_>> for WorkRef {
    fn from(work: PullWork<'_>) -> Self {
        let ObjectKey { namespace, name } = work.application();
        Self {
            namespace,
            application: name,
            cluster: work.cluster().into(),
            work: work.work().name().into(),
        }
    }
}

impl std::fmt::Display for WorkRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{} on {}", self.namespace, self.application, self.cluster)
    }
}
