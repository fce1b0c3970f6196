//! Sources that are Helm charts.

mod contents;
mod diagnosis;
mod reproduction;
mod schema;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use towline_git::{Checkout, Error, Program};

use self::{
    contents::Contents,
    diagnosis::{Cause, ChartFault},
};
use super::{
    Job, MAX_FILE_BYTES, blocking, charts,
    charts::{HelmClient, read_yaml},
    documents::Found,
    failure::{Place, Reproduction},
    run,
};
use crate::{
    fault::Fault,
    json::{list, text},
};

/// The files in which a chart names its dependencies.
const DEPENDENCY_FILES: [&str; 4] =
    ["Chart.yaml", "Chart.lock", "requirements.yaml", "requirements.lock"];

pub(super) async fn render(job: &Job<'_>) -> Result<Found, Fault> {
    let options = &job.source.helm;
    if !matches!(options.version.as_str(), "" | "v3" | "v4") {
        return Err(Fault::unsupported(format!("helm.version {:?}", options.version)));
    }
    job.files.require_complete(&job.dir)?;
    let (arguments, inputs, kube_version) = Default::default();
    let mut call = Call { job, home: job.scratch()?, arguments, inputs, kube_version };
    call.describe_release().await?;
    call.pass_values()?;

    let mut files = Arc::clone(&job.files);
    let mut result = call.template(&files).await?;
    let fetches = result.as_ref().is_err_and(|printed| {
        matches!(diagnosis::of_chart(printed), Cause::Chart(ChartFault::DependenciesNotFetched))
    });
    if fetches {
        files = job.private_copy().await?;
        fetch_dependencies(job, &files, &call.home).await?;
        result = call.template(&files).await?;
    }
    match result {
        Ok(output) => blocking(move || read_output(&output)).await,
        Err(printed) => {
            let reproduction = reproduction::template(&call, fetches)?;
            Err(explain(job, files, printed, call.inputs, reproduction).await)
        }
    }
}

fn read_output(output: &[u8]) -> Result<Found, Fault> {
    let text = String::from_utf8_lossy(output);
    // Helm's own comment follows a separator. One anywhere else could be part of a value.
    let headers = text.lines().zip(text.lines().enumerate().skip(1));
    let templates: Vec<_> = headers
        .filter(|(before, _)| *before == "---")
        .filter_map(|(_, (at, line))| Some((at, line.strip_prefix("# Source: ")?)))
        .collect();
    let origin =
        |line| templates.iter().rfind(|(at, _)| *at < line).map_or("helm", |(_, name)| name);
    let mut found = Found::default();
    found.read(output, |line| origin(line).to_owned())?;
    Ok(found)
}

/// Says why a run on the chart in `files` failed.
async fn explain(
    job: &Job<'_>,
    files: Arc<Checkout>,
    printed: String,
    inputs: Vec<Input>,
    reproduction: Reproduction,
) -> Fault {
    let dir = job.dir.clone();
    let explained = blocking(move || {
        let chart = Contents { files: &files, dir: &dir };
        let (place, cause) = diagnosis::diagnose(&printed, &chart, &inputs);
        Ok(reproduction.fault(&place, cause))
    });
    explained.await.unwrap_or_else(|interruption| interruption)
}

/// Says why a chart could not be pulled from the repository at `url`.
pub(super) fn pull_fault(printed: &str, url: &str, chart: &str, versions: &str) -> Fault {
    reproduction::pull(url, chart, versions).fault(&Place::of(chart), diagnosis::of_chart(printed))
}

/// A file of values, as it was passed to Helm.
struct Input {
    copy: String,
    /// What the Application calls it.
    original: String,
    content: Vec<u8>,
}

/// A `helm template` in the making. Every value follows the `=` of an option, and every file is
/// passed as a copy: Helm splits paths at commas, and would fetch one that looks like an address.
struct Call<'a> {
    job: &'a Job<'a>,
    home: Checkout,
    arguments: Vec<String>,
    inputs: Vec<Input>,
    kube_version: String,
}

impl Call<'_> {
    async fn describe_release(&mut self) -> Result<(), Fault> {
        let (options, job) = (&self.job.source.helm, self.job);
        let served =
            job.renderer.capabilities.get().await.map_err(|error| Fault(error.to_string()))?;
        let namespace = first_set([&options.namespace, &job.resolved.spec.destination.namespace]);
        if !namespace.is_empty() {
            self.arguments.push(format!("--namespace={namespace}"));
        }
        let version = first_set([&options.kube_version, &served.kube_version]);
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
        Ok(())
    }

    /// From the weakest to the strongest.
    fn pass_values(&mut self) -> Result<(), Fault> {
        let (options, variables) = (&self.job.source.helm, &self.job.variables);
        for path in &options.value_files {
            match self.read(path) {
                Err(Error::NoSuchPath(_)) if path.contains(['*', '?', '[']) => {
                    return Err(Fault::unsupported(format!("the pattern {path:?} in valueFiles")));
                }
                Err(Error::NoSuchPath(_)) if options.ignore_missing_value_files => {}
                content => self.pass_file("--values", path, &content?)?,
            }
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
            let (option, path) =
                (format!("--set-file={}", plain(&parameter.name)?), &parameter.path);
            self.pass_file(&option, path, &self.read(path)?)?;
        }
        Ok(())
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Error> {
        let (_, files, file) = self.locate(path)?;
        files.read(&file, MAX_FILE_BYTES)
    }

    /// Finds a path in the chart, `/path` in its repository or `$ref/path` in another, and gives
    /// the name of any such ref.
    fn locate(&self, path: &str) -> Result<(Option<&str>, &Arc<Checkout>, PathBuf), Error> {
        let job = self.job;
        if path.contains("://") {
            let refusal = Fault::unsupported("a values file at an address");
            return Err(Error::Invalid(refusal.0));
        }
        let reference = path.strip_prefix('$').and_then(|rest| rest.split_once('/'));
        let (reference, files, base, path) = match reference
            .filter(|(name, _)| !name.contains("ARGOCD_"))
        {
            Some((name, rest)) => {
                let unknown = || Error::Invalid(format!("{path}: no source has the ref {name:?}"));
                let (name, files) =
                    job.references.iter().find(|known| known.0 == name).ok_or_else(unknown)?;
                (Some(*name), files, Path::new(""), rest)
            }
            None if path.starts_with('/') => (None, &job.files, Path::new(""), path),
            None => (None, &job.files, job.dir.as_path(), path),
        };
        let file = files.find(base, job.variables.expand(path).trim_start_matches('/'))?;
        Ok((reference, files, file))
    }

    fn pass_file(&mut self, option: &str, original: &str, content: &[u8]) -> Result<(), Fault> {
        let copy = format!("input-{}.yaml", self.inputs.len());
        fs::write(self.home.root().join(&copy), content)?;
        self.arguments.push(format!("{option}={copy}"));
        self.inputs.push(Input { copy, original: original.into(), content: content.into() });
        Ok(())
    }

    fn release(&self) -> &str {
        first_set([&self.job.source.helm.release_name, &self.job.resolved.rendered_as.key.name])
    }

    async fn template(&self, files: &Checkout) -> Result<Result<Vec<u8>, String>, Fault> {
        let helm = Program::new("helm", self.home.root()).args(["template"]).args(&self.arguments);
        run(helm.args(["--", self.release()]).args([files.root().join(&self.job.dir)])).await
    }
}

/// Runs `helm dependency build`, once the project has permitted each repository.
async fn fetch_dependencies(
    job: &Job<'_>,
    files: &Arc<Checkout>,
    home: &Checkout,
) -> Result<(), Fault> {
    let mut remotes = Vec::new();
    for (file, url) in dependency_repositories(files, &job.dir)? {
        if let Some(path) = url.strip_prefix("file://") {
            files.require_complete(&files.resolve_as_go(&job.dir, path)?)?;
        } else if !url.is_empty() {
            let located = |fault: Fault| fault.at(file.display());
            let remote = charts::remote(job.renderer, job.resolved, &url).map_err(located)?;
            job.resolved.project.permit_source(remote.url()).map_err(located)?;
            if !remotes.contains(&remote) {
                remotes.push(remote);
            }
        }
    }
    let client = HelmClient::sign_in(home, &remotes, job.source.helm.pass_credentials).await?;
    let build = client.helm().args(["dependency", "build", "--skip-refresh", "--"]);
    let Err(printed) = run(build.args([files.root().join(&job.dir)])).await? else { return Ok(()) };
    let reproduction = reproduction::dependency_build(job)?;
    Err(explain(job, Arc::clone(files), printed, Vec::new(), reproduction).await)
}

fn dependency_repositories(
    files: &Checkout,
    chart: &Path,
) -> Result<Vec<(PathBuf, String)>, Fault> {
    let mut found = Vec::new();
    for file in DEPENDENCY_FILES.map(|name| chart.join(name)) {
        if files.root().join(&file).exists() {
            let document = read_yaml(files, &file)?;
            // Helm reads field names in any case.
            let field = |of: &serde_json::Value, name: &str| {
                let fields = of.as_object().into_iter().flatten();
                let named = fields.filter(|(key, _)| key.eq_ignore_ascii_case(name));
                named.map(|(_, value)| value.clone()).collect::<Vec<_>>()
            };
            let dependencies = field(&document, "dependencies");
            let urls = dependencies
                .iter()
                .flat_map(list)
                .flat_map(|dependency| field(dependency, "repository"));
            found.extend(urls.map(|url| (file.clone(), text(&url).to_owned())));
        }
    }
    Ok(found)
}

fn first_set(choices: [&String; 2]) -> &str {
    choices.into_iter().find(|choice| !choice.is_empty()).map_or("", String::as_str)
}

/// Either character would let a name set a second value, or name a file of its own.
fn plain(name: &str) -> Result<&str, Fault> {
    if name.is_empty() || name.contains([',', '=']) || name.ends_with('\\') {
        return Err(Fault(format!("{name:?} is not the name of a Helm parameter")));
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
