//! Which objects may be pruned or deleted.

use crate::{
    entry::{Entry, Standing},
    options::SyncOptions,
    resource::{Claim, Owner},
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
    pub(crate) entries: &'a [Entry],
    pub(crate) options: SyncOptions,
    pub(crate) owner: &'a Owner,
}

impl<'a> Removal<'a> {
    /// Why an object stays, if it does.
    pub(crate) fn reason_to_keep(&self, entry: &Entry) -> Option<&'static str> {
        self.protection(entry).or_else(|| {
            let live = entry.live.as_ref().filter(|_| entry.id.is("", "Namespace"))?;
            let occupied = live.occupant.as_ref().map(|_| "another Application may be using it");
            occupied.or_else(|| self.shelters(&entry.id.name).then_some(SHELTERS))
        })
    }

    /// Says which Namespaces stay only because of what is in them, if any do.
    pub(crate) fn kept_namespaces(&self) -> Option<String> {
        let unprotected = self.entries.iter().filter(|entry| self.protection(entry).is_none());
        let kept = unprotected.filter_map(|entry| {
            let reason = self.reason_to_keep(entry)?;
            let occupant = entry.live.as_ref()?.occupant.as_ref();
            let reason = occupant.map_or_else(|| reason.to_owned(), ToString::to_string);
            Some(format!("{} stays, because {reason}", entry.id))
        });
        Some(kept.collect::<Vec<_>>().join("; ")).filter(|message| !message.is_empty())
    }

    /// Why an object stays, whatever it may hold.
    fn protection(&self, entry: &Entry) -> Option<&'static str> {
        let Some(live) = entry.live.as_ref().filter(|live| live.claim == Claim::Ours) else {
            return Some("it is not this Application's");
        };
        let options = live.options.or(self.options);
        match self.cause {
            Cause::Prune if entry.standing != Standing::Extra => Some("it is still in use"),
            Cause::Prune if options.prune == Some(false) => Some("it has Prune=false"),
            Cause::Delete if options.delete == Some(false) => Some("it has Delete=false"),
            Cause::Delete if self.owner.is(&entry.id) => Some("it is the Application itself"),
            _ if live.is_kept_by_helm => Some("its Helm resource policy is keep"),
            _ if entry.id.is_crd() => Some("a CRD would take all objects of its kind with it"),
            _ => None,
        }
    }

    /// The objects to remove.
    pub(crate) fn doomed(&self) -> impl Iterator<Item = &'a Entry> {
        self.entries.iter().filter(|entry| self.reason_to_keep(entry).is_none())
    }

    /// Those that go first, which is the last wave. The rest wait until these are gone.
    pub(crate) fn next_wave(&self) -> Vec<&'a Entry> {
        let last = self.doomed().map(Entry::wave).max();
        self.doomed().filter(|entry| Some(entry.wave()) == last).collect()
    }

    fn shelters(&self, namespace: &str) -> bool {
        let stays = |entry: &Entry| {
            let may_exist = entry.live.is_some()
                || entry.wanted.is_some()
                || entry.standing == Standing::OffLimits;
            may_exist && entry.standing != Standing::Hook && self.reason_to_keep(entry).is_some()
        };
        let mut inside = self.entries.iter().filter(|entry| entry.id.namespace == namespace);
        self.owner.key.namespace == namespace || inside.any(stays)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::{argo::SYNC_OPTIONS, meta::ObjectKey, sync::annotation as key};

    use super::*;
    use crate::{
        neighbours::Occupant,
        testing::{extra, owner, wanted},
    };

    fn doomed(cause: Cause, options: &[&str], entries: &[Entry]) -> Vec<String> {
        let options = SyncOptions::parse(options.iter().copied()).unwrap();
        let removal = Removal { cause, entries, options, owner: &owner() };
        removal.doomed().map(|entry| entry.id.name.clone()).collect()
    }

    #[test]
    fn only_the_applications_own_unprotected_objects_go() {
        let entries = [
            extra("Pod", "plain", json!({})),
            extra("Pod", "no-prune", json!({SYNC_OPTIONS: "Prune=false"})),
            extra("Pod", "no-delete", json!({SYNC_OPTIONS: "Delete=false"})),
            extra("Pod", "insists", json!({SYNC_OPTIONS: "Prune=true,Delete=true"})),
            extra("Pod", "helm", json!({key::HELM_RESOURCE_POLICY: "keep"})),
            extra("Pod", "theirs", json!({key::TRACKING_ID: "other:/Pod:shop/theirs"})),
            extra("Pod", "nobodys", json!({key::TRACKING_ID: ""})),
        ];
        assert_eq!(doomed(Cause::Prune, &[], &entries), ["plain", "no-delete", "insists"]);
        assert_eq!(doomed(Cause::Delete, &[], &entries), ["plain", "no-prune", "insists"]);
        assert_eq!(doomed(Cause::Prune, &["Prune=false"], &entries), ["insists"]);
        assert_eq!(doomed(Cause::Delete, &["Delete=false"], &entries), ["insists"]);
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
            let mut entries = [extra("Namespace", "shop", json!({SYNC_OPTIONS: options}))];
            entries[0].live.as_mut().unwrap().occupant =
                is_used.then(|| Occupant::Application(ObjectKey::new("argocd", "api")));
            let (options, owner) = (SyncOptions::default(), &owner());
            let removal = Removal { cause, entries: &entries, options, owner };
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
