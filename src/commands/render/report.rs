//! What `render` found, as JSON or as YAML with the changes in comments.

use std::{collections::BTreeSet, fmt::Write};

use serde::Serialize;
use serde_json::Value;
use towline_schema::{argo, meta::ObjectKey, work::ManifestWork};

const SHOWN_VALUE_BYTES: usize = 80;

#[derive(Default, Serialize)]
pub(super) struct Report {
    /// Null without a hub, and then there are no changes either.
    hub: Option<String>,
    pub(super) applications: Vec<Value>,
    pub(super) works: Vec<ManifestWork>,
    changes: Vec<Change>,
    pub(super) warnings: BTreeSet<String>,
    pub(super) errors: Vec<String>,
    #[serde(skip)]
    rendered: BTreeSet<ObjectKey>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    action: Action,
    namespace: String,
    name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Field>,
    /// For a deletion: whether the workload goes too.
    #[serde(skip_serializing_if = "Option::is_none")]
    deletes_workload: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Add,
    Change,
    Delete,
}

/// Null stands for a field that is absent.
#[derive(Debug, PartialEq, Serialize)]
struct Field {
    path: String,
    from: Value,
    to: Value,
}

impl Report {
    pub(super) fn new(hub: Option<String>) -> Self {
        Self { hub, ..Self::default() }
    }

    pub(super) fn add(&mut self, key: ObjectKey, before: Option<&Value>, after: Option<Value>) {
        if after.is_some() && !self.rendered.insert(key.clone()) {
            self.errors.push(format!("Application {key} is produced twice; rename one"));
            return;
        }
        let (mut fields, mut deletes_workload) = (Vec::new(), None);
        let action = match (before, &after) {
            (None, _) => after.as_ref().map(|_| Action::Add),
            (Some(before), Some(after)) => {
                differences("", before, after, &mut fields);
                (!fields.is_empty()).then_some(Action::Change)
            }
            (Some(before), None) => {
                let finalizers = before["metadata"]["finalizers"].as_array().into_iter().flatten();
                deletes_workload = Some(finalizers.filter_map(Value::as_str).any(argo::cascades));
                Some(Action::Delete)
            }
        };
        if let Some(action) = action.filter(|_| self.hub.is_some()) {
            let ObjectKey { namespace, name } = key;
            self.changes.push(Change { action, namespace, name, fields, deletes_workload });
        }
        self.applications.extend(after);
    }

    pub(super) fn describe(&self, is_summary: bool) -> anyhow::Result<String> {
        let summary = self.summary()?;
        if is_summary {
            return Ok(summary);
        }
        let applications = self.applications.iter().map(serde_saphyr::to_string);
        // Through text, because a work's manifests are raw JSON, which only JSON can write.
        let works = serde_json::from_str::<Vec<Value>>(&serde_json::to_string(&self.works)?)?;
        let documents = applications.chain(works.iter().map(serde_saphyr::to_string));
        let mut text = documents.collect::<Result<Vec<_>, _>>()?.join("---\n");
        for line in summary.lines() {
            writeln!(text, "# {line}")?;
        }
        Ok(text)
    }

    fn summary(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        for warning in &self.warnings {
            writeln!(text, "Warning: {warning}")?;
        }
        for Change { action, namespace, name, fields, deletes_workload } in &self.changes {
            let (word, note) = match (action, deletes_workload) {
                (Action::Add, _) => ("add", ""),
                (Action::Change, _) => ("change", ""),
                (Action::Delete, Some(true)) => ("delete", ", and its workload"),
                (Action::Delete, _) => ("delete", ", keeping its workload"),
            };
            writeln!(text, "{word:8}{namespace}/{name}{note}")?;
            for Field { path, from, to } in fields {
                writeln!(text, "{:10}{path}: {} -> {}", "", brief(from), brief(to))?;
            }
        }
        let count = |action| self.changes.iter().filter(|change| change.action == action).count();
        let [add, change, delete] = [Action::Add, Action::Change, Action::Delete].map(count);
        let all = self.rendered.len();
        match &self.hub {
            _ if !self.errors.is_empty() => writeln!(text, "Incomplete: see the errors.")?,
            Some(hub) => writeln!(
                text,
                "Applications on {hub}: {add} to add, {change} to change, {delete} to delete, {} unchanged.",
                all - add - change
            )?,
            None => writeln!(text, "Applications: {all}. They were compared with no hub.")?,
        }
        Ok(text)
    }
}

fn differences(path: &str, from: &Value, to: &Value, found: &mut Vec<Field>) {
    let is_map = |value: &Value| value.is_object() || value.is_null();
    let keys = [from, to].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys());
    let keys: BTreeSet<_> = keys.collect();
    if is_map(from) && is_map(to) && !keys.is_empty() {
        for key in keys {
            differences(&format!("{path}.{key}"), &from[key], &to[key], found);
        }
    } else if from != to {
        let path = path.trim_start_matches('.').to_owned();
        found.push(Field { path, from: from.clone(), to: to.clone() });
    }
}

fn brief(value: &Value) -> String {
    let text = if value.is_null() { "(none)".into() } else { value.to_string() };
    towline_schema::text::clip(&text, SHOWN_VALUE_BYTES)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_named_by_its_innermost_field() {
        let from = json!({"a": {"same": 1, "edited": [1]}, "gone": {"b": 2}});
        let to = json!({"a": {"same": 1, "edited": [2]}, "automated": {}});
        let mut found = Vec::new();
        differences("", &from, &to, &mut found);
        let expected = json!([
            {"path": "a.edited", "from": [1], "to": [2]},
            {"path": "automated", "from": null, "to": {}},
            {"path": "gone.b", "from": 2, "to": null},
        ]);
        assert_eq!(json!(found), expected);
    }
}
