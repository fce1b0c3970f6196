//! Ordinary mistakes on a fleet that runs Deployments from Git, beside a real garbage collector.
//! Each test checks that the Deployments keep their UIDs, and that an intended deletion still works.

mod address;
mod on_the_hub;
mod on_the_spoke;
mod own_cluster;
mod upgrade;

use crate::harness::*;

const POLICIES: [PropagationPolicy; 3] =
    [PropagationPolicy::Background, PropagationPolicy::Foreground, PropagationPolicy::Orphan];
const HELD: &str = "/metadata/labels/towline.dev~1held";

/// A tenant with one site, whose Applications each deploy one Deployment from `repo`.
struct Fleet {
    tenant: Tenant,
    site: Site,
    repo: Repo,
}

/// An Application with the resources finalizer, and all that came of it.
struct Workload {
    app: Object,
    work: Object,
    copy: Object,
    deployment: Object,
    uid: String,
}

impl Fleet {
    fn of(tenant: Tenant) -> Self {
        Self { site: tenant.site(), tenant, repo: Repo::new() }
    }

    fn agent(&self) -> Launch {
        self.site.agent().syncing(&self.tenant.namespace)
    }

    /// Creates Applications of these names, and waits until they are Ready.
    #[track_caller]
    fn deploy<const N: usize>(&self, names: [&str; N]) -> [Workload; N] {
        let Self { tenant, site, repo } = self;
        for name in names {
            repo.write(&format!("{name}/app.json"), deployment_manifest(&site.name, name, IMAGE));
        }
        repo.commit();
        let apps =
            names.map(|name| tenant.hub.create(tenant.syncing_application(name, site, repo)));
        apps.map(|app| {
            wait_until_ready(&app);
            let deployment = site.spoke.object(DEPLOYMENT, &site.name, app.name());
            let (work, copy) = (tenant.work_of(&app, site), tenant.copy_of(&app, site));
            Workload { uid: deployment.uid(), app, work, copy, deployment }
        })
    }

    #[track_caller]
    fn assert_running<'a>(&self, workloads: impl IntoIterator<Item = &'a Workload>) {
        self.site.spoke.collector_barrier();
        for Workload { deployment, uid, .. } in workloads {
            let metadata = deployment.at("/metadata");
            assert_eq!(
                (&metadata["uid"], &metadata["deletionTimestamp"]),
                (&json!(uid), &Value::Null)
            );
        }
    }

    #[track_caller]
    fn command(&self, line: &str) -> Output {
        self.tenant.hub.towline(line.split(' ')).args(["--yes", "-n", &self.tenant.namespace]).run()
    }
}

impl Workload {
    /// Freezes the work as an admin would by hand, and waits until the agent has seen that.
    #[track_caller]
    fn freeze(&self) {
        let (path, value) = ("/spec/manifestConfigs/0/updateStrategy", json!({"type": "ReadOnly"}));
        self.work.json_patch(json!([{"op": "replace", "path": path, "value": value}]));
        self.work.wait_for_condition("Applied", "True");
    }

    /// Deletes the Application on the hub, which must take the Deployment along.
    #[track_caller]
    fn delete_on_purpose(&self) {
        self.app.delete();
        self.deployment.wait_until_gone();
        self.app.wait_until_gone();
    }
}

#[track_caller]
fn wait_until_ready(app: &Object) {
    app.wait("it is Synced and Healthy", |app| {
        app["status"]["sync"]["status"] == "Synced"
            && app["status"]["health"]["status"] == "Healthy"
    });
}

/// Deletes objects, and waits until each has been made anew.
#[track_caller]
fn delete_and_see_return<'a>(objects: impl IntoIterator<Item = (&'a Object, PropagationPolicy)>) {
    let delete = |(object, policy): (&'a Object, _)| {
        let uid = object.uid();
        object.delete_with(policy);
        (object, uid)
    };
    for (object, uid) in objects.into_iter().map(delete).collect::<Vec<_>>() {
        object.wait("it is made anew", |new| new["metadata"]["uid"] != uid);
    }
}
