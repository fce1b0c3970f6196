//! Deleting an Application's objects along with it, if its finalizer asks for that.

use std::time::Duration;

use k8s_openapi::{Resource, api::core::v1::ObjectReference};
use serde_json::json;
use towline_runtime::Error;
use towline_schema::{argo::cascades, meta::Meta};

use super::{Pass, RECHECK};
use crate::{
    cluster::objects::is_terminating,
    fault::{Fault, Halt},
    spec::{application::Application, resolved::ResolvedSpec},
    status::Condition,
    sync::{
        handover::{ARRIVAL_WAIT, Fate, Remover},
        removal::{Cause, Removal},
    },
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
        let finalizers = self.app.metadata.finalizers.iter().flatten().cloned();
        let (ours, others): (Vec<_>, Vec<_>) = finalizers.partition(|name| cascades(name));
        if ours.is_empty() {
            return Ok(());
        }
        // Someone may just have taken the finalizer off, to save the objects.
        let (api, key) = (self.controller.applications.api(), self.app.key());
        let version = self.app.metadata.resource_version.clone();
        if api.get(&key).await?.is_none_or(|live| live.metadata.resource_version != version) {
            return Ok(());
        }
        let terminating = is_terminating(&self.controller.cluster.client, &key.namespace).await;
        let terminating = Halt::split(terminating.map_err(Halt::from))?;
        let is_clear = match plan(terminating, resolved, !self.status.resources.is_empty()) {
            Plan::LetGo => Ok(true),
            Plan::Cascade(resolved) => Halt::split(self.delete_next_wave(&resolved).await)?,
            Plan::Refuse(fault) => Err(fault),
        };
        match is_clear {
            Ok(true) => {
                let patch = json!({"metadata": {"resourceVersion": version, "finalizers": others}});
                api.merge_patch(&key, &patch).await?;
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
        self.save().await
    }

    /// Returns whether nothing is left to delete.
    async fn delete_next_wave(&mut self, resolved: &ResolvedSpec) -> Result<bool, Halt> {
        let mut comparison = self.compare(resolved, None, None).await?;
        if self.hand_over_declared(comparison.resources.iter().collect()).await? {
            comparison = self.compare(resolved, None, None).await?;
        }
        self.status.record(&resolved.written, None, &comparison);
        if let Some(fault) = comparison.fault {
            return Err(fault.into());
        }
        let (resources, options, owner) =
            (&comparison.resources, resolved.options, &resolved.owner);
        let removal = Removal { cause: Cause::Delete, resources, options, owner };
        let kept = removal.kept_namespaces();
        self.conditions.extend(kept.map(|message| (Condition::NamespaceKeptWarning, message)));

        let remover = Remover {
            neighbours: &self.controller.neighbours,
            app: &owner.key,
            stopwatch: self.cache.stopwatch.of(self.app.uid_str()),
            arrival_wait: ARRIVAL_WAIT,
        };
        let (wave, mut next_pass) = (removal.next_wave(), None);
        let _turn = self.controller.turns.acquire().await;
        for resource in &wave {
            match remover.remove(resource).await? {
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
        self.controller.events.warning(about, "NamespaceKept", message).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_cascades_only_if_its_namespace_is_known_to_stay() {
        let fault = |text: &str| Fault(text.into());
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
