//! The steps of a delivery, from label to workload, up to the first that has not been passed.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;
use towline_schema::{
    argo::Application,
    cluster::{HEARTBEAT_GRACE, ManagedCluster, last_heartbeat},
    meta::{Meta, ObjectKey},
    pull::{self, Model, PullWork, wire::condition as hub_condition},
    report::Problem,
    work::{ManifestWork, wire::condition},
};
use towline_status_aggregator::{Stage, Standing, age};
use towline_switch::State;

use crate::commands::{
    rollout::Summary,
    status::switch_notice,
    survey::{Ungenerated, why_unselected},
};

pub(super) struct Facts<'a> {
    pub(super) key: &'a ObjectKey,
    pub(super) application: Option<Arc<Application>>,
    pub(super) standing: Option<Arc<Standing>>,
    pub(super) works: Vec<Arc<ManifestWork>>,
    pub(super) switch: Option<State>,
    pub(super) cluster: Option<Arc<ManagedCluster>>,
    pub(super) heartbeat: Option<Arc<Lease>>,
    pub(super) now: Timestamp,
}

#[derive(Serialize)]
pub(super) struct Step {
    pub(super) name: &'static str,
    pub(super) outcome: Outcome,
    pub(super) detail: String,
    pub(super) advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Outcome {
    Ok,
    /// Passed, with something that the reader should know.
    Note,
    /// Not passed, but it may yet be without help.
    Waiting,
    Stuck,
}

impl Outcome {
    pub(super) fn is_stop(self) -> bool {
        matches!(self, Self::Waiting | Self::Stuck)
    }

    pub(super) fn at(self, name: &'static str, detail: impl Into<String>) -> Step {
        Step { name, outcome: self, detail: detail.into(), advice: None }
    }
}

impl Step {
    pub(super) fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }
}

pub(super) fn follow(facts: &Facts<'_>) -> Vec<Step> {
    let Some(application) = &facts.application else { return gone(facts) };
    let Some(standing) = &facts.standing else {
        let why = why_unselected(application).unwrap_or_default();
        let advice = "correct that on the Application, or in its ApplicationSet's template.";
        return vec![Outcome::Stuck.at("selection", why).advise(advice)];
    };
    let mut works = facts.works.iter().filter_map(|work| PullWork::new(work));
    let own = works
        .find(|work| work.cluster() == standing.cluster && work.work().name() == standing.work);
    let delivery = Delivery { facts, standing, work: own };
    let cluster = &standing.cluster;
    let steps = match &standing.mirror_of {
        Some(original) => vec![
            Outcome::Note
                .at("mirror", format!("A read-only mirror of {original}, which {cluster} owns.")),
            delivery.cluster(),
            // The hub can request nothing for it.
            Step { advice: None, ..delivery.sync() },
            delivery.health(),
        ],
        None => vec![
            Outcome::Ok.at(
                "selection",
                match pull::model(application) {
                    Some(Model::Agent) => format!("Agent mode delivers it to {cluster}."),
                    _ => format!("Labelled for delivery to {cluster}."),
                },
            ),
            delivery.switch(),
            delivery.work(),
            delivery.cluster(),
            delivery.agent(),
            delivery.sync(),
            delivery.health(),
        ],
    };
    // What is wrong with a workload can be told even when it is out of sync.
    let ends = |step: &Step| step.outcome.is_stop() && standing.stage != Stage::Reported;
    let shown = steps.iter().position(ends).map_or(steps.len(), |last| last + 1);
    steps.into_iter().take(shown).collect()
}

/// Comes before the other steps, which go on with what the set generated earlier.
pub(super) fn ungenerated(Ungenerated { name, reason, .. }: &Ungenerated) -> Step {
    Outcome::Stuck.at("generation", format!("ApplicationSet {name} is not up to date: {reason}."))
}

/// Comes before the delivery, which is of whichever change the Application has been handed. A
/// named `application` is held up by the rollout only while it waits for its turn.
pub(super) fn rollout(rollout: &Summary, application: Option<&str>) -> Step {
    let turn = application.and_then(|application| rollout.turn_of(application));
    let outcome = match application {
        _ if turn.is_none() && rollout.is_complete() && rollout.remarks.is_empty() => Outcome::Ok,
        Some(_) if turn.is_none() => Outcome::Note,
        None if rollout.is_complete() => Outcome::Note,
        _ if rollout.is_at_rest() => Outcome::Stuck,
        _ => Outcome::Waiting,
    };
    let detail: Vec<_> = turn.into_iter().chain([rollout.account()]).collect();
    let Summary { namespace, name, .. } = rollout;
    let follow = || format!("follow it: towline rollout status {name} -n {namespace}");
    let advice = rollout.advice().or_else(|| (outcome == Outcome::Waiting).then(follow));
    Step { advice, ..outcome.at("rollout", detail.join("\n")) }
}

/// For a name that is only that of an empty set, or of works whose Application was deleted.
fn gone(Facts { key, works, .. }: &Facts<'_>) -> Vec<Step> {
    let ObjectKey { namespace, name } = key;
    if works.is_empty() {
        let step = Outcome::Stuck.at("selection", "The ApplicationSet has no Applications.");
        return vec![step.advise(format!(
            "check its generators and conditions: kubectl describe applicationset -n {namespace} {name}"
        ))];
    }
    let leftover = |work: PullWork<'_>| {
        let left = format!("The Application is gone, and its work {} remains.", work.work().key());
        match work.hold().filter(|hold| !hold.approved) {
            Some(hold) => Outcome::Stuck
                .at("deletion", format!("{left}\nHeld ({}): {}", hold.reason, hold.message))
                .advise(format!("see what it would remove: towline deletions list -n {namespace}")),
            None => Outcome::Waiting.at("deletion", left).advise(format!(
                "if this lasts, check the hub and the agent of {}.",
                work.cluster()
            )),
        }
    };
    works.iter().filter_map(|work| PullWork::new(work)).map(leftover).collect()
}

pub(super) struct Delivery<'a> {
    pub(super) facts: &'a Facts<'a>,
    pub(super) standing: &'a Standing,
    work: Option<PullWork<'a>>,
}

impl Delivery<'_> {
    fn is_on_the_hub(&self) -> bool {
        matches!(self.standing.stage, Stage::NoWork | Stage::WorkOutdated)
    }

    /// The standing's own account, and for how long it has held.
    pub(super) fn reason(&self) -> String {
        format!("{}{}", self.standing.reason.as_deref().unwrap_or_default(), self.lasting())
    }

    pub(super) fn lasting(&self) -> String {
        let since = self.standing.since;
        since.map(|since| format!(" (for {})", age(since, self.facts.now))).unwrap_or_default()
    }

    pub(super) fn problems(&self, of_the_hub: bool) -> Vec<&Problem> {
        let hubs = [hub_condition::ERROR, hub_condition::WARNING];
        let problems = self.standing.problems.iter();
        problems.filter(|problem| hubs.contains(&problem.kind.as_str()) == of_the_hub).collect()
    }

    fn switch(&self) -> Step {
        match self.facts.switch.as_ref().map(switch_notice) {
            None => Outcome::Note.at("switch", "Not known: see `towline pull-model status`."),
            Some(None) => Outcome::Ok.at("switch", "The pull model is on."),
            Some(Some(off)) if self.is_on_the_hub() => Outcome::Stuck.at("switch", off),
            Some(Some(off)) => Outcome::Note.at("switch", off),
        }
    }

    fn work(&self) -> Step {
        let Standing { namespace, name, cluster, work, stage, frozen, .. } = self.standing;
        // The hub repeats a failure of the agent, which has a step of its own.
        let said = self.problems(true).into_iter().find(|_| *stage != Stage::ApplyFailed);
        let current = format!("{cluster}/{work} carries the current spec.");
        let thaw = format!("towline thaw -n {namespace} {name}");
        match (self.is_on_the_hub(), said) {
            (true, _) if *frozen => Outcome::Stuck
                .at("work", "Its work is frozen, and carries an older spec.")
                .advise(thaw),
            (true, Some(said)) => {
                Outcome::Stuck.at("work", format!("{}{}", said.message, self.lasting()))
            }
            (true, None) => Outcome::Waiting
                .at("work", format!("{} The hub gives no reason.", self.reason()))
                .advise("if this lasts, check that `towline hub` is running, and read its log."),
            (false, _) if *frozen => Outcome::Note
                .at("work", format!("{current} It is frozen: edits will wait."))
                .advise(thaw),
            (false, Some(said)) => Outcome::Note.at("work", said.message.clone()),
            (false, None) => Outcome::Ok.at("work", current),
        }
    }

    fn cluster(&self) -> Step {
        let name = &self.standing.cluster;
        let Facts { cluster, heartbeat, now, .. } = self.facts;
        let renewed = heartbeat.as_deref().and_then(last_heartbeat);
        match (cluster, renewed) {
            (None, _) if self.standing.stage == Stage::ClusterSilent => Outcome::Stuck
                .at("cluster", self.reason())
                .advise(format!("register {name} again, or finish with `towline cluster remove`.")),
            _ if self.standing.stage == Stage::ClusterSilent => Outcome::Stuck
                .at("cluster", self.reason())
                .advise(format!("check that {name} is up, and that its agent can reach the hub.")),
            (None, _) => Outcome::Note.at("cluster", format!("There is no ManagedCluster {name}.")),
            (Some(_), None) => Outcome::Note.at("cluster", "It has not sent a heartbeat yet."),
            (Some(cluster), Some(time)) => {
                let last = format!("Last heartbeat {} ago.", age(time, *now));
                let silence = Duration::try_from(now.duration_since(time)).unwrap_or_default();
                if silence <= cluster.heartbeat_interval() * HEARTBEAT_GRACE {
                    return Outcome::Ok.at("cluster", last);
                }
                let doubt = "That is overdue, so what follows may be out of date.";
                Outcome::Note.at("cluster", format!("{last} {doubt}")).advise(format!(
                    "check that `towline hub` is running, that {name} is up, and its clock."
                ))
            }
        }
    }

    fn agent(&self) -> Step {
        let cluster = &self.standing.cluster;
        let remarks = self.agents_remarks();
        let told =
            |first: String| [first].iter().chain(&remarks).cloned().collect::<Vec<_>>().join("\n");
        match self.standing.stage {
            Stage::NotApplied => Outcome::Waiting.at("agent", self.reason()).advise(format!(
                "if this lasts, check that the agent on {cluster} is running, with \
                 --spoke-cluster-name={cluster}: towline cluster list"
            )),
            Stage::ApplyFailed => Outcome::Stuck.at("agent", told(self.reason())).advise(format!(
                "correct the Application, or have the admin of {cluster} remove that cause; the agent retries."
            )),
            Stage::CopyMissing if self.standing.frozen => Outcome::Stuck
                .at("agent", self.reason())
                .advise("thaw the work; the agent creates nothing for a frozen one."),
            Stage::CopyMissing => Outcome::Stuck
                .at("agent", told(self.reason()))
                .advise(format!("the agent creates it again; if this lasts, something on {cluster} keeps deleting it.")),
            _ if remarks.is_empty() => Outcome::Ok.at("agent", "It has applied the work."),
            _ => Outcome::Note.at("agent", told("It has answered the work, but:".into())),
        }
    }

    /// Pauses, and failures of the work's other objects.
    fn agents_remarks(&self) -> Vec<String> {
        let status = self.work.and_then(|work| work.work().status.as_ref());
        let copy = self.work.and_then(PullWork::copy_status);
        let manifests = status.iter().flat_map(|status| &status.resource_status.manifests);
        let remarks = manifests.filter_map(|manifest| {
            let is_copy = copy.is_some_and(|copy| std::ptr::eq(copy, manifest));
            let failed = manifest
                .condition(condition::APPLIED)
                .filter(|condition| condition.status == "False");
            let paused = manifest
                .condition(condition::PAUSED)
                .filter(|condition| condition.status == "True");
            let (remark, meta) = (paused.or(failed.filter(|_| !is_copy))?, &manifest.resource_meta);
            Some(format!("{} {}: {}", meta.kind, meta.name, remark.message))
        });
        remarks.collect()
    }
}
