//! The commands that repeat a run of `helm` on the reader's own machine.
//!
//! Values that are written in the Application may be secret, so a command has kubectl read them.

use std::{path::Path, sync::Arc};

use towline_git::{Protocol, Remote};

use super::{
    call::{Call, first_set, plain},
    values::{Location, without_secrets},
};
use crate::{
    fault::Fault,
    render::{
        charts::selector,
        failure::{Reproduction, directory_word, shown, word},
        job::Job,
    },
    spec::Source,
};

/// Downloads a chart from its Helm repository, or from its own repository in a registry.
pub(in crate::render) fn pull(from: &Remote, chart: &str, version: &str) -> Reproduction {
    let arguments = if from.is_oci() {
        selector(from.url(), version)
    } else {
        [vec![format!("--repo={}", from.url())], selector(chart, version)].concat()
    };
    let words: Vec<_> = arguments.iter().map(|argument| word(argument)).collect();
    Reproduction {
        command: format!("helm pull --untar {}", words.join(" ")),
        circumstances: "in an empty directory".into(),
    }
}

pub(super) fn dependency_build(job: &Job) -> Result<Reproduction, Fault> {
    beside_chart(job, format!("helm dependency build {}", chart_word(job)))
}

/// `fetches` says that the chart's dependencies are not in its directory.
pub(super) fn template(call: &Call, fetches: bool) -> Result<Reproduction, Fault> {
    let (job, options) = (&*call.job, &call.job.source.helm);
    let mut words = vec!["helm template".into(), word(call.release()), chart_word(job)];
    let settings = [
        ("--namespace", first_set([&options.namespace, &job.resolved.spec.destination.namespace])),
        ("--kube-version", &call.kube_version),
    ];
    let settings = settings.into_iter().filter(|(_, value)| !value.is_empty());
    words.extend(settings.map(|(option, value)| format!("{option}={}", word(value))));
    let switches = [
        ("--dependency-update", fetches),
        ("--skip-schema-validation", options.skip_schema_validation),
    ];
    words.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name.into()));

    let mut references = Vec::new();
    let mut file_word = |location: &Location| {
        let (reference, files, file) = match location {
            Location::Address(url) => return word(&without_secrets(url)),
            Location::File { reference, files, file } => (reference, files, word(&shown(file))),
        };
        let Some(name) = reference.as_ref().filter(|_| !Arc::ptr_eq(files, &job.files)) else {
            return file;
        };
        references.push(format!("../{name}"));
        format!("{}/{file}", word(&Path::new("..").join(name).to_string_lossy()))
    };
    words.extend(call.values.iter().map(|file| format!("--values={}", file_word(file))));
    for parameter in &options.file_parameters {
        let (name, location) = (word(plain(&parameter.name)?), Location::of(job, &parameter.path)?);
        words.push(format!("--set-file={name}={}", file_word(&location)));
    }
    let parameters = [("--set", "*", false), ("--set-string", "?(@.forceString==true)", true)];
    for (option, filter, force_string) in parameters {
        if options.parameters.iter().any(|parameter| parameter.force_string == force_string) {
            let each = format!("{{range {}.helm.parameters[{filter}]}}", job.field);
            let pairs = kubectl(job, &format!("{each}{{.name}}={{.value}},{{end}}"));
            words.push(format!("{option}=\"$({pairs})\""));
        }
    }
    if options.values_object.is_some() || !options.values.is_empty() {
        let field = if options.values_object.is_some() { "valuesObject" } else { "values" };
        let values = kubectl(job, &format!("{{{}.helm.{field}}}", job.field));
        words.insert(0, format!("{values} |"));
        words.push("--values=-".into());
    }

    let mut reproduction = beside_chart(job, words.join(" "))?;
    references.sort_unstable();
    references.dedup();
    if !references.is_empty() {
        reproduction.circumstances += " with each ref checked out in ";
        reproduction.circumstances += &references.join(" and ");
    }
    Ok(reproduction)
}

fn kubectl(job: &Job, jsonpath: &str) -> String {
    let key = &job.resolved.owner.key;
    let (namespace, name, jsonpath) = (word(&key.namespace), word(&key.name), word(jsonpath));
    format!("kubectl get applications.argoproj.io -n {namespace} {name} -o jsonpath={jsonpath}")
}

/// The chart's directory. That of a pulled chart has the last step of its name.
fn chart_word(job: &Job) -> String {
    let pulled = job.dir.file_name().filter(|_| !job.source.chart.is_empty());
    directory_word(pulled.map_or(&job.dir, Path::new))
}

/// `command`, in a place where the chart is at the path that it has for us.
fn beside_chart(job: &Job, command: String) -> Result<Reproduction, Fault> {
    let Source { chart, repo_url, .. } = &job.source;
    if chart.is_empty() {
        return Ok(Reproduction::in_checkout(&job.revision, command));
    }
    let remote = job.tools.remote(&job.resolved, Protocol::Helm, repo_url)?;
    let is_own_address = repo_url.starts_with("oci://") && repo_url.ends_with(&format!("/{chart}"));
    let from = if remote.is_oci() && !is_own_address { remote.below(chart) } else { remote };
    let pull = pull(&from, chart, &job.revision);
    Ok(Reproduction { command: format!("{} && {command}", pull.command), ..pull })
}
