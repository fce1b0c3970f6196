//! A binding's role cannot be changed in place, so `kubectl auth reconcile` recreates the binding.

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use serde_json::{Value, json};
use towline_runtime::{Api, Endpoint, Error};
use towline_schema::meta::ObjectKey;

use super::Tracked;
use crate::manifest::{RBAC, changes_role, group};

const OWN_BINDING: &str = "; the binding is not recreated, because it names the agent or one of \
    its groups, and the agent might lose the right to create it; give the new binding another name";

impl Tracked {
    /// Succeeds if the cure for a refused write is to recreate the object, which is so for a
    /// binding whose role changes. Otherwise it hands the refusal back.
    pub async fn check_rebinding(&self, manifest: &Value, mut refusal: Error) -> Result<(), Error> {
        if refusal.code() != Some(422) || group(manifest) != RBAC {
            return Err(refusal);
        }
        let live = self.read().await?.map(|live| live.to_value());
        let Some(live) = live.filter(|live| changes_role(manifest, live)) else {
            return Err(refusal);
        };
        if !has_subject(&live, &self.own_user().await?) {
            return Ok(());
        }
        if let Error::Refused { message, .. } = &mut refusal {
            message.push_str(OWN_BINDING);
        }
        Err(refusal)
    }

    async fn own_user(&self) -> Result<UserInfo, Error> {
        let endpoint = Endpoint {
            group: "authentication.k8s.io".into(),
            version: "v1".into(),
            resource: "selfsubjectreviews".into(),
        };
        let reviews = Api::<SelfSubjectReview>::at(&self.kind.client, endpoint);
        let review = reviews.create(&ObjectKey::cluster_scoped("self"), &json!({})).await?;
        Ok(review.status.and_then(|status| status.user_info).unwrap_or_default())
    }
}

fn has_subject(binding: &Value, UserInfo { username, groups, .. }: &UserInfo) -> bool {
    let user = username.as_deref().unwrap_or_default();
    binding["subjects"].as_array().into_iter().flatten().any(|subject| {
        let namespace = subject["namespace"].as_str().or(binding["metadata"]["namespace"].as_str());
        match (subject["kind"].as_str(), subject["name"].as_str(), namespace) {
            (Some("User"), Some(name), _) => user == name,
            (Some("Group"), Some(name), _) => groups.iter().flatten().any(|group| group == name),
            (Some("ServiceAccount"), Some(name), Some(namespace)) => {
                user == format!("system:serviceaccount:{namespace}:{name}")
            }
            _ => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_account_is_named_directly_or_by_a_group_or_by_the_namespace_of_its_binding() {
        let user = "system:serviceaccount:ops:agent";
        let info = json!({"username": user, "groups": ["system:serviceaccounts:ops"]});
        let info = serde_json::from_value(info).unwrap();
        let cases = [
            (json!({"kind": "ServiceAccount", "name": "agent"}), true),
            (json!({"kind": "ServiceAccount", "name": "agent", "namespace": "shop"}), false),
            (json!({"kind": "User", "name": user}), true),
            (json!({"kind": "User", "name": "agent"}), false),
            (json!({"kind": "Group", "name": "system:serviceaccounts:ops"}), true),
            (json!({"kind": "Group", "name": "system:serviceaccounts:shop"}), false),
        ];
        for (subject, expected) in cases {
            let binding = json!({"metadata": {"namespace": "ops"}, "subjects": [subject]});
            assert_eq!(has_subject(&binding, &info), expected, "{subject}");
        }
    }
}
