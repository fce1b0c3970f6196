//! What the commands do when a name stands for a ManifestWorkReplicaSet.

pub(super) mod holds;
pub(super) mod status;
pub(super) mod wait;

use anyhow::ensure;
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    meta::{Meta, ObjectKey},
    replica_set::{ManifestWorkReplicaSet, SHORT_NAME},
};

use super::{
    common::{Common, is_app_or_set},
    suggest::{nearest, not_found},
};

/// The replica set that a name stands for. A name without the kind stands for one only if no
/// Application or ApplicationSet has it.
pub(super) async fn find(
    common: &Common,
    client: &Client,
    name: &str,
) -> anyhow::Result<Option<ManifestWorkReplicaSet>> {
    let api = Api::<ManifestWorkReplicaSet>::new(client);
    let set = match without_kind(name) {
        // `mwrs/web` may also be `NAMESPACE/NAME`, and scripts may be older than the kind.
        Some(_) if is_taken(common, client, name).await => return Ok(None),
        Some(name) => {
            let key = common.key(client, name)?;
            let Some(set) = api.get(&key).await? else {
                let others = api.list(&Scope::namespace(&key.namespace)).await.unwrap_or_default();
                let hint = nearest(&key.name, others.iter().map(Meta::name));
                return Err(not_found("no ManifestWorkReplicaSet", &key, hint));
            };
            set
        }
        // The hub may lack the kind, and the user the right to it.
        None => match api.get(&common.key(client, name)?).await {
            Ok(Some(set)) if !is_taken(common, client, name).await => set,
            _ => return Ok(None),
        },
    };
    let ObjectKey { namespace, name } = set.key();
    ensure!(
        !set.is_served_by_ocm(),
        "OCM's controller serves ManifestWorkReplicaSet {namespace}/{name}, which towline can \
         neither follow nor steer; use `kubectl describe {SHORT_NAME} {name} -n {namespace}`"
    );
    Ok(Some(set))
}

/// What follows the kind, if a name begins with that of a replica set.
fn without_kind(name: &str) -> Option<&str> {
    let (kind, rest) = name.split_once('/')?;
    [SHORT_NAME, "manifestworkreplicaset"]
        .iter()
        .any(|it| kind.eq_ignore_ascii_case(it))
        .then_some(rest)
}

async fn is_taken(common: &Common, client: &Client, name: &str) -> bool {
    let Ok(key) = common.key(client, name) else { return false };
    is_app_or_set(client, &key).await
}
