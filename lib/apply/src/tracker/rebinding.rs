//! A binding's role cannot be changed in place, so `kubectl auth reconcile` recreates the binding.

use serde_json::{Value, json};
use towline_runtime::{Api, Endpoint, Error};
use towline_schema::meta::ObjectKey;

use super::Tracked;
use crate::manifest::{RBAC, group};

const OWN_BINDING: &str = "; the binding is not recreated, because it names the agent, which might \
    lose the right to create it; give the new binding another name";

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

    async fn own_user(&self) -> Result<String, Error> {
        let endpoint = Endpoint {
            group: "authentication.k8s.io".into(),
            version: "v1".into(),
            resource: "selfsubjectreviews".into(),
        };
        let reviews = Api::<Value>::at(&self.kind.client, endpoint);
        let review = reviews.create(&ObjectKey::cluster_scoped("self"), &json!({})).await?;
        Ok(review["status"]["userInfo"]["username"].as_str().unwrap_or_default().to_owned())
    }
}

fn changes_role(wanted: &Value, live: &Value) -> bool {
    ["kind", "name"].iter().any(|field| wanted["roleRef"][field] != live["roleRef"][field])
}

fn has_subject(binding: &Value, user: &str) -> bool {
    binding["subjects"].as_array().into_iter().flatten().any(|subject| {
        let namespace = subject["namespace"].as_str().or(binding["metadata"]["namespace"].as_str());
        match (subject["kind"].as_str(), subject["name"].as_str(), namespace) {
            (Some("User"), Some(name), _) => user == name,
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
    fn an_account_is_named_directly_or_by_the_namespace_of_its_binding() {
        let user = "system:serviceaccount:ops:agent";
        let cases = [
            (json!({"kind": "ServiceAccount", "name": "agent"}), true),
            (json!({"kind": "ServiceAccount", "name": "agent", "namespace": "shop"}), false),
            (json!({"kind": "User", "name": user}), true),
            (json!({"kind": "User", "name": "agent"}), false),
        ];
        for (subject, expected) in cases {
            let binding = json!({"metadata": {"namespace": "ops"}, "subjects": [subject]});
            assert_eq!(has_subject(&binding, user), expected, "{subject}");
        }
    }
}
