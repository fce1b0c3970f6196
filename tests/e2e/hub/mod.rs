//! `towline hub` as it delivers, freezes and deletes, and the commands that steer it.

mod brake;
mod deletion;
mod delivery;
pub(crate) mod freeze;
mod life;
mod packing;
mod process;
mod release;
mod requests;
mod switch;

use crate::harness::*;

const PULL: &str = "apps.open-cluster-management.io/pull-to-ocm-managed-cluster";
const CLUSTER: &str = "apps.open-cluster-management.io/ocm-managed-cluster";
const TARGET_NAMESPACE: &str = "apps.open-cluster-management.io/ocm-managed-cluster-app-namespace";
const REVISION: &str = "/spec/source/targetRevision";
/// The copy, within its work.
const SHIPPED: &str = "/spec/workload/manifests/2";
const STRATEGY: &str = "/spec/manifestConfigs/0/updateStrategy/type";
const POLICY: &str = "/spec/deleteOption/propagationPolicy";
const ARMED: &str = "SelectivelyOrphan";
const HELD: &str = "/metadata/labels/towline.dev~1held";
const DELETED_AT: &str = "/metadata/deletionTimestamp";

/// An Application on the hub, its work, and its copy on the spoke.
struct Delivery {
    app: Object,
    work: Object,
    copy: Object,
}

impl Delivery {
    /// Creates an Application and waits for its work. No agent need run.
    #[track_caller]
    fn wrapped(tenant: &Tenant, site: &Site, manifest: Value) -> Self {
        let app = tenant.hub.create(manifest);
        let (work, copy) = (tenant.work_of(&app, site), tenant.copy_of(&app, site));
        work.wait_until_present();
        Self { app, work, copy }
    }

    /// The same, and waits until the agent has applied it.
    #[track_caller]
    fn applied(tenant: &Tenant, site: &Site, manifest: Value) -> Self {
        let delivery = Self::wrapped(tenant, site, manifest);
        delivery.work.wait_for_condition("Applied", "True");
        delivery
    }

    fn set_revision(&self, revision: &str) {
        self.app.patch(json!({"spec": {"source": {"targetRevision": revision}}}));
    }

    fn unlabel(&self) {
        self.app.patch(json!({"metadata": {"labels": {PULL: null}}}));
    }

    fn annotate(&self, key: &str, value: impl Into<Value>) {
        self.app.patch(json!({"metadata": {"annotations": {key: value.into()}}}));
    }

    fn shipped(&self, pointer: &str) -> Value {
        self.work.at(&format!("{SHIPPED}{pointer}"))
    }

    #[track_caller]
    fn wait_until_shipped(&self, pointer: &str, expected: impl Into<Value>) {
        self.work.wait_for(&format!("{SHIPPED}{pointer}"), expected);
    }

    /// Plays Argo CD, which deletes the workload and then lets the copy go.
    #[track_caller]
    fn finish_cascade(&self) {
        let copy = self.copy.wait("it is being deleted", |copy| copy.pointer(DELETED_AT).is_some());
        assert_eq!(copy["metadata"]["finalizers"], json!([RESOURCES_FINALIZER]));
        self.copy.patch(json!({"metadata": {"finalizers": null}}));
    }

    #[track_caller]
    fn assert_copy_lives(&self, uid: &str) {
        spoke().collector_barrier();
        assert_eq!(self.copy.uid(), uid);
        assert_eq!(self.copy.at(DELETED_AT), Value::Null);
    }

    /// Plays an agent that has applied the work's current generation and feeds back these values.
    fn answer(&self, applied: &str, available: &str, feedback: &[(&str, &str)]) {
        let finalizers = ["cluster.open-cluster-management.io/manifest-work-cleanup"];
        let work = self.work.patch(json!({"metadata": {"finalizers": finalizers}}));
        let condition = |type_, status| {
            json!({
                "type": type_, "status": status, "reason": "Played", "message": "the spoke's words",
                "observedGeneration": work["metadata"]["generation"],
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            })
        };
        let conditions = [condition("Applied", applied), condition("Available", available)];
        let mut meta = work["spec"]["manifestConfigs"][0]["resourceIdentifier"].clone();
        (meta["ordinal"], meta["kind"]) = (json!(2), json!("Application"));
        let values = feedback.iter().map(|(name, value)| json!({"name": name, "fieldValue": {"type": "String", "string": value}}));
        let feedback = json!({"values": values.collect::<Vec<_>>()});
        let entry =
            json!({"resourceMeta": meta, "conditions": conditions, "statusFeedback": feedback});
        let status = json!({"conditions": conditions, "resourceStatus": {"manifests": [entry]}});
        self.work.patch_status(json!({"status": status}));
    }
}

/// An Application whose deletion takes its workload along.
fn cascading(mut application: Value) -> Value {
    application["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
    application
}

/// A new work like `work`, as another controller might have left it.
fn clone_work(tenant: &Tenant, work: &Value, site: &Site, name: &str) -> Object {
    let (labels, annotations) = (&work["metadata"]["labels"], &work["metadata"]["annotations"]);
    tenant.hub.create(json!({
        "apiVersion": work["apiVersion"],
        "kind": work["kind"],
        "metadata": {"namespace": site.name, "name": name, "labels": labels, "annotations": annotations},
        "spec": work["spec"],
    }))
}

/// The message of propagation's condition on an Application.
fn notice(app: &Value) -> Option<&str> {
    let found = condition(app, "PullModelError").or_else(|| condition(app, "PullModelWarning"));
    found?["message"].as_str()
}

#[track_caller]
fn wait_for_notice(app: &Object, text: &str) -> String {
    let says = |app: &Value| notice(app).is_some_and(|message| message.contains(text));
    notice(&app.wait(&format!("a condition says {text:?}"), says)).unwrap().to_owned()
}

#[track_caller]
fn wait_for_no_notice(app: &Object) {
    app.wait("its condition clears", |app| notice(app).is_none());
}

#[track_caller]
fn wait_for_event(hub: &Cluster, namespace: &str, kind: &str, text: &str) {
    eventually(&format!("an event on a {kind} says {text:?}"), || {
        hub.list(EVENT, namespace).iter().any(|event| {
            event["involvedObject"]["kind"] == kind
                && event["message"].as_str().unwrap().contains(text)
        })
    });
}

/// Runs a command in the tenant's namespace.
#[track_caller]
fn command(tenant: &Tenant, line: &str) -> Output {
    tenant.hub.towline(line.split(' ')).args(["-n", &tenant.namespace]).run()
}

/// The names of the works on a site, but for barriers'.
fn works_on(site: &Site) -> Vec<String> {
    let works = site.hub.list(WORK, &site.name);
    let names = works.iter().map(|work| work["metadata"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| !name.starts_with("barrier")).collect()
}

/// Has the hub carry out a new deletion, by which time earlier ones have settled too.
#[track_caller]
fn outwait_settling(tenant: &Tenant, site: &Site) {
    let barrier = Delivery::wrapped(tenant, site, tenant.application(&unique("barrier"), site));
    barrier.app.delete();
    barrier.work.wait_until_gone();
}
