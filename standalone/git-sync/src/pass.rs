//! One pass over one Application: render, compare, decide, sync, and write the status.

pub(crate) mod context;
mod delete_hooks;
mod deletion;
mod operation;
mod preview;
mod save;
mod sharing;
mod warnings;
mod windows;

use std::{iter, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;
use towline_apply::compare::fingerprint;
use towline_runtime::Error;
use towline_schema::{argo::REFRESH, meta::Meta};

use self::context::Context;
use crate::{
    cluster::{Notify, Objects, Ticket},
    compare::{Comparison, ManagedResource, Observer, ResourceState, summary::summarise},
    fault::{Fault, Halt},
    render::{Render, Rendered, SourceCache},
    spec::{Application, Operation, ResolvedSpec, Sources, tree},
    status::{Condition, OperationPhase, Stage, Status, writer::StatusWriter},
    sync::{
        Cause, Confirmation, Decision, Delay, HealingPace, Hold, Observed, Removal, Stopwatch,
        policy, prune_limit,
    },
};

/// How soon to look again at what no watch reports: a permission, a kind that may come, or a
/// Namespace that may be vacated.
const RECHECK: Duration = Duration::from_secs(30);
const REPEATED: &str = "is defined more than once, and its last manifest counts";
const EXCLUDED: &str = "is excluded by argocd-cm, and is not synced";
const SKIPPED: &str = "is not a Kubernetes object, and is passed over";

/// What is kept between the passes over one Application. Losing it costs only time.
#[derive(Default)]
pub(crate) struct AppCache {
    source_cache: SourceCache,
    objects: Objects,
    healing: HealingPace,
    stopwatch: Stopwatch,
    /// A fingerprint of the sources at the last pass.
    sources: u64,
}

/// What asks for another pass, by what has changed.
pub(crate) struct Wakers {
    pub(crate) object: Notify,
    pub(crate) repository: Notify,
}

pub(crate) struct Pass<'a> {
    context: &'a Context,
    cache: &'a mut AppCache,
    wakers: Wakers,
    ticket: Ticket,
    /// As the pass read it.
    app: Arc<Application>,
    requested: Option<Operation>,
    writer: Arc<StatusWriter>,
    status: Status,
    conditions: Vec<(Condition, String)>,
    hold: Hold,
    confirmation: Confirmation,
    /// The revisions at which the sources were last seen to have delete hooks, if they have any.
    delete_hooks: Option<Vec<String>>,
    /// What the running sync's prune waits for.
    delay: Option<Delay>,
    /// The Application's `operation`, once this pass has taken it up.
    taken: Option<Operation>,
    /// Whether the status tells of changes to the cluster, and so must not be lost.
    has_acted: bool,
    wake: Option<Duration>,
}

/// The spec's sources beside the cluster.
struct Survey {
    resolved: Arc<ResolvedSpec>,
    rendered: Result<Arc<Rendered>, Fault>,
    /// What the sources stand at, even if that cannot be rendered. Empty if it is not known.
    revisions: Vec<String>,
    comparison: Comparison,
}

impl Survey {
    /// What was rendered, if every object was judged too. Only then is a prune weighed for a hold.
    fn judged(&self) -> Option<&Rendered> {
        self.rendered.as_deref().ok().filter(|_| self.comparison.fault.is_none())
    }

    /// Whether a sync would create nothing, delete nothing and run no hook.
    fn needs_only_updates(&self) -> bool {
        let Ok(Rendered { manifests, .. }) = self.rendered.as_deref() else { return false };
        let mut resources = self.comparison.resources.iter();
        manifests.iter().all(|manifest| manifest.hook.is_none())
            && resources.all(|resource| resource.wanted.is_some() && resource.is_ours())
    }
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        context: &'a Context,
        app: Arc<Application>,
        cache: &'a mut AppCache,
        wakers: Wakers,
        ticket: Ticket,
    ) -> Self {
        let status = Status::read(tree(app.status.as_ref()));
        Self {
            context,
            cache,
            wakers,
            ticket,
            hold: Hold::of(&app),
            confirmation: Confirmation::of(&app),
            delete_hooks: delete_hooks::recorded(&app),
            requested: Operation::of(&app),
            writer: Arc::new(StatusWriter::new(&context.applications, &app)),
            delay: None,
            app,
            status,
            conditions: Vec::new(),
            taken: None,
            has_acted: false,
            wake: None,
        }
    }

    /// Returns when the next pass is due, if no event brings one.
    pub(crate) async fn run(mut self) -> Result<Option<Duration>, Error> {
        let resolved = Halt::split(self.context.resolve(&self.app).await)?;
        if self.app.is_deleting() {
            let resolved = resolved.and_then(|known| known.doubt.clone().map_or(Ok(known), Err));
            self.delete(resolved).await?;
        } else {
            match resolved {
                Err(fault) => self.refuse(&fault),
                Ok(ref resolved @ ResolvedSpec { refusal: Some(ref fault), .. }) => {
                    self.refuse(fault);
                    // A global project that cannot be had may be the cause.
                    self.conditions.extend(warnings::about_settings(resolved, &iter::empty()));
                }
                Ok(resolved) => self.reconcile(Arc::new(resolved)).await?,
            }
            self.save_and_acknowledge().await?;
        }
        self.cache.objects.sweep();
        Ok(self.wake.into_iter().chain(self.cache.source_cache.sweep()).min())
    }

    fn refuse(&mut self, fault: &Fault) {
        if self.status.operation.as_ref().is_some_and(|sync| sync.stage() == Stage::Terminating) {
            self.abort(OperationPhase::Failed, operation::TERMINATED);
        }
        if let Some(requested) = self.requested.clone() {
            self.reject(requested, fault);
        }
        self.status.set_unknown(&tree(self.app.spec.as_ref()));
        self.conditions = vec![(Condition::InvalidSpecError, fault.to_string())];
        self.conditions.extend(self.hold.message().map(|held| (Condition::PruneHeldError, held)));
        self.declare_failure(None);
    }

    async fn reconcile(&mut self, resolved: Arc<ResolvedSpec>) -> Result<(), Error> {
        let (refresh, sources) = (self.app.annotation(REFRESH), fingerprint(&resolved.sources));
        // Whoever edits a source or asks for a sync has often just pushed.
        let is_edited = std::mem::replace(&mut self.cache.sources, sources) != sources;
        if is_edited || refresh.is_some() || self.ticket.is_behind || self.requested.is_some() {
            self.cache.source_cache.refresh(refresh == Some("hard"));
        }
        let rendered = self.render(&resolved, &resolved.sources, &[]).await;
        let comparison = self.compare(&resolved, rendered.as_deref().ok(), None).await?;
        let revisions = self.cache.source_cache.revisions.clone();
        let mut survey = Survey { resolved, rendered, revisions, comparison };
        self.declare(&survey);
        self.note_delete_hooks(survey.rendered.as_deref().ok());
        let is_ready = policy::ready_to_hand_over(&self.observed(&survey));
        let resources = survey.comparison.resources.iter();
        let unwanted = resources.filter(|resource| is_ready && resource.is_extra());
        if self.hand_over_declared(unwanted.collect()).await? {
            self.compare_again(&mut survey).await?;
        }
        self.report(&survey);

        let decision = policy::decide(&self.observed(&survey));
        match self.within_windows(&survey, decision) {
            Decision::Nothing => return Ok(()),
            Decision::Terminate => Box::pin(self.terminate(&survey)).await?,
            Decision::Continue => self.resume(&survey).await?,
            Decision::Start(operation) => self.start(&survey, operation).await?,
            Decision::Heal(operation) => match self.cache.healing.admit(Instant::now()) {
                Ok(()) => self.start(&survey, operation).await?,
                Err(delay) => self.wake_after(delay),
            },
        }
        if self.has_acted {
            // A status takes longer to write than most objects, and a commit may concern many.
            self.context.queue.give_way(self.app.key()).await;
            self.compare_again(&mut survey).await?;
        }
        self.report(&survey);
        Ok(())
    }

    async fn render(
        &mut self,
        resolved: &Arc<ResolvedSpec>,
        sources: &Sources,
        revisions: &[String],
    ) -> Result<Arc<Rendered>, Fault> {
        let (cache, notify) = (&mut self.cache.source_cache, &self.wakers.repository);
        let (renderer, writer) = (&self.context.renderer, &self.writer);
        Render { renderer, resolved, writer, cache, notify }.run(sources, revisions).await
    }

    async fn compare_again(&mut self, survey: &mut Survey) -> Result<(), Error> {
        survey.comparison =
            self.compare(&survey.resolved, survey.rendered.as_deref().ok(), None).await?;
        Ok(())
    }

    async fn compare(
        &mut self,
        resolved: &ResolvedSpec,
        rendered: Option<&Rendered>,
        run: Option<&str>,
    ) -> Result<Comparison, Error> {
        let (cluster, objects) = (&self.context.cluster, &mut self.cache.objects);
        let (notify, neighbours) = (&self.wakers.object, &self.context.neighbours);
        let (writer, is_deleting) = (&*self.writer, self.app.is_deleting());
        let mut observer =
            Observer { cluster, resolved, objects, notify, neighbours, writer, is_deleting };
        let comparison = observer.compare(rendered, &self.status.resources, run).await?;
        let is_unwatched = |resource: &ManagedResource| {
            (resource.state == ResourceState::OutOfSync && resource.object.is_none())
                || resource.live.as_ref().is_some_and(|live| live.occupant.is_some())
        };
        if comparison.fault.is_some() || comparison.resources.iter().any(is_unwatched) {
            self.wake_after(RECHECK);
        }
        let live = comparison.resources.iter().filter_map(|resource| resource.live.as_ref());
        live.filter_map(|live| live.verdict.time_left()).for_each(|left| self.wake_after(left));
        Ok(comparison)
    }

    fn observed<'s>(&'s self, survey: &'s Survey) -> Observed<'s> {
        let Survey { resolved, comparison, .. } = survey;
        let (resources, ResolvedSpec { options, owner, .. }) = (&comparison.resources, &**resolved);
        Observed {
            requested: self.requested.as_ref(),
            state: self.status.operation.as_ref(),
            spec: &resolved.written,
            policy: &resolved.spec.sync_policy,
            rendered: survey.judged(),
            rivalry: comparison.rivalry(),
            hold: &self.hold,
            pruning: Removal { cause: Cause::Prune, resources, options: *options, owner },
        }
    }

    fn report(&mut self, survey: &Survey) {
        self.hold =
            self.hold.next(&self.app, policy::prospect(&self.observed(survey)), Timestamp::now());
        let Survey { resolved, rendered, revisions, comparison } = survey;
        let seen = self.observed(survey);
        let skipped = rendered.as_ref().map_or(&[][..], |rendered| &rendered.skipped);
        let ignored = rendered.as_ref().ok().map(|rendered| rendered.warnings.join("; "));
        let unrendered = rendered.as_ref().err().map(|fault| fault.naming(revisions));
        let fault = unrendered.or_else(|| comparison.fault.as_ref().map(ToString::to_string));
        let conditions = [
            (Condition::ComparisonError, fault),
            (Condition::SyncError, policy::objection(&seen)),
            (Condition::PruneHeldError, self.hold.message()),
            (Condition::PruneLimitWarning, prune_limit(&self.app).err()),
            (Condition::RemovalDelayedWarning, self.delay.as_ref().map(ToString::to_string)),
            (Condition::NamespaceKeptWarning, seen.pruning.kept_namespaces()),
            (Condition::UnknownOptionWarning, operation::unknown_option(survey)),
            (Condition::SharedResourceWarning, comparison.rivalry().map(|fault| fault.to_string())),
            (Condition::IgnoredOptionWarning, ignored.filter(|all| !all.is_empty())),
            (Condition::RepeatedResourceWarning, about(&comparison.repeated, REPEATED)),
            (Condition::ExcludedResourceWarning, about(&comparison.excluded, EXCLUDED)),
            (Condition::UnjudgedHealthWarning, comparison.unjudged()),
            (Condition::SkippedFileWarning, about(skipped, SKIPPED)),
            (Condition::OrphanedResourceWarning, self.about_orphans(resolved, comparison)),
            (Condition::AmbiguousRevisionWarning, self.cache.source_cache.warning()),
        ];
        self.conditions =
            conditions.into_iter().filter_map(|(type_, message)| Some((type_, message?))).collect();
        let objects = comparison.resources.iter().map(|resource| &resource.id);
        self.conditions.extend(warnings::about_settings(resolved, &objects));
        summarise(&mut self.status, &resolved.written, rendered.as_deref().ok(), comparison);
        if rendered.is_err() && !revisions.is_empty() {
            self.status.set_revisions(&resolved.written, revisions);
        }
    }

    fn wake_after(&mut self, delay: Duration) {
        self.wake = Some(self.wake.map_or(delay, |sooner| sooner.min(delay)));
    }
}

/// Says something of the first of some things, and counts the rest.
fn about(things: &[impl std::fmt::Display], predicate: &str) -> Option<String> {
    Some(match things.split_first()? {
        (first, []) => format!("{first} {predicate}"),
        (first, rest) => format!("{first} {predicate}; so are {} more", rest.len()),
    })
}
