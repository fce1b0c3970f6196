//! Generating Applications from ApplicationSets, unless Argo CD does.

use std::path::Path;

use clap::{Args, ValueEnum};
use towline_runtime::{Cache, Client, Lookout, Shutdown};
use towline_schema::{argo::Application, counterpart::Counterpart};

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
        applications: &'a Cache<Application>,
        state_dir: Option<&Path>,
        shutdown: &'a Shutdown,
    ) -> impl Future<Output = ()> + use<'a> {
        let options = self.generators.options(self.git.options(state_dir));
        let who = self.application_sets;
        async move {
            let job =
                Box::pin(towline_application_sets::run(client, applications, options, shutdown));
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
