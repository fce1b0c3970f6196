//! Sources that a ConfigManagementPlugin renders. Only the cluster's admin can define one.

mod definition;
mod environment;
mod patterns;

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Output, sync::Arc};

use serde_json::{Value, json};
use towline_git::{Checkout, Error, Program, Protocol, sign_in_git};

use self::definition::{Command, Definition, Discover, Spec};
use super::{
    documents::Found,
    failure::{quoted, shown},
    job::{DEADLINE, Job},
    variables::Variables,
};
use crate::{
    fault::Fault,
    json::list,
    spec::{SourceType, tree},
    status::writer::Awaited,
};

/// The plugin that renders a source.
pub(super) struct Chosen {
    name: String,
    spec: Spec,
}

/// The plugin that the source names or asks for, or else one that discovers it.
pub(super) async fn choose(job: &Arc<Job>) -> Result<Option<Chosen>, Fault> {
    let asked = job.source.plugin.as_ref().map(|plugin| plugin.name.as_str());
    if asked.is_none()
        && (job.names_its_tool()
            || (job.tools.rendering.plugins.is_empty() && !was_discovered(job)))
    {
        return Ok(None);
    }
    let all = job.on_disk(|job| Ok(definition::read_all(&job.tools.rendering.plugins))).await?;
    let named = asked.filter(|name| !name.is_empty());
    // Why a plugin could not tell whether the source is meant for it.
    let mut doubt = None;
    for Definition { name, discover, spec } in all {
        if name.is_empty() {
            doubt = doubt.or(spec.err());
            continue;
        } else if named.is_some_and(|named| named != name) {
            continue;
        }
        match Box::pin(discovers(job, &name, discover, spec.as_ref().ok())).await {
            Ok(Some(true)) => return Ok(Some(Chosen { name, spec: spec? })),
            Ok(None) if named.is_some() => return Ok(Some(Chosen { name, spec: spec? })),
            Ok(Some(false)) if named.is_some() => {
                let why = format!("the plugin {name} does not discover this directory");
                return Err(Fault::Invalid(why).at(shown(&job.dir)));
            }
            Ok(Some(false)) => {}
            Ok(None) => doubt = doubt.or(spec.err()),
            Err(fault) => doubt = doubt.or(Some(fault.at(format!("the plugin {name}")))),
        }
    }
    let way_out = "the cluster's admin gives plugins to the agent with --plugins";
    let missing = match named {
        Some(name) => format!("there is no usable plugin {name:?}; {way_out}"),
        None => format!("no plugin discovers this directory; {way_out}"),
    };
    if asked.is_none() && !was_discovered(job) {
        return Ok(None);
    }
    // Another tool would render other objects, and prune the plugin's.
    let instead = "; to render without one, set the source's directory, helm or kustomize options";
    let missing = missing + if asked.is_none() { instead } else { "" };
    let fault = match doubt {
        Some(doubt) => doubt.at(missing),
        None => Fault::Invalid(missing),
    };
    Err(fault.at(shown(&job.dir)))
}

/// Whether a plugin made the source's last good render without having been asked for.
fn was_discovered(job: &Job) -> bool {
    let status = tree(job.writer.app().status.as_ref());
    let own = |of: &Value, field: &str| {
        of[format!("{field}s")].get(job.index).unwrap_or(&of[field]).clone()
    };
    let last_deployed = list(&status["history"]).last().map(|entry| own(entry, "source"));
    own(&status, "sourceType") == json!(SourceType::Plugin)
        && last_deployed.is_none_or(|source| source.get("plugin").is_none())
}

/// Goes by the first rule that is set, if any is.
async fn discovers(
    job: &Arc<Job>,
    name: &str,
    Discover { file_name, find }: Discover,
    spec: Option<&Spec>,
) -> Result<Option<bool>, Fault> {
    if !(file_name.is_empty() && find.glob.is_empty()) {
        let is_deep = file_name.is_empty();
        let pattern = if is_deep { find.glob } else { file_name };
        let search =
            move |job: &Arc<Job>| patterns::exists(&job.files, &job.dir, &pattern, is_deep);
        return job.on_disk(search).await.map(Some);
    } else if find.command.command.is_empty() {
        return Ok(None);
    }
    let workplace = Workplace::new(job, spec.is_some_and(|spec| spec.preserve_file_mode)).await?;
    let Output { status, stdout, .. } =
        run(job, name, workplace.program(job, &find.command)).await?;
    Ok(Some(status.success() && !matches!(&stdout[..], b"" | b"\n")))
}

pub(super) async fn render(job: &Arc<Job>, Chosen { name, spec }: Chosen) -> Result<Found, Fault> {
    let (workplace, mut output) = (Workplace::new(job, spec.preserve_file_mode).await?, Vec::new());
    let steps = [("init", &spec.init), ("generate", &spec.generate)];
    for (step, command) in steps.into_iter().filter(|(_, step)| !step.command.is_empty()) {
        let (dir, step) = (shown(&job.dir), format!("the {step} command of the plugin {name}"));
        let (mut program, keys) =
            (workplace.program(job, command), Checkout::empty(&job.tools.options.dir)?);
        if spec.provide_git_creds {
            let remote = job.tools.remote(&job.resolved, Protocol::Git, &job.source.repo_url)?;
            let (awaited, remotes) = (Awaited::Repository(remote.url()), [remote.clone()]);
            let signed_in = sign_in_git(program, keys.root(), &remotes);
            program = job.writer.waiting_for(awaited, signed_in).await?;
        }
        let ran = run(job, &name, program).await.map_err(|fault| fault.at(&step).at(&dir))?;
        if !ran.status.success() {
            let cause = format!("{step} failed ({})", ran.status);
            let printed = String::from_utf8_lossy(&ran.stderr);
            let how = format!("run that command in a checkout of {}", job.revision);
            let quoted = quoted(job, &cause, &printed, workplace.files.root());
            return Err(quoted.unwrap_or(Fault::Render(cause, how)).at(dir));
        }
        output = ran.stdout;
    }
    job.on_disk(move |job| {
        let (mut found, dir) = (Found::default(), shown(&job.dir));
        found
            .read(&output, |line| format!("{dir}: the output of the plugin {name}, line {line}"))?;
        Ok(found)
    })
    .await
}

/// A plugin may wait for any server, so it holds no permit.
async fn run(job: &Job, name: &str, mut program: Program) -> Result<Output, Fault> {
    job.downloading(Awaited::Plugin(name), program.output(DEADLINE)).await.map_err(|error| {
        match error {
            Error::NotInstalled(_) => Fault::invalid("its program is not in the agent's container"),
            other => other.into(),
        }
    })
}

/// What the commands of one plugin share, and no other render uses.
struct Workplace {
    files: Checkout,
    home: Checkout,
    variables: Variables,
}

impl Workplace {
    async fn new(job: &Arc<Job>, keeps_modes: bool) -> Result<Self, Fault> {
        let (served, mut variables) = (job.served().await?, job.variables.clone());
        variables.extend([
            ("KUBE_VERSION".into(), served.kube_version("").trim_start_matches('v').into()),
            ("KUBE_API_VERSIONS".into(), served.api_versions.join(",")),
        ]);
        if let Some(plugin) = &job.source.plugin {
            variables = environment::with_options(variables, plugin);
        }
        job.on_disk(move |job| {
            // The command may read any of the repository, and would not miss a submodule.
            job.files.require_complete(Path::new(""))?;
            let files = job.files.copy()?;
            if !keeps_modes {
                make_inert(&files)?;
            }
            Ok(Self { files, home: Checkout::empty(&job.tools.options.dir)?, variables })
        })
        .await
    }

    fn program(&self, job: &Job, Command { command, args }: &Command) -> Program {
        let mut words = command.iter().chain(args);
        let executable = words.next().map_or("", String::as_str);
        let program = Program::called("the command", executable, self.home.root()).args(words);
        let program = program.current_dir(&self.files.root().join(&job.dir));
        self.variables.export(job.tools.rendering.pass_env(program))
    }
}

/// Leaves no file executable, as Argo CD does without `preserveFileMode`.
fn make_inert(files: &Checkout) -> Result<(), Fault> {
    let mut pending = files.entries(Path::new(""))?;
    while let Some(entry) = pending.pop() {
        let on_disk = files.root().join(&entry);
        let about = on_disk.symlink_metadata()?;
        if about.is_dir() {
            pending.extend(files.entries(&entry)?);
        } else if about.is_file() {
            fs::set_permissions(on_disk, fs::Permissions::from_mode(0o644))?;
        }
    }
    Ok(())
}
