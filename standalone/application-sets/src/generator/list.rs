//! The `list` generator.

use serde::Deserialize;
use serde_json::{Map, Value};
use towline_schema::yaml;

use crate::{
    budget::Budget,
    params::{self, Params},
    spec::read,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Settings {
    elements: Option<Vec<Map<String, Value>>>,
    elements_yaml: Option<String>,
}

pub(super) fn rows(
    settings: &Settings,
    is_nested: bool,
    budget: &Budget,
    doubt: &mut Option<String>,
) -> Result<Vec<Params>, String> {
    let Settings { elements, elements_yaml } = settings;
    if elements.is_none() && elements_yaml.is_none() {
        *doubt = Some("a list has no elements; write `elements: []` if that is meant".into());
    }
    // What `toJson` makes of a parameter that is blank or misspelt.
    if elements_yaml.as_deref().is_some_and(|yaml| ["", "null"].contains(&yaml.trim())) {
        *doubt = Some("an elementsYaml is blank or null; make it [] if that is meant".into());
    }
    let mut more: Vec<Map<_, _>> = Vec::new();
    let in_yaml = |cause: String| format!("elementsYaml: {cause}");
    let documents = yaml::documents(elements_yaml.as_deref().unwrap_or_default().as_bytes());
    for document in documents.map_err(|cause| in_yaml(cause.to_string()))? {
        budget.spend(params::size(&document.value))?;
        more.extend(read::<Vec<_>>(&document.value).map_err(in_yaml)?);
    }
    let all = || elements.iter().flatten().chain(&more);
    // The version 1.10 has become 1.1 by now.
    if let Some((name, number)) = all().flatten().find(|(_, value)| value.is_f64() && !is_nested) {
        return Err(format!(
            "put the value of {name:?} in quotes: it reads as the number {number}"
        ));
    }
    let mut rows: Vec<_> = all().map(params::from_object).collect();
    if !is_nested {
        // A parameter that is left blank has no text to stand for.
        for row in &mut rows {
            row.retain(|_, value| *value != gotmpl::Value::Nil);
        }
    }
    Ok(rows)
}
