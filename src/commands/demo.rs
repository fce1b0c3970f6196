//! `towline demo`: a whole fleet on this machine, and a tour of what it does.

mod fleet;
mod gateway;
mod objects;
mod repository;
mod screen;
mod tour;
mod welcome;

use std::{path::PathBuf, time::Instant};

use anyhow::bail;
use clap::{Args, ValueEnum};
use serde_json::json;
use towline_runtime::shutdown_on_signal;
use towline_sandbox::Programs;

use self::{
    fleet::{Controllers, Fleet},
    screen::Screen,
};
use super::{common::Output, terminal::write_line};

// It does without the common options, in which `--work-store` names a database of the user's.
#[derive(Args)]
pub(crate) struct DemoArgs {
    /// How many managed clusters to start, up to 20. Each takes about 400 MiB of memory
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=20))]
    clusters: u8,
    /// Where the hub keeps its works
    #[arg(long, value_enum, default_value = "kube", value_name = "STORE")]
    work_store: WorkStore,
    /// Exit after the tour, successfully if every step checked out
    #[arg(long)]
    once: bool,
    /// The format of the output
    #[arg(short, long, value_enum, default_value = "text", ignore_case = true)]
    output: Output,
    /// Every command takes this and the next two, which change nothing here
    #[arg(short = 'y', long = "yes", hide = true)]
    _yes: bool,
    #[arg(short = 'n', long = "namespace", hide = true)]
    _namespace: Option<String>,
    #[arg(short = 'A', long = "all-namespaces", hide = true)]
    _all_namespaces: bool,
    /// Known only to be refused with a reason, as is the next
    #[arg(long, hide = true)]
    kubeconfig: Option<PathBuf>,
    #[arg(long, hide = true)]
    context: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum WorkStore {
    /// The hub's API server
    Kube,
    /// A PostgreSQL of the demo's own. The clusters then join over gRPC
    Postgres,
}

impl DemoArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        if self.kubeconfig.is_some() || self.context.is_some() {
            bail!("the demo uses only clusters of its own: leave out --kubeconfig and --context");
        }
        let shutdown = shutdown_on_signal()?;
        let screen = Screen::new(self.output);
        let Some(toured) = shutdown.run_until_cancelled(Box::pin(self.tour(&screen))).await else {
            screen.end_progress();
            bail!("interrupted; the demo's clusters and files are gone");
        };
        let (fleet, mut controllers) = toured.inspect_err(|_| screen.end_progress())?;

        let mut kubeconfigs = serde_json::Map::new();
        if !self.once {
            welcome::show(&screen, &fleet)?;
            kubeconfigs.extend(fleet.clusters().map(|c| (c.name().into(), json!(c.kubeconfig()))));
        }
        if self.output == Output::Json {
            write_line(&format!("{:#}", json!({"passed": true, "kubeconfigs": kubeconfigs})))?;
        }
        if !self.once
            && let Some(failure) = shutdown.run_until_cancelled(controllers.failure()).await
        {
            return Err(failure);
        }

        drop((controllers, fleet));
        screen.paragraph("The demo's clusters and files are gone.");
        Ok(())
    }

    /// Starts a fleet and tours it. Dropping the future, or its result, removes the fleet.
    async fn tour(&self, screen: &Screen) -> anyhow::Result<(Fleet, Controllers)> {
        screen.heading("Starting a fleet on 127.0.0.1");
        let programs =
            Programs::find_or_install(|step| screen.installing("etcd and Kubernetes", &step))
                .await?;
        let found = programs.kube_apiserver().display();
        screen.done(&format!("etcd and the Kubernetes control plane are at hand ({found})"));

        let started = Instant::now();
        let fleet = Fleet::start(&programs, self.clusters, self.work_store, screen).await?;
        let names: Vec<_> = fleet.clusters().map(towline_sandbox::Cluster::name).collect();
        screen.timed(&format!("Real control planes are up: {}", names.join(", ")), started);
        screen.say(
            "Each runs Kubernetes' own garbage collector and workload controllers.\n\
             The pods are simulated: a stand-in kubelet reports them Ready, and no container runs.",
        );

        if let Some(gateway) = &fleet.gateway {
            screen.done(&format!("A real PostgreSQL is up: {}", gateway.postgres.url()));
            screen.say(&format!(
                "The hub keeps its works there, and agents reach only its gRPC port: {}",
                gateway.url()
            ));
        }

        screen.progress("Starting towline");
        let mut controllers = fleet.start_controllers()?;
        let toured = tokio::select! {
            failure = controllers.failure() => return Err(failure),
            toured = Box::pin(tour::run(screen, &fleet)) => toured,
        };
        if let Err(error) = toured {
            // The files go with the fleet, so this is the only chance to see them.
            bail!("{error:#}\n{}", controllers.log_tails());
        }
        Ok((fleet, controllers))
    }
}
