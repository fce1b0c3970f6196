//! The kinds of request that concern one object.

use http::Method;
use towline_schema::json::RawJson;

use crate::store::Write;

pub(super) struct Verb {
    /// As an error names it.
    pub(super) name: &'static str,
    pub(super) method: Method,
    pub(super) content_type: &'static str,
}

impl Verb {
    pub(super) const GET: Self = Self::new("get", Method::GET, "application/json");
    pub(super) const CREATE: Self = Self::new("create", Method::POST, "application/json");
    pub(super) const REPLACE: Self = Self::new("update", Method::PUT, "application/json");
    pub(super) const DELETE: Self = Self::new("delete", Method::DELETE, "application/json");
    pub(super) const APPLY: Self =
        Self::new("apply", Method::PATCH, "application/apply-patch+yaml");
    const MERGE_PATCH: Self = Self::patch("application/merge-patch+json");
    const JSON_PATCH: Self = Self::patch("application/json-patch+json");

    const fn new(name: &'static str, method: Method, content_type: &'static str) -> Self {
        Self { name, method, content_type }
    }

    const fn patch(content_type: &'static str) -> Self {
        Self::new("patch", Method::PATCH, content_type)
    }
}

/// A write that a store can take in place of the API server, as each of them is told of it.
pub(crate) struct Edit {
    pub(super) verb: Verb,
    pub(super) suffix: &'static str,
    pub(super) stored: fn(RawJson) -> Write,
}

impl Edit {
    pub(crate) const CREATE: Self = Self::new(Verb::CREATE, "", Write::Create);
    pub(crate) const REPLACE: Self = Self::new(Verb::REPLACE, "", Write::Replace);
    pub(crate) const MERGE_PATCH: Self = Self::new(Verb::MERGE_PATCH, "", Write::Merge);
    pub(crate) const MERGE_PATCH_STATUS: Self =
        Self::new(Verb::MERGE_PATCH, "/status", Write::MergeStatus);
    pub(crate) const JSON_PATCH: Self = Self::new(Verb::JSON_PATCH, "", Write::Patch);

    const fn new(verb: Verb, suffix: &'static str, stored: fn(RawJson) -> Write) -> Self {
        Self { verb, suffix, stored }
    }
}
