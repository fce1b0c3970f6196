//! What follows from the state of Argo CD on a cluster. Nothing here asks a server.

use std::sync::Arc;

use kube::{Resource, core::ObjectMeta};
use serde::Deserialize;
use serde_json::Value;
use towline_schema::{
    argo::{self, Application, ApplicationStatus},
    gitops::{Syncer, install},
    meta::{Meta, ObjectKey},
    text::{clip, some_of},
};

use super::{Report, Stage};

/// Short enough that one condition on the hub can tell of several clusters.
const MAX_MESSAGE_BYTES: usize = 500;
const NOT_COMPARED: &str = "its source has not been read yet. If that lasts, see that the \
    agent's --application-namespaces covers the Argo namespace";
const NO_CONTROLLER: &str = "the source has no Deployment or StatefulSet that is labelled as \
    Argo CD's application controller; name another";
const CONTROLLER_GONE: &str = "Argo CD's application controller is gone, and the agent has stood \
    aside; delete the key git-sync from the agent's ConfigMap towline-stood-aside, and restart it";

/// What the agent does about Applications.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Off,
    Starting,
    /// It syncs, and never stands aside.
    Regardless,
    InCharge,
    /// It is in charge of the hub's own cluster.
    OnTheHub,
    Aside,
}

/// How much there is of Argo CD's application controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Presence {
    Absent,
    Idle,
    Ready,
}

/// What the agent has to sync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    Everything,
    /// Argo CD has the others, but may be too incomplete to mend itself.
    Installation(ObjectKey),
    Nothing,
}

/// The Application that installs Argo CD.
#[derive(Clone, Default, Deserialize, Resource)]
#[resource(inherit = Application)]
#[serde(default)]
pub(super) struct Installation {
    metadata: ObjectMeta,
    spec: Value,
    operation: Value,
    status: Value,
}

pub(super) struct Seen {
    pub(super) role: Role,
    pub(super) controller: Presence,
    pub(super) installation: Option<Arc<Installation>>,
}

impl Seen {
    pub(super) fn duty(&self) -> Duty {
        match (self.controller, &self.installation) {
            (Presence::Absent, _) | (Presence::Idle, Some(_)) => Duty::Everything,
            (Presence::Ready, Some(app)) if app.stage(Presence::Ready) != Stage::Complete => {
                Duty::Installation(app.key())
            }
            _ => Duty::Nothing,
        }
    }

    /// What syncs on the cluster, or `None` if that is not known.
    pub(super) fn syncer(&self) -> Option<Syncer> {
        match (self.role, self.controller) {
            (_, Presence::Ready) => Some(Syncer::ArgoCd),
            (Role::Off, _) | (Role::Aside, Presence::Absent) => Some(Syncer::Nobody),
            (Role::InCharge | Role::OnTheHub, _) | (Role::Regardless, Presence::Absent) => {
                Some(Syncer::Towline)
            }
            _ => None,
        }
    }

    pub(super) fn report(&self) -> Option<Report> {
        let app = match (self.role, &self.installation) {
            (Role::Regardless, _) => return Some(Report::TakesOver),
            (Role::OnTheHub, _) => return Some(Report::OnTheHub),
            (Role::InCharge, None) if self.controller == Presence::Absent => {
                return Some(Report::Able);
            }
            (Role::InCharge | Role::Aside, Some(app)) => app,
            _ => return None,
        };
        let stage = match (self.role, app.stage(self.controller)) {
            (Role::Aside, _) if self.controller == Presence::Absent => {
                Stage::Failing(CONTROLLER_GONE.into())
            }
            (Role::InCharge, Stage::Complete) => {
                Stage::Waiting("the agent is standing aside".into())
            }
            (_, stage) => stage,
        };
        let digest = app.annotation(install::DIGEST).unwrap_or_default().into();
        Some(Report::Begun { namespace: app.key().namespace, digest, stage })
    }
}

impl Installation {
    fn stage(&self, controller: Presence) -> Stage {
        let status: ApplicationStatus =
            serde_json::from_str(&self.status.to_string()).unwrap_or_default();
        let short = |message: &str| clip(message, MAX_MESSAGE_BYTES);
        let (waiting, failing) =
            (|it: &str| Stage::Waiting(short(it)), |it: &str| Stage::Failing(short(it)));
        let is_current = status.sync.compared_to.map(|compared| compared.is_about(&self.spec));
        let error = status.conditions.iter().find(|condition| condition.type_.ends_with("Error"));
        let phase = status.operation_state.phase.as_str();
        let told = self.status["operationState"]["message"].as_str().filter(|it| !it.is_empty());
        // Nothing is pruned, so what an earlier source left keeps it OutOfSync for good.
        let is_applied = status.sync.status != argo::UNKNOWN
            && self.resources().all(|it| it["status"] == argo::SYNCED || it["hook"] == true);

        if let Some(error) = error.filter(|_| is_current != Some(false)) {
            failing(&error.message)
        } else if is_current != Some(true) {
            waiting(NOT_COMPARED)
        } else if phase == argo::RUNNING || !self.operation.is_null() {
            waiting(told.filter(|_| phase == argo::RUNNING).unwrap_or("it is syncing"))
        } else if !is_applied && matches!(phase, "Failed" | "Error") {
            failing(told.unwrap_or("its sync has failed"))
        } else if !is_applied {
            waiting("it is not Synced yet")
        } else if controller == Presence::Absent {
            failing(NO_CONTROLLER)
        } else if status.health.status != argo::HEALTHY {
            let message = format!("it is {}{}", status.health.status, self.unhealthy());
            if status.health.status == "Degraded" { failing(&message) } else { waiting(&message) }
        } else if controller == Presence::Idle {
            waiting("its application controller has no ready replica")
        } else {
            Stage::Complete
        }
    }

    /// Those of its source.
    fn resources(&self) -> impl Iterator<Item = &Value> {
        let all = self.status["resources"].as_array().into_iter().flatten();
        all.filter(|resource| resource["requiresPruning"] != true)
    }

    fn unhealthy(&self) -> String {
        let names: Vec<_> = (self.resources())
            .filter(|it| it["health"]["status"].as_str().is_some_and(|it| it != argo::HEALTHY))
            .filter_map(|it| Some(format!("{} {}", it["kind"].as_str()?, it["name"].as_str()?)))
            .collect();
        if names.is_empty() { String::new() } else { format!(", because of {}", some_of(names, 3)) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Presence::*, *};

    /// A complete one, but for these fields of its status.
    fn installation(changes: &Value) -> Arc<Installation> {
        let spec = json!({"source": {"repoURL": "r", "path": "p"}});
        let mut status = json!({
            "sync": {"status": "Synced", "comparedTo": spec},
            "health": {"status": "Healthy"},
            "operationState": {"phase": "Succeeded"},
            "resources": [{"status": "Synced"}],
        });
        status.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        Arc::new(Installation { spec, status, ..Installation::default() })
    }

    #[test]
    fn the_agent_is_needed_until_the_installation_is_synced_and_healthy() {
        let leftover = json!([{"status": "OutOfSync", "requiresPruning": true}]);
        let redis = json!([{"kind": "Deployment", "name": "redis", "status": "Synced", "health": {"status": "Degraded"}}]);
        let older =
            json!({"status": "Synced", "comparedTo": {"source": {"repoURL": "r", "path": "q"}}});
        let error = json!([{"type": "ComparisonError", "message": "no such path"}]);
        let failed = json!({"phase": "Failed", "message": "refused"});
        let cases = [
            (json!({}), "Complete"),
            (json!({"resources": leftover}), "Complete"),
            (json!({"sync": null}), "Waiting(\"its source"),
            (json!({"sync": older, "conditions": error}), "Waiting(\"its source"),
            (json!({"conditions": error}), "Failing(\"no such path"),
            (
                json!({"operationState": {"phase": "Running", "message": "a hook"}}),
                "Waiting(\"a hook",
            ),
            (json!({"resources": [{"status": "OutOfSync"}]}), "Waiting(\"it is not Synced"),
            (
                json!({"resources": [{"status": "OutOfSync"}], "operationState": failed}),
                "Failing(\"refused",
            ),
            (
                json!({"health": {"status": "Degraded"}, "resources": redis}),
                "Failing(\"it is Degraded, because of Deployment redis",
            ),
        ];
        for (changes, expected) in cases {
            let app = installation(&changes);
            let stage = format!("{:?}", app.stage(Ready));
            assert!(stage.starts_with(expected), "{changes}: {stage}");
            let duty = |controller| {
                Seen { role: Role::InCharge, controller, installation: Some(Arc::clone(&app)) }
                    .duty()
            };
            let last =
                if stage == "Complete" { Duty::Nothing } else { Duty::Installation(app.key()) };
            assert_eq!([Absent, Idle, Ready].map(duty), [Duty::Everything, Duty::Everything, last]);
        }
    }

    #[test]
    fn only_an_agent_in_charge_of_a_cluster_without_argo_cd_offers_to_install() {
        let cases = [
            (Role::InCharge, Absent, Some(Syncer::Towline), Some(Report::Able)),
            (Role::InCharge, Ready, Some(Syncer::ArgoCd), None),
            (Role::OnTheHub, Absent, Some(Syncer::Towline), Some(Report::OnTheHub)),
            (Role::Regardless, Absent, Some(Syncer::Towline), Some(Report::TakesOver)),
            (Role::Starting, Absent, None, None),
            (Role::Aside, Absent, Some(Syncer::Nobody), None),
            (Role::Aside, Idle, None, None),
            (Role::Off, Idle, Some(Syncer::Nobody), None),
            (Role::Off, Ready, Some(Syncer::ArgoCd), None),
        ];
        for (role, controller, syncer, report) in cases {
            let seen = Seen { role, controller, installation: None };
            assert_eq!((seen.syncer(), seen.report()), (syncer, report), "{role:?} {controller:?}");
            assert_eq!(seen.duty() == Duty::Everything, controller == Absent);
        }
    }
}
