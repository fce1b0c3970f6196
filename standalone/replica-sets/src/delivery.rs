//! The work that a placed cluster should have. No I/O.

#[cfg(test)]
mod tests;

use serde_json::json;
use towline_schema::{
    cluster::MADE_BY_LABEL,
    meta::Meta,
    pull::{
        Hold,
        wire::annotation::{ARMED_UNTIL, RELEASE},
    },
    replica_set::{
        self, ManifestWorkReplicaSet, Replica,
        wire::{MAKER, label},
    },
    rollout::{Mark, annotation::MARK},
    text::prefix,
    work::ManifestWork,
};

use crate::{
    pruning,
    template::{Template, digest, label_of},
};

pub(crate) struct Delivery<'a> {
    pub(crate) set: &'a ManifestWorkReplicaSet,
    pub(crate) cluster: &'a str,
    pub(crate) placement: &'a str,
    pub(crate) live: Option<Replica<'a>>,
}

impl Delivery<'_> {
    /// The work with the manifests that it has: labelled, disarmed, and no longer on its way out.
    pub(crate) fn tended(&self) -> ManifestWork {
        let owner = label_of(&self.set.key());
        let mut work = self.live.map(|live| live.work().clone()).unwrap_or_default();
        let metadata = &mut work.metadata;
        metadata.namespace = Some(self.cluster.into());
        // A name that the server generated would give a second work if its answer were lost.
        metadata.name.get_or_insert_with(|| {
            format!("{}-{}", self.set.name(), prefix(&digest(owner.as_bytes()), 8))
        });
        let mut labels = self.set.metadata.labels.clone().unwrap_or_default();
        // The hub and its agents take orders from those.
        labels.retain(|key, _| !key.starts_with("towline.dev/"));
        let own =
            [(label::SET, &*owner), (label::PLACEMENT, self.placement), (MADE_BY_LABEL, MAKER)];
        labels.extend(own.map(|(key, value)| (key.into(), value.into())));
        metadata.labels = Some(labels);
        if let Some(annotations) = &mut metadata.annotations {
            annotations.remove(RELEASE);
            annotations.remove(ARMED_UNTIL);
        }
        Hold::lift(&mut work);
        replica_set::disarm(&mut work);
        work
    }

    /// The same, on its way to a template. Without a new `mark`, it keeps the one that it has.
    pub(crate) fn carrying(&self, template: &Template, mark: Option<&Mark>) -> ManifestWork {
        let mut work = self.tended();
        let annotations = work.metadata.annotations.get_or_insert_default();
        annotations.extend(mark.map(|mark| (MARK.into(), json!(mark).to_string())));
        work.spec = template.spec.clone();
        replica_set::withhold(&mut work, &template.spec.delete_option.clone().unwrap_or_default());
        if let Some(live) = self.live {
            pruning::advance(&mut work, live, template);
        }
        work
    }
}
