//! Starting a sync, and taking it as far as it goes in one pass.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family};
use serde_json::json;
use towline_runtime::{Error, Propagation, metrics};
use towline_schema::{meta::Meta, rollout::Mark};

use super::{Pass, RECHECK, Survey};
use crate::{
    compare::{Comparison, ManagedResource},
    fault::Fault,
    json::digest,
    render::Rendered,
    spec::{Operation, ResolvedSpec, SyncOptions, SyncRequest},
    status::{OperationPhase, OperationState, Pinned, ResourceStatus, ResultCode, Stage, now},
    sync::{
        ARRIVAL_WAIT, Attempt, Extent, NoPruning, Progress, Remover, Wait, after_pass, before_pass,
        first_failure, reason_not_to_prune, requested_sources, stop_hooks,
    },
};

pub(super) const TERMINATED: &str = "the sync was terminated";
const LOOK_AGAIN: Duration = Duration::from_secs(1);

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
        if operation.is_dry_run() {
            return Box::pin(self.rehearse(survey, operation, pinned)).await;
        }
        self.status.set_operation(OperationState::begin(operation, Some(pinned)));
        // Recorded first, so that no crash loses track of a new object or repeats a hook, and
        // nothing is pruned for a spec that has changed meanwhile.
        if self.requested.is_some() || !survey.needs_only_updates() || may_recreate(survey) {
            self.save(&[]).await?;
        }
        self.resume(survey).await
    }

    /// Answers an operation that cannot begin.
    pub(super) fn reject(&mut self, operation: Operation, fault: &Fault) {
        self.taken = Some(operation.clone());
        let mut state = OperationState::begin(operation, None);
        state.end(OperationPhase::Error, &fault.to_string(), now());
        self.record(state);
    }

    /// Carries out a dry run, which takes one pass and is never retried.
    async fn rehearse(
        &mut self,
        survey: &Survey,
        operation: Operation,
        pinned: Pinned,
    ) -> Result<(), Error> {
        let prepared = async { Ok((operation.request()?, self.render_at(survey, &pinned).await?)) };
        let ((sync, options), rendered) = match prepared.await {
            Ok(prepared) => prepared,
            Err(fault) => {
                self.reject(operation, &fault);
                return Ok(());
            }
        };
        let mut state = OperationState::begin(operation.clone(), Some(pinned));
        let run = digest(json!([state.started_at, "dry run"]));
        let comparison = self.compare(&survey.resolved, Some(&rendered), Some(&run)).await?;
        let mut failure = obstacle(&comparison).map(|fault| fault.to_string());
        if failure.is_none() {
            let extent = self.extent(survey, &operation, sync, &rendered);
            let attempt =
                self.prepare(&survey.resolved, &comparison.resources, options, extent, &run);
            let results = attempt.rehearse().await?;
            failure = first_failure(&results);
            state.sync_result.get_or_insert_default().resources = results;
        }
        match failure {
            Some(why) => state.end(OperationPhase::Failed, &format!("dry run: {why}"), now()),
            None => state.end(OperationPhase::Succeeded, "the dry run found no fault", now()),
        }
        self.taken = Some(operation);
        self.record(state);
        Ok(())
    }

    /// Ends the running sync, as a person has asked.
    pub(super) async fn terminate(&mut self, survey: &Survey) -> Result<(), Error> {
        let Some(state) = &mut self.status.operation else { return Ok(()) };
        if let Some(result) = &mut state.sync_result {
            stop_hooks(&mut result.resources, &survey.comparison.resources).await?;
        }
        let why = match state.message.as_str() {
            wait if wait.starts_with("waiting for") => format!("{TERMINATED} while {wait}"),
            _ => TERMINATED.to_owned(),
        };
        self.abort(OperationPhase::Failed, &why);
        Ok(())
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
        if operation.is_dry_run() {
            // Ours end in the pass that begins them, so Argo CD has left this one.
            self.abort(OperationPhase::Error, "the dry run was interrupted; ask for it again");
            return Ok(());
        }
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
        if let Some(fault) = obstacle(&comparison) {
            return Ok(Progress::Failed(fault.to_string()));
        }
        let extent = self.extent(survey, &state.operation, sync, rendered);
        // The fault has passed within this pass, and only the next can tell if the prune is held.
        let is_current = survey.rendered.as_ref().is_ok_and(|it| it.digest == rendered.digest);
        let is_unweighed = is_current && survey.judged().is_none();
        if is_unweighed && extent.no_pruning == Some(NoPruning::Overtaken) {
            return Ok(Progress::Waiting(Wait::For("a new comparison".into(), Some(LOOK_AGAIN))));
        }
        let no_pruning = extent.no_pruning;
        // A confirmation holds for the retries too.
        let asker = digest(json!([state.started_at, deployments, state.pinned()]));
        let is_confirmed = self.confirmation.covers(&asker);
        let attempt = self.prepare(resolved, &comparison.resources, options, extent, &run);
        let (attempt, done_before) = (Attempt { is_confirmed, ..attempt }, state.tasks().len());
        let progress =
            attempt.advance(&mut state.sync_result.get_or_insert_default().resources).await?;
        let total = attempt.pruning().total();
        let unconfirmed = match &progress {
            Progress::Waiting(Wait::Confirmation(objects)) => objects.as_slice(),
            _ => &[],
        };
        self.confirmation.ask(&asker, unconfirmed, total, now());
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

    fn extent<'s>(
        &self,
        survey: &Survey,
        operation: &Operation,
        sync: &'s SyncRequest,
        rendered: &Rendered,
    ) -> Extent<'s> {
        let (policy, current) = (&survey.resolved.spec.sync_policy, survey.judged());
        let is_rolled_back = Mark::of(&*self.app).is_some_and(|mark| mark.rollback_of.is_some());
        Extent {
            no_pruning: reason_not_to_prune(policy, &self.hold, operation, rendered, current),
            runs_hooks: sync.sync_strategy.apply.is_none() && sync.resources.is_empty(),
            only: &sync.resources,
            is_forced: sync.sync_strategy.is_forced(),
            is_automated: operation.is_automated(),
            is_rollback: operation.is_automated() && is_rolled_back,
        }
    }

    /// `options` are the operation's own.
    pub(super) fn prepare<'s>(
        &'s mut self,
        resolved: &'s ResolvedSpec,
        resources: &'s [ManagedResource],
        options: SyncOptions,
        extent: Extent<'s>,
        run: &'s str,
    ) -> Attempt<'s> {
        let options = options.or(resolved.options);
        let remover = Remover {
            neighbours: &self.context.neighbours,
            app: &resolved.owner.key,
            stopwatch: self.cache.stopwatch.of(run),
            // A person who asks for a prune is not racing a generator.
            arrival_wait: if extent.is_automated { ARRIVAL_WAIT } else { Duration::ZERO },
            propagation: options.prune_propagation.unwrap_or(Propagation::Foreground),
        };
        let (cluster, writer, is_confirmed) = (&self.context.cluster, &*self.writer, false);
        Attempt {
            cluster,
            writer,
            resolved,
            resources,
            options,
            extent,
            run,
            remover,
            is_confirmed,
        }
    }

    fn record(&mut self, state: OperationState) {
        static SYNCS: LazyLock<Family<[(&str, String); 1], Counter>> = LazyLock::new(|| {
            metrics::register("syncs", "Syncs of Applications that have ended", Family::default())
        });
        if state.stage() == Stage::Ended && !state.operation.is_dry_run() {
            SYNCS.get_or_create(&[("phase", format!("{:?}", state.phase))]).inc();
            let revision = state.pinned().map(|pinned| pinned.each_revision().join(","));
            tracing::info!(application = %self.app.key(), revision, outcome = ?state.phase, why = ?state.message, "a sync has ended");
        }
        if state.stage() == Stage::Ended {
            self.confirmation.question = None;
        }
        self.status.set_operation(state);
    }
}

pub(super) fn obstacle(comparison: &Comparison) -> Option<Fault> {
    comparison.fault.clone().or_else(|| comparison.rivalry())
}

fn may_recreate(Survey { resolved, rendered, .. }: &Survey) -> bool {
    let mut manifests = rendered.iter().flat_map(|rendered| &rendered.manifests);
    manifests.any(|manifest| manifest.options.or(resolved.options).force == Some(true))
}

/// A warning about the first option or annotation that means nothing to a sync, if there is one.
pub(super) fn unknown_option(Survey { resolved, rendered, .. }: &Survey) -> Option<String> {
    let options = resolved.spec.sync_policy.sync_options.iter().map(String::as_str);
    let of_spec = SyncOptions::salvage(options).1.map(|why| format!("spec.syncPolicy: {why}"));
    let mut manifests = rendered.iter().flat_map(|rendered| &rendered.manifests);
    of_spec.or_else(|| {
        manifests.find_map(|one| Some(format!("{}: {}", one.origin, one.warning.as_ref()?)))
    })
}
