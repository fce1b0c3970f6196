use serde_json::{Value, json};
use towline_schema::{
    argo::Application,
    cluster::AVAILABLE,
    details::Details,
    pull::{self, PullWork, wire::*},
    work::ManifestWork,
};

use super::*;
use crate::testing::decode;

const EARLIER: &str = "2026-01-01T10:00:00Z";

/// A converged delivery, which each test disturbs.
struct Delivery {
    hub_revision: &'static str,
    work_revision: &'static str,
    compared_revision: Option<&'static str>,
    generation: i64,
    answered: i64,
    applied: &'static str,
    available: &'static str,
    health: Option<&'static str>,
    cluster: Option<&'static str>,
    is_registered: bool,
    has_work: bool,
    /// Of the copy on the spoke, if the agent tells.
    live_revision: Option<&'static str>,
}

const CONVERGED: Delivery = Delivery {
    hub_revision: "v2",
    work_revision: "v2",
    compared_revision: Some("v2"),
    generation: 2,
    answered: 2,
    applied: "True",
    available: "True",
    health: Some("Healthy"),
    cluster: None,
    is_registered: true,
    has_work: true,
    live_revision: None,
};

fn spec(revision: &str, destination: &Value) -> Value {
    json!({"project": "p", "source": {"targetRevision": revision}, "destination": destination})
}

impl Delivery {
    fn application(&self) -> Application {
        decode(&json!({
            "metadata": {
                "namespace": "team", "name": "web", "uid": "0a1b2c",
                "labels": {label::PULL: "true"}, "annotations": {annotation::CLUSTER: "east"},
            },
            "spec": spec(self.hub_revision, &json!({"name": "east", "namespace": ""})),
        }))
    }

    fn work(&self) -> ManifestWork {
        let local =
            json!({"server": "https://kubernetes.default.svc", "name": "", "namespace": "team"});
        let condition = |type_, status| json!({"type": type_, "status": status, "reason": "R", "message": "why", "lastTransitionTime": EARLIER, "observedGeneration": self.answered});
        let compared_to = self.compared_revision.map(|revision| spec(revision, &local));
        let live = self.live_revision.map(|revision| spec(revision, &local));
        let details =
            Details::of(&json!({"spec": live, "status": {"sync": {"comparedTo": compared_to}}}));
        let plain = self.health.iter().flat_map(|&health| {
            [(feedback::HEALTH, health), (feedback::SYNC, "Synced"), (feedback::REVISION, "abc")]
        });
        let values: Vec<_> = plain
            .map(|(name, text)| json!({"name": name, "fieldValue": {"type": "String", "string": text}}))
            .chain(details.to_feedback().iter().map(|value| json!(value)))
            .collect();
        let copy = json!({"ordinal": 0, "group": "argoproj.io", "resource": "applications", "namespace": "team", "name": "web"});
        decode(&json!({
            "metadata": {
                "namespace": "east", "name": "web-0a1b2", "generation": self.generation,
                "labels": {label::PULL: "true"}, "annotations": {annotation::HUB_NAME: "web"},
            },
            "spec": {
                "workload": {"manifests": [{"kind": "Application", "spec": spec(self.work_revision, &local)}]},
                "manifestConfigs": [{"resourceIdentifier": copy}],
            },
            "status": {"resourceStatus": {"manifests": [{
                "resourceMeta": copy,
                "conditions": [condition("Applied", self.applied), condition("Available", self.available)],
                "statusFeedback": {"values": values},
            }]}},
        }))
    }

    fn judge(&self, before: Option<Tenure>) -> (Standing, Option<Tenure>) {
        let (application, work) = (self.application(), self.work());
        let judged = |status| {
            decode(&json!({"status": {"conditions": [{"type": AVAILABLE, "status": status}]}}))
        };
        let heartbeat = decode(&json!({"spec": {"renewTime": "2026-01-01T10:00:00.123456Z"}}));
        let cluster = self.cluster.map_or_else(|| decode(&json!({})), judged);
        let seen = Evidence {
            application: &application,
            target: pull::target(&application).unwrap(),
            work: PullWork::new(&work).filter(|_| self.has_work),
            cluster: self.is_registered.then_some(&cluster),
            heartbeat: Some(&heartbeat),
        };
        judge(seen, before)
    }
}

#[test]
fn only_a_report_on_the_current_spec_counts() {
    use {Stage::*, Verdict::*};
    let cases = [
        (CONVERGED, Reported, Ready),
        (Delivery { compared_revision: None, ..CONVERGED }, Reported, Ready),
        (Delivery { cluster: Some("True"), ..CONVERGED }, Reported, Ready),
        (Delivery { health: Some("Degraded"), ..CONVERGED }, Reported, Failing),
        (Delivery { has_work: false, ..CONVERGED }, NoWork, Pending),
        (Delivery { hub_revision: "v3", ..CONVERGED }, WorkOutdated, Pending),
        (Delivery { answered: 1, ..CONVERGED }, NotApplied, Pending),
        (Delivery { answered: 1, live_revision: Some("v2"), ..CONVERGED }, Reported, Ready),
        (Delivery { answered: 1, live_revision: Some("v1"), ..CONVERGED }, NotApplied, Pending),
        (
            Delivery { answered: 1, live_revision: Some("v2"), applied: "False", ..CONVERGED },
            NotApplied,
            Pending,
        ),
        (Delivery { is_registered: false, ..CONVERGED }, ClusterSilent, Silent),
        (Delivery { is_registered: false, has_work: false, ..CONVERGED }, NoWork, Pending),
        (Delivery { applied: "False", ..CONVERGED }, ApplyFailed, Failing),
        (Delivery { available: "False", ..CONVERGED }, CopyMissing, Failing),
        (Delivery { health: None, ..CONVERGED }, NotCompared, Pending),
        (Delivery { compared_revision: Some("v1"), ..CONVERGED }, NotCompared, Pending),
        (Delivery { cluster: Some("Unknown"), ..CONVERGED }, ClusterSilent, Silent),
        (Delivery { cluster: Some("False"), ..CONVERGED }, ClusterSilent, Silent),
    ];
    for (row, (delivery, stage, verdict)) in cases.into_iter().enumerate() {
        let (standing, _) = delivery.judge(None);
        assert_eq!((standing.stage, standing.verdict()), (stage, verdict), "row {row}");
        let is_unknown = standing.sync == "Unknown" && standing.health == "Unknown";
        assert_eq!(is_unknown, stage != Reported, "row {row}");
    }
}

#[test]
fn a_new_generation_keeps_the_status_only_if_the_spec_is_the_same() {
    let with_ocms_agent = Delivery { compared_revision: None, ..CONVERGED };
    let (converged, tenure) = with_ocms_agent.judge(None);
    let relabelled = Delivery { generation: 3, ..with_ocms_agent };
    assert_eq!(relabelled.judge(tenure).0, converged);

    let edited = Delivery { hub_revision: "v3", work_revision: "v3", ..relabelled };
    let (standing, tenure) = edited.judge(tenure);
    assert_eq!((standing.stage, standing.revision), (Stage::NotApplied, None));

    let reverted = Delivery { generation: 4, answered: 3, ..with_ocms_agent };
    assert_eq!(reverted.judge(tenure).0.stage, Stage::NotApplied);
    let unheard_of = Delivery { generation: 4, live_revision: Some("v2"), ..CONVERGED };
    assert_eq!(unheard_of.judge(tenure).0.stage, Stage::NotApplied);
    assert_eq!(Delivery { answered: 4, ..unheard_of }.judge(tenure).0.stage, Stage::Reported);
}

#[test]
fn a_silent_cluster_says_when_it_was_last_seen() {
    let (standing, _) = Delivery { cluster: Some("Unknown"), ..CONVERGED }.judge(None);
    let expected = format!("Cluster east is unavailable; last seen at {EARLIER}");
    assert_eq!(standing.headline(), Some(expected.as_str()));
}

#[test]
fn only_what_is_written_from_a_standing_is_no_evidence() {
    use towline_schema::report::condition::{ADDITIONAL_STATUS, SPOKE_ERROR};
    let with = |type_| json!({"status": {"conditions": [{"type": type_, "message": "why"}]}});
    let cases = [
        (json!({"metadata": {"resourceVersion": "8", "generation": 8}}), true),
        (json!({"status": {"health": {"status": "Healthy"}, "sync": {"revision": "abc"}}}), true),
        (with(ADDITIONAL_STATUS), true),
        (with(SPOKE_ERROR), true),
        (with(condition::ERROR), false),
        (with(condition::ROUTE), false),
        (json!({"spec": {"project": "other"}}), false),
        (json!({"metadata": {"uid": "successor"}}), false),
        (json!({"metadata": {"deletionTimestamp": EARLIER}}), false),
        (json!({"metadata": {"labels": {label::PULL: "true"}}}), false),
        (json!({"metadata": {"annotations": {annotation::CLUSTER: "west"}}}), false),
    ];
    for (change, expected) in cases {
        assert_eq!(
            is_same_evidence(&Application::default(), &decode(&change)),
            expected,
            "{change}"
        );
    }
}
