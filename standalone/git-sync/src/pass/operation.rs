//! Starting a sync, and taking it as far as it goes in one pass.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde_json::json;
use towline_runtime::{Error, metrics};
use towline_schema::meta::Meta;

use super::{Pass, RECHECK, Survey};
use crate::{
    fault::Fault,
    json::digest,
    render::Rendered,
    spec::{Operation, SyncOptions, SyncRequest},
    status::{OperationPhase, OperationState, Pinned, ResourceStatus, ResultCode, Stage, now},
    sync::{
        ARRIVAL_WAIT, Attempt, Extent, NoPruning, Progress, Remover, Wait, after_pass, before_pass,
        reason_not_to_prune, requested_sources,
    },
};

impl Pass<'_> {
    pub(super) async fn start(
        &mut self,
        survey: &Survey,
        operation: Operation,
    ) -> Result<(), Error> {
        let pinned = async {
            let asked = requested_sources(&operation, &survey.resolved.written)?;
            Ok(asked.at(&self.render_at(survey, &asked).await?.revisions))
        };
        let pinned = match pinned.await {
            Ok(pinned) => pinned,
            Err(fault) => {
                self.reject(operation, &fault);
                return Ok(());
            }
        };
        self.status.operation = Some(OperationState::begin(operation, Some(pinned)));
        // Recorded first, so that no crash loses track of a new object or repeats a hook, and
        // nothing is pruned for a spec that has changed meanwhile.
        if self.requested.is_some() || !survey.needs_only_updates() {
            self.save(&[]).await?;
        }
        self.resume(survey).await
    }

    /// Answers an operation that cannot begin.
    pub(super) fn reject(&mut self, operation: Operation, fault: &Fault) {
        self.taken = Some(operation.clone());
        self.status.operation = Some(OperationState::begin(operation, None));
        self.abort(OperationPhase::Error, &fault.to_string());
    }

    pub(super) fn abort(&mut self, phase: OperationPhase, why: &str) {
        if let Some(mut state) = self.status.operation.take() {
            state.end(phase, why, now());
            self.record(state);
        }
    }

    /// Takes the running sync as far as it goes.
    pub(super) async fn resume(&mut self, survey: &Survey) -> Result<(), Error> {
        let Some(mut state) = self.status.operation.clone() else { return Ok(()) };
        self.taken = self.requested.clone().filter(|requested| state.answers(requested));
        let operation = state.operation.clone();
        let (Ok((sync, options)), Some(pinned)) = (operation.request(), state.pinned()) else {
            let fault =
                operation.request().err().unwrap_or(Fault::invalid("the sync has no revision"));
            self.abort(OperationPhase::Error, &fault.to_string());
            return Ok(());
        };
        let rendered = self.render_at(survey, pinned).await;
        if let Err(left) = before_pass(&mut state, Timestamp::now()) {
            self.wake_after(left);
            return Ok(());
        }

        self.has_acted = true;
        let progress = match rendered {
            Ok(rendered) => self.attempt(survey, sync, options, &rendered, &mut state).await?,
            Err(fault) => {
                Progress::Waiting(Wait::For(format!("its source: {fault}"), Some(RECHECK)))
            }
        };
        after_pass(&mut state, &progress, now()).inspect(|delay| self.wake_after(*delay));
        match progress {
            // Every automated prune waits for arrivals, so only a wait for a render is a warning.
            Progress::Waiting(Wait::Handover(delay)) if delay.awaited.is_some() => {
                self.delay = Some(delay);
            }
            Progress::Succeeded if sync.resources.is_empty() => {
                self.status.add_to_history(&state, survey.resolved.spec.revision_history_limit);
            }
            _ => {}
        }
        self.record(state);
        Ok(())
    }

    async fn render_at(
        &mut self,
        survey: &Survey,
        pinned: &Pinned,
    ) -> Result<Arc<Rendered>, Fault> {
        if let Ok(current) = &survey.rendered
            && Pinned::new(&survey.resolved.written, &current.revisions) == *pinned
        {
            return Ok(Arc::clone(current));
        }
        let sources = pinned.decode()?;
        survey.resolved.permit(&sources)?;
        self.render(&survey.resolved, &sources, pinned.each_revision()).await
    }

    async fn attempt(
        &mut self,
        survey: &Survey,
        sync: &SyncRequest,
        options: SyncOptions,
        rendered: &Rendered,
        state: &mut OperationState,
    ) -> Result<Progress, Error> {
        let (resolved, deployments) = (&*survey.resolved, self.status.deployments());
        let run =
            digest(json!([state.started_at, state.retry_count, deployments, rendered.digest]));
        let comparison = self.compare(resolved, Some(rendered), Some(&run)).await?;
        if let Some(fault) = comparison.fault.clone().or_else(|| comparison.rivalry()) {
            return Ok(Progress::Failed(fault.to_string()));
        }
        let (policy, current) = (&resolved.spec.sync_policy, survey.rendered.as_deref().ok());
        let no_pruning =
            reason_not_to_prune(policy, &self.hold, &state.operation, rendered, current);
        let runs_hooks = sync.sync_strategy.apply.is_none() && sync.resources.is_empty();
        // A person who asks for a prune is not racing a generator.
        let arrival_wait =
            if state.operation.is_automated() { ARRIVAL_WAIT } else { Duration::ZERO };
        let attempt = Attempt {
            cluster: &self.context.cluster,
            writer: &self.writer,
            resolved,
            resources: &comparison.resources,
            options: options.or(resolved.options),
            extent: Extent { no_pruning, runs_hooks, only: &sync.resources },
            run: &run,
            remover: Remover {
                neighbours: &self.context.neighbours,
                app: &resolved.owner.key,
                stopwatch: self.cache.stopwatch.of(&run),
                arrival_wait,
            },
        };
        let done_before = state.tasks().len();
        let progress =
            attempt.advance(&mut state.sync_result.get_or_insert_default().resources).await?;
        let mut done_now = state.tasks().iter().skip(done_before);
        if no_pruning == Some(NoPruning::Overtaken)
            && done_now.any(|task| task.status == ResultCode::PruneSkipped)
        {
            state.set_overtaken(true);
        }
        // A hook, or an object of another revision, is not otherwise known to be ours.
        self.status.resources.extend(comparison.resources.iter().map(ResourceStatus::of));
        Ok(progress)
    }

    fn record(&mut self, state: OperationState) {
        static SYNCS: LazyLock<Family<[(&str, String); 1], Counter>> = LazyLock::new(|| {
            metrics::register("syncs", "Syncs of Applications that have ended", Family::default())
        });
        if state.stage() == Stage::Ended {
            SYNCS.get_or_create(&[("phase", format!("{:?}", state.phase))]).inc();
            let revision = state.pinned().map(|pinned| pinned.each_revision().join(","));
            tracing::info!(application = %self.app.key(), revision, outcome = ?state.phase, why = ?state.message, "a sync has ended");
        }
        self.status.operation = Some(state);
    }
}
