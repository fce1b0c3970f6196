//! Deleting an Application's objects along with it, if its finalizer asks for that.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{Resource, api::core::v1::ObjectReference};
use towline_runtime::{Error, Propagation};
use towline_schema::{
    argo::{BACKGROUND_FINALIZER, cascades, finalizes},
    meta::Meta,
    patch::without_finalizers,
};

use super::{Pass, RECHECK, delete_hooks::Leg};
use crate::{
    cluster::is_terminating,
    compare::{Comparison, ManagedResource, ResourceState, summary::summarise},
    fault::{Fault, Halt},
    resource::Claim,
    spec::{Application, ResolvedSpec, SyncPhase},
    status::{Condition, now, writer::Awaited},
    sync::{ARRIVAL_WAIT, Cause, Delay, Fate, Removal, Remover, scrubbed},
};

/// What becomes of the objects of a deleted Application that has the resources finalizer.
#[derive(Debug, PartialEq)]
enum Plan<S> {
    /// The Application goes, and whatever it deployed stays.
    LetGo,
    Cascade(S),
    Refuse(Fault),
}

/// Deleting a namespace deletes every Application in it, and that says nothing of what anyone
/// wants for their workloads.
fn plan<S>(
    is_namespace_terminating: Result<bool, Fault>,
    resolved: Result<S, Fault>,
    may_have_objects: bool,
) -> Plan<S> {
    match (is_namespace_terminating, resolved) {
        _ if !may_have_objects => Plan::LetGo,
        (Ok(true), _) => Plan::LetGo,
        (Ok(false), Ok(resolved)) => Plan::Cascade(resolved),
        (Err(fault), _) | (_, Err(fault)) => Plan::Refuse(fault),
    }
}

/// Whether a deletion is what its hooks are for, once that is known. It is not if every object
/// stays, or if another Application takes some over, as when this one is only renamed.
fn ends_workload(
    removal: &Removal,
    foresee: impl Fn(&ManagedResource) -> Fate,
) -> Result<bool, Delay> {
    let mut workload = removal.resources.iter().collect::<Vec<_>>();
    workload
        .retain(|resource| resource.state != ResourceState::Hook && !resource.id.is_namespace());
    let mut removes_any = workload.is_empty();
    for resource in workload {
        if resource.live.as_ref().is_some_and(|live| matches!(live.claim, Claim::Theirs(_))) {
            return Ok(false);
        }
        match removal.reason_to_keep(resource).is_none().then(|| foresee(resource)) {
            Some(Fate::Wait(delay)) => return Err(delay),
            Some(Fate::HandOver(_)) => return Ok(false),
            fate => removes_any |= fate == Some(Fate::Delete),
        }
    }
    Ok(removes_any)
}

impl Pass<'_> {
    pub(super) async fn delete(
        &mut self,
        resolved: Result<ResolvedSpec, Fault>,
    ) -> Result<(), Error> {
        let has =
            |is: fn(&str) -> bool| self.app.metadata.finalizers.iter().flatten().any(|f| is(f));
        // Argo CD may have left the finalizers of its hooks, which alone ask for nothing here.
        let is_cascading = has(cascades);
        if !has(finalizes) {
            return Ok(());
        }
        // Someone may just have taken the finalizer off, to save the objects.
        let (api, key) = (self.context.applications.api(), self.app.key());
        let version = self.app.metadata.resource_version.clone();
        if api.get(&key).await?.is_none_or(|live| live.metadata.resource_version != version) {
            return Ok(());
        }
        let terminating = is_terminating(&self.context.cluster.client, &key.namespace).await;
        let terminating = Halt::split(terminating)?;
        let may_have_more = resolved.is_ok() && (self.status.is_blank() || self.has_delete_hooks());
        let may_have_objects = !self.status.resources.is_empty() || may_have_more;
        let is_clear = match plan(terminating, resolved, is_cascading && may_have_objects) {
            Plan::LetGo => Ok(true),
            Plan::Cascade(resolved) => {
                Halt::split(Box::pin(self.cascade(Arc::new(resolved))).await)?
            }
            Plan::Refuse(fault) => Err(fault),
        };
        match is_clear {
            Ok(true) => {
                api.merge_patch(&key, &without_finalizers(&self.writer.app().metadata, finalizes))
                    .await?;
                tracing::info!(application = %key, "its deletion is finished");
                self.tell_of_kept_namespaces().await;
                return Ok(());
            }
            Ok(false) => {}
            Err(fault) => {
                let way_out = "to leave its objects in place, remove the Application's finalizer";
                self.conditions = vec![(Condition::DeletionError, format!("{fault}; {way_out}"))];
                self.wake_after(RECHECK);
            }
        }
        self.save(&[]).await
    }

    /// Goes as far as it can without waiting, and returns whether nothing is left to do.
    async fn cascade(&mut self, resolved: Arc<ResolvedSpec>) -> Result<bool, Halt> {
        let rendered = if self.status.is_blank() || self.has_delete_hooks() {
            Some(self.render_for_deletion(&resolved).await)
        } else {
            None
        };
        // A copy that has only just been made again must first learn which objects are its own.
        if let Some(Ok(rendered)) = rendered.as_ref().filter(|_| self.status.is_blank()) {
            let found = self.compare(&resolved, Some(rendered), None).await?;
            summarise(&mut self.status, &resolved.written, None, &found);
        }
        let comparison = self.find_leftovers(&resolved).await?;
        let (resources, options, owner) =
            (&comparison.resources, resolved.options, &resolved.owner);
        let removal = Removal { cause: Cause::Delete, resources, options, owner };
        let kept = removal.kept_namespaces();
        self.conditions.extend(kept.map(|message| (Condition::NamespaceKeptWarning, message)));
        if !self.is_confirmed(&removal) {
            return Ok(false);
        }

        let Some(rendered) = rendered.filter(|_| self.has_delete_hooks()) else {
            return self.delete_next_wave(&removal, false).await;
        };
        let phase = match Leg::after(self.status.operation.as_ref()) {
            Leg::Unbegun => match self.ends_workload(&removal) {
                Ok(true) => SyncPhase::PreDelete,
                Ok(false) => return self.delete_next_wave(&removal, false).await,
                Err(delay) => {
                    self.delay_removal(&delay);
                    return Ok(false);
                }
            },
            Leg::Hooks(phase) => phase,
            Leg::Workload if self.delete_next_wave(&removal, true).await? => SyncPhase::PostDelete,
            Leg::Workload => return Ok(false),
            Leg::Remainder => return self.delete_next_wave(&removal, false).await,
        };
        self.run_delete_hooks(&resolved, rendered, phase).await.map(|()| false)
    }

    /// The objects that are listed, once other Applications have those that they declare.
    async fn find_leftovers(&mut self, resolved: &ResolvedSpec) -> Result<Comparison, Halt> {
        let mut comparison = self.compare(resolved, None, None).await?;
        if self.hand_over_declared(comparison.resources.iter().collect()).await? {
            comparison = self.compare(resolved, None, None).await?;
        }
        summarise(&mut self.status, &resolved.written, None, &comparison);
        comparison.fault.take().map_or(Ok(comparison), |fault| Err(fault.into()))
    }

    /// Whether the deletion needs no confirmation, or has it. Otherwise it asks for that.
    fn is_confirmed(&mut self, removal: &Removal) -> bool {
        let guarded = removal.doomed().filter(|resource| removal.needs_confirmation(resource));
        let guarded: Vec<_> = guarded.map(|resource| resource.id.clone()).collect();
        self.confirmation.ask(self.app.uid_str(), &guarded, removal.total(), now());
        guarded.is_empty() || self.confirmation.covers(self.app.uid_str())
    }

    fn ends_workload(&mut self, removal: &Removal) -> Result<bool, Delay> {
        let remover = self.remover(removal);
        ends_workload(removal, |resource| remover.foresee(resource))
    }

    /// Returns whether there was none.
    async fn delete_next_wave(
        &mut self,
        removal: &Removal<'_>,
        spares_namespaces: bool,
    ) -> Result<bool, Halt> {
        let (wave, writer) = (removal.next_wave(spares_namespaces), Arc::clone(&self.writer));
        for resource in &wave {
            let remover = self.remover(removal);
            let fate = writer.waiting_for(Awaited::Object(&resource.id), remover.remove(resource));
            let fate = match fate.await {
                Ok(fate) => fate,
                Err(halt) => return Err(scrubbed(resource, halt).await),
            };
            match fate {
                Fate::Delete => {}
                // No watch tells a pass of what it has done itself, or has left undone.
                Fate::HandOver(_) | Fate::KeepFor(_) => self.wake_after(Duration::ZERO),
                Fate::Wait(delay) => {
                    self.delay_removal(&delay);
                    break;
                }
            }
        }
        Ok(wave.is_empty())
    }

    fn remover<'s>(&'s mut self, removal: &Removal<'s>) -> Remover<'s> {
        // Hooks begin only after that wait.
        let has_waited = Leg::after(self.status.operation.as_ref()) != Leg::Unbegun;
        Remover {
            neighbours: &self.context.neighbours,
            app: &removal.owner.key,
            stopwatch: self.cache.stopwatch.of(self.app.uid_str()),
            arrival_wait: if has_waited { Duration::ZERO } else { ARRIVAL_WAIT },
            propagation: if self.app.has_finalizer(BACKGROUND_FINALIZER) {
                Propagation::Background
            } else {
                Propagation::Foreground
            },
        }
    }

    fn delay_removal(&mut self, delay: &Delay) {
        self.conditions.push((Condition::RemovalDelayedWarning, delay.to_string()));
        self.wake_after(delay.at_most);
    }

    /// The condition goes with the Application, so an event takes its place.
    async fn tell_of_kept_namespaces(&self) {
        let kept =
            self.conditions.iter().find(|(type_, _)| *type_ == Condition::NamespaceKeptWarning);
        let Some((_, message)) = kept else { return };
        let metadata = &self.app.metadata;
        let about = ObjectReference {
            api_version: Some(Application::API_VERSION.into()),
            kind: Some(Application::KIND.into()),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        };
        self.context.events.warning(about, "NamespaceKept", message).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::{argo::SYNC_OPTIONS, sync::annotation::TRACKING_ID};

    use super::*;
    use crate::{
        spec::SyncOptions,
        testing::{extra, owner, wanted},
    };

    #[test]
    fn hooks_run_only_for_a_workload_that_ends() {
        let doomed = || extra("Pod", "a", json!({}));
        let kept = || extra("Pod", "b", json!({SYNC_OPTIONS: "Delete=false"}));
        let handed = extra("Pod", "c", json!({TRACKING_ID: "other:/Pod:shop/c"}));
        let cases = [
            ("nothing but hooks", vec![], true),
            ("some go", vec![kept(), doomed()], true),
            ("all stay", vec![kept()], false),
            ("never deployed", vec![wanted("Pod", "a", json!({}))], false),
            ("renamed", vec![doomed(), handed], false),
        ];
        for (name, resources, expected) in cases {
            let (options, owner) = (SyncOptions::default(), &owner());
            let removal = Removal { cause: Cause::Delete, resources: &resources, options, owner };
            assert_eq!(ends_workload(&removal, |_| Fate::Delete), Ok(expected), "{name}");
        }
    }

    #[test]
    fn a_deletion_cascades_only_if_its_namespace_is_known_to_stay() {
        let fault = |text: &str| Fault::invalid(text);
        let cases = [
            (Ok(false), Ok(()), true, Plan::Cascade(())),
            (Ok(true), Ok(()), true, Plan::LetGo),
            (Ok(true), Err(fault("no project")), true, Plan::LetGo),
            (Ok(false), Err(fault("no project")), true, Plan::Refuse(fault("no project"))),
            (Ok(false), Err(fault("no project")), false, Plan::LetGo),
            (Err(fault("forbidden")), Ok(()), true, Plan::Refuse(fault("forbidden"))),
        ];
        for (index, (terminating, resolved, lists_objects, expected)) in
            cases.into_iter().enumerate()
        {
            assert_eq!(plan(terminating, resolved, lists_objects), expected, "case {index}");
        }
    }
}
