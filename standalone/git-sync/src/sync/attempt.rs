//! Carrying out one attempt at a sync.
//!
//! A pass goes as far as it can without waiting. All that it has done is in the results, which
//! are kept in the status, so the next pass or process takes up from there.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use towline_apply::{LiveObject, manifest::changes_role};
use towline_runtime::{Api, Error};
use towline_schema::details::clip;

use super::{
    apply::{apply, check_recreation, discreetly, rehearse_creation, scrubbed},
    force::{Force, may_be_recreated, plan_force},
    handover::{Fate, Remover},
    progress::{Next, Progress, companions, next_task},
    removal::{Cause, Removal},
    steps::{Action, Extent, Task, TaskState, Wait, plan_steps},
    task::{
        Effect, FIRST_REACTION, Write, is_disposable, judge, last_run_of, plan_hook, plan_object,
    },
};
use crate::{
    cluster::{Cluster, Occupant},
    compare::{Diff, Live, ManagedResource, ResourceState},
    fault::{Fault, Halt},
    health::{Health, HealthStatus, Verdict},
    json::list,
    resource::{Claim, ResourceId},
    spec::{Definition, ResolvedSpec, SyncOptions},
    status::{
        OperationPhase, ResourceResult, ResultCode,
        writer::{Awaited, StatusWriter},
    },
};

/// Discovery learns of a new CRD a moment after the CRD says that it is established.
const DISCOVERY_POLL: Duration = Duration::from_millis(200);
const NOT_REBOUND: &str = "its role cannot change in place, and it is not recreated, as the sync \
    has failed already and would not wait for its finalizers";

pub(crate) struct Attempt<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) writer: &'a StatusWriter,
    pub(crate) resolved: &'a ResolvedSpec,
    pub(crate) resources: &'a [ManagedResource],
    pub(crate) options: SyncOptions,
    pub(crate) extent: Extent<'a>,
    /// Tells this attempt's hooks from those of others.
    pub(crate) run: &'a str,
    pub(crate) remover: Remover<'a>,
    /// Whether a person has confirmed its prunes.
    pub(crate) is_confirmed: bool,
}

impl Attempt<'_> {
    pub(crate) fn pruning(&self) -> Removal<'_> {
        let (resources, options, owner) = (self.resources, self.options, &self.resolved.owner);
        Removal { cause: Cause::Prune, resources, options, owner }
    }

    pub(crate) async fn advance(
        &self,
        results: &mut Vec<ResourceResult>,
    ) -> Result<Progress, Error> {
        if results.is_empty()
            && let Err(fault) = Halt::split(self.create_namespace().await)?
        {
            return Ok(Progress::Failed(fault.to_string()));
        }
        let mut steps = plan_steps(&self.pruning(), &self.extent);
        let places = results.iter().map(|result| (result.id.clone(), result.sync_phase));
        let mut places: HashMap<_, _> = places.zip(0..).collect();
        let key = |task: &Task| (task.resource.id.clone(), task.phase);
        for task in steps.iter_mut().flatten() {
            task.state =
                places.get(&key(task)).map_or(TaskState::Pending, |at| state_of(&results[*at]));
        }

        let unconfirmed = steps.iter().flatten().filter(|task| self.is_unconfirmed(task));
        let unconfirmed: Vec<_> = unconfirmed.map(|task| task.resource.id.clone()).collect();
        let awaits_consent = |task: &Task| task.action == Action::Prune && !unconfirmed.is_empty();
        let has_failed = results.iter().any(|result| state_of(result) == TaskState::Failed);
        loop {
            match next_task(&steps, has_failed) {
                Next::Start(step, task) if awaits_consent(&steps[step][task]) => {
                    steps[step][task].state =
                        TaskState::Blocked(Wait::Confirmation(unconfirmed.clone()));
                }
                Next::Start(step, first) => {
                    let is_in_place = |task: &Task| !may_be_recreated(task.resource, &self.extent);
                    let count = companions(&steps[step], first, is_in_place);
                    let tasks = &mut steps[step][first..first + count];
                    let has_failed = first_failure(results).is_some();
                    let starts = join_all(tasks.iter().map(|task| self.start(task, has_failed)));
                    for (outcome, task) in starts.await.into_iter().zip(tasks) {
                        match outcome? {
                            Ok(result) => {
                                task.state = state_of(&result);
                                places.insert(key(task), results.len());
                                results.push(result);
                            }
                            Err(wait) => task.state = TaskState::Blocked(wait),
                        }
                    }
                }
                Next::Check(step, task) => {
                    let task = &mut steps[step][task];
                    task.state = self.check(task, &mut results[places[&key(task)]]).await?;
                }
                Next::Wait(wait) => return Ok(Progress::Waiting(wait)),
                Next::End => break,
            }
        }

        let failure = first_failure(results);
        for task in steps.iter().flatten().filter(|task| task.action == Action::RunHook) {
            // A hook that is left behind is no reason to fail the sync.
            if let Some(at) = places.get(&key(task))
                && let Err(fault) = self.about(task, self.clear_hook(task)).await?
            {
                results[*at].message = clip(&fault.to_string());
            }
        }
        for result in results.iter_mut().filter(|_| failure.is_none()) {
            result.outcome = OperationPhase::Succeeded;
        }
        Ok(failure.map_or(Progress::Succeeded, Progress::Failed))
    }

    pub(super) fn is_unconfirmed(&self, task: &Task) -> bool {
        let is_due = task.action == Action::Prune && task.state == TaskState::Pending;
        is_due && !self.is_confirmed && self.pruning().needs_confirmation(task.resource)
    }

    /// Awaits requests about a task's object, which an admission webhook may hold up.
    pub(super) async fn about<T>(
        &self,
        task: &Task<'_>,
        requests: impl Future<Output = Result<T, Halt>>,
    ) -> Result<Result<T, Fault>, Error> {
        match self.writer.waiting_for(Awaited::Object(&task.resource.id), requests).await {
            Ok(value) => Ok(Ok(value)),
            Err(halt) => Halt::split(Err(scrubbed(task.resource, halt).await)),
        }
    }

    /// The task's result, or what blocks it.
    async fn start(
        &self,
        task: &Task<'_>,
        has_failed: bool,
    ) -> Result<Result<ResourceResult, Wait>, Error> {
        let resource = task.resource;
        let kept = |why: String| Ok((ResultCode::PruneSkipped, OperationPhase::Succeeded, why));
        let started = |code| Ok((code, OperationPhase::Running, String::new()));
        let outcome = self.about(task, async {
            Ok(match task.action {
                Action::Keep(why) => kept(why.into()),
                Action::Prune => match self.remover.remove(resource).await? {
                    Fate::Wait(delay) => Err(Wait::Handover(delay)),
                    Fate::HandOver(to) => {
                        kept(format!("it was handed to the Application {}", to.owner.key))
                    }
                    Fate::KeepFor(user) => kept(Occupant::Application(user).to_string()),
                    Fate::Delete => started(ResultCode::Pruned),
                },
                _ => self.write(task, has_failed).await?.map_or(started(ResultCode::Synced), Err),
            })
        });
        Ok(match outcome.await? {
            Ok(done) => done.map(|(status, outcome, text)| task.result(status, outcome, &text)),
            Err(fault) => Ok(task.failure(fault)),
        })
    }

    /// Applies an object or runs a hook, or says what it must wait for first.
    async fn write(&self, task: &Task<'_>, has_failed: bool) -> Result<Option<Wait>, Halt> {
        let (resource, id) = (task.resource, &task.resource.id);
        let Some(manifest) = resource.wanted.as_deref() else { return Ok(None) };
        let Some(object) = resource.object.as_deref() else {
            return self.await_kind(resource).await.map(Some);
        };
        let diff = Diff { resolved: self.resolved, id, manifest, object };
        let (options, run) = (manifest.options.or(self.options), self.hook_run(task));
        let Some(hook) = &manifest.hook else {
            return self.write_object(task, &diff, has_failed).await;
        };
        let live = self.observe(resource).await?;
        match plan_hook(id, hook, live.as_ref(), &run)? {
            Write::Nothing => return Ok(None),
            Write::Wait(wait) => return Ok(Some(wait)),
            Write::Recreate if !self.make_way(resource, live.as_ref()).await? => {
                return Ok(Some(last_run_of(id)));
            }
            Write::Recreate | Write::Apply => {}
        }
        let Err(refusal) = apply(&diff, options, Some(&run)).await? else { return Ok(None) };
        check_recreation(&diff, Force::Off, refusal).await?;
        self.recreate(resource, &diff, Some(&run)).await
    }

    async fn write_object(
        &self,
        task: &Task<'_>,
        diff: &Diff<'_>,
        has_failed: bool,
    ) -> Result<Option<Wait>, Halt> {
        let (resource, run) = (task.resource, self.hook_run(task));
        let options = diff.manifest.options.or(self.options);
        let force = match self.force(task, diff) {
            // A failed sync would not wait to create the object again.
            Force::IfRefused | Force::Always if has_failed => {
                Force::Withheld("the sync has failed already")
            }
            force => force,
        };
        let keeps_ignored = [options.respect_ignore_differences, options.apply_out_of_sync_only];
        let resets_ignored = resource.state == ResourceState::Synced
            && !keeps_ignored.contains(&Some(true))
            && !diff.ignored().is_empty()
            && diff.resets_ignored().await?;
        if resource.is_deleting()
            && (matches!(force, Force::IfRefused | Force::Always)
                || current(resource)
                    .await?
                    .is_some_and(|live| changes_role(&diff.desired(), &live)))
        {
            return Ok(Some(Wait::Recreation(diff.id.clone())));
        }
        match plan_object(resource, resets_ignored || force == Force::Always) {
            Write::Nothing => return Ok(None),
            Write::Wait(wait) => return Ok(Some(wait)),
            Write::Recreate | Write::Apply => {}
        }
        // The mark keeps a pass that is repeated from recreating the object once more.
        let mark = (force != Force::Off).then_some(run.as_str());
        if force != Force::Always {
            let Err(refusal) = apply(diff, options, mark).await? else { return Ok(None) };
            check_recreation(diff, force, refusal).await?;
        }
        let lingers = |live: Value| !list(&live["metadata"]["finalizers"]).is_empty();
        if has_failed && current(resource).await?.is_some_and(lingers) {
            return Err(Fault::Failed(NOT_REBOUND.into()).into());
        }
        self.recreate(resource, diff, mark).await
    }

    async fn recreate(
        &self,
        resource: &ManagedResource,
        diff: &Diff<'_>,
        mark: Option<&str>,
    ) -> Result<Option<Wait>, Halt> {
        rehearse_creation(diff).await?;
        // A refused apply may have changed the owners of its fields, and so its version.
        let (compared, now) = (resource.live.as_ref(), self.observe(resource).await?);
        let now = now.filter(|now| compared.is_some_and(|then| now.is_as_disposable_as(then)));
        if !self.make_way(resource, now.as_ref().or(compared)).await? {
            return Ok(Some(Wait::Recreation(diff.id.clone())));
        }
        let options = diff.manifest.options.or(self.options);
        apply(diff, options, mark).await?.map(|()| None).map_err(|error| discreetly(diff.id, error))
    }

    pub(super) fn force(&self, task: &Task, diff: &Diff) -> Force {
        let (digest, run) = (diff.digest(), self.hook_run(task));
        plan_force(task.resource, (diff.manifest, &digest), self.options, &self.extent, &run)
    }

    /// Deletes an object that is to be created again, and returns whether it is gone.
    async fn make_way(
        &self,
        resource: &ManagedResource,
        live: Option<&Live>,
    ) -> Result<bool, Error> {
        if let Some((object, live)) = resource.object.as_ref().zip(live) {
            object.tracked.delete(&live.identity).await?;
        }
        Ok(self.observe(resource).await?.is_none_or(|live| !live.is_deleting))
    }

    /// Looks whether a task has had its effect, and records that in its result.
    async fn check(
        &self,
        task: &Task<'_>,
        result: &mut ResourceResult,
    ) -> Result<TaskState, Error> {
        let id = &task.resource.id;
        let wait = self.about(task, async {
            let unserved = || Fault::Failed("its kind is no longer served".into());
            let object = task.resource.object.as_deref().ok_or_else(unserved)?;
            let effect = if let Some(live) = self.observe(task.resource).await? {
                let health = live.verdict.awaited().filter(|_| live.counts_for_health);
                Effect::Present(health, object.was_written_within(FIRST_REACTION))
            } else {
                let mut last =
                    object.tracked.final_state().map(|last| last.to_value()).unwrap_or_default();
                last["metadata"]["deletionTimestamp"] = Value::Null;
                let verdict =
                    self.cluster.assess(&self.resolved.argocd_cm, id, object, &last).await;
                Effect::Gone(verdict.awaited().map(|health| health.status))
            };
            Ok(judge(id, task.action, effect)?)
        });
        match wait.await? {
            Ok(Some(wait)) => return Ok(TaskState::Unfinished(wait)),
            Ok(None) => result.outcome = OperationPhase::Succeeded,
            Err(fault) => {
                (result.outcome, result.message) =
                    (OperationPhase::Failed, clip(&fault.to_string()));
            }
        }
        Ok(state_of(result))
    }

    /// Deletes a hook if its policy says so for how it ended.
    async fn clear_hook(&self, task: &Task<'_>) -> Result<(), Halt> {
        let (resource, has_succeeded) = (task.resource, task.state == TaskState::Succeeded);
        if let Some((hook, object)) = resource.hook().zip(resource.object.as_deref())
            && if has_succeeded { hook.deleted_on_success } else { hook.deleted_on_failure }
            && let Some(live) = self.observe(resource).await?
            && live.hook_run == self.hook_run(task)
            && is_disposable(&resource.id, &live)
            && !live.is_deleting
        {
            object.tracked.delete(&live.identity).await?;
        }
        Ok(())
    }

    fn hook_run(&self, task: &Task) -> String {
        format!("{}/{:?}", self.run, task.phase)
    }

    /// Reads an object again, with what the comparison found out about its owner.
    async fn observe(&self, resource: &ManagedResource) -> Result<Option<Live>, Error> {
        let Some((tree, object)) = current(resource).await?.zip(resource.object.as_deref()) else {
            return Ok(None);
        };
        let verdict =
            self.cluster.assess(&self.resolved.argocd_cm, &resource.id, object, &tree).await;
        let mut live = Live::of(&resource.id, &tree, &self.resolved.owner, verdict);
        if let Claim::Theirs(named) = &live.claim {
            let abandoned = Claim::Abandoned(named.clone());
            if resource.live.as_ref().is_some_and(|compared| compared.claim == abandoned) {
                live.claim = abandoned;
            }
        }
        Ok(Some(live))
    }

    /// An object whose kind is not served waits only for a CRD that this sync has applied.
    async fn await_kind(&self, resource: &ManagedResource) -> Result<Wait, Halt> {
        let crd = self.definition_of(resource)?;
        let defines =
            |live: &Value| Definition::of(&live["spec"]).versions.contains(&resource.version);
        let live = current(crd).await?.filter(defines).ok_or_else(|| unserved(resource))?;
        match Verdict::built_in(&crd.id, &live).awaited() {
            Some(Health { status: HealthStatus::Degraded, message }) => {
                Err(Fault::Failed(message).at(&crd.id).into())
            }
            _ => Ok(Wait::For(format!("{} to be served", kind_of(resource)), Some(DISCOVERY_POLL))),
        }
    }

    /// The Application's own CRD for an object whose kind is not served.
    pub(super) fn definition_of(
        &self,
        resource: &ManagedResource,
    ) -> Result<&ManagedResource, Fault> {
        let (id, version) = (&resource.id, &resource.version);
        let defines = |crd: &&ManagedResource| {
            let defined = crd.wanted.as_ref().and_then(|manifest| manifest.definition.as_ref());
            defined
                .is_some_and(|new| id.is(&new.group, &new.kind) && new.versions.contains(version))
        };
        self.resources.iter().find(defines).ok_or_else(|| unserved(resource))
    }

    async fn create_namespace(&self) -> Result<(), Halt> {
        let id = ResourceId::of_namespace(&self.resolved.spec.destination.namespace);
        let (namespaces, key) = (Api::<Namespace>::new(&self.cluster.client), id.key());
        let is_asked = self.options.create_namespace == Some(true) && !id.name.is_empty();
        if is_asked && namespaces.get(&key).await?.is_none() {
            self.resolved.project.permit_object(&id)?;
            let namespace = json!({"metadata": {"name": id.name}});
            self.writer
                .waiting_for(Awaited::Object(&id), namespaces.create(&key, &namespace))
                .await?;
        }
        Ok(())
    }
}

pub(crate) fn first_failure(results: &[ResourceResult]) -> Option<String> {
    let failure = results.iter().find(|result| state_of(result) == TaskState::Failed)?;
    Some(format!("{}: {}", failure.id, failure.message))
}

fn kind_of(resource: &ManagedResource) -> String {
    format!("{} in {}", resource.id.kind, resource.id.api_version(&resource.version))
}

fn unserved(resource: &ManagedResource) -> Fault {
    let way_out = "install its CRD, or add that to this Application";
    Fault::Invalid(format!("the cluster does not serve {}; {way_out}", kind_of(resource)))
}

fn state_of(result: &ResourceResult) -> TaskState {
    match result.outcome {
        OperationPhase::Running | OperationPhase::Terminating => TaskState::Started,
        OperationPhase::Succeeded => TaskState::Succeeded,
        OperationPhase::Failed | OperationPhase::Error => TaskState::Failed,
    }
}

async fn current(resource: &ManagedResource) -> Result<Option<Value>, Error> {
    let Some(object) = &resource.object else { return Ok(None) };
    Ok(object.tracked.read().await?.as_ref().map(LiveObject::to_value))
}
