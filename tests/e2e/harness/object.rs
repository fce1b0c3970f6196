//! One object on one cluster.

#![expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]

use std::fmt;

use kube::api::PropagationPolicy;
use serde_json::{Value, json};
use towline_sandbox::Error;

use super::wait::{RUNTIME, condition, eventually, must};
use super::work_store::Target;

/// The address of an object, which need not exist. Every method asks the API server.
#[derive(Debug, Clone)]
pub(crate) struct Object(pub(super) Target);

impl Object {
    pub(crate) fn name(&self) -> &str {
        self.0.name()
    }

    #[track_caller]
    pub(crate) fn get(&self) -> Option<Value> {
        must(self.0.get())
    }

    /// The object, which must exist.
    #[track_caller]
    pub(crate) fn read(&self) -> Value {
        let Some(object) = self.get() else { panic!("{} does not exist", self.0) };
        object
    }

    /// The value at a JSON Pointer, or null. The object must exist.
    #[track_caller]
    pub(crate) fn at(&self, pointer: &str) -> Value {
        self.read().pointer(pointer).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub(crate) fn uid(&self) -> String {
        self.at("/metadata/uid").as_str().unwrap().to_owned()
    }

    /// A JSON merge patch.
    #[track_caller]
    pub(crate) fn patch(&self, patch: Value) -> Value {
        must(self.0.patch(&patch))
    }

    /// The same, for a patch that may be refused.
    pub(crate) fn try_patch(&self, patch: Value) -> Result<Value, Error> {
        RUNTIME.block_on(self.0.patch(&patch))
    }

    /// A JSON merge patch, `{"status": ...}`, to the subresource. Applications have none.
    #[track_caller]
    pub(crate) fn patch_status(&self, patch: Value) -> Value {
        must(self.0.patch_status(&patch))
    }

    #[track_caller]
    pub(crate) fn json_patch(&self, operations: Value) -> Value {
        must(self.0.json_patch(&operations))
    }

    /// The same, for a patch that may be refused.
    pub(crate) fn try_json_patch(&self, operations: Value) -> Result<Value, Error> {
        RUNTIME.block_on(self.0.json_patch(&operations))
    }

    /// Asks for its deletion, and does not wait.
    #[track_caller]
    pub(crate) fn delete(&self) {
        self.delete_with(PropagationPolicy::Background);
    }

    /// The same, with a policy for its dependents. [`Self::delete`] means `Background`.
    #[track_caller]
    pub(crate) fn delete_with(&self, policy: PropagationPolicy) {
        must(self.0.delete_with(policy));
    }

    /// Waits until it exists and `check` holds, and returns it.
    #[track_caller]
    pub(crate) fn wait(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{}: {what}", self.0), || match self.get() {
            Some(object) if check(&object) => Ok(object),
            other => Err(Seen(other)),
        })
    }

    /// Waits for a value at a JSON Pointer. Null stands for an absent one too.
    #[track_caller]
    pub(crate) fn wait_for(&self, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        self.wait(&format!("{pointer} is {expected}"), |object| {
            *object.pointer(pointer).unwrap_or(&Value::Null) == expected
        })
    }

    /// Waits for a condition that is not about an older generation, and returns the condition.
    #[track_caller]
    pub(crate) fn wait_for_condition(&self, kind: &str, status: &str) -> Value {
        let object = self.wait(&format!("{kind} is {status}"), |object| {
            condition(object, kind).is_some_and(|found| {
                let observed = found.get("observedGeneration");
                found["status"] == status
                    && observed.is_none_or(|seen| *seen == object["metadata"]["generation"])
            })
        });
        condition(&object, kind).unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn wait_until_present(&self) -> Value {
        self.wait("it exists", |_| true)
    }

    #[track_caller]
    pub(crate) fn wait_until_gone(&self) {
        eventually(&format!("{} is gone", self.0), || match self.get() {
            None => Ok(()),
            still => Err(Seen(still)),
        });
    }

    /// Deletes it at once, whatever its finalizers.
    #[track_caller]
    pub(crate) fn purge(&self) {
        self.delete();
        must(async {
            match self.0.patch(&json!({"metadata": {"finalizers": null}})).await {
                Err(Error::Refused { code: 404, .. }) => Ok(()),
                outcome => outcome.map(drop),
            }
        });
    }
}

/// An object in a failure message.
struct Seen(Option<Value>);

impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(mut object) = self.0.clone() else { return f.write_str("no such object") };
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        write!(f, "\n{}", serde_saphyr::to_string(&object).map_err(|_| fmt::Error)?)
    }
}
