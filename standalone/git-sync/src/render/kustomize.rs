//! Sources that Kustomize builds.
//!
//! | Module | Job |
//! |---|---|
//! | `options`, `edit`, `components` | What `argocd-cm` and the Application ask for |
//! | `survey`, `charts`, `aliases` | Checks all that it leads to, and makes a `plan` |
//! | `fetch` | Gets the remote bases and charts, so that Kustomize needs no credential |
//! | `plan` | Lays those out around a copy of the repository |
//! | `diagnosis` | Says why a build failed |

mod aliases;
mod charts;
mod components;
mod diagnosis;
mod edit;
mod fetch;
mod fields;
mod options;
mod plan;
mod remote;
mod survey;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use towline_git::{Checkout, Program};

use self::{
    options::BuildOptions,
    plan::{Plan, tree_dir},
    survey::{Fetched, Survey},
};
use super::{
    Renderer,
    documents::Found,
    failure::{Reproduction, directory_word, quoted},
    helm::has_web_schema,
    job::{Job, kustomization_in, output_of},
};
use crate::{fault::Fault, spec::Kustomize, status::writer::Awaited};

const NO_SETTINGS: &str = "; no argocd-cm was found";

/// A build whose files are all in place.
struct Build {
    options: Arc<BuildOptions>,
    plan: Plan,
    /// Where the source's repository is on disk: in the `workspace`, if the build needs one.
    root: PathBuf,
    _workspace: Option<Checkout>,
}

pub(super) async fn render(job: &Arc<Job>, renderer: &Renderer) -> Result<Found, Fault> {
    let build = Build::prepare(job, renderer).await?;
    let home = Checkout::empty(&job.tools.options.dir)?;
    let run = output_of(build.program(job, home.root()).await?);
    let result = if build.options.runs_commands {
        job.downloading(Awaited::Plugin("of Kustomize"), run).await?
    } else if build.plan.downloads {
        job.downloading(Awaited::KustomizeDownloads, run).await?
    } else {
        let _permit = job.tools.programs.acquire().await;
        run.await?
    };
    job.on_disk(move |job| {
        let output = result.map_err(|printed| build.explain(job, &printed))?;
        let (mut found, file) = (Found::default(), kustomization(job)?);
        found.read(&output, |_| file.display().to_string())?;
        found.warnings.clone_from(&build.options.warnings);
        let version = &job.source.kustomize.version;
        found.warnings.extend((!version.is_empty()).then(|| {
            format!("kustomize.version {version:?} chooses build options, but no other program")
        }));
        Ok(found)
    })
    .await
}

fn kustomization(job: &Job) -> Result<PathBuf, Fault> {
    let missing = || Fault::invalid("it has no kustomization.yaml").at(&job.source.path);
    kustomization_in(&job.files, &job.dir).ok_or_else(missing)
}

fn survey(job: &Job, options: &BuildOptions, fetched: &[Fetched]) -> Result<Plan, Fault> {
    kustomization(job)?;
    let components = components::find(&job.source.kustomize, &job.files, &job.dir)?;
    let edits = Kustomize { components, ..job.source.kustomize.clone() };
    let edit = |written| {
        let is_edited = edits != Kustomize::default();
        if is_edited { edit::apply(written, &edits, &job.variables) } else { Ok(written) }
    };
    Survey::run((&job.files, &job.dir), edit, options, fetched)
}

impl Build {
    async fn prepare(job: &Arc<Job>, renderer: &Renderer) -> Result<Self, Fault> {
        let options = Arc::new(BuildOptions::read(
            job.resolved.argocd_cm.kustomize_build_options(&job.source.kustomize.version),
            &job.tools.rendering.allowed_kustomize_options,
            job.resolved.argocd_cm.is_for_manager,
        ));
        // A remote base may have remote bases in turn.
        let mut fetched = Vec::new();
        let mut plan = loop {
            let (options, known) = (Arc::clone(&options), fetched.clone());
            let plan = job.on_disk(move |job| survey(job, &options, &known)).await?;
            if plan.unfetched.is_empty() {
                break plan;
            }
            Box::pin(fetch::bases(job, renderer, plan.unfetched, &mut fetched)).await?;
        };
        // A command may write anywhere, and others share the checkout.
        if !plan.is_changed && !options.runs_commands {
            return Ok(Self { options, plan, root: job.files.root().into(), _workspace: None });
        }
        let charts = Box::pin(fetch::charts(job, renderer, &plan.pulls)).await?;
        job.on_disk(move |job| {
            let bases = (1..).zip(fetched).filter_map(|(index, (_, got))| Some((index, got.ok()?)));
            let trees: Vec<_> = bases.chain([(0, Arc::clone(&job.files))]).collect();
            let workspace = plan.lay_out(&job.tools.options.dir, &trees, &charts)?;
            plan.downloads |= plan.pulls.iter().any(|pull| has_web_schema(&workspace, &pull.dir));
            let root = workspace.root().join(tree_dir(0));
            Ok(Self { options, plan, root, _workspace: Some(workspace) })
        })
        .await
    }

    async fn program(&self, job: &Job, home: &Path) -> Result<Program, Fault> {
        let mut kustomize = Program::new("kustomize", home).current_dir(&self.root);
        // It would clone whatever it cannot read as a file, and the survey has not seen that.
        kustomize = kustomize.env("GIT_ALLOW_PROTOCOL", "none").args(["build"]);
        if self.options.runs_commands {
            kustomize = job.variables.export(job.tools.rendering.pass_env(kustomize));
        }
        if self.plan.has_charts {
            let (served, own) = (job.served().await?, &job.source.kustomize);
            let version = served.kube_version(&own.kube_version);
            let apis =
                if own.api_versions.is_empty() { &served.api_versions } else { &own.api_versions };
            kustomize = kustomize
                .args(["--enable-helm", &format!("--helm-kube-version={version}")])
                .args(apis.iter().map(|api| format!("--helm-api-versions={api}")));
        }
        Ok(kustomize.args(&self.options.arguments).args(["--"]).args([self.root.join(&job.dir)]))
    }

    fn explain(&self, job: &Job, printed: &str) -> Fault {
        let Self { options, plan, root, .. } = self;
        if let Some((_, fault)) = plan.doubtful.iter().find(|(entry, _)| printed.contains(entry)) {
            return fault.clone();
        }
        let switches = [
            ("--enable-helm ", plan.has_charts),
            ("--load-restrictor=LoadRestrictionsNone ", options.loads_any_file),
        ];
        let switches: String = switches.iter().filter(|of| of.1).map(|of| of.0).collect();
        let command = format!("kustomize build {switches}{}", directory_word(&job.dir));
        let mut reproduction = Reproduction::in_checkout(&job.revision, command);
        if job.source.kustomize != Kustomize::default() {
            reproduction.circumstances += " with the Application's kustomize options added";
        }
        if options.runs_commands {
            reproduction.circumstances += " with the options for plugins added";
        }
        let printed = plan.in_own_words(printed);
        let (place, cause) = diagnosis::diagnose(&printed, root, &job.files, &job.dir);
        let lacks_settings = cause.is_about_settings() && !job.resolved.argocd_cm.was_found();
        let cause = format!("{cause}{}", if lacks_settings { NO_SETTINGS } else { "" });
        let quoted = quoted(job, &cause, &printed, root);
        quoted.map_or_else(|| reproduction.fault(&place, &cause), |fault| fault.at(&place))
    }
}
