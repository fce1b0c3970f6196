//! What a sync does to one object.

use std::time::Duration;

use serde_json::Value;
use towline_apply::LiveObject;
use towline_schema::sync::annotation::HOOK_RUN;

use super::{
    attempt::{Attempt, Wait},
    steps::{Action, Task},
};
use crate::{
    cluster::objects::Watched,
    compare::{
        diff::Diff,
        managed::{Live, ManagedResource, ResourceState},
    },
    fault::{Fault, Halt},
    health,
    health::{Health, HealthStatus},
    json::annotation,
    resource::{Claim, ResourceId},
    spec::manifest::Definition,
    status::operation::OperationPhase,
};

/// Discovery learns of a new CRD a moment after the CRD says that it is established.
const DISCOVERY_POLL: Duration = Duration::from_millis(200);
/// How long a custom resource's controller has to give it a first condition.
const FIRST_REACTION: Duration = Duration::from_secs(2);

impl Wait {
    fn until(message: &str) -> Self {
        Self { message: format!("waiting for {message}"), poll: None }
    }
}

impl Attempt<'_> {
    /// Applies an object or runs a hook, or says what it must wait for first.
    pub(super) async fn apply(&self, task: &Task<'_>) -> Result<Option<Wait>, Halt> {
        let resource = task.resource;
        let Some(manifest) = resource.wanted.as_deref() else { return Ok(None) };
        let Some(object) = resource.object.as_deref() else {
            return self.await_kind(resource).await.map(Some);
        };
        let diff = Diff { resolved: self.resolved, id: &resource.id, manifest, object };
        let options = manifest.options.or(self.options);
        let Some(hook) = &manifest.hook else {
            let resets_ignored =
                options.respect_ignore_differences != Some(true) && !diff.ignored().is_empty();
            if resource.is_deleting() {
                return Ok(Some(Wait::until(&format!(
                    "{} to be gone, to create it again",
                    resource.id
                ))));
            } else if resource.state != ResourceState::Synced || resets_ignored {
                diff.write(options, None).await?;
            }
            return Ok(None);
        };

        let run = self.hook_run(task);
        if let Some(live) = read(object).await? {
            if annotation(&live, HOOK_RUN) == run {
                return Ok(None);
            } else if is_stranger(&self.facts(resource, &live)) && !holds_others(&resource.id) {
                // Writing to it would make it a hook, for the next run to delete.
                let fault = "an object of this name exists, and is neither a hook nor this \
                             Application's; rename the hook, or delete the object";
                return Err(Fault(fault.into()).into());
            } else if hook.deleted_before_creation {
                self.delete_hook(resource, object, &live).await?;
            }
            if read(object)
                .await?
                .is_some_and(|live| !live["metadata"]["deletionTimestamp"].is_null())
            {
                return Ok(Some(Wait::until(&format!(
                    "the last run of the hook {} to be gone",
                    resource.id
                ))));
            }
        }
        diff.write(options, Some(&run)).await.map(|()| None)
    }

    /// Whether a task that has been done has had its effect, or else what it waits for.
    pub(super) async fn check(&self, task: &Task<'_>) -> Result<Option<Wait>, Halt> {
        let (id, is_hook) = (&task.resource.id, task.action == Action::RunHook);
        let Some(object) = task.resource.object.as_deref() else {
            return Err(Fault("its kind is no longer served".into()).into());
        };
        let live = match (read(object).await?, task.action) {
            (None, Action::Prune) => return Ok(None),
            (Some(_), Action::Prune) => return Ok(Some(Wait::until(&format!("{id} to be gone")))),
            (Some(live), _) => live,
            (None, _) => return Self::judge_deleted(id, object, is_hook),
        };
        let facts = Live::of(id, &live, &self.resolved.owner);
        let is_custom = id.group.contains('.') && !id.group.ends_with(".k8s.io");
        match facts.health.filter(|_| facts.counts_for_health) {
            None if is_custom && object.was_written_within(FIRST_REACTION) => Ok(Some(Wait {
                poll: Some(FIRST_REACTION / 4),
                ..Wait::until(&format!("{id} to report"))
            })),
            None | Some(Health { status: HealthStatus::Healthy, .. }) => Ok(None),
            Some(Health { status: HealthStatus::Degraded, message }) => {
                let what = if is_hook { "the hook failed" } else { "it is degraded" };
                Err(Fault(format!("{what}: {message}").trim_end_matches([':', ' ']).into()).into())
            }
            Some(_) if is_hook => Ok(Some(Wait::until(&format!("the hook {id} to finish")))),
            Some(_) => Ok(Some(Wait::until(&format!("{id} to be healthy")))),
        }
    }

    /// Deletes a hook if its policy says so for how it ended.
    pub(super) async fn clear_hook(
        &self,
        task: &Task<'_>,
        outcome: OperationPhase,
    ) -> Result<(), Halt> {
        let (Some(hook), Some(object)) = (task.resource.hook(), task.resource.object.as_deref())
        else {
            return Ok(());
        };
        let is_due = if outcome == OperationPhase::Succeeded {
            hook.deleted_on_success
        } else {
            hook.deleted_on_failure
        };
        match read(object)
            .await?
            .filter(|live| is_due && annotation(live, HOOK_RUN) == self.hook_run(task))
        {
            Some(live) => self.delete_hook(task.resource, object, &live).await,
            None => Ok(()),
        }
    }

    fn hook_run(&self, task: &Task) -> String {
        format!("{}/{:?}", self.run, task.phase)
    }

    /// Judges an object that was read again, with what the comparison found out about its owner.
    fn facts(&self, resource: &ManagedResource, live: &Value) -> Live {
        let mut facts = Live::of(&resource.id, live, &self.resolved.owner);
        if let Claim::Theirs(named) = &facts.claim {
            let abandoned = Claim::Abandoned(named.clone());
            if resource.live.as_ref().is_some_and(|compared| compared.claim == abandoned) {
                facts.claim = abandoned;
            }
        }
        facts
    }

    async fn delete_hook(
        &self,
        resource: &ManagedResource,
        object: &Watched,
        live: &Value,
    ) -> Result<(), Halt> {
        let facts = self.facts(resource, live);
        if is_disposable(&resource.id, &facts) && !facts.is_deleting {
            object.tracked.delete(live).await?;
        }
        Ok(())
    }

    /// A Job with a short time to live may be gone before a pass has seen it finish.
    fn judge_deleted(
        id: &ResourceId,
        object: &Watched,
        is_hook: bool,
    ) -> Result<Option<Wait>, Halt> {
        let mut last = object.tracked.final_state().map(|live| live.to_value()).unwrap_or_default();
        last["metadata"]["deletionTimestamp"] = Value::Null;
        let health = health::assess(id, &last).map(|health| health.status);
        if is_hook && health.is_none_or(|level| level == HealthStatus::Healthy) {
            return Ok(None);
        }
        Err(Fault("it was deleted before it was seen to succeed".into()).into())
    }

    /// An object whose kind is not served waits only for a CRD that this sync has applied.
    async fn await_kind(&self, resource: &ManagedResource) -> Result<Wait, Halt> {
        let (id, version) = (&resource.id, &resource.version);
        let defines = |crd: &&ManagedResource| {
            let definition = crd.wanted.as_ref().and_then(|manifest| manifest.definition.as_ref());
            definition.is_some_and(|defined| {
                id.is(&defined.group, &defined.kind) && defined.versions.contains(version)
            })
        };
        let kind = format!("{} in {}", id.kind, id.api_version(version));
        if let Some(crd) = self.resources.iter().find(defines)
            && let Some(object) = &crd.object
            && let Some(live) = read(object).await?
            && Definition::of(&live["spec"]).versions.contains(version)
        {
            return match health::assess(&crd.id, &live) {
                Some(Health { status: HealthStatus::Degraded, message }) => {
                    Err(Fault(message).at(&crd.id).into())
                }
                _ => Ok(Wait {
                    poll: Some(DISCOVERY_POLL),
                    ..Wait::until(&format!("{kind} to be served"))
                }),
            };
        }
        let way_out = "install its CRD, or put that in this or an earlier wave";
        Err(Fault(format!("the cluster does not serve {kind}; {way_out}")).into())
    }
}

/// Whether deleting it would take other objects along.
fn holds_others(id: &ResourceId) -> bool {
    id.is_crd() || id.is("", "Namespace")
}

fn is_stranger(live: &Live) -> bool {
    match live.claim {
        Claim::Ours => false,
        Claim::Nobodys | Claim::Abandoned(_) => !live.is_hook,
        Claim::Theirs(_) => true,
    }
}

/// Whether a hook's delete policy may remove the object that has the hook's name.
fn is_disposable(id: &ResourceId, live: &Live) -> bool {
    let is_kept = live.is_kept_by_helm || live.options.delete == Some(false);
    !(is_kept || holds_others(id) || is_stranger(live))
}

async fn read(object: &Watched) -> Result<Option<Value>, Halt> {
    Ok(object.tracked.read().await?.as_ref().map(LiveObject::to_value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::{argo::SYNC_OPTIONS, sync::annotation as key};

    use super::*;
    use crate::testing::extra;

    #[test]
    fn a_hook_deletes_nothing_that_is_kept_or_a_strangers() {
        let cases = [
            ("Pod", json!({}), true),
            ("Pod", json!({key::TRACKING_ID: "", key::HOOK: "Sync"}), true),
            ("Pod", json!({key::TRACKING_ID: ""}), false),
            ("Pod", json!({key::TRACKING_ID: "other:/Pod:shop/a"}), false),
            ("Pod", json!({key::HELM_RESOURCE_POLICY: "keep"}), false),
            ("Pod", json!({SYNC_OPTIONS: "Delete=false"}), false),
            ("Namespace", json!({}), false),
        ];
        for (kind, annotations, expected) in cases {
            let resource = extra(kind, "a", annotations.clone());
            assert_eq!(
                is_disposable(&resource.id, &resource.live.unwrap()),
                expected,
                "{annotations}"
            );
        }
    }
}
