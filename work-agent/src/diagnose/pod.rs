//! What a Pod's status says is wrong with it. No I/O and no clock.
//!
//! A failing container goes round several states, which all get one reason here.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodStatus};

const CRASH_LOOP: &str = "CrashLoopBackOff";
/// A container that is up again after this many failures, and not ready, is still in its loop.
const RESTARTS_OF_A_LOOP: i32 = 2;

#[derive(Debug, PartialEq)]
pub(super) struct Ailment {
    pub(super) container: String,
    pub(super) reason: String,
    pub(super) message: String,
}

/// `runs_to_an_end` says that being ready is not enough, as for a Job's.
pub(super) fn ailment(status: &PodStatus, runs_to_an_end: bool) -> Option<Ailment> {
    let of_pod = |reason: &str, message: &str| {
        Some(Ailment { container: String::new(), reason: reason.into(), message: message.into() })
    };
    let condition = |type_: &str| status.conditions.iter().flatten().find(|it| it.type_ == type_);
    let phase = status.phase.as_deref().unwrap_or("Pending");
    let all = [&status.init_container_statuses, &status.container_statuses];
    let containers = || all.into_iter().flatten().flatten();
    if phase == "Succeeded" {
        return None;
    } else if let Some(failure) = containers().find_map(|it| failure(it, phase == "Failed")) {
        return Some(failure);
    } else if phase == "Failed" {
        return of_pod(phase, status.message.as_deref().unwrap_or_default());
    } else if let Some(unplaced) = condition("PodScheduled").filter(|it| it.status == "False") {
        let reason = unplaced.reason.as_deref().unwrap_or(phase);
        return of_pod(reason, unplaced.message.as_deref().unwrap_or_default());
    }
    let is_ready = condition("Ready").is_some_and(|ready| ready.status == "True");
    let waiting = containers().find_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_ref());
    match (phase, waiting) {
        ("Running", _) if runs_to_an_end => of_pod(phase, "it has not finished"),
        _ if is_ready => None,
        ("Running", None) => of_pod("NotReady", "it runs, and is not ready"),
        _ => of_pod(waiting.map_or(phase, String::as_str), "it has not started"),
    }
}

/// A container's own last words are left out: they may be the end of its log.
fn failure(container: &ContainerStatus, has_pod_failed: bool) -> Option<Ailment> {
    let state = container.state.as_ref().filter(|_| !container.ready)?;
    let is_failure = |end: &&ContainerStateTerminated| end.exit_code != 0;
    let last = container.last_state.as_ref().and_then(|last| last.terminated.as_ref());
    let waiting = state.waiting.as_ref();
    let said = waiting.and_then(|waiting| waiting.message.clone()).unwrap_or_default();
    let reason = waiting.and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
    let (reason, message) = match (reason, state.terminated.as_ref()) {
        ("ErrImagePull" | "ImagePullBackOff", _) => {
            ("ImagePullBackOff", format!("cannot pull the image {}", container.image))
        }
        (CRASH_LOOP, _) => (CRASH_LOOP, last.map(exit).unwrap_or_default()),
        ("", Some(end)) if has_pod_failed || container.restart_count == 0 => {
            let end = Some(end).filter(is_failure)?;
            let reason = end.reason.as_deref().filter(|reason| *reason == "OOMKilled");
            (reason.unwrap_or("Error"), exit(end))
        }
        ("", Some(end)) => (CRASH_LOOP, exit(Some(end).filter(is_failure)?)),
        ("", None) if container.restart_count >= RESTARTS_OF_A_LOOP => {
            (CRASH_LOOP, exit(last.filter(is_failure)?))
        }
        ("" | "ContainerCreating" | "PodInitializing", _) => return None,
        (other, _) => (other, said),
    };
    Some(Ailment { container: container.name.clone(), reason: reason.into(), message })
}

fn exit(end: &ContainerStateTerminated) -> String {
    let why = end.reason.as_deref().filter(|reason| *reason != "Error");
    let why = why.map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("it exited with code {}{why}", end.exit_code)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_state_of_a_failure_has_one_reason() {
        let ended = |code: i32, reason: &str| json!({"terminated": {"exitCode": code, "reason": reason, "message": "hunter2"}});
        let waiting = |reason: &str| json!({"waiting": {"reason": reason, "message": "why"}});
        let container = |state: Value, restarts: i32| {
            json!([{
                "name": "main", "image": "web:1", "ready": false, "restartCount": restarts,
                "state": state, "lastState": ended(137, "OOMKilled"),
            }])
        };
        let pod = |phase: &str, state, restarts| json!({"phase": phase, "containerStatuses": container(state, restarts)});
        let (running, crash) =
            (|| json!({"running": {}}), "CrashLoopBackOff: it exited with code 137 (OOMKilled)");
        let unpulled = "ImagePullBackOff: cannot pull the image web:1";
        let ready =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let unplaced = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no room"});
        let init = json!({"initContainerStatuses": container(waiting(CRASH_LOOP), 3), "containerStatuses": container(waiting("PodInitializing"), 0)});
        let cases = [
            (pod("Running", waiting(CRASH_LOOP), 3), false, crash),
            (pod("Running", running(), 3), false, crash),
            (pod("Running", ended(137, "OOMKilled"), 3), false, crash),
            (init, false, crash),
            (pod("Running", running(), 1), false, "NotReady: it runs, and is not ready"),
            (pod("Pending", waiting("ErrImagePull"), 0), false, unpulled),
            (pod("Pending", waiting("ImagePullBackOff"), 0), false, unpulled),
            (
                pod("Pending", waiting("CreateContainerConfigError"), 0),
                false,
                "CreateContainerConfigError: why",
            ),
            (
                pod("Pending", waiting("ContainerCreating"), 0),
                true,
                "ContainerCreating: it has not started",
            ),
            (pod("Failed", ended(1, "Error"), 0), true, "Error: it exited with code 1"),
            (json!({"phase": "Failed", "message": "evicted"}), true, "Failed: evicted"),
            (json!({"conditions": [unplaced]}), false, "Unschedulable: no room"),
            (ready.clone(), true, "Running: it has not finished"),
            (ready, false, ""),
            (pod("Succeeded", ended(0, "Completed"), 0), true, ""),
        ];
        for (status, runs_to_an_end, expected) in cases {
            let found = ailment(&serde_json::from_value(status.clone()).unwrap(), runs_to_an_end);
            let told = found.map(|it| format!("{}: {}", it.reason, it.message));
            assert_eq!(told.unwrap_or_default(), expected, "{status}");
        }
    }
}
