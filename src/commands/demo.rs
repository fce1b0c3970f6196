//! `towline demo`: a whole fleet on this machine, and a tour of what it does.

mod fleet;
mod objects;
mod repository;
mod screen;
mod tour;
mod welcome;

use std::time::Instant;

use anyhow::bail;
use clap::Args;
use serde_json::json;
use towline_runtime::shutdown_on_signal;
use towline_sandbox::Programs;

use self::{
    fleet::{Controllers, Fleet},
    screen::Screen,
};
use super::common::{Common, Output};

#[derive(Args)]
#[command(mut_args = hide_cluster_options)]
pub(crate) struct DemoArgs {
    /// How many managed clusters to start, up to 20. Each takes about 400 MiB of memory
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=20))]
    clusters: u8,
    /// Exit after the tour, successfully if every step checked out
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    common: Common,
}

fn hide_cluster_options(arg: clap::Arg) -> clap::Arg {
    let unused = ["kubeconfig", "context", "namespace", "all_namespaces", "yes"];
    let is_unused = unused.contains(&arg.get_id().as_str());
    arg.hide(is_unused)
}

impl DemoArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        if self.common.kubeconfig.is_some() || self.common.context.is_some() {
            bail!("the demo uses only clusters of its own: leave out --kubeconfig and --context");
        }
        let shutdown = shutdown_on_signal()?;
        let screen = Screen::new(self.common.output);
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
        if self.common.output == Output::Json {
            self.common.print(&json!({"passed": true, "kubeconfigs": kubeconfigs}), String::new)?;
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
        let programs = Programs::find_or_install(|step| screen.installing(&step)).await?;
        let found = programs.kube_apiserver().display();
        screen.done(&format!("etcd and the Kubernetes control plane are at hand ({found})"));

        let started = Instant::now();
        screen.progress("Starting the clusters");
        let fleet = Fleet::start(&programs, self.clusters).await?;
        let names: Vec<_> = fleet.clusters().map(towline_sandbox::Cluster::name).collect();
        screen.timed(&format!("Real control planes are up: {}", names.join(", ")), started);
        screen.say(
            "Each runs Kubernetes' own garbage collector and workload controllers.\n\
             The pods are simulated: a stand-in kubelet reports them Ready, and no container runs.",
        );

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
