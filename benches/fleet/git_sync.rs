//! One agent that syncs many Applications from one local repository.

use std::{fs, path::Path, slice, time::Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use towline_runtime::Cache;
use towline_sandbox::{Kind, git};
use towline_schema::{
    argo::{self, Application},
    meta::Meta,
};

use crate::{
    Setup,
    contender::{syncing_agent, towline_hub},
    fleet::{CLIENTS, Fleet, Sightings, follow, in_parallel},
    objects::{App, NAMESPACE},
    table::Results,
    usage,
};

const EDITED: &str = "edited";

#[derive(clap::Args)]
#[group(id = "git-sync")]
pub(crate) struct Args {
    /// How many Applications there are, each with two ConfigMaps
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    applications: u16,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    let cluster = ["edge".to_owned()];
    let fleet = Fleet::start(setup, &cluster, 1).await?;
    let spoke = fleet.spoke(&cluster[0])?;
    let apps = in_parallel(CLIENTS, 0..args.applications, async |number| {
        fleet.set(format!("app-{number}"), &cluster).await
    });
    let apps = apps.await?.concat();
    let repository = fleet.sandbox.dir().join("repository");
    commit(&repository, &apps, "first")?;

    let (_hub, agent) = (towline_hub(setup, &fleet)?, syncing_agent(setup, &fleet, spoke)?);
    let on_hub: Cache<Application> = follow(&fleet.hub).await?;
    let config_maps: Cache<ConfigMap> = follow(spoke).await?;
    let synced_at = |revision: String| {
        Sightings::of(slice::from_ref(&on_hub), move |app| {
            app.status.sync.status == argo::SYNCED && app.status.sync.revision == revision
        })
    };
    // The label tells a healed object from one that has not drifted yet.
    let holding = |value: &'static str, was_edited: bool| {
        Sightings::of(slice::from_ref(&config_maps), move |it| {
            it.data.iter().flatten().any(|(_, held)| held == value)
                && it.label(EDITED).is_some() == was_edited
        })
    };

    let synced = synced_at(git(&repository, &["rev-parse", "HEAD"])?);
    in_parallel(CLIENTS, &apps, async |app| {
        let mut manifest = app.manifest();
        manifest["spec"]["source"]["repoURL"] = json!(repository);
        manifest["spec"]["destination"]["namespace"] = json!(NAMESPACE);
        Ok(fleet.hub.client().create(&manifest).await?)
    })
    .await?;
    synced.of_all(apps.iter().map(App::name)).await?;

    let (mut results, applied) = (Results::default(), holding("second", false));
    commit(&repository, &apps, "second")?;
    let (started, synced) = (Instant::now(), synced_at(git(&repository, &["rev-parse", "HEAD"])?));
    let ended = applied.of_all(apps.iter().flat_map(objects_of)).await?;
    results.note("A commit is applied to every object (s)", (ended - started).as_secs_f64());
    let ended = synced.of_all(apps.iter().map(App::name)).await?;
    results.note("It is in every status on the hub (s)", (ended - started).as_secs_f64());

    let [victim, _] = objects_of(&apps[0]);
    let (healed, started) = (holding("second", true), Instant::now());
    let object = spoke.client().object(Kind::new("v1", "ConfigMap"), NAMESPACE, &victim);
    object
        .patch(&json!({"metadata": {"labels": {EDITED: "true"}}, "data": {"value": "drift"}}))
        .await?;
    let ended = healed.of_all([victim]).await?;
    results.note("Drift is healed (ms)", 1000.0 * (ended - started).as_secs_f64());
    results.note("The agent's peak memory, without Git's (MiB)", usage::peak_mib(&agent)?);

    let figures = results.show(&format!("{} Applications from one repository", apps.len()));
    Ok(json!({"applications": args.applications, "figures": figures}))
}

pub(crate) async fn rehearse(setup: &Setup) -> anyhow::Result<()> {
    Box::pin(run(setup, &Args { applications: 10 })).await.map(drop)
}

fn objects_of(app: &App) -> [String; 2] {
    ["a", "b"].map(|suffix| format!("{}-{suffix}", app.set))
}

/// Commits a directory for each Application, whose objects all hold `value`.
fn commit(repository: &Path, apps: &[App], value: &str) -> anyhow::Result<()> {
    for app in apps {
        let dir = repository.join(&app.set);
        fs::create_dir_all(&dir)?;
        for name in objects_of(app) {
            let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}});
            fs::write(dir.join(name + ".yaml"), serde_saphyr::to_string(&manifest)?)?;
        }
    }
    git(repository, &["init", "--initial-branch=main"])?;
    git(repository, &["add", "."])?;
    git(repository, &["commit", "--message", value])?;
    Ok(())
}
