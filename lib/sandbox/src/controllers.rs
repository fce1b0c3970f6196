//! What makes an API server a cluster: Kubernetes' own controllers, and a stand-in kubelet.

use std::path::Path;

use serde_json::json;

use crate::kubelet::Kubelet;
use crate::{Client, Error, Process, Sandbox};

/// The controller manager's name in the audit log.
pub(crate) const USER: &str = "system:kube-controller-manager";

/// Those that delete objects, release finalizers, or write status by which health is judged.
/// The others need nodes or a cloud, or would only add load.
const CONTROLLERS: [&str; 12] = [
    "garbage-collector-controller",
    "namespace-controller",
    "clusterrole-aggregation-controller",
    "deployment-controller",
    "replicaset-controller",
    "statefulset-controller",
    "daemonset-controller",
    "job-controller",
    "cronjob-controller",
    "ttl-after-finished-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
];

const FLAGS: [&str; 4] = [
    "--leader-elect=false",
    // With this, it listens on no port at all.
    "--secure-port=0",
    // Emptying a namespace takes requests for every kind, and the default is 20 a second.
    "--kube-api-qps=1000",
    "--kube-api-burst=1000",
];

/// One cluster's controller manager and kubelet. Dropping it stops both.
pub(crate) struct Controllers {
    _manager: Process,
    _kubelet: Kubelet,
}

impl Controllers {
    /// Starts them, and waits until the garbage collector works.
    pub(crate) async fn start(
        sandbox: &Sandbox,
        cluster: &str,
        kubeconfig: &Path,
        client: Client,
    ) -> Result<Self, Error> {
        let mut command = sandbox.controller_manager_command();
        command.current_dir(sandbox.dir()).args(FLAGS).arg("--kubeconfig").arg(kubeconfig);
        command.arg(format!("--controllers={}", CONTROLLERS.join(",")));
        let mut manager =
            sandbox.spawn(&format!("kube-controller-manager-{cluster}"), &mut command)?;

        // The collector deletes nothing until it has listed every kind, so the end of an object
        // whose owner does not exist shows that it is ready.
        let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"});
        let metadata =
            json!({"namespace": "kube-system", "name": "garbage", "ownerReferences": [owner]});
        let garbage = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        let garbage = client.apply(&garbage).await?;
        manager.ready(|| async { matches!(garbage.get().await, Ok(None)) }).await?;

        Ok(Self { _manager: manager, _kubelet: Kubelet::start(&client).await? })
    }
}
