//! Wraps the hub's labelled Applications in ManifestWorks, and never deletes one by mistake.
//!
//! [`run`] is the controller. Each pass covers one Application and every work that names it: it
//! reads the caches, makes a pure plan, confirms by live reads whatever cannot be taken back, and
//! writes. [`admin`] holds what people decide: thawing, releasing and approving.
//! `routes` finds the Applications that agent mode delivers without a label.
//! `orders` stops the agents at once when the switch goes off, ahead of those passes, and `signal`
//! has them all wait for their orders.
//! `credentials` has passes of its own, which send repository Secrets after the Applications.
//!
//! Every work is kept disarmed, so that deleting it deletes nothing. The hub arms a work only for a
//! deletion that has passed the brake or been approved. See [`towline_schema::pull::arm`].

pub mod admin;
mod claims;
mod controller;
mod credentials;
mod draft;
mod execute;
mod fleet;
mod notice;
mod observed;
mod orders;
mod plan;
mod preview;
mod project;
mod render;
mod requests;
mod routes;
mod signal;
mod termination;
mod triggers;

pub use controller::run;
pub use credentials::Admit;
pub use fleet::Caches;
pub use preview::{AgentModePreview, Change, Preview, preview_work};
use towline_brake as brake;
pub use towline_brake::BrakeLimits;

/// How the controller works.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How many Applications are handled at once.
    pub workers: usize,
    /// The most bytes that the manifests of one work may have.
    pub manifest_limit: usize,
    /// The limits on deletions.
    pub brake: BrakeLimits,
    /// With this, repository Secrets follow the Applications that it admits to their clusters.
    pub credentials: Option<Admit>,
}

impl Default for Options {
    fn default() -> Self {
        // The size is the default of OCM's webhook.
        Self {
            workers: 16,
            manifest_limit: 512_000,
            brake: BrakeLimits::default(),
            credentials: None,
        }
    }
}
