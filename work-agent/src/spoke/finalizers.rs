//! The resources finalizer of an Application's copy, which ties the workload to that copy.
//!
//! Applying the manifest usually puts it right. These patches cover the cases in which it does not:
//! the copy is frozen, the cluster rejects the manifest, or someone else added the finalizer.

use serde_json::Value;
use towline_schema::{argo::cascades, json::RawJson};

use crate::metadata;

/// So that deleting the copy deletes nothing else: removes a resources finalizer that the manifest
/// does not have.
pub(crate) fn disarm(live: &Value, manifest: &RawJson) -> Option<Value> {
    // Most copies have none, and then the manifest need not be decoded.
    of(live).find(|finalizer| cascades(finalizer))?;
    let manifest: Value = manifest.parse().ok()?;
    let stays =
        |finalizer: &&str| !cascades(finalizer) || of(&manifest).any(|own| own == *finalizer);
    replace(live, of(live).filter(stays).collect())
}

/// For a deletion: gives the copy exactly the manifest's resources finalizer, or none.
pub(crate) fn arm(live: &Value, manifest: &RawJson) -> Option<Value> {
    let manifest: Value = manifest.parse().ok()?;
    let others = of(live).filter(|finalizer| !cascades(finalizer));
    replace(live, others.chain(of(&manifest).filter(|finalizer| cascades(finalizer))).collect())
}

pub(crate) fn of(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn replace(live: &Value, finalizers: Vec<&str>) -> Option<Value> {
    let differ = of(live).ne(finalizers.iter().copied());
    differ.then(|| metadata::patch(live, "finalizers", &finalizers.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::argo::RESOURCES_FINALIZER as CASCADE;

    use super::*;

    #[test]
    fn only_the_resources_finalizer_is_touched() {
        // The copy's finalizers, the manifest's, and the copy's after disarming and after arming.
        let cases = [
            (json!(null), json!(null), None, None),
            (json!(["a", CASCADE]), json!(null), Some(json!(["a"])), Some(json!(["a"]))),
            (json!([CASCADE]), json!([CASCADE]), None, None),
            (json!(["a"]), json!(["b", CASCADE]), None, Some(json!(["a", CASCADE]))),
        ];
        for (live, shipped, disarmed, armed) in cases {
            let [live, manifest] =
                [live, shipped].map(|list| json!({"metadata": {"finalizers": list}}));
            let after =
                |patch: Option<Value>| patch.map(|patch| patch["metadata"]["finalizers"].clone());
            assert_eq!(after(disarm(&live, &(&manifest).into())), disarmed, "{live} {manifest}");
            assert_eq!(after(arm(&live, &(&manifest).into())), armed, "{live} {manifest}");
        }
    }
}
