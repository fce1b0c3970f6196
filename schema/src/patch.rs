//! Merge patches that hold only while their object is as it was read.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde_json::{Value, json};

/// An object as it was read: its metadata, or its whole JSON tree.
pub trait Versioned {
    /// Its UID and its resource version.
    fn version(&self) -> (Option<&str>, Option<&str>);
}

impl Versioned for ObjectMeta {
    fn version(&self) -> (Option<&str>, Option<&str>) {
        (self.uid.as_deref(), self.resource_version.as_deref())
    }
}

impl Versioned for Value {
    fn version(&self) -> (Option<&str>, Option<&str>) {
        (self["metadata"]["uid"].as_str(), self["metadata"]["resourceVersion"].as_str())
    }
}

/// Makes the API server refuse `patch`, which is a JSON object, if `read` has changed since.
/// A patch that replaces a list needs this, or it would undo what others have added.
pub fn guarded(read: &impl Versioned, mut patch: Value) -> Value {
    let (uid, version) = read.version();
    patch["metadata"]["uid"] = json!(uid);
    patch["metadata"]["resourceVersion"] = json!(version);
    patch
}

/// A guarded patch that makes sure of a finalizer.
pub fn with_finalizer(read: &ObjectMeta, finalizer: &str) -> Value {
    let present = read.finalizers.iter().flatten().map(String::as_str);
    let all: Vec<_> = present.filter(|name| *name != finalizer).chain([finalizer]).collect();
    guarded(read, json!({"metadata": {"finalizers": all}}))
}

/// A guarded patch that removes the finalizers for which `is_done` holds.
pub fn without_finalizers(read: &ObjectMeta, is_done: impl Fn(&str) -> bool) -> Value {
    let others: Vec<_> = read.finalizers.iter().flatten().filter(|name| !is_done(name)).collect();
    guarded(read, json!({"metadata": {"finalizers": others}}))
}

/// The `managedFields` with which an update makes the API server forget who owns an object's fields.
/// Until somebody applies the object, the server then stores no owners, and does not work them out
/// at each write. A creation cannot ask for that.
pub fn no_managers() -> Vec<ManagedFieldsEntry> {
    vec![ManagedFieldsEntry::default()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_the_version_that_it_was_made_from() {
        let live =
            json!({"metadata": {"uid": "1", "resourceVersion": "7", "finalizers": ["a", "b"]}});
        let expected =
            json!({"metadata": {"uid": "1", "resourceVersion": "7", "finalizers": ["b"]}});
        let metadata = serde_json::from_value(live["metadata"].clone()).unwrap();
        assert_eq!(without_finalizers(&metadata, |name| name == "a"), expected);
        assert_eq!(guarded(&live, json!({"metadata": {"finalizers": ["b"]}})), expected);
    }
}
