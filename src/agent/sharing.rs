//! What the hub and the cluster share beside works: credentials go down, and mirrors go up.

use clap::Args;
use futures::future::join;
use towline_runtime::{Client, Shutdown};
use towline_work_agent::{Unsealer, WorkAgent};

use crate::flags::Switch;

#[derive(Args)]
#[command(next_help_heading = "Credentials and mirrors")]
pub(super) struct SharingArgs {
    /// Unseal the repository Secrets that a hub with --deliver-credentials sends
    #[arg(long, env = "TOWLINE_ACCEPT_CREDENTIALS", switch = true)]
    accept_credentials: bool,
    /// Show the Applications that this cluster owns on the hub, read-only. The hub allows that with
    /// `towline cluster add --mirror-applications`
    #[arg(long, env = "TOWLINE_MIRROR_APPLICATIONS", switch = false)]
    mirror_applications: bool,
    /// Mirror only the Applications in these namespaces [default: all]
    #[arg(long, env = "TOWLINE_MIRROR_NAMESPACES", value_delimiter = ',', value_name = "NAME")]
    mirror_namespaces: Vec<String>,
}

impl SharingArgs {
    /// Runs until shutdown. `home` is the cluster and namespace that the agent runs in.
    pub(super) async fn run(
        &self,
        agent: &WorkAgent,
        cluster: &str,
        [hub, spoke]: [&Client; 2],
        home: (&Client, &str),
        shutdown: &Shutdown,
    ) {
        let unsealer =
            Unsealer::new(agent.works(), cluster, spoke, home).accepting(self.accept_credentials);
        let mut options = towline_mirrors::Options::new(cluster);
        options.is_enabled = self.mirror_applications;
        let namespaces = self.mirror_namespaces.iter().map(|name| name.trim());
        options.namespaces = namespaces.filter(|name| !name.is_empty()).map(Into::into).collect();
        let mirrors = towline_mirrors::run(hub, spoke, home, agent.works(), options, shutdown);
        join(unsealer.run(shutdown), Box::pin(mirrors)).await;
    }
}
