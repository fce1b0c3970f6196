//! What an asker may do, which the hub's API server decides by its own roles.

use std::fmt;

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview},
};
use serde_json::json;
use towline_runtime::{Api, Client};
use towline_schema::{
    meta::{Meta, ObjectKey},
    question::Refusal,
};

/// A verb on some objects of the hub.
pub struct Right(ResourceAttributes);

impl Right {
    /// On all objects of the kind `K` in a namespace, or everywhere if that is empty.
    pub fn to<K: Meta<DynamicType = ()>>(verb: &str, namespace: &str) -> Self {
        Self(ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(K::group(&()).into()),
            resource: Some(K::plural(&()).into()),
            namespace: Some(namespace.into()),
            ..ResourceAttributes::default()
        })
    }

    /// Narrows it to one object, or one subresource, or both.
    pub fn of(self, name: Option<&str>, subresource: Option<&str>) -> Self {
        let (name, subresource) = (name.map(Into::into), subresource.map(Into::into));
        Self(ResourceAttributes { name, subresource, ..self.0 })
    }

    /// Nothing is remembered, so a role that is taken away ends at the next question.
    pub async fn is_held_by(&self, hub: &Client, user: &UserInfo) -> Result<bool, Refusal> {
        let review = json!({"spec": {
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "resourceAttributes": self.0,
        }});
        // A review stores nothing, so a standby may send one.
        let reviews = Api::<SubjectAccessReview>::new(&hub.unrestrained());
        let answer = reviews.create(&ObjectKey::cluster_scoped(""), &review).await;
        Ok(answer.map_err(Refusal::failed)?.status.is_some_and(|status| status.allowed))
    }
}

/// Reads like `patch manifestworks/status in namespace east`.
impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ResourceAttributes { verb, resource, subresource, namespace, .. } = &self.0;
        let [verb, resource, subresource, namespace] =
            [verb, resource, subresource, namespace].map(|it| it.as_deref().unwrap_or_default());
        let slash = if subresource.is_empty() { "" } else { "/" };
        let place = if namespace.is_empty() { "all namespaces" } else { "namespace " };
        write!(f, "{verb} {resource}{slash}{subresource} in {place}{namespace}")
    }
}
