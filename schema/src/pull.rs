//! The pull model on the wire: which Applications it selects, and how their works read.

mod arming;
mod claim;
mod delivery;
mod freeze;
mod hold;
mod route;
mod signal;
pub mod wire;
mod work;

pub use arming::{arm, disarm, identify, set_copy_finalizers, withhold};
pub use claim::claim;
pub use delivery::{Progress, aim_at_own_cluster, is_spec_of, own_work, project_namespaces};
pub use freeze::{FreezeOrder, freeze};
pub use hold::{Hold, HoldReason};
pub use route::{Destination, Model, Route};
use sha1::{Digest, Sha1};
pub use signal::FreezeSignal;
pub use work::PullWork;

use crate::{
    argo::Application,
    json::RawJson,
    meta::{Meta, ObjectKey},
    work::ResourceIdentifier,
};

/// Where an Application is to be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target<'a> {
    /// The managed cluster, which is also the hub namespace of the work.
    pub cluster: &'a str,
    /// The namespace of the copy on that cluster.
    pub namespace: &'a str,
}

/// Whether an Application has the pull label, in one of the spellings that count as true. On a
/// mirror, the label means nothing.
pub fn is_labelled(app: &Application) -> bool {
    app.label(wire::label::PULL).is_some_and(is_true) && !crate::mirror::is_mirror(app)
}

/// Whether a value of the pull label counts as true. Upstream reads it with Go's `ParseBool`.
pub fn is_true(value: &str) -> bool {
    matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE")
}

/// How an Application is selected, if it is. The pull label comes first.
pub fn model(app: &Application) -> Option<Model> {
    if is_labelled(app) {
        return Some(Model::Basic);
    }
    Route::of(app).filter(|_| !crate::mirror::is_mirror(app)).map(|_| Model::Agent)
}

/// Where an Application is to be delivered, if it has the pull label and names a cluster, or if
/// agent mode has given it a [`Route`].
pub fn target(app: &Application) -> Option<Target<'_>> {
    let named = |key| app.annotation(key).filter(|value| !value.is_empty());
    let cluster = match model(app)? {
        Model::Basic => named(wire::annotation::CLUSTER)?,
        Model::Agent => Route::of(app)?.cluster,
    };
    let namespace = named(wire::annotation::TARGET_NAMESPACE).or(app.metadata.namespace.as_deref());
    Some(Target { cluster, namespace: namespace.unwrap_or("argocd") })
}

/// The name of a new work for an Application. An adopted work keeps the name that it has.
pub fn work_name(app: &Application) -> String {
    // An agent puts 65 characters before it, and the whole must still be a name.
    const MAX_STEM: usize = 253 - 65 - "-12345".len();
    let stem: String = app.name().chars().take(MAX_STEM).collect();
    let suffix: String = app.uid_str().chars().take(5).collect();
    format!("{}-{suffix}", stem.trim_end_matches('.'))
}

/// The value of the label that finds the works of one ApplicationSet.
pub fn set_hash(set: &ObjectKey) -> String {
    hex::encode(Sha1::digest(set.to_string()))
}

/// How a work names an object of the kind `K`.
pub fn identifier<K: k8s_openapi::Resource>(namespace: &str, name: &str) -> ResourceIdentifier {
    ResourceIdentifier {
        group: K::GROUP.into(),
        resource: K::URL_PATH_SEGMENT.into(),
        namespace: namespace.into(),
        name: name.into(),
    }
}

/// Whether a work's manifest is an Application.
pub fn is_application(manifest: &RawJson) -> bool {
    let kind = <Application as k8s_openapi::Resource>::KIND;
    manifest.parse::<kube::core::TypeMeta>().is_ok_and(|types| types.kind == kind)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{wire::*, *};

    fn application(metadata: &Value) -> Application {
        serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap()
    }

    #[test]
    fn selection_needs_a_true_label_and_a_cluster() {
        let cases = [
            ("true", "east", "", Some("team")),
            ("T", "east", "apps", Some("apps")),
            ("yes", "east", "", None),
            ("tRuE", "east", "", None),
            ("true", "", "apps", None),
        ];
        for (value, cluster, namespace, expected) in cases {
            let app = application(&json!({
                "namespace": "team",
                "labels": {label::PULL: value},
                "annotations": {annotation::CLUSTER: cluster, annotation::TARGET_NAMESPACE: namespace},
            }));
            assert_eq!(target(&app).map(|target| target.namespace), expected, "{value} {cluster}");
        }
    }

    #[test]
    fn a_work_name_fits_the_agents_limit() {
        let name = |name: &str| work_name(&application(&json!({"name": name, "uid": "0a1b2c3d"})));
        assert_eq!(name("web"), "web-0a1b2");
        assert_eq!(name(&"a".repeat(253)).len(), 188);
        assert!(name(&"a.".repeat(120)).ends_with("a-0a1b2"));
    }

    #[test]
    fn the_set_hash_is_upstreams() {
        let hash = set_hash(&ObjectKey::new("argocd", "appset-1"));
        assert_eq!(hash, "b208dbecfe0a5f65581d608faac0e95c9a302b34");
    }
}
