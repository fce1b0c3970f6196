//! What one object needs from a sync, and whether it has had the effect.

use std::time::Duration;

use super::steps::{Action, Wait};
use crate::{
    compare::{Live, ManagedResource, ResourceState},
    fault::Fault,
    health::{Health, HealthStatus},
    resource::{Claim, ResourceId},
    spec::{Consent, Hook},
};

/// How long a custom resource's controller has to report on what was written.
pub(super) const FIRST_REACTION: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub(super) enum Write {
    Nothing,
    Apply,
    /// The hook's last run is deleted first.
    Recreate,
    Wait(Wait),
}

/// `is_due` says that it is written even if it is in sync, as to put ignored fields back.
pub(super) fn plan_object(resource: &ManagedResource, is_due: bool) -> Write {
    if resource.is_deleting() {
        Write::Wait(Wait::For(format!("{} to be gone, to create it again", resource.id), None))
    } else if resource.state != ResourceState::Synced || is_due {
        Write::Apply
    } else {
        Write::Nothing
    }
}

/// `live` has the hook's name, and `run` names the run that is due.
pub(super) fn plan_hook(
    id: &ResourceId,
    hook: &Hook,
    live: Option<&Live>,
    run: &str,
) -> Result<Write, Fault> {
    Ok(match live {
        Some(live) if live.hook_run == run => Write::Nothing,
        // Writing to it would make it a hook, for the next run to delete.
        Some(live) if is_stranger(live) && !holds_others(id) => {
            return Err(Fault::invalid(
                "an object of this name exists, and is neither a hook nor this Application's; \
                 rename the hook, or delete the object",
            ));
        }
        Some(live) if live.is_deleting => Write::Wait(last_run_of(id)),
        Some(live) if hook.deleted_before_creation && is_disposable(id, live) => Write::Recreate,
        _ => Write::Apply,
    })
}

pub(super) fn last_run_of(hook: &ResourceId) -> Wait {
    Wait::For(format!("the last run of the hook {hook} to be gone"), None)
}

/// The object of a task that has started.
pub(super) enum Effect {
    /// Also says whether it was written within [`FIRST_REACTION`].
    Present(Option<Health>, bool),
    /// With its last health: a Job with a short time to live may go before a pass sees it end.
    Gone(Option<HealthStatus>),
}

/// What a task that has started still waits for, if anything.
pub(super) fn judge(
    id: &ResourceId,
    action: Action,
    effect: Effect,
) -> Result<Option<Wait>, Fault> {
    let until = |what: String| Ok(Some(Wait::For(what, None)));
    let is_hook = action == Action::RunHook;
    let is_custom = id.group.contains('.') && !id.group.ends_with(".k8s.io");
    match effect {
        Effect::Gone(_) if action == Action::Prune => Ok(None),
        Effect::Present(..) if action == Action::Prune => until(format!("{id} to be gone")),
        Effect::Gone(None | Some(HealthStatus::Healthy)) if is_hook => Ok(None),
        Effect::Gone(_) => {
            Err(Fault::Failed("it was deleted before it was seen to succeed".into()))
        }
        // Its status, good or bad, may still be about the spec that this sync has just changed.
        Effect::Present(
            None | Some(Health { status: HealthStatus::Healthy | HealthStatus::Degraded, .. }),
            true,
        ) if is_custom => Ok(Some(Wait::For(format!("{id} to report"), Some(FIRST_REACTION / 4)))),
        Effect::Present(None | Some(Health { status: HealthStatus::Healthy, .. }), _) => Ok(None),
        Effect::Present(Some(Health { status: HealthStatus::Degraded, message }), _) => {
            let what = if is_hook { "the hook failed" } else { "it is degraded" };
            Err(Fault::Failed(format!("{what}: {message}").trim_end_matches([':', ' ']).into()))
        }
        Effect::Present(..) if is_hook => until(format!("the hook {id} to finish")),
        Effect::Present(..) => until(format!("{id} to be healthy")),
    }
}

/// Whether deleting it would take other objects along.
pub(super) fn holds_others(id: &ResourceId) -> bool {
    id.is_crd() || id.is_namespace()
}

fn is_stranger(live: &Live) -> bool {
    match live.claim {
        Claim::Ours => false,
        Claim::Nobodys | Claim::Abandoned(_) => !live.is_hook,
        Claim::Theirs(_) => true,
    }
}

/// Whether a hook's delete policy may remove the object that has the hook's name.
pub(super) fn is_disposable(id: &ResourceId, live: &Live) -> bool {
    let is_kept = live.is_kept_by_helm || live.options.delete.is_some_and(Consent::guards);
    !(is_kept || holds_others(id) || is_stranger(live))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::{argo::SYNC_OPTIONS, sync::annotation as key};

    use super::*;
    use crate::testing::{extra, wanted};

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

    #[test]
    fn a_hook_runs_once_for_each_run_and_never_over_a_strangers_object() {
        let hook = wanted("Job", "a", json!({key::HOOK: "Sync"}));
        let live = |annotations| extra("Job", "a", annotations).live;
        let deleting = live(json!({})).map(|live| Live { is_deleting: true, ..live });
        let cases = [
            ("new", None, Some(Write::Apply)),
            ("this run's", live(json!({key::HOOK_RUN: "now"})), Some(Write::Nothing)),
            ("the last run's", live(json!({key::HOOK_RUN: "then"})), Some(Write::Recreate)),
            ("kept", live(json!({SYNC_OPTIONS: "Delete=false"})), Some(Write::Apply)),
            ("going", deleting, Some(Write::Wait(last_run_of(&hook.id)))),
            ("a stranger's", live(json!({key::TRACKING_ID: ""})), None),
        ];
        for (name, live, expected) in cases {
            let write = plan_hook(&hook.id, hook.hook().unwrap(), live.as_ref(), "now");
            assert_eq!(write.ok(), expected, "{name}");
        }
    }

    #[test]
    fn a_task_ends_by_the_health_of_its_object() {
        let present = |status: HealthStatus| Effect::Present(Some(status.because("")), false);
        let just_written = |status: HealthStatus| Effect::Present(Some(status.because("")), true);
        let cases = [
            (Action::Apply, present(HealthStatus::Healthy), "done"),
            (Action::Apply, present(HealthStatus::Suspended), "waits"),
            (Action::Apply, present(HealthStatus::Degraded), "failed"),
            (Action::Apply, just_written(HealthStatus::Degraded), "waits"),
            (Action::Apply, just_written(HealthStatus::Healthy), "waits"),
            (Action::Apply, Effect::Present(None, true), "waits"),
            (Action::Apply, Effect::Present(None, false), "done"),
            (Action::Apply, Effect::Gone(None), "failed"),
            (Action::RunHook, Effect::Gone(Some(HealthStatus::Healthy)), "done"),
            (Action::RunHook, Effect::Gone(Some(HealthStatus::Progressing)), "failed"),
            (Action::Prune, present(HealthStatus::Healthy), "waits"),
            (Action::Prune, Effect::Gone(None), "done"),
        ];
        let id = ResourceId { group: "example.com".into(), ..ResourceId::default() };
        for (index, (action, effect, expected)) in cases.into_iter().enumerate() {
            let outcome = judge(&id, action, effect)
                .map_or("failed", |wait| wait.map_or("done", |_| "waits"));
            assert_eq!(outcome, expected, "case {index}");
        }
    }
}
