//! Keeping syncs within the sync windows of their project.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::Resource;
use towline_schema::{
    argo::{AppProject, IN_CLUSTER_SERVER},
    meta::Meta,
    pull::wire::annotation::HUB_DESTINATION,
};

use super::{Pass, Survey};
use crate::{
    compare::ManagedResource,
    fault::Fault,
    spec::{Applicant, Operation, Subject, Windows},
    status::{Condition, Stage},
    sync::Decision,
};

/// The queue's timers stand still while a machine is suspended, and do not follow its clock.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);

impl Pass<'_> {
    /// What is left of a decision once the windows have had their say.
    pub(super) fn within_windows(&mut self, survey: &Survey, decision: Decision) -> Decision {
        let running = self.status.operation.as_ref().filter(|state| state.stage() != Stage::Ended);
        let running = running.map(|state| applicant(&state.operation, Some(state.started_at)));
        match decision {
            _ if survey.resolved.project.sync_windows().next().is_none() => decision,
            Decision::Nothing | Decision::Terminate => decision,
            Decision::Start(ref operation) if operation.is_dry_run() => decision,
            Decision::Start(ref operation) | Decision::Heal(ref operation) => {
                let Some(why) = self.closure(survey, applicant(operation, None)) else {
                    return decision;
                };
                let may_go_on = running.is_some_and(|sync| self.closure(survey, sync).is_none());
                if may_go_on {
                    // To refuse the request now would end that sync halfway.
                    return Decision::Continue;
                } else if self.requested.is_some() {
                    // As Argo CD's API does. Nobody expects a request to run hours later.
                    self.reject(operation.clone(), &Fault::Invalid(format!("not synced: {why}")));
                } else if running.is_some() {
                    return self.within_windows(survey, Decision::Continue);
                } else {
                    self.conditions
                        .push((Condition::SyncWindowWarning, format!("not synced: {why}")));
                }
                Decision::Nothing
            }
            Decision::Continue => {
                let Some(why) = running.and_then(|sync| self.closure(survey, sync)) else {
                    return decision;
                };
                // A hook of the paused sync must not keep out a request that the windows allow.
                if let Some(requested) = self.requested.clone().filter(|one| !one.is_dry_run())
                    && self.closure(survey, applicant(&requested, None)).is_none()
                {
                    return Decision::Start(requested);
                }
                self.conditions
                    .push((Condition::SyncWindowWarning, format!("the sync is paused: {why}")));
                Decision::Nothing
            }
        }
    }

    /// Why a sync may not run now, if it may not. It then asks for a pass at the next opening.
    fn closure(&mut self, survey: &Survey, applicant: Applicant) -> Option<String> {
        let (resolved, now) = (&survey.resolved, Timestamp::now());
        let own = resolved.project.cluster_names().chain([IN_CLUSTER_SERVER]);
        let on_the_hub =
            self.app.annotation(HUB_DESTINATION).into_iter().flat_map(|all| all.split(','));
        let subject = Subject {
            application: &resolved.rendered_as.key.name,
            namespace: &resolved.spec.destination.namespace,
            cluster: own.chain(self.context.cluster_name.as_deref()).chain(on_the_hub).collect(),
        };
        let mut windows = Windows::default();
        for (project, written) in resolved.project.sync_windows() {
            let of_project = Windows::governing(&subject, written);
            // The Application that deploys the project must be able to sync the correction.
            let is_project = |resource: &ManagedResource| {
                resource.id.is(AppProject::GROUP, AppProject::KIND) && resource.id.key() == *project
            };
            if let Some(fault) = &of_project.fault
                && !survey.comparison.resources.iter().any(is_project)
            {
                return Some(format!("correct the AppProject {project}: {fault}"));
            }
            windows.extend(project, of_project);
        }
        let closure = windows.closure(applicant, now)?;
        self.wake_after(closure.until.duration_since(now).unsigned_abs().min(LONGEST_SLEEP));
        Some(closure.message)
    }
}

fn applicant(operation: &Operation, started_at: Option<Timestamp>) -> Applicant {
    Applicant { is_manual: !operation.is_automated(), started_at }
}
