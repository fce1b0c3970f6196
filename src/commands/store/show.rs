//! `towline works list` and `get`.

use anyhow::{Context, bail};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use towline_runtime::{Api, Scope, store::is_stored};
use towline_schema::{
    cluster::WorkHome,
    meta::{Meta, ObjectKey},
    pull::{Hold, PullWork},
    replica_set::Replica,
    work::{
        ManifestWork,
        wire::{ERRAND_LABEL, condition},
    },
};
use towline_status_aggregator::age;

use crate::commands::{common::Common, suggest::nearest, terminal::table};

const HEADER: [&str; 8] =
    ["CLUSTER", "NAME", "STORE", "FOR", "APPLIED", "AVAILABLE", "STATE", "AGE"];

#[derive(Args)]
pub(super) struct ListArgs {
    /// Only this cluster's
    #[arg(long)]
    cluster: Option<String>,
}

#[derive(Args)]
pub(super) struct GetArgs {
    /// The work, as NAME or CLUSTER/NAME
    name: String,
    /// Its cluster
    #[arg(long)]
    cluster: Option<String>,
}

#[derive(Serialize)]
struct Row {
    cluster: String,
    name: String,
    store: &'static str,
    /// What the hub has made it for, if it has.
    #[serde(rename = "for")]
    purpose: Option<String>,
    /// `True`, `False`, or `Unknown` until the agent has answered for the current spec.
    applied: String,
    available: String,
    /// Any of `Frozen`, `Held` and `Deleting`.
    states: Vec<&'static str>,
    created: Option<Timestamp>,
}

impl ListArgs {
    pub(super) async fn run(self, common: &Common) -> anyhow::Result<()> {
        let cluster = self.cluster.or(common.namespace.clone());
        let scope = cluster.map_or_else(Scope::all, Scope::namespace);
        let works = Api::<ManifestWork>::new(&common.connect().await?);
        let rows = works.list_where(&scope, |work| Some(Row::of(&work))).await?;
        common.print(&json!({"works": rows}), || match rows[..] {
            [] => "No works.".into(),
            _ => table(HEADER, rows.iter().map(Row::cells)),
        })
    }
}

impl GetArgs {
    pub(super) async fn run(self, common: &Common) -> anyhow::Result<()> {
        let key = match (self.name.split_once('/'), self.cluster.or(common.namespace.clone())) {
            (Some((cluster, name)), _) => ObjectKey::new(cluster, name),
            (None, Some(cluster)) => ObjectKey::new(cluster, self.name),
            (None, None) => {
                bail!("name its cluster with --cluster, or write CLUSTER/{}", self.name)
            }
        };
        let works = Api::<ManifestWork>::new(&common.connect().await?);
        let Some(mut work) = works.decoded_as::<Value>().get(&key).await? else {
            let scope = Scope::namespace(&key.namespace);
            let names = works.list_where(&scope, |it| Some(it.name().to_owned())).await;
            match nearest(&key.name, names.iter().flatten().map(String::as_str)) {
                Some(name) => bail!("there is no work {key}; did you mean {name}?"),
                None => bail!("there is no work {key}; `towline works list` shows those there are"),
            }
        };
        if let Some(Value::Object(metadata)) = work.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        let yaml = serde_saphyr::to_string(&work).context("cannot show the work")?;
        common.print(&work, || yaml)
    }
}

impl Row {
    fn of(work: &ManifestWork) -> Self {
        let answer = |type_| {
            let said = work.status.as_ref().and_then(|status| status.condition(type_));
            let current = said.filter(|it| it.observed_generation == work.metadata.generation);
            current.map_or("Unknown", |it| &it.status).to_owned()
        };
        let purpose = (PullWork::new(work).map(|it| format!("Application {}", it.application())))
            .or_else(|| Replica::new(work).map(|it| format!("replica set {}", it.set())))
            .or_else(|| work.label(ERRAND_LABEL).map(|errand| format!("errand {errand}")));
        let states = [
            ("Frozen", PullWork::new(work).is_some_and(PullWork::is_frozen)),
            ("Held", Hold::of(work).is_some()),
            ("Deleting", work.is_deleting()),
        ];
        let ObjectKey { namespace: cluster, name } = work.key();
        Self {
            cluster,
            name,
            store: if is_stored(work) { WorkHome::Postgres } else { WorkHome::Kube }.as_str(),
            purpose,
            applied: answer(condition::APPLIED),
            available: answer(condition::AVAILABLE),
            states: states
                .into_iter()
                .filter_map(|(state, holds)| holds.then_some(state))
                .collect(),
            created: work.metadata.creation_timestamp.as_ref().map(|time| time.0),
        }
    }

    fn cells(&self) -> [String; 8] {
        [
            self.cluster.clone(),
            self.name.clone(),
            self.store.into(),
            self.purpose.clone().unwrap_or("-".into()),
            self.applied.clone(),
            self.available.clone(),
            if self.states.is_empty() { "-".into() } else { self.states.join(",") },
            self.created.map_or("-".into(), |time| age(time, Timestamp::now())),
        ]
    }
}
