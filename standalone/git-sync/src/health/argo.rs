//! The kinds of Argo CD, Argo Rollouts and Argo Workflows.

use serde::Deserialize;
use towline_schema::{
    argo::{
        is_automated,
        set::{ERROR_OCCURRED, RESOURCES_UP_TO_DATE},
    },
    details::Details,
    rollout::condition,
};

use super::{
    Health,
    HealthStatus::{Degraded, Healthy, Missing, Progressing, Suspended, Unknown},
    Verdict, kubernetes,
    object::{Object, healthy, unobserved},
};
use crate::{
    json::{annotation, list, text},
    resource::ResourceId,
};

/// The generation of the Deployment that a Rollout takes its Pod template from.
const WORKLOAD_GENERATION: &str = "rollout.argoproj.io/workload-generation";

/// `None` for any other kind.
pub(super) fn judge(id: &ResourceId, object: Object) -> Option<Verdict> {
    Some(match (id.group.as_str(), id.kind.as_str()) {
        ("argoproj.io", "Application") => application(object),
        ("argoproj.io", "ApplicationSet") => Verdict::Judged(application_set(object)),
        ("argoproj.io", "AppProject") => Verdict::NoHealth,
        ("argoproj.io", "Rollout") => Verdict::Judged(rollout(object)),
        ("argoproj.io", "Workflow" | "AnalysisRun" | "Experiment") => Verdict::Judged(run(object)),
        _ => return None,
    })
}

fn application(Object { whole, spec, status }: Object) -> Verdict {
    let is_current = Details::of(whole).compared_to.is_some_and(|seen| seen.is_about(spec));
    let reported = Health::deserialize(&status["health"]).unwrap_or_default();
    let is_deployed = !matches!(reported.status, Missing | Unknown);
    let health = if !is_current {
        unobserved()
    } else if status["operationState"]["phase"] == "Running" {
        Progressing.because("it is being synced")
    } else if is_deployed {
        reported
    } else {
        Progressing.because(format!("its health is {:?}", reported.status))
    };
    if is_automated(&spec["syncPolicy"]) {
        Verdict::Judged(health)
    } else if is_deployed {
        Verdict::Unawaited(health)
    } else {
        // Nobody may ever sync it, and that is no fault of its parent.
        Verdict::NoHealth
    }
}

/// A set is judged by its generating alone, as in Argo CD, and not by its Applications.
fn application_set(object: Object) -> Health {
    let trouble = object
        .when(ERROR_OCCURRED, Degraded)
        .or_else(|| object.when(condition::PROGRESSING, Progressing));
    let progress = object.condition(RESOURCES_UP_TO_DATE);
    let progress = progress.map(|it| it.means(if it.is_true() { Healthy } else { Progressing }));
    trouble.or(progress).filter(|_| !object.has_outgrown(object.status)).unwrap_or_else(unobserved)
}

/// `Available` says nothing here: it stays true while the old version serves after an abort.
fn rollout(object: Object) -> Health {
    let Object { whole, spec, status } = object;
    let workload = annotation(whole, WORKLOAD_GENERATION);
    let lags_workload = spec["workloadRef"].is_object()
        && !workload.is_empty()
        && status["workloadObservedGeneration"] != workload;
    if status["observedGeneration"].is_null() || object.has_outgrown(status) || lags_workload {
        return unobserved();
    }
    let is_paused = spec["paused"] == true || !list(&status["pauseConditions"]).is_empty();
    match text(&status["phase"]) {
        _ if status["abort"] == true => object.in_phase("aborted", Degraded),
        "Healthy" => healthy(),
        phase @ "Degraded" => object.in_phase(phase, Degraded),
        phase @ "Paused" => object.in_phase(phase, Suspended),
        // Argo Rollouts has written a phase only since 1.0.
        "" => object
            .when("InvalidSpec", Degraded)
            .or_else(|| is_paused.then(|| Suspended.because("it is paused")))
            .or_else(|| kubernetes::deployment(object))
            .unwrap_or_else(healthy),
        phase => object.in_phase(phase, Progressing),
    }
}

/// These are often hooks, which must not count as done while they run.
fn run(object: Object) -> Health {
    match text(&object.status["phase"]) {
        "Succeeded" | "Successful" => healthy(),
        phase @ ("Failed" | "Error") => object.in_phase(phase, Degraded),
        phase @ "Inconclusive" => object.in_phase(phase, Unknown),
        _ => Progressing.because("it has not finished"),
    }
}
