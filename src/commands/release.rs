//! `towline release`: hands a copy over to its spoke, and removes the work.

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use futures::future::join_all;
use serde::Serialize;
use towline_propagation::admin;
use towline_runtime::Api;
use towline_schema::{
    argo::Application,
    gitops::label::IGNORE_SYNC,
    meta::Meta,
    mirror,
    pull::{self, Model, wire::label},
    subject::Kind,
};

use super::{
    common::Common,
    replica_set::holds,
    works::{WorkRef, Works},
};
use crate::flags::duration;

#[derive(Args)]
pub(crate) struct ReleaseArgs {
    /// The name of the hub Application or the ManifestWorkReplicaSet, which need not exist any more
    name: String,
    /// Release only the copy on this cluster
    #[arg(long)]
    cluster: Option<String>,
    /// How long to wait for the spoke. The hub carries on after that
    #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    common: Common,
}

#[derive(Default, Serialize)]
struct Outcome {
    released: Vec<WorkRef>,
    waiting: Vec<WorkRef>,
}

pub(crate) async fn run(args: ReleaseArgs) -> anyhow::Result<()> {
    let ReleaseArgs { name, cluster, timeout, common } = args;
    let client = common.connect().await?;
    let all = Works::list(&client).await?;
    if let Some(held) = holds::Held::named(&all, &common, &client, &name)? {
        return holds::release(&common, &client, held, cluster.as_deref()).await;
    }
    let key = common.locate_as(&client, &name, Kind::Application).await?;
    let app = Api::<Application>::new(&client).get(&key).await?;
    let refusal = app.as_ref().and_then(mirror::refusal);
    let mut works = all.of(&key).map_err(|none| refusal.map_or(none, anyhow::Error::msg))?;
    if let Some(cluster) = &cluster {
        works.retain(|work| work.cluster() == cluster);
        ensure!(!works.is_empty(), "Application {key} has no work on cluster {cluster}");
    }
    let target = app.as_ref().filter(|app| !app.is_deleting()).and_then(pull::target);
    let way_out = match app.as_ref().and_then(pull::model) {
        Some(Model::Agent) => format!("{IGNORE_SYNC}=true"),
        _ => format!("{}-", label::PULL),
    };
    works.retain(|work| work.is_releasing() || !target.is_some_and(|target| work.serves(target)));
    ensure!(
        !works.is_empty(),
        "Application {key} still selects its work, and would take the copy straight back. First \
         run `kubectl label application -n {} {} {way_out}`; if a set owns it, change the set's template",
        key.namespace,
        key.name
    );

    let clusters: Vec<_> = works.iter().map(|work| work.cluster()).collect();
    common.confirm(&format!(
        "Stop managing {key} on {}, and leave it running there?",
        clusters.join(", ")
    ))?;
    for &work in &works {
        let in_time = admin::begin_release(&client, work).await?;
        ensure!(
            in_time,
            "too late to release {}: its work is already being deleted",
            WorkRef::from(work)
        );
    }
    let finishes = works
        .iter()
        .map(|&work| tokio::time::timeout(timeout, admin::finish_release(&client, work)));
    let mut outcome = Outcome::default();
    for (&work, finished) in works.iter().zip(join_all(finishes).await) {
        let list = if finished.ok().transpose()?.is_some() {
            &mut outcome.released
        } else {
            &mut outcome.waiting
        };
        list.push(work.into());
    }

    common.print(&outcome, || {
        let released = outcome.released.iter().map(|work| format!("Released {work}"));
        let waiting = outcome.waiting.iter().map(|work| format!("Still releasing {work}"));
        released.chain(waiting).collect::<Vec<_>>().join("\n")
    })?;
    ensure!(
        outcome.waiting.is_empty(),
        "the spoke has not confirmed within {}; check its agent. The release is recorded, and the \
         hub finishes it once the agent answers",
        humantime::format_duration(timeout)
    );
    Ok(())
}
