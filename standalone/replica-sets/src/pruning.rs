//! Deleting the objects that a template has dropped, from a work that is disarmed. No I/O.
//!
//! An agent deletes only what a work owns, and a disarmed work owns nothing. So a dropped object
//! leaves in three generations, each of which waits until the agent has applied the one before:
//!
//! 1. The work gets the new manifests, and keeps a bare one for the object.
//! 2. It orphans all objects by name, except that one. The agent makes the work its owner.
//! 3. It drops the bare manifest. The agent deletes the object.
//!
//! A change that cannot be applied thus deletes nothing, and a renamed object is never missing.

use serde_json::json;
use towline_schema::{
    json::RawJson,
    replica_set::{Replica, wire::annotation::PRUNING},
    rollout::{Mark, holds_data},
    work::{
        DeleteOption, ManifestConfig, ManifestWork, ResourceMeta, StrategyType,
        wire::condition::AVAILABLE,
    },
};

use crate::template::{Named, Template, is_container};

/// Takes the next of those steps, if any is due. `next` has just the template, and orphans it all.
pub(crate) fn advance(next: &mut ManifestWork, live: Replica<'_>, template: &Template) {
    let is_rollback = Mark::of(next).is_some_and(|mark| mark.rollback_of.is_some());
    let dropped = dropped(live, template, is_rollback);
    let mut with_dropped = next.spec.clone();
    with_dropped.workload.manifests.extend(dropped.iter().copied().map(bare_manifest));
    with_dropped.manifest_configs.splice(..0, dropped.iter().copied().map(leaving_it_alone));

    let spec = &live.work().spec;
    let sparing = sparing(live, template).filter(|_| spec.workload == with_dropped.workload);
    let is_armed = sparing.is_some() && spec.delete_option == sparing;
    let is_applied = live.answer().is_some_and(|applied| applied.status == "True");
    let annotations = next.metadata.annotations.get_or_insert_default();
    if dropped.is_empty() || (is_armed && is_applied) {
        annotations.remove(PRUNING);
    } else {
        annotations.insert(PRUNING.into(), dropped.len().to_string());
        next.spec = with_dropped;
    }
    // It stays so afterwards, as an agent keeps a dropped object once its work orphans everything.
    if is_armed || (sparing.is_some() && is_applied && !dropped.is_empty()) {
        next.spec.delete_option = sparing;
    }
}

/// The objects to delete. Only the agent knows the resource that a kind is served as, so one that
/// it has never reported is left behind.
fn dropped<'a>(live: Replica<'a>, template: &Template, is_rollback: bool) -> Vec<&'a ResourceMeta> {
    let spec = &live.work().spec;
    if spec.workload == template.spec.workload {
        return Vec::new();
    }
    let shipped: Vec<_> = spec.workload.manifests.iter().map(Named::of).collect();
    let is_absent = |available: &str| available == "False";
    let present = live.objects().iter().filter(|object| {
        !object.condition(AVAILABLE).is_some_and(|available| is_absent(&available.status))
    });
    let is_dropped = |object: &&ResourceMeta| {
        let is_among = |named: &[Named]| named.iter().any(|it| it.may_be(object));
        !object.resource.is_empty() && is_among(&shipped) && !is_among(&template.objects)
    };
    let earlier = live.delete_option();
    let is_kept = |object: &&ResourceMeta| {
        let (id, ResourceMeta { group, kind, .. }) = (object.id(), object);
        earlier.orphans(&id)
            || template.spec.orphans(&id)
            || spec.strategy_for(&id).is_some_and(|it| it.type_ == StrategyType::ReadOnly)
            || (is_rollback && (holds_data(group, kind) || is_container(group, kind)))
    };
    let objects = present.map(|object| &object.resource_meta);
    let mut dropped: Vec<_> = objects.filter(is_dropped).filter(|it| !is_kept(it)).collect();
    dropped.sort_by_cached_key(|object| object.id());
    dropped
}

/// The option that orphans just the template's objects, once the agent has named them all.
fn sparing(live: Replica<'_>, template: &Template) -> Option<DeleteOption> {
    let reported = live.objects().iter().map(|object| &object.resource_meta);
    let served = reported.filter(|object| !object.resource.is_empty());
    let mut spared = Vec::new();
    for named in &template.objects {
        let mut ids = served.clone().filter(|it| named.may_be(it)).map(ResourceMeta::id).peekable();
        ids.peek()?;
        spared.extend(ids);
    }
    Some(DeleteOption::sparing(spared))
}

fn bare_manifest(
    ResourceMeta { group, version, kind, namespace, name, .. }: &ResourceMeta,
) -> RawJson {
    let api_version = if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
    let mut metadata = json!({"name": name});
    if !namespace.is_empty() {
        metadata["namespace"] = json!(namespace);
    }
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).into()
}

/// `CreateOnly` is the one strategy under which an agent sets an owner and writes nothing else.
fn leaving_it_alone(object: &ResourceMeta) -> ManifestConfig {
    ManifestConfig {
        resource_identifier: object.id(),
        update_strategy: Some(StrategyType::CreateOnly.into()),
        ..ManifestConfig::default()
    }
}
