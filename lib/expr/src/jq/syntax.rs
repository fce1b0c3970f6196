//! A parsed filter, and the ways to read it.

use jaq_core::ops::{Cmp, Math};
use serde_json::Value;

use super::operations::{Binary, Unary};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// As in OCM's agent, which hands gojq integers of a type that it does not know: the object's
    /// integers compare as null.
    Ocm,
    /// As in jq, but `.[]` finds nothing in null. A live object often has items that the manifest
    /// lacks, such as an injected container without `env`, and they must not fail a selector.
    Selector,
}

pub(super) type Boxed = Box<Filter>;

#[derive(Clone, Debug)]
pub(super) enum Filter {
    Identity,
    Empty,
    Literal(Value),
    Variable(String),
    /// `[f]`
    Collect(Boxed),
    /// `{k: v, …}`
    Object(Vec<(Filter, Filter)>),
    /// `f | g`
    Pipe(Boxed, Boxed),
    /// `f as $name | g`
    Bind(Boxed, String, Boxed),
    /// `f, g`
    Comma(Boxed, Boxed),
    /// `f // g`
    Alternative(Boxed, Boxed),
    /// `if f then g else h end`
    If(Boxed, Boxed, Boxed),
    /// `f?`
    Try(Boxed),
    /// `f[…]`, with or without a `?` that covers this last step.
    Access {
        of: Boxed,
        access: Access,
        optional: bool,
    },
    /// `recurse(f)`
    Recurse(Boxed),
    /// `first(f)`
    First(Boxed),
    /// `getpath(f)`
    GetPath(Boxed),
    Math(Boxed, Math, Boxed),
    Compare(Boxed, Cmp, Boxed),
    Unary(Unary),
    Binary(Binary, Boxed),
}

#[derive(Clone, Debug)]
pub(super) enum Access {
    Each,
    Index(Boxed),
    Slice(Boxed, Boxed),
}
