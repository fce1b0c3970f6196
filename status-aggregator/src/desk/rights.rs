//! What a caller may ask, which the hub's API server decides by its own roles.

use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReview},
};
use serde_json::json;
use towline_runtime::{Api, Client};
use towline_schema::{
    meta::{Meta, ObjectKey},
    question::{Cause, Refusal},
};

/// Who asks.
#[derive(Clone, Debug)]
pub(crate) enum Caller {
    /// Someone on the machine of a hub that asks for no tokens. They may do anything.
    Local,
    /// A user of the hub's API server.
    User(UserInfo),
}

impl Caller {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Local => "this machine",
            Self::User(user) => user.username.as_deref().unwrap_or_default(),
        }
    }

    /// The refusal for a caller who may not do `what`.
    pub(super) fn may_not(&self, what: &str) -> Refusal {
        Cause::Forbidden.because(format!("{} may not {what}; a role can allow it", self.name()))
    }
}

/// A verb on some objects of the hub.
pub(crate) struct Right(ResourceAttributes);

impl Right {
    /// On all objects of the kind `K` in a namespace, or everywhere if that is empty.
    pub(crate) fn to<K: Meta<DynamicType = ()>>(verb: &str, namespace: &str) -> Self {
        Self(ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(K::group(&()).into()),
            resource: Some(K::plural(&()).into()),
            namespace: Some(namespace.into()),
            ..ResourceAttributes::default()
        })
    }

    /// Narrows it to one object, or one subresource, or both.
    pub(super) fn of(self, name: Option<&str>, subresource: Option<&str>) -> Self {
        let (name, subresource) = (name.map(Into::into), subresource.map(Into::into));
        Self(ResourceAttributes { name, subresource, ..self.0 })
    }
}

pub(crate) struct Rights(Api<SubjectAccessReview>);

impl Rights {
    pub(crate) fn new(client: &Client) -> Self {
        // A review stores nothing, so a standby may send one.
        Self(Api::new(&client.unrestrained()))
    }

    /// Nothing is remembered, so a role that is taken away ends at the next question.
    pub(crate) async fn allow(&self, caller: &Caller, right: Right) -> Result<bool, Refusal> {
        let Caller::User(user) = caller else { return Ok(true) };
        let review = json!({"spec": {
            "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra,
            "resourceAttributes": right.0,
        }});
        let answer = self.0.create(&ObjectKey::cluster_scoped(""), &review).await;
        Ok(answer.map_err(Refusal::failed)?.status.is_some_and(|status| status.allowed))
    }
}
