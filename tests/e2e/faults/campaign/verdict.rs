//! What must hold once everything has been mended.

use super::{Campaign, SET};
use crate::{faults::ledger::App, harness::*};

impl Campaign {
    /// Waits for the fleet to be as the ledger says, with the admin thawing and approving.
    pub(super) fn converge(&self) {
        eventually("the fleet converges", || {
            assert_eq!(self.ledger.lock().violations, [""; 0]);
            let works = RUNTIME.block_on(self.tenant.hub.try_list(&WORK, ""));
            let works = works.map_err(|error| error.to_string())?;
            let difference = self.difference(&works).or_else(|| self.rollout_difference());
            if works.iter().any(|work| work["spec"].to_string().contains("ReadOnly")) {
                self.command("thaw --all");
            }
            if works.iter().any(|work| work["metadata"]["labels"]["towline.dev/held"].is_string()) {
                self.command("deletions approve --all");
            }
            difference.map_or(Ok(()), Err)
        });
    }

    fn difference(&self, works: &[Value]) -> Option<String> {
        let report =
            self.tenant.hub.object(REPORT, &self.tenant.namespace, SET).get().unwrap_or_default();
        let entries =
            report["statuses"]["clusterConditions"].as_array().cloned().unwrap_or_default();
        let ledger = self.ledger.lock().clone();
        ledger.apps.iter().find_map(|(name, app)| {
            let is_its = |text: &Value| text.as_str().is_some_and(|text| text.contains(name));
            let works: Vec<_> = works.iter().filter(|work| is_its(&work["metadata"]["name"])).collect();
            let reported = entries.iter().filter(|entry| is_its(&entry["app"]));
            let reported: Vec<_> = reported.map(|entry| [&entry["cluster"], &entry["syncStatus"], &entry["syncRevision"]]).collect();
            let on_hub = self.application(name).get();
            let has_request = on_hub.as_ref().is_some_and(|app| app["operation"].is_object())
                || works.iter().any(|work| work["spec"].to_string().contains("request-"));
            let may_remain = app.may_leave_remains || ledger.is_disturbed(app);
            let seen = json!({
                "sites": ([0, 1].map(|site| self.on_site(name, app, site, may_remain))),
                "works": works.len(),
                "hub": on_hub.as_ref().map(|app| [&app["status"]["health"]["status"], &app["status"]["sync"]["revision"]]),
                "report": reported,
                "request": has_request,
            });
            let mut expected = json!({"sites": [null, null], "works": 0, "hub": null, "report": [], "request": false});
            if !app.is_deleted {
                expected["sites"][app.site] = json!({"copy": app.revision, "deployment": true});
                expected["works"] = json!(1);
                expected["hub"] = json!(["Healthy", app.revision]);
                expected["report"] = json!([[self.sites[app.site].name, "Synced", app.revision]]);
            }
            (seen != expected).then(|| format!("{name} is {seen}, not {expected}; works: {}; on the hub: {}", json!(works), json!(on_hub)))
        })
    }

    /// What a site has of an Application, less what may stay after it has left.
    fn on_site(&self, name: &str, app: &App, site: usize, may_remain: bool) -> Value {
        let has_left = app.is_deleted || app.site != site;
        if has_left && may_remain {
            return Value::Null;
        }
        let copy = self
            .copy(name, site)
            .get()
            .map(|copy| copy["spec"]["source"]["targetRevision"].clone());
        let counts = app.cascades || !has_left;
        match (copy, counts && self.deployment(name, site).get().is_some()) {
            (None, false) => Value::Null,
            (copy, deployment) => json!({"copy": copy, "deployment": deployment}),
        }
    }

    fn deployment(&self, name: &str, site: usize) -> Object {
        self.sites[site].spoke.object(DEPLOYMENT, "default", name)
    }

    pub(in crate::faults) fn check(&self) {
        eventually("the fleet goes quiet", || {
            let audits =
                [self.own.cluster, self.sites[0].spoke, self.sites[1].spoke].map(Cluster::audit);
            self.sites.iter().for_each(Site::barrier);
            let users = [
                self.own.namespace.clone(),
                self.sites[0].agent_user(),
                self.sites[1].agent_user(),
            ];
            let writes =
                audits.iter().flat_map(|audit| users.iter().flat_map(|user| audit.writes_by(user)));
            let writes: Vec<_> = writes.collect();
            if writes.is_empty() { Ok(()) } else { Err(writes) }
        });
        self.converge();

        let ledger = self.ledger.lock().clone();
        assert_eq!(ledger.violations, [""; 0]);
        assert_eq!(self.rolled_uids(), self.rolled);
        for (name, app) in &ledger.apps {
            for site in [0, 1] {
                if let Some(first) =
                    app.deployments[site].as_ref().filter(|_| !app.may_lose_workload(site))
                {
                    let uid = self
                        .deployment(name, site)
                        .get()
                        .map(|live| live["metadata"]["uid"].clone());
                    assert_eq!(
                        uid.as_ref(),
                        Some(first),
                        "{name} lost its Deployment on site {site}"
                    );
                }
            }
            // A request goes with the work and the copy that it was sent to.
            if ledger.is_disturbed(app) {
                continue;
            }
            if !app.is_deleted {
                let uid = json!(self.copy(name, app.site).uid());
                assert_eq!(Some(uid), app.copies[app.site], "the copy of {name} was recreated");
            }
            for request in &app.requests {
                let (arrivals, may_be_void) =
                    (app.arrivals(request), app.is_deleted || app.has_moved);
                assert!(
                    arrivals == 1 || (arrivals == 0 && may_be_void),
                    "{request} on {name} arrived {arrivals} times"
                );
            }
        }
    }
}
