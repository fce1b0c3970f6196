//! The flags of `towline hub`: our own, and those of the three upstream programs that it replaces.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::Args;
use towline_propagation::Options;
use towline_runtime::{ClientOptions, RateLimit};

use super::dashboard::DashboardArgs;
use crate::flags::{
    ElectionArgs, Switch, default_listen_address, duration, inert_flags, listen_address,
};

const DEFAULT_PORT: u16 = 8080;

#[derive(Args)]
// A chart's `extraArgs` come after its own flags, and may repeat one.
#[command(args_override_self = true)]
#[command(mut_arg("work_store", |arg| arg.help("Keep the works of gRPC clusters, and the history, in this PostgreSQL database [default: in the API server]")))]
pub(crate) struct HubArgs {
    /// The hub's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long)]
    context: Option<String>,
    /// The namespace of the switch and the lease [default: $POD_NAMESPACE, then the pod's]
    #[arg(short, long, env = "TOWLINE_NAMESPACE")]
    pub(super) namespace: Option<String>,
    /// Where to serve probes, metrics, the API and the dashboard [default: 127.0.0.1:8080; in a pod, :8080]
    #[arg(long, env = "TOWLINE_LISTEN", value_parser = listen_address, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Where to keep the history and clones [default: in memory, and among the temporary files]
    #[arg(long, env = "TOWLINE_STATE_DIR", value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// How many Applications are handled at once [default: 16]
    #[arg(long, value_name = "N")]
    max_concurrent_reconciles: Option<NonZeroUsize>,
    /// The most requests a second to send, on average; 0 for no limit
    #[arg(long, env = "TOWLINE_KUBE_API_QPS", default_value_t = 0.0, value_name = "N")]
    kube_api_qps: f64,
    /// The most requests to send at once, under --kube-api-qps
    #[arg(long, env = "TOWLINE_KUBE_API_BURST", default_value_t = 100, value_name = "N")]
    kube_api_burst: u32,
    /// Write nothing, and print what delivery would change, for as long as it runs
    #[arg(long, env = "TOWLINE_DRY_RUN")]
    pub(super) dry_run: bool,
    /// End a dry run after one look
    #[arg(long, requires = "dry_run")]
    pub(super) once: bool,
    /// Send each repository Secret that names a project, sealed, to the clusters where that
    /// project's Applications use it
    #[arg(long, env = "TOWLINE_DELIVER_CREDENTIALS", switch = false)]
    deliver_credentials: bool,
    #[command(flatten)]
    manifest_limit: ManifestLimit,
    #[command(flatten)]
    pub(super) fleet: super::fleet::FleetArgs,
    #[command(flatten)]
    pub(super) sets: super::sets::SetArgs,
    #[command(flatten)]
    brake: BrakeArgs,
    #[command(flatten)]
    pub(super) dashboard: DashboardArgs,
    #[command(flatten)]
    pub(super) webhooks: super::webhooks::WebhookArgs,
    #[command(flatten)]
    pub(super) grpc: super::grpc::GrpcArgs,
    #[command(flatten)]
    pub(super) store: crate::work_store::StoreArgs,
    #[command(flatten)]
    pub(super) election: ElectionArgs,
    #[command(flatten)]
    inert: InertArgs,
}

/// Shared with `thaw`, which builds works too.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct ManifestLimit {
    /// The most bytes that the manifests of one work may have
    #[arg(
        long,
        env = "TOWLINE_MANIFEST_LIMIT",
        default_value_t = Options::default().manifest_limit,
        value_name = "BYTES"
    )]
    manifest_limit: usize,
}

impl ManifestLimit {
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.manifest_limit = self.manifest_limit;
        options
    }
}

#[derive(Args)]
#[command(
    next_help_heading = "Deletion brake, for the Applications and for the replica sets of each hub namespace"
)]
struct BrakeArgs {
    /// How long deletions wait to see whether more follow [default: 2s]
    #[arg(long = "deletion-settle", env = "TOWLINE_DELETION_SETTLE", value_parser = duration, value_name = "DURATION")]
    settle: Option<Duration>,
    /// How many may happen within the window before all are held; 0 holds every one [default: 10]
    #[arg(long = "deletion-limit", env = "TOWLINE_DELETION_LIMIT", value_name = "N")]
    limit: Option<usize>,
    /// How long a deletion counts [default: 5m]
    #[arg(long = "deletion-window", env = "TOWLINE_DELETION_WINDOW", value_parser = duration, value_name = "DURATION")]
    window: Option<Duration>,
}

inert_flags! {
    metrics_addr: "Metrics are served on --listen",
    sync_interval: "Reports follow events, not a timer",
    appset_resource_dir: "Resources come from the agents' feedback",
    search_sync_interval: "No search service is used",
    search_batch_size: "No search service is used",
    zap_devel [num_args = 0..=1, default_missing_value = "true"]: "Use --log-level",
    zap_log_level: "Use --log-level",
    zap_encoder: "Use --log-format",
    zap_stacktrace_level: "The logger is not zap",
    zap_time_encoding: "The logger is not zap",
}

impl HubArgs {
    pub(super) fn warn_of_inert_flags(&self) {
        for (flag, why) in self.inert.given() {
            tracing::warn!("--{flag} has no effect. {why}.");
        }
    }

    pub(super) fn client(&self) -> ClientOptions {
        let mut options = ClientOptions::new("hub", self.kubeconfig.clone());
        options.context.clone_from(&self.context);
        options.rate_limit = RateLimit::new(self.kube_api_qps, self.kube_api_burst);
        options
    }

    pub(super) fn listen(&self) -> SocketAddr {
        self.listen.unwrap_or_else(|| default_listen_address(DEFAULT_PORT))
    }

    pub(super) fn propagation(&self) -> Options {
        let mut options = self.manifest_limit.options();
        options.workers = self.max_concurrent_reconciles.map_or(options.workers, usize::from);
        options.credentials = self.deliver_credentials.then_some(towline_git_sync::admit);
        let brake = &mut options.brake;
        brake.settle = self.brake.settle.unwrap_or(brake.settle);
        brake.limit = self.brake.limit.unwrap_or(brake.limit);
        brake.window = self.brake.window.unwrap_or(brake.window);
        options
    }
}
