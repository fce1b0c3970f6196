//! The commands that repeat a run of `helm` on the reader's own machine.
//!
//! Values that are written in the Application may be secret, so a command has kubectl read them.

use std::{path::Path, sync::Arc};

use towline_git::Protocol;

use super::call::{Call, first_set, plain};
use crate::{
    fault::Fault,
    render::{
        failure::{Reproduction, directory_word, shown, word},
        job::Job,
    },
};

/// Downloads a chart into a directory of its name.
pub(in crate::render) fn pull(url: &str, chart: &str, version: &str) -> Reproduction {
    let (url, chart, version) = (word(url), word(chart), word(version));
    Reproduction {
        command: format!("helm pull --untar --repo={url} --version={version} -- {chart}"),
        circumstances: "in an empty directory".into(),
    }
}

pub(super) fn dependency_build(job: &Job) -> Result<Reproduction, Fault> {
    beside_chart(job, format!("helm dependency build {}", directory_word(&job.dir)))
}

/// `fetches` says that the chart's dependencies are not in its directory.
pub(super) fn template(call: &Call, fetches: bool) -> Result<Reproduction, Fault> {
    let (job, options) = (&*call.job, &call.job.source.helm);
    let mut words = vec!["helm template".into(), word(call.release()), directory_word(&job.dir)];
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
    let mut file_word = |written: &str| {
        let (reference, files, file) = call.locate(written).ok()?;
        let file = word(&shown(&file));
        let Some(name) = reference.filter(|_| !Arc::ptr_eq(files, &job.files)) else {
            return Some(file);
        };
        references.push(format!("../{name}"));
        Some(format!("{}/{file}", word(&Path::new("..").join(name).to_string_lossy())))
    };
    let files = options.value_files.iter().filter_map(|written| file_word(written));
    words.extend(files.map(|file| format!("--values={file}")));
    for parameter in &options.file_parameters {
        let name = word(plain(&parameter.name)?);
        words.extend(file_word(&parameter.path).map(|file| format!("--set-file={name}={file}")));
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

/// `command`, in a place where the chart is at the path that it has for us.
fn beside_chart(job: &Job, command: String) -> Result<Reproduction, Fault> {
    if job.source.chart.is_empty() {
        return Ok(Reproduction::in_checkout(&job.revision, command));
    }
    let remote = job.tools.remote(&job.resolved, Protocol::Helm, &job.source.repo_url)?;
    let pull = pull(remote.url(), &job.source.chart, &job.revision);
    Ok(Reproduction { command: format!("{} && {command}", pull.command), ..pull })
}
