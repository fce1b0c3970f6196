//! What users do on purpose.

use super::{Campaign, SET};
use crate::{faults::ledger::App, harness::*};

pub(super) const CLUSTER: &str = "apps.open-cluster-management.io/ocm-managed-cluster";

impl Campaign {
    /// Makes a change, and says which.
    pub(super) fn change(&mut self) -> String {
        let choice = self.rng.u8(..20);
        let live = self.ledger.lock().live_apps();
        let Some(name) = self.rng.choice(live).filter(|_| choice > 1) else { return self.create() };
        let object = self.application(&name);
        let edit = |edit: &dyn Fn(&mut App)| edit(self.ledger.lock().apps.get_mut(&name).unwrap());
        let App { site, has_moved, .. } = self.ledger.lock().apps[&name];
        match choice {
            2 | 3 => {
                edit(&|app| app.is_deleted = true);
                object.delete();
                format!("delete {name}")
            }
            4 | 5 if !has_moved => {
                edit(&|app| (app.site, app.has_moved) = (1 - site, true));
                object.patch(
                    json!({"metadata": {"annotations": {CLUSTER: self.sites[1 - site].name}}}),
                );
                format!("move {name} to site {}", 1 - site)
            }
            6 => {
                for app in self.ledger.lock().apps.values_mut() {
                    app.may_leave_remains |= app.is_deleted || app.has_moved;
                }
                self.own.set_disabled(true);
                "switch off".into()
            }
            7..=9 => {
                self.own.set_disabled(false);
                format!("switch on and thaw: {}", self.command("thaw --all").status)
            }
            10..=13 if object.at("/operation").is_null() => {
                let request = unique("request");
                edit(&|app| app.requests.push(request.clone()));
                let info = [json!({"name": "request", "value": request})];
                object.patch(json!({"operation": {"info": info, "sync": {"prune": true}}}));
                format!("{request} on {name}")
            }
            14 | 15 => {
                let drift = json!({"spec": {"source": {"targetRevision": "drift"}}});
                format!("drift {name}: {}", self.copy(&name, site).try_patch(drift).is_ok())
            }
            _ => {
                let revision = self.commit(&name);
                edit(&|app| app.revision.clone_from(&revision));
                object.patch(json!({"spec": {"source": {"targetRevision": revision}}}));
                format!("{name} to {revision}")
            }
        }
    }

    pub(super) fn create(&mut self) -> String {
        let (name, site, cascades) = (unique("app"), self.rng.usize(..2), self.rng.u8(..4) > 0);
        let revision = self.commit(&name);
        let mut manifest = self.tenant.syncing_application(&name, &self.sites[site], &self.repo);
        manifest["spec"]["source"]["targetRevision"] = json!(revision);
        // The sites are different clusters, so one namespace serves wherever the Application moves.
        manifest["spec"]["destination"]["namespace"] = json!("default");
        let of_the_set = self.tenant.set_application(SET, &name, &self.sites[site]);
        manifest["metadata"]["ownerReferences"] = of_the_set["metadata"]["ownerReferences"].clone();
        if !cascades {
            manifest["metadata"]["finalizers"] = json!([]);
        }
        self.ledger
            .lock()
            .apps
            .insert(name.clone(), App { site, revision, cascades, ..App::default() });
        self.tenant.hub.apply(manifest);
        format!("create {name} on site {site}, cascading: {cascades}")
    }

    /// Commits a new image for an Application's Deployment, and returns the commit.
    fn commit(&self, name: &str) -> String {
        let image = format!("registry.invalid/web:{}", unique("build"));
        let deployment = deployment_manifest("default", name, &image);
        self.repo.write(&format!("{name}/app.json"), deployment).commit()
    }
}
