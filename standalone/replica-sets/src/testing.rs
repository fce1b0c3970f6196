//! Sets and works for the tests of this crate. An object is written as `Kind/name`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_schema::{
    meta::Meta,
    replica_set::ManifestWorkReplicaSet,
    rollout::Mark,
    work::{ManifestWork, wire::WORK_FINALIZER},
};

use crate::{
    delivery::Delivery,
    template::{Named, Template},
};

/// By way of JSON, from which alone manifests are decoded.
pub(crate) fn parse<T: DeserializeOwned>(yaml: &str) -> T {
    serde_json::from_str(&serde_saphyr::from_str::<Value>(yaml).unwrap().to_string()).unwrap()
}

/// The set `shop/web`. `rest` has the other fields of its template.
pub(crate) fn set_of(objects: &[&str], rest: &str) -> ManifestWorkReplicaSet {
    let manifest = |object: &&str| {
        let (kind, name) = object.split_once('/').unwrap();
        let (version, namespace) = match kind {
            "Deployment" => ("apps/v1", "shop"),
            "Namespace" => ("v1", ""),
            "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", ""),
            _ => ("v1", "shop"),
        };
        json!({"apiVersion": version, "kind": kind, "metadata": {"namespace": namespace, "name": name}})
    };
    let mut template: Value = parse(rest);
    template["workload"] = json!({"manifests": objects.iter().map(manifest).collect::<Vec<_>>()});
    let set = json!({
        "metadata": {"namespace": "shop", "name": "web", "generation": 1},
        "spec": {"manifestWorkTemplate": template, "placementRefs": [{"name": "all"}]},
    });
    serde_json::from_str(&set.to_string()).unwrap()
}

pub(crate) fn template(objects: &[&str], rest: &str) -> Template {
    Template::of(&set_of(objects, rest), usize::MAX).unwrap()
}

/// That set's work on `east`, with change 1, as it is stored before any agent has seen it.
pub(crate) fn delivered(objects: &[&str], rest: &str) -> ManifestWork {
    let (set, mut mark) = (set_of(objects, rest), Mark::default());
    mark.change = 1;
    let delivery = Delivery { set: &set, cluster: "east", placement: "all", live: None };
    let mut work = delivery.carrying(&template(objects, rest), Some(&mark));
    work.metadata.generation = Some(1);
    work
}

/// Replaces a work, and counts its generation. Returns whether it has changed.
pub(crate) fn store(work: &mut ManifestWork, mut next: ManifestWork) -> bool {
    next.metadata.generation = Some(work.generation() + i64::from(next.spec != work.spec));
    std::mem::replace(work, next) != *work
}

/// Reports that every manifest of a work is applied and available.
pub(crate) fn answer(work: &mut ManifestWork) {
    let fine = conditions("Applied=True Available=True", work.generation());
    let object = |manifest: &towline_schema::json::RawJson| {
        let named = Named::of(manifest);
        let mut meta = json!(named.id());
        (meta["ordinal"], meta["version"], meta["kind"]) =
            (json!(0), json!("v1"), json!(named.kind));
        json!({"resourceMeta": meta, "conditions": fine})
    };
    let objects: Vec<_> = work.spec.workload.manifests.iter().map(object).collect();
    let status = json!({"conditions": fine, "resourceStatus": {"manifests": objects}});
    work.status = serde_json::from_value(status).unwrap();
    work.metadata.finalizers = Some(vec![WORK_FINALIZER.into()]);
}

/// Reads `Type=Status`, which `@generation` or `/Reason` may follow.
pub(crate) fn conditions(text: &str, generation: i64) -> Vec<Condition> {
    let condition = |word: &str| {
        let (word, reason) = word.split_once('/').unwrap_or((word, ""));
        let (word, seen) = word
            .split_once('@')
            .map_or((word, generation), |(word, seen)| (word, seen.parse().unwrap()));
        let (type_, status) = word.split_once('=').unwrap();
        let fields = json!({
            "type": type_, "status": status, "reason": reason, "message": "",
            "observedGeneration": seen, "lastTransitionTime": "1970-01-01T00:00:00Z",
        });
        serde_json::from_value(fields).unwrap()
    };
    text.split_whitespace().map(condition).collect()
}
