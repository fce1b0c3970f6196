//! What a rollout needs to know of how an Application is doing on its current spec.

use jiff::Timestamp;

use crate::{
    argo::{Application, HEALTHY, SYNCED},
    report::Problem,
    sync::{CONFIRMATION_REQUIRED, PRUNE_HELD, SYNC_ERROR, SYNC_WINDOW},
};

/// The conditions that wait for a person or a window, and are no fault of a change.
const HOLDS: [&str; 3] = [PRUNE_HELD, CONFIRMATION_REQUIRED, SYNC_WINDOW];

/// It comes from the Application's work, or from its own status if it is synced where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Its cluster, if the hub delivers it to one.
    pub cluster: String,
    /// Whether the rest is known.
    pub reach: Reach,
    /// Whether it is Synced, or OutOfSync. `None` if it could not be compared.
    pub is_synced: Option<bool>,
    /// Its health.
    pub health: Wellbeing,
    /// What it was compared with. The revisions of several sources are joined by commas.
    pub revision: Option<String>,
    /// How its running or last sync stands.
    pub sync: Option<SyncPhase>,
    /// When that began.
    pub sync_started: Option<Timestamp>,
    /// Why it cannot be delivered, rendered or compared.
    pub error: Option<String>,
    /// What it waits for that only a person or a sync window can give.
    pub hold: Option<String>,
    /// Why it is not Ready, in its cluster's words.
    pub reason: Option<String>,
}

/// Whether a cluster has answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    /// Not about the current spec.
    #[default]
    Unreported,
    /// It has stopped sending heartbeats.
    Silent,
    /// About the current spec.
    Reported,
}

/// The health statuses that a rollout tells apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wellbeing {
    /// It works.
    Healthy,
    /// It has broken.
    Degraded,
    /// It may yet do either.
    #[default]
    Undecided,
}

/// The phases of a sync that a rollout tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncPhase {
    /// It has not ended, or will be retried.
    Running,
    /// It has ended well.
    Succeeded,
    /// It has ended otherwise.
    Failed,
}

impl Report {
    /// Reads Argo CD's words for the sync status and the health, and its conditions.
    pub fn new(sync: &str, health: &str, problems: &[Problem]) -> Self {
        let is_hold = |problem: &&Problem| HOLDS.contains(&problem.kind.as_str());
        // That condition repeats how the last sync ended, which may have been of another change.
        let is_error = |it: &&Problem| it.is_error() && !is_hold(it) && it.kind != SYNC_ERROR;
        Self {
            is_synced: [SYNCED, "OutOfSync"].contains(&sync).then_some(sync == SYNCED),
            health: match health {
                HEALTHY => Wellbeing::Healthy,
                "Degraded" => Wellbeing::Degraded,
                _ => Wellbeing::Undecided,
            },
            error: problems.iter().find(is_error).map(|problem| problem.message.clone()),
            hold: problems.iter().find(is_hold).map(|problem| problem.message.clone()),
            ..Self::default()
        }
    }

    /// Reads Argo CD's word for the phase of a sync.
    pub fn add_sync(&mut self, phase: &str, started: Option<Timestamp>) {
        self.sync_started = started;
        self.sync = match phase {
            "" => None,
            "Succeeded" => Some(SyncPhase::Succeeded),
            "Failed" | "Error" => Some(SyncPhase::Failed),
            _ => Some(SyncPhase::Running),
        };
    }

    /// The report of an Application that is synced on the cluster where it is stored.
    pub fn of(application: &Application) -> Self {
        let (status, spec) = (&application.status, application.spec.as_ref());
        let spec = spec.and_then(|spec| spec.parse().ok()).unwrap_or_default();
        if !status.sync.compared_to.is_some_and(|compared| compared.is_about(&spec)) {
            return Self::default();
        }
        let problems = status.conditions.iter();
        let problems: Vec<_> = problems
            .map(|it| Problem { kind: it.type_.clone(), message: it.message.clone() })
            .collect();
        let mut report = Self::new(&status.sync.status, &status.health.status, &problems);
        let operation = &status.operation_state;
        report.add_sync(&operation.phase, operation.started_at.parse().ok());
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let first_error = problems.into_iter().find(Problem::is_error);
        Self {
            reach: Reach::Reported,
            revision: known(&status.sync.revision),
            reason: first_error.map(|error| error.message).or(known(&status.health.message)),
            ..report
        }
    }

    /// Whether it is Synced and Healthy, with no sync under way.
    pub fn is_ready(&self) -> bool {
        (self.reach, self.is_synced, self.health)
            == (Reach::Reported, Some(true), Wellbeing::Healthy)
            && self.sync != Some(SyncPhase::Running)
    }
}
