//! `towline cluster remove`: revokes a cluster's credential, and clears its place on the hub.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use serde::Serialize;
use towline_clusters::membership::{ClusterName, Member};
use towline_schema::{
    meta::Meta,
    pull::PullWork,
    replica_set::Replica,
    work::{ManifestWork, PropagationPolicy, wire::WORK_FINALIZER},
};

use crate::{commands::common::Common, flags::duration};

#[derive(Args)]
pub(super) struct RemoveArgs {
    /// The cluster's name
    name: ClusterName,
    /// First have its agent delete all that was delivered
    #[arg(long)]
    delete_workloads: bool,
    /// How long the agent may take for that
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
    /// Remove a cluster that `cluster add` did not join. Stop its agent first
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome<'a> {
    cluster: &'a str,
    works: usize,
    credential_revoked: bool,
    workloads_deleted: bool,
    /// The Applications whose resources stay all the same.
    preserved: &'a [String],
    /// The works whose `deleteOption` keeps some or all of what they delivered.
    orphaned: &'a [String],
}

impl RemoveArgs {
    pub(super) async fn run(self, common: &Common) -> anyhow::Result<()> {
        let Self { name, delete_workloads, timeout, force } = self;
        let member = Member::find(&common.connect().await?, &name).await?;
        let member = member
            .with_context(|| format!("there is no cluster {name}; see `towline cluster list`"))?;
        let works = member.works().await?;
        let count = works.len();
        ensure!(
            member.is_revocable() || force || delete_workloads || works.is_empty(),
            "towline cannot revoke the credential of cluster {name}, which `cluster add` did not \
             join. Its agent would see its works go, and could delete their workloads. Stop the \
             agent, then pass --force"
        );

        let (mut preserved, mut orphaned, mut workloads_deleted) = (Vec::new(), Vec::new(), false);
        if delete_workloads {
            let frozen = applications(&works, PullWork::is_frozen);
            ensure!(
                frozen.is_empty(),
                "no agent deletes what is frozen; first `towline thaw` or `towline release` {}",
                frozen.join(", ")
            );
            // Such a work would vanish at once, and no agent would hear of it.
            let unclaimed =
                names(&works, |work| !work.is_deleting() && !work.has_finalizer(WORK_FINALIZER));
            ensure!(
                unclaimed.is_empty(),
                "the agent of {name} has not taken up these works, and so would delete nothing \
                 for them: {}. Start the agent, or leave out --delete-workloads",
                unclaimed.join(", ")
            );
            preserved = applications(&works, |work| !work.cascades());
            orphaned = names(&works, orphans);
            workloads_deleted = works.iter().any(deletes_workload);
            common.confirm(&format!(
                "Remove cluster {name}, and DELETE what its {count} works delivered?"
            ))?;
            delete_within(timeout, &member, &name).await?;
        } else {
            common.confirm(&format!(
                "Remove cluster {name}, and leave what its {count} works delivered running?"
            ))?;
        }
        member.remove().await?;

        let outcome = Outcome {
            cluster: name.as_str(),
            works: count,
            credential_revoked: member.is_revocable(),
            workloads_deleted,
            preserved: &preserved,
            orphaned: &orphaned,
        };
        common.print(&outcome, || outcome.describe())
    }
}

async fn delete_within(
    timeout: Duration,
    member: &Member,
    name: &ClusterName,
) -> anyhow::Result<()> {
    if let Ok(deleted) = tokio::time::timeout(timeout, member.delete_workloads()).await {
        return Ok(deleted?);
    }
    let awaited = names(&member.works().await?, |work| {
        work.is_deleting()
            || PullWork::new(work).is_some_and(|work| !work.is_confirmed())
            || Replica::new(work).is_some_and(|work| work.answer().is_none())
    });
    bail!(
        "the agent of {name} has not finished with these works within {}: {}. It keeps its \
         credential. See their conditions, and repeat this command to go on, or without \
         --delete-workloads if the cluster is gone",
        humantime::format_duration(timeout),
        awaited.join(", ")
    )
}

impl Outcome<'_> {
    fn describe(&self) -> String {
        let revoked = if self.credential_revoked { ", and revoked its credential" } else { "" };
        let kept = [
            ("Applications without Argo CD's resources finalizer", self.preserved),
            ("works whose deleteOption orphans objects", self.orphaned),
        ];
        let kept = kept.iter().filter(|(_, names)| !names.is_empty());
        let kept: Vec<_> =
            kept.map(|(what, names)| format!("{what}: {}", names.join(", "))).collect();
        let kept = kept.join("; and of ");
        let workloads = match (self.workloads_deleted, kept.is_empty()) {
            _ if self.works == 0 => "It had no works, so nothing was deleted on it.".into(),
            (false, true) => "Its workloads keep running.".into(),
            (false, false) => format!("Its workloads keep running, being those of {kept}."),
            (true, true) => "Its workloads were deleted.".into(),
            (true, false) => format!("Its workloads were deleted, except those of {kept}."),
        };
        let cluster = self.cluster;
        format!(
            "Removed cluster {cluster}{revoked}. {workloads}\nThe hub's namespace {cluster} stays."
        )
    }
}

/// A replica set's work is armed for the removal too.
fn policy(work: &ManifestWork) -> PropagationPolicy {
    let withheld = Replica::new(work).filter(|_| !work.is_deleting()).map(Replica::delete_option);
    withheld
        .as_ref()
        .or(work.spec.delete_option.as_ref())
        .map(|option| option.propagation_policy)
        .unwrap_or_default()
}

/// An Application's work is armed for the removal, unless it is too late for that.
fn orphans(work: &ManifestWork) -> bool {
    match PullWork::new(work) {
        Some(pull) => pull.is_releasing() || (work.is_deleting() && !pull.is_armed()),
        None => policy(work) != PropagationPolicy::Foreground,
    }
}

fn deletes_workload(work: &ManifestWork) -> bool {
    match PullWork::new(work) {
        Some(pull) => pull.cascades() && !orphans(work),
        None => matches!(
            policy(work),
            PropagationPolicy::Foreground | PropagationPolicy::SelectivelyOrphan
        ),
    }
}

fn names(works: &[ManifestWork], which: fn(&ManifestWork) -> bool) -> Vec<String> {
    works.iter().filter(|work| which(work)).map(|work| work.name().to_owned()).collect()
}

fn applications<'a>(
    works: &'a [ManifestWork],
    which: impl Fn(PullWork<'a>) -> bool,
) -> Vec<String> {
    let chosen = works.iter().filter_map(PullWork::new).filter(|&work| which(work));
    chosen.map(|work| work.application().to_string()).collect()
}
