//! Asking the server what a sync would do. Nothing is stored, and no hook runs.

use towline_runtime::Error;

use super::{
    apply::{check_recreation, has_conflicts, rehearse, rehearse_creation},
    attempt::Attempt,
    force::Force,
    progress::MAX_FAILURES,
    steps::{Action, Task, plan_steps},
};
use crate::{
    compare::{Diff, ManagedResource, ResourceState},
    fault::Halt,
    resource::ResourceId,
    status::{OperationPhase, ResourceResult, ResultCode},
};

pub(super) const CHANGED: &str = "it would be changed";
pub(super) const CREATED: &str = "it would be created";

impl Attempt<'_> {
    /// A result for each task, in the order of a sync.
    pub(crate) async fn rehearse(&self) -> Result<Vec<ResourceResult>, Error> {
        let (mut results, mut failures) = (Vec::new(), 0);
        for task in plan_steps(&self.pruning(), &self.extent).iter().flatten() {
            let foreseen = match task.action {
                Action::Keep(why) => Ok((ResultCode::PruneSkipped, why)),
                Action::Prune if self.is_unconfirmed(task) => {
                    Ok((ResultCode::Pruned, "it would be pruned, once that is confirmed"))
                }
                Action::Prune => Ok((ResultCode::Pruned, "it would be pruned")),
                Action::Apply | Action::RunHook => {
                    let foreseen = self.about(task, self.rehearse_write(task)).await?;
                    foreseen.map(|message| (ResultCode::Synced, message))
                }
            };
            failures += usize::from(foreseen.is_err());
            results.push(match foreseen {
                Ok((code, message)) => task.result(code, OperationPhase::Succeeded, message),
                Err(fault) => task.failure(fault),
            });
            if failures == MAX_FAILURES {
                break;
            }
        }
        Ok(results)
    }

    pub(super) async fn rehearse_write(&self, task: &Task<'_>) -> Result<&'static str, Halt> {
        let (resource, id) = (task.resource, &task.resource.id);
        let Some((manifest, object)) = resource.wanted.as_deref().zip(resource.object.as_deref())
        else {
            let unchecked = "it would be created, and cannot be checked until its CRD is";
            return self.definition_of(resource).map(|_| unchecked).map_err(Halt::from);
        };
        let diff = Diff { resolved: self.resolved, id, manifest, object };
        let force = self.force(task, &diff);
        let exists = resource.live.is_some();
        if task.action == Action::RunHook && exists {
            return rehearse_creation(&diff).await.map(|()| "it would run");
        } else if force != Force::Always {
            if resource.state == ResourceState::Synced {
                return Ok("it is in sync");
            }
            let options = manifest.options.or(self.options);
            let Err(refusal) = rehearse(&diff, options).await? else {
                return Ok(match task.action {
                    Action::RunHook => "it would run",
                    _ if exists => CHANGED,
                    _ => CREATED,
                });
            };
            if refusal.is_not_found() && self.creates(&id.namespace) {
                return Ok("it would be created, and cannot be checked until its namespace is");
            } else if options.replace != Some(true) && has_conflicts(&diff, &refusal).await? {
                return Ok(
                    "it would be changed, and cannot be checked until its conflicting fields go",
                );
            }
            check_recreation(&diff, force, refusal).await?;
        }
        rehearse_creation(&diff).await.map(|()| "it would be deleted and created again")
    }

    fn creates(&self, namespace: &str) -> bool {
        let id = ResourceId::of_namespace(namespace);
        let declares = |resource: &ManagedResource| resource.id == id && resource.wanted.is_some();
        let is_destination = self.resolved.spec.destination.namespace == namespace;
        (is_destination && self.options.create_namespace == Some(true))
            || self.resources.iter().any(declares)
    }
}
