//! The status of a simulated Pod, which follows from its image tags, its needs and its restart policy.

use k8s_openapi::api::core::v1::{
    Container, ContainerState, ContainerStateRunning, ContainerStateTerminated,
    ContainerStateWaiting, ContainerStatus, Pod, PodCondition, PodStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// More than a Job's default `backoffLimit`, so that a Job whose Pod restarts in place fails.
const RESTARTS_IN_A_CRASH_LOOP: i32 = 10;

/// What becomes of all of a Pod's containers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Fate {
    Pending,
    /// An image cannot be pulled.
    Unpullable,
    /// A variable cannot be set, for this reason.
    Unconfigured(String),
    Running,
    CrashLooping,
    Succeeded,
    Failed,
}

/// The status to write, unless the Pod has it already or is past changing.
pub(super) fn next(pod: &Pod, fate: &Fate) -> Option<PodStatus> {
    let (spec, live) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    let has_ended = matches!(live.phase.as_deref(), Some("Succeeded" | "Failed"));
    if has_ended || pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    // Every time is the Pod's creation, so that the same Pod always gets the same status.
    let time = pod.metadata.creation_timestamp.as_ref();
    let ready = PodCondition {
        type_: "Ready".into(),
        status: if *fate == Fate::Running { "True" } else { "False" }.into(),
        last_transition_time: time.cloned(),
        ..PodCondition::default()
    };
    let containers = spec.containers.iter().map(|container| fate.status_of(container, time));
    let wanted = PodStatus {
        phase: Some(fate.phase().into()),
        start_time: time.cloned(),
        conditions: Some(vec![ready]),
        container_statuses: Some(containers.collect()),
        ..live.clone()
    };
    (wanted != *live).then_some(wanted)
}

impl Fate {
    /// `lack` is a Secret or ConfigMap that it needs and cannot have.
    pub(super) fn of(pod: &Pod, lack: Option<String>) -> Self {
        let containers = || pod.spec.iter().flat_map(|spec| &spec.containers);
        let asks_for = |tag| containers().any(|container| has_tag(container, tag));
        if let Some(lack) = lack.filter(|_| !asks_for(":missing")) {
            return Self::Unconfigured(lack);
        }
        match pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()) {
            _ if asks_for(":missing") => Self::Unpullable,
            _ if asks_for(":pending") => Self::Pending,
            Some("Never") if asks_for(":crash") => Self::Failed,
            _ if asks_for(":crash") => Self::CrashLooping,
            Some("Never" | "OnFailure") => Self::Succeeded,
            _ => Self::Running,
        }
    }

    /// Whether a container may be the one that has asked for it.
    pub(super) fn is_caused_by(&self, container: &Container) -> bool {
        match self {
            Self::Unpullable => has_tag(container, ":missing"),
            Self::CrashLooping => has_tag(container, ":crash"),
            _ => true,
        }
    }

    fn phase(&self) -> &'static str {
        match self {
            Self::Pending | Self::Unpullable | Self::Unconfigured(_) => "Pending",
            Self::Running | Self::CrashLooping => "Running",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
        }
    }

    fn status_of(&self, container: &Container, time: Option<&Time>) -> ContainerStatus {
        let waiting = |reason: &str, message: &str| ContainerState {
            waiting: Some(ContainerStateWaiting {
                reason: Some(reason.into()),
                message: Some(message.into()),
            }),
            ..ContainerState::default()
        };
        let terminated = |reason: &str, exit_code| ContainerState {
            terminated: Some(ContainerStateTerminated {
                exit_code,
                reason: Some(reason.into()),
                started_at: time.cloned(),
                finished_at: time.cloned(),
                ..ContainerStateTerminated::default()
            }),
            ..ContainerState::default()
        };
        let image = container.image.clone().unwrap_or_default();
        let state = match self {
            Self::Unpullable if self.is_caused_by(container) => {
                waiting("ImagePullBackOff", &format!("Back-off pulling image {image:?}"))
            }
            Self::Unpullable => waiting("ContainerCreating", "simulated: another image is missing"),
            Self::Unconfigured(lack) => waiting("CreateContainerConfigError", lack),
            Self::Pending => waiting("ContainerCreating", "simulated: an image is tagged pending"),
            Self::CrashLooping => {
                waiting("CrashLoopBackOff", "simulated: an image is tagged crash")
            }
            Self::Succeeded => terminated("Completed", 0),
            Self::Failed => terminated("Error", 1),
            Self::Running => ContainerState {
                running: Some(ContainerStateRunning { started_at: time.cloned() }),
                ..ContainerState::default()
            },
        };
        let is_looping = *self == Self::CrashLooping;
        ContainerStatus {
            name: container.name.clone(),
            image,
            ready: *self == Self::Running,
            restart_count: if is_looping { RESTARTS_IN_A_CRASH_LOOP } else { 0 },
            state: Some(state),
            last_state: Some(if is_looping { terminated("Error", 1) } else { <_>::default() }),
            ..ContainerStatus::default()
        }
    }
}

fn has_tag(container: &Container, tag: &str) -> bool {
    container.image.as_ref().is_some_and(|image| image.ends_with(tag))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn new_pod(image: &str, restart_policy: &str) -> Pod {
        let containers = json!([{"name": "main", "image": image}]);
        let spec = json!({"restartPolicy": restart_policy, "containers": containers});
        serde_json::from_value(json!({"spec": spec, "status": {"phase": "Pending"}})).unwrap()
    }

    #[test]
    fn the_tag_and_the_restart_policy_decide_once() {
        for (image, restart_policy, fate) in [
            ("web:1", "Always", Fate::Running),
            ("crash:1", "Always", Fate::Running),
            ("web:crash", "Always", Fate::CrashLooping),
            ("web:pending", "Always", Fate::Pending),
            ("web:missing", "Always", Fate::Unpullable),
            ("migrate:1", "Never", Fate::Succeeded),
            ("migrate:1", "OnFailure", Fate::Succeeded),
            ("migrate:crash", "Never", Fate::Failed),
            ("migrate:crash", "OnFailure", Fate::CrashLooping),
            ("migrate:pending", "Never", Fate::Pending),
        ] {
            let mut pod = new_pod(image, restart_policy);
            assert_eq!(Fate::of(&pod, None), fate, "{image} {restart_policy}");

            pod.status = Some(next(&pod, &fate).unwrap());
            assert_eq!(next(&pod, &fate), None, "{image} {restart_policy}");
        }
    }

    #[test]
    fn a_pod_that_has_ended_stays_so() {
        let failed = next(&new_pod("migrate:crash", "Never"), &Fate::Failed);

        let pod = Pod { status: failed, ..new_pod("migrate:1", "Never") };
        assert_eq!(next(&pod, &Fate::Succeeded), None);
    }
}
