//! `towline hub --work-store`. With `TOWLINE_TEST_STORE=postgres`, the hub's other tests run on it too.

mod failing;
mod moving;
mod parity;
mod serving;

use std::sync::Arc;

use crate::harness::*;

const REVISION: &str = "/spec/source/targetRevision";
const GRACE: &str = "--appliedmanifestwork-eviction-grace-period";

/// A hub with a database, and one tenant.
struct Estate {
    tenant: Tenant,
    store: Arc<WorkStore>,
    own: OwnHub,
}

/// An Application that would take its workload along, and its copy.
struct Delivered {
    app: Object,
    copy: Object,
    uid: String,
}

impl Estate {
    fn take() -> Self {
        let own = OwnHub::with_postgres();
        Self { tenant: own.tenant(), store: own.cluster.work_store().unwrap(), own }
    }

    /// An agent that evicts at once whatever it takes for missing.
    fn hasty_agent(site: &Site) -> Daemon {
        site.agent().flag(GRACE, "0s").flag("--eviction-brake", "false").start()
    }

    fn deliver(&self, name: &str, site: &Site) -> Delivered {
        let mut manifest = self.tenant.application(name, site);
        manifest["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
        let app = self.tenant.hub.create(manifest);
        let copy = self.tenant.copy_of(&app, site);
        copy.wait_until_present();
        let delivered = Delivered { uid: copy.uid(), app, copy };
        delivered.report("Healthy");
        delivered
    }

    /// Whether the API server has no work but the hub's note.
    fn has_no_served_work(&self) -> bool {
        let works = self.own.cluster.list_served(WORK, "");
        works.iter().all(|work| work["metadata"]["name"] == "towline-work-store")
    }

    /// A command that has only the kubeconfig.
    fn command(&self, line: &str) -> Launch {
        self.own.cluster.towline(line.split(' '))
    }

    /// The store of each of a site's works, by the start of its name.
    fn stores(&self, site: &Site) -> Vec<String> {
        let listed = self.command("works list -o json --cluster").arg(&site.name).run().json();
        let rows = listed["works"].as_array().unwrap().iter();
        let word = |row: &Value| {
            let name = row["name"].as_str().unwrap().split('-').next().unwrap();
            (name != "barrier").then(|| format!("{name} {}", row["store"].as_str().unwrap()))
        };
        rows.filter_map(word).collect()
    }
}

impl Delivered {
    fn set_revision(&self, revision: &str) {
        self.app.patch(json!({"spec": {"source": {"targetRevision": revision}}}));
    }

    /// Plays Argo CD, and waits until the hub has heard.
    #[track_caller]
    fn report(&self, health: &str) {
        self.copy
            .patch(json!({"status": {"health": {"status": health}, "sync": {"status": "Synced"}}}));
        self.app.wait_for("/status/health/status", health);
    }

    /// Shows that a change still travels, and that the copy is the first one.
    #[track_caller]
    fn assert_follows(&self, revision: &str) {
        self.set_revision(revision);
        self.copy.wait_for(REVISION, revision);
        self.assert_untouched(revision);
    }

    #[track_caller]
    fn assert_untouched(&self, revision: &str) {
        spoke().collector_barrier();
        let copy = self.copy.read();
        assert_eq!(copy["metadata"]["uid"], self.uid);
        assert_eq!(copy["metadata"]["deletionTimestamp"], Value::Null);
        assert_eq!(copy.pointer(REVISION).unwrap(), revision);
    }
}
