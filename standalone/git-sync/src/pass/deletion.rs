//! Deleting an Application's objects along with it, if its finalizer asks for that.

use std::time::Duration;

use k8s_openapi::{Resource, api::core::v1::ObjectReference};
use towline_runtime::Error;
use towline_schema::{argo::cascades, meta::Meta, patch::without_finalizers};

use super::{Pass, RECHECK};
use crate::{
    cluster::is_terminating,
    compare::summary::summarise,
    fault::{Fault, Halt},
    spec::{Application, ResolvedSpec},
    status::{Condition, writer::Awaited},
    sync::{ARRIVAL_WAIT, Cause, Fate, Removal, Remover},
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
    lists_objects: bool,
) -> Plan<S> {
    match (is_namespace_terminating, resolved) {
        _ if !lists_objects => Plan::LetGo,
        (Ok(true), _) => Plan::LetGo,
        (Ok(false), Ok(resolved)) => Plan::Cascade(resolved),
        (Err(fault), _) | (_, Err(fault)) => Plan::Refuse(fault),
    }
}

impl Pass<'_> {
    pub(super) async fn delete(
        &mut self,
        resolved: Result<ResolvedSpec, Fault>,
    ) -> Result<(), Error> {
        if !self.app.metadata.finalizers.iter().flatten().any(|name| cascades(name)) {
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
        let is_clear = match plan(terminating, resolved, !self.status.resources.is_empty()) {
            Plan::LetGo => Ok(true),
            Plan::Cascade(resolved) => Halt::split(self.delete_next_wave(&resolved).await)?,
            Plan::Refuse(fault) => Err(fault),
        };
        match is_clear {
            Ok(true) => {
                api.merge_patch(&key, &without_finalizers(&self.writer.app().metadata, cascades))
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

    /// Returns whether nothing is left to delete.
    async fn delete_next_wave(&mut self, resolved: &ResolvedSpec) -> Result<bool, Halt> {
        let mut comparison = self.compare(resolved, None, None).await?;
        if self.hand_over_declared(comparison.resources.iter().collect()).await? {
            comparison = self.compare(resolved, None, None).await?;
        }
        summarise(&mut self.status, &resolved.written, None, &comparison);
        if let Some(fault) = comparison.fault {
            return Err(fault.into());
        }
        let (resources, options, owner) =
            (&comparison.resources, resolved.options, &resolved.owner);
        let removal = Removal { cause: Cause::Delete, resources, options, owner };
        let kept = removal.kept_namespaces();
        self.conditions.extend(kept.map(|message| (Condition::NamespaceKeptWarning, message)));

        let remover = Remover {
            neighbours: &self.context.neighbours,
            app: &owner.key,
            stopwatch: self.cache.stopwatch.of(self.app.uid_str()),
            arrival_wait: ARRIVAL_WAIT,
        };
        let (wave, mut next_pass) = (removal.next_wave(), None);
        for resource in &wave {
            let removing = remover.remove(resource);
            match self.writer.waiting_for(Awaited::Object(&resource.id), removing).await? {
                Fate::Delete => {}
                // No watch tells a pass of what it has done itself, or has left undone.
                Fate::HandOver(_) | Fate::KeepFor(_) => next_pass = Some(Duration::ZERO),
                Fate::Wait(delay) => {
                    self.conditions.push((Condition::RemovalDelayedWarning, delay.to_string()));
                    next_pass = next_pass.or(Some(delay.at_most));
                    break;
                }
            }
        }
        next_pass.inspect(|delay| self.wake_after(*delay));
        Ok(wave.is_empty())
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
    use super::*;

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
