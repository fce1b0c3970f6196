//! Running the PreDelete and PostDelete hooks of an Application whose deletion cascades.
//!
//! Argo CD adds finalizers for these. None is added here: the resources finalizer already holds the
//! Application, and a copy without that one must be free to go. Each phase is recorded as an
//! operation, so that it waits, fails and is retried as a sync does.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use towline_schema::{
    meta::Meta,
    sync::annotation::{DELETE_HOOKS, SKIP_DELETE_HOOKS},
};

use super::Pass;
use crate::{
    fault::{Fault, Halt},
    json::digest,
    render::Rendered,
    spec::{Application, ResolvedSpec, SyncOptions, SyncPhase},
    status::{Condition, OperationPhase, OperationState, Pinned, ResourceStatus, Stage, now},
    sync::{Extent, Progress, after_pass, before_pass},
};

/// The entries of the operation's `info` that name its phase, and what it set out to run.
const PHASE: &str = "Delete hooks";
const INTENT: &str = "Digest of hooks";

/// How far a deletion with hooks has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leg {
    Unbegun,
    Hooks(SyncPhase),
    /// All goes but the Namespaces, in which the PostDelete hooks may have to run.
    Workload,
    Remainder,
}

impl Leg {
    pub(super) fn after(state: Option<&OperationState>) -> Self {
        let phase = state.and_then(|state| state.operation.info(PHASE));
        let phase = phase.and_then(|name| serde_json::from_value(name.into()).ok());
        match (phase, state.map(|state| state.phase)) {
            (None, _) => Self::Unbegun,
            (Some(SyncPhase::PreDelete), Some(OperationPhase::Succeeded)) => Self::Workload,
            (Some(_), Some(OperationPhase::Succeeded)) => Self::Remainder,
            (Some(phase), _) => Self::Hooks(phase),
        }
    }
}

pub(super) fn recorded(app: &Application) -> Option<Vec<String>> {
    serde_json::from_str(app.annotation(DELETE_HOOKS)?).ok()
}

impl Pass<'_> {
    /// A deletion without hooks must not depend on a repository, so it is known beforehand.
    pub(super) fn note_delete_hooks(&mut self, rendered: Option<&Rendered>) {
        let Some(Rendered { manifests, revisions, .. }) = rendered else { return };
        let mut hooks = manifests.iter().filter_map(|manifest| manifest.hook.as_ref());
        self.delete_hooks =
            hooks.any(|hook| !hook.delete_phases.is_empty()).then(|| revisions.clone());
    }

    pub(super) fn has_delete_hooks(&self) -> bool {
        self.delete_hooks.is_some() && self.app.annotation(SKIP_DELETE_HOOKS) != Some("true")
    }

    /// The sources as they are, so that a commit can mend a hook. An Application is often deleted
    /// because its directory was, and then the last revisions that rendered stand in.
    pub(super) async fn render_for_deletion(
        &mut self,
        resolved: &Arc<ResolvedSpec>,
    ) -> Result<Arc<Rendered>, Fault> {
        resolved.refusal.clone().map_or(Ok(()), Err)?;
        let current = self.render(resolved, &resolved.sources, &[]).await;
        self.note_delete_hooks(current.as_deref().ok());
        match (current, self.delete_hooks.clone()) {
            (Err(_), Some(last)) => self.render(resolved, &resolved.sources, &last).await,
            (current, _) => current,
        }
    }

    /// Takes the hooks of one phase as far as they go.
    pub(super) async fn run_delete_hooks(
        &mut self,
        resolved: &ResolvedSpec,
        rendered: Result<Arc<Rendered>, Fault>,
        phase: SyncPhase,
    ) -> Result<(), Halt> {
        let skip = format!("annotate the Application with {SKIP_DELETE_HOOKS}=true");
        let rendered = rendered.map_err(|fault| {
            fault.at(format!("cannot render its {phase:?} hooks; to go on without, {skip}"))
        })?;
        let manifests = rendered.manifests.iter().filter_map(|one| one.as_delete_hook(phase));
        let hooks =
            Rendered { manifests: manifests.map(Arc::new).collect(), ..Rendered::default() };
        let digests: Vec<_> = hooks.manifests.iter().map(|hook| &hook.digest).collect();
        let intent = digest(json!([phase, digests]));
        let running = self.status.operation.clone().filter(|state| {
            state.phase == OperationPhase::Running && state.operation.info(INTENT) == Some(&intent)
        });
        let mut state = running.unwrap_or_else(|| {
            let info = json!([{"name": PHASE, "value": phase}, {"name": INTENT, "value": intent}]);
            let pinned = Pinned::new(&resolved.written, &rendered.revisions);
            OperationState::begin(
                json!({"info": info, "retry": {"limit": -1}}).into(),
                Some(pinned),
            )
        });

        let wake = if let Err(left) = before_pass(&mut state, Timestamp::now()) {
            Some(left)
        } else {
            let run = digest(json!([self.app.uid_str(), intent, state.retry_count]));
            let progress = self.advance_hooks(resolved, &hooks, &run, &mut state).await?;
            after_pass(&mut state, &progress, now())
        };
        wake.inspect(|delay| self.wake_after(*delay));
        let message = &state.message;
        match state.stage() {
            Stage::Ended => self.wake_after(Duration::ZERO),
            Stage::AwaitingRetry(_) => self.conditions.push((
                Condition::DeletionError,
                format!("a {phase:?} hook failed; mend it in its source, or {skip}: {message}"),
            )),
            _ => self.conditions.push((Condition::RemovalDelayedWarning, message.clone())),
        }
        self.status.set_operation(state);
        Ok(())
    }

    async fn advance_hooks(
        &mut self,
        resolved: &ResolvedSpec,
        hooks: &Rendered,
        run: &str,
        state: &mut OperationState,
    ) -> Result<Progress, Halt> {
        if hooks.manifests.is_empty() {
            return Ok(Progress::Succeeded);
        }
        let mut comparison = self.compare(resolved, Some(hooks), Some(run)).await?;
        if let Some(fault) = comparison.fault {
            return Ok(Progress::Failed(fault.to_string()));
        }
        comparison.resources.retain(|resource| resource.hook().is_some());
        let resources = &comparison.resources;
        // What their policies leave of them is deleted with the rest.
        self.status.resources.retain(|listed| resources.iter().all(|hook| hook.id != listed.id));
        self.status.resources.extend(resources.iter().map(ResourceStatus::of));
        let attempt =
            self.prepare(resolved, resources, SyncOptions::default(), Extent::EVERYTHING, run);
        Ok(attempt.advance(&mut state.sync_result.get_or_insert_default().resources).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_goes_on_only_after_hooks_that_have_succeeded() {
        use OperationPhase::*;
        let cases = [
            ("", Succeeded, Leg::Unbegun),
            ("PreDelete", Running, Leg::Hooks(SyncPhase::PreDelete)),
            ("PreDelete", Terminating, Leg::Hooks(SyncPhase::PreDelete)),
            ("PreDelete", Succeeded, Leg::Workload),
            ("PostDelete", Failed, Leg::Hooks(SyncPhase::PostDelete)),
            ("PostDelete", Succeeded, Leg::Remainder),
        ];
        for (hooks, phase, expected) in cases {
            let operation = json!({"info": [{"name": PHASE, "value": hooks}]}).into();
            let state = OperationState { operation, phase, ..OperationState::default() };
            assert_eq!(Leg::after(Some(&state)), expected, "{hooks} {phase:?}");
        }
    }
}
