//! The rule for a custom resource that has no check of its own. It reads the conditions, phases
//! and counters that operators tend to write, and the worst sign counts.
//!
//! A wrong Progressing holds up a sync for good, so a word that is not listed here means nothing.

use serde_json::Value;

use super::{
    Health,
    HealthStatus::{self, Degraded, Healthy, Progressing, Suspended},
    Verdict,
    object::{Condition, Object, healthy, number, unobserved, unreported, worst},
    operators, reporting,
};
use crate::{json::text, resource::ResourceId};

/// Conditions that sum an object up. The first that it has speaks for it.
const SUMMARIES: &[&str] = &["Ready", "Available", "Healthy", "Succeeded"];
/// Conditions that count even beside a summary that is true.
const FAILURES: &[&str] = &["Stalled", "Degraded", "Failed", "Invalid"];
/// So do these: Crossplane's resources, for example, stay ready when a change to them fails.
const ESSENTIALS: &[&str] = &["Synced", "Healthy", "Installed", "Progressing"];
/// How the type of a condition ends, if all is well when it is true.
const GOALS: &str = "ready available healthy synced synchronized reconciled succeeded successful \
    success complete completed accepted admitted programmed valid established applied installed \
    deployed provisioned promoted";

const PHASE_FIELDS: &[&str] =
    &["phase", "state", "status", "health", "currentStatus", "updateStatus", "compliant"];
/// A phase or a reason tells of a failure if it has one of these words.
const FAILED: &str = "fail failed failing failure err error errors errored degraded invalid \
    unhealthy rejected denied forbidden unauthorized aborted stalled lost broken crash backoff \
    timeout exceeded red noncompliant";
const BUSY: &str = "not pending progress progressing inprogress creating provisioning initializing \
    initialising starting updating upgrading reconciling deploying installing waiting scaling \
    restarting migrating applying processing preparing importing restoring scheduling submitted \
    deleting terminating stopping pausing expanding unavailable \
    unready yellow";
const PAUSED: &str = "paused suspended hibernated";
/// A phase tells of success only if it is one of these as a whole.
const WELL: &str = "ready healthy running active available succeeded successful success complete \
    completed bound deployed installed provisioned reconciled synced established accepted valid \
    online ok green created applied compliant operational";

pub(super) fn judge(id: &ResourceId, object: Object) -> Verdict {
    let phases = PHASE_FIELDS.iter().filter_map(|field| phase(object, &object.status[field]));
    let (conditions, fields) = (by_conditions(object), by_fields(object));
    // Go leaves out a counter that is zero, so none of these replicas may be ready. Other kinds
    // never count them, and to call those Progressing would hold up a sync for good.
    let is_doubtful =
        conditions.is_none() && fields.is_none() && number(&object.status["replicas"]) > 0;
    let signs = conditions.into_iter().chain(phases).chain(fields);
    let health = worst(signs.chain(operators::attachments(object, "ancestors")));
    match health.or_else(|| trouble(object)) {
        _ if object.has_outgrown(object.status) => Verdict::Judged(unobserved()),
        Some(health) if health.status == Healthy && is_doubtful => Verdict::Unjudged,
        Some(health) => Verdict::Judged(health),
        None if reporting::always_reports(id) => Verdict::Judged(unreported()),
        None if says_something(object.status) => Verdict::Unjudged,
        None => Verdict::NoHealth,
    }
}

fn by_conditions(object: Object) -> Option<Health> {
    let failure = FAILURES.iter().find_map(|type_| object.when(type_, Degraded));
    let pause = ["Paused", "Suspended"].iter().find_map(|type_| object.when(type_, Suspended));
    let summary = SUMMARIES.iter().find_map(|type_| object.condition(type_));
    let summary = summary.map(|summary| readiness(object, summary));
    if summary == Some(unobserved()) {
        return summary;
    }
    // Beside a summary that is true, the others are often history, or about optional parts.
    let details = if summary == Some(healthy()) {
        ESSENTIALS.iter().filter_map(|type_| object.condition(type_)).collect()
    } else {
        object.conditions().collect::<Vec<_>>()
    };
    let details = details.into_iter().filter_map(|condition| detail(object, condition));
    let reconciling = object.when("Reconciling", Progressing);
    worst([failure, pause, summary, reconciling].into_iter().flatten().chain(details))
}

/// By a condition that is true once all is well.
pub(super) fn readiness(object: Object, condition: Condition) -> Health {
    if object.has_outgrown(condition.0) {
        return unobserved();
    }
    condition.means(match meaning(condition.reason()) {
        // Some say `Complete` of a run that has ended either way.
        _ if condition.is_true() && condition.reason().ends_with("Failed") => Degraded,
        _ if condition.is_true() => Healthy,
        Some(level @ (Degraded | Suspended)) => level,
        _ => Progressing,
    })
}

/// By the name of a condition, such as `DatabaseReady` or `ReconcileError`.
fn detail(object: Object, condition: Condition) -> Option<Health> {
    let words = words(condition.type_());
    let (first, last) = (words.first()?, words.last()?);
    let reason = meaning(condition.reason());
    if first == "no" || !(condition.is_true() || condition.is_false()) {
        None
    } else if first == "not" {
        let level = if reason == Some(Progressing) { Progressing } else { Degraded };
        condition.is_true().then(|| condition.means(level))
    } else if is_in(FAILED, first) || is_in(FAILED, last) {
        condition.is_true().then(|| condition.means(Degraded))
    } else if is_in(GOALS, last) {
        Some(readiness(object, condition))
    } else {
        (condition.is_false() && reason == Some(Degraded)).then(|| condition.means(Degraded))
    }
}

/// The last resort: a field such as `jobStatus` or `applicationState.state`. It may be about one
/// part only, so it can tell of trouble but not of success.
fn trouble(object: Object) -> Option<Health> {
    let is_state = |name: &str| {
        let is_wish_or_past = ["desired", "previous"].iter().any(|word| name.starts_with(word));
        !is_wish_or_past
            && ["Phase", "State", "Status", "Result"].iter().any(|it| name.ends_with(it))
    };
    let states = object.status.as_object()?.iter().filter(|(name, _)| is_state(name));
    let fields = states.flat_map(|(_, state)| [state, &state["state"], &state["status"]]);
    worst(fields.filter_map(|field| phase(object, field))).filter(|sign| sign.status != Healthy)
}

/// By a field that holds a word such as `Running` or `CreateFailed`.
pub(super) fn phase(object: Object, field: &Value) -> Option<Health> {
    let phase = field.as_str()?;
    Some(object.in_phase(phase, meaning(phase)?))
}

fn meaning(phrase: &str) -> Option<HealthStatus> {
    let words = words(phrase);
    if words.first()? == "no" {
        return None;
    }
    let whole = words.concat();
    let has = |list| is_in(list, &whole) || words.iter().any(|word| is_in(list, word));
    let mut levels = [(FAILED, Degraded), (BUSY, Progressing), (PAUSED, Suspended)].into_iter();
    let level = levels.find(|(list, _)| has(list)).map(|(_, level)| level);
    level.or_else(|| is_in(WELL, &whole).then_some(Healthy))
}

fn by_fields(object: Object) -> Option<Health> {
    let Object { spec, status, .. } = object;
    let errors = [&status["error"], &status["error"]["message"], &status["failureMessage"]];
    let error = errors.map(text).into_iter().find(|error| !error.is_empty());
    let flag = ["ready", "readyToUse", "healthy"].iter().find_map(|field| status[field].as_bool());
    let flag = flag.map(|is_ready| if is_ready { healthy() } else { unreported() });
    let names = ["readyReplicas", "availableReplicas"].into_iter();
    let counted = names.filter(|name| status[name].is_number()).map(|name| {
        let wanted = spec["replicas"].as_i64().unwrap_or_else(|| number(&status["replicas"]));
        object.short_of(wanted, &[name]).unwrap_or_else(healthy)
    });
    worst(error.map(|error| Degraded.because(error)).into_iter().chain(flag).chain(counted))
}

fn says_something(status: &Value) -> bool {
    match status {
        Value::Null => false,
        Value::Array(items) => items.iter().any(says_something),
        Value::Object(fields) => {
            fields.iter().any(|(name, field)| name != "observedGeneration" && says_something(field))
        }
        scalar => scalar != "",
    }
}

/// Splits `NotReady`, `NOT_READY` and `not ready` alike, into lower case.
fn words(phrase: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in phrase.chars() {
        if follows_lower_case && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_lower_case = letter.is_ascii_lowercase();
        spaced.push(if letter.is_ascii_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(Into::into).collect()
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
