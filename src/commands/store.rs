//! `towline works`: what kubectl cannot show of works that are in PostgreSQL, and moving them.

mod show;

use anyhow::{Context, anyhow, ensure};
use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use towline_runtime::{Api, Scope};
use towline_schema::{cluster::ManagedCluster, meta::Meta, text::some_of};
use towline_work_store::{Destination, ThroughHub, find_note, move_works};

use super::common::Common;

const MAX_NAMED: usize = 3;

#[derive(Args)]
#[command(mut_arg("namespace", |arg| arg.help("A cluster's namespace, as with kubectl")))]
pub(crate) struct WorksArgs {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// List the works of every cluster, or of one
    List(show::ListArgs),
    /// Print one work
    Get(show::GetArgs),
    /// Move the works that the hub makes for a cluster to PostgreSQL, or back. It can be run again
    Move(MoveArgs),
    /// Take a database that was restored or emptied back into use, with all its works frozen
    Recover,
}

#[derive(Args)]
struct MoveArgs {
    /// The clusters
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "CLUSTER")]
    clusters: Vec<String>,
    /// Every cluster that uses the gRPC port
    #[arg(long)]
    all: bool,
    /// Where to
    #[arg(long, value_enum, ignore_case = true, value_name = "STORE")]
    to: Home,
}

#[derive(Clone, Copy, ValueEnum)]
enum Home {
    /// The hub's API server
    Kube,
    /// The database of `hub --work-store`
    #[value(alias = "postgresql")]
    Postgres,
}

impl WorksArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self.verb {
            Verb::List(args) => args.run(&self.common).await,
            Verb::Get(args) => args.run(&self.common).await,
            Verb::Move(args) => args.run(&self.common).await,
            Verb::Recover => recover(&self.common).await,
        }
    }
}

impl MoveArgs {
    async fn run(mut self, common: &Common) -> anyhow::Result<()> {
        let (hub, way) = common.connect_with_store().await?;
        ensure!(
            find_note(&hub).await?.is_some(),
            "the hub has no database; start it with --work-store"
        );
        let (to, place) = match self.to {
            Home::Kube => (Destination::Kube, "the API server"),
            Home::Postgres => (Destination::Postgres, "PostgreSQL"),
        };
        if self.all {
            let chosen = |it: ManagedCluster| {
                (it.uses_grpc() || it.has_stored_works()).then(|| it.name().to_owned())
            };
            self.clusters = Api::new(&hub).list_where(&Scope::all(), chosen).await?;
            ensure!(!self.clusters.is_empty(), "no cluster was added with --transport grpc");
        }
        let (mut results, mut lines) = (Vec::new(), Vec::new());
        for cluster in &self.clusters {
            let outcome = move_works(&hub, way.insist(), cluster, to).await;
            let after =
                || format!("{cluster} is not moved, after {} clusters that are", lines.len());
            let outcome = if lines.is_empty() { outcome? } else { outcome.with_context(after)? };
            let left = match &outcome.left[..] {
                [] => String::new(),
                left => format!(
                    " These are not the hub's own, and stay where kubectl can change them: {}.",
                    some_of(left, MAX_NAMED)
                ),
            };
            lines.push(format!("Moved {} works of {cluster} to {place}.{left}", outcome.moved));
            results.push(json!({"cluster": cluster, "moved": outcome.moved, "left": outcome.left}));
        }
        common.print(&json!({"clusters": results}), || lines.join("\n"))
    }
}

/// Only the hub knows how far the database had come, so this always goes through the hub.
async fn recover(common: &Common) -> anyhow::Result<()> {
    let hub = common.connect().await?;
    common.confirm(
        "The works in the database will be FROZEN. Those that it lacks will be made anew, which \
         OVERWRITES edits on their clusters once the switch is on. Recover it?",
    )?;
    let store = ThroughHub::add_to(&hub, common.asking_namespace(&hub));
    let done = store.recover().await.map_err(|it| anyhow!(it)).context("nothing was recovered")?;
    common.print(&done, || {
        format!(
            "The work store is in use again, and the hub makes the works that it lacks. {} works \
             were kept frozen, and {} dropped.\n`towline deletions list -A` shows those whose \
             Applications have gone, and `towline thaw --all -A` brings the others up to date.",
            done.frozen, done.dropped
        )
    })
}
