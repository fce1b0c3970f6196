//! Drawing manifests, their next versions and edits by hand from a seed.

use std::{collections::BTreeMap, fs, sync::LazyLock};

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use towline_sandbox::Kind;
use towline_schema::yaml;

/// The chance that a commit draws a choice again.
const REDRAW: f32 = 0.4;

static SUBJECTS: LazyLock<Vec<Subject>> = LazyLock::new(|| {
    let file = fs::read("tests/e2e/git_sync/kubectl_apply/subjects.yaml").unwrap();
    serde_json::from_value(yaml::documents(&file).unwrap().remove(0).value).unwrap()
});

#[derive(Deserialize)]
struct Subject {
    manifest: Value,
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Edit {
    Sets(Map<String, Value>),
    Adds(Map<String, Value>),
    Removes(String),
}

/// The life of one object.
pub(super) struct Case {
    pub(super) name: String,
    pub(super) manifest: Value,
    /// Each manifest and edit so far.
    pub(super) story: Vec<Value>,
    subject: &'static Subject,
    dice: Rng,
    /// The alternative that was picked at each place in the subject.
    choices: BTreeMap<String, usize>,
}

impl Case {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            name: format!("seed-{seed}"),
            manifest: Value::Null,
            story: Vec::new(),
            subject: &SUBJECTS[usize::try_from(seed).unwrap() % SUBJECTS.len()],
            dice: Rng::with_seed(seed),
            choices: BTreeMap::new(),
        }
    }

    pub(super) fn kind(&self) -> Kind {
        let text = |field| self.subject.manifest[field].as_str().unwrap();
        Kind::new(text("apiVersion"), text("kind"))
    }

    pub(super) fn next_manifest(&mut self) {
        self.choices.retain(|_, _| self.dice.f32() >= REDRAW);
        self.manifest = self.draw("", &self.subject.manifest).unwrap();
        self.manifest["metadata"]["name"] = self.name.as_str().into();
        self.story.push(self.manifest.clone());
    }

    /// A JSON patch, which need not fit the object.
    pub(super) fn next_edit(&mut self) -> Value {
        let in_git = |path: &String| self.manifest.pointer(path).is_some_and(|it| !it.is_null());
        let step =
            |op, (path, value): (&String, &Value)| json!({"op": op, "path": path, "value": value});
        let steps = self.subject.edits.iter().flat_map(|edit| match edit {
            Edit::Sets(fields) => {
                let known = fields.iter().filter(|(path, _)| in_git(path));
                known.map(|field| step("replace", field)).collect()
            }
            Edit::Adds(fields) => fields.iter().map(|field| step("add", field)).collect(),
            Edit::Removes(path) => vec![json!({"op": "remove", "path": path})],
        });
        let patch = json!([self.dice.choice(steps.collect::<Vec<_>>())]);
        self.story.push(patch.clone());
        patch
    }

    fn draw(&mut self, place: &str, pattern: &Value) -> Option<Value> {
        if let Value::Array(alternatives) = &pattern["one of"] {
            let entry = self.choices.entry(place.into());
            let choice = *entry.or_insert_with(|| self.dice.usize(..alternatives.len()));
            return self.draw(&format!("{place}|{choice}"), &alternatives[choice]);
        }
        let mut part = |step: &str, part: &Value| self.draw(&format!("{place}/{step}"), part);
        Some(match pattern {
            Value::Object(fields) => {
                fields.iter().filter_map(|(name, field)| Some((name, part(name, field)?))).collect()
            }
            Value::Array(items) => {
                let items = items.iter().enumerate();
                items.filter_map(|(index, item)| part(&index.to_string(), item)).collect()
            }
            _ if pattern == "absent" => return None,
            _ => pattern.clone(),
        })
    }
}

/// The kind of the one subject that Kubernetes does not bring.
pub(super) fn widget_definition() -> Value {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let route = json!({"type": "object", "required": ["name"], "properties": {"name": text, "weight": number}});
    let spec = json!({"type": "object", "properties": {
        "size": number,
        "mode": {"type": "string", "default": "fast"},
        "tls": {"type": "object", "properties": {"issuer": text}},
        "routes": {
            "type": "array", "items": route,
            "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
        },
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.differential.example.com"},
        "spec": {
            "group": "differential.example.com",
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
