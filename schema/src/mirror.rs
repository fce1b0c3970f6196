//! Mirrors: the hub's read-only pictures of Applications that a spoke owns.
//!
//! A mirror is an Application in the hub namespace of its cluster. The Application on the spoke is
//! its *original*. Nothing flows from a mirror to its original.

mod report;

use kube::core::ObjectMeta;
pub use report::Report;
use sha2::{Digest, Sha256};

use crate::{
    argo::Application,
    meta::{Meta, ObjectKey},
    text,
};

/// `true` on a mirror. With `false`, an Application on a spoke is not mirrored.
pub const LABEL: &str = "towline.dev/mirror";
/// On a mirror: its original, as `namespace/name`.
pub const ORIGINAL: &str = "towline.dev/mirror-of";
/// On a mirror: the [`Report`] of its original.
pub const REPORT: &str = "towline.dev/mirror-report";
/// On a ManagedCluster whose agent may write Applications in its hub namespace. Nothing in that
/// namespace is delivered, with or without the mark of a mirror.
pub const CLUSTER_LABEL: &str = "towline.dev/mirrors";
/// The role and binding, in a cluster's hub namespace, that let its agent write mirrors.
pub const ROLE: &str = "towline-mirrors";
/// The admission policy that lets an agent write nothing else.
pub const POLICY: &str = "towline-mirrors";
/// The name of the errand, and of its work, by which the hub asks an agent to mirror.
pub const ERRAND: &str = "towline-mirroring";
/// The destination of every mirror. No cluster has this address, so no Argo CD can sync a mirror
/// or delete a workload for it.
pub const NOWHERE: &str = "https://mirror.invalid";
/// The ConfigMap, in an agent's namespace, that tells a later agent that there are mirrors.
pub const TRACE_CONFIG_MAP: &str = "towline-mirroring";

/// Whether a hub Application has either mark of a mirror, and so must never be acted on.
pub fn is_mirror(app: &impl Meta) -> bool {
    app.label(LABEL) == Some("true") || app.annotation(ORIGINAL).is_some()
}

/// Whether an Application on a spoke is a mirror, as it can be where the spoke is a hub too. The
/// label does not tell there: its owner may have set it to `true` to undo a `false`.
pub fn is_written_by_an_agent(app: &ObjectMeta) -> bool {
    app.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(ORIGINAL))
}

/// The name of an original's mirror: `NAME.NAMESPACE`, shortened if that is too long.
pub fn name(original: &ObjectKey) -> String {
    const MAX_NAME: usize = 253;
    let ObjectKey { namespace, name } = original;
    let whole = format!("{name}.{namespace}");
    if whole.len() <= MAX_NAME {
        return whole;
    }
    let stem = text::prefix(name, 170).trim_end_matches('.');
    format!("{stem}-{:.16}.{namespace}", hex::encode(Sha256::digest(name)))
}

/// What a mirror stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mirror {
    /// The cluster that owns the original. It is the mirror's namespace, which no agent can choose.
    pub cluster: String,
    /// The original's namespace and name on that cluster.
    pub original: ObjectKey,
}

impl Mirror {
    /// Reads a hub Application as a mirror. Its name must fit its original, so that a right to one
    /// mirror cannot be turned toward another original by an edit.
    pub fn of(app: &Application) -> Option<Self> {
        let (namespace, original) = app.annotation(ORIGINAL)?.split_once('/')?;
        let original = ObjectKey::new(namespace, original);
        let fits = !namespace.contains('.') && name(&original) == app.name();
        fits.then(|| Self { cluster: app.key().namespace, original })
    }
}

/// Why nothing can be requested of this Application, if it is a mirror.
pub fn refusal(app: &Application) -> Option<String> {
    let ObjectKey { namespace: cluster, name } = app.key();
    is_mirror(app).then(|| {
        format!(
            "{cluster}/{name} is a read-only mirror of an Application that cluster {cluster} owns; \
             only that cluster can change it"
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pull::{self, wire};

    fn app(name: &str, labels: &Value, annotations: &Value) -> Application {
        let owner =
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "s"});
        let mut metadata = json!({
            "namespace": "east", "name": name, "labels": labels, "annotations": annotations,
            "ownerReferences": [owner],
        });
        metadata["ownerReferences"][0]["uid"] = "1".into();
        metadata["labels"][wire::label::PULL] = "true".into();
        metadata["annotations"][wire::annotation::CLUSTER] = "west".into();
        serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap()
    }

    #[test]
    fn either_mark_keeps_an_application_from_delivery_and_from_sets() {
        let cases = [
            (json!({}), json!({}), false),
            (json!({LABEL: "false"}), json!({}), false),
            (json!({LABEL: "true"}), json!({}), true),
            (json!({}), json!({ORIGINAL: ""}), true),
        ];
        for (labels, annotations, is_marked) in cases {
            let app = app("web.argocd", &labels, &annotations);
            assert_eq!(refusal(&app).is_some(), is_marked);
            assert_eq!(pull::target(&app).is_none(), is_marked);
            assert_eq!(app.application_set().is_none(), is_marked);
        }
    }

    #[test]
    fn a_mirror_stands_only_for_the_original_that_its_name_fits() {
        let read = |original| Mirror::of(&app("a.b.c", &json!({}), &json!({ORIGINAL: original})));
        let expected = Mirror { cluster: "east".into(), original: ObjectKey::new("c", "a.b") };
        assert_eq!(read("c/a.b"), Some(expected));
        for other in ["b.c/a", "c/other", "a.b.c", ""] {
            assert_eq!(read(other), None, "{other}");
        }
    }

    #[test]
    fn long_names_stay_valid_and_apart() {
        let long = |end| name(&ObjectKey::new("n".repeat(63), "a.".repeat(126) + end));
        assert!(long("x").len() <= 253 && !long("x").contains(".-"));
        assert_ne!(long("x"), long("y"));
    }
}
