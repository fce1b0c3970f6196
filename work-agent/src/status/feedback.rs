//! Values read from an object by JSONPath. Types and error texts are those of OCM's
//! `pkg/work/spoke/statusfeedback`.

use serde_json::Value;
use towline_apply::secret;
use towline_expr::JsonPath;
use towline_schema::{
    details::{Details, Symptom, clip},
    work::{FeedbackPath, FeedbackRule, FeedbackType, FeedbackValue, FieldValue},
};

use crate::go;

const MAX_STRING_BYTES: usize = 64 * 1024;

/// The values that one manifest should report.
pub(crate) struct Request {
    pub(crate) rules: Vec<FeedbackRule>,
    pub(crate) max_json_raw: Option<usize>,
    /// Whether the work also asks for the details of Applications.
    pub(crate) details: bool,
    /// What to add to those.
    pub(crate) symptoms: Vec<Symptom>,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Feedback {
    pub(crate) values: Vec<FeedbackValue>,
    pub(crate) errors: Vec<String>,
}

impl Request {
    /// `None` if nothing is asked for.
    pub(crate) fn read(&self, object: &Value) -> Option<Feedback> {
        self.rules.first()?;
        let mut feedback = Feedback::default();
        let redacted = secret::redacted(object);
        for rule in &self.rules {
            let paths = paths_of(rule, object).map_err(|error| feedback.errors.push(error));
            for path in paths.unwrap_or_default() {
                let value = self.value(&path, object);
                if redacted.as_ref().is_some_and(|redacted| self.value(&path, redacted) != value) {
                    feedback.errors.push(format!(
                        "the value for {} depends on a Secret's data, which is never reported",
                        path.name
                    ));
                    continue;
                }
                match value {
                    Ok(value) => feedback.add(
                        value.map(|field_value| FeedbackValue { name: path.name, field_value }),
                    ),
                    Err(error) => feedback.errors.push(error),
                }
            }
        }
        if self.details
            && object["kind"] == "Application"
            && object["apiVersion"] == "argoproj.io/v1alpha1"
        {
            let mut details = Details::of(object);
            details.symptoms.clone_from(&self.symptoms);
            feedback.add(details.to_feedback());
        }
        Some(feedback)
    }

    fn value(&self, path: &FeedbackPath, object: &Value) -> Result<Option<FieldValue>, String> {
        let FeedbackPath { name, version, path } = path;
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        if !version.is_empty() && api_version.rsplit('/').next() != Some(version) {
            return Err(format!(
                "version set in the path {name} is not matched for the related resource"
            ));
        }
        let parsed = JsonPath::parse(path).map_err(|cause| {
            format!("failed to parse json path {} of {name} with error: {cause}", clip(path))
        })?;
        let found = parsed
            .find(object)
            .map_err(|cause| format!("failed to find value for {name} with error: {cause}"))?;
        match found.as_slice() {
            [_, _, ..] if self.max_json_raw.is_some() => {
                self.raw(name, &found.into_iter().cloned().collect()).map(Some)
            }
            [] | [Value::Null, ..] => Ok(None),
            [Value::Bool(flag), ..] => Ok(Some(FieldValue::Boolean(*flag))),
            [Value::String(text), ..] if text.len() > MAX_STRING_BYTES => Err(format!(
                "the string for name {name} has {} bytes, and the limit is {MAX_STRING_BYTES}",
                text.len()
            )),
            [Value::String(text), ..] => Ok(Some(FieldValue::String(text.clone()))),
            [Value::Number(number), ..] if number.is_i64() => {
                Ok(number.as_i64().map(FieldValue::Integer))
            }
            [other, ..] => self.raw(name, other).map(Some),
        }
    }

    fn raw(&self, name: &str, value: &Value) -> Result<FieldValue, String> {
        let Some(limit) = self.max_json_raw.map(|limit| limit.min(FieldValue::MAX_JSON_RAW)) else {
            let type_ = match value {
                Value::Object(_) => "map",
                Value::Array(_) => "slice",
                _ => "float64",
            };
            return Err(format!(
                "the type {type_} of the value for {name} is not found; \
                 select a single value, or turn on the agent's feature gate RawFeedbackJsonString"
            ));
        };
        let json = go::json(value);
        if json.len() > limit {
            return Err(format!(
                "the length of returned json raw string for name {name} is larger than the maximum length {limit}"
            ));
        }
        Ok(FieldValue::JsonRaw(json))
    }
}

impl Feedback {
    /// The first value of a name stands, since a status that repeats one is refused whole.
    fn add(&mut self, values: impl IntoIterator<Item = FeedbackValue>) {
        for value in values {
            if self.values.iter().all(|earlier| earlier.name != value.name) {
                self.values.push(value);
            }
        }
    }
}

fn paths_of(rule: &FeedbackRule, object: &Value) -> Result<Vec<FeedbackPath>, String> {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
    let well_known: &[(&str, &str)] = match (rule.type_, api_version, kind) {
        (FeedbackType::JsonPaths, ..) => return Ok(rule.json_paths.clone()),
        (FeedbackType::WellKnownStatus, "apps/v1", "Deployment") => &[
            ("ReadyReplicas", ".status.readyReplicas"),
            ("Replicas", ".status.replicas"),
            ("AvailableReplicas", ".status.availableReplicas"),
        ],
        (FeedbackType::WellKnownStatus, "apps/v1", "DaemonSet") => &[
            ("NumberReady", ".status.numberReady"),
            ("DesiredNumberScheduled", ".status.desiredNumberScheduled"),
            ("NumberAvailable", ".status.numberAvailable"),
        ],
        (FeedbackType::WellKnownStatus, "batch/v1", "Job") => &[
            ("JobComplete", r#".status.conditions[?(@.type=="Complete")].status"#),
            ("JobSucceeded", ".status.succeeded"),
        ],
        (FeedbackType::WellKnownStatus, "v1", "Pod") => &[
            ("PodReady", r#".status.conditions[?(@.type=="Ready")].status"#),
            ("PodPhase", ".status.phase"),
        ],
        (FeedbackType::WellKnownStatus, ..) => {
            let core = if api_version.contains('/') { "" } else { "/" };
            return Err(format!(
                "cannot find the wellknown statuses for resource with gvk {core}{api_version}, Kind={kind}"
            ));
        }
        _ => return Err("the type of a feedback rule is unknown to this agent; upgrade it".into()),
    };
    let path = |&(name, path): &(&str, &str)| FeedbackPath {
        name: name.into(),
        version: String::new(),
        path: path.into(),
    };
    Ok(well_known.iter().map(path).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        FieldValue::{Boolean, Integer, JsonRaw},
        *,
    };

    fn read(
        path: &str,
        max_json_raw: Option<usize>,
        object: &Value,
    ) -> Result<Option<FieldValue>, String> {
        let rules = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "x", "path": path}]}]);
        let request = Request {
            rules: serde_json::from_value(rules).unwrap(),
            max_json_raw,
            details: false,
            symptoms: Vec::new(),
        };
        let Feedback { mut values, mut errors } = request.read(object).unwrap();
        errors.pop().map_or_else(|| Ok(values.pop().map(|value| value.field_value)), Err)
    }

    #[test]
    fn values_are_typed_as_in_ocm() {
        let object = json!({"n": 3, "on": true, "none": null, "f": 0.5, "list": [1, 2], "map": {"b": "<", "a": null}});
        let cases = [
            (".n", None, Ok(Some(Integer(3)))),
            (".on", None, Ok(Some(Boolean(true)))),
            (".none", None, Ok(None)),
            (".missing.deeper", None, Ok(None)),
            (".list[*]", None, Ok(Some(Integer(1)))),
            (".list[*]", Some(99), Ok(Some(JsonRaw("[1,2]".into())))),
            (".map", Some(99), Ok(Some(JsonRaw(r#"{"a":null,"b":"\u003c"}"#.into())))),
            (".f", Some(99), Ok(Some(JsonRaw("0.5".into())))),
            (".map", None, Err("the type map of the value for x")),
            (".map", Some(5), Err("name x is larger than the maximum length 5")),
            (".list[7]", None, Err("failed to find value for x")),
            (".list[", None, Err("failed to parse json path")),
        ];
        for (path, limit, expected) in cases {
            match (read(path, limit, &object), expected) {
                (Err(error), Err(words)) => assert!(error.contains(words), "{path}: {error}"),
                (found, expected) => assert_eq!(found, expected.map_err(String::from), "{path}"),
            }
        }
    }

    #[test]
    fn a_secret_reports_all_but_its_data() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "data": {"pin": "MTIz"}});
        assert_eq!(read(".type", None, &secret), Ok(Some(FieldValue::String("Opaque".into()))));
        for path in [".data.pin", "..pin", ".*"] {
            assert!(
                read(path, Some(999), &secret).is_err_and(|why| why.contains("never reported")),
                "{path}"
            );
        }
    }
}
