//! Whether a sync deletes an object in order to create it again.

use towline_apply::manifest::RBAC;
use towline_runtime::Error;

use super::{policy::NoPruning, steps::Extent, task::holds_others};
use crate::{
    compare::{Live, ManagedResource, ResourceState},
    resource::{Claim, ResourceId},
    spec::{Consent, Manifest, SyncOptions},
};

/// Many Applications have that option, and under Argo CD it has never deleted anything of theirs.
const NOT_ON_THE_OBJECT: &str =
    "Force=true counts only in an object's own annotation, as in Argo CD, or with `sync --force`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Force {
    Off,
    /// It is asked for, but the object is written in place, for this reason.
    Withheld(&'static str),
    /// If the server finds the change invalid, as it does for an immutable field.
    IfRefused,
    Always,
}

impl Force {
    /// Whether the object is recreated after this refusal of a write in place.
    pub(super) fn overrides(self, refusal: &Error) -> bool {
        self == Self::IfRefused && refusal.code() == Some(422)
    }
}

/// Whether an apply may come to delete its object and create it again: by force, or because it is a
/// binding, whose role cannot be changed in place.
pub(super) fn may_be_recreated(resource: &ManagedResource, extent: &Extent) -> bool {
    let is_binding =
        ["RoleBinding", "ClusterRoleBinding"].iter().any(|it| resource.id.is(RBAC, it));
    is_binding || resource.wanted.as_ref().is_some_and(|it| is_asked_for(it, extent))
}

fn is_asked_for(manifest: &Manifest, extent: &Extent) -> bool {
    extent.is_forced || manifest.options.force == Some(true)
}

/// `digest` is what an apply of the manifest leaves on the object, `above` are the options of the
/// operation and the Application, and `run` names the attempt.
pub(super) fn plan_force(
    resource: &ManagedResource,
    (manifest, digest): (&Manifest, &str),
    above: SyncOptions,
    extent: &Extent,
    run: &str,
) -> Force {
    let options = manifest.options.or(above);
    if !is_asked_for(manifest, extent) {
        return if options.force == Some(true) {
            Force::Withheld(NOT_ON_THE_OBJECT)
        } else {
            Force::Off
        };
    }
    let Some(live) = &resource.live else { return Force::Withheld("it does not exist") };
    let is_synced = resource.state == ResourceState::Synced;
    let is_left_out = is_synced && options.apply_out_of_sync_only == Some(true);
    if let Some(reason) = protection(&resource.id, live, manifest, above) {
        Force::Withheld(reason)
    } else if extent.is_rollback && resource.id.holds_data() {
        Force::Withheld("a rollback must not lose data unasked; `towline sync --force` would")
    } else if extent.no_pruning == Some(NoPruning::InvalidSetting) {
        Force::Withheld(NoPruning::InvalidSetting.reason())
    } else if live.hook_run == run {
        Force::Withheld("this sync has just written it")
    } else if extent.heals() && live.digest == digest {
        // Whatever has changed this one would change the next one too, without end.
        Force::Withheld("it was made from this very manifest, and only a full sync does that again")
    } else if options.replace == Some(true) && !extent.heals() && !is_left_out {
        Force::Always
    } else if is_synced {
        Force::Withheld("it differs only in fields that are ignored")
    } else {
        Force::IfRefused
    }
}

fn protection(
    id: &ResourceId,
    live: &Live,
    manifest: &Manifest,
    above: SyncOptions,
) -> Option<&'static str> {
    let is_guarded = |own: SyncOptions| {
        [own.prune, own.delete.or(above.delete)].into_iter().flatten().any(Consent::guards)
    };
    if holds_others(id) || id.deploys() {
        Some("it would take other objects along")
    } else if live.claim != Claim::Ours {
        Some("it is not this Application's yet")
    } else if live.is_kept_by_helm {
        Some("its Helm resource policy is keep")
    } else {
        (is_guarded(live.options) || is_guarded(manifest.options))
            .then_some("its Prune or Delete option guards it")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_schema::{argo::SYNC_OPTIONS, sync::annotation as key};

    use super::*;
    use crate::testing::{extra, wanted};

    const BOTH: &str = "Force=true,Replace=true";

    fn plan(kind: &str, own: &str, above: &str, live: Value, extent: &Extent) -> &'static str {
        let resource = wanted(kind, "a", json!({SYNC_OPTIONS: own}));
        let manifest = resource.wanted.clone().unwrap();
        let resource = ManagedResource { live: extra(kind, "a", live).live, ..resource };
        let above = SyncOptions::salvage(above.split(',')).0;
        match plan_force(&resource, (&manifest, "same"), above, extent, "now") {
            Force::Off => "off",
            Force::Withheld(_) => "withheld",
            Force::IfRefused => "if refused",
            Force::Always => "always",
        }
    }

    #[test]
    fn force_recreates_only_what_may_be_deleted() {
        let cases = [
            ("Job", "Replace=true", "", json!({}), "off"),
            ("Job", "Force=false", BOTH, json!({}), "off"),
            ("Job", "Force=true", "", json!({}), "if refused"),
            ("Job", "", BOTH, json!({}), "withheld"),
            ("Job", BOTH, "", json!({}), "always"),
            ("Job", "Force=true", "Replace=true,Prune=confirm", json!({}), "always"),
            ("Job", BOTH, "", json!({key::HOOK_RUN: "now"}), "withheld"),
            ("Job", BOTH, "Delete=false", json!({}), "withheld"),
            ("Job", "Force=true,Delete=confirm", "", json!({}), "withheld"),
            ("Job", BOTH, "", json!({SYNC_OPTIONS: "Prune=false"}), "withheld"),
            ("Job", BOTH, "", json!({key::HELM_RESOURCE_POLICY: "keep"}), "withheld"),
            ("Job", BOTH, "", json!({key::TRACKING_ID: ""}), "withheld"),
            ("Namespace", BOTH, "", json!({}), "withheld"),
            ("PersistentVolumeClaim", "", BOTH, json!({}), "withheld"),
            ("PersistentVolumeClaim", "Force=true", "", json!({}), "if refused"),
        ];
        for (kind, own, above, live, expected) in cases {
            let name = format!("{kind} {own} {above} {live}");
            assert_eq!(plan(kind, own, above, live, &Extent::EVERYTHING), expected, "{name}");
        }
    }

    #[test]
    fn only_force_or_a_binding_can_lead_to_a_recreation() {
        let forced = Extent { is_forced: true, ..Extent::EVERYTHING };
        let cases = [
            ("", "Job", "Replace=true", Extent::EVERYTHING, false),
            ("", "Job", "Force=true", Extent::EVERYTHING, true),
            ("", "Job", "", forced, true),
            (RBAC, "RoleBinding", "", Extent::EVERYTHING, true),
            (RBAC, "ClusterRoleBinding", "", Extent::EVERYTHING, true),
            (RBAC, "Role", "", Extent::EVERYTHING, false),
            ("example.com", "RoleBinding", "", Extent::EVERYTHING, false),
        ];
        for (group, kind, own, extent, expected) in cases {
            let mut resource = wanted(kind, "a", json!({SYNC_OPTIONS: own}));
            resource.id.group = group.into();
            assert_eq!(may_be_recreated(&resource, &extent), expected, "{group} {kind} {own}");
        }
    }

    #[test]
    fn a_rollback_recreates_nothing_that_holds_data() {
        let back = Extent { is_automated: true, is_rollback: true, ..Extent::EVERYTHING };
        let cases = [
            ("PersistentVolumeClaim", "Force=true", "withheld"),
            ("PersistentVolume", BOTH, "withheld"),
            ("Job", BOTH, "always"),
        ];
        for (kind, own, expected) in cases {
            assert_eq!(plan(kind, own, "", json!({}), &back), expected, "{kind}");
        }
    }

    #[test]
    fn a_difference_that_is_ignored_recreates_nothing() {
        let resource = wanted("StatefulSet", "a", json!({SYNC_OPTIONS: "Force=true"}));
        let (manifest, live) =
            (resource.wanted.clone().unwrap(), extra("StatefulSet", "a", json!({})).live);
        let resource = ManagedResource { live, state: ResourceState::Synced, ..resource };
        let (above, extent) = (SyncOptions::default(), &Extent::EVERYTHING);
        let force = plan_force(&resource, (&manifest, "same"), above, extent, "now");
        assert!(matches!(force, Force::Withheld(_)), "{force:?}");
    }

    #[test]
    fn an_operation_may_force_and_healing_never_recreates_its_own_work() {
        let forced = Extent { is_forced: true, ..Extent::EVERYTHING };
        assert_eq!(plan("Job", "", "", json!({}), &forced), "if refused");
        assert_eq!(plan("Job", "", "Replace=true", json!({}), &forced), "always");

        let only = &[ResourceId::default()];
        let healing = Extent { only, is_automated: true, ..Extent::EVERYTHING };
        for (digest, expected) in [("same", "withheld"), ("other", "if refused")] {
            let live = json!({key::MANIFEST_DIGEST: digest});
            assert_eq!(plan("Job", BOTH, "", live, &healing), expected);
        }
    }
}
