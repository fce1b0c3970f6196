//! All that is known of one Application's delivery, and no more.

mod judge;
mod mirror;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
pub(crate) use judge::{Evidence, Tenure, is_same_evidence, judge, lose_sight};
pub(crate) use mirror::judge_mirror;
use serde::{Deserialize, Serialize};
use towline_schema::{
    argo::{HEALTHY, SYNCED},
    details::{Resources, Symptom},
    meta::ObjectKey,
    report::Problem,
    rollout::{Reach, Report},
};

/// One message for all the stages on the way, which a spec passes within milliseconds.
const NOT_REPORTED: &str = "The cluster has not reported on the current spec.";

/// How one Application is doing on its cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Standing {
    /// The Application's namespace on the hub.
    pub namespace: String,
    /// The Application's name.
    pub name: String,
    /// The ApplicationSet that owns it.
    pub set: Option<String>,
    /// The cluster that it is for.
    pub cluster: String,
    /// The name that its work has, or would get.
    pub work: String,
    /// How far its current spec has come.
    pub stage: Stage,
    /// Argo CD's sync status. It is `Unknown` at every stage but [`Stage::Reported`].
    pub sync: String,
    /// Argo CD's health status, likewise.
    pub health: String,
    /// The revision last reported for the current spec.
    pub revision: Option<String>,
    /// The last sync reported for the current spec.
    pub operation: Option<Operation>,
    /// Why the status is not known, or why the spoke says that it is bad.
    pub reason: Option<String>,
    /// Errors and warnings of the hub, then of the spoke.
    pub problems: Vec<Problem>,
    /// What is wrong with its Pods, the worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub symptoms: Vec<Symptom>,
    /// What its running sync waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync_message: Option<String>,
    /// When it came to be so, if that is known.
    pub since: Option<Timestamp>,
    /// Whether its work is frozen.
    pub frozen: bool,
    /// If it is a mirror, its original on the cluster. It then has no work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror_of: Option<ObjectKey>,
    /// The objects that it deploys.
    #[serde(skip)]
    pub resources: Resources,
}

/// A sync on the spoke.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Operation {
    /// Such as `Running`, `Succeeded` or `Failed`.
    pub phase: String,
    /// When it began.
    pub started_at: Option<Timestamp>,
    /// When it ended, if it has and the agent tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// Whether sync and health are from after its end, and no other sync has been requested.
    #[serde(skip)]
    pub(crate) is_last_word: bool,
}

impl Operation {
    pub(crate) fn has_ended(&self) -> bool {
        self.phase == "Succeeded" || self.has_failed()
    }

    /// Whether it has ended, and not well.
    pub fn has_failed(&self) -> bool {
        matches!(self.phase.as_str(), "Failed" | "Error")
    }
}

/// How far an Application's current spec has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum Stage {
    /// The hub has written no work for it.
    NoWork,
    /// Its work carries an older spec.
    WorkOutdated,
    /// The cluster has stopped sending heartbeats, reports itself unavailable, or is unregistered.
    ClusterSilent,
    /// The agent has not applied the work's current spec.
    NotApplied,
    /// The agent tried to, and failed.
    ApplyFailed,
    /// The copy does not exist on the spoke.
    CopyMissing,
    /// The copy has no status, or one that is about an older spec.
    NotCompared,
    /// The spoke has reported on the current spec.
    Reported,
}

/// A standing in one word. The most urgent sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Verdict {
    /// Something has gone wrong.
    Failing,
    /// Nothing is known, because the cluster is silent.
    Silent,
    /// On its way, or waiting for someone.
    Pending,
    /// Synced and Healthy.
    Ready,
}

impl Verdict {
    /// Every verdict, in order.
    pub(crate) const ALL: &[Self] = &[Self::Failing, Self::Silent, Self::Pending, Self::Ready];

    /// The verdict's name, as in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failing => "Failing",
            Self::Silent => "Silent",
            Self::Pending => "Pending",
            Self::Ready => "Ready",
        }
    }
}

impl Standing {
    /// The Application's key.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    /// The key of its set, which is also that of its report.
    pub fn set_key(&self) -> Option<ObjectKey> {
        self.set.as_ref().map(|set| ObjectKey::new(&self.namespace, set))
    }

    /// Whether the current spec is Synced and Healthy.
    pub fn is_ready(&self) -> bool {
        self.sync == SYNCED && self.health == HEALTHY
    }

    /// The standing in one word.
    pub(crate) fn verdict(&self) -> Verdict {
        // A hook that has failed counts no more than its sync does.
        let is_over = self.is_ready() && self.sync_message.is_none();
        let is_failing = matches!(self.stage, Stage::ApplyFailed | Stage::CopyMissing)
            || self.health == "Degraded"
            || self.problems.iter().any(Problem::is_error)
            || (self.symptoms.iter().any(Symptom::is_failure) && !is_over)
            || (self.sync != SYNCED && self.operation.as_ref().is_some_and(Operation::has_failed));
        match self.stage {
            Stage::ClusterSilent => Verdict::Silent,
            _ if is_failing => Verdict::Failing,
            _ if self.is_ready() => Verdict::Ready,
            _ => Verdict::Pending,
        }
    }

    /// What a rollout goes by.
    pub fn report(&self) -> Report {
        let mut report = Report::new(&self.sync, &self.health, &self.problems);
        report.cluster.clone_from(&self.cluster);
        report.revision.clone_from(&self.revision);
        report.reason = self.headline().map(str::to_owned);
        if let Some(operation) = &self.operation {
            report.add_sync(&operation.phase, operation.started_at);
        }
        if self.frozen {
            report.hold = Some("its work is frozen; run `towline thaw`".into());
        }
        report.reach = match self.stage {
            Stage::Reported => Reach::Reported,
            Stage::ClusterSilent => Reach::Silent,
            _ => Reach::Unreported,
        };
        // The errors that a copy has before it is compared may be about its older spec.
        match self.stage {
            Stage::Reported | Stage::NoWork => {}
            Stage::ApplyFailed => report.error.clone_from(&self.reason),
            _ => report.error = None,
        }
        report
    }

    /// The reason that is given while a cluster is silent.
    fn silence(cluster: &str, last_seen: Option<Timestamp>) -> String {
        let when = last_seen.map(|time| format!("; last seen at {time:.0}")).unwrap_or_default();
        format!("Cluster {cluster} is unavailable{when}")
    }

    /// The reason, as it is written where each change of it has a cost.
    pub(crate) fn health_message(&self) -> Option<&str> {
        match self.stage {
            Stage::NoWork | Stage::WorkOutdated | Stage::NotApplied | Stage::NotCompared => {
                Some(NOT_REPORTED)
            }
            _ => self.reason.as_deref(),
        }
    }

    /// Whether an error keeps it from being synced, and its reason is not about that.
    fn is_held_up(&self) -> bool {
        self.problems.iter().any(Problem::is_error)
            && self.symptoms.is_empty()
            && !self.operation.as_ref().is_some_and(Operation::has_failed)
    }

    /// The one thing that a reader should know first, if anything is amiss.
    pub fn headline(&self) -> Option<&str> {
        let message = |problem: &'_ &Problem| !problem.message.is_empty();
        let mut problems = self.problems.iter().filter(message);
        let problem = problems.clone().find(|problem| problem.is_error()).or(problems.next());
        let (problem, reason) =
            (problem.map(|problem| problem.message.as_str()), self.reason.as_deref());
        match self.stage {
            Stage::NoWork | Stage::WorkOutdated => problem.or(reason),
            // An object that is missing is only the effect of an error.
            Stage::Reported if self.health == "Missing" && self.is_held_up() => problem.or(reason),
            _ => reason.or(problem),
        }
    }
}
