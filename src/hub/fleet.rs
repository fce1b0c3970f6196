//! The jobs that are OCM's where it runs, and who does them.

use clap::{Args, ValueEnum};
use towline_clusters::{Judge, run_gitops_clusters, run_placement};
use towline_propagation::{Caches, Options};
use towline_runtime::{Client, Lookout, Shutdown};
use towline_schema::counterpart::Counterpart;

#[derive(Args)]
#[command(next_help_heading = "Standing aside for OCM")]
pub(super) struct FleetArgs {
    /// Who judges whether a cluster is alive. towline also takes over the Leases that OCM made
    #[arg(
        long,
        env = "TOWLINE_HEARTBEATS",
        value_enum,
        default_value = "auto",
        value_name = "WHO"
    )]
    heartbeats: Who,
    /// Who keeps PlacementDecisions, cluster sets and the taints of silent clusters
    #[arg(long, env = "TOWLINE_PLACEMENT", value_enum, default_value = "auto", value_name = "WHO")]
    placement: Who,
    /// Who serves GitOpsClusters
    #[arg(
        long,
        env = "TOWLINE_GITOPS_CLUSTERS",
        value_enum,
        default_value = "auto",
        value_name = "WHO"
    )]
    gitops_clusters: Who,
    /// Who serves ManifestWorkReplicaSets
    #[arg(
        long,
        env = "TOWLINE_REPLICA_SETS",
        value_enum,
        default_value = "auto",
        value_name = "WHO"
    )]
    replica_sets: Who,
}

#[derive(Clone, Copy, ValueEnum)]
enum Who {
    /// OCM, if its controller has ever been seen on this hub, and else towline
    Auto,
    /// This hub
    Towline,
    /// OCM's controller
    Ocm,
}

impl FleetArgs {
    pub(super) fn judge(&self) -> Judge {
        match self.heartbeats {
            Who::Auto => Judge::Auto,
            Who::Towline => Judge::Towline,
            Who::Ocm => Judge::Ocm,
        }
    }

    /// `namespace` is the hub's own, where it records the counterparts that it has seen.
    pub(super) async fn run(
        &self,
        client: &Client,
        namespace: &str,
        Caches { works, clusters, decisions, .. }: &Caches,
        limits: Options,
        shutdown: &Shutdown,
    ) {
        let hub = Hub { client, namespace, shutdown };
        let placement = run_placement(client, clusters, decisions, shutdown);
        let gitops_clusters = run_gitops_clusters(client, clusters, decisions, shutdown);
        let shared = towline_replica_sets::Hub {
            client: client.clone(),
            namespace: namespace.into(),
            works: works.clone(),
            clusters: clusters.clone(),
            decisions: decisions.clone(),
            manifest_limit: limits.manifest_limit,
            brake: limits.brake,
        };
        let replica_sets = towline_replica_sets::run(shared, shutdown);
        tokio::join!(
            hub.run(self.replica_sets, Counterpart::ReplicaSets, Box::pin(replica_sets)),
            hub.run(self.placement, Counterpart::Placement, Box::pin(placement)),
            hub.run(self.gitops_clusters, Counterpart::GitOpsClusters, Box::pin(gitops_clusters)),
        );
    }
}

struct Hub<'a> {
    client: &'a Client,
    namespace: &'a str,
    shutdown: &'a Shutdown,
}

impl Hub<'_> {
    async fn run(&self, who: Who, counterpart: Counterpart, job: impl Future<Output = ()>) {
        let Self { client, namespace, shutdown } = self;
        let way_back = format!("--{}=towline", counterpart.job());
        match who {
            Who::Towline => job.await,
            Who::Ocm => {}
            Who::Auto => {
                Lookout::run_in_absence(client, namespace, counterpart, &way_back, shutdown, job)
                    .await;
            }
        }
    }
}
