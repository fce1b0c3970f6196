//! The life of a sync: its start, its attempts and its end.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde_json::{Value, json};
use towline_runtime::{Error, metrics};
use towline_schema::{details::clip, meta::Meta};

use super::{Pass, RECHECK, Survey};
use crate::{
    fault::Fault,
    json,
    json::digest,
    render::Rendered,
    spec::{
        application::{Operation, Retry, SyncRequest, tree},
        resolved::ResolvedSpec,
        sync_options::SyncOptions,
    },
    status::{
        ResourceStatus, now,
        operation::{OperationPhase, OperationState, Pinned},
    },
    sync::{
        attempt::{Attempt, Progress, Wait},
        handover::{ARRIVAL_WAIT, Remover},
        hold::Hold,
        policy::reason_not_to_prune,
        steps::Extent,
    },
};

/// An operation that can be carried out.
struct Order {
    sync: SyncRequest,
    retry: Retry,
    options: SyncOptions,
}

impl Order {
    fn read(operation: &Value, resolved: &ResolvedSpec) -> Result<Self, Fault> {
        let Operation { sync, retry, .. } = json::read("operation", operation)?.whole()?;
        let sync = sync.ok_or_else(|| Fault("operation.sync is missing".into()))?;
        let options = SyncOptions::parse(sync.sync_options.iter().map(String::as_str))?;
        Ok(Self { sync, retry, options: options.or(resolved.options) })
    }
}

impl Pass<'_> {
    pub(super) async fn start(
        &mut self,
        resolved: &ResolvedSpec,
        survey: &Survey,
        operation: Value,
    ) -> Result<(), Error> {
        match self.pin(resolved, survey, &operation).await {
            Ok(pinned) => {
                self.status.operation =
                    Some(OperationState::begin(operation.clone(), Some(pinned)));
                // Recorded first, so that no crash loses track of a new object or repeats a hook,
                // and nothing is pruned for a spec that has changed meanwhile.
                if self.app.operation.is_some() || !survey.needs_only_updates() {
                    self.save().await?;
                }
                self.resume(resolved, survey, &operation).await
            }
            Err(fault) => {
                self.reject(operation, &fault);
                Ok(())
            }
        }
    }

    /// Answers an operation that cannot begin.
    pub(super) fn reject(&mut self, operation: Value, fault: &Fault) {
        self.taken = Some(operation.clone());
        self.finish(OperationState::begin(operation, None), OperationPhase::Error, &fault.0);
    }

    pub(super) fn terminate(&mut self) {
        if let Some(state) = self.status.operation.take() {
            self.finish(state, OperationPhase::Failed, "the sync was terminated");
        }
    }

    /// Takes the running sync as far as it goes. `requested` is the request that it may answer.
    pub(super) async fn resume(
        &mut self,
        resolved: &ResolvedSpec,
        survey: &Survey,
        requested: &Value,
    ) -> Result<(), Error> {
        let Some(mut state) = self.status.operation.clone() else { return Ok(()) };
        let is_first_pass = state.tasks().is_empty() && state.finished_at.is_none();
        if is_first_pass && *requested == state.operation && self.app.operation.is_some() {
            self.taken = Some(tree(self.app.operation.as_ref()));
        }
        let order = Order::read(&state.operation, resolved);
        let (order, pinned) = match (order, state.pinned().cloned()) {
            (Ok(order), Some(pinned)) => (order, pinned),
            (order, _) => {
                let fault = order.err().map_or("the sync has no revision".into(), |it| it.0);
                self.finish(state, OperationPhase::Error, &fault);
                return Ok(());
            }
        };
        let rendered = self.render_at(resolved, survey, &pinned).await;
        if let Some(failed_at) = state.finished_at {
            let waited = Duration::try_from(Timestamp::now().duration_since(failed_at));
            let delay = order.retry.delay(state.retry_count).unwrap_or_default();
            if let Some(left) = delay.checked_sub(waited.unwrap_or_default()) {
                self.wake_after(left);
                return Ok(());
            }
            (state.finished_at, state.retry_count) = (None, state.retry_count.saturating_add(1));
            state.sync_result.iter_mut().for_each(|result| result.resources.clear());
        }

        self.has_acted = true;
        let progress = match rendered {
            Ok(rendered) => self.attempt(resolved, survey, &order, &rendered, &mut state).await?,
            Err(fault) => Progress::Waiting(Wait {
                message: format!("waiting for its source: {fault}"),
                poll: Some(RECHECK),
            }),
        };
        match progress {
            Progress::Waiting(Wait { message, poll }) => {
                poll.inspect(|delay| self.wake_after(*delay));
                self.status.operation = Some(OperationState { message: clip(&message), ..state });
            }
            Progress::Delayed(delay) => {
                self.wake_after(delay.at_most);
                self.status.operation =
                    Some(OperationState { message: delay.to_string(), ..state });
                // Every automated prune waits for arrivals, so that is worth no warning.
                self.delay = Some(delay).filter(|delay| delay.awaited.is_some());
            }
            Progress::Succeeded => {
                if order.sync.resources.is_empty() {
                    self.status.add_to_history(&state, resolved.spec.revision_history_limit);
                }
                self.finish(state, OperationPhase::Succeeded, "successfully synced");
            }
            Progress::Failed(why) => match order.retry.delay(state.retry_count) {
                Some(delay) => {
                    let (number, pause) = (state.retry_count.saturating_add(1), delay.as_secs());
                    let message = clip(&format!("retry {number} follows after {pause} s: {why}"));
                    self.status.operation =
                        Some(OperationState { message, finished_at: Some(now()), ..state });
                    self.wake_after(delay);
                }
                None => self.finish(state, OperationPhase::Failed, &why),
            },
        }
        Ok(())
    }

    /// Fixes the sources and revisions that an operation means.
    async fn pin(
        &mut self,
        resolved: &ResolvedSpec,
        survey: &Survey,
        operation: &Value,
    ) -> Result<Pinned, Fault> {
        let Order { sync, .. } = Order::read(operation, resolved)?;
        let brings_sources = sync.source.is_some() || !sync.sources.is_empty();
        let holder = if brings_sources { &operation["sync"] } else { &resolved.written };
        let asked = if sync.revisions.is_empty() { vec![sync.revision] } else { sync.revisions };
        if asked.len() < json::list(&holder["sources"]).len()
            && asked.iter().any(|it| !it.is_empty())
        {
            return Err(Fault(
                "with several sources, operation.sync.revisions needs one for each".into(),
            ));
        }
        let rendered = self.render_at(resolved, survey, &Pinned::new(holder, &asked)).await?;
        Ok(Pinned::new(holder, &rendered.revisions))
    }

    async fn render_at(
        &mut self,
        resolved: &ResolvedSpec,
        survey: &Survey,
        pinned: &Pinned,
    ) -> Result<Arc<Rendered>, Fault> {
        let current = survey.rendered.as_ref().ok();
        if let Some(rendered) =
            current.filter(|it| Pinned::new(&resolved.written, &it.revisions) == *pinned)
        {
            return Ok(Arc::clone(rendered));
        }
        let sources = pinned.decode()?;
        resolved.permit(&sources)?;
        self.render(resolved, &sources, pinned.each_revision()).await
    }

    async fn attempt(
        &mut self,
        resolved: &ResolvedSpec,
        survey: &Survey,
        order: &Order,
        rendered: &Rendered,
        state: &mut OperationState,
    ) -> Result<Progress, Error> {
        let sync = &order.sync;
        let run = digest(json!([
            state.started_at,
            state.retry_count,
            self.status.deployments(),
            rendered.digest
        ]));
        let comparison = self.compare(resolved, Some(rendered), Some(&run)).await?;
        if let Some(Fault(fault)) = comparison.fault.clone().or_else(|| comparison.rivalry()) {
            return Ok(Progress::Failed(fault));
        }
        let (policy, current) = (&resolved.spec.sync_policy, survey.rendered.as_deref().ok());
        let is_automated = state.is_automated();
        let is_held = is_automated && matches!(self.hold, Hold::Held(_));
        let no_pruning = reason_not_to_prune(policy, &state.operation, rendered, current)
            .or(is_held.then_some("the prune is held"))
            .or((!sync.prune).then_some("the sync was not asked to prune"));
        let runs_hooks = sync.sync_strategy.apply.is_none() && sync.resources.is_empty();
        let attempt = Attempt {
            cluster: &self.controller.cluster,
            resolved,
            resources: &comparison.resources,
            options: order.options,
            extent: Extent { no_pruning, runs_hooks, only: &sync.resources },
            run: &run,
            remover: Remover {
                neighbours: &self.controller.neighbours,
                app: &resolved.owner.key,
                stopwatch: self.cache.stopwatch.of(&run),
                // A person who asks for a prune is not racing a generator.
                arrival_wait: if is_automated { ARRIVAL_WAIT } else { Duration::ZERO },
            },
        };
        let _turn = self.controller.turns.acquire().await;
        let progress =
            attempt.advance(&mut state.sync_result.get_or_insert_default().resources).await?;
        // A hook, or an object of another revision, is not otherwise known to be ours.
        self.status.resources.extend(comparison.resources.iter().map(ResourceStatus::of));
        Ok(progress)
    }

    fn finish(&mut self, mut state: OperationState, outcome: OperationPhase, message: &str) {
        static SYNCS: LazyLock<Family<[(&str, String); 1], Counter>> = LazyLock::new(|| {
            metrics::register("syncs", "Syncs of Applications that have ended", Family::default())
        });
        SYNCS.get_or_create(&[("phase", format!("{outcome:?}"))]).inc();
        state.end(outcome, message);
        let revision = state.pinned().map(|pinned| pinned.each_revision().join(","));
        tracing::info!(application = %self.app.key(), revision, ?outcome, why = ?state.message, "a sync has ended");
        self.status.operation = Some(state);
    }
}
