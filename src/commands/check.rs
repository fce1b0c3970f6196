//! `towline check`: which of a team's Applications and sets would not run, before it moves.
//!
//! A render may bring more Applications, and the projects and settings that others need. So the
//! check goes in rounds, until every entry has been checked under the final settings.

mod files;
mod inventory;
mod object;
mod report;
mod round;
mod stored;

use std::{env, path::PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use towline_git::Snapshot;
use towline_git_sync::Capabilities;
use towline_runtime::Client;

use self::{files::Files, inventory::Inventory, report::Report, round::Rounds};
use super::{common::Common, interruption::interruptible, render::NO_POLL};
use crate::{
    flags::{GeneratorArgs, Switch},
    rendering::RenderingArgs,
};

#[derive(Args)]
#[command(mut_arg("namespace", |arg| arg.help("Argo CD's namespace [default: argocd]")))]
pub(crate) struct CheckArgs {
    /// Directories of a checkout, and files; - is standard input. With none, a cluster is checked
    #[arg(value_name = "PATH", required_unless_present_any = ["context", "kubeconfig"])]
    paths: Vec<PathBuf>,
    /// The version of Kubernetes that charts are told of, where no cluster is named
    #[arg(long, default_value = "1.34.0", value_name = "VERSION")]
    kube_version: String,
    /// More APIs that charts are told of, where no cluster is named
    #[arg(long, value_delimiter = ',', value_name = "GROUP/VERSION[/KIND]")]
    api_versions: Vec<String>,
    /// Let Applications read other repositories on this machine's disk
    #[arg(long, env = "TOWLINE_ALLOW_LOCAL_REPOSITORIES", switch = false)]
    allow_local_repositories: bool,
    #[command(flatten)]
    rendering: RenderingArgs,
    #[command(flatten)]
    generators: GeneratorArgs,
    #[command(flatten)]
    common: Common,
}

impl CheckArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Common { context, kubeconfig, .. } = &self.common;
        let names_a_cluster = context.is_some() || kubeconfig.is_some();
        let cluster = if names_a_cluster { Some(self.common.connect().await?) } else { None };
        let files = Files::read(&self.paths)?;
        let mut written = match &cluster {
            Some(cluster) => stored::read(cluster, self.scope(), self.paths.is_empty()).await?,
            None => Vec::new(),
        };
        written.extend(files.objects.iter().map(|object| object.clone().within(self.home())));

        let mut git = towline_git::Options::new(env::temp_dir(), NO_POLL);
        git.allow_local = self.allow_local_repositories;
        let checking = async {
            git.snapshots = self.snapshots().await?;
            Rounds::new(&self, cluster, git).run(&written).await
        };
        let outcomes = interruptible(Box::pin(checking)).await?;

        let report = Report::new(Inventory::new(&written, &outcomes), &outcomes, &files);
        ensure!(
            !report.is_empty(),
            "found no Application or ApplicationSet; {}",
            if self.paths.is_empty() {
                "name Argo CD's namespace with -n, or pass -A"
            } else {
                "if a tool makes them, pipe its output into `towline check - PATH`, as that of \
                 `helm template`, `kustomize build` or `jsonnet -y`. If they are only on a \
                 cluster, run `towline check --context NAME`"
            }
        );
        self.common.print(&report, || report.describe())?;
        ensure!(report.failing == 0, "{} would not run", report.failing);
        Ok(())
    }

    /// Argo CD's namespace. Files often leave theirs to Kustomize, so all their objects go there.
    fn home(&self) -> &str {
        self.common.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or("argocd")
    }

    fn scope(&self) -> Option<&str> {
        (!self.common.all_namespaces).then(|| self.home())
    }

    fn capabilities(&self, cluster: Option<&Client>) -> Capabilities {
        let given = || Capabilities::fixed(&self.kube_version, self.api_versions.clone());
        cluster.map_or_else(given, Capabilities::of)
    }

    /// One for each working tree that the paths are in.
    async fn snapshots(&self) -> anyhow::Result<Vec<Snapshot>> {
        let (mut roots, mut snapshots) = (Vec::new(), Vec::new());
        for path in self.paths.iter().filter_map(|path| path.canonicalize().ok()) {
            let Some(dir) = path.ancestors().find(|dir| dir.is_dir()) else { continue };
            if let Some(root) = Snapshot::root_of(dir).await?.filter(|root| !roots.contains(root)) {
                let taken = Snapshot::take(&root, &env::temp_dir()).await;
                snapshots.extend(taken.with_context(|| format!("cannot read {}", root.display()))?);
                roots.push(root);
            }
        }
        Ok(snapshots)
    }
}
