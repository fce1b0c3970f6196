//! Sets and inputs for unit tests, written as YAML.

use std::sync::Arc;

use serde_json::{Value, json};
use towline_schema::{argo::ApplicationSet, yaml};

use crate::{
    Problem, Site,
    generate::{Generated, attempt},
    inputs::{Inputs, Need, Stop},
    spec::Spec,
};

pub(crate) fn parse(text: &str) -> Value {
    yaml::documents(text.as_bytes()).unwrap().pop().map_or(json!({}), |document| document.value)
}

/// The set `team/web`: a plain one, with `changes` merged into its spec.
pub(crate) fn set(changes: &str) -> ApplicationSet {
    let mut spec = parse(
        "generators: [{list: {elements: [{name: a}]}}]\n\
         template: {metadata: {name: '{{name}}'}, spec: {project: default, destination: {}}}",
    );
    merge(&mut spec, parse(changes));
    let metadata = json!({"namespace": "team", "name": "web", "uid": "set-1"});
    serde_json::from_str(&json!({"metadata": metadata, "spec": spec}).to_string()).unwrap()
}

pub(crate) fn merge(base: &mut Value, changes: Value) {
    match (base, changes) {
        (Value::Object(base), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    base.remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), change);
                }
            }
        }
        (base, change) => *base = change,
    }
}

/// Generates a set in a namespace that holds `objects`.
pub(crate) fn generated(set: &ApplicationSet, objects: &[Value]) -> Result<Generated, Problem> {
    let spec = Spec::of(set, Site::Hub)?;
    with_inputs(objects, |inputs| attempt(&spec, inputs))
}

pub(crate) fn with_inputs<T>(
    objects: &[Value],
    step: impl Fn(&Inputs) -> Result<T, Stop>,
) -> Result<T, Problem> {
    let mut inputs = Inputs::default();
    loop {
        match step(&inputs) {
            Ok(result) => return Ok(result),
            Err(Stop::Problem(problem)) => return Err(problem),
            Err(Stop::Needs(mut needs)) => {
                let Need::Objects(collection) = needs.remove(0) else {
                    panic!("repositories and services are tested end to end");
                };
                let all =
                    objects.iter().map(|object| serde_json::from_value(object.clone()).unwrap());
                let meant =
                    all.filter(|object| collection.includes(object)).map(Arc::new).collect();
                inputs.objects.insert(collection, Ok(meant));
            }
        }
    }
}
