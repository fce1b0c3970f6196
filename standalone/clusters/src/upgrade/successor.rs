//! How an old pod tells that the new one has failed.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::LeaseSpec, core::v1::Pod};
use tokio::time::Instant;
use towline_schema::meta::Meta;

/// The reasons of a waiting container that are not worth waiting out.
const FAILURES: [&str; 5] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
];

/// What is wrong with the new pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The kubelet's one word. Its message is left out, as it may quote what the container printed.
    Failing(&'static str),
    /// No new pod is Ready, which is normal while the first one starts.
    Absent,
    /// Nobody has renewed or taken the lease for as long as it lasts.
    NotLeading,
}

impl Fault {
    /// `pods` are those of the new image.
    pub(super) fn of(pods: &[Pod]) -> Option<Self> {
        let statuses = pods.iter().filter(|pod| !pod.is_deleting()).flat_map(|pod| &pod.status);
        let failure = statuses
            .flat_map(|status| status.container_statuses.iter().flatten())
            .filter_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref())
            .find_map(|reason| FAILURES.into_iter().find(|failure| *failure == reason));
        failure.map(Self::Failing).or((!pods.iter().any(is_ready)).then_some(Self::Absent))
    }
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !pod.is_deleting() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Judges the agents' lease by this host's own clock, as the election does.
#[derive(Default)]
pub(super) struct LeaseWatch(Option<(LeaseSpec, Instant)>);

impl LeaseWatch {
    /// A free lease gets as long as a held one, since a standby may only poll for it.
    pub(super) fn has_lapsed(&mut self, lease: LeaseSpec, now: Instant) -> bool {
        self.0.take_if(|(seen, _)| *seen != lease);
        let (lease, since) = self.0.get_or_insert((lease, now));
        let seconds = lease.lease_duration_seconds.and_then(|it| u64::try_from(it).ok());
        seconds.is_some_and(|seconds| now - *since > Duration::from_secs(seconds))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_ready_pod_that_stays_is_without_fault() {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let waiting =
            |reason| json!({"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
        let leaving = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        let cases = [
            (json!([{"status": ready}]), None),
            (json!([{"status": {"phase": "Pending"}}, {"status": ready}]), None),
            (json!([]), Some(Fault::Absent)),
            (json!([{"status": {"phase": "Pending"}}]), Some(Fault::Absent)),
            (json!([{"metadata": leaving, "status": ready}]), Some(Fault::Absent)),
            (json!([{"status": waiting("ContainerCreating")}]), Some(Fault::Absent)),
            (json!([{"status": waiting(FAILURES[0])}]), Some(Fault::Failing(FAILURES[0]))),
            (json!([{"metadata": leaving, "status": waiting(FAILURES[0])}]), Some(Fault::Absent)),
        ];
        for (pods, expected) in cases {
            let parsed: Vec<Pod> = serde_json::from_value(pods.clone()).unwrap();
            assert_eq!(Fault::of(&parsed), expected, "{pods}");
        }
    }

    #[test]
    fn a_lease_lapses_once_it_has_not_changed_for_its_duration() {
        let (mut watch, start) = (LeaseWatch::default(), Instant::now());
        let turns = [
            (0, None, false),
            (137, None, false),
            (138, None, true),
            (139, Some("new"), false),
            (276, Some("new"), false),
            (277, Some("new"), true),
        ];
        for (second, holder, expected) in turns {
            let lease = LeaseSpec {
                holder_identity: holder.map(Into::into),
                lease_duration_seconds: Some(137),
                ..LeaseSpec::default()
            };
            let now = start + Duration::from_secs(second);
            assert_eq!(watch.has_lapsed(lease, now), expected, "{second}");
        }
    }
}
