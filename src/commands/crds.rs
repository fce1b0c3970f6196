//! `towline crds`: the CRDs to install on a cluster.

use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Serialize;
use towline_runtime::{Api, Client, Endpoint, Error, Scope};
use towline_schema::{crds, meta::Meta};

use super::{common::Common, terminal::table};

const MANAGER: &str = "towline-crds";
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(crate) struct CrdsArgs {
    /// The kind of cluster that they are for
    #[arg(value_enum, ignore_case = true)]
    cluster: Role,
    /// Install them on the kubeconfig's cluster, but keep any that someone else installed
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
enum Role {
    /// The cluster that `towline hub` runs on
    Hub,
    /// A cluster that `towline agent` runs on
    Spoke,
}

#[derive(Serialize)]
struct Installed<'a> {
    name: &'a str,
    /// `created`, `updated`, `unchanged` or `kept`.
    outcome: &'static str,
}

impl CrdsArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let crds = match self.cluster {
            Role::Hub => crds::hub(),
            Role::Spoke => crds::spoke(),
        };
        if !self.apply {
            return self.common.print_objects(&crds);
        }
        let client = self.common.connect().await?;
        let installed = try_join_all(crds.iter().map(|crd| install(&client, crd))).await?;
        self.common.print(&serde_json::json!({"crds": installed}), || {
            table(
                ["CRD", "OUTCOME"],
                installed.iter().map(|crd| [crd.name.into(), crd.outcome.into()]),
            )
        })
    }
}

async fn install<'a>(
    client: &Client,
    crd: &'a CustomResourceDefinition,
) -> anyhow::Result<Installed<'a>> {
    let api = Api::<CustomResourceDefinition>::new(client);
    let before = api.get(&crd.key()).await?;
    let outcome = if before.as_ref().is_none_or(is_ours) {
        // Not forced, so that it also yields to someone who came in between.
        match (api.apply(&crd.key(), crd, MANAGER, false).await, before) {
            (Err(error), _) if error.is_conflict() => "kept",
            (Err(error), _) => return Err(error.into()),
            (Ok(_), None) => "created",
            (Ok(after), Some(before)) if after.generation() == before.generation() => "unchanged",
            (Ok(_), Some(_)) => "updated",
        }
    } else {
        "kept"
    };
    tokio::time::timeout(PATIENCE, wait_until_served(client, crd)).await.ok().with_context(
        || {
            format!(
                "the cluster does not serve the version of {} that towline needs; upgrade that CRD",
                crd.name()
            )
        },
    )?;
    Ok(Installed { name: crd.name(), outcome })
}

fn is_ours(crd: &CustomResourceDefinition) -> bool {
    crd.metadata
        .managed_fields
        .iter()
        .flatten()
        .any(|entry| entry.manager.as_deref() == Some(MANAGER))
}

async fn wait_until_served(client: &Client, crd: &CustomResourceDefinition) {
    for version in &crd.spec.versions {
        let (group, resource) = (crd.spec.group.clone(), crd.spec.names.plural.clone());
        let api =
            Api::<()>::at(client, Endpoint { group, version: version.name.clone(), resource });
        while let Err(Error::NotServed { .. }) = api.current_version(&Scope::all()).await {
            tokio::time::sleep(POLL).await;
        }
    }
}
