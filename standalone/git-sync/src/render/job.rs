//! One source that is to be rendered, and the limits that all renders share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};
use towline_git::{Access, Checkout, Program};
use towline_runtime::{Client, off_thread};

use super::{capabilities::Capabilities, variables::Variables};
use crate::{
    fault::Fault,
    spec::{Directory, Helm, Kustomize, ResolvedSpec, Source, SourceType},
    status::writer::{Awaited, StatusWriter},
};

/// For each run of `helm` or `kustomize`.
const DEADLINE: Duration = Duration::from_secs(90);
/// Each program takes some tens of megabytes, and a small cluster has few to spare.
const RENDERS_AT_ONCE: usize = 4;
/// A program that downloads has no permit, as its server may hang. These start this far apart.
const DOWNLOAD_PACE: Duration = Duration::from_millis(100);
/// How soon a failure is tried again, unless the poll comes sooner.
const RETRY: Duration = Duration::from_secs(30);
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(super) struct Tools {
    pub(super) options: towline_git::Options,
    pub(super) capabilities: Capabilities,
    /// For programs that need no server.
    pub(super) programs: Semaphore,
    /// Apart from the programs', which may each take until their deadline.
    disk: Semaphore,
    last_download: Mutex<Instant>,
    pub(super) access: Access,
}

impl Tools {
    pub(super) fn new(client: &Client, access: Access, options: towline_git::Options) -> Self {
        let [programs, disk] = [RENDERS_AT_ONCE; 2].map(Semaphore::new);
        let (capabilities, last_download) = (Capabilities::new(client), Instant::now().into());
        Self { options, capabilities, programs, disk, last_download, access }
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
    /// Where the source is in the Application, as a JSONPath.
    pub(super) field: String,
    pub(super) revision: String,
    pub(super) files: Arc<Checkout>,
    /// The source's directory among the files, once [`Job::locate`] has found it.
    pub(super) dir: PathBuf,
    pub(super) variables: Variables,
    /// The files of the sources that have a `ref`, by that name.
    pub(super) references: Vec<(String, Arc<Checkout>)>,
}

impl Job {
    /// Finds the source's directory, and what renders it.
    pub(super) async fn locate(mut self) -> Result<(Arc<Self>, SourceType), Fault> {
        let tools = Arc::clone(&self.tools);
        let _permit = tools.disk.acquire().await;
        off_thread(move || {
            let Source { chart, path, .. } = &self.source;
            self.dir =
                self.files.find(Path::new(""), if chart.is_empty() { path } else { chart })?;
            let dir = self.files.root().join(&self.dir);
            let overrides = format!(".argocd-source-{}.yaml", self.resolved.rendered_as.instance);
            let overrides = [".argocd-source.yaml", &overrides];
            if !dir.is_dir() {
                return Err(Fault::Invalid(format!("the path {path} is not a directory")));
            } else if let Some(file) = overrides.iter().find(|file| dir.join(file).exists()) {
                return Err(Fault::unsupported(self.dir.join(file).display()));
            }
            let type_ = source_type(&self.source, |file| dir.join(file).exists())?;
            Ok((Arc::new(self), type_))
        })
        .await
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

/// Goes by the options that are set, or else by the files that the directory `has`.
fn source_type(source: &Source, has: impl Fn(&str) -> bool) -> Result<SourceType, Fault> {
    let asked = [
        (SourceType::Helm, source.helm != Helm::default() || !source.chart.is_empty()),
        (SourceType::Kustomize, source.kustomize != Kustomize::default()),
        (SourceType::Directory, source.directory != Directory::default()),
    ];
    let mut asked = asked.into_iter().filter_map(|(type_, is_asked)| is_asked.then_some(type_));
    match (asked.next(), asked.next()) {
        (Some(only), None) => Ok(only),
        (None, _) if has("Chart.yaml") => Ok(SourceType::Helm),
        (None, _) if KUSTOMIZATIONS.into_iter().any(&has) => Ok(SourceType::Kustomize),
        (None, _) => Ok(SourceType::Directory),
        _ => Err(Fault::invalid("a source may set only one of directory, helm and kustomize")),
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
    use serde_json::json;

    use super::*;

    #[test]
    fn options_choose_the_renderer_before_files_do() {
        let cases = [
            (json!({}), "a.yaml", Some(SourceType::Directory)),
            (json!({}), "Chart.yaml", Some(SourceType::Helm)),
            (json!({}), "Kustomization", Some(SourceType::Kustomize)),
            (json!({"chart": "web"}), "", Some(SourceType::Helm)),
            (json!({"directory": {"recurse": true}}), "Chart.yaml", Some(SourceType::Directory)),
            (json!({"chart": "web", "kustomize": {"namespace": "a"}}), "", None),
        ];
        for (written, file, expected) in cases {
            let source = serde_json::from_value(written.clone()).unwrap();
            assert_eq!(
                source_type(&source, |name| name == file).ok(),
                expected,
                "{written} {file}"
            );
        }
    }
}
