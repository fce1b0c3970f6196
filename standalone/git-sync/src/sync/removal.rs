//! Which objects may be pruned or deleted.

use crate::{
    compare::{ManagedResource, ResourceState},
    resource::{Claim, Owner},
    spec::{Consent, SyncOptions},
};

const SHELTERS: &str = "objects that are to stay are in it";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The object has left Git.
    Prune,
    /// Its Application is being deleted.
    Delete,
}

pub(crate) struct Removal<'a> {
    pub(crate) cause: Cause,
    pub(crate) resources: &'a [ManagedResource],
    pub(crate) options: SyncOptions,
    pub(crate) owner: &'a Owner,
}

impl<'a> Removal<'a> {
    /// Why an object stays, if it does.
    pub(crate) fn reason_to_keep(&self, resource: &ManagedResource) -> Option<&'static str> {
        self.protection(resource).or_else(|| {
            let live = resource.live.as_ref().filter(|_| resource.id.is_namespace())?;
            let occupied = live.occupant.as_ref().map(|_| "another Application may be using it");
            occupied.or_else(|| self.shelters(&resource.id.name).then_some(SHELTERS))
        })
    }

    /// Says which Namespaces stay only because of what is in them, if any do.
    pub(crate) fn kept_namespaces(&self) -> Option<String> {
        let unprotected =
            self.resources.iter().filter(|resource| self.protection(resource).is_none());
        let kept = unprotected.filter_map(|resource| {
            let reason = self.reason_to_keep(resource)?;
            let occupant = resource.live.as_ref()?.occupant.as_ref();
            let reason = occupant.map_or_else(|| reason.to_owned(), ToString::to_string);
            Some(format!("{} stays, because {reason}", resource.id))
        });
        Some(kept.collect::<Vec<_>>().join("; ")).filter(|message| !message.is_empty())
    }

    /// Why an object stays, whatever it may hold.
    fn protection(&self, resource: &ManagedResource) -> Option<&'static str> {
        let Some(live) = resource.live.as_ref().filter(|live| live.claim == Claim::Ours) else {
            return Some("it is not this Application's");
        };
        let (options, refused) = (live.options.or(self.options), Some(Consent::Refused));
        match self.cause {
            Cause::Prune if resource.state != ResourceState::Extra => Some("it is still in use"),
            Cause::Prune if options.prune == refused => Some("it has Prune=false"),
            Cause::Delete if options.delete == refused => Some("it has Delete=false"),
            Cause::Delete if self.owner.is(&resource.id) => Some("it is the Application itself"),
            _ if live.is_kept_by_helm => Some("its Helm resource policy is keep"),
            _ if resource.id.is_crd() => Some("a CRD would take all objects of its kind with it"),
            _ => None,
        }
    }

    /// The objects to remove.
    pub(crate) fn doomed(&self) -> impl Iterator<Item = &'a ManagedResource> {
        self.resources.iter().filter(|resource| self.reason_to_keep(resource).is_none())
    }

    /// Those that go first, which is the last wave. The rest wait until these are gone.
    pub(crate) fn next_wave(&self, spares_namespaces: bool) -> Vec<&'a ManagedResource> {
        let due = || self.doomed().filter(|one| !(spares_namespaces && one.id.is_namespace()));
        let last = due().map(ManagedResource::wave).max();
        due().filter(|resource| Some(resource.wave()) == last).collect()
    }

    /// Whether a doomed object goes only once a person confirms that. As in Argo CD's
    /// `isObjRequiresDeletionConfirmation`, `Prune=confirm` holds up a deletion too.
    pub(crate) fn needs_confirmation(&self, resource: &ManagedResource) -> bool {
        let asks = Some(Consent::OnceConfirmed);
        resource.live.as_ref().filter(|live| !live.is_deleting).is_some_and(|live| {
            let options = live.options.or(self.options);
            options.prune == asks || (self.cause == Cause::Delete && options.delete == asks)
        })
    }

    /// How many objects the Application has on the cluster.
    pub(crate) fn total(&self) -> usize {
        let counts = |one: &&ManagedResource| one.state != ResourceState::Hook && one.is_ours();
        self.resources.iter().filter(counts).count()
    }

    fn shelters(&self, namespace: &str) -> bool {
        let stays = |resource: &ManagedResource| {
            let may_exist = resource.live.is_some()
                || resource.wanted.is_some()
                || resource.state == ResourceState::OffLimits;
            may_exist
                && resource.state != ResourceState::Hook
                && self.reason_to_keep(resource).is_some()
        };
        let mut inside =
            self.resources.iter().filter(|resource| resource.id.namespace == namespace);
        self.owner.key.namespace == namespace || inside.any(stays)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::{argo::SYNC_OPTIONS, meta::ObjectKey, sync::annotation as key};

    use super::*;
    use crate::{
        cluster::Occupant,
        testing::{extra, owner, wanted},
    };

    fn doomed(cause: Cause, options: &[&str], resources: &[ManagedResource]) -> Vec<String> {
        let options = SyncOptions::salvage(options.iter().copied()).0;
        let removal = Removal { cause, resources, options, owner: &owner() };
        removal.doomed().map(|resource| resource.id.name.clone()).collect()
    }

    #[test]
    fn only_the_applications_own_unprotected_objects_go() {
        let resources = [
            extra("Pod", "plain", json!({})),
            extra("Pod", "no-prune", json!({SYNC_OPTIONS: "Prune=false"})),
            extra("Pod", "no-delete", json!({SYNC_OPTIONS: "Delete=false"})),
            extra("Pod", "insists", json!({SYNC_OPTIONS: "Prune=true,Delete=true"})),
            extra("Pod", "helm", json!({key::HELM_RESOURCE_POLICY: "keep"})),
            extra("Pod", "theirs", json!({key::TRACKING_ID: "other:/Pod:shop/theirs"})),
            extra("Pod", "nobodys", json!({key::TRACKING_ID: ""})),
        ];
        assert_eq!(doomed(Cause::Prune, &[], &resources), ["plain", "no-delete", "insists"]);
        assert_eq!(doomed(Cause::Delete, &[], &resources), ["plain", "no-prune", "insists"]);
        assert_eq!(doomed(Cause::Prune, &["Prune=false"], &resources), ["insists"]);
        assert_eq!(doomed(Cause::Delete, &["Delete=false"], &resources), ["insists"]);
    }

    #[test]
    fn confirmation_is_asked_for_by_the_object_or_else_by_its_application() {
        let cases = [
            ("Prune=confirm", "", [true, true]),
            ("Delete=confirm", "", [false, true]),
            ("", "Delete=confirm", [false, true]),
            ("Prune=true", "Prune=confirm", [false, false]),
        ];
        for (own, above, expected) in cases {
            let resources = &[extra("Pod", "a", json!({SYNC_OPTIONS: own}))];
            let (options, owner) = (SyncOptions::salvage([above]).0, &owner());
            let asks = |cause| {
                Removal { cause, resources, options, owner }.needs_confirmation(&resources[0])
            };
            assert_eq!([Cause::Prune, Cause::Delete].map(asks), expected, "{own} {above}");
        }
    }

    #[test]
    fn a_namespace_that_another_application_uses_stays_and_says_so() {
        let said = "Namespace shop stays, because the Application argocd/api uses it";
        let cases = [
            (Cause::Prune, "", true, false, Some(said)),
            (Cause::Delete, "", true, false, Some(said)),
            (Cause::Prune, "Prune=false", true, false, None),
            (Cause::Delete, "", false, true, None),
        ];
        for (cause, options, is_used, goes, message) in cases {
            let mut resources = [extra("Namespace", "shop", json!({SYNC_OPTIONS: options}))];
            resources[0].live.as_mut().unwrap().occupant =
                is_used.then(|| Occupant::Application(ObjectKey::new("argocd", "api")));
            let (options, owner) = (SyncOptions::default(), &owner());
            let removal = Removal { cause, resources: &resources, options, owner };
            assert_eq!(removal.doomed().count() == 1, goes, "{cause:?} {options:?}");
            assert_eq!(removal.kept_namespaces().as_deref(), message);
        }
    }

    #[test]
    fn a_namespace_does_not_take_along_what_is_to_stay() {
        let protected = || extra("Pod", "a", json!({SYNC_OPTIONS: "Prune=false,Delete=false"}));
        let cases = [
            (Cause::Prune, "shop", extra("Pod", "a", json!({})), true),
            (Cause::Prune, "shop", wanted("Pod", "a", json!({})), false),
            (Cause::Prune, "shop", protected(), false),
            (Cause::Delete, "shop", protected(), false),
            (Cause::Delete, "other", protected(), true),
            (Cause::Delete, "argocd", protected(), false),
        ];
        for (cause, name, inside, goes) in cases {
            let doomed = doomed(cause, &[], &[extra("Namespace", name, json!({})), inside]);
            assert_eq!(doomed.contains(&name.into()), goes, "{cause:?} {name}");
        }
    }
}
