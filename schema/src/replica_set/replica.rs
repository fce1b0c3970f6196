//! A ManifestWork, read as one cluster's share of a replica set.
//!
//! Such a work is kept *disarmed*, as an Application's is: it orphans its objects, so that deleting
//! it, its record or its namespace deletes nothing. The template's own `deleteOption` waits in an
//! annotation, and is put back only for a deletion that someone has asked for.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::json;

use super::wire::{MAKER, annotation::DELETE_OPTION, label};
use crate::{
    cluster::MADE_BY_LABEL,
    meta::{Meta, ObjectKey},
    pull::{
        Hold,
        wire::annotation::{ARMED_UNTIL, RELEASE},
    },
    work::{
        DeleteOption, ManifestStatus, ManifestWork,
        wire::{WORK_FINALIZER, condition},
    },
};

/// A work that is labelled as a replica set's, by towline or by OCM.
#[derive(Clone, Copy, Debug)]
pub struct Replica<'a>(&'a ManifestWork);

impl<'a> Replica<'a> {
    /// Reads a work as a replica set's, if it is labelled as such.
    pub fn new(work: &'a ManifestWork) -> Option<Self> {
        work.label(label::SET)?.contains('.').then_some(Self(work))
    }

    /// The work itself.
    pub fn work(self) -> &'a ManifestWork {
        self.0
    }

    /// The cluster that it is for.
    pub fn cluster(self) -> &'a str {
        self.0.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// Its set, which may be gone. A namespace has no dot, so the first is the one between them.
    pub fn set(self) -> ObjectKey {
        let both = self.0.label(label::SET).and_then(|both| both.split_once('.'));
        let (namespace, name) = both.unwrap_or_default();
        ObjectKey::new(namespace, name)
    }

    /// Whether towline has made it, or has taken it over.
    pub fn is_ours(self) -> bool {
        self.0.label(MADE_BY_LABEL) == Some(MAKER)
    }

    /// What becomes of its objects once it is armed and deleted.
    pub fn delete_option(self) -> DeleteOption {
        withheld(self.0).or_else(|| self.0.spec.delete_option.clone()).unwrap_or_default()
    }

    /// Until when the hub is to leave it as `cluster remove --delete-workloads` armed it.
    pub fn armed_until(self) -> Option<Timestamp> {
        self.0.annotation(ARMED_UNTIL)?.parse().ok()
    }

    /// Whether it is to go while its objects stay.
    pub fn is_releasing(self) -> bool {
        self.0.annotation(RELEASE).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Its deletion, if that has been held for a person and is not under way.
    pub fn hold(self) -> Option<Hold<'a>> {
        Hold::of(self.0).filter(|_| !self.0.is_deleting() && !self.is_releasing())
    }

    /// One of its conditions, perhaps about an older generation.
    pub fn condition(self, type_: &str) -> Option<&'a Condition> {
        self.0.status.as_ref()?.condition(type_)
    }

    /// What its agent last reported of each object.
    pub fn objects(self) -> &'a [ManifestStatus] {
        self.0.status.as_ref().map_or(&[], |status| &status.resource_status.manifests)
    }

    /// Its `Applied` condition, once the agent has tried every manifest of the current generation.
    pub fn answer(self) -> Option<&'a Condition> {
        let mut each = self.objects().iter().filter_map(|it| it.condition(condition::APPLIED));
        let is_waiting = each.any(|applied| applied.status == "Unknown");
        let applied = self.condition(condition::APPLIED).filter(|_| !is_waiting)?;
        (applied.observed_generation == self.0.metadata.generation).then_some(applied)
    }

    /// Whether it has run to its end, after which an agent answers no later generation.
    pub fn is_complete(self) -> bool {
        self.condition(condition::COMPLETE).is_some_and(|complete| complete.status == "True")
    }

    /// An agent adds its finalizer before it applies anything, so without one nothing was applied.
    pub fn is_untouched(self) -> bool {
        !self.0.has_finalizer(WORK_FINALIZER) && self.objects().is_empty()
    }
}

/// Makes a work orphan its objects, unless it is disarmed already.
pub fn disarm(work: &mut ManifestWork) {
    if withheld(work).is_none() {
        withhold(work, &work.spec.delete_option.clone().unwrap_or_default());
    }
}

/// Disarms a work, and notes the `option` that arming it will give it.
pub fn withhold(work: &mut ManifestWork, option: &DeleteOption) {
    let annotations = work.metadata.annotations.get_or_insert_default();
    annotations.insert(DELETE_OPTION.into(), json!(option).to_string());
    work.spec.delete_option = Some(DeleteOption::orphan());
}

/// Makes a work take its objects along, as far as its template said.
pub fn arm(work: &mut ManifestWork) {
    if let Some(option) = withheld(work) {
        work.spec.delete_option = Some(option);
        work.metadata.annotations.get_or_insert_default().remove(DELETE_OPTION);
    }
}

/// Keeping the objects is the safe reading of an annotation that somebody has damaged.
fn withheld(work: &ManifestWork) -> Option<DeleteOption> {
    let text = work.annotation(DELETE_OPTION)?;
    Some(serde_json::from_str(text).unwrap_or_else(|_| DeleteOption::orphan()))
}
