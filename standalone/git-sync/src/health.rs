//! Whether an object works, judged by its status.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_schema::{
    argo::set::{ERROR_OCCURRED, RESOURCES_UP_TO_DATE},
    details::{Details, clip},
};

use crate::{
    json::{list, text},
    resource::ResourceId,
};

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum HealthStatus {
    Healthy,
    Suspended,
    Progressing,
    Missing,
    Degraded,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Health {
    pub(crate) status: HealthStatus,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) message: String,
}

impl HealthStatus {
    pub(crate) fn because(self, message: impl AsRef<str>) -> Health {
        Health { status: self, message: clip(message.as_ref()) }
    }
}

use HealthStatus::{Degraded, Healthy, Progressing, Suspended};

/// `None` for an object that has no notion of health, such as a ConfigMap.
pub(crate) fn assess_health(id: &ResourceId, object: &Value) -> Option<Health> {
    if !object["metadata"]["deletionTimestamp"].is_null() {
        return Some(Progressing.because("it is being deleted"));
    }
    let (spec, status) = (&object["spec"], &object["status"]);
    Some(match (id.group.as_str(), id.kind.as_str()) {
        ("apps", "Deployment") if spec["paused"] == true => Suspended.because("it is paused"),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            if number(&status["observedGeneration"])
                < number(&object["metadata"]["generation"]) =>
        {
            unobserved()
        }
        ("apps", "Deployment") => deployment(spec, status),
        ("apps", "StatefulSet") => stateful_set(spec, status),
        ("apps", "DaemonSet") => daemon_set(spec, status),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            flagged(status, "ReplicaFailure", Degraded)
                .unwrap_or_else(|| counted(status, replicas(spec), &["availableReplicas"]))
        }
        ("batch", "Job") => flagged(status, "Failed", Degraded)
            .or_else(|| flagged(status, "Complete", Healthy))
            .or_else(|| flagged(status, "Suspended", Suspended))
            .unwrap_or_else(|| Progressing.because("it has not finished")),
        ("", "Pod") => pod(spec, status),
        ("", "Service") if spec["type"] != "LoadBalancer" => Healthy.because(""),
        ("", "Service") | ("networking.k8s.io", "Ingress") => {
            match list(&status["loadBalancer"]["ingress"]) {
                [] => Progressing.because("it has no address yet"),
                _ => Healthy.because(""),
            }
        }
        ("", "PersistentVolumeClaim") => match text(&status["phase"]) {
            "Bound" => Healthy.because(""),
            "Lost" => Degraded.because("its volume is lost"),
            _ => Progressing.because("it is not bound yet"),
        },
        _ if id.is_crd() => match condition(status, "NamesAccepted") {
            Some(names) if names["status"] == "False" => Degraded.because(text(&names["message"])),
            _ => flagged(status, "Established", Healthy)
                .unwrap_or_else(|| Progressing.because("it is not established yet")),
        },
        ("argoproj.io", "Application") => application(object),
        ("argoproj.io", "ApplicationSet") => application_set(object),
        // Often a hook, which must not count as done at once.
        ("argoproj.io", "Workflow") => match text(&status["phase"]) {
            "Succeeded" => Healthy.because(""),
            "Failed" | "Error" => Degraded.because(text(&status["message"])),
            _ => Progressing.because("it has not finished"),
        },
        _ => return by_conditions(object),
    })
}

fn deployment(spec: &Value, status: &Value) -> Health {
    let stuck = |progress: &&Value| progress["reason"] == "ProgressDeadlineExceeded";
    if let Some(progress) = condition(status, "Progressing").filter(stuck) {
        return Degraded.because(text(&progress["message"]));
    }
    let (updated, all) = (number(&status["updatedReplicas"]), number(&status["replicas"]));
    if updated >= replicas(spec) && all > updated {
        return Progressing.because(format!("{} old replicas are still running", all - updated));
    }
    counted(status, replicas(spec), &["updatedReplicas", "availableReplicas"])
}

fn stateful_set(spec: &Value, status: &Value) -> Health {
    let (ready, strategy) =
        (counted(status, replicas(spec), &["readyReplicas"]), &spec["updateStrategy"]);
    if ready.status != Healthy || strategy["type"] == "OnDelete" {
        return ready;
    }
    let held_back = number(&strategy["rollingUpdate"]["partition"]);
    counted(status, replicas(spec).saturating_sub(held_back), &["updatedReplicas"])
}

fn daemon_set(spec: &Value, status: &Value) -> Health {
    let counters: &[&str] = match text(&spec["updateStrategy"]["type"]) {
        "OnDelete" => &["numberAvailable"],
        _ => &["updatedNumberScheduled", "numberAvailable"],
    };
    counted(status, number(&status["desiredNumberScheduled"]), counters)
}

fn pod(spec: &Value, status: &Value) -> Health {
    // One that runs to an end may recover, and is not done just because it is ready.
    let runs_forever = matches!(text(&spec["restartPolicy"]), "" | "Always");
    let mut waiting =
        list(&status["containerStatuses"]).iter().map(|container| &container["state"]["waiting"]);
    let failing = waiting.find(|state| {
        let reason = text(&state["reason"]);
        reason.starts_with("Err") || reason.ends_with("Error") || reason.ends_with("BackOff")
    });
    match (text(&status["phase"]), failing) {
        ("Succeeded", _) => Healthy.because(""),
        ("Failed", _) => Degraded.because(format!("it failed {}", text(&status["message"])).trim()),
        (_, Some(state)) if runs_forever => Degraded.because(text(&state["reason"])),
        _ => flagged(status, "Ready", Healthy)
            .filter(|_| runs_forever)
            .unwrap_or_else(|| Progressing.because("it is not ready or has not finished")),
    }
}

fn application(object: &Value) -> Health {
    let status = &object["status"];
    let is_current =
        Details::of(object).compared_to.is_some_and(|compared| compared.is_about(&object["spec"]));
    if !is_current {
        return unobserved();
    } else if status["operationState"]["phase"] == "Running" {
        return Progressing.because("it is being synced");
    }
    match Health::deserialize(&status["health"]).unwrap_or_default() {
        Health { status: level @ (HealthStatus::Missing | HealthStatus::Unknown), .. } => {
            Progressing.because(format!("its health is {level:?}"))
        }
        health => health,
    }
}

/// A set is judged by its generating alone, as in Argo CD, and not by its Applications.
fn application_set(object: &Value) -> Health {
    let (status, generation) = (&object["status"], number(&object["metadata"]["generation"]));
    let is_stale = status["observedGeneration"].as_i64().is_some_and(|seen| seen < generation);
    match condition(status, RESOURCES_UP_TO_DATE).filter(|_| !is_stale) {
        None => unobserved(),
        Some(progress) => flagged(status, ERROR_OCCURRED, Degraded)
            .or_else(|| flagged(status, RESOURCES_UP_TO_DATE, Healthy))
            .unwrap_or_else(|| Progressing.because(text(&progress["message"]))),
    }
}

fn by_conditions(object: &Value) -> Option<Health> {
    let (status, generation) = (&object["status"], number(&object["metadata"]["generation"]));
    let is_stale =
        |of: &Value| of["observedGeneration"].as_i64().is_some_and(|seen| seen < generation);
    let readiness = ["Ready", "Available"].into_iter().find_map(|type_| condition(status, type_));
    if is_stale(status) || readiness.is_some_and(is_stale) {
        return Some(unobserved());
    }
    let failures = ["Stalled", "Degraded", "Failed"];
    failures.into_iter().find_map(|type_| flagged(status, type_, Degraded)).or_else(|| {
        flagged(status, "Reconciling", Progressing).or_else(|| {
            let readiness = readiness?;
            let level = if readiness["status"] == "True" { Healthy } else { Progressing };
            Some(level.because(text(&readiness["message"])))
        })
    })
}

fn unobserved() -> Health {
    Progressing.because("its controller has not seen the current spec yet")
}

/// Healthy once each of the counters has reached `wanted`.
fn counted(status: &Value, wanted: i64, counters: &[&str]) -> Health {
    match counters.iter().find(|counter| number(&status[counter]) < wanted) {
        Some(short) => {
            Progressing.because(format!("{short} is {} of {wanted}", number(&status[short])))
        }
        None => Healthy.because(""),
    }
}

fn flagged(status: &Value, type_: &str, level: HealthStatus) -> Option<Health> {
    let holding = condition(status, type_).filter(|condition| condition["status"] == "True")?;
    Some(level.because(if level == Healthy { "" } else { text(&holding["message"]) }))
}

fn condition<'v>(status: &'v Value, type_: &str) -> Option<&'v Value> {
    list(&status["conditions"]).iter().find(|condition| condition["type"] == type_)
}

fn replicas(spec: &Value) -> i64 {
    spec["replicas"].as_i64().unwrap_or(1)
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}
