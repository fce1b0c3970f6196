//! One namespace of Applications on a hub.

use std::sync::OnceLock;
use std::thread;

use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_sandbox::User;
use towline_schema::cluster::{GRPC, TRANSPORT_LABEL};

use super::cluster::BARRIER;
use super::work_store::is_everywhere;
use super::{
    APPLICATION, Cluster, Daemon, Launch, Object, PLACEMENT_DECISION, Repo, Site, WORK, hub, spoke,
    towline, unique,
};

/// The shared `towline hub` in the audit log. It serves all tests: filter by namespace too.
pub(crate) const SHARED_HUB_USER: &str = "shared-hub";

pub(crate) const RESOURCES_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

static SHARED_HUB: OnceLock<Mutex<Daemon>> = OnceLock::new();

/// A hub namespace with the AppProject `default` and the PlacementDecision `decision`.
pub(crate) struct Tenant {
    pub(crate) hub: &'static Cluster,
    pub(crate) namespace: String,
    hub_user: String,
}

impl Tenant {
    /// A tenant of the shared hub, which is running with default flags and its switch on.
    pub(crate) fn new() -> Self {
        SHARED_HUB.get_or_init(|| {
            hub().ensure_namespace("towline");
            hub().reset_work_store(is_everywhere());
            Mutex::new(hub_launch(hub(), "towline", SHARED_HUB_USER).start())
        });
        Self::on(hub(), SHARED_HUB_USER.into())
    }

    pub(super) fn on(hub: &'static Cluster, hub_user: String) -> Self {
        let namespace = hub.namespace("tenant");
        // Applied, because a create is delayed by two seconds while its CRD is new.
        hub.apply(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "AppProject",
            "metadata": {"namespace": namespace, "name": "default"},
            "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]},
        }));
        hub.apply(json!({
            "apiVersion": "cluster.open-cluster-management.io/v1beta1",
            "kind": "PlacementDecision",
            "metadata": {"namespace": namespace, "name": "decision"},
        }));
        Self { hub, namespace, hub_user }
    }

    /// Whether the shared hub has said in an Application's status that a write of its work is slow.
    pub(crate) fn hub_has_waited_for(&self, app: &Object) -> bool {
        let logs = SHARED_HUB.get().expect("the shared hub runs").lock().logs();
        let mut waits = logs.lines().filter(|line| line.contains("a pass is waiting for"));
        waits.any(|line| line.contains(&format!("{}/{}", self.namespace, app.name())))
    }

    /// A new ManagedCluster that this tenant may deliver to. Its agent is not started.
    pub(crate) fn site(&self) -> Site {
        self.site_on(spoke())
    }

    pub(crate) fn site_on(&self, spoke: &'static Cluster) -> Site {
        let site = self.register(Site::between(self.hub, spoke));
        let listed = self.decision().at("/status/decisions");
        let mut decisions = listed.as_array().cloned().unwrap_or_default();
        decisions.push(decision_for(&site));
        self.decision().patch_status(json!({"status": {"decisions": decisions}}));
        site
    }

    /// A new ManagedCluster that no decision lists.
    pub(crate) fn unpermitted_site(&self) -> Site {
        self.register(Site::between(self.hub, spoke()))
    }

    /// Lets the tenant deliver to exactly these sites.
    pub(crate) fn permit(&self, sites: &[&Site]) {
        let decisions: Vec<_> = sites.iter().copied().map(decision_for).collect();
        self.decision().patch_status(json!({"status": {"decisions": decisions}}));
    }

    pub(crate) fn decision(&self) -> Object {
        self.hub.object(PLACEMENT_DECISION, &self.namespace, "decision")
    }

    /// The manifest of an Application that is labelled for delivery to `site`.
    pub(crate) fn application(&self, name: &str, site: &Site) -> Value {
        json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {
                "namespace": self.namespace,
                "name": name,
                "labels": {"apps.open-cluster-management.io/pull-to-ocm-managed-cluster": "true"},
                "annotations": {
                    "apps.open-cluster-management.io/ocm-managed-cluster": site.name,
                    "argocd.argoproj.io/skip-reconcile": "true",
                },
            },
            "spec": {
                "project": "default",
                "source": {
                    "repoURL": "https://git.invalid/apps.git",
                    "path": "web",
                    "targetRevision": "v1",
                },
                "destination": {"server": "https://kubernetes.default.svc", "namespace": "web"},
            },
        })
    }

    /// The same with the resources finalizer, syncing the directory `name` to the site's namespace.
    pub(crate) fn syncing_application(&self, name: &str, site: &Site, repo: &Repo) -> Value {
        let mut application = self.application(name, site);
        application["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
        let spec = &mut application["spec"];
        spec["source"] = json!({"repoURL": repo.url(), "path": name, "targetRevision": "main"});
        spec["destination"]["namespace"] = json!(site.name);
        spec["syncPolicy"] = json!({"automated": {"prune": true, "selfHeal": true}});
        application
    }

    /// A labelled Application that is owned by the ApplicationSet `set`, which this creates if need be.
    pub(crate) fn set_application(&self, set: &str, name: &str, site: &Site) -> Value {
        let (api_version, kind) = ("argoproj.io/v1alpha1", "ApplicationSet");
        let mut application = self.application(name, site);
        let template = json!({"metadata": {}, "spec": application["spec"]});
        let owner = self.hub.apply(json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"namespace": self.namespace, "name": set},
            "spec": {"generators": [], "template": template},
        }));
        application["metadata"]["ownerReferences"] =
            json!([{"apiVersion": api_version, "kind": kind, "name": set, "uid": owner.uid()}]);
        application
    }

    /// Where an Application's work is, or will be. The Application must exist.
    #[track_caller]
    pub(crate) fn work_of(&self, application: &Object, site: &Site) -> Object {
        let name = format!("{}-{}", application.name(), &application.uid()[..5]);
        self.hub.object(WORK, &site.name, &name)
    }

    /// Where an Application's copy is, or will be, unless it names another target namespace.
    pub(crate) fn copy_of(&self, application: &Object, site: &Site) -> Object {
        site.spoke.object(APPLICATION, &self.namespace, application.name())
    }

    /// Has the hub write a new Application's work, by which time it has seen all earlier changes
    /// to Applications, and waits until its passes have finished. The site must be permitted, and the switch on.
    #[track_caller]
    pub(crate) fn barrier(&self, site: &Site) {
        let application = self.hub.create(self.application(&unique(BARRIER), site));
        self.work_of(&application, site).wait_until_present();
        super::passes::wait_until_idle(&self.hub_user, &["propagation"]);
    }

    fn register(&self, mut site: Site) -> Site {
        site.uses_grpc = self.hub.work_store().is_some();
        let labels = site.uses_grpc.then(|| json!({TRANSPORT_LABEL: GRPC}));
        self.hub.apply(json!({
            "apiVersion": "cluster.open-cluster-management.io/v1",
            "kind": "ManagedCluster",
            "metadata": {"name": site.name, "labels": labels},
            "spec": {"hubAcceptsClient": true},
        }));
        site
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let failed_on_shared_hub = || thread::panicking() && std::ptr::eq(self.hub, hub());
        if let Some(daemon) = SHARED_HUB.get().filter(|_| failed_on_shared_hub()) {
            let of_another =
                |line: &str| line.contains("tenant-") && !line.contains(&self.namespace);
            daemon.lock().show_log(|line| !of_another(line));
        }
    }
}

/// A hub with the rights that an installation gives it. A new kind of request needs a rule in
/// `config/hub/cluster-role.yaml`.
pub(super) fn hub_launch(cluster: &Cluster, namespace: &str, user: &str) -> Launch {
    let installation = towline(["install", "hub", "-n", namespace, "-o", "json"]).run().json();
    for mut object in installation["items"].as_array().unwrap().clone() {
        if object["subjects"][0]["kind"] == "ServiceAccount" {
            object["metadata"]["name"] = json!(user);
            object["subjects"] = json!([{"kind": "User", "name": user}]);
        }
        if object["apiVersion"] == "rbac.authorization.k8s.io/v1" {
            cluster.apply(object);
        }
    }
    let hub = towline(["hub"])
        .controller(user)
        .flag("--kubeconfig", cluster.kubeconfig_for(&User::unprivileged(user)))
        .flag("--namespace", namespace);
    match cluster.work_store() {
        Some(store) => store.gateway.open_on(store.name_to(hub)),
        None => hub,
    }
}

fn decision_for(site: &Site) -> Value {
    json!({"clusterName": site.name, "reason": ""})
}
