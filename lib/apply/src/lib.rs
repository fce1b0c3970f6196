//! The parts of applying that do not depend on where a manifest came from: finding a kind,
//! following single objects, ending in the same object as `kubectl apply`, telling drift from what
//! a server or Argo CD normalises, keeping ignored fields, and handling Secrets.

pub mod compare;
mod conflicts;
mod discovery;
mod emptied;
pub mod ignore;
mod live;
pub mod manifest;
pub mod ownership;
mod repeats;
pub mod secret;
mod tracker;

pub use discovery::{Discovery, ServedKind};
pub use live::{LiveObject, Manager};
pub use tracker::{Applier, Loan, Tracked, Tracker, find_absent};
