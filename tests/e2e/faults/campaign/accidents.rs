//! Deletions of towline's own machinery, none of which may cost a workload.

use super::Campaign;
use crate::harness::*;

const POLICIES: [PropagationPolicy; 3] =
    [PropagationPolicy::Background, PropagationPolicy::Foreground, PropagationPolicy::Orphan];

impl Campaign {
    /// Deletes a work, a record, a copy or the namespace of one, and says which.
    pub(super) fn accident(&mut self) -> String {
        let (choice, policy) = (self.rng.u8(..14), self.rng.choice(POLICIES).unwrap());
        let apps: Vec<_> =
            self.ledger.lock().apps.iter().map(|(name, app)| (name.clone(), app.site)).collect();
        let (name, index) = self.rng.choice(apps).unwrap();
        let site = &self.sites[index];
        let named = |cluster: &Cluster, kind: Kind, namespace: &str| {
            let all = cluster.list(kind.clone(), namespace);
            let mut names = all.iter().filter_map(|object| object["metadata"]["name"].as_str());
            names
                .find(|full| full.contains(&name))
                .map(|full| cluster.object(kind, namespace, full))
        };
        let (what, victim) = match choice {
            0..4 if !self.can_reach_works() => return "no accident, as the works are away".into(),
            0..4 => ("work", named(site.hub, WORK, &site.name)),
            4..8 => ("record", named(site.spoke, APPLIED_WORK, "")),
            8..12 => ("copy", Some(self.copy(&name, index))),
            12 => ("work's namespace", Some(site.hub.object(NAMESPACE, "", &site.name))),
            _ => {
                ("copy's namespace", Some(site.spoke.object(NAMESPACE, "", &self.tenant.namespace)))
            }
        };
        let mut ledger = self.ledger.lock();
        if choice < 12 {
            ledger.apps.get_mut(&name).unwrap().had_accident = true;
        } else {
            ledger.has_lost_namespace[index] = true;
        }
        drop(ledger);
        victim.inspect(|victim| victim.delete_with(policy.clone()));
        format!("delete the {what} of {name} on site {index}, {policy:?}")
    }
}
