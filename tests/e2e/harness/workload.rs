//! Workloads, and the images that tell the stand-in kubelet what becomes of their Pods.

use serde_json::{Value, json};

/// Its Pods become Ready, or succeed if they are a Job's. So do those of any ordinary tag.
pub(crate) const IMAGE: &str = "registry.invalid/web:1";
/// Its Pods go into `CrashLoopBackOff`, or fail if they may not restart.
pub(crate) const CRASHING_IMAGE: &str = "registry.invalid/web:crash";
/// Its Pods stay Pending, until a test gives the Pod or its template another image.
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
