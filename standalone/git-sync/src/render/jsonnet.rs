//! The `.jsonnet` files of a directory.

mod imports;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;
use tokio::time::Instant;
use towline_git::{Checkout, Error, Program};

use self::imports::Imports;
use super::{
    documents::{Found, MAX_FILE_BYTES},
    failure::{Place, Reproduction, UNRECOGNISED, directory_word, quoted, recognise},
    job::{DEADLINE, Job, output_of},
};
use crate::{fault::Fault, spec::Jsonnet};

const MAX_MEMORY: u64 = 1 << 30;
const CAUSES: [(&str, &str); 8] = [
    ("memory allocation error", "it needs more than 1 GiB of memory"),
    ("couldn't open import", "an import is missing; check directory.jsonnet.libs"),
    ("ndefined external variable", "it needs a variable that directory.jsonnet.extVars lacks"),
    ("not bound in call", "a function lacks an argument; check directory.jsonnet.tlas"),
    ("function has no parameter", "a function has no such parameter; check directory.jsonnet.tlas"),
    (
        "ield does not exist",
        "it reads a field that does not exist, or a function of std that this jsonnet is too old for",
    ),
    ("STATIC ERROR", "it is not valid Jsonnet"),
    ("RUNTIME ERROR", "it raises an error"),
];

/// What the runs for one source share.
struct Setup {
    home: Checkout,
    /// The source's directory and its `libs`. The last one is tried first.
    libraries: Vec<PathBuf>,
    /// The options that pass variables. Their values may be secret, so they are in files.
    variables: Vec<String>,
}

pub(super) async fn render(job: &Arc<Job>, entries: Vec<PathBuf>) -> Result<Found, Fault> {
    let checked = entries.clone();
    let setup = Arc::new(job.on_disk(move |job| Setup::prepare(job, &checked)).await?);
    let _permit = job.tools.programs.acquire().await;
    let (root, started, mut found) = (job.files.root(), Instant::now(), Found::default());
    for entry in entries {
        if started.elapsed() > DEADLINE {
            return Err(Error::TooSlow { program: "jsonnet", limit: DEADLINE }.into());
        }
        let libraries = setup.libraries.iter().flat_map(|dir| ["--jpath".into(), root.join(dir)]);
        let jsonnet = Program::new("jsonnet", setup.home.root()).args(libraries);
        let jsonnet = jsonnet.within_memory(MAX_MEMORY);
        let result = output_of(jsonnet.args(&setup.variables).args([root.join(&entry)])).await?;
        let setup = Arc::clone(&setup);
        let read = job.on_disk(move |job| match result {
            Ok(output) => read_output(&output, &entry),
            Err(printed) => Err(setup.explain(job, &entry, &printed)),
        });
        found.append(read.await?)?;
    }
    Ok(found)
}

/// A file yields one object, or a list of them.
fn read_output(output: &[u8], entry: &Path) -> Result<Found, Fault> {
    let (mut found, origin) = (Found::default(), entry.display().to_string());
    let documents = towline_schema::yaml::documents(output);
    for document in documents.map_err(|error| Fault::Invalid(error.cause).at(&origin))? {
        let objects = match document.value {
            Value::Array(objects) => objects,
            only => vec![only],
        };
        let mut objects = objects.into_iter().filter(|object| !object.is_null());
        objects.try_for_each(|object| found.take(object, &origin))?;
    }
    Ok(found)
}

impl Setup {
    fn prepare(job: &Job, entries: &[PathBuf]) -> Result<Self, Fault> {
        let Jsonnet { ext_vars, tlas, libs } = &job.source.directory.jsonnet;
        let mut libraries = vec![job.dir.clone()];
        for library in libs {
            libraries.push(job.files.resolve(Path::new(""), library.trim_start_matches('/'))?);
        }
        let home = Checkout::empty(&job.tools.options.dir)?;
        let (mut variables, mut code) = (Vec::new(), Vec::new());
        let all = ext_vars.iter().map(|of| ("ext", of)).chain(tlas.iter().map(|of| ("tla", of)));
        for (index, (kind, variable)) in all.enumerate() {
            let (name, value) = (&variable.name, job.variables.expand(&variable.value));
            // `jsonnet` takes a dash at the start of any argument for that of an option.
            if name.is_empty() || name.contains('=') || name.starts_with('-') {
                return Err(Fault::Invalid(format!(
                    "{name:?} is not the name of a Jsonnet variable"
                )));
            }
            // Each has a directory to itself, so that none can import another as code.
            let dir = home.root().join(index.to_string());
            fs::create_dir(&dir)?;
            fs::write(dir.join("value"), &value)?;
            let form = if variable.code { "code" } else { "str" };
            // `jsonnet` would look for a relative path in the repository too.
            let file = format!("{name}={}", dir.join("value").display());
            variables.extend([format!("--{kind}-{form}-file"), file]);
            code.extend(variable.code.then_some(value));
        }
        let as_tried: Vec<_> = libraries.iter().rev().cloned().collect();
        Imports::check(&job.files, &as_tried, entries, &code)?;
        Ok(Self { home, libraries, variables })
    }

    fn explain(&self, job: &Job, entry: &Path, printed: &str) -> Fault {
        let libraries = self.libraries.iter().map(|dir| format!("-J {} ", directory_word(dir)));
        let command = format!("jsonnet {}{}", libraries.collect::<String>(), directory_word(entry));
        let mut reproduction = Reproduction::in_checkout(&job.revision, command);
        if !self.variables.is_empty() {
            reproduction.circumstances += " with the Application's extVars and tlas added";
        }
        let place = innermost(&job.files, printed).unwrap_or_else(|| Place::of(entry));
        let cause = recognise(printed, &CAUSES);
        let cause = cause.map_or_else(|| format!("jsonnet {UNRECOGNISED}"), str::to_owned);
        let quoted = quoted(job, &cause, printed, job.files.root());
        quoted.map_or_else(|| reproduction.fault(&place, &cause), |fault| fault.at(&place))
    }
}

/// The first place in the repository that a trace names, as `path:3:5` or `path:(3:5)-(4:1)`.
fn innermost(files: &Checkout, printed: &str) -> Option<Place> {
    let (_, rest) = printed.split_once(&format!("{}/", files.root().display()))?;
    let (path, position) = rest.split_once(':')?;
    let file = files.find(Path::new(""), path).ok()?;
    let content = files.read(&file, MAX_FILE_BYTES).ok()?;
    let line = position.trim_start_matches('(').split(':').next()?.parse().ok();
    Some(Place::of(file).on_line(line, &String::from_utf8_lossy(&content)))
}
