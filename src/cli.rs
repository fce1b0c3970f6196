//! The command line's top level.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::{agent, commands, hub, logging::LogArgs};

/// Pull-model delivery for Kubernetes fleets.
#[derive(Parser)]
#[command(name = "towline", version, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Start a whole fleet on this machine, and tour it
    Demo(commands::demo::DemoArgs),
    /// Run the hub's controllers
    Hub(Box<hub::HubArgs>),
    /// Run a cluster's agent, which applies its works from the hub
    Agent(Box<agent::AgentArgs>),
    /// Show or move the switch that stops the hub from changing any cluster
    PullModel(commands::pull_model::PullModelArgs),
    /// Rebuild frozen works from their Applications, overwriting edits made on the spokes
    Thaw(commands::thaw::ThawArgs),
    /// Leave an Application running on its cluster, and stop managing it
    Release(commands::release::ReleaseArgs),
    /// Show or approve the deletions that are held for a person
    Deletions(commands::deletions::DeletionsArgs),
    /// Show or decide the evictions that agents hold, of works that have vanished from the hub
    Evictions(commands::evictions::EvictionsArgs),
    /// Ask the cluster of an Application, or those of a set, to sync once
    Sync(commands::request::SyncArgs),
    /// Ask the cluster of an Application, or those of a set, to read the source again
    Refresh(commands::request::RefreshArgs),
    /// Stop the running sync of an Application, or those of a set
    Terminate(commands::request::TerminateArgs),
    /// Follow or steer a set's staged rollout
    Rollout(commands::rollout::RolloutArgs),
    /// Print or install the CRDs that a hub or a spoke needs
    Crds(commands::crds::CrdsArgs),
    /// Print the manifests that run the hub
    Install(commands::install::InstallArgs),
    /// Add, list or remove the fleet's clusters
    Cluster(commands::cluster::ClusterArgs),
    /// Show the works on the hub wherever they are kept, or move them between the stores
    Works(commands::store::WorksArgs),
    /// Show the Applications and works that files would produce, and what would change
    Render(commands::render::RenderArgs),
    /// List the Applications and sets, in a checkout or on a cluster, that would not run
    Check(commands::check::CheckArgs),
    /// Judge the health of one saved object, as an agent would
    Health(commands::health::HealthArgs),
    /// Show how sets and Applications are doing on their clusters, problems first
    Status(commands::status::StatusArgs),
    /// Follow one delivery from label to workload, and say where it is stuck
    Explain(commands::explain::ExplainArgs),
    /// Show an Application's objects down to pods, with their health and events
    Tree(commands::tree::TreeArgs),
    /// Show the logs of an Application's pods
    Logs(commands::logs::LogsArgs),
    /// Show what a sync would change on each cluster
    Diff(commands::diff::DiffArgs),
    /// Wait until the current spec, or a commit, is Synced and Healthy everywhere
    Wait(commands::wait::WaitArgs),
    /// Show what has happened to a set or an Application, with revisions
    History(commands::history::HistoryArgs),
    /// Print a completion script for a shell
    Completions(commands::completions::CompletionsArgs),
}

impl Cli {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        self.log.init(matches!(self.command, Command::Check(_) | Command::Render(_)));
        let outcome = match self.command {
            Command::Hub(args) => Box::pin(hub::run(*args)).await,
            Command::Agent(args) => Box::pin(agent::run(*args)).await,
            Command::PullModel(args) => commands::pull_model::run(args).await,
            Command::Thaw(args) => commands::thaw::run(args).await,
            Command::Release(args) => commands::release::run(args).await,
            Command::Deletions(args) => commands::deletions::run(args).await,
            Command::Sync(args) => commands::request::sync(args).await,
            Command::Refresh(args) => commands::request::refresh(args).await,
            Command::Terminate(args) => commands::request::terminate(args).await,
            Command::Rollout(args) => Box::pin(args.run()).await,
            Command::Crds(args) => args.run().await,
            Command::Install(args) => args.run(),
            Command::Cluster(args) => Box::pin(args.run()).await,
            Command::Works(args) => Box::pin(args.run()).await,
            Command::Render(args) => Box::pin(args.run()).await,
            Command::Check(args) => Box::pin(args.run()).await,
            Command::Health(args) => args.run().await,
            Command::Status(args) => args.run().await,
            Command::Explain(args) => args.run().await,
            Command::Tree(args) => Box::pin(args.run()).await,
            Command::Logs(args) => Box::pin(args.run()).await,
            Command::Diff(args) => return Ok(Box::pin(args.run()).await),
            Command::Evictions(args) => Box::pin(args.run()).await,
            Command::Wait(args) => Box::pin(args.run()).await,
            Command::History(args) => args.run().await,
            Command::Completions(args) => args.run(),
            Command::Demo(args) => Box::pin(args.run()).await,
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}
