//! Autonomous mode: letting a cluster's agent write mirrors, and asking it to.
//!
//! The request is an errand, as an agent can read little else on the hub. Once that is gone, the
//! agent deletes its mirrors. It needs its right for that, so the right stays.

use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::core::ObjectMeta;
use serde_json::json;
use towline_runtime::{Api, Cache, Client, Error, Preconditions, Scope};
use towline_schema::{
    cluster::{AGENT_ACCOUNT, ManagedCluster},
    meta::{Meta, ObjectKey},
    mirror::{ERRAND, ROLE},
    work::{ManifestWork, wire::ERRAND_LABEL},
};

use super::access::create_if_missing;
use crate::membership::{keep_for_mirrors, mirror_rules};

pub(super) struct Mirroring {
    client: Client,
    pub(super) requests: Cache<ManifestWork>,
}

impl Mirroring {
    pub(super) fn start(client: &Client) -> Self {
        let scope = Scope::all().labels(format!("{ERRAND_LABEL}={ERRAND}"));
        Self { client: client.clone(), requests: Cache::start(Api::new(client), scope) }
    }

    /// Returns the Application that is in the way, if the cluster's hub namespace has one. Keeping
    /// the namespace for mirrors would end its delivery.
    pub(super) async fn turn_on(
        &self,
        cluster: &ManagedCluster,
    ) -> Result<Option<ObjectKey>, Error> {
        let (client, name) = (&self.client, cluster.name());
        let request = ObjectKey::new(name, ERRAND);
        let is_asked = self.requests.get(&request).is_some();
        if !cluster.may_mirror() {
            if let Some(other) = keep_for_mirrors(client, name).await? {
                return Ok(Some(other));
            }
        } else if is_asked {
            return Ok(None);
        }
        let role = ObjectKey::new(name, ROLE);
        let binding = json!({
            "roleRef": {"kind": "Role", "name": ROLE},
            "subjects": [
                {"kind": "ServiceAccount", "namespace": name, "name": AGENT_ACCOUNT},
                // That of an agent which OCM has registered.
                {"kind": "Group", "name": format!("system:open-cluster-management:{name}")},
            ],
        });
        create_if_missing::<Role>(client, &role, async { Ok(json!({"rules": mirror_rules()})) })
            .await?;
        create_if_missing::<RoleBinding>(client, &role, async { Ok(binding) }).await?;
        if !is_asked {
            let errand = ManifestWork::errand(ObjectMeta {
                name: Some(ERRAND.into()),
                labels: Some([(ERRAND_LABEL.into(), ERRAND.into())].into()),
                ..ObjectMeta::default()
            });
            self.requests.create(&request, &errand).await?;
        }
        Ok(None)
    }

    pub(super) async fn turn_off(&self, request: &ObjectKey) -> Result<(), Error> {
        let Some(work) = self.requests.get(request) else { return Ok(()) };
        let preconditions = Preconditions { uid: work.uid_str(), resource_version: None };
        self.requests.api().delete(request, preconditions).await
    }
}
