//! Which writes bring a hub Application's status in line with its standing.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use towline_schema::{
    argo::{
        Application, ApplicationCondition, ApplicationStatus, HEALTHY, PROGRESSING, RUNNING,
        SYNCED, TERMINATING, UNKNOWN,
    },
    condition,
    pull::wire::condition as hub_condition,
    report::condition::{ADDITIONAL_STATUS, SPOKE_ERROR, SPOKE_WARNING},
};

use crate::{Stage, Standing};

/// "Unknown" can wait this long after an Application's creation or deletion. It would compete
/// with the delivery, and real status or the object's end usually comes first.
const SETTLE: SignedDuration = SignedDuration::from_secs(2);
const OUT_OF_SYNC: &str = "OutOfSync";

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// Look again after this long.
    Wait(Duration),
    /// Merge each of these into `status`, in order.
    Write(Vec<Value>),
}

pub(super) fn plan(application: &Application, standing: &Standing, now: Timestamp) -> Step {
    let live = &application.status;
    let is_blank = live.health.status.is_empty() && live.sync.status.is_empty();
    let conditions = conditions(&live.conditions, standing, now);
    let never_delivered = is_blank && standing.stage == Stage::NoWork;
    if never_delivered || (shows(live, standing, now) && conditions == live.conditions) {
        return Step::Write(Vec::new());
    }
    let created = application.metadata.creation_timestamp.as_ref().filter(|_| is_blank);
    if let Some(event) = application.metadata.deletion_timestamp.as_ref().or(created)
        && standing.stage != Stage::Reported
        && let age = now.duration_since(event.0)
        && (SignedDuration::ZERO..SETTLE).contains(&age)
    {
        return Step::Wait((SETTLE - age).unsigned_abs());
    }

    let mut status = patch(live, standing, now);
    if conditions != live.conditions {
        status["conditions"] = json!(Some(conditions).filter(|list| !list.is_empty()));
    }
    let progressing = skips_progressing(live, standing).then(|| {
        let mut interim = status.clone();
        interim["health"]["status"] = PROGRESSING.into();
        interim["reconciledAt"] = Value::Null;
        interim
    });
    Step::Write(progressing.into_iter().chain([status]).collect())
}

/// Whether the live status says what the standing does.
fn shows(live: &ApplicationStatus, standing: &Standing, now: Timestamp) -> bool {
    let shown = [&live.operation_state.finished_at, &live.reconciled_at].map(|it| it.parse().ok());
    let phase = standing.operation.as_ref().map(|operation| operation.phase.as_str());
    live.health.status == standing.health
        && live.health.message == standing.health_message().unwrap_or_default()
        && live.sync.status == standing.sync
        && (live.operation_state.phase == phase.unwrap_or_default()
            || awaits_termination(live, standing))
        && is_same_rollout(live, standing)
        && shown == end_of_sync(live, standing, now)
}

/// Whether the phase is a person's request to stop the sync, which must stay until that has ended.
fn awaits_termination(live: &ApplicationStatus, standing: &Standing) -> bool {
    live.operation_state.phase == TERMINATING
        && match &standing.operation {
            Some(operation) => operation.phase == RUNNING && is_same_sync(live, standing),
            None => standing.stage != Stage::Reported,
        }
}

/// `finishedAt` and `reconciledAt`. `argocd app wait` waits until the second has caught up with the
/// first. Argo CD's progressive syncs pass over a `reconciledAt` that is absent, but not an old one.
fn end_of_sync(
    live: &ApplicationStatus,
    standing: &Standing,
    now: Timestamp,
) -> [Option<Timestamp>; 2] {
    let Some(operation) = standing.operation.as_ref().filter(|it| it.has_ended()) else {
        return [None; 2];
    };
    // OCM's agent does not tell, so it is when the hub first heard of it.
    let first_heard = live.operation_state.finished_at.parse().ok();
    let first_heard = first_heard.filter(|_| is_same_sync(live, standing));
    let end = operation.finished_at.or(first_heard).or(format!("{now:.0}").parse().ok());
    [end, end.filter(|_| operation.is_last_word)]
}

fn is_same_rollout(live: &ApplicationStatus, standing: &Standing) -> bool {
    live.sync.revision == standing.revision.as_deref().unwrap_or_default()
        && is_same_sync(live, standing)
}

fn is_same_sync(live: &ApplicationStatus, standing: &Standing) -> bool {
    let started_at = standing.operation.as_ref().and_then(|operation| operation.started_at);
    started_at.is_none_or(|time| live.operation_state.started_at.parse().ok() == Some(time))
}

/// Whether a real change has ended Healthy without the hub's status having said Progressing.
/// Argo CD's progressive syncs wait to see that phase, and feedback can miss it.
fn skips_progressing(live: &ApplicationStatus, standing: &Standing) -> bool {
    // Silence keeps the last revision, and a spec that is on its way has none.
    let was_silent = live.health.status == UNKNOWN && !live.sync.revision.is_empty();
    let has_rolled_out = standing.sync == SYNCED
        && (live.sync.status == OUT_OF_SYNC || !is_same_rollout(live, standing));
    standing.health == HEALTHY
        // The sync that ends this is the rollout.
        && standing.sync != OUT_OF_SYNC
        && live.health.status != PROGRESSING
        && (has_rolled_out || (live.health.status != HEALTHY && !was_silent))
}

fn patch(live: &ApplicationStatus, standing: &Standing, now: Timestamp) -> Value {
    let [finished_at, reconciled_at] = end_of_sync(live, standing, now);
    let operation = standing.operation.as_ref().map(|operation| {
        let known = operation.started_at.or(live.operation_state.started_at.parse().ok());
        let started_at = known.map_or_else(|| format!("{now:.0}"), |time| time.to_string());
        // Argo CD's CRD requires `operation`.
        json!({
            "phase": operation.phase, "startedAt": started_at, "finishedAt": finished_at,
            "operation": {},
        })
    });
    let mut patch = json!({
        "health": {"status": standing.health, "message": standing.health_message()},
        "sync": {"status": standing.sync, "revision": standing.revision},
        "reconciledAt": reconciled_at,
    });
    patch["operationState"] = if awaits_termination(live, standing) {
        json!({"finishedAt": null})
    } else {
        json!(operation)
    };
    patch
}

/// The live conditions with ours brought up to date. All others keep their place.
fn conditions(
    live: &[ApplicationCondition],
    standing: &Standing,
    now: Timestamp,
) -> Vec<ApplicationCondition> {
    let is_the_hubs = |type_: &str| [hub_condition::ERROR, hub_condition::WARNING].contains(&type_);
    let of_the_spoke = |errors: bool| {
        let problems = standing.problems.iter();
        let problems =
            problems.filter(|problem| !is_the_hubs(&problem.kind) && problem.is_error() == errors);
        let lines: Vec<_> =
            problems.map(|problem| format!("{}: {}", problem.kind, problem.message)).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    };
    let wanted = [
        (ADDITIONAL_STATUS, where_to_look(standing)),
        (SPOKE_ERROR, of_the_spoke(true)),
        (SPOKE_WARNING, of_the_spoke(false)),
    ];
    let mut conditions = live.to_vec();
    for (type_, message) in wanted {
        let last_transition_time = Some(format!("{now:.0}"));
        match message {
            Some(message) => condition::set(
                &mut conditions,
                ApplicationCondition { type_: type_.into(), message, last_transition_time },
            ),
            None => conditions.retain(|shown| shown.type_ != type_),
        }
    }
    conditions
}

/// Upstream's wording, which consoles may match.
fn where_to_look(Standing { namespace, name, set, cluster, .. }: &Standing) -> Option<String> {
    let set = set.as_ref()?;
    Some(format!(
        "kubectl get multiclusterapplicationsetreports -n {namespace} {set}\n\
         Additional details available in ManagedCluster {cluster}\n\
         kubectl get applications -n {namespace} {name}"
    ))
}
