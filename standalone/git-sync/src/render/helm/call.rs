//! The command line of `helm template`.

use std::{fs, sync::Arc};

use towline_git::{Checkout, Program};

use super::values::{self, Downloads, Location};
use crate::{
    fault::Fault,
    render::{
        capabilities::Served,
        job::{Job, output_of},
    },
};

/// A file of values, as it was passed to Helm.
pub(super) struct Input {
    pub(super) copy: String,
    /// What the Application calls it.
    pub(super) original: String,
    pub(super) content: Vec<u8>,
}

/// A `helm template` in the making. Every value follows the `=` of an option, and every file is
/// passed as a copy: Helm splits paths at commas, and would fetch one that looks like an address.
pub(super) struct Call {
    pub(super) job: Arc<Job>,
    home: Checkout,
    arguments: Vec<String>,
    pub(super) inputs: Vec<Input>,
    /// The files that `valueFiles` names.
    pub(super) values: Vec<Location>,
    pub(super) kube_version: String,
}

impl Call {
    /// Reads and copies the files of values.
    pub(super) fn prepare(
        job: &Arc<Job>,
        served: &Served,
        downloads: &Downloads,
    ) -> Result<Self, Fault> {
        job.files.require_complete(&job.dir)?;
        let home = Checkout::empty(&job.tools.options.dir)?;
        let (arguments, inputs, values, kube_version) = Default::default();
        let mut call = Self { job: Arc::clone(job), home, arguments, inputs, values, kube_version };
        call.describe_release(job, served);
        call.pass_values(job, downloads)?;
        Ok(call)
    }

    fn describe_release(&mut self, job: &Job, served: &Served) {
        let options = &job.source.helm;
        let namespace = first_set([&options.namespace, &job.resolved.spec.destination.namespace]);
        if !namespace.is_empty() {
            self.arguments.push(format!("--namespace={namespace}"));
        }
        let version = served.kube_version(&options.kube_version);
        self.arguments.push(format!("--kube-version={version}"));
        version.clone_into(&mut self.kube_version);
        let apis = if options.api_versions.is_empty() {
            &served.api_versions
        } else {
            &options.api_versions
        };
        self.arguments.extend(apis.iter().map(|api| format!("--api-versions={api}")));
        let switches = [
            ("--include-crds", !options.skip_crds),
            ("--skip-tests", options.skip_tests),
            ("--skip-schema-validation", options.skip_schema_validation),
        ];
        self.arguments
            .extend(switches.iter().filter(|switch| switch.1).map(|switch| switch.0.to_owned()));
    }

    /// From the weakest to the strongest.
    fn pass_values(&mut self, job: &Job, downloads: &Downloads) -> Result<(), Fault> {
        let (options, variables) = (&job.source.helm, &job.variables);
        for (name, location) in values::files(job)? {
            self.pass_file("--values", &name, &location.read(downloads)?)?;
            self.values.push(location);
        }
        let inline = options.values_object.as_ref().map(ToString::to_string);
        let inline = inline.as_ref().unwrap_or(&options.values);
        if !inline.is_empty() {
            self.pass_file("--values", "helm.values", inline.as_bytes())?;
        }
        for parameter in &options.parameters {
            let option = if parameter.force_string { "--set-string" } else { "--set" };
            let value = escape(&variables.expand(&parameter.value));
            self.arguments.push(format!("{option}={}={value}", plain(&parameter.name)?));
        }
        for parameter in &options.file_parameters {
            let option = format!("--set-file={}", plain(&parameter.name)?);
            let content = Location::of(job, &parameter.path)?.read(downloads)?;
            self.pass_file(&option, &parameter.name, &content)?;
        }
        Ok(())
    }

    fn pass_file(&mut self, option: &str, original: &str, content: &[u8]) -> Result<(), Fault> {
        let copy = format!("input-{}.yaml", self.inputs.len());
        fs::write(self.home.root().join(&copy), content)?;
        self.arguments.push(format!("{option}={copy}"));
        self.inputs.push(Input { copy, original: original.into(), content: content.into() });
        Ok(())
    }

    pub(super) fn release(&self) -> &str {
        first_set([&self.job.source.helm.release_name, &self.job.resolved.rendered_as.key.name])
    }

    pub(super) async fn template(
        &self,
        files: &Checkout,
    ) -> Result<Result<Vec<u8>, String>, Fault> {
        let helm = Program::new("helm", self.home.root()).args(["template"]).args(&self.arguments);
        output_of(helm.args(["--", self.release()]).args([files.root().join(&self.job.dir)])).await
    }
}

pub(super) fn first_set(choices: [&String; 2]) -> &str {
    choices.into_iter().find(|choice| !choice.is_empty()).map_or("", String::as_str)
}

/// Either character would let a name set a second value, or name a file of its own.
pub(super) fn plain(name: &str) -> Result<&str, Fault> {
    if name.is_empty() || name.contains([',', '=']) || name.ends_with('\\') {
        return Err(Fault::Invalid(format!("{name:?} is not the name of a Helm parameter")));
    }
    Ok(name)
}

/// Keeps Helm from splitting a value at its commas, unless it is a list such as `{a,b}`.
fn escape(value: &str) -> String {
    if value.starts_with('{') && value.ends_with('}') {
        return value.to_owned();
    }
    value.replace("\\,", ",").replace(',', "\\,")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_sets_one_value() {
        for (value, expected) in [("a,b=c", "a\\,b=c"), ("a\\,b", "a\\,b"), ("{a,b}", "{a,b}")] {
            assert_eq!(escape(value), expected);
        }
        assert!(plain("a.b\\.c[0]").is_ok());
        assert!(["", "a=/etc/hostname,b", "a\\"].iter().all(|name| plain(name).is_err()));
    }
}
