//! Making sure that an agent has lost a right, as API servers learn of a deleted binding a moment late.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Resource;
use serde_json::json;
use tokio::time::{Instant, sleep};
use towline_runtime::{Api, Client};

use super::{
    ClusterName, Error,
    leave::{PATIENCE, POLL},
};

/// Waits until a cluster's agent may not `verb` the kind `K` in its hub namespace. Returns false
/// if it goes on having that right, which some other binding must then give it.
pub(super) async fn loses_right<K: Resource<DynamicType = ()>>(
    hub: &Client,
    cluster: &ClusterName,
    verb: &str,
) -> Result<bool, Error> {
    let question = json!({"spec": {
        "user": cluster.user(),
        "groups": [
            "system:authenticated",
            "system:serviceaccounts",
            format!("system:serviceaccounts:{cluster}"),
        ],
        "resourceAttributes": {
            "verb": verb,
            "group": K::group(&()),
            "resource": K::plural(&()),
            "namespace": cluster.as_str(),
        },
    }});
    let (reviews, deadline) = (Api::<SubjectAccessReview>::new(hub), Instant::now() + PATIENCE);
    while Instant::now() < deadline {
        let review = reviews.create(&cluster.key(), &question).await?;
        if review.status.is_some_and(|status| !status.allowed) {
            return Ok(true);
        }
        sleep(POLL).await;
    }
    Ok(false)
}
