//! What towline's agent feeds back about an Application beyond a work's own rules.
//!
//! A work asks for it by an annotation, which OCM's agent ignores. Every value is bounded, since
//! it is stored in the work, and absent when there is nothing to say.

mod compared;
mod held_prune;
mod symptom;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use compared::{ComparedTo, SpecFingerprint};
pub use held_prune::HeldPrune;
use jiff::Timestamp;
use serde_json::Value;
pub use symptom::Symptom;

use crate::{
    argo::{HEALTHY, RUNNING},
    report::{Problem, ResourceRef},
    sync::{CONFIRMATION_REQUIRED, PRUNE_HELD, annotation},
    work::{FeedbackValue, FieldValue, ManifestStatus},
};

/// The annotation by which a work asks.
pub const ANNOTATION: &str = "towline.dev/feedback";
/// Its value, for the details of Applications.
pub const APPLICATION: &str = "application";

const AWAITS_COMPARISON: &str = "awaitsComparison";
const COMPARED_TO: &str = "comparedTo";
const CONDITIONS: &str = "conditions";
const DIAGNOSIS: &str = "diagnosis";
const FINISHED_AT: &str = "operationStateFinishedAt";
const HELD_PRUNE: &str = "heldPrune";
const RESOURCES: &str = "resources";
const RESOURCES_OMITTED: &str = "resourcesOmitted";
const REVISIONS: &str = "syncRevisions";
const SPEC: &str = "specFingerprint";
const SYMPTOMS: &str = "symptoms";
const SYNC_MESSAGE: &str = "operationStateMessage";
const UNCONFIRMED: &str = "unconfirmed";

const MAX_PROBLEMS: usize = 5;
const MAX_TEXT_BYTES: usize = 1000;
const MAX_RESOURCES_BYTES: usize = 8 * 1024;
/// Upstream's reports leave these out.
const UNLISTED_KINDS: [&str; 6] =
    ["Application", "ApplicationSet", "Cluster", "EndpointSlice", "Pod", "ReplicaSet"];

/// What a spoke's Application says of itself, beyond its sync and health.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Details {
    /// The spec that it has.
    pub spec: Option<SpecFingerprint>,
    /// The spec that its status is about.
    pub compared_to: Option<ComparedTo>,
    /// Its errors, then its warnings.
    pub problems: Vec<Problem>,
    /// Why its last sync failed, or why it is not healthy.
    pub diagnosis: Option<String>,
    /// What is wrong with its Pods, the worst first. The Application itself does not say.
    pub symptoms: Vec<Symptom>,
    /// What its running sync waits for.
    pub sync_message: Option<String>,
    /// The objects that it deploys.
    pub resources: Resources,
    /// With several sources, their revisions, joined by commas.
    pub revisions: Option<String>,
    /// The automated prune that waits for a person.
    pub held_prune: Option<HeldPrune>,
    /// The objects that are pruned or deleted only once a person confirms that.
    pub unconfirmed: Option<HeldPrune>,
    /// When its last sync ended.
    pub finished_at: Option<Timestamp>,
    /// Whether its sync and health are still from before that. The time of the last comparison is
    /// not sent, as it moves every few minutes.
    pub awaits_comparison: bool,
}

impl Details {
    /// Reads a whole Application. What is missing or malformed is left out.
    pub fn of(application: &Value) -> Self {
        let status = &application["status"];
        let revisions: Vec<_> = list(&status["sync"]["revisions"]).map(text).collect();
        let time = |field: &Value| text(field).parse::<Timestamp>().ok();
        let finished_at = time(&status["operationState"]["finishedAt"]);
        Self {
            finished_at,
            awaits_comparison: time(&status["reconciledAt"]) < finished_at,
            spec: application.get("spec").filter(|spec| spec.is_object()).map(SpecFingerprint::of),
            compared_to: ComparedTo::from_status(&status["sync"]["comparedTo"]),
            problems: problems(status),
            diagnosis: diagnosis(status).map(|why| quote(&why)),
            symptoms: Vec::new(),
            sync_message: Some(text(&status["operationState"]["message"]))
                .filter(|said| !said.is_empty() && status["operationState"]["phase"] == RUNNING)
                .map(quote),
            resources: Resources::of(status),
            revisions: (!revisions.is_empty()).then(|| clip(&revisions.join(","))),
            held_prune: HeldPrune::of(application, PRUNE_HELD, annotation::HELD_PRUNE),
            unconfirmed: HeldPrune::of(
                application,
                CONFIRMATION_REQUIRED,
                annotation::CONFIRMATION_ASKED,
            ),
        }
    }

    /// The values to add to the Application's feedback.
    pub fn to_feedback(&self) -> Vec<FeedbackValue> {
        let Resources { listed, omitted } = &self.resources;
        let problems = Some(&self.problems).filter(|problems| !problems.is_empty());
        let symptoms = Some(&self.symptoms).filter(|symptoms| !symptoms.is_empty());
        let as_json = |held: &HeldPrune| serde_json::to_string(held).ok();
        // Text, even where it holds JSON: the CRD allows a `JsonRaw` only 1,024 characters.
        let values = [
            (AWAITS_COMPARISON, self.awaits_comparison.then(|| "true".into())),
            (COMPARED_TO, self.compared_to.map(|compared| compared.to_string())),
            (CONDITIONS, problems.and_then(|problems| serde_json::to_string(problems).ok())),
            (DIAGNOSIS, self.diagnosis.clone()),
            (FINISHED_AT, self.finished_at.map(|time| time.to_string())),
            (HELD_PRUNE, self.held_prune.as_ref().and_then(as_json)),
            (RESOURCES, listed.as_deref().map(str::to_owned)),
            (RESOURCES_OMITTED, (*omitted > 0).then(|| omitted.to_string())),
            (REVISIONS, self.revisions.clone()),
            (SPEC, self.spec.map(|spec| spec.to_string())),
            (SYMPTOMS, symptoms.and_then(|symptoms| serde_json::to_string(symptoms).ok())),
            (SYNC_MESSAGE, self.sync_message.clone()),
            (UNCONFIRMED, self.unconfirmed.as_ref().and_then(as_json)),
        ];
        let named = |(name, value): (&str, Option<String>)| {
            Some(FeedbackValue { name: name.into(), field_value: FieldValue::String(value?) })
        };
        values.into_iter().filter_map(named).collect()
    }

    /// Reads feedback. The bounds are applied again, as the hub does not control its agents.
    pub fn from_feedback(copy: &ManifestStatus) -> Self {
        let value = |name| copy.feedback(name)?.as_str();
        let problems: Vec<Problem> =
            value(CONDITIONS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let bounded = |problem: &Problem| Problem {
            kind: clip(&problem.kind),
            message: clip(&problem.message),
        };
        Self {
            spec: value(SPEC).and_then(SpecFingerprint::parse),
            compared_to: value(COMPARED_TO).and_then(ComparedTo::parse),
            problems: problems.iter().take(MAX_PROBLEMS).map(bounded).collect(),
            diagnosis: value(DIAGNOSIS).map(clip),
            symptoms: value(SYMPTOMS).map(Symptom::parse_list).unwrap_or_default(),
            sync_message: value(SYNC_MESSAGE).map(clip),
            resources: Resources {
                listed: value(RESOURCES)
                    .filter(|json| json.len() <= MAX_RESOURCES_BYTES)
                    .map(Arc::from),
                omitted: value(RESOURCES_OMITTED).and_then(|count| count.parse().ok()).unwrap_or(0),
            },
            revisions: value(REVISIONS).map(clip),
            held_prune: value(HELD_PRUNE).and_then(HeldPrune::parse),
            unconfirmed: value(UNCONFIRMED).and_then(HeldPrune::parse),
            finished_at: value(FINISHED_AT).and_then(|time| time.parse().ok()),
            awaits_comparison: value(AWAITS_COMPARISON).is_some(),
        }
    }

    /// Brings up to date, in the feedback of a copy that is being deleted, what holds that up.
    pub fn renew_obstacles(&self, copy: &mut ManifestStatus) {
        let is_obstacle = |value: &FeedbackValue| {
            [CONDITIONS, HELD_PRUNE, UNCONFIRMED].contains(&value.name.as_str())
        };
        let (values, mut fresh) = (&mut copy.status_feedback.values, self.to_feedback());
        fresh.retain(is_obstacle);
        if values.iter().filter(|value| is_obstacle(value)).ne(&fresh) {
            values.retain(|value| !is_obstacle(value));
            values.extend(fresh);
        }
    }
}

/// The objects that an Application deploys, kept as text until they are needed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// A JSON list of `[apiVersion, kind, namespace, name]`.
    listed: Option<Arc<str>>,
    omitted: u32,
}

impl Resources {
    /// The objects that are named.
    pub fn list(&self) -> Vec<ResourceRef> {
        let rows = self.listed.as_deref().and_then(|json| serde_json::from_str(json).ok());
        let named = |[api_version, kind, namespace, name]: [String; 4]| ResourceRef {
            name,
            kind,
            namespace,
            api_version,
        };
        rows.into_iter().flat_map(Vec::into_iter).map(named).collect()
    }

    /// How many more there are, for which the feedback had no room.
    pub fn omitted(&self) -> u32 {
        self.omitted
    }

    fn of(status: &Value) -> Self {
        let row = |resource: &Value| {
            let [group, version, kind, namespace, name] =
                ["group", "version", "kind", "namespace", "name"].map(|key| text(&resource[key]));
            let slash = if group.is_empty() { "" } else { "/" };
            let api_version = format!("{group}{slash}{version}");
            let is_listed = !name.is_empty() && !UNLISTED_KINDS.contains(&kind);
            is_listed.then(|| Value::from([&api_version, kind, namespace, name]).to_string())
        };
        let mut rows: Vec<_> = list(&status["resources"]).filter_map(row).collect();
        // Argo CD's order may change, and that must not cost a write.
        rows.sort_unstable();
        let mut size = "[".len();
        let fitting = rows.iter().take_while(|row| {
            size += row.len() + ",".len();
            size <= MAX_RESOURCES_BYTES
        });
        let omitted = rows.split_off(fitting.count()).len();
        Self {
            listed: (!rows.is_empty()).then(|| format!("[{}]", rows.join(",")).into()),
            omitted: omitted.try_into().unwrap_or(u32::MAX),
        }
    }
}

fn problems(status: &Value) -> Vec<Problem> {
    let problem = |condition: &Value| Problem {
        kind: clip(text(&condition["type"])),
        message: quote(text(&condition["message"])),
    };
    let mut problems: Vec<_> = list(&status["conditions"])
        .map(problem)
        .filter(|problem| problem.is_error() || problem.kind.ends_with("Warning"))
        .collect();
    problems.sort_by_key(|problem| !problem.is_error());
    problems.truncate(MAX_PROBLEMS);
    problems
}

fn diagnosis(status: &Value) -> Option<String> {
    let message = |of: &Value| Some(text(&of["message"]).to_owned()).filter(|why| !why.is_empty());
    let failed = |operation: &&Value| matches!(text(&operation["phase"]), "Failed" | "Error");
    let health = text(&status["health"]["status"]);
    let culprit = || {
        let mut resources = list(&status["resources"]);
        let resource = resources.find(|resource| resource["health"]["status"] == health)?;
        let (kind, name) = (text(&resource["kind"]), text(&resource["name"]));
        let why = message(&resource["health"]).map(|why| format!(": {why}")).unwrap_or_default();
        Some(format!("{kind} {name} is {health}{why}"))
    };
    let unhealthy = || message(&status["health"]).or_else(culprit).filter(|_| health != HEALTHY);
    Some(&status["operationState"]).filter(failed).and_then(message).or_else(unhealthy)
}

/// A message of Argo CD's, which can quote the whole of a Secret that it failed to apply.
fn quote(message: &str) -> String {
    let dump = ["{", "map[", "Invalid value"].iter().filter_map(|start| message.find(start)).min();
    match dump.filter(|_| message.contains("Secret")).and_then(|start| message.get(..start)) {
        Some(before) => clip(&format!("{before}(the rest may quote a Secret, and is left out)")),
        None => clip(message),
    }
}

/// Cuts text from a spoke to at most 1,000 bytes, and marks the cut.
pub fn clip(text: &str) -> String {
    crate::text::clip(text, MAX_TEXT_BYTES)
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
