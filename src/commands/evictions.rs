//! `towline evictions`: shows and decides the evictions that agents hold for a person.

use anyhow::{bail, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use towline_runtime::Client;
use towline_schema::{
    question::{Decision, Fate, FleetEvictions, HeldEviction, Request},
    text::some_of,
};

use super::{ask::ask, common::Common, terminal::table};

const MAX_NAMED: usize = 3;
const WAYS_OUT: &str = "Restoring a work on the hub ends its hold.\n\
    `towline evictions approve --cluster CLUSTER WORK` deletes its objects, and `release` leaves them unmanaged.";

#[derive(Args)]
pub(crate) struct EvictionsArgs {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// Show the works that have vanished from the hub, and what evicting each would delete
    List {
        /// Ask only this cluster
        #[arg(long)]
        cluster: Option<String>,
    },
    /// Have the objects of held evictions deleted
    Approve(DecideArgs),
    /// Leave the objects of held evictions running, and stop managing them
    Release(DecideArgs),
}

#[derive(Args)]
struct DecideArgs {
    /// The works, as `towline evictions list` names them
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "WORK")]
    works: Vec<String>,
    /// All that the cluster holds
    #[arg(long)]
    all: bool,
    /// The cluster that holds them
    #[arg(long)]
    cluster: String,
}

#[derive(Serialize)]
struct Decided {
    decided: Vec<HeldEviction>,
    /// Those that were no longer held.
    skipped: Vec<HeldEviction>,
}

impl EvictionsArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let client = self.common.connect().await?;
        match self.verb {
            Verb::List { cluster } => list(cluster, &self.common, &client).await,
            Verb::Approve(args) => decide(args, Fate::Delete, &self.common, &client).await,
            Verb::Release(args) => decide(args, Fate::Keep, &self.common, &client).await,
        }
    }
}

async fn list(cluster: Option<String>, common: &Common, client: &Client) -> anyhow::Result<()> {
    let fleet: FleetEvictions = ask(common, client, &Request::Evictions { cluster }).await?;
    common.print(&fleet, || {
        let held = match (fleet.held.is_empty(), fleet.unanswered.is_empty()) {
            (true, true) => "No evictions are held.".into(),
            (true, false) => "No cluster that has answered holds an eviction.".into(),
            (false, _) => format!("{}\n\n{WAYS_OUT}", overview(&fleet)),
        };
        let silent =
            fleet.unanswered.iter().map(|(cluster, why)| format!("\nNOTE {cluster}: {why}"));
        [held].into_iter().chain(silent).collect()
    })?;
    ensure!(fleet.unanswered.is_empty(), "not every cluster has answered");
    Ok(())
}

async fn decide(
    args: DecideArgs,
    fate: Fate,
    common: &Common,
    client: &Client,
) -> anyhow::Result<()> {
    let DecideArgs { works, all, cluster } = args;
    let mut fleet: FleetEvictions =
        ask(common, client, &Request::Evictions { cluster: Some(cluster.clone()) }).await?;
    if let Some(refusal) = fleet.unanswered.get(&cluster) {
        bail!("cluster {cluster}: {refusal}");
    }
    let held = fleet.held.entry(cluster.clone()).or_default();
    held.retain(|held| all || works.contains(&held.work));
    if let Some(work) = works.iter().find(|&work| held.iter().all(|held| held.work != *work)) {
        bail!(
            "{cluster} holds no eviction of {work}; see `towline evictions list --cluster {cluster}`"
        );
    }
    ensure!(!held.is_empty(), "{cluster} holds no evictions");
    let held = held.clone();
    let (question, done) = match fate {
        Fate::Delete => ("Delete these from the cluster?", "Approved evicting"),
        Fate::Keep => ("Leave these on the cluster, with nothing to manage them?", "Released"),
    };
    common.confirm(&format!("{}\n\n{question}", overview(&fleet)))?;

    let decision = Decision { fate, uids: held.iter().map(|held| held.uid.clone()).collect() };
    let uids: Vec<String> = ask(common, client, &Request::Decide { cluster, decision }).await?;
    let (decided, skipped) = held.into_iter().partition(|held| uids.contains(&held.uid));
    let outcome = Decided { decided, skipped };
    common.print(&outcome, || {
        let decided = outcome.decided.iter().map(|held| format!("{done} {}", held.work));
        let skipped =
            outcome.skipped.iter().map(|it| format!("Skipped {}: it is no longer held", it.work));
        decided.chain(skipped).collect::<Vec<_>>().join("\n")
    })
}

fn overview(fleet: &FleetEvictions) -> String {
    let all =
        fleet.held.iter().flat_map(|(cluster, held)| held.iter().map(move |one| (cluster, one)));
    let rows = all.map(|(cluster, HeldEviction { work, message, missing_since, objects, .. })| {
        let since = missing_since.map(|since| format!("{since:.0}")).unwrap_or_default();
        [cluster.clone(), work.clone(), some_of(objects, MAX_NAMED), since, message.clone()]
    });
    table(["CLUSTER", "WORK", "OBJECTS", "MISSING SINCE", "HELD BECAUSE"], rows)
}
