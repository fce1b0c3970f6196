//! The agent on a spoke: it applies the hub's ManifestWorks, keeps their objects as the hub wants
//! them, and reports back. On the wire it is Open Cluster Management's work agent.
//!
//! `controller` turns each event into a pass over one work: `apply` if the work is wanted, and
//! `remove` if it is deleted or missing. Both reach the servers through `hub` and `spoke`. What to
//! write (`strategy`) and what to report (`status`) are pure. Imports point only that way.
//! `diagnose` adds to a copy's report what is wrong with its Pods, and `newcomer` tells which works
//! may take a shorter way.
//!
//! `credentials` stands apart, and serves the works that carry a sealed Secret.
//!
//! "Record" is short for a work's AppliedManifestWork.

mod apply;
mod claims;
mod controller;
mod credentials;
mod diagnose;
mod error;
mod go;
mod hub;
mod key;
mod manifest;
mod metadata;
mod metrics;
mod newcomer;
mod options;
mod remove;
mod spoke;
mod status;
mod strategy;

pub use controller::WorkAgent;
pub use credentials::Unsealer;
pub use options::Options;
