//! Carrying out one attempt at a sync.
//!
//! A pass goes as far as it can without waiting. All that it has done is in the results, which
//! are kept in the status, so the next pass or process takes up from there.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;
use towline_runtime::{Api, Error};
use towline_schema::details::clip;

use super::{
    handover::{Delay, Fate, Remover},
    removal::{Cause, Removal},
    steps,
    steps::{Action, Extent, Step, Task},
};
use crate::{
    cluster::{neighbours::Occupant, objects::Cluster},
    compare::managed::ManagedResource,
    fault::{Fault, Halt},
    resource::ResourceId,
    spec::{manifest::SyncPhase, resolved::ResolvedSpec, sync_options::SyncOptions},
    status::operation::{OperationPhase, ResourceResult, ResultCode},
};

/// A step is given up after this many failures, whose messages must all fit in the status.
const MAX_FAILURES: usize = 20;

pub(crate) enum Progress {
    Waiting(Wait),
    /// A prune waits for other Applications.
    Delayed(Delay),
    Succeeded,
    Failed(String),
}

pub(crate) struct Wait {
    pub(crate) message: String,
    /// Set if no watch would tell when the wait is over.
    pub(crate) poll: Option<Duration>,
}

pub(crate) struct Attempt<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) resolved: &'a ResolvedSpec,
    pub(crate) resources: &'a [ManagedResource],
    pub(crate) options: SyncOptions,
    pub(crate) extent: Extent<'a>,
    /// Tells this attempt's hooks from those of others.
    pub(crate) run: &'a str,
    pub(crate) remover: Remover<'a>,
}

/// The results of an attempt, in order, and found by task.
struct Results<'r> {
    list: &'r mut Vec<ResourceResult>,
    places: HashMap<(ResourceId, SyncPhase), usize>,
}

impl Results<'_> {
    fn of(&mut self, task: &Task) -> Option<&mut ResourceResult> {
        self.list.get_mut(*self.places.get(&(task.resource.id.clone(), task.phase))?)
    }

    fn add(&mut self, task: &Task, status: ResultCode, outcome: OperationPhase, message: &str) {
        self.places.insert((task.resource.id.clone(), task.phase), self.list.len());
        self.list.push(ResourceResult {
            id: task.resource.id.clone(),
            version: task.resource.version.clone(),
            sync_phase: task.phase,
            hook_type: (task.action == Action::RunHook).then_some(task.phase),
            status,
            outcome,
            message: clip(message),
        });
    }

    fn failures(&self) -> impl Iterator<Item = &ResourceResult> {
        self.list.iter().filter(|result| {
            matches!(result.outcome, OperationPhase::Failed | OperationPhase::Error)
        })
    }
}

impl Attempt<'_> {
    pub(crate) async fn advance(&self, list: &mut Vec<ResourceResult>) -> Result<Progress, Error> {
        if list.is_empty()
            && let Err(Fault(fault)) = Halt::split(self.create_namespace().await)?
        {
            return Ok(Progress::Failed(fault));
        }
        let places = list.iter().enumerate().map(|(at, it)| ((it.id.clone(), it.sync_phase), at));
        let mut results = Results { places: places.collect(), list };
        let (resources, options, owner) = (self.resources, self.options, &self.resolved.owner);
        let steps =
            steps::plan(&Removal { cause: Cause::Prune, resources, options, owner }, &self.extent);
        let is_regular = |step: &Step| step.iter().all(|task| task.phase != SyncPhase::SyncFail);
        let (regular, on_failure) = steps.split_at(steps.partition_point(is_regular));

        if let Some(pause) = self.take_steps(regular, &mut results).await? {
            return Ok(pause);
        }
        let failure = results.failures().next().map(|it| format!("{}: {}", it.id, it.message));
        if failure.is_some() {
            for step in on_failure {
                if let Some(pause) = self.take_step(step, false, &mut results).await? {
                    return Ok(pause);
                }
            }
        }
        for task in steps.iter().flatten().filter(|task| task.action == Action::RunHook) {
            if let Some(result) = results.of(task) {
                // A hook that is left behind is no reason to fail the sync.
                if let Err(fault) = Halt::split(self.clear_hook(task, result.outcome).await)? {
                    result.message = clip(&fault.0);
                }
            }
        }
        if let Some(failure) = failure {
            return Ok(Progress::Failed(failure));
        }
        for result in results.list {
            result.outcome = OperationPhase::Succeeded;
        }
        Ok(Progress::Succeeded)
    }

    /// Returns without a wait once all have succeeded, or one has failed.
    async fn take_steps(
        &self,
        steps: &[Step<'_>],
        results: &mut Results<'_>,
    ) -> Result<Option<Progress>, Error> {
        for (index, step) in steps.iter().enumerate() {
            // Nothing waits for the last step's objects, so the sync does not either.
            let awaits_health = index + 1 < steps.len();
            if let Some(pause) = self.take_step(step, awaits_health, results).await? {
                return Ok(Some(pause));
            }
        }
        Ok(None)
    }

    async fn take_step(
        &self,
        step: &Step<'_>,
        awaits_health: bool,
        results: &mut Results<'_>,
    ) -> Result<Option<Progress>, Error> {
        let is_cleanup = step.iter().any(|task| task.phase == SyncPhase::SyncFail);
        let failed_before = !is_cleanup && results.failures().next().is_some();
        let (mut blocked, mut failures) = (None, 0);
        for task in step.iter().filter(|_| !failed_before) {
            let is_clear = blocked.is_none() && failures == 0;
            if results.of(task).is_some()
                || failures == MAX_FAILURES
                || (task.action == Action::Prune && !is_clear)
            {
                continue;
            }
            match Halt::split(self.start(task, results).await)? {
                Ok(pause) => blocked = blocked.or(pause),
                Err(fault) => {
                    let origin = task.resource.wanted.as_ref().map_or("pruning", |it| &it.origin);
                    results.add(
                        task,
                        ResultCode::SyncFailed,
                        OperationPhase::Failed,
                        &fault.at(origin).0,
                    );
                    failures += 1;
                }
            }
        }

        let (mut hook, mut object) = (None, None);
        for task in step.iter().filter(|task| awaits_health || task.action == Action::RunHook) {
            let Some(result) = results.of(task).filter(|it| it.outcome == OperationPhase::Running)
            else {
                continue;
            };
            match Halt::split(self.check(task).await)? {
                Ok(None) => result.outcome = OperationPhase::Succeeded,
                Ok(Some(wait)) if task.action == Action::RunHook => hook = hook.or(Some(wait)),
                Ok(Some(wait)) => object = object.or(Some(wait)),
                Err(fault) => {
                    (result.outcome, result.message) = (OperationPhase::Failed, clip(&fault.0))
                }
            }
        }
        // After a failure, only the hooks that have begun are waited for.
        let has_failed = !is_cleanup && results.failures().next().is_some();
        let (hook, object) = (hook.map(Progress::Waiting), object.map(Progress::Waiting));
        Ok(if has_failed { hook } else { blocked.or(hook).or(object) })
    }

    /// Does a task and records that, or else says what it must wait for first.
    async fn start(
        &self,
        task: &Task<'_>,
        results: &mut Results<'_>,
    ) -> Result<Option<Progress>, Halt> {
        let mut keep =
            |why: &str| results.add(task, ResultCode::PruneSkipped, OperationPhase::Succeeded, why);
        match task.action {
            Action::Keep(why) => keep(why),
            Action::Prune => match self.remover.remove(task.resource).await? {
                Fate::Wait(delay) => return Ok(Some(Progress::Delayed(delay))),
                Fate::HandOver(receiver) => {
                    keep(&format!("it was handed to the Application {}", receiver.owner.key));
                }
                Fate::KeepFor(user) => keep(&Occupant::Application(user).to_string()),
                Fate::Delete => results.add(task, ResultCode::Pruned, OperationPhase::Running, ""),
            },
            Action::Apply | Action::RunHook => match self.apply(task).await? {
                Some(wait) => return Ok(Some(Progress::Waiting(wait))),
                None => results.add(task, ResultCode::Synced, OperationPhase::Running, ""),
            },
        }
        Ok(None)
    }

    async fn create_namespace(&self) -> Result<(), Halt> {
        let id = ResourceId::of_namespace(&self.resolved.spec.destination.namespace);
        let namespaces = Api::<Namespace>::new(&self.cluster.client);
        let is_asked = self.options.create_namespace == Some(true) && !id.name.is_empty();
        if is_asked && namespaces.get(&id.key()).await?.is_none() {
            self.resolved.project.permit_object(&id)?;
            namespaces.create(&id.key(), &json!({"metadata": {"name": id.name}})).await?;
        }
        Ok(())
    }
}
