//! Generating Applications from ApplicationSets, unless Argo CD does.

use std::path::Path;

use clap::{Args, ValueEnum};
use towline_application_sets::{Fleet, Reports, run_on_hub};
use towline_runtime::{Client, Lookout, Shutdown};
use towline_schema::{counterpart::Counterpart, meta::ObjectKey, rollout::Report};
use towline_status_aggregator::{Board, Sources, Standing};
use towline_switch::Switch;

use crate::{flags::GeneratorArgs, git::GitArgs};

#[derive(Args)]
#[command(next_help_heading = "ApplicationSets")]
pub(super) struct SetArgs {
    /// Who generates Applications from ApplicationSets
    #[arg(
        long,
        env = "TOWLINE_APPLICATION_SETS",
        value_enum,
        default_value = "auto",
        value_name = "WHO"
    )]
    application_sets: Who,
    #[command(flatten)]
    generators: GeneratorArgs,
    #[command(flatten)]
    git: GitArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Who {
    /// Argo CD, if its ApplicationSet controller has ever been seen on this hub, and else towline
    Auto,
    /// This hub
    Towline,
    /// Argo CD's ApplicationSet controller
    ArgoCd,
}

impl SetArgs {
    /// The controller. `namespace` is the hub's own, where it records having seen Argo CD.
    pub(super) fn controller<'a>(
        &self,
        client: &'a Client,
        namespace: &'a str,
        board: &'a Board,
        switch: &Switch,
        state_dir: Option<&Path>,
        shutdown: &'a Shutdown,
    ) -> impl Future<Output = ()> + use<'a> {
        let options = self.generators.options(self.git.options(state_dir));
        let who = self.application_sets;
        let Sources { applications, clusters, sets, .. } = board.sources();
        let mut fleet =
            Fleet::with_models(Standings(board.clone()), clusters.clone(), switch.subscribe_all());
        if let Some(sets) = sets {
            fleet = fleet.with_sets(sets.clone());
        }
        async move {
            let job = Box::pin(async {
                if shutdown.run_until_cancelled(board.fill()).await.is_some() {
                    run_on_hub(client, applications, options, fleet, shutdown).await;
                }
            });
            let (argo_cds, way_back) =
                (Counterpart::ApplicationSetController, "--application-sets=towline");
            match who {
                Who::Towline => job.await,
                Who::ArgoCd => {}
                Who::Auto => {
                    Lookout::run_in_absence(client, namespace, argo_cds, way_back, shutdown, job)
                        .await;
                }
            }
        }
    }
}

/// Lets rollouts go by the same standings as status and the dashboard do.
struct Standings(Board);

impl Reports for Standings {
    fn of(&self, application: &ObjectKey) -> Option<Report> {
        self.0.get(application).map(|standing| standing.report())
    }

    fn subscribe(&self, listener: Box<dyn Fn(ObjectKey) + Send>) {
        self.0.subscribe(move |old, new| {
            new.or(old).and_then(Standing::set_key).into_iter().for_each(&listener);
        });
    }
}
