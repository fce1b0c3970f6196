//! One Application of very many objects, beside `kubectl apply --server-side` of the same files.

use std::{fs, slice, time::Instant};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use towline_runtime::Cache;
use towline_sandbox::{Cluster, git};
use towline_schema::argo::{self, Application};

use crate::{
    Setup,
    contender::{syncing_agent, towline_hub},
    fleet::{Fleet, Sightings, follow},
    objects,
    table::{Results, median},
};

const RUNS: u8 = 3;

#[derive(clap::Args)]
#[group(id = "large-sync")]
pub(crate) struct Args {
    /// How many ConfigMaps there are, one to a file
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    objects: u16,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    let cluster = ["edge".to_owned()];
    let fleet = Fleet::start(setup, &cluster, 1).await?;
    let (spoke, repository) = (fleet.spoke(&cluster[0])?, fleet.sandbox.dir().join("repository"));
    let files = repository.join("all");
    fs::create_dir_all(&files)?;
    for name in names(args) {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": name}});
        fs::write(files.join(name + ".yaml"), serde_saphyr::to_string(&manifest)?)?;
    }
    for words in [&["init", "--initial-branch=main"][..], &["add", "."], &["commit", "-m", "all"]] {
        git(&repository, words)?;
    }
    let _running = (towline_hub(setup, &fleet)?, syncing_agent(setup, &fleet, spoke)?);
    let on_hub: Cache<Application> = follow(&fleet.hub).await?;
    let config_maps: Cache<ConfigMap> = follow(spoke).await?;
    let synced =
        Sightings::of(slice::from_ref(&on_hub), |it| it.status.sync.status == argo::SYNCED);

    let sync = async |namespace: String| {
        let app = fleet.set(namespace, &cluster).await?.remove(0);
        let mut manifest = app.manifest();
        manifest["spec"]["source"]["repoURL"] = json!(repository);
        manifest["spec"]["source"]["path"] = json!("all");
        fleet.hub.client().create(&manifest).await?;
        synced.of_all([app.name()]).await.map(drop)
    };
    let apply = async |namespace: String| {
        let mut kubectl =
            tokio::process::Command::new(setup.programs.kubectl().context("no kubectl")?);
        kubectl.env("KUBECONFIG", spoke.kubeconfig()).env("KUBECACHEDIR", fleet.sandbox.dir());
        let done = kubectl
            .args(["apply", "--server-side", "-n", &namespace, "-f"])
            .arg(&files)
            .output()
            .await?;
        ensure!(done.status.success(), "kubectl says {}", String::from_utf8_lossy(&done.stderr));
        Ok(())
    };
    let (mut ours, mut kubectls) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        ours.push(timed(spoke, &config_maps, args, format!("synced-{run}"), &sync).await?);
        kubectls.push(timed(spoke, &config_maps, args, format!("applied-{run}"), &apply).await?);
    }

    let mut results = Results::default();
    for (who, times) in [("towline", ours), ("kubectl", kubectls)] {
        for (index, what) in ["all objects exist", "it has said so"].into_iter().enumerate() {
            let seconds = median(times.iter().map(|it| it[index])).unwrap_or_default();
            results.note(&format!("{who}: until {what}, median (s)"), seconds);
        }
    }
    let figures = results.show(&format!("{} ConfigMaps", args.objects));
    Ok(json!({"objects": args.objects, "figures": figures}))
}

fn names(args: &Args) -> impl Iterator<Item = String> {
    (0..args.objects).map(|number| format!("map-{number}"))
}

/// The seconds until a watch has seen all objects in a new namespace, and until `apply` has ended.
async fn timed(
    spoke: &Cluster,
    config_maps: &Cache<ConfigMap>,
    args: &Args,
    namespace: String,
    apply: impl AsyncFn(String) -> anyhow::Result<()>,
) -> anyhow::Result<[f64; 2]> {
    spoke.client().create(&objects::namespace(&namespace)).await?;
    let place = Some(namespace.clone());
    let made =
        Sightings::of(slice::from_ref(config_maps), move |it| it.metadata.namespace == place);
    let started = Instant::now();
    apply(namespace).await?;
    let (ended, all_exist) = (Instant::now(), made.of_all(names(args)).await?);
    Ok([all_exist, ended].map(|it| (it - started).as_secs_f64()))
}
