//! The parts of applying that do not depend on where a manifest came from: finding a kind,
//! following single objects, telling drift from what a server or Argo CD normalises, keeping
//! ignored fields, and handling Secrets.

pub mod compare;
mod discovery;
pub mod ignore;
mod live;
pub mod secret;
mod tracker;

pub use discovery::{Discovery, ServedKind};
pub use live::{LiveObject, Manager};
pub use tracker::{Tracked, Tracker};
