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
    application::{Application, Sources, tree},
    compare::{Comparison, Observer},
    controller::Controller,
    declarations::Ticket,
    entry::{Entry, Standing},
    fault::{Fault, Halt},
    handover::{Delay, Stopwatch},
    hold::{self, Hold},
    objects::{Notify, Objects},
    policy::{self, Decision, HealingPace, Seen},
    removal::{Cause, Removal},
    render::{Holdings, Target},
    setup::Setup,
    status::{Condition, Status},
};

/// How soon to look again at what no watch reports: a permission, a kind that may come, or a
/// Namespace that may be vacated.
const RECHECK: Duration = Duration::from_secs(30);

/// What is kept between the passes over one Application. Losing it costs only time.
#[derive(Default)]
pub(crate) struct Memory {
    holdings: Holdings,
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
    memory: &'a mut Memory,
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
    target: Result<Arc<Target>, Fault>,
    comparison: Comparison,
}

impl Survey {
    /// Whether a sync would create nothing, delete nothing and run no hook.
    fn needs_only_updates(&self) -> bool {
        let is_deployed = |entry: &Entry| entry.wanted.is_some() && entry.is_ours();
        let has_no_hooks =
            |target: &Arc<Target>| target.manifests.iter().all(|it| it.hook.is_none());
        self.target.as_ref().is_ok_and(has_no_hooks)
            && self.comparison.entries.iter().all(is_deployed)
    }
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        controller: &'a Controller,
        app: Arc<Application>,
        memory: &'a mut Memory,
        wakers: Wakers,
        ticket: Ticket,
    ) -> Self {
        let status = Status::read(tree(app.status.as_ref()));
        Self {
            controller,
            memory,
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
        let setup = Halt::sort(self.controller.setup(&self.app).await)?;
        if self.app.is_deleting() {
            self.delete(setup).await?;
        } else {
            match setup.and_then(|mut setup| setup.refusal.take().map_or(Ok(setup), Err)) {
                Ok(setup) => self.reconcile(&setup).await?,
                Err(fault) => self.refuse(fault),
            }
            self.save_and_acknowledge().await?;
        }
        self.memory.objects.sweep();
        Ok(self.wake.into_iter().chain(self.memory.holdings.sweep()).min())
    }

    fn refuse(&mut self, fault: Fault) {
        let requested = tree(self.app.operation.as_ref());
        if !requested.is_null() {
            self.reject(requested, &fault);
        }
        self.status.record_ignorance(&tree(self.app.spec.as_ref()));
        self.conditions = vec![(Condition::InvalidSpecError, fault.0)];
        self.conditions.extend(self.hold.message().map(|held| (Condition::PruneHeldError, held)));
        self.declare_failure(None);
    }

    async fn reconcile(&mut self, setup: &Setup) -> Result<(), Error> {
        let (requested, sources) = (tree(self.app.operation.as_ref()), fingerprint(&setup.sources));
        // Whoever edits a source or asks for a sync has often just pushed.
        let refresh = self.app.annotation(REFRESH);
        if std::mem::replace(&mut self.memory.sources, sources) != sources
            || refresh.is_some()
            || self.ticket.is_behind
            || !requested.is_null()
        {
            self.memory.holdings.refresh(refresh == Some("hard"));
        }
        let target = self.render(setup, &setup.sources, &[]).await;
        let comparison = self.compare(setup, target.as_deref().ok(), None).await?;
        let mut survey = Survey { target, comparison };
        self.declare(setup, &survey);
        let is_ready = policy::ready_to_hand_over(&self.seen(setup, &survey, &requested));
        let unwanted = survey
            .comparison
            .entries
            .iter()
            .filter(|entry| is_ready && entry.standing == Standing::Extra);
        if self.hand_over_declared(unwanted.collect()).await? {
            survey.comparison = self.compare(setup, survey.target.as_deref().ok(), None).await?;
        }
        self.report(setup, &survey);

        let decision = policy::decide(&self.seen(setup, &survey, &requested));
        match decision {
            Decision::Nothing => return Ok(()),
            Decision::Terminate => self.terminate(),
            Decision::Continue => self.resume(setup, &survey, &requested).await?,
            Decision::Start(operation) => self.start(setup, &survey, operation).await?,
            Decision::Heal(operation) => match self.memory.healing.admit(Instant::now()) {
                Ok(()) => self.start(setup, &survey, operation).await?,
                Err(delay) => self.wake_after(delay),
            },
        }
        if self.has_acted {
            survey.comparison = self.compare(setup, survey.target.as_deref().ok(), None).await?;
        }
        self.report(setup, &survey);
        Ok(())
    }

    async fn render(
        &mut self,
        setup: &Setup,
        sources: &Sources,
        revisions: &[String],
    ) -> Result<Arc<Target>, Fault> {
        let holdings = &mut self.memory.holdings;
        let notify = &self.wakers.repository;
        self.controller.renderer.target(setup, sources, revisions, holdings, notify).await
    }

    async fn compare(
        &mut self,
        setup: &Setup,
        target: Option<&Target>,
        run: Option<&str>,
    ) -> Result<Comparison, Error> {
        let _turn = self.controller.turns.acquire().await;
        let (cluster, objects) = (&self.controller.cluster, &mut self.memory.objects);
        let (notify, neighbours) = (&self.wakers.object, &self.controller.neighbours);
        let is_deleting = self.app.is_deleting();
        let mut observer = Observer { cluster, setup, objects, notify, neighbours, is_deleting };
        let comparison = observer.compare(target, &self.status.resources, run).await?;
        let is_unwatched = |entry: &Entry| {
            (entry.standing == Standing::OutOfSync && entry.object.is_none())
                || entry.live.as_ref().is_some_and(|live| live.occupant.is_some())
        };
        if comparison.fault.is_some() || comparison.entries.iter().any(is_unwatched) {
            self.wake_after(RECHECK);
        }
        Ok(comparison)
    }

    fn seen<'s>(&'s self, setup: &'s Setup, survey: &'s Survey, requested: &'s Value) -> Seen<'s> {
        let Survey { target, comparison } = survey;
        let (entries, options, owner) = (&comparison.entries, setup.options, &setup.owner);
        Seen {
            requested,
            state: self.status.operation.as_ref(),
            spec: &setup.written,
            policy: &setup.spec.sync_policy,
            target: target.as_deref().ok().filter(|_| comparison.fault.is_none()),
            rivalry: comparison.rivalry(),
            hold: &self.hold,
            pruning: Removal { cause: Cause::Prune, entries, options, owner },
        }
    }

    fn report(&mut self, setup: &Setup, survey: &Survey) {
        let seen = self.seen(setup, survey, &Value::Null);
        self.hold = self.hold.next(&self.app, policy::prospect(&seen), Timestamp::now());
        let seen = self.seen(setup, survey, &Value::Null);
        let Survey { target, comparison } = survey;
        let skipped = target.as_ref().map_or(&[][..], |target| &target.skipped);
        let fault = target.as_ref().err().or(comparison.fault.as_ref());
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
            (Condition::UnsupportedSettingWarning, setup.settings.warning.clone()),
        ];
        self.conditions =
            conditions.into_iter().filter_map(|(type_, it)| Some((type_, it?))).collect();
        self.status.record(&setup.written, target.as_deref().ok(), comparison);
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
