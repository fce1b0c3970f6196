//! The roles that bindings name.

use k8s_openapi::api::rbac::v1::{ClusterRole, Role, RoleRef};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use towline_runtime::{Api, Client};
use towline_schema::meta::ObjectKey;

use crate::error::Fault;

/// Fails if `object` is a binding to a role that does not exist. Such a binding grants nothing, so a
/// mistyped name must not put it in the place of one that works.
pub(crate) async fn check_role_of(object: &Value, spoke: &Client) -> Result<(), Fault> {
    let Ok(RoleRef { kind, name, .. }) = RoleRef::deserialize(&object["roleRef"]) else {
        return Ok(());
    };
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    let (roles, key): (Api<IgnoredAny>, _) = if kind == "Role" {
        (Api::<Role>::new(spoke).decoded_as(), ObjectKey::new(namespace, &name))
    } else {
        (Api::<ClusterRole>::new(spoke).decoded_as(), ObjectKey::cluster_scoped(&name))
    };
    match roles.get(&key).await {
        Ok(None) => Err(Fault::MissingRole { kind, name }),
        // An agent may be allowed to bind a role that it cannot read.
        Err(error) if !error.is_forbidden() => Err(error.into()),
        _ => Ok(()),
    }
}
