//! One pass over one Application.

mod deletion;
mod operation;
mod save;
mod sharing;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;
use towline_apply::compare::fingerprint;
use towline_runtime::Error;
use towline_schema::{argo::REFRESH, meta::Meta};

use crate::{
    cluster::{
        declarations::Ticket,
        objects::{Notify, Objects},
    },
    compare::{
        Comparison, Observer,
        managed::{ManagedResource, ResourceState},
    },
    controller::Controller,
    fault::{Fault, Halt},
    render::{Rendered, SourceCache},
    spec::{
        application::{Application, Sources, tree},
        resolved::ResolvedSpec,
    },
    status::{Condition, Status},
    sync::{
        handover::{Delay, Stopwatch},
        hold,
        hold::Hold,
        policy,
        policy::{Decision, HealingPace, Observed},
        removal::{Cause, Removal},
    },
};

/// How soon to look again at what no watch reports: a permission, a kind that may come, or a
/// Namespace that may be vacated.
const RECHECK: Duration = Duration::from_secs(30);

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
    controller: &'a Controller,
    cache: &'a mut AppCache,
    wakers: Wakers,
    ticket: Ticket,
    app: Arc<Application>,
    status: Status,
    conditions: Vec<(Condition, String)>,
    hold: Hold,
    /// What the running sync's prune waits for.
    delay: Option<Delay>,
    /// The Application's `operation`, once this pass has taken it up.
    taken: Option<Value>,
    /// Whether the status tells of changes to the cluster, and so must not be lost.
    has_acted: bool,
    wake: Option<Duration>,
}

/// The spec's sources beside the cluster.
struct Survey {
    rendered: Result<Arc<Rendered>, Fault>,
    comparison: Comparison,
}

impl Survey {
    /// Whether a sync would create nothing, delete nothing and run no hook.
    fn needs_only_updates(&self) -> bool {
        let is_deployed =
            |resource: &ManagedResource| resource.wanted.is_some() && resource.is_ours();
        let has_no_hooks = |rendered: &Arc<Rendered>| {
            rendered.manifests.iter().all(|manifest| manifest.hook.is_none())
        };
        self.rendered.as_ref().is_ok_and(has_no_hooks)
            && self.comparison.resources.iter().all(is_deployed)
    }
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        controller: &'a Controller,
        app: Arc<Application>,
        cache: &'a mut AppCache,
        wakers: Wakers,
        ticket: Ticket,
    ) -> Self {
        let status = Status::read(tree(app.status.as_ref()));
        Self {
            controller,
            cache,
            wakers,
            ticket,
            hold: Hold::of(&app),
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
        let resolved = Halt::split(self.controller.resolved(&self.app).await)?;
        if self.app.is_deleting() {
            self.delete(resolved).await?;
        } else {
            match resolved
                .and_then(|mut resolved| resolved.refusal.take().map_or(Ok(resolved), Err))
            {
                Ok(resolved) => self.reconcile(&resolved).await?,
                Err(fault) => self.refuse(fault),
            }
            self.save_and_acknowledge().await?;
        }
        self.cache.objects.sweep();
        Ok(self.wake.into_iter().chain(self.cache.source_cache.sweep()).min())
    }

    fn refuse(&mut self, fault: Fault) {
        let requested = tree(self.app.operation.as_ref());
        if !requested.is_null() {
            self.reject(requested, &fault);
        }
        self.status.set_unknown(&tree(self.app.spec.as_ref()));
        self.conditions = vec![(Condition::InvalidSpecError, fault.0)];
        self.conditions.extend(self.hold.message().map(|held| (Condition::PruneHeldError, held)));
        self.declare_failure(None);
    }

    async fn reconcile(&mut self, resolved: &ResolvedSpec) -> Result<(), Error> {
        let (requested, sources) =
            (tree(self.app.operation.as_ref()), fingerprint(&resolved.sources));
        // Whoever edits a source or asks for a sync has often just pushed.
        let refresh = self.app.annotation(REFRESH);
        if std::mem::replace(&mut self.cache.sources, sources) != sources
            || refresh.is_some()
            || self.ticket.is_behind
            || !requested.is_null()
        {
            self.cache.source_cache.refresh(refresh == Some("hard"));
        }
        let rendered = self.render(resolved, &resolved.sources, &[]).await;
        let comparison = self.compare(resolved, rendered.as_deref().ok(), None).await?;
        let mut survey = Survey { rendered, comparison };
        self.declare(resolved, &survey);
        let is_ready = policy::ready_to_hand_over(&self.seen(resolved, &survey, &requested));
        let unwanted = survey
            .comparison
            .resources
            .iter()
            .filter(|resource| is_ready && resource.state == ResourceState::Extra);
        if self.hand_over_declared(unwanted.collect()).await? {
            survey.comparison =
                self.compare(resolved, survey.rendered.as_deref().ok(), None).await?;
        }
        self.report(resolved, &survey);

        let decision = policy::decide(&self.seen(resolved, &survey, &requested));
        match decision {
            Decision::Nothing => return Ok(()),
            Decision::Terminate => self.terminate(),
            Decision::Continue => self.resume(resolved, &survey, &requested).await?,
            Decision::Start(operation) => self.start(resolved, &survey, operation).await?,
            Decision::Heal(operation) => match self.cache.healing.admit(Instant::now()) {
                Ok(()) => self.start(resolved, &survey, operation).await?,
                Err(delay) => self.wake_after(delay),
            },
        }
        if self.has_acted {
            survey.comparison =
                self.compare(resolved, survey.rendered.as_deref().ok(), None).await?;
        }
        self.report(resolved, &survey);
        Ok(())
    }

    async fn render(
        &mut self,
        resolved: &ResolvedSpec,
        sources: &Sources,
        revisions: &[String],
    ) -> Result<Arc<Rendered>, Fault> {
        let source_cache = &mut self.cache.source_cache;
        let notify = &self.wakers.repository;
        self.controller.renderer.rendered(resolved, sources, revisions, source_cache, notify).await
    }

    async fn compare(
        &mut self,
        resolved: &ResolvedSpec,
        rendered: Option<&Rendered>,
        run: Option<&str>,
    ) -> Result<Comparison, Error> {
        let _turn = self.controller.turns.acquire().await;
        let (cluster, objects) = (&self.controller.cluster, &mut self.cache.objects);
        let (notify, neighbours) = (&self.wakers.object, &self.controller.neighbours);
        let is_deleting = self.app.is_deleting();
        let mut observer = Observer { cluster, resolved, objects, notify, neighbours, is_deleting };
        let comparison = observer.compare(rendered, &self.status.resources, run).await?;
        let is_unwatched = |resource: &ManagedResource| {
            (resource.state == ResourceState::OutOfSync && resource.object.is_none())
                || resource.live.as_ref().is_some_and(|live| live.occupant.is_some())
        };
        if comparison.fault.is_some() || comparison.resources.iter().any(is_unwatched) {
            self.wake_after(RECHECK);
        }
        Ok(comparison)
    }

    fn seen<'s>(
        &'s self,
        resolved: &'s ResolvedSpec,
        survey: &'s Survey,
        requested: &'s Value,
    ) -> Observed<'s> {
        let Survey { rendered, comparison } = survey;
        let (resources, options, owner) =
            (&comparison.resources, resolved.options, &resolved.owner);
        Observed {
            requested,
            state: self.status.operation.as_ref(),
            spec: &resolved.written,
            policy: &resolved.spec.sync_policy,
            rendered: rendered.as_deref().ok().filter(|_| comparison.fault.is_none()),
            rivalry: comparison.rivalry(),
            hold: &self.hold,
            pruning: Removal { cause: Cause::Prune, resources, options, owner },
        }
    }

    fn report(&mut self, resolved: &ResolvedSpec, survey: &Survey) {
        let seen = self.seen(resolved, survey, &Value::Null);
        self.hold = self.hold.next(&self.app, policy::prospect(&seen), Timestamp::now());
        let seen = self.seen(resolved, survey, &Value::Null);
        let Survey { rendered, comparison } = survey;
        let skipped = rendered.as_ref().map_or(&[][..], |rendered| &rendered.skipped);
        let fault = rendered.as_ref().err().or(comparison.fault.as_ref());
        let conditions = [
            (Condition::ComparisonError, fault.map(ToString::to_string)),
            (Condition::SyncError, policy::objection(&seen)),
            (Condition::PruneHeldError, self.hold.message()),
            (Condition::PruneLimitWarning, hold::limit(&self.app).err().map(|fault| fault.0)),
            (Condition::RemovalDelayedWarning, self.delay.as_ref().map(ToString::to_string)),
            (Condition::NamespaceKeptWarning, seen.pruning.kept_namespaces()),
            (Condition::SharedResourceWarning, comparison.rivalry().map(|fault| fault.0)),
            (
                Condition::RepeatedResourceWarning,
                about(
                    &comparison.repeated,
                    "is defined more than once, and its last manifest counts",
                ),
            ),
            (
                Condition::ExcludedResourceWarning,
                about(&comparison.excluded, "is excluded by argocd-cm, and is not synced"),
            ),
            (
                Condition::SkippedFileWarning,
                about(skipped, "is not a Kubernetes object, and is passed over"),
            ),
            (Condition::UnsupportedSettingWarning, resolved.argocd_cm.warning.clone()),
        ];
        self.conditions =
            conditions.into_iter().filter_map(|(type_, message)| Some((type_, message?))).collect();
        self.status.record(&resolved.written, rendered.as_deref().ok(), comparison);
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
