//! `towline sync`, `refresh` and `terminate`: requests for the clusters of Applications.

mod addressees;

use anyhow::{bail, ensure};
use clap::Args;
use serde_json::{Value, json};
use towline_runtime::{Api, Client};
use towline_schema::{
    argo::{self, Application, ApplicationSet},
    meta::{Meta, ObjectKey},
    pull::{self, PullWork},
    rollout::Mark,
    work::ManifestWork,
};

use self::addressees::{Addressees, Request};
use super::{common::Common, terminal::printable};

#[derive(Args)]
pub(crate) struct SyncArgs {
    /// An Application, or an ApplicationSet for all of its Applications
    name: String,
    /// Sync to this revision instead of the Application's own
    #[arg(long)]
    revision: Option<String>,
    /// Also delete what is no longer in the source
    #[arg(long)]
    prune: bool,
    /// Delete and create again the objects that cannot be changed in place, or have Replace=true
    #[arg(long)]
    force: bool,
    /// Only have the cluster check the sync, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub(crate) struct RefreshArgs {
    /// An Application, or an ApplicationSet for all of its Applications
    name: String,
    /// Also discard cached manifests
    #[arg(long)]
    hard: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub(crate) struct TerminateArgs {
    /// An Application, or an ApplicationSet for all of its Applications
    name: String,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn sync(
    SyncArgs { name, revision, prune, force, dry_run, common }: SyncArgs,
) -> anyhow::Result<()> {
    // A script passes an empty one where it has none.
    let revision = revision.filter(|revision| !revision.trim().is_empty());
    let addressees = Addressees::find(&common, &name).await?;
    if let Some(set) = addressees.set.as_ref().filter(|_| revision.is_some() && !dry_run) {
        ensure!(
            addressees.applications.iter().all(|app| Mark::of(app).is_none()),
            "ApplicationSet {set} is rolled out in steps, which --revision would skip; \
             commit the change, or go back with `towline rollout undo {set}`"
        );
    }
    if prune && !dry_run {
        common
            .confirm(&format!("Sync {addressees}, and delete what is no longer in the source?"))?;
    }
    if force && !dry_run {
        common.confirm(&format!(
            "Sync {addressees}, and let that delete objects to create them again?"
        ))?;
    }
    let warning = revision.as_ref().filter(|_| !dry_run).and_then(|to| {
        addressees.applications.iter().find_map(|app| undoing(app, &app.spec_value(), to))
    });
    if let Some(warning) = warning {
        eprintln!("warning: {}", printable(&warning));
    }
    if !dry_run && addressees.applications.iter().any(is_syncing) {
        eprintln!(
            "note: this replaces a sync that is running, but waits for a hook whose pod runs. \
             `towline terminate` stops that too."
        );
    }
    let patch = async |app: &Application| {
        ensure!(
            app.operation.is_none(),
            "an earlier sync of {0} has not left the hub yet; `towline explain {0}` says why",
            app.key()
        );
        // Argo CD takes these from the operation alone, so its own clients copy them too.
        let spec = app.spec_value();
        // A merge patch leaves out whatever is null.
        Ok(json!({"operation": {
            "initiatedBy": {"username": "towline"},
            "retry": spec.pointer("/syncPolicy/retry"),
            "sync": {
                "revision": revision,
                "prune": prune.then_some(true),
                "dryRun": dry_run.then_some(true),
                "syncStrategy": force.then(|| json!({"hook": {"force": true}})),
                "syncOptions": spec.pointer("/syncPolicy/syncOptions"),
            },
        }}))
    };
    addressees.send(&common, Request::Sync, patch).await?;
    if dry_run {
        let at = revision.map(|it| format!(" --revision {}", printable(&it))).unwrap_or_default();
        let diff = format!("towline diff {}{at}", addressees.subject());
        eprintln!("note: it is a dry run. `{diff}` shows what it would change.");
    }
    Ok(())
}

fn is_syncing(app: &Application) -> bool {
    [argo::RUNNING, argo::TERMINATING].contains(&app.status.operation_state.phase.as_str())
}

/// An automated policy returns to `targetRevision` by itself, with or without `selfHeal`.
fn undoing(app: &Application, spec: &Value, revision: &str) -> Option<String> {
    let is_own = spec["source"]["targetRevision"] == revision;
    if !argo::is_automated(&spec["syncPolicy"]) || is_own {
        return None;
    }
    let key = app.key();
    let way_back = match app.application_set().filter(|_| Mark::of(app).is_some()) {
        Some(set) => format!("run `towline rollout undo {set} -n {}`", key.namespace),
        None => "revert the commit or change targetRevision; \
                 a set that is rolled out in steps has `towline rollout undo`"
            .to_owned(),
    };
    Some(format!(
        "{key} syncs automatically, so this sync will be undone as soon as it has ended. \
         To go back and stay there, {way_back}."
    ))
}

pub(crate) async fn refresh(RefreshArgs { name, hard, common }: RefreshArgs) -> anyhow::Result<()> {
    let addressees = Addressees::find(&common, &name).await?;
    // Its generators may read the same commit, and under rollouts only the set follows a branch.
    if let Some(set) = &addressees.set {
        let patch = json!({"metadata": {"annotations": {argo::set::REFRESH: "true"}}});
        let sets = Api::<ApplicationSet>::new(&addressees.client);
        if let Err(error) = sets.merge_patch(set, &patch).await {
            eprintln!(
                "warning: the set itself is not refreshed: {}",
                printable(&error.to_string())
            );
        }
    }
    let patch = async |app: &Application| {
        let hard = hard || app.annotation(argo::REFRESH) == Some("hard");
        Ok(
            json!({"metadata": {"annotations": {argo::REFRESH: if hard { "hard" } else { "normal" }}}}),
        )
    };
    addressees.send(&common, Request::Refresh, patch).await
}

pub(crate) async fn terminate(TerminateArgs { name, common }: TerminateArgs) -> anyhow::Result<()> {
    let mut addressees = Addressees::find(&common, &name).await?;
    ensure!(
        addressees.applications.iter().any(is_syncing),
        "the hub knows of no running sync of {addressees}; see `towline status {}`",
        addressees.subject()
    );
    addressees.applications.retain(is_syncing);
    let patch = async |app: &Application| {
        require_deliverable(&addressees.client, app).await?;
        let health = &app.status.health;
        if health.status == argo::UNKNOWN && !health.message.is_empty() {
            let doubt = format!("{}: {}", app.key(), health.message);
            eprintln!("warning: the request may have to wait. {}", printable(&doubt));
        }
        // With its start, it cannot stop a sync that has begun since the Application was read.
        let started_at = &app.status.operation_state.started_at;
        let state = json!({"phase": argo::TERMINATING, "startedAt": started_at, "operation": {}});
        Ok(json!({"status": {"operationState": state}}))
    };
    addressees.send(&common, Request::Termination, patch).await
}

/// One who may not read the work is told the same by a condition of the Application.
async fn require_deliverable(client: &Client, app: &Application) -> anyhow::Result<()> {
    let Some(cluster) = pull::target(app).map(|target| target.cluster) else { return Ok(()) };
    let key = ObjectKey::new(cluster, pull::work_name(app));
    let work = Api::<ManifestWork>::new(client).get(&key).await.ok().flatten();
    match work.as_ref().and_then(PullWork::new) {
        Some(work) if work.is_frozen() => {
            bail!(
                "the work of {0} is frozen, so nothing reaches {cluster}; run `towline thaw {0}` first",
                app.key()
            )
        }
        Some(work) if work.running_sync().is_some() && !work.has_details() => {
            bail!(
                "cluster {cluster} has OCM's agent, which cannot terminate a sync; run towline's agent there"
            )
        }
        _ => Ok(()),
    }
}
