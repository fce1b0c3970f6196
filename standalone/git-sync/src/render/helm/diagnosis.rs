//! Recognising why `helm` failed. See [`crate::render::failure`] for what may be taken from it.

use std::fmt;

use towline_git::registry_failure;

use super::{
    call::Input,
    contents::{ChartFile, Contents},
    schema::Violations,
};
use crate::render::failure::{
    EXCESSIVE_ALIASING, Place, TOO_MANY_ALIASES, UNRECOGNISED, between, recognise, yaml_line,
};

const SCHEMA_FILE: &str = "values.schema.json";
const MAX_VALUES_NAMED: usize = 3;
/// A message seeks no more files than this, as each search reads the whole chart.
const MAX_POSITIONS: usize = 8;

#[derive(Debug)]
pub(super) enum Cause {
    /// With the values that the template's line refers to.
    Template(TemplateFault, Vec<String>),
    /// With the line of the template's output.
    Output(YamlFault, Option<u16>),
    Yaml(YamlFault),
    Schema(Violations),
    Chart(ChartFault),
    Registry(&'static str),
    Unrecognised,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum TemplateFault {
    Refusal,
    Syntax,
    UnknownFunction,
    UnknownTemplate,
    Unset,
    WrongType,
    Other,
}

const TEMPLATE_FAULTS: [(&str, TemplateFault); 8] = [
    ("\" not defined", TemplateFault::UnknownFunction),
    ("no template \"", TemplateFault::UnknownTemplate),
    ("nil pointer", TemplateFault::Unset),
    ("of untyped nil", TemplateFault::Unset),
    ("can't evaluate field", TemplateFault::WrongType),
    ("can't iterate over", TemplateFault::WrongType),
    ("wrong type for value", TemplateFault::WrongType),
    ("; found ", TemplateFault::WrongType),
];

#[derive(Clone, Copy, Debug)]
pub(super) enum YamlFault {
    Aliases,
    Shape,
    Syntax,
}

const YAML_FAULTS: [(&str, YamlFault); 2] =
    [(EXCESSIVE_ALIASING, YamlFault::Aliases), ("json: cannot unmarshal", YamlFault::Shape)];

/// What is wrong with the chart as a whole, or with how it is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChartFault {
    DependenciesNotFetched,
    DependencyNotFound,
    DependencyRange,
    StaleLock,
    SubchartValues,
    NoChartFile,
    Metadata,
    Library,
    KubeVersion,
    ReleaseName,
    Parameter,
    NotInRepository,
    Download,
}

const CHART_FAULTS: [(&str, ChartFault); 21] = [
    ("missing in charts/ directory", ChartFault::DependenciesNotFetched),
    ("failed parsing --set", ChartFault::Parameter),
    ("type mismatch on ", ChartFault::SubchartValues),
    ("is out of sync with the dependencies file", ChartFault::StaleLock),
    ("invalid version/constraint format", ChartFault::DependencyRange),
    ("can't get a valid version", ChartFault::DependencyNotFound),
    ("could not locate a version matching", ChartFault::DependencyNotFound),
    ("Error: directory ", ChartFault::DependencyNotFound),
    ("chart not found in repo", ChartFault::DependencyNotFound),
    ("unable to detect chart", ChartFault::NoChartFile),
    ("Chart.yaml file is missing", ChartFault::NoChartFile),
    ("validation: ", ChartFault::Metadata),
    ("library charts are not installable", ChartFault::Library),
    ("chart requires kubeVersion", ChartFault::KubeVersion),
    ("invalid kube version", ChartFault::KubeVersion),
    ("invalid release name", ChartFault::ReleaseName),
    ("no chart name found", ChartFault::NotInRepository),
    ("no chart version found", ChartFault::NotInRepository),
    ("improper constraint", ChartFault::NotInRepository),
    ("could not download", ChartFault::Download),
    ("failed to fetch", ChartFault::Download),
];

/// The cause, if it is one that can be told without the chart's files.
pub(super) fn of_chart(printed: &str) -> Cause {
    let is_about_registry = ["/v2/", "FetchReference"].iter().any(|sign| printed.contains(sign));
    let registry = registry_failure(printed).filter(|_| is_about_registry).map(Cause::Registry);
    registry
        .or_else(|| recognise(printed, &CHART_FAULTS).map(Cause::Chart))
        .unwrap_or(Cause::Unrecognised)
}

/// Where and why a run on `chart` failed. `inputs` are the files that it was given.
pub(super) fn diagnose(printed: &str, chart: &Contents<'_>, inputs: &[Input]) -> (Place, Cause) {
    // Warnings come before the error, and quote values too.
    let start = printed.find("\nError: ").filter(|_| !printed.starts_with("Error: "));
    let printed = printed.split_at(start.map_or(0, |at| at + 1)).1;
    let error = printed.strip_prefix("Error: ").unwrap_or(printed);
    let place_of = |file: Option<&ChartFile>, line| match file {
        Some(file) => Place::of(&file.path).on_line(line, &file.text),
        None => Place::of(chart.dir),
    };
    let yaml_fault = recognise(error, &YAML_FAULTS).unwrap_or(YamlFault::Syntax);

    if let Some(fault) = template_fault(error) {
        let (file, line) = position(error, chart).unzip();
        let source = file.as_ref().zip(line).map(|(file, line)| values_on(&file.text, line));
        (place_of(file.as_ref(), line), Cause::Template(fault, source.unwrap_or_default()))
    } else if error.starts_with("YAML parse error on ") {
        let file = between(error, " on ", ": ").and_then(|name| chart.find(name));
        let line = yaml_line(error).and_then(|line| line.try_into().ok());
        (place_of(file.as_ref(), None), Cause::Output(yaml_fault, line))
    } else if error.starts_with("values don't meet the specifications") {
        let schemas = chart.read(&|path| path.ends_with(SCHEMA_FILE));
        let name = between(error, "\n", ":\n").unwrap_or_default();
        let of_subchart = |file: &&ChartFile| file.path.ends_with(format!("{name}/{SCHEMA_FILE}"));
        let own = || schemas.iter().find(|file| file.path == chart.dir.join(SCHEMA_FILE));
        let file = schemas.iter().find(of_subchart).or_else(own);
        (place_of(file, None), Cause::Schema(Violations::read(error, &schemas)))
    } else if let Some(input) =
        inputs.iter().find(|input| error.starts_with(&format!("failed to parse {}", input.copy)))
    {
        let text = String::from_utf8_lossy(&input.content);
        (Place::of(&input.original).on_line(yaml_line(error), &text), Cause::Yaml(yaml_fault))
    } else if let Some(name) = between(error, "cannot load ", ": ") {
        let subchart = error.rsplit_once("error unpacking subchart ");
        let subchart = subchart.and_then(|(_, rest)| rest.split_once(" in "));
        let within = subchart.map(|(subchart, _)| format!("charts/{subchart}/"));
        let file = chart.find(&format!("/{}{name}", within.unwrap_or_default()));
        (place_of(file.as_ref(), yaml_line(error)), Cause::Yaml(yaml_fault))
    } else {
        let cause = of_chart(printed);
        let file = match cause {
            Cause::Chart(fault) => fault.file().and_then(|name| chart.find(&format!("/{name}"))),
            _ => None,
        };
        (place_of(file.as_ref(), None), cause)
    }
}

fn template_fault(error: &str) -> Option<TemplateFault> {
    // What follows this is the chart's own message, which could look like any other.
    if error.starts_with("execution error ") {
        return Some(TemplateFault::Refusal);
    }
    let otherwise = if error.starts_with("parse error ") {
        TemplateFault::Syntax
    } else if error.starts_with("template: ") || error.contains("\n  executing \"") {
        TemplateFault::Other
    } else {
        return None;
    };
    Some(recognise(error, &TEMPLATE_FAULTS).unwrap_or(otherwise))
}

/// The innermost `template:line` that is in a file of the chart.
fn position(error: &str, chart: &Contents<'_>) -> Option<(ChartFile, usize)> {
    let positions = error.rsplit([' ', '\n', '(', ')']).filter_map(|word| {
        let mut parts = word.split(':');
        Some((
            parts.next().filter(|name| name.contains("/templates/"))?,
            parts.next()?.parse().ok()?,
        ))
    });
    positions.take(MAX_POSITIONS).find_map(|(name, line)| Some((chart.find(name)?, line)))
}

/// The paths, such as `.Values.db.host`, that a template has on a line.
fn values_on(template: &str, line: usize) -> Vec<String> {
    let text = line.checked_sub(1).and_then(|index| template.lines().nth(index));
    let words = text.unwrap_or_default().split(|c: char| !c.is_alphanumeric() && !"._".contains(c));
    let mut paths: Vec<_> = words.filter(|word| word.starts_with(".Values.")).collect();
    paths.sort_unstable();
    paths.dedup();
    paths.into_iter().take(MAX_VALUES_NAMED).map(Into::into).collect()
}

impl TemplateFault {
    fn words(self) -> &'static str {
        match self {
            Self::Refusal => "the chart refuses its values, with required or fail",
            Self::Syntax => "the template's syntax is wrong",
            Self::UnknownFunction => "the template calls a function that does not exist",
            Self::UnknownTemplate => "the template includes one that is not defined",
            Self::Unset => "the template looks into a value that is not set",
            Self::WrongType => "the template meets a value of the wrong type",
            Self::Other => "a call in the template failed",
        }
    }
}

impl YamlFault {
    fn words(self) -> &'static str {
        match self {
            Self::Aliases => TOO_MANY_ALIASES,
            Self::Shape => "it is not a map, or a field has the wrong type",
            Self::Syntax => "it is not valid YAML",
        }
    }
}

impl ChartFault {
    /// The chart's file that is to blame.
    fn file(self) -> Option<&'static str> {
        match self {
            Self::StaleLock => Some("Chart.lock"),
            Self::SubchartValues | Self::NoChartFile | Self::ReleaseName | Self::Parameter => None,
            _ => Some("Chart.yaml"),
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::DependenciesNotFetched => "a dependency is missing from charts/",
            Self::DependencyNotFound => "a dependency does not exist there, or not at that version",
            Self::DependencyRange => "a dependency's version is neither a version nor a range",
            Self::StaleLock => "the lock is out of date; commit what helm dependency update writes",
            Self::SubchartValues => "the values of a subchart are not a map",
            Self::NoChartFile => "there is no Chart.yaml",
            Self::Metadata => "a chart's apiVersion, name, version or other field is not valid",
            Self::Library => "a library chart cannot be deployed",
            Self::KubeVersion => "kubeVersion is malformed, or excludes this cluster's version",
            Self::ReleaseName => {
                "the release's name is not valid; \
                 set helm.releaseName to at most 53 lowercase letters, digits and hyphens"
            }
            Self::Parameter => "one of helm.parameters has a malformed name or list",
            Self::NotInRepository => "the repository has no such chart, or not at that version",
            Self::Download => "a chart that its repository lists cannot be downloaded",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Template(fault, values) if values.is_empty() => f.write_str(fault.words()),
            Self::Template(fault, values) => {
                write!(f, "{} (the line reads {})", fault.words(), values.join(", "))
            }
            Self::Output(fault, None) => write!(f, "in what it renders, {}", fault.words()),
            Self::Output(fault, Some(line)) => {
                write!(f, "at line {line} of what it renders, {}", fault.words())
            }
            Self::Yaml(fault) => f.write_str(fault.words()),
            Self::Schema(violations) => violations.fmt(f),
            Self::Chart(fault) => f.write_str(fault.words()),
            Self::Registry(why) => write!(f, "an OCI registry has failed: {why}"),
            Self::Unrecognised => write!(f, "helm {UNRECOGNISED}"),
        }
    }
}
