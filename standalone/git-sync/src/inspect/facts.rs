//! The little that a tree tells of a pod or an event.

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Event, Pod};
use towline_runtime::last_occurrence;
use towline_schema::{
    details::clip,
    meta::Meta,
    question::{ContainerFacts, ObjectEvent, PodFacts},
};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

pub(super) fn of_pod(pod: &Pod) -> PodFacts {
    let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.as_ref());
    let statuses = status.iter().flat_map(|status| {
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
    });
    let usual = pod
        .annotation(DEFAULT_CONTAINER)
        .filter(|&name| spec.containers.iter().any(|container| container.name == name));
    let failing = statuses.clone().find(|status| is_failing(status)).map(|status| &*status.name);
    let first = spec.containers.first().map(|container| &*container.name);
    let facts = |container: &Container| {
        let status = statuses.clone().find(|status| status.name == container.name);
        ContainerFacts {
            name: container.name.clone(),
            image: clip(container.image.as_deref().unwrap_or_default()),
            state: status.and_then(state).unwrap_or_else(|| "Waiting".into()),
            restarts: status.map_or(0, |status| status.restart_count.unsigned_abs()),
        }
    };
    PodFacts {
        default_container: failing.or(usual).or(first).unwrap_or_default().into(),
        containers: spec
            .init_containers
            .iter()
            .flatten()
            .chain(&spec.containers)
            .map(facts)
            .collect(),
        node: spec.node_name.clone(),
    }
}

/// Whether it has ended badly, and is not running again.
fn is_failing(status: &ContainerStatus) -> bool {
    let mut runs = status.state.iter().chain(&status.last_state);
    let is_running = status.state.as_ref().is_some_and(|state| state.running.is_some());
    let end = runs.find_map(|state| state.terminated.as_ref());
    !is_running && end.is_some_and(|end| end.exit_code != 0)
}

fn state(status: &ContainerStatus) -> Option<String> {
    let state = status.state.as_ref()?;
    Some(match (&state.running, &state.terminated) {
        (Some(_), _) => "Running".into(),
        (_, Some(end)) => match (end.reason.as_deref().unwrap_or("Terminated"), end.exit_code) {
            (reason, 0) => reason.into(),
            (reason, code) => format!("{reason} (exit code {code})"),
        },
        _ => state.waiting.as_ref()?.reason.clone()?,
    })
}

pub(super) fn of_event(event: &Event) -> ObjectEvent {
    let count = event.series.as_ref().and_then(|series| series.count).or(event.count);
    ObjectEvent {
        at: last_occurrence(event),
        warning: event.type_.as_deref() == Some("Warning"),
        reason: clip(event.reason.as_deref().unwrap_or_default()),
        message: clip(event.message.as_deref().unwrap_or_default().trim()),
        count: count.map_or(1, i32::unsigned_abs),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_failing_container_is_read_first_and_then_the_annotated_one() {
        let (running, done) = (json!({"running": {}}), json!({"terminated": {"exitCode": 0}}));
        let failed = json!({"terminated": {"exitCode": 2, "reason": "Error"}});
        let looping = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        let cases = [
            ("", [&done, &running, &running], "main", "Running"),
            ("proxy", [&done, &running, &running], "proxy", "Running"),
            ("absent", [&done, &running, &running], "main", "Running"),
            ("main", [&done, &running, &looping], "proxy", "CrashLoopBackOff"),
            ("main", [&failed, &Value::Null, &Value::Null], "init", "Error (exit code 2)"),
        ];
        for (annotated, [init, main, proxy], expected, expected_state) in cases {
            let status = |name: &str, state: &Value| {
                json!({
                    "name": name, "image": "", "imageID": "", "ready": false, "restartCount": 1,
                    "state": state, "lastState": failed,
                })
            };
            let pod = json!({
                "metadata": {"annotations": {DEFAULT_CONTAINER: annotated}},
                "spec": {
                    "initContainers": [{"name": "init"}],
                    "containers": [{"name": "main"}, {"name": "proxy"}],
                },
                "status": {
                    "initContainerStatuses": [status("init", init)],
                    "containerStatuses": [status("main", main), status("proxy", proxy)],
                },
            });
            let facts = of_pod(&serde_json::from_value(pod).unwrap());
            let chosen = facts.containers.iter().find(|it| it.name == facts.default_container);
            let chosen = chosen.map(|container| (&*container.name, &*container.state));
            assert_eq!(chosen, Some((expected, expected_state)));
        }
    }
}
