//! One object of an Application: what Git wants, and what the cluster has.

use std::sync::Arc;

use serde_json::{Value, json};
use towline_schema::{argo::SYNC_OPTIONS, meta::ObjectKey, sync::annotation as key};

use crate::{
    cluster::{Occupant, Watched},
    health::Verdict,
    json::{annotation, list, listed},
    resource::{Claim, Owner, ResourceId},
    spec::{Hook, Manifest, SyncOptions, is_hook, sync_wave},
};

pub(crate) struct ManagedResource {
    pub(crate) id: ResourceId,
    pub(crate) version: String,
    pub(crate) wanted: Option<Arc<Manifest>>,
    /// `None` if its kind is not served, or it may not be touched.
    pub(crate) object: Option<Arc<Watched>>,
    pub(crate) live: Option<Live>,
    pub(crate) state: ResourceState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResourceState {
    Synced,
    /// Different, missing, or not yet the Application's own.
    OutOfSync,
    /// The Application's own, and no longer in Git.
    Extra,
    /// A hook, be it in Git or left from an earlier sync.
    Hook,
    /// Excluded or not permitted, and listed only so that its Namespace does not take it along.
    OffLimits,
    Unknown,
}

/// What decisions need of a live object.
#[expect(clippy::struct_excessive_bools, reason = "they are independent annotations")]
pub(crate) struct Live {
    /// Its UID and version, as the preconditions of a deletion.
    pub(crate) identity: Value,
    pub(crate) claim: Claim,
    /// Looked for only in a Namespace that may be about to go.
    pub(crate) occupant: Option<Occupant>,
    pub(crate) verdict: Verdict,
    pub(crate) wave: i32,
    pub(crate) options: SyncOptions,
    pub(crate) is_deleting: bool,
    pub(crate) is_hook: bool,
    /// Which run of a hook created it, if any did.
    pub(crate) hook_run: String,
    /// The digest of the manifest that was last applied to it.
    pub(crate) digest: String,
    pub(crate) is_kept_by_helm: bool,
    pub(crate) may_be_extra: bool,
    pub(crate) counts_for_health: bool,
    /// How many Applications would go with it, and take their workloads along.
    pub(crate) generated: usize,
}

impl Live {
    pub(crate) fn of(id: &ResourceId, object: &Value, owner: &Owner, verdict: Verdict) -> Self {
        let metadata = &object["metadata"];
        let (uid, version) = (&metadata["uid"], &metadata["resourceVersion"]);
        // An Application that deploys itself would wait for its own health.
        let is_judged = !owner.is(id);
        Self {
            identity: json!({"metadata": {"uid": uid, "resourceVersion": version}}),
            claim: owner.claim_on(id, object),
            occupant: None,
            verdict: if is_judged { verdict } else { Verdict::NoHealth },
            wave: sync_wave(object).unwrap_or_default(),
            options: SyncOptions::salvage(listed(object, SYNC_OPTIONS)).0,
            is_deleting: !metadata["deletionTimestamp"].is_null(),
            is_hook: is_hook(object),
            hook_run: annotation(object, key::HOOK_RUN).into(),
            digest: annotation(object, key::MANIFEST_DIGEST).into(),
            is_kept_by_helm: annotation(object, key::HELM_RESOURCE_POLICY).trim() == "keep",
            may_be_extra: listed(object, key::COMPARE_OPTIONS)
                .any(|option| option == "IgnoreExtraneous"),
            counts_for_health: annotation(object, key::IGNORE_HEALTH) != "true",
            generated: generated(id, object),
        }
    }

    /// Whether a decision to delete an earlier version holds for this one.
    pub(crate) fn is_as_disposable_as(&self, earlier: &Self) -> bool {
        self.identity["metadata"]["uid"] == earlier.identity["metadata"]["uid"]
            && (self.options, self.is_kept_by_helm) == (earlier.options, earlier.is_kept_by_helm)
            && !matches!(self.claim, Claim::Theirs(_))
    }
}

fn generated(id: &ResourceId, object: &Value) -> usize {
    let is_set = (id.group.as_str(), id.kind.as_str()) == ("argoproj.io", "ApplicationSet");
    let cascades = is_set && object["spec"]["syncPolicy"]["preserveResourcesOnDeletion"] != true;
    // An older CRD drops the count, and keeps the list.
    let (status, as_count) = (&object["status"], |count| usize::try_from(count).ok());
    let count = status["resourcesCount"].as_u64().and_then(as_count);
    if cascades { count.unwrap_or(list(&status["resources"]).len()) } else { 0 }
}

impl ManagedResource {
    pub(crate) fn wave(&self) -> i32 {
        let live = || self.live.as_ref().map_or(0, |live| live.wave);
        self.wanted.as_ref().map_or_else(live, |manifest| manifest.wave)
    }

    pub(crate) fn hook(&self) -> Option<&Hook> {
        self.wanted.as_ref()?.hook.as_ref()
    }

    pub(crate) fn is_extra(&self) -> bool {
        self.state == ResourceState::Extra
    }

    pub(crate) fn is_ours(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.claim == Claim::Ours)
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.is_deleting)
    }

    /// The other Application that has an object which this one wants.
    pub(crate) fn rival(&self) -> Option<&ObjectKey> {
        match &self.live.as_ref().filter(|_| self.wanted.is_some())?.claim {
            Claim::Theirs(name) => Some(name),
            Claim::Ours | Claim::Nobodys | Claim::Abandoned(_) => None,
        }
    }
}
