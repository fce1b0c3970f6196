//! The floor: the writes that the contract asks for, sent one after another with no controller,
//! watch or read in between.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_sandbox::Kind;
use towline_schema::{
    argo::{self, Application},
    pull::wire::feedback,
    work::ManifestWork,
};

use crate::{
    fleet::Fleet,
    objects::{self, App, NAMESPACE, REVISION},
    simulated,
};

const WORK_API: &str = "work.open-cluster-management.io/v1";

/// By cluster, whether a set's Application is healthy. It is locked while it is written.
type Report = Arc<tokio::sync::Mutex<BTreeMap<String, bool>>>;

pub(crate) struct Floor<'a> {
    fleet: &'a Fleet,

    reports: Mutex<HashMap<String, Report>>,
}

impl<'a> Floor<'a> {
    pub(crate) async fn new(fleet: &'a Fleet) -> anyhow::Result<Self> {
        for spoke in &fleet.spokes {
            spoke.client().create(&objects::namespace(NAMESPACE)).await?;
        }
        Ok(Self { fleet, reports: Mutex::default() })
    }

    /// What follows an Application's creation on the hub.
    pub(crate) async fn deliver(&self, app: &App) -> anyhow::Result<()> {
        let (name, spoke) = (app.name(), self.fleet.spoke(&app.cluster)?.client());
        let mut copy = app.manifest();
        copy["metadata"] = json!({"namespace": NAMESPACE, "name": name});
        let work = self.fleet.hub.client().create(&work(app, &copy)).await?;
        work.patch(&simulated::finalizer()).await?;
        let spec = json!({"hubHash": "floor", "agentID": "floor", "manifestWorkName": name});
        let record = json!({"apiVersion": WORK_API, "kind": "AppliedManifestWork", "metadata": {"name": name}, "spec": spec});
        let record = spoke.create(&record).await?;
        let copy = spoke.apply(&copy).await?;

        let owner = json!({"apiVersion": WORK_API, "kind": "AppliedManifestWork", "name": name, "uid": name});
        let uid = copy.patch(&json!({"metadata": {"ownerReferences": [owner]}})).await?["metadata"]
            ["uid"]
            .take();
        let listed = json!({"group": "argoproj.io", "version": "v1alpha1", "resource": "applications", "namespace": NAMESPACE, "name": name, "uid": uid});
        record.patch_status(&json!({"status": {"appliedResources": [listed]}})).await?;
        work.patch_status(&simulated::work_status(&name, 1, None)).await?;
        self.write_report(app, false).await
    }

    /// What follows Argo CD's write on the spoke.
    pub(crate) async fn report(&self, app: &App) -> anyhow::Result<()> {
        let (name, hub) = (app.name(), self.fleet.hub.client());
        let work = hub.object(Kind::of::<ManifestWork>(), &app.cluster, &name);
        work.patch_status(&simulated::work_status(&name, 1, Some(simulated::Feedback::healthy())))
            .await?;
        self.write_report(app, true).await?;
        for health in [argo::PROGRESSING, argo::HEALTHY] {
            let status = json!({"health": {"status": health}, "sync": {"status": argo::SYNCED, "revision": REVISION}});
            hub.object(Kind::of::<Application>(), NAMESPACE, &name)
                .patch(&json!({"status": status}))
                .await?;
        }
        Ok(())
    }

    async fn write_report(&self, app: &App, is_healthy: bool) -> anyhow::Result<()> {
        let clusters = Arc::clone(self.reports.lock().entry(app.set.clone()).or_default());
        let mut clusters = clusters.lock().await;
        clusters.insert(app.cluster.clone(), is_healthy);
        let entry = |(cluster, is_healthy): (&String, &bool)| {
            let (health, sync) = if *is_healthy {
                (argo::HEALTHY, argo::SYNCED)
            } else {
                (argo::UNKNOWN, argo::UNKNOWN)
            };
            json!({"cluster": cluster, "healthStatus": health, "syncStatus": sync})
        };
        let report = json!({
            "apiVersion": "apps.open-cluster-management.io/v1alpha1",
            "kind": "MulticlusterApplicationSetReport",
            "metadata": {"namespace": NAMESPACE, "name": app.set},
            "statuses": {"clusterConditions": clusters.iter().map(entry).collect::<Value>()},
        });
        self.fleet.hub.client().apply(&report).await?;
        Ok(())
    }
}

fn work(app: &App, copy: &Value) -> Value {
    let rules = feedback::RULES.map(
        |(name, path)| json!({"type": "JSONPaths", "jsonPaths": [{"name": name, "path": path}]}),
    );
    let id = json!({"group": "argoproj.io", "resource": "applications", "namespace": NAMESPACE, "name": app.name()});
    let spec = json!({
        "workload": {"manifests": [objects::namespace(NAMESPACE), objects::project(), copy]},
        "manifestConfigs": [{"resourceIdentifier": id, "feedbackRules": rules, "updateStrategy": {"type": "ServerSideApply"}}],
    });
    json!({"apiVersion": WORK_API, "kind": "ManifestWork", "metadata": {"namespace": app.cluster, "name": app.name()}, "spec": spec})
}
