//! Filling parameters into a template. Each string is rendered alone, and stays a string.

mod blocks;
mod collections;
mod dates;
mod encodings;
mod go;
mod numbers;
mod sprig;
mod strings;
#[cfg(test)]
mod tests;
mod versions;
mod words;

use std::sync::Arc;

use gotmpl::MissingKey;
use serde_json::{Map, Value};

use crate::{
    budget::{Budget, STEP, check_size},
    params::Params,
};

/// The fields below which keys are data, and may hold parameters too.
const FREE_FORM: [&str; 9] = [
    "annotations",
    "commonAnnotations",
    "commonLabels",
    "elements",
    "input",
    "labels",
    "map",
    "matchLabels",
    "valuesObject",
];

#[derive(Clone, Copy)]
pub(crate) enum Dialect {
    /// `{{name}}`
    Flat,
    /// `{{.name | upper}}`
    Go(MissingKey),
}

/// Renders the strings of one generation, within its budget.
pub(crate) struct Renderer {
    go: Option<go::Templates>,
    pub(crate) budget: Budget,
}

impl Renderer {
    pub(crate) fn new(dialect: Dialect) -> Self {
        let budget = Budget::default();
        let go = match dialect {
            Dialect::Flat => None,
            Dialect::Go(missing_key) => Some(go::Templates::new(missing_key, &budget)),
        };
        Self { go, budget }
    }

    /// Whether rows keep their nesting.
    pub(crate) fn is_nested(&self) -> bool {
        self.go.is_some()
    }

    /// `template` with every string rendered. An error starts with the field's path, as `.a.b: `.
    pub(crate) fn fill(&mut self, template: &Value, row: &Arc<Params>) -> Result<Value, String> {
        self.fill_below(template, row, false)
    }

    fn fill_below(
        &mut self,
        template: &Value,
        row: &Arc<Params>,
        is_free_form: bool,
    ) -> Result<Value, String> {
        let here = |cause| format!(": {cause}");
        self.budget.spend(STEP / 4).map_err(here)?;
        match template {
            Value::String(text) => self.render(text, row).map(Value::String).map_err(here),
            Value::Array(items) => (items.iter().enumerate())
                .map(|(n, item)| {
                    self.fill_below(item, row, is_free_form)
                        .map_err(|cause| format!("[{n}]{cause}"))
                })
                .collect(),
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (key, field) in fields {
                    if key.contains("{{") && !is_free_form {
                        return Err(here(format!("a parameter cannot name a field, as in {key}")));
                    }
                    let name = self.render(key, row).map_err(here)?;
                    if filled.contains_key(&name) {
                        return Err(here(format!("two keys both become {name:?}")));
                    }
                    let is_free_form = is_free_form || FREE_FORM.contains(&key.as_str());
                    let field = self.fill_below(field, row, is_free_form);
                    filled.insert(name, field.map_err(|cause| format!(".{key}{cause}"))?);
                }
                Ok(Value::Object(filled))
            }
            other => Ok(other.clone()),
        }
    }

    /// Finds the faults that need no row to show.
    pub(crate) fn check(&self, template: &Value) -> Result<(), String> {
        match template {
            Value::String(text) if self.go.is_some() => go::parse(text).map(drop),
            Value::Array(items) => items.iter().try_for_each(|item| self.check(item)),
            Value::Object(fields) => fields.values().try_for_each(|field| self.check(field)),
            _ => Ok(()),
        }
    }

    pub(crate) fn render(&mut self, template: &str, row: &Arc<Params>) -> Result<String, String> {
        let rendered = match &mut self.go {
            _ if !template.contains("{{") => template.to_owned(),
            Some(go) => go.render(template, row)?,
            None => substitute(template, row)?,
        };
        self.budget.spend(rendered.len())?;
        Ok(rendered)
    }
}

/// As in Argo CD, a name that is no parameter stays as written: it may be meant for Helm.
fn substitute(template: &str, row: &Params) -> Result<String, String> {
    let (mut rendered, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once("{{")
        && let Some((name, after)) = after.split_once("}}")
    {
        rendered.push_str(before);
        let known = Some(name.trim()).filter(|name| !name.is_empty()).and_then(|it| row.get(it));
        match known.and_then(gotmpl::Value::as_str) {
            Some(value) => rendered.push_str(value),
            None => rendered.extend(["{{", name, "}}"]),
        }
        check_size(rendered.len())?;
        rest = after;
    }
    Ok(rendered + rest)
}

/// Whether any string or key in it may hold a parameter.
pub(crate) fn is_templated(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("{{"),
        Value::Array(items) => items.iter().any(is_templated),
        Value::Object(fields) => fields.iter().any(|(k, v)| k.contains("{{") || is_templated(v)),
        _ => false,
    }
}
