//! What becomes of an object that a work lets go of. Nothing here reads a clock or a server.
//!
//! A record is a work's AppliedManifestWork, which owns the work's objects.

use std::sync::Arc;

use serde_json::Value;
use towline_schema::work::{ManifestWork, ResourceIdentifier};

use crate::{
    manifest::{Manifest, may_name},
    metadata::{is_paused, is_terminating},
    spoke::owners::{owns, records_owning},
};

/// Why objects are let go.
#[derive(Clone, Copy)]
pub(crate) enum Cause<'a> {
    /// An edit took them out of this work.
    Dropped(&'a ManifestWork),
    /// This work is being deleted.
    WorkDeleted(&'a ManifestWork, &'a [Manifest]),
    /// Someone deleted the record alone. The work stands, so its objects wait for a new record.
    RecordDeleted(&'a ManifestWork, &'a [Manifest]),
    /// The record is being deleted, and has no work.
    Evicted,
}

impl Cause<'_> {
    /// Whether the object stays. `was_read_only` is what the record says of it.
    pub(super) fn keeps(self, id: &ResourceIdentifier, was_read_only: bool) -> bool {
        match self {
            Self::Dropped(work) => was_read_only || !owns(&work.spec, id),
            // The spec is newer than the record, for the objects that it still names.
            Self::WorkDeleted(work, manifests) => {
                let is_named = manifests.iter().any(|manifest| manifest.id() == Some(id));
                !owns(&work.spec, id) || (was_read_only && !is_named)
            }
            Self::RecordDeleted(work, manifests) => {
                was_read_only || work.spec.orphans(id) || may_name(manifests, id)
            }
            Self::Evicted => was_read_only,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Observed<'a> {
    pub(super) live: &'a Value,
    pub(super) record_uid: &'a str,
    /// The UID that the record lists for the object. Empty if it never listed it.
    pub(super) listed_uid: &'a str,
    /// Whether this work or another wants it to stay.
    pub(super) is_kept: bool,
    /// False until the hub has confirmed the edit that dropped it.
    pub(super) is_confirmed: bool,
    /// A work whose latest edit no pass has read yet, and that has a manifest of this name.
    pub(super) unread_work: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Forget,
    /// It stays, and must lose our reference or the garbage collector would take it.
    Disown,
    AwaitFinalizers,
    AwaitResume,
    /// Ask the hub, and then plan again.
    Confirm,
    /// An object moves by being added to one work and dropped from another, so that work goes first.
    Defer(Arc<str>),
    Delete,
}

pub(super) fn plan(seen: &Observed) -> Step {
    let is_shared = records_owning(seen.live).any(|owner| owner != seen.record_uid);
    if !records_owning(seen.live).any(|owner| owner == seen.record_uid) {
        Step::Forget
    } else if seen.is_kept || is_shared || is_recreated(seen.live, seen.listed_uid) {
        Step::Disown
    } else if is_terminating(seen.live) {
        Step::AwaitFinalizers
    } else if is_paused(seen.live) {
        Step::AwaitResume
    } else if !seen.is_confirmed {
        Step::Confirm
    } else {
        seen.unread_work.clone().map_or(Step::Delete, Step::Defer)
    }
}

/// Whether an object has taken the place of the one that was listed with `uid`.
pub(super) fn is_recreated(live: &Value, uid: &str) -> bool {
    !uid.is_empty() && live["metadata"]["uid"] != uid
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::work::ResourceMeta;

    use super::{Step::*, *};

    #[test]
    fn only_what_is_ours_alone_is_deleted() {
        let record = |uid| json!({"apiVersion": "work.open-cluster-management.io/v1", "kind": "AppliedManifestWork", "uid": uid});
        let (ours, theirs) = (record("ours"), record("theirs"));
        let other_kind = json!({"apiVersion": "v1", "kind": "ConfigMap", "uid": "x"});
        let owned_by = |owners: Value| json!({"metadata": {"uid": "1", "ownerReferences": owners}});
        let [plain, with_other_kind, unowned, foreign, shared] = [
            json!([ours]),
            json!([other_kind, ours]),
            json!(null),
            json!([theirs]),
            json!([ours, theirs]),
        ]
        .map(owned_by);
        let (mut paused, mut terminating) = (plain.clone(), plain.clone());
        paused["metadata"]["annotations"] = json!({"towline.dev/paused": "true"});
        terminating["metadata"]["deletionTimestamp"] = "now".into();
        let seen = |live| Observed {
            live,
            record_uid: "ours",
            listed_uid: "1",
            is_kept: false,
            is_confirmed: true,
            unread_work: None,
        };
        let cases = [
            (seen(&plain), Delete),
            (Observed { listed_uid: "", ..seen(&plain) }, Delete),
            (seen(&with_other_kind), Delete),
            (seen(&unowned), Forget),
            (seen(&foreign), Forget),
            (seen(&shared), Disown),
            (Observed { listed_uid: "2", ..seen(&plain) }, Disown),
            (Observed { is_kept: true, is_confirmed: false, ..seen(&plain) }, Disown),
            (seen(&paused), AwaitResume),
            (Observed { is_kept: true, ..seen(&paused) }, Disown),
            (seen(&terminating), AwaitFinalizers),
            (Observed { is_confirmed: false, ..seen(&plain) }, Confirm),
            (Observed { unread_work: Some("b".into()), ..seen(&plain) }, Defer("b".into())),
        ];
        for (seen, expected) in cases {
            assert_eq!(plan(&seen), expected, "{seen:?}");
        }
    }

    #[test]
    fn what_stays_depends_on_why_it_is_let_go() {
        let work = |spec: Value| -> ManifestWork {
            serde_json::from_str(&json!({"metadata": {}, "spec": spec}).to_string()).unwrap()
        };
        let plain = work(json!({}));
        let orphaning = work(json!({"deleteOption": {"propagationPolicy": "Orphan"}}));
        let named = |name: &str| {
            [Manifest::reported(&ResourceMeta {
                resource: "pods".into(),
                name: name.into(),
                ..Default::default()
            })]
        };
        let (this, other) = (named("this"), named("other"));
        // Whether it stays if the record lists it as writable, and as read-only.
        let cases = [
            (Cause::Dropped(&plain), [false, true]),
            (Cause::Dropped(&orphaning), [true, true]),
            (Cause::WorkDeleted(&plain, &this), [false, false]),
            (Cause::WorkDeleted(&plain, &other), [false, true]),
            (Cause::WorkDeleted(&orphaning, &this), [true, true]),
            (Cause::RecordDeleted(&plain, &this), [true, true]),
            (Cause::RecordDeleted(&plain, &[]), [true, true]),
            (Cause::RecordDeleted(&plain, &other), [false, true]),
            (Cause::Evicted, [false, true]),
        ];
        for (row, (cause, expected)) in cases.into_iter().enumerate() {
            let stays =
                [false, true].map(|read_only| cause.keeps(this[0].id().unwrap(), read_only));
            assert_eq!(stays, expected, "row {row}");
        }
    }
}
