//! Generators as a set writes them, with what they all share: `values`, `selector` and `template`.

mod clusters;
mod evaluation;
mod git;
mod list;
mod merge;
mod services;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use evaluation::Evaluation;
pub(crate) use git::Tree;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Problem,
    params::Params,
    spec::{Text, read},
    template::is_templated,
};

/// A matrix or merge may hold another, which may not.
const MAX_NESTING: usize = 2;

pub(crate) type Rows = Vec<Arc<Params>>;

pub(crate) struct Generator {
    /// Its path in the set.
    pub(crate) place: String,
    /// Its own template, which goes over the set's.
    pub(crate) template: Option<Value>,
    kind: Kind,
    values: BTreeMap<String, Text>,
    /// Whether its rows become one, as the list `clusters`.
    is_flat_list: bool,
    selector: Option<Value>,
}

enum Kind {
    /// The settings are read late: in a matrix, they may hold the first generator's parameters.
    Single(Single, Value),
    Matrix(Box<[Generator; 2]>),
    Merge {
        keys: Vec<String>,
        base: Box<Generator>,
        overrides: Vec<Generator>,
    },
}

#[derive(Clone, Copy)]
enum Single {
    List,
    Clusters,
    Decisions,
    Git,
    ScmProvider,
    PullRequest,
    Plugin,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Matrix {
    generators: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Merge {
    generators: Vec<Value>,
    merge_keys: Vec<String>,
}

impl Generator {
    /// The generators of one entry in a list of them. Argo CD runs each, under the same selector.
    pub(crate) fn parse_entry(
        place: &str,
        written: &Value,
        depth: usize,
    ) -> Result<Vec<Self>, Problem> {
        let mut fields = written.as_object().cloned().unwrap_or_default();
        let selector = fields.remove("selector");
        if fields.is_empty() || !fields.values().all(Value::is_object) {
            let names: Vec<_> = fields.keys().cloned().collect();
            let found = if names.is_empty() { "nothing".into() } else { names.join(" and ") };
            let cause = format!(
                "expected one generator with its settings, such as `clusters: {{}}`, and found \
                 {found}; check the indentation"
            );
            return Err(Problem::generating(cause).at(place));
        }
        let parse = |(name, settings): (String, _)| {
            Self::parse(place, &name, settings, selector.clone(), depth)
        };
        fields.into_iter().map(parse).collect()
    }

    fn parse(
        entry: &str,
        name: &str,
        mut settings: Value,
        selector: Option<Value>,
        depth: usize,
    ) -> Result<Self, Problem> {
        let refuse = |cause: String| Problem::generating(cause).at(entry);
        let place = format!("{entry}.{name}");
        let mut take = |field: &str| settings.as_object_mut()?.remove(field);
        let (template, values) = (take("template"), take("values").as_ref().map(read).transpose());
        let values = values.map_err(|cause| refuse(format!("values: {cause}")))?;
        let is_flat_list = settings["flatList"] == true;
        let children = |written: &[Value]| {
            let child = |(n, written)| {
                let entry = format!("{place}.generators[{n}]");
                let only = <[Self; 1]>::try_from(Self::parse_entry(&entry, written, depth + 1)?);
                let cause = "it has several generators; start each with a dash of its own";
                only.map(|[only]| only).map_err(|_| Problem::generating(cause).at(&entry))
            };
            written.iter().enumerate().map(child).collect::<Result<Vec<_>, _>>()
        };
        let kind = match name {
            "list" => Kind::Single(Single::List, settings),
            "clusters" => Kind::Single(Single::Clusters, settings),
            "clusterDecisionResource" => Kind::Single(Single::Decisions, settings),
            "git" => Kind::Single(Single::Git, settings),
            "scmProvider" => Kind::Single(Single::ScmProvider, settings),
            "pullRequest" => Kind::Single(Single::PullRequest, settings),
            "plugin" => Kind::Single(Single::Plugin, settings),
            "matrix" | "merge" if depth >= MAX_NESTING => {
                return Err(refuse("matrices and merges nest only two deep".into()));
            }
            "matrix" => {
                let Matrix { generators } = read(&settings).map_err(refuse)?;
                Kind::Matrix(children(&generators)?.try_into().map_err(|_| {
                    refuse(format!("a matrix takes two generators, not {}", generators.len()))
                })?)
            }
            "merge" => {
                let Merge { generators, merge_keys: keys } = read(&settings).map_err(refuse)?;
                if generators.len() < 2 || keys.is_empty() {
                    return Err(refuse(
                        "a merge takes mergeKeys, and two generators or more".into(),
                    ));
                }
                let mut overrides = children(&generators)?;
                Kind::Merge { keys, base: Box::new(overrides.remove(0)), overrides }
            }
            other => {
                return Err(refuse(format!(
                    "the generator {other:?} is not supported; use list, clusters, \
                     clusterDecisionResource, git, scmProvider, pullRequest, plugin, matrix or merge"
                )));
            }
        };
        let values = values.unwrap_or_default();
        Ok(Self { place, template, kind, values, is_flat_list, selector })
    }

    /// Whether the parameters before it in a matrix can change how many rows it has.
    fn count_varies(&self) -> bool {
        let values_vary = self.values.values().any(|value| value.0.contains("{{"));
        self.selector.as_ref().is_some_and(|selector| values_vary || is_templated(selector))
            || match &self.kind {
                Kind::Single(_, settings) => is_templated(settings),
                _ if self.selector.is_some() => true,
                Kind::Matrix(children) => children.iter().any(Self::count_varies),
                Kind::Merge { base, .. } => base.count_varies(),
            }
    }
}
