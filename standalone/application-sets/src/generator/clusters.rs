//! The `clusters` and `clusterDecisionResource` generators.

use std::collections::BTreeMap;

use kube::core::DynamicObject;
use serde::Deserialize;
use towline_runtime::Endpoint;
use towline_schema::{
    argo::IN_CLUSTER_SERVER,
    meta::Meta,
    placement::Selector,
    sync::{IN_CLUSTER_NAME, annotation::LAST_APPLIED},
};

use crate::{
    inputs::{Collection, Inputs, Stop, secret_field},
    options::Site,
    params::{self, Params, texts},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Registered {
    selector: Selector,
    /// It applies after `values`, so the caller sees to it.
    #[serde(rename = "flatList")]
    _flat_list: bool,
}

/// A row for each of the cluster Secrets that the selector matches. On a spoke, no selector also
/// means the cluster itself, unless a Secret stands for that.
pub(super) fn registered(
    settings: &Registered,
    inputs: &Inputs,
    site: Site,
    doubt: &mut Option<String>,
) -> Result<Vec<Params>, Stop> {
    settings.selector.check()?;
    let includes_own = site == Site::Spoke && settings.selector == Selector::default();
    if inputs.objects(Collection::ClusterSecrets)?.is_empty() && !includes_own {
        let way_out = "restore them, or delete those Applications by hand";
        *doubt = Some(format!("this namespace has no cluster Secrets at all; {way_out}"));
    }
    let secrets = secrets(inputs, &settings.selector)?;
    let rows = secrets.iter().map(|(name, secret)| {
        let strings = |map: &Option<BTreeMap<String, String>>| {
            // On a Secret, that annotation holds the data too.
            params::map(texts(map.iter().flatten().filter(|(key, _)| *key != LAST_APPLIED)))
        };
        let metadata = Params::from([
            ("labels".into(), strings(&secret.metadata.labels)),
            ("annotations".into(), strings(&secret.metadata.annotations)),
        ]);
        let mut row =
            cluster(name, &secret_field(secret, "server"), &secret_field(secret, "project"));
        row.insert("metadata".into(), params::map(metadata));
        row
    });
    let is_registered =
        secrets.values().any(|secret| secret_field(secret, "server") == IN_CLUSTER_SERVER);
    let own =
        (includes_own && !is_registered).then(|| cluster(IN_CLUSTER_NAME, IN_CLUSTER_SERVER, ""));
    Ok(rows.chain(own).collect())
}

fn cluster(name: &str, server: &str, project: &str) -> Params {
    let normalized = &*params::normalize(name);
    texts([
        ("name", name),
        ("nameNormalized", normalized),
        ("server", server),
        ("project", project),
    ])
}

/// By cluster name. Of two Secrets for one cluster, the same one wins each time.
fn secrets<'a>(
    inputs: &'a Inputs,
    selector: &Selector,
) -> Result<BTreeMap<String, &'a DynamicObject>, Stop> {
    let mut secrets: Vec<_> = inputs.objects(Collection::ClusterSecrets)?.iter().collect();
    secrets.retain(|secret| selector.matches(|key| secret.label(key)));
    secrets.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    Ok(secrets.into_iter().map(|secret| (secret_field(secret, "name"), &**secret)).collect())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Decided {
    config_map_ref: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    label_selector: Selector,
    /// Decisions are watched.
    #[serde(default, rename = "requeueAfterSeconds")]
    _requeue_after_seconds: i64,
}

/// What a ConfigMap says about where decisions are, and how they read.
struct Layout<'a> {
    endpoint: Endpoint,
    list_key: &'a str,
    match_key: &'a str,
}

/// A row for each cluster that the selected decisions list.
pub(super) fn decided(
    settings: &Decided,
    inputs: &Inputs,
    doubt: &mut Option<String>,
) -> Result<Vec<Params>, Stop> {
    let Decided { config_map_ref, name, label_selector, .. } = settings;
    label_selector.check()?;
    if name.is_empty() == (*label_selector == Selector::default()) {
        return Err("give either a name or a labelSelector".to_owned().into());
    }
    let Layout { endpoint, list_key, match_key } = layout(config_map_ref, inputs)?;
    let mut deciders: Vec<_> = (inputs.objects(Collection::Deciders(endpoint.clone()))?.iter())
        .filter(|decider| name.is_empty() || decider.name() == name)
        .filter(|decider| label_selector.matches(|key| decider.label(key)))
        .collect();
    deciders.sort_unstable_by(|a, b| a.name().cmp(b.name()));
    if deciders.is_empty() {
        let which = if name.is_empty() { "matches the labelSelector" } else { "has that name" };
        let way_out = "create the Placement, or correct the generator";
        return Err(format!("none of the {endpoint} in this namespace {which}; {way_out}").into());
    }

    let secrets = secrets(inputs, &Selector::default())?;
    // While a cluster moves from one page to another, both list it.
    let mut rows = BTreeMap::new();
    for decider in deciders {
        let about = format!("{} {}", endpoint.resource, decider.name());
        let decisions = decider.data["status"][list_key].as_array();
        if decisions.is_none() {
            // As after a restore, which drops every status.
            *doubt = Some(format!("{about} has no status.{list_key} yet"));
        }
        for decision in decisions.into_iter().flatten() {
            let (Some(fields), Some(cluster)) =
                (decision.as_object(), decision[match_key].as_str())
            else {
                let way_out = format!("correct matchKey in ConfigMap {config_map_ref}");
                return Err(format!("an entry of {about} has no {match_key}; {way_out}").into());
            };
            // What its blank Secret would say, so that nothing changes if that comes or goes.
            let blank = || format!("https://{cluster}-control-plane");
            let server =
                secrets.get(cluster).map_or_else(blank, |secret| secret_field(secret, "server"));
            let mut row = texts([("name", cluster), ("server", &server)]);
            row.extend(params::from_object(fields));
            rows.insert(cluster, row);
        }
    }
    Ok(rows.into_values().collect())
}

fn layout<'a>(name: &str, inputs: &'a Inputs) -> Result<Layout<'a>, Stop> {
    if inputs.objects(Collection::ConfigMap(name.to_owned()))?.is_empty() {
        return Err(Stop::from(format!(
            "there is no ConfigMap {name:?} in this namespace; correct configMapRef, or create a \
             GitOpsCluster, which provides acm-placement"
        )));
    }
    let entry = |key| inputs.config_value(name, key);
    let (group, version) = entry("apiVersion")?
        .split_once('/')
        .ok_or_else(|| format!("the apiVersion in ConfigMap {name} must read GROUP/VERSION"))?;
    let resource = entry("kind")?.to_owned();
    Ok(Layout {
        endpoint: Endpoint { group: group.into(), version: version.into(), resource },
        list_key: entry("statusListKey").unwrap_or("clusters"),
        match_key: entry("matchKey")?,
    })
}
