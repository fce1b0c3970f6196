//! `--sync-applications`: doing Argo CD's job on the spoke, unless Argo CD does.

use std::path::Path;

use clap::Args;
use futures::{FutureExt, future::join};
use towline_clusters::ArgoCdWatch;
use towline_git_sync::Inspector;
use towline_runtime::{Client, Lookout, Shutdown};
use towline_schema::{counterpart::Counterpart, meta::ObjectKey};

use super::sets::{SetArgs, is_own_hub};
use crate::{
    flags::{HealthScriptArgs, Switch},
    git::GitArgs,
    rendering::RenderingArgs,
};

#[derive(Args)]
#[command(next_help_heading = "Syncing Applications without Argo CD")]
pub(super) struct SyncArgs {
    /// Deploy this cluster's Applications from Git, unless Argo CD has been seen here
    #[arg(long, env = "TOWLINE_SYNC_APPLICATIONS", switch = false)]
    sync_applications: bool,
    /// Sync even though Argo CD's controller has been seen here. Remove that first
    #[arg(long, env = "TOWLINE_TAKE_OVER_FROM_ARGO_CD", switch = false)]
    take_over_from_argo_cd: bool,
    /// Sync only the Applications in these namespaces [default: all]
    #[arg(
        long,
        env = "TOWLINE_APPLICATION_NAMESPACES",
        value_delimiter = ',',
        value_name = "NAME"
    )]
    application_namespaces: Vec<String>,
    #[command(flatten)]
    git: GitArgs,
    #[command(flatten)]
    rendering: RenderingArgs,
    #[command(flatten)]
    health: HealthScriptArgs,
    #[command(flatten)]
    sets: SetArgs,
}

impl SyncArgs {
    pub(super) fn watch_argo_cd(&self, spoke: &Client) -> ArgoCdWatch {
        let watch = ArgoCdWatch::new(spoke);
        match (self.sync_applications, self.take_over_from_argo_cd) {
            (true, true) => watch.sync_regardless(),
            (true, false) => watch.expect_to_sync(),
            (false, _) => {}
        }
        watch
    }

    /// Syncs until shutdown, if that was asked for. `namespace` is the agent's own.
    pub(super) async fn run(
        &self,
        spoke: &Client,
        (inspector, argo_cd): (&Inspector, &ArgoCdWatch),
        cluster: &str,
        namespace: &str,
        state_dir: Option<&Path>,
        shutdown: &Shutdown,
    ) {
        if !self.sync_applications {
            return;
        }
        let mut options = self.options(state_dir);
        (options.cluster_name, options.syncer) = (Some(cluster.into()), inspector.syncer());
        let sync = |only: Option<ObjectKey>| {
            let mut options = options.clone();
            let generator = self.sets.generator(spoke, &options, self.take_over_from_argo_cd);
            let generates = only.is_none();
            options.only = only;
            let sets = async move {
                if generates {
                    generator.run(cluster, namespace, shutdown).await;
                }
            };
            Box::pin(join(towline_git_sync::run(spoke, options, shutdown), sets).map(drop))
        };
        if self.take_over_from_argo_cd {
            return sync(None).await;
        }
        let Some(is_hub) = shutdown.run_until_cancelled(is_own_hub(spoke, cluster)).await else {
            return;
        };
        argo_cd.sync_until_handover(namespace, is_hub, shutdown, sync).await;
        // This finds the controller at once, and records that the agent has stood aside.
        let (argo_cds, way_back) = (Counterpart::ApplicationController, "--take-over-from-argo-cd");
        Lookout::run_in_absence(spoke, namespace, argo_cds, way_back, shutdown, sync(None)).await;
    }

    pub(super) fn inspector(&self, spoke: &Client) -> Inspector {
        Inspector::new(spoke, self.health.scripts())
    }

    fn options(&self, state_dir: Option<&Path>) -> towline_git_sync::Options {
        let mut options = towline_git_sync::Options::new(self.git.options(state_dir));
        let namespaces = self.application_namespaces.iter().map(|name| name.trim());
        options.namespaces = namespaces.filter(|name| !name.is_empty()).map(Into::into).collect();
        options.rendering = self.rendering.options();
        options.health_scripts = self.health.scripts();
        options
    }
}
