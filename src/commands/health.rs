//! `towline health`: how an agent would judge one saved object.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;
use towline_git_sync::HealthReport;
use towline_runtime::off_thread;
use towline_schema::yaml;

use super::{common::Common, input};
use crate::flags::HealthScriptArgs;

#[derive(Args)]
pub(crate) struct HealthArgs {
    /// One object, as `kubectl get -o yaml` prints it; - is standard input
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// A saved argocd-cm, whose scripts come first
    #[arg(long, value_name = "FILE")]
    argocd_cm: Option<PathBuf>,
    #[command(flatten)]
    health: HealthScriptArgs,
    #[command(flatten)]
    common: Common,
}

impl HealthArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (object, scripts) = (read(&self.file, Ok)?, self.health.scripts());
        let argocd_cm = self.argocd_cm.as_deref().map(|path| read(path, config_map));
        let argocd_cm = argocd_cm.transpose()?.unwrap_or_default();
        let report = off_thread(move || HealthReport::of(&object, &argocd_cm, &scripts)).await;
        let report = report.map_err(anyhow::Error::msg)?;
        self.common.print(&report, || {
            let status = report.status.as_deref().unwrap_or("No health");
            match report.message.as_str() {
                "" => status.into(),
                message => format!("{status}: {message}"),
            }
        })
    }
}

/// Decodes the one object in a file.
fn read<T>(path: &Path, decode: fn(Value) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let only_object = || {
        let documents = yaml::documents(&input::read(path)?)?.into_iter();
        let objects: Vec<_> = documents.flat_map(|document| input::items(document.value)).collect();
        match <[Value; 1]>::try_from(objects) {
            Ok([object]) if object["apiVersion"].is_string() && object["kind"].is_string() => {
                decode(object)
            }
            Ok(_) => bail!("it has no apiVersion or no kind"),
            Err(objects) => bail!("it has {} objects; save exactly one", objects.len()),
        }
    };
    only_object().with_context(|| format!("cannot read {}", path.display()))
}

fn config_map(object: Value) -> anyhow::Result<ConfigMap> {
    ensure!(object["kind"] == "ConfigMap", "it is no ConfigMap");
    Ok(serde_json::from_value(object)?)
}
