//! `towline deletions`: shows and approves the deletions and prunes that wait for a person.

mod confirmation;
mod prune;

use std::fmt::Display;

use anyhow::ensure;
use clap::{Args, Subcommand};
use serde::Serialize;
use towline_propagation::admin;
use towline_runtime::Client;
use towline_schema::{
    details::HeldPrune,
    pull::{HoldReason, PullWork},
};

use super::{
    common::Common,
    replica_set::holds,
    terminal::table,
    thaw::HubNamespace,
    works::{Selection, WorkRef, Works, none_found},
};

/// The reason that is given for objects with `Prune=confirm` or `Delete=confirm`.
const UNCONFIRMED: &str = "Unconfirmed";
/// The reason of a prune that is held because a rollback would lose data by it.
const ROLLBACK: &str = "Rollback";

#[derive(Args)]
pub(crate) struct DeletionsArgs {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// Show what each held deletion or prune would remove, where, and why it is held
    List,
    /// Have held deletions and prunes carried out
    Approve(ApproveArgs),
}

#[derive(Args)]
struct ApproveArgs {
    #[command(flatten)]
    selection: Selection,
    /// Approve only the deletions on this cluster
    #[arg(long)]
    cluster: Option<String>,
    #[command(flatten)]
    hub: HubNamespace,
}

pub(crate) async fn run(DeletionsArgs { verb, common }: DeletionsArgs) -> anyhow::Result<()> {
    let client = common.connect().await?;
    let works = Works::list(&client).await?;
    match verb {
        Verb::List => {
            let held = Held::among(&works.within(common.namespace(&client)));
            let replica_sets = holds::Held::within(&works, common.namespace(&client));
            let listing = Listing { deletions: held, replica_sets };
            common.print(&listing, || match listing.overview() {
                Some(overview) => format!("{overview}\n\n{}", listing.ways_out()),
                None => nothing_held(&works, &common, &client),
            })
        }
        Verb::Approve(args) => approve(args, &works, &common, &client).await,
    }
}

impl ApproveArgs {
    async fn pick<'a>(
        &mut self,
        works: &'a Works,
        common: &Common,
        client: &Client,
    ) -> anyhow::Result<Listing<'a>> {
        let (selection, mut replica_sets) = (&mut self.selection, Vec::new());
        if selection.all {
            replica_sets = holds::Held::within(works, common.namespace(client));
        }
        let is_meant = |cluster: &str| self.cluster.as_ref().is_none_or(|meant| meant == cluster);
        for name in std::mem::take(&mut selection.names) {
            match holds::Held::named(works, common, client, &name)? {
                Some(held) => {
                    ensure!(held.iter().any(|it| is_meant(it.cluster)), "{}", not_held(&name));
                    replica_sets.extend(held);
                }
                None => selection.names.push(name),
            }
        }
        replica_sets.retain(|held| is_meant(held.cluster));

        let mut picked = selection.pick(works, common, client).await?;
        picked.retain(|work| is_meant(work.cluster()));
        let deletions = Held::among(&picked);
        for app in selection.named(common, client).await? {
            ensure!(
                deletions.iter().any(|it| it.source.application() == app),
                "{}",
                not_held(&app)
            );
        }
        Ok(Listing { deletions, replica_sets })
    }
}

fn not_held(name: &impl Display) -> String {
    format!("no such deletion of {name} is held; see `towline deletions list -A`")
}

async fn approve(
    mut args: ApproveArgs,
    works: &Works,
    common: &Common,
    client: &Client,
) -> anyhow::Result<()> {
    let mut listing = args.pick(works, common, client).await?;
    let Some(overview) = listing.overview() else {
        return common.print(&listing, || nothing_held(works, common, client));
    };
    common.confirm(&format!("{overview}\n\nDelete these from their clusters?"))?;
    let mut of_replica_sets = Vec::new();
    for held in &mut listing.replica_sets {
        of_replica_sets.push(held.approve(client).await?);
    }
    for held in &mut listing.deletions {
        held.approved = match &held.prune {
            Some(asked) if held.reason == UNCONFIRMED => {
                confirmation::give(client, held.source, asked).await?
            }
            Some(prune) => prune::approve(client, held.source, prune).await?,
            None => admin::approve(client, held.source).await?,
        };
    }

    let held = &listing.deletions;
    // Only advice depends on this, so a user who may not read the switch can still approve.
    let obstacle =
        args.hub.obstacle(client, held.iter().map(|it| it.source)).await.unwrap_or_default();
    common.print(&listing, || {
        let lines =
            held.iter().map(|Held { work, approved, prune, reason, .. }| match (approved, prune) {
                (true, Some(asked)) if *reason == UNCONFIRMED => {
                    format!("Confirmed removing {} objects of {work}", asked.count)
                }
                (true, None) => format!("Approved deleting {work}"),
                (true, Some(prune)) => {
                    format!("Approved pruning {} objects of {work}", prune.count)
                }
                (false, Some(_)) => format!("Skipped {work}: it is no longer delivered there"),
                (false, None) => format!("Skipped {work}: it is no longer held"),
            });
        lines.chain(of_replica_sets).collect::<Vec<_>>().join("\n")
    })?;
    for held in held.iter().filter(|held| held.prune.is_some() && held.source.is_frozen()) {
        let WorkRef { namespace, application, .. } = &held.work;
        eprintln!(
            "note: the work is frozen, so nothing is pruned until \
             `towline thaw -n {namespace} {application}`"
        );
    }
    if let Some(obstacle) = obstacle.filter(|_| !held.is_empty()) {
        eprintln!("note: nothing is deleted until `towline pull-model enable`, because {obstacle}");
    }
    Ok(())
}

fn nothing_held(works: &Works, common: &Common, client: &Client) -> String {
    let all = Held::among(&works.within(None)).len() + holds::Held::within(works, None).len();
    none_found("held deletions", common.namespace(client), all)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a> {
    deletions: Vec<Held<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replica_sets: Vec<holds::Held<'a>>,
}

impl Listing<'_> {
    /// `None` if nothing is held.
    fn overview(&self) -> Option<String> {
        let own = (!self.deletions.is_empty()).then(|| overview(&self.deletions));
        own.into_iter()
            .chain(holds::overview(&self.replica_sets))
            .reduce(|a, b| format!("{a}\n\n{b}"))
    }

    fn ways_out(&self) -> String {
        let own = (!self.deletions.is_empty()).then(|| ways_out(&self.deletions));
        own.into_iter().chain(holds::ways_out(&self.replica_sets)).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Held<'a> {
    #[serde(skip)]
    source: PullWork<'a>,
    #[serde(flatten)]
    work: WorkRef,
    /// The Application on the spoke, as `namespace/name`.
    copy: String,
    removes_workload: bool,
    reason: &'static str,
    message: &'a str,
    since: Option<String>,
    approved: bool,
    /// Set if it is the cluster that waits, before it removes these objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    prune: Option<HeldPrune>,
}

impl<'a> Held<'a> {
    fn among(works: &[PullWork<'a>]) -> Vec<Self> {
        let held = |&work: &PullWork<'a>| {
            Self::deletion(work).or_else(|| Self::prune(work)).or_else(|| Self::unconfirmed(work))
        };
        works.iter().filter_map(held).collect()
    }

    fn deletion(work: PullWork<'a>) -> Option<Self> {
        let hold = work.hold().filter(|_| !work.is_leaving())?;
        Some(Self {
            source: work,
            work: work.into(),
            copy: copy_name(work),
            removes_workload: work.cascades() || hold.reason == HoldReason::FinalizersNotApplied,
            reason: hold.reason.as_str(),
            message: hold.message,
            since: hold.since.map(|since| since.to_string()),
            approved: hold.approved,
            prune: None,
        })
    }

    fn prune(work: PullWork<'a>) -> Option<Self> {
        let prune = prune::held(work)?;
        let (reason, message) = match prune.rollback_of {
            Some(_) if prune.is_over_limit => (
                ROLLBACK,
                "A rollback would prune more objects than the limit allows, and any data in them. \
                 Approve that, or give them Prune=false.",
            ),
            Some(_) => (
                ROLLBACK,
                "A rollback would prune objects that may hold data, and the data with them. \
                 Approve that, or give them Prune=false.",
            ),
            None => (
                "PruneLimit",
                "An automated sync would prune more objects than its limit allows. \
                 Approve that, or revert the commit.",
            ),
        };
        let approved = prune::is_approved(work, &prune);
        Some(Self { approved, ..Self::objects(work, prune, reason, message) })
    }

    fn unconfirmed(work: PullWork<'a>) -> Option<Self> {
        let asked = confirmation::asked(work)?;
        let message = "These objects have Prune=confirm or Delete=confirm. Approve their removal.";
        let approved = confirmation::is_given(work, &asked);
        Some(Self { approved, ..Self::objects(work, asked, UNCONFIRMED, message) })
    }

    fn objects(
        work: PullWork<'a>,
        held: HeldPrune,
        reason: &'static str,
        message: &'a str,
    ) -> Self {
        Self {
            source: work,
            work: work.into(),
            copy: copy_name(work),
            removes_workload: true,
            reason,
            message,
            since: Some(format!("{:.0}", held.since)),
            approved: false,
            prune: Some(held),
        }
    }
}

fn copy_name(work: PullWork<'_>) -> String {
    work.copy().map(|copy| format!("{}/{}", copy.namespace, copy.name)).unwrap_or_default()
}

fn ways_out(held: &[Held<'_>]) -> String {
    let of_deletions = held.iter().any(|held| held.prune.is_none()).then_some(
        "`towline deletions approve NAME` deletes it there, `towline release NAME` keeps it,\n\
         and recreating the Application cancels its hold.",
    );
    let is_prune = |held: &Held| held.prune.is_some() && !held.source.is_leaving();
    let (rollbacks, prunes): (Vec<_>, Vec<_>) =
        held.iter().filter(|held| is_prune(held)).partition(|held| held.reason == ROLLBACK);
    let of_prunes = (!prunes.is_empty()).then_some(
        "`towline deletions approve NAME` carries out a prune, and reverting the commit cancels it.",
    );
    let of_rollbacks = (!rollbacks.is_empty()).then_some(
        "`towline deletions approve NAME` lets a rollback delete these objects, and their data.",
    );
    let of_leavers = held.iter().any(|held| held.source.is_leaving()).then_some(
        "`towline deletions approve NAME` confirms the deletion of an Application's objects.",
    );
    let ways = [of_deletions, of_prunes, of_rollbacks, of_leavers];
    ways.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

fn overview(held: &[Held<'_>]) -> String {
    let rows = held.iter().map(|held| {
        let extent = if held.removes_workload { "and its workload" } else { "only" };
        let progress = if held.approved { " (approved)" } else { "" };
        [
            held.work.namespace.clone(),
            held.work.application.clone(),
            held.work.cluster.clone(),
            match &held.prune {
                Some(prune) => format!("{} of its {} objects", prune.count, prune.total),
                None => format!("Application {} {extent}", held.copy),
            },
            format!("{}{progress}", held.reason),
            held.since.clone().unwrap_or_default(),
        ]
    });
    let table =
        table(["NAMESPACE", "NAME", "CLUSTER", "WOULD REMOVE", "HELD BECAUSE", "SINCE"], rows);
    let prunes = held.iter().filter_map(|held| {
        let verb = if held.source.is_leaving() { "delete" } else { "prune" };
        Some(format!("{} would {verb}:\n{}", held.work, prune::objects(held.prune.as_ref()?)))
    });
    [table].into_iter().chain(prunes).collect::<Vec<_>>().join("\n\n")
}
