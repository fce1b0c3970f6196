//! Syncs Argo CD's Applications from Git, on a cluster that has no Argo CD.
//!
//! `controller` watches, and gives an Application a `pass` whenever something about it changes.
//! A pass takes the steps below. No module imports one of a later row.
//!
//! | Module | Step |
//! |---|---|
//! | `spec` | Reads what people wrote, and refuses what is unsupported or not permitted |
//! | `cluster`, `health` | Follows the live objects and the other Applications, and judges health |
//! | `status` | Holds all that the last pass or process left, and all that the next will need |
//! | `render` | Turns the sources into manifests, once for each revision |
//! | `compare` | Sets those beside the live objects |
//! | `sync` | Decides whether to sync, and goes as far as it can without waiting |
//!
//! `check` takes the steps up to `render` with no cluster, for `towline check`. `inspect` answers
//! the hub's questions.
//!
//! No permit is held while an outside server is awaited, but Helm renders share one reading of the
//! cluster's APIs. Each such wait goes through `StatusWriter::waiting_for`.

mod check;
mod cluster;
mod compare;
mod controller;
mod fault;
mod health;
mod inspect;
mod json;
mod pass;
mod render;
mod resource;
mod spec;
mod status;
mod swept_cache;
mod sync;
#[cfg(test)]
mod testing;

pub use check::{CheckCache, Checked, Checker, Finding, Surroundings};
pub use controller::{Options, Syncer, run};
pub use health::HealthReport;
pub use inspect::Inspector;
pub use render::{Capabilities, RenderOptions};
pub use spec::{HealthScripts, admit};
