//! Telling whether an Application's status is about a given spec.

use std::fmt;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::{argo, json::is_zero};

/// A fingerprint of an Application's `status.sync.comparedTo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ComparedTo {
    /// Of the sources and the destination's namespace.
    workload: u64,
    /// Of `ignoreDifferences`, if there are any.
    ignored: Option<u64>,
}

impl ComparedTo {
    /// Whether the status was observed for this spec. Empty fields do not count.
    pub fn is_about(self, spec: &Value) -> bool {
        // Argo CD tidies a spec before it compares, and towline's agent takes it as it is.
        let tidied = || {
            let mut spec = spec.clone();
            argo::normalise(&mut spec);
            workload(&spec)
        };
        // Older versions of Argo CD do not record the rules, and adding some cannot end a Synced.
        (self.workload == workload(spec) || self.workload == tidied())
            && self.ignored.is_none_or(|ignored| Some(ignored) == ignore_rules(spec))
    }

    /// Argo CD writes an empty `comparedTo` before its first comparison, which tells nothing.
    pub(super) fn from_status(compared_to: &Value) -> Option<Self> {
        without_empty(&argo::sources(compared_to).into())?;
        Some(Self { workload: workload(compared_to), ignored: ignore_rules(compared_to) })
    }

    pub(crate) fn read<'de, D: Deserializer<'de>>(status: D) -> Result<Option<Self>, D::Error> {
        Ok(Self::from_status(&Value::deserialize(status)?))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.').map(|part| u64::from_str_radix(part, 16).ok());
        Some(Self { workload: parts.next()??, ignored: parts.next().flatten() })
    }
}

impl fmt::Display for ComparedTo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.workload)?;
        self.ignored.map_or(Ok(()), |ignored| write!(f, ".{ignored:016x}"))
    }
}

/// A fingerprint of an Application's whole spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpecFingerprint(u64);

impl SpecFingerprint {
    /// Unset fields do not count. Empty ones do, since `automated: {}` means something.
    pub fn of(spec: &Value) -> Self {
        let mut spec = spec.clone();
        argo::drop_unset(&mut spec);
        Self(digest(spec).unwrap_or_default())
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }
}

impl fmt::Display for SpecFingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A copy always names its own cluster, which Argo CD may spell as a server, a name or both.
fn workload(spec: &Value) -> u64 {
    let compared = json!([argo::sources(spec), spec["destination"]["namespace"]]);
    fingerprint(&compared).unwrap_or_default()
}

fn ignore_rules(spec: &Value) -> Option<u64> {
    fingerprint(&spec["ignoreDifferences"])
}

fn fingerprint(value: &Value) -> Option<u64> {
    digest(without_empty(value)?)
}

fn digest(mut value: Value) -> Option<u64> {
    value.sort_all_objects();
    Sha256::digest(value.to_string()).first_chunk().copied().map(u64::from_be_bytes)
}

/// Drops what Argo CD may drop or add when it writes an Application.
fn without_empty(value: &Value) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| {
                // Helm's values are carried as they are, and there `false` and `0` mean something.
                let kept = match name.as_str() {
                    "valuesObject" => Some(as_patched(value)).filter(|values| !is_zero(values))?,
                    _ => without_empty(value)?,
                };
                Some((name.clone(), kept))
            };
            let kept: Map<_, _> = fields.iter().filter_map(field).collect();
            (!kept.is_empty()).then_some(kept.into())
        }
        Value::Array(items) => {
            let kept: Vec<_> = items.iter().map(without_empty).collect();
            kept.iter().any(Option::is_some).then(|| kept.into())
        }
        Value::Null | Value::Bool(false) => None,
        _ if value == "" || value == 0 => None,
        _ => Some(value.clone()),
    }
}

/// Argo CD writes its status by a merge patch, of which the API server drops nulls at any depth.
fn as_patched(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            present.map(|(name, field)| (name.clone(), as_patched(field))).collect()
        }
        Value::Array(items) => items.iter().map(as_patched).collect(),
        _ => value.clone(),
    }
}
