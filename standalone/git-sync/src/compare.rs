//! Setting an Application's manifests beside the cluster.

mod diff;
mod managed;
pub(crate) mod patch;
mod sharing;
pub(crate) mod summary;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::future::join_all;
use serde_json::Value;
use towline_apply::{LiveObject, ServedKind, find_absent};
use towline_runtime::Error;
use towline_schema::{meta::ObjectKey, sync::annotation::IGNORE_HEALTH};

pub(crate) use self::{diff::*, managed::*};
use crate::{
    cluster::{AT_ONCE, Cluster, Neighbours, Notify, Objects, Watched},
    fault::{Fault, Halt},
    health::Verdict,
    json::digest,
    render::Rendered,
    resource::{Claim, ResourceId},
    spec::{Manifest, ResolvedSpec},
    status::{
        ResourceStatus,
        writer::{Awaited, StatusWriter},
    },
};

/// A Job's name becomes a label, so it may have 63 characters.
const MAX_GENERATED_PREFIX: usize = 53;
const GENERATED_SUFFIX: usize = 10;
const UNJUDGED_NAMED: usize = 5;
/// Fewer objects are read one by one within a tenth of a second.
const LARGE: usize = 32;

#[derive(Default)]
pub(crate) struct Comparison {
    pub(crate) resources: Vec<ManagedResource>,
    /// Whether the resources tell what the sources want.
    pub(crate) is_compared: bool,
    /// The other Applications that have objects which this one wants.
    pub(crate) rivals: BTreeSet<ObjectKey>,
    pub(crate) excluded: Vec<ResourceId>,
    /// Objects with several manifests, of which the last counts.
    pub(crate) repeated: Vec<ResourceId>,
    /// The first object that cannot be judged or is not permitted. Nothing is synced meanwhile.
    pub(crate) fault: Option<Fault>,
}

impl Comparison {
    /// Why another Application's claim keeps this one from being synced.
    pub(crate) fn rivalry(&self) -> Option<Fault> {
        self.resources.iter().find_map(|resource| {
            Some(Fault::SharedResource(resource.id.to_string(), resource.rival()?.clone()))
        })
    }

    /// Names the custom resources whose status is not understood, and so cannot show a failure.
    pub(crate) fn unjudged(&self) -> Option<String> {
        let is_unjudged = |live: &Live| live.counts_for_health && live.verdict == Verdict::Unjudged;
        let resources = self.resources.iter();
        let unjudged = resources.filter(|resource| resource.live.as_ref().is_some_and(is_unjudged));
        let all: Vec<_> = unjudged.map(|resource| resource.id.to_string()).collect();
        let (named, rest) = all.split_at(all.len().min(UNJUDGED_NAMED));
        let more = if rest.is_empty() { "" } else { &format!(" and {} more", rest.len()) };
        (!named.is_empty()).then(|| {
            format!(
                "health leaves out {}{more}, whose status is not understood; add a health script \
                 for the kind, or the annotation {IGNORE_HEALTH}: \"true\"",
                named.join(", ")
            )
        })
    }

    fn note(&mut self, outcome: Result<(), Halt>) -> Result<(), Error> {
        self.fault = self.fault.take().or(Halt::split(outcome)?.err());
        Ok(())
    }
}

pub(crate) struct Observer<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) resolved: &'a ResolvedSpec,
    pub(crate) objects: &'a mut Objects,
    pub(crate) notify: &'a Notify,
    pub(crate) neighbours: &'a Neighbours,
    pub(crate) writer: &'a StatusWriter,
    /// Whether the Application is being deleted.
    pub(crate) is_deleting: bool,
}

type Placed = BTreeMap<ResourceId, (Arc<Manifest>, Option<ServedKind>)>;

impl Observer<'_> {
    /// `known` are the objects that the Application may have deployed before. Without `rendered`,
    /// they are only observed. `run` names a sync, for the hooks that get new names in each.
    pub(crate) async fn compare(
        &mut self,
        rendered: Option<&Rendered>,
        known: &[ResourceStatus],
        run: Option<&str>,
    ) -> Result<Comparison, Error> {
        let mut comparison = Comparison::default();
        let manifests = rendered.map_or(&[][..], |rendered| &rendered.manifests);
        let (writer, placing) = (self.writer, self.place(manifests, run, &mut comparison));
        let placed = match Halt::split(writer.waiting_for(Awaited::Discovery, placing).await)? {
            Ok(placed) => Some(placed).filter(|_| rendered.is_some()),
            Err(fault) => {
                comparison.fault = Some(fault);
                None
            }
        };
        let is_compared = placed.is_some();
        let (mut seen, mut off_limits) = (HashSet::new(), Vec::new());
        let placed = placed.unwrap_or_default();
        self.read_ahead(&placed).await;
        for (id, (manifest, served)) in placed {
            seen.insert(id.clone());
            if self.resolved.argocd_cm.excludes(&id) {
                if manifest.hook.is_none() {
                    off_limits.push(listed_as(ResourceState::OffLimits, &id, &manifest.version));
                }
                comparison.excluded.push(id);
            } else if !manifest.hook.as_ref().is_some_and(|hook| hook.phases.is_empty()) {
                let mut resource = listed_as(ResourceState::Unknown, &id, &manifest.version);
                resource.wanted = Some(Arc::clone(&manifest));
                let judging = self.judge_wanted(&mut resource, &manifest, served);
                comparison.note(writer.waiting_for(Awaited::Object(&id), judging).await)?;
                comparison.resources.push(resource);
            }
        }
        for former in known.iter().filter(|former| seen.insert(former.id.clone())) {
            let id = &former.id;
            if self.resolved.is_off_limits(id) {
                if !former.hook {
                    off_limits.push(listed_as(ResourceState::OffLimits, id, &former.version));
                }
                continue;
            }
            let mut resource = listed_as(ResourceState::Unknown, id, &former.version);
            let outcome =
                writer.waiting_for(Awaited::Object(id), self.observe_former(&mut resource)).await;
            let own = resource.live.as_ref().filter(|live| live.claim == Claim::Ours);
            resource.state = match own {
                _ if outcome.is_err() => ResourceState::Unknown,
                Some(live) if live.is_hook => ResourceState::Hook,
                Some(_) if is_compared => ResourceState::Extra,
                None if is_compared || former.hook || former.requires_pruning => continue,
                _ => ResourceState::Unknown,
            };
            comparison.note(outcome)?;
            comparison.resources.push(resource);
        }
        let ids = comparison.resources.iter().map(|resource| &resource.id);
        let namespaces: HashSet<_> =
            ids.filter(|id| id.is_namespace()).map(|id| &id.name).collect();
        off_limits.retain(|resource| namespaces.contains(&resource.id.namespace));
        comparison.resources.extend(off_limits);
        comparison.is_compared = is_compared;
        self.check_claims(&mut comparison).await?;
        self.find_occupants(&mut comparison).await?;
        Ok(comparison)
    }

    /// Gives each manifest the name and namespace that its object has.
    async fn place(
        &self,
        manifests: &[Arc<Manifest>],
        run: Option<&str>,
        comparison: &mut Comparison,
    ) -> Result<Placed, Halt> {
        let (mut placed, mut kinds) = (Placed::new(), HashMap::new());
        for manifest in manifests {
            let mut id = manifest.id.clone();
            if manifest.generates_name {
                let Some(run) = run else { continue };
                id.name.truncate(id.name.floor_char_boundary(MAX_GENERATED_PREFIX));
                id.name.push_str(&digest([run, &manifest.digest].into())[..GENERATED_SUFFIX]);
            }
            let kind = (id.api_version(&manifest.version), id.kind.clone());
            if !kinds.contains_key(&kind) {
                kinds.insert(kind.clone(), self.cluster.discovery.resolve(&kind.0, &kind.1).await?);
            }
            let served = kinds.get(&kind).cloned().flatten();
            // Its scope must not change with the version, or the live object would seem extra.
            let any_version = match served.clone() {
                None => self.cluster.serving(&id, &manifest.version).await?,
                served => served,
            };
            let mut crds = manifests.iter().filter_map(|manifest| manifest.definition.as_ref());
            let defined = || Some(crds.find(|crd| id.is(&crd.group, &crd.kind))?.namespaced);
            let namespaced = any_version.map(|kind| kind.namespaced).or_else(defined);
            if namespaced == Some(false) {
                id.namespace.clear();
            } else if id.namespace.is_empty() {
                id.namespace.clone_from(&self.resolved.spec.destination.namespace);
            }
            if namespaced == Some(true) && id.namespace.is_empty() {
                let fault = format!("{id} has no namespace; set spec.destination.namespace");
                return Err(Fault::Invalid(fault).at(&manifest.origin).into());
            } else if placed.insert(id.clone(), (Arc::clone(manifest), served)).is_some() {
                comparison.repeated.push(id);
            }
        }
        Ok(placed)
    }

    /// Reads the objects of a large Application several at a time, so that judging them one by one
    /// finds them known. It stops at a failure, which that will meet again and report.
    async fn read_ahead(&mut self, placed: &Placed) {
        if placed.len() < LARGE {
            return;
        }
        let (cluster, resolved, writer) = (self.cluster, self.resolved, self.writer);
        let mut followed = Vec::new();
        for (id, (manifest, served)) in placed {
            if let (None, Some(served)) = (&manifest.hook, served)
                && !resolved.is_off_limits(id)
            {
                let endpoint = served.endpoint.clone();
                followed.push((id, cluster.follow(self.objects, id, endpoint, self.notify)));
            }
        }
        if let Some((id, _)) = followed.first() {
            let lists = find_absent(followed.iter().map(|(_, object)| &object.tracked));
            writer.waiting_for(Awaited::Object(id), lists).await;
        }
        for some in followed.chunks(AT_ONCE) {
            let mut reads = Vec::new();
            for (id, object) in some {
                reads.push(writer.waiting_for(Awaited::Object(id), cluster.read(object)));
            }
            if join_all(reads).await.iter().any(Result::is_err) {
                return;
            }
        }
    }

    async fn judge_wanted(
        &mut self,
        resource: &mut ManagedResource,
        manifest: &Manifest,
        served: Option<ServedKind>,
    ) -> Result<(), Halt> {
        let resolved = self.resolved;
        resolved.project.permit_object(&resource.id).map_err(|fault| fault.at(&manifest.origin))?;
        let mut is_synced = false;
        if let Some(served) = served {
            let object =
                self.cluster.follow(self.objects, &resource.id, served.endpoint, self.notify);
            if let Some(live) = self.cluster.read(&object).await? {
                let tree = live.to_value();
                let facts = self.facts(&resource.id, &object, &live, &tree).await;
                let facts = resource.live.insert(facts);
                if manifest.hook.is_none() && (facts.claim == Claim::Ours || !manifest.is_tracked) {
                    let diff = Diff { resolved, id: &resource.id, manifest, object: &object };
                    is_synced = diff.is_synced(&live, tree).await?;
                }
            }
            resource.object = Some(object);
        }
        resource.state = match (&manifest.hook, is_synced) {
            (Some(_), _) => ResourceState::Hook,
            (None, true) => ResourceState::Synced,
            (None, false) => ResourceState::OutOfSync,
        };
        Ok(())
    }

    async fn observe_former(&mut self, resource: &mut ManagedResource) -> Result<(), Halt> {
        let Some(served) = self.cluster.serving(&resource.id, &resource.version).await? else {
            return Ok(());
        };
        if served.namespaced == resource.id.namespace.is_empty() {
            // It was listed before its kind was known, and nothing can have that name.
            return Ok(());
        }
        let object = self.cluster.follow(self.objects, &resource.id, served.endpoint, self.notify);
        if let Some(live) = self.cluster.read(&object).await? {
            resource.live = Some(self.facts(&resource.id, &object, &live, &live.to_value()).await);
        }
        resource.object = Some(object);
        Ok(())
    }

    /// `tree` is `live`, parsed.
    async fn facts(
        &self,
        id: &ResourceId,
        object: &Watched,
        live: &LiveObject,
        tree: &Value,
    ) -> Live {
        let owner = &self.resolved.owner;
        let verdict = self.cluster.assess(&self.resolved.argocd_cm, id, object, tree).await;
        let mut facts = Live::of(id, tree, owner, verdict);
        if facts.claim == Claim::Nobodys && owner.inherits(tree, live.managers()) {
            facts.claim = Claim::Ours;
        }
        facts
    }
}

fn listed_as(state: ResourceState, id: &ResourceId, version: &str) -> ManagedResource {
    let (id, version) = (id.clone(), version.to_owned());
    ManagedResource { id, version, wanted: None, object: None, live: None, state }
}
