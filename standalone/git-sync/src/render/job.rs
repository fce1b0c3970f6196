//! One source that is to be rendered, and the limits that all renders share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use towline_git::{Access, Checkout, Program};
use towline_runtime::off_thread;
use towline_schema::argo;

use super::{
    capabilities::{Capabilities, Served},
    options::RenderOptions,
    overrides,
    variables::Variables,
};
use crate::{
    fault::Fault,
    spec::{Directory, Helm, Kustomize, ResolvedSpec, Source, SourceType},
    status::writer::{Awaited, StatusWriter},
};

/// For each run of a program.
pub(super) const DEADLINE: Duration = Duration::from_secs(90);
/// Each program takes some tens of megabytes, and a small cluster has few to spare.
const RENDERS_AT_ONCE: usize = 4;
/// A program that downloads has no permit, as its server may hang. These start this far apart.
const DOWNLOAD_PACE: Duration = Duration::from_millis(100);
/// How soon a failure is tried again, unless the poll comes sooner.
const RETRY: Duration = Duration::from_secs(30);
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(super) struct Tools {
    pub(super) options: towline_git::Options,
    pub(super) rendering: RenderOptions,
    pub(super) capabilities: Capabilities,
    /// For programs that need no server.
    pub(super) programs: Semaphore,
    /// Apart from the programs', which may each take until their deadline.
    disk: Semaphore,
    last_download: Mutex<Instant>,
    pub(super) access: Access,
}

impl Tools {
    pub(super) fn new(
        capabilities: Capabilities,
        access: Access,
        options: towline_git::Options,
        rendering: RenderOptions,
    ) -> Self {
        let [programs, disk] = [RENDERS_AT_ONCE; 2].map(Semaphore::new);
        let last_download = Instant::now().into();
        Self { options, rendering, capabilities, programs, disk, last_download, access }
    }

    pub(super) fn retry(&self) -> Duration {
        self.options.poll_interval.min(RETRY)
    }
}

/// It owns all that it needs, so that any step can leave the controllers' thread.
pub(super) struct Job {
    pub(super) tools: Arc<Tools>,
    pub(super) resolved: Arc<ResolvedSpec>,
    pub(super) writer: Arc<StatusWriter>,
    pub(super) source: Source,
    /// Its position among the sources.
    pub(super) index: usize,
    /// Where the source is in the Application, as a JSONPath.
    pub(super) field: String,
    pub(super) revision: String,
    pub(super) files: Arc<Checkout>,
    /// The source's directory among the files, once [`Job::locate`] has found it.
    pub(super) dir: PathBuf,
    pub(super) variables: Variables,
    /// The files of the sources that have a `ref`, by that name.
    pub(super) references: Vec<(String, Arc<Checkout>)>,
    /// About fields of the source that are not honoured.
    pub(super) warnings: Vec<String>,
}

impl Job {
    /// Finds the source's directory, the options that this adds, and what renders it unless a
    /// plugin does.
    pub(super) async fn locate(mut self) -> Result<(Arc<Self>, SourceType), Fault> {
        let tools = Arc::clone(&self.tools);
        let _permit = tools.disk.acquire().await;
        off_thread(move || {
            let Source { chart, path, .. } = &self.source;
            self.dir =
                self.files.find(Path::new(""), if chart.is_empty() { path } else { chart })?;
            let dir = self.files.root().join(&self.dir);
            if !dir.is_dir() {
                return Err(Fault::invalid("the source's path is not a directory").at(path));
            }
            drop_idle_modifiers(&mut self.source);
            let name = &self.resolved.rendered_as.instance;
            self.warnings = overrides::apply(&mut self.source, &self.files, &self.dir, name)?;
            let type_ = source_type(&self.source, |file| dir.join(file).exists())?;
            Ok((Arc::new(self), type_))
        })
        .await
    }

    /// Whether the source has the options of some tool, which no file or plugin can then replace.
    pub(super) fn names_its_tool(&self) -> bool {
        asked_for(&self.source).next().is_some()
    }

    /// The cluster's version and APIs.
    pub(super) async fn served(&self) -> Result<Arc<Served>, Fault> {
        let served = self.writer.waiting_for(Awaited::Discovery, self.tools.capabilities.get());
        served.await.map_err(|error| Fault::Failed(error.to_string()))
    }

    /// Runs a step that touches the disk or parses much, off the controllers' thread.
    pub(super) async fn on_disk<T: Send + 'static>(
        self: &Arc<Self>,
        step: impl FnOnce(&Arc<Self>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (job, _permit) = (Arc::clone(self), self.tools.disk.acquire().await);
        off_thread(move || step(&job)).await
    }

    /// Runs a step that needs somebody's server. The caller must hold no permit.
    pub(super) async fn downloading<T>(
        &self,
        awaited: Awaited<'_>,
        step: impl Future<Output = T>,
    ) -> T {
        let start = Instant::now().max(*self.tools.last_download.lock() + DOWNLOAD_PACE);
        *self.tools.last_download.lock() = start;
        self.writer
            .waiting_for(awaited, async {
                sleep_until(start).await;
                step.await
            })
            .await
    }
}

/// As in Argo CD, options that only modify others do not ask for Kustomize by themselves.
fn drop_idle_modifiers(source: &mut Source) {
    let mut options = json!({"kustomize": source.kustomize});
    argo::normalise(&mut options);
    if options["kustomize"].is_null() {
        source.kustomize = Kustomize::default();
    }
}

/// The tools whose options are set.
fn asked_for(source: &Source) -> impl Iterator<Item = SourceType> {
    let asked = [
        (SourceType::Helm, source.helm != Helm::default()),
        (SourceType::Kustomize, source.kustomize != Kustomize::default()),
        (SourceType::Directory, source.directory != Directory::default()),
        (SourceType::Plugin, source.plugin.is_some()),
    ];
    asked.into_iter().filter_map(|(type_, is_asked)| is_asked.then_some(type_))
}

/// Goes by the options that are set, or else by the files that the directory `has`.
fn source_type(source: &Source, has: impl Fn(&str) -> bool) -> Result<SourceType, Fault> {
    let mut asked = asked_for(source);
    match (asked.next(), asked.next()) {
        (Some(only), None) => Ok(only),
        (None, _) if !source.chart.is_empty() => Ok(SourceType::Helm),
        (None, _) if KUSTOMIZATIONS.into_iter().any(&has) => Ok(SourceType::Kustomize),
        (None, _) if has("Chart.yaml") => Ok(SourceType::Helm),
        (None, _) => Ok(SourceType::Directory),
        _ => Err(Fault::invalid(
            "a source may set only one of directory, helm, kustomize and plugin",
        )),
    }
}

pub(super) fn kustomization_in(files: &Checkout, dir: &Path) -> Option<PathBuf> {
    KUSTOMIZATIONS.iter().map(|name| dir.join(name)).find(|file| files.root().join(file).exists())
}

/// What `helm` or `kustomize` printed: its result, or else a complaint that must not be passed on.
pub(super) async fn output_of(mut program: Program) -> Result<Result<Vec<u8>, String>, Fault> {
    let output = program.output(DEADLINE).await?;
    let complaint = || String::from_utf8_lossy(&output.stderr).into_owned();
    Ok(if output.status.success() { Ok(output.stdout) } else { Err(complaint()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_choose_the_renderer_before_files_do() {
        let cases = [
            (json!({}), "a.yaml", Some(SourceType::Directory)),
            (json!({}), "Chart.yaml", Some(SourceType::Helm)),
            (json!({}), "Kustomization", Some(SourceType::Kustomize)),
            (json!({"chart": "web"}), "", Some(SourceType::Helm)),
            (json!({"directory": {"recurse": true}}), "Chart.yaml", Some(SourceType::Directory)),
            (json!({}), "Chart.yaml kustomization.yaml", Some(SourceType::Kustomize)),
            (json!({"chart": "web", "plugin": {}}), "", Some(SourceType::Plugin)),
            (json!({"helm": {"namespace": "a"}, "kustomize": {"namespace": "a"}}), "", None),
            (
                json!({"kustomize": {"forceCommonLabels": true}}),
                "Chart.yaml",
                Some(SourceType::Helm),
            ),
        ];
        for (written, file, expected) in cases {
            let mut source = serde_json::from_value(written.clone()).unwrap();
            drop_idle_modifiers(&mut source);
            assert_eq!(
                source_type(&source, |name| file.contains(name)).ok(),
                expected,
                "{written} {file}"
            );
        }
    }
}
