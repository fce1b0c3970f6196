//! The agent's half: following the ClusterClaims of its cluster.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, core::PartialObjectMeta};
use serde_json::json;
use tokio::{sync::watch, time::sleep};
use towline_runtime::{Api, Cache, Client, Outage, Scope};
use towline_schema::{
    cluster::{ClusterClaim, claim::SPOKE_ONLY_LABEL},
    meta::{Meta, ObjectKey},
    text::some_of,
};

use super::{Claims, MAX_CUSTOM, MAX_VALUE_CHARS, limit};

/// The least time between two reports.
const PAUSE: Duration = Duration::from_secs(1);

type Definition = PartialObjectMeta<CustomResourceDefinition>;

/// Keeps `report` at the value for the Lease, or at `None` while the cluster has no such kind.
pub(crate) async fn report_claims(
    spoke: &Client,
    report: &watch::Sender<Option<String>>,
) -> Infallible {
    let key = ObjectKey::cluster_scoped(ClusterClaim::crd_name());
    let api = Api::<CustomResourceDefinition>::new(spoke).decoded_as::<Definition>();
    let definitions = Cache::start(api, Scope::object(&key));
    let (publish, mut is_defined) = watch::channel(false);
    definitions.subscribe(move |_, new| {
        publish.send_replace(new.is_some_and(|it| !it.is_deleting()));
    });
    loop {
        drop(is_defined.wait_for(|is_defined| *is_defined).await);
        tokio::select! {
            never = follow(spoke, definitions.api(), &key, report) => return never,
            _ = is_defined.wait_for(|is_defined| !is_defined) => {}
        }
        report.send_replace(None);
    }
}

async fn follow(
    spoke: &Client,
    definitions: &Api<Definition>,
    key: &ObjectKey,
    report: &watch::Sender<Option<String>>,
) -> Infallible {
    let shared = Scope::all().labels(format!("!{SPOKE_ONLY_LABEL}"));
    let cache = Cache::<ClusterClaim>::start(Api::new(spoke), shared);
    let (change, mut changes) = watch::channel(());
    cache.subscribe(move |_, _| change.send_replace(()));
    cache.synced().await;
    let mut outage = Outage::default();
    loop {
        changes.mark_unchanged();
        let mut claims: Claims =
            cache.all().iter().map(|it| (it.name().into(), it.value().into())).collect();
        // Claims that vanish with their CRD were not withdrawn, and must not empty a placement.
        match definitions.get(key).await {
            Ok(definition) if definition.as_ref().is_none_or(Meta::is_deleting) => {}
            Ok(_) => {
                let left_out = limit(&mut claims);
                if !left_out.is_empty() {
                    tracing::warn!(
                        "not reporting the ClusterClaims {}: a cluster may have {MAX_CUSTOM} \
                         besides the reserved ones, each with a text of 1 to {MAX_VALUE_CHARS} \
                         characters in spec.value; mend them, or label some {SPOKE_ONLY_LABEL}",
                        some_of(&left_out, 5)
                    );
                }
                report.send_replace(Some(json!(claims).to_string()));
            }
            Err(error) => {
                outage.endure(&error).await;
                continue;
            }
        }
        sleep(PAUSE).await;
        drop(changes.changed().await);
    }
}
