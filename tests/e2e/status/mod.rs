//! What the hub tells of its fleet: status, reports, commands, history and the dashboard.

mod access;
mod answers;
mod applications;
mod argo_cd;
mod browser;
mod chromium;
mod commands;
mod dashboard;
mod heartbeats;
mod history;
mod mirrors;
mod notifications;
mod pushes;
mod reports;
mod revisions;
mod rollouts;
mod web;

use self::web::Web;
use crate::harness::*;

const PULL_LABEL: &str = "apps.open-cluster-management.io/pull-to-ocm-managed-cluster";
const CLUSTER_ANNOTATION: &str = "apps.open-cluster-management.io/ocm-managed-cluster";

/// An Application on the hub, and its copy, whose status the test writes as Argo CD would.
struct Delivered {
    app: Object,
    copy: Object,
}

impl Delivered {
    /// Creates the Application and waits for its copy. The site's agent must be running.
    #[track_caller]
    fn new(tenant: &Tenant, site: &Site, manifest: Value) -> Self {
        let app = tenant.hub.create(manifest);
        let copy = tenant.copy_of(&app, site);
        copy.wait_until_present();
        Self { app, copy }
    }

    /// Reports on the spec that the copy has now.
    #[track_caller]
    fn report(&self, sync: &str, health: &str, revision: &str) {
        let spec = self.copy.at("/spec");
        let compared_to = json!({"source": spec["source"], "destination": spec["destination"]});
        self.copy.patch(json!({"status": {
            "sync": {"status": sync, "revision": revision, "comparedTo": compared_to},
            "health": {"status": health},
        }}));
    }

    /// Reports Synced and Healthy, and waits until the hub shows that.
    #[track_caller]
    fn succeed(&self, revision: &str) {
        self.report("Synced", "Healthy", revision);
        self.wait_for("Synced", "Healthy");
        self.app.wait_for("/status/sync/revision", revision);
    }

    #[track_caller]
    fn wait_for(&self, sync: &str, health: &str) -> Value {
        self.app.wait(&format!("it is {sync} and {health}"), |app| {
            app["status"]["sync"]["status"] == sync && app["status"]["health"]["status"] == health
        })
    }

    #[track_caller]
    fn edit(&self, revision: &str) {
        self.app.patch(json!({"spec": {"source": {"targetRevision": revision}}}));
    }
}

fn report_of(tenant: &Tenant, set: &str) -> Object {
    tenant.hub.object(REPORT, &tenant.namespace, set)
}

/// A `towline` command in the tenant's namespace.
fn command<const N: usize>(tenant: &Tenant, args: [&str; N]) -> Launch {
    tenant.hub.towline(args).flag("--namespace", &tenant.namespace)
}

/// Answers a work as OCM's agent does, with these text values as the copy's feedback.
#[track_caller]
fn answer(work: &Object, values: &[(&str, &str)]) {
    let live = work.wait_until_present();
    let mut meta = live["spec"]["manifestConfigs"][0]["resourceIdentifier"].clone();
    meta["ordinal"] = 2.into();
    let holds = |kind| {
        json!({
            "type": kind, "status": "True", "reason": "Test", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
            "observedGeneration": live["metadata"]["generation"],
        })
    };
    let value = |(name, text): &(&str, &str)| json!({"name": name, "fieldValue": {"type": "String", "string": text}});
    work.patch_status(json!({"status": {"resourceStatus": {"manifests": [{
        "resourceMeta": meta,
        "conditions": [holds("Applied"), holds("Available")],
        "statusFeedback": {"values": values.iter().map(value).collect::<Vec<_>>()},
    }]}}}));
}

const GOOD: [(&str, &str); 3] =
    [("healthStatus", "Healthy"), ("syncStatus", "Synced"), ("syncRevision", "r1")];

/// An Application whose work has been answered with [`GOOD`], for tests that need no agent.
#[track_caller]
fn healthy(tenant: &Tenant, site: &Site, manifest: Value) -> Object {
    let app = tenant.hub.create(manifest);
    answer(&tenant.work_of(&app, site), &GOOD);
    app.wait_for("/status/health/status", "Healthy");
    app
}

/// Has the hub write a new Application's status, by which time it has seen all earlier feedback.
#[track_caller]
fn status_barrier(tenant: &Tenant, site: &Site) {
    healthy(tenant, site, tenant.application(&unique("barrier"), site));
}

/// Sends one heartbeat for a site that has no agent, and has the hub expect one every second.
#[track_caller]
fn fall_silent(site: &Site) {
    let lease = site.hub.object(LEASE, &site.name, "managed-cluster-lease");
    lease.wait_until_present();
    lease.patch(json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}}));
    let cluster = site.hub.object(MANAGED_CLUSTER, "", &site.name);
    cluster.wait_for_condition("ManagedClusterConditionAvailable", "True");
    cluster.patch(json!({"spec": {"leaseDurationSeconds": 1}}));
}
