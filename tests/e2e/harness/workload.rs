//! Workloads, and the images that tell the stand-in kubelet what becomes of their Pods.

use serde_json::{Value, json};

use super::{Cluster, Object, POD, eventually};

/// Its Pods become Ready, or succeed if they are a Job's. So do those of any ordinary tag.
pub(crate) const IMAGE: &str = "registry.invalid/web:1";
/// Its Pods go into `CrashLoopBackOff`, or fail if they may not restart.
pub(crate) const CRASHING_IMAGE: &str = "registry.invalid/web:crash";
/// Its Pods go into `ImagePullBackOff`.
pub(crate) const MISSING_IMAGE: &str = "registry.invalid/web:missing";
/// Its Pods stay Pending, until [`Cluster::start_pod`] or a rollout gives them another image.
pub(crate) const PENDING_IMAGE: &str = "registry.invalid/web:pending";

/// A Deployment with one replica.
pub(crate) fn deployment_manifest(namespace: &str, name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "main", "image": image}]},
            },
        },
    })
}

/// A Job that fails with its first Pod.
pub(crate) fn job_manifest(namespace: &str, name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"backoffLimit": 0, "template": {"spec": pod}},
    })
}

impl Cluster {
    /// Waits until a workload has a Pod of [`PENDING_IMAGE`], and lets that Pod run as `image`
    /// would. The workload itself is not written, so this is no drift.
    #[track_caller]
    pub(crate) fn start_pod(&self, workload: &Object, image: &str) {
        let live = workload.wait_until_present();
        let namespace = live["metadata"]["namespace"].as_str().unwrap();
        let selector = live["spec"]["selector"]["matchLabels"].as_object().unwrap();
        let pointer = "/spec/containers/0/image";
        let is_waiting = |pod: &Value| {
            selector.iter().all(|(label, value)| pod["metadata"]["labels"][label] == *value)
                && pod.pointer(pointer).is_some_and(|image| image == PENDING_IMAGE)
        };
        let pod = eventually(&format!("{} has a pending Pod", workload.name()), || {
            self.list(POD, namespace).into_iter().find(is_waiting)
        });
        self.object(POD, namespace, pod["metadata"]["name"].as_str().unwrap())
            .json_patch(json!([{"op": "replace", "path": pointer, "value": image}]));
    }
}
