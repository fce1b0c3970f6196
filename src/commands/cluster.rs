//! `towline cluster`: the fleet's members.

mod add;
mod list;
mod remove;
mod upgrade;

use clap::{Args, Subcommand};

use super::common::Common;

#[derive(Args)]
pub(crate) struct ClusterArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Register a cluster, and print the manifests to apply on it
    Add(add::AddArgs),
    /// Show each cluster's availability, last heartbeat, version and Applications
    List,
    /// Revoke a cluster's credential and forget the cluster. Its workloads keep running
    Remove(remove::RemoveArgs),
    /// Give the agents another image, in stages. One that fails with it is rolled back
    Upgrade(upgrade::UpgradeArgs),
}

impl ClusterArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Add(args) => args.run(&self.common).await,
            Action::List => list::run(&self.common).await,
            Action::Remove(args) => args.run(&self.common).await,
            Action::Upgrade(args) => args.run(&self.common).await,
        }
    }
}
