//! Deployments in Git, and checking that they outlive a mistake.

use super::*;

pub(super) const PULL: &str = "apps.open-cluster-management.io/pull-to-ocm-managed-cluster";

/// A Deployment that was running at some point in a test.
pub(super) struct Workload {
    pub(super) object: Object,
    uid: String,
}

impl Workload {
    #[track_caller]
    pub(super) fn once_present(object: Object) -> Self {
        object.wait_until_present();
        Self { uid: object.uid(), object }
    }

    #[track_caller]
    pub(super) fn assert_untouched(&self) {
        let metadata = &self.object.read()["metadata"];
        assert_eq!(metadata["uid"], self.uid, "{} was made anew", self.object.name());
        assert_eq!(metadata["deletionTimestamp"], Value::Null);
    }

    /// Waits until it is the Application's, and checks that it is still the same object.
    #[track_caller]
    pub(super) fn assert_passes_to(&self, app: &str) {
        self.object.wait(&format!("it is {app}'s"), |object| {
            let tracking_id = object["metadata"]["annotations"][TRACKING_ID].as_str();
            tracking_id.is_some_and(|id| id.starts_with(&format!("{app}:")))
        });
        self.assert_untouched();
    }
}

impl Shop {
    /// Writes a Deployment of each name into a directory, beside a file that keeps it from being
    /// empty when they go.
    pub(super) fn declare(&self, dir: &str, names: &[&str]) -> &Repo {
        for name in names {
            self.repo.write(&format!("{dir}/{name}.yaml"), deployment(name, IMAGE));
        }
        self.repo.write(&format!("{dir}/settings.yaml"), config(dir, "1"))
    }

    #[track_caller]
    pub(super) fn workload(&self, name: &str) -> Workload {
        Workload::once_present(self.object(DEPLOYMENT, name))
    }

    /// Like [`Shop::app`], with the resources finalizer.
    pub(super) fn cascading_app(&self, name: &str, changes: Value) -> Object {
        let mut manifest = self.manifest(name, changes);
        manifest["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
        self.put(manifest)
    }

    /// A shop whose agent also syncs the copies of a tenant's Applications.
    pub(super) fn of(tenant: &Tenant) -> Self {
        let site = tenant.site();
        let namespaces = format!("{},{}", tenant.namespace, site.name);
        Self::on(site, |agent| agent.flag("--application-namespaces", namespaces))
    }

    /// Has the hub deliver a cascading Application of each directory that `pattern` matches.
    pub(super) fn generate(&self, tenant: &Tenant, pattern: &str) {
        let mut metadata = tenant.application("{{path.basename}}", &self.site)["metadata"].take();
        metadata["finalizers"] = json!([RESOURCES_FINALIZER]);
        let template =
            json!({"metadata": metadata, "spec": self.manifest("{{path}}", json!({}))["spec"]});
        let git = json!({
            "repoURL": self.repo.url(),
            "revision": "HEAD",
            "directories": [{"path": pattern}],
            "requeueAfterSeconds": 1,
        });
        tenant.hub.apply(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "ApplicationSet",
            "metadata": {"namespace": tenant.namespace, "name": "all"},
            "spec": {"generators": [{"git": git}], "template": template},
        }));
    }
}
