//! JSONPath, jq and CEL over Kubernetes objects, within limits.
//!
//! Expressions come from whoever may write a ManifestWork, so every evaluation pays for its work
//! as it goes and stops at a [`Limit`]. Nothing here reads a file, the environment or the network,
//! and no error quotes the object, which may be a Secret. Async code runs them through [`evaluate`].

mod cel;
mod error;
mod isolate;
mod jq;
mod jsonpath;
mod limits;
mod node;
mod regex;
mod select;
#[cfg(test)]
mod testing;

pub use cel::{CelMessage, CelPass, CelRule};
pub use error::Error;
pub use isolate::evaluate;
pub use json_patch::jsonptr::{Pointer, PointerBuf};
pub use jsonpath::JsonPath;
pub use limits::Limit;
pub use regex::with_ascii_classes;
pub use select::{FieldSelector, Syntax, ocm::remove_as_ocm, remove};
