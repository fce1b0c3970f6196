//! `towline render`: the Applications and works that files would produce, and what would change.

mod files;
mod report;
mod works;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::Args;
use kube::core::DynamicObject;
use serde_json::{Value, json};
use towline_application_sets::Previewer;
use towline_runtime::{Api, Client, ConfigError};
use towline_schema::{
    argo::{Application, ApplicationSet},
    meta::{Meta, ObjectKey},
};

use self::{files::Files, report::Report, works::Wrapper};
use super::{common::Common, interruption::interruptible};
use crate::{
    flags::{GeneratorArgs, Switch},
    hub::ManifestLimit,
};

/// Longer than any run: a preview reads each repository once.
pub(super) const NO_POLL: Duration = Duration::from_hours(24);

#[derive(Args)]
pub(crate) struct RenderArgs {
    /// Files of ApplicationSets or Applications, and of objects that they need; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Ask no hub, even if there is a kubeconfig
    #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
    offline: bool,
    /// Leave the manifests out, and show only what would change
    #[arg(long)]
    summary: bool,
    /// Let Git generators read repositories on this machine's disk
    #[arg(long, env = "TOWLINE_ALLOW_LOCAL_REPOSITORIES", switch = false)]
    allow_local_repositories: bool,
    #[command(flatten)]
    generators: GeneratorArgs,
    #[command(flatten)]
    manifest_limit: ManifestLimit,
    #[command(flatten)]
    common: Common,
}

impl RenderArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let hub = self.find_hub().await?;
        let named = self.common.namespace.as_deref().filter(|name| !name.is_empty());
        let namespace = named.or(hub.as_ref().map(Client::default_namespace)).unwrap_or("default");
        let files = Files::read(&self.files, namespace)?;
        interruptible(Box::pin(self.render(hub, files))).await
    }

    async fn render(self, hub: Option<Client>, files: Files) -> anyhow::Result<()> {
        let (sets, applications) = (files.all::<ApplicationSet>()?, files.all::<Application>()?);
        ensure!(
            sets.len() + applications.len() > 0,
            "there is no ApplicationSet or Application to render; check apiVersion and kind"
        );

        let mut git = towline_git::Options::new(std::env::temp_dir(), NO_POLL);
        git.allow_local = self.allow_local_repositories;
        let previewer =
            Previewer::new(hub.clone(), files.objects.clone(), self.generators.options(git));
        let mut report = Report::new(hub.as_ref().map(|hub| hub.server().to_owned()));
        for set in &sets {
            let problem = match previewer.preview(set).await {
                Ok(preview) => {
                    for it in preview.applications {
                        report.add(it.key, it.before.as_ref(), it.after);
                    }
                    preview.obstacle
                }
                Err(problem) => Some(problem),
            };
            report
                .errors
                .extend(problem.map(|problem| format!("ApplicationSet {}: {problem}", set.key())));
        }
        for app in &applications {
            let (before, after) = applied(hub.as_ref(), app).await?;
            report.add(app.key(), before.as_ref(), Some(after));
        }
        let options = self.manifest_limit.options();
        Wrapper::new(hub.as_ref(), &files, options)?.wrap_all(&mut report).await?;

        if self.summary {
            report.applications.clear();
            report.works.clear();
        }
        let text = report.describe(self.summary)?;
        self.common.print(&report, || text)?;
        ensure!(report.errors.is_empty(), "{}", report.errors.join("\nerror: "));
        Ok(())
    }

    /// Having no kubeconfig at all is as good as `--offline`. One that fails is an error.
    async fn find_hub(&self) -> anyhow::Result<Option<Client>> {
        if self.offline {
            return Ok(None);
        }
        match self.common.connect().await {
            Err(error) if matches!(error.downcast_ref(), Some(ConfigError::Missing)) => Ok(None),
            hub => hub.map(Some).context("found no hub to compare with; --offline needs none"),
        }
    }
}

/// An Application that no set generates, before and after `kubectl apply`, which keeps the
/// labels and annotations of others.
async fn applied(
    hub: Option<&Client>,
    app: &Application,
) -> anyhow::Result<(Option<Value>, Value)> {
    let live = match hub {
        Some(hub) => Api::<Application>::new(hub).get(&app.key()).await?,
        None => None,
    };
    let mut after = live.clone().unwrap_or_default();
    let (from, to) = (app.metadata.clone(), &mut after.metadata);
    to.labels.get_or_insert_default().extend(from.labels.into_iter().flatten());
    to.annotations.get_or_insert_default().extend(from.annotations.into_iter().flatten());
    to.finalizers = from.finalizers.or(to.finalizers.take());
    after.spec.clone_from(&app.spec);
    let manifest = |of: &Application| {
        let ObjectKey { namespace, name } = app.key();
        let kind = <Application as kube::CustomResourceExt>::api_resource();
        let mut object = DynamicObject::new(&name, &kind).within(&namespace);
        object.metadata.labels = of.metadata.labels.clone().filter(|map| !map.is_empty());
        object.metadata.annotations = of.metadata.annotations.clone().filter(|map| !map.is_empty());
        object.metadata.finalizers.clone_from(&of.metadata.finalizers);
        json!(object.data(json!({"spec": of.spec})))
    };
    Ok((live.as_ref().map(manifest), manifest(&after)))
}
