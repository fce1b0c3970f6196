//! Whether an object may be written at all, and the patches that protect it and its workload even
//! when its manifest cannot be applied. Nothing here reads a clock or a server.
//!
//! A copy is the Application that a work delivers. It is armed while it has Argo CD's resources
//! finalizer, as deleting it then deletes the workload.

use jiff::Timestamp;

use crate::spoke::originals::Original;

#[derive(Clone, Copy, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "the facts are independent")]
pub(super) struct Observed {
    /// Set if this cluster is the hub, and the object is the one that the manifest was made from.
    pub(super) original: Option<Original>,
    pub(super) is_copy: bool,
    /// Whether the work's `deleteOption` leaves the object behind.
    pub(super) is_orphaned: bool,
    pub(super) is_read_only: bool,
    /// Whether the object or its work has run to its end.
    pub(super) is_complete: bool,
    /// Whether `towline release` is handing the copy to the cluster, finalizer and all.
    pub(super) is_releasing: bool,
    /// Only a towline hub's works own their copies just for a deletion. OCM's always do.
    pub(super) is_from_towline: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Patch {
    /// Adds or removes the owner reference, as [`Plan::owns`] says.
    Owner,
    Disarm,
    Arm,
    /// Stops the copy's sync that began at this time, if that is still running.
    Terminate(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Enforce,
    Leave,
    /// It would overwrite a hub Application.
    Refuse,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// Whether the object is deleted with the work.
    pub(super) owns: bool,
    /// Sent first, each whatever became of the other. If one fails, nothing else is written.
    pub(super) first: &'static [Patch],
    pub(super) content: Content,
    /// Sent if the cluster rejects the manifest, up to the first that fails: the copy must still
    /// go when its deletion is approved.
    pub(super) if_rejected: &'static [Patch],
}

pub(super) fn plan(seen: Observed) -> Plan {
    let is_copy = seen.is_copy && seen.original.is_none();
    let owns = seen.original.is_none() && !seen.is_orphaned && !seen.is_read_only;
    let is_disarmed = is_copy && seen.is_orphaned && !seen.is_releasing;
    let is_armed = is_copy && owns && seen.is_from_towline;
    let first: &[_] = match (owns, is_disarmed) {
        (true, _) => &[],
        (false, false) => &[Patch::Owner],
        (false, true) => &[Patch::Owner, Patch::Disarm],
    };
    let content = match seen.original {
        Some(Original::Application) => Content::Refuse,
        None if !seen.is_complete => Content::Enforce,
        Some(Original::Companion) | None => Content::Leave,
    };
    Plan {
        owns,
        first,
        content,
        if_rejected: if is_armed { &[Patch::Arm, Patch::Owner] } else { &[] },
    }
}

#[cfg(test)]
mod tests {
    use super::{Content::*, Patch::*, *};

    #[test]
    fn a_copy_is_tied_to_its_workload_only_for_a_deletion() {
        let plain = Observed::default();
        let armed = Observed { is_copy: true, is_from_towline: true, ..plain };
        let disarmed = Observed { is_orphaned: true, ..armed };
        let original = |original, seen| Observed { original: Some(original), ..seen };
        let cases: [(_, _, &[_], _, &[_]); 11] = [
            (plain, true, &[], Enforce, &[]),
            (Observed { is_complete: true, ..plain }, true, &[], Leave, &[]),
            (Observed { is_orphaned: true, ..plain }, false, &[Owner], Enforce, &[]),
            (armed, true, &[], Enforce, &[Arm, Owner]),
            (Observed { is_from_towline: false, ..armed }, true, &[], Enforce, &[]),
            (Observed { is_read_only: true, ..armed }, false, &[Owner], Enforce, &[]),
            (disarmed, false, &[Owner, Disarm], Enforce, &[]),
            (Observed { is_releasing: true, ..disarmed }, false, &[Owner], Enforce, &[]),
            (original(Original::Application, armed), false, &[Owner], Refuse, &[]),
            (original(Original::Application, disarmed), false, &[Owner], Refuse, &[]),
            (original(Original::Companion, plain), false, &[Owner], Leave, &[]),
        ];
        for (seen, owns, first, content, if_rejected) in cases {
            assert_eq!(plan(seen), Plan { owns, first, content, if_rejected }, "{seen:?}");
        }
    }
}
