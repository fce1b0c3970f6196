//! The time that `towline tree` and `towline diff` take, from the command's start to its end.

use std::{fs, path::Path, slice, time::Instant};

use anyhow::ensure;
use serde_json::{Value, json};
use tokio::process::Command;
use towline_runtime::Cache;
use towline_sandbox::git;
use towline_schema::argo::{self, Application};

use crate::{
    Setup,
    contender::{syncing_agent, towline_hub},
    fleet::{CLIENTS, Fleet, Sightings, follow, in_parallel},
    objects::NAMESPACE,
    table::Results,
};

const SET: &str = "web";
const TREES: usize = 21;
const DIFFS: usize = 3;

#[derive(clap::Args)]
#[group(id = "questions")]
pub(crate) struct Args {
    /// How many Applications the set has, each with a Deployment, a Service and a ConfigMap
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    applications: u16,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    let cluster = ["edge".to_owned()];
    let fleet = Fleet::start(setup, &cluster, 1).await?;
    let spoke = fleet.spoke(&cluster[0])?;
    spoke.start_controllers().await?;
    let repository = fleet.sandbox.dir().join("repository");
    fs::create_dir(&repository)?;
    git(&repository, &["init", "--initial-branch=main"])?;
    commit(&repository, "1")?;
    git(&repository, &["switch", "--create", "next"])?;
    commit(&repository, "2")?;

    let (_hub, _agent) = (towline_hub(setup, &fleet)?, syncing_agent(setup, &fleet, spoke)?);
    let on_hub: Cache<Application> = follow(&fleet.hub).await?;
    let healthy = Sightings::of(slice::from_ref(&on_hub), |app| {
        app.status.sync.status == argo::SYNCED && app.status.health.status == argo::HEALTHY
    });
    let template = fleet.set(SET.into(), &cluster).await?.remove(0).manifest();
    let names: Vec<_> = (0..args.applications).map(|number| format!("{SET}-{number}")).collect();
    in_parallel(CLIENTS, &names, async |name| {
        spoke.client().create(&crate::objects::namespace(name)).await?;
        let mut manifest = template.clone();
        manifest["metadata"]["name"] = json!(name);
        manifest["spec"]["source"]["repoURL"] = json!(repository);
        manifest["spec"]["destination"]["namespace"] = json!(name);
        Ok(fleet.hub.client().create(&manifest).await?)
    })
    .await?;
    healthy.of_all(names.clone()).await?;

    let time = async |args: &[&str], expected: &str, runs: usize| {
        let mut seconds = Vec::new();
        for _ in 0..runs {
            let mut command = Command::new(&setup.towline);
            command.env_clear().env("KUBECONFIG", fleet.hub.kubeconfig());
            let started = Instant::now();
            let output = command.args(args).args(["--namespace", NAMESPACE]).output().await?;
            seconds.push(started.elapsed().as_secs_f64());
            ensure!(String::from_utf8_lossy(&output.stdout).contains(expected), "{output:?}");
        }
        seconds.sort_by(f64::total_cmp);
        Ok((seconds[runs / 2], seconds[runs - 1]))
    };
    let mut results = Results::default();
    let all = format!("{} ", names.len());
    let (median, slowest) = time(&["diff", SET, "--revision=next"], &all, DIFFS).await?;
    results.note("A diff in which two objects of each change, median (s)", median);
    results.note("The slowest of three (s)", slowest);
    let (median, _) = time(&["diff", SET], "no changes", DIFFS).await?;
    results.note("A diff in which nothing changes, median (s)", median);
    let (median, slowest) = time(&["tree", &names[0]], "Pod web-", TREES).await?;
    results.note("A tree, median (ms)", 1000.0 * median);
    results.note("The slowest of 21 (ms)", 1000.0 * slowest);

    let figures = results.show(&format!("{} Applications on one cluster", names.len()));
    Ok(json!({"applications": args.applications, "figures": figures}))
}

/// Commits the one directory that all Applications sync, each to a namespace of its own.
fn commit(repository: &Path, version: &str) -> anyhow::Result<()> {
    let (metadata, labels) = (json!({"name": SET}), json!({"app": SET}));
    let containers = json!([{"name": SET, "image": format!("registry.example.com/web:{version}")}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
    let items = json!([
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": 80}]}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"version": version}},
    ]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    fs::create_dir_all(repository.join(SET))?;
    fs::write(repository.join(SET).join("all.json"), list.to_string())?;
    git(repository, &["add", "."])?;
    git(repository, &["commit", "--message", version])?;
    Ok(())
}
