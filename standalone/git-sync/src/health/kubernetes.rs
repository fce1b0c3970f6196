//! Kubernetes' own kinds.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use towline_schema::sync::annotation::IGNORE_RESTART_POLICY;

use super::{
    Health,
    HealthStatus::{Degraded, Healthy, Progressing, Suspended, Unknown},
    Verdict,
    object::{Condition, Object, healthy, number, unobserved, unreported},
};
use crate::{
    json::{annotation, list, text},
    resource::ResourceId,
    spec::is_hook,
};

/// Where `autoscaling/v1`, which has no field for them, keeps an autoscaler's conditions.
const AUTOSCALER_CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";

/// How long an autoscaler may lack metrics. New Pods have none at first.
const METRICS_GRACE: SignedDuration = SignedDuration::from_mins(2);

/// The groups with a dot in their name that are built in, and have kinds with a status.
const DOTTED_GROUPS: [&str; 8] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "resource.k8s.io",
    "storage.k8s.io",
];

/// `None` for a custom resource.
pub(super) fn judge(id: &ResourceId, object: Object) -> Option<Verdict> {
    if id.group.contains('.') && !DOTTED_GROUPS.contains(&id.group.as_str()) {
        return None;
    }
    let Object { spec, status, .. } = object;
    Some(Verdict::Judged(match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment") if spec["paused"] == true => Suspended.because("it is paused"),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
        | ("", "ReplicationController")
            if number(&status["observedGeneration"]) < object.generation() =>
        {
            unobserved()
        }
        ("apps", "Deployment") => deployment(object).unwrap_or_else(healthy),
        ("apps", "StatefulSet") => stateful_set(object).unwrap_or_else(healthy),
        ("apps", "DaemonSet") => daemon_set(object).unwrap_or_else(healthy),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => object
            .when("ReplicaFailure", Degraded)
            .or_else(|| object.short_of(replicas(object), &["availableReplicas"]))
            .unwrap_or_else(healthy),
        ("batch", "Job") => object
            .when("Failed", Degraded)
            .or_else(|| object.when("Complete", Healthy))
            .or_else(|| object.when("Suspended", Suspended))
            .unwrap_or_else(|| Progressing.because("it has not finished")),
        ("batch", "CronJob") => return Some(Verdict::Unawaited(cron_job(object))),
        ("", "Pod") => pod(object),
        ("", "Service") if spec["type"] != "LoadBalancer" => healthy(),
        ("", "Service") | ("networking.k8s.io" | "extensions", "Ingress") => {
            match list(&status["loadBalancer"]["ingress"]) {
                [] => Progressing.because("it has no address yet"),
                _ => healthy(),
            }
        }
        ("", "PersistentVolumeClaim") => match text(&status["phase"]) {
            "Bound" => healthy(),
            "Lost" => Degraded.because("its volume is lost"),
            _ => Progressing.because("it is not bound yet"),
        },
        ("autoscaling", "HorizontalPodAutoscaler") => return Some(autoscaler(object)),
        ("policy", "PodDisruptionBudget") => disruption_budget(object),
        ("apiregistration.k8s.io", "APIService") => object
            .when("Available", Healthy)
            .or_else(|| object.unless("Available", Progressing))
            .unwrap_or_else(unreported),
        _ if id.is_crd() => object
            .unless("NamesAccepted", Degraded)
            .or_else(|| object.when("NonStructuralSchema", Degraded))
            .or_else(|| object.when("Established", Healthy))
            .unwrap_or_else(|| Progressing.because("it is not established yet")),
        _ => return Some(Verdict::NoHealth),
    }))
}

/// What keeps a Deployment, or a kind that reports like one, from being healthy.
pub(super) fn deployment(object: Object) -> Option<Health> {
    let is_stuck = |progress: &Condition| progress.reason() == "ProgressDeadlineExceeded";
    if let Some(progress) = object.condition("Progressing").filter(is_stuck) {
        return Some(progress.means(Degraded));
    }
    let updated = number(&object.status["updatedReplicas"]);
    let old = number(&object.status["replicas"]).saturating_sub(updated);
    object
        .short_of(replicas(object), &["updatedReplicas"])
        .or_else(|| (old > 0).then(|| Progressing.because(format!("{old} old replicas still run"))))
        .or_else(|| object.short_of(updated, &["availableReplicas"]))
}

fn stateful_set(object: Object) -> Option<Health> {
    let (strategy, status) = (&object.spec["updateStrategy"], object.status);
    object.short_of(replicas(object), &["readyReplicas"]).or_else(
        || match strategy["rollingUpdate"]["partition"].as_i64() {
            _ if strategy["type"] == "OnDelete" => None,
            Some(held_back) => {
                object.short_of(replicas(object).saturating_sub(held_back), &["updatedReplicas"])
            }
            None => (status["updateRevision"] != status["currentRevision"])
                .then(|| Progressing.because("not all of its Pods are updated yet")),
        },
    )
}

fn daemon_set(object: Object) -> Option<Health> {
    let counters: &[&str] = match text(&object.spec["updateStrategy"]["type"]) {
        "OnDelete" => &["numberAvailable"],
        _ => &["updatedNumberScheduled", "numberAvailable"],
    };
    object.short_of(number(&object.status["desiredNumberScheduled"]), counters)
}

/// A failed run stays the last one until the schedule brings another, whatever a sync mends.
fn cron_job(Object { spec, status, .. }: Object) -> Health {
    let time = |field: &str| text(&status[field]).parse::<Timestamp>().ok();
    let is_idle = spec["suspend"] != true && list(&status["active"]).is_empty();
    if is_idle && time("lastSuccessfulTime") < time("lastScheduleTime") {
        return Degraded.because("its last Job did not succeed");
    }
    healthy()
}

fn pod(object: Object) -> Health {
    let Object { whole, spec, status } = object;
    // One that runs to an end may recover, and is not done just because it is ready.
    let runs_forever = matches!(text(&spec["restartPolicy"]), "" | "Always")
        || (annotation(whole, IGNORE_RESTART_POLICY) == "true" && !is_hook(whole));
    let containers = list(&status["containerStatuses"]);
    let mut waits = containers.iter().map(|one| text(&one["state"]["waiting"]["reason"]));
    let failure = waits.find(|reason| {
        reason.starts_with("Err") || reason.ends_with("Error") || reason.ends_with("BackOff")
    });
    let has_crashed = containers.iter().any(|one| one["lastState"]["terminated"].is_object());
    match (text(&status["phase"]), failure) {
        ("Succeeded", _) => healthy(),
        ("Failed", _) => Degraded.because(format!("it failed {}", text(&status["message"])).trim()),
        (_, Some(reason)) if runs_forever => Degraded.because(reason),
        ("Unknown", _) => Unknown.because("its node does not report"),
        ("Running", _) if runs_forever => match object.when("Ready", Healthy) {
            Some(ready) => ready,
            None if has_crashed => Degraded.because("it has restarted, and is not ready"),
            None => Progressing.because("it is not ready"),
        },
        _ => Progressing.because("it is not ready or has not finished"),
    }
}

fn autoscaler(object: Object) -> Verdict {
    let annotated = serde_json::from_str(annotation(object.whole, AUTOSCALER_CONDITIONS));
    let annotated = annotated.ok().map(|conditions: Value| json!({"conditions": conditions}));
    let object = object.part(annotated.as_ref().unwrap_or(object.status));
    // `ScalingActive` is also false for a target that was scaled to zero, which is no failure.
    let has_failed = |condition: &Condition| {
        matches!(condition.type_(), "AbleToScale" | "ScalingActive")
            && (condition.reason().starts_with("Failed") || condition.reason() == "InvalidSelector")
    };
    let failures = || object.conditions().filter(has_failed);
    if let Some(failure) = failures().find(|failure| end_of_grace(*failure).is_none()) {
        return Verdict::Judged(failure.means(Degraded));
    } else if let Some((failure, end)) = failures().find_map(|it| Some((it, end_of_grace(it)?))) {
        return Verdict::Until(failure.means(Progressing), end);
    }
    let health =
        object.when("AbleToScale", Healthy).or_else(|| object.when("ScalingLimited", Healthy));
    Verdict::Judged(health.unwrap_or_else(|| Progressing.because("it is not able to scale yet")))
}

/// When an autoscaler's failure starts to count, unless it does already.
fn end_of_grace(failure: Condition) -> Option<Timestamp> {
    let since: Timestamp = text(&failure.0["lastTransitionTime"]).parse().ok()?;
    let end = since.checked_add(METRICS_GRACE).ok()?;
    (failure.reason().ends_with("Metric") && Timestamp::now() < end).then_some(end)
}

/// A budget that allows no disruption does its job, unless it could not even count its Pods.
fn disruption_budget(object: Object) -> Health {
    let allowed = object.condition("DisruptionAllowed");
    let failure = allowed.filter(|allowed| allowed.reason() == "SyncFailed");
    failure.map_or_else(healthy, |failure| failure.means(Degraded))
}

/// The API server fills this in, so only a manifest lacks it.
fn replicas(object: Object) -> i64 {
    number(&object.spec["replicas"])
}
