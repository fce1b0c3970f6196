//! `towline sync` and `towline refresh`: requests for an Application's cluster.

use anyhow::{Context, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};
use towline_runtime::Api;
use towline_schema::{
    argo::{self, Application},
    meta::Meta,
    pull::{self, wire},
    rollout::Mark,
};

use super::{common::Common, terminal::printable};

#[derive(Args)]
pub(crate) struct SyncArgs {
    /// The name of the hub Application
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
    /// The name of the hub Application
    name: String,
    /// Also discard cached manifests
    #[arg(long)]
    hard: bool,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn sync(
    SyncArgs { name, revision, prune, force, dry_run, common }: SyncArgs,
) -> anyhow::Result<()> {
    if prune && !dry_run {
        common.confirm(&format!("Sync {name}, and delete what is no longer in its source?"))?;
    }
    if force && !dry_run {
        common
            .confirm(&format!("Sync {name}, and let that delete objects to create them again?"))?;
    }
    request(&common, &name, "sync", |app| {
        ensure!(
            app.operation.is_none(),
            "an earlier sync of {} has not left the hub yet; its conditions say why",
            app.key()
        );
        // Argo CD takes these from the operation alone, so its own clients copy them too.
        let spec: Value = app.spec.as_ref().and_then(|spec| spec.parse().ok()).unwrap_or_default();
        if let Some(warning) =
            revision.as_ref().filter(|_| !dry_run).and_then(|to| undoing(app, &spec, to))
        {
            eprintln!("warning: {}", printable(&warning));
        }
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
    })
    .await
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
    request(&common, &name, "refresh", |app| {
        let hard = hard || app.annotation(argo::REFRESH) == Some("hard");
        Ok(json!({"metadata": {"annotations": {argo::REFRESH: if hard { "hard" } else { "normal" }}}}))
    })
    .await
}

#[derive(Serialize)]
struct Requested<'a> {
    request: &'a str,
    namespace: &'a str,
    application: &'a str,
    cluster: &'a str,
}

async fn request(
    common: &Common,
    name: &str,
    request: &str,
    patch: impl FnOnce(&Application) -> anyhow::Result<Value>,
) -> anyhow::Result<()> {
    let client = common.connect().await?;
    let (api, key) = (Api::<Application>::new(&client), common.key(&client, name)?);
    let app = api.get(&key).await?;
    let app =
        app.with_context(|| format!("there is no Application {key}; check the name and -n"))?;
    if let Some(refusal) = towline_schema::mirror::refusal(&app) {
        anyhow::bail!(refusal);
    }
    ensure!(!app.is_deleting(), "Application {key} is being deleted");
    let cluster = pull::target(&app).map(|target| target.cluster).with_context(|| {
        let (label, annotation) = (wire::label::PULL, wire::annotation::CLUSTER);
        format!("Application {key} is not delivered by pull; it needs the label {label}=true and the annotation {annotation}")
    })?;
    api.merge_patch(&key, &patch(&app)?).await?;
    let requested =
        Requested { request, namespace: &key.namespace, application: &key.name, cluster };
    common.print(&requested, || format!("Requested a {request} of {key} on {cluster}"))
}
