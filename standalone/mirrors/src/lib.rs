//! Shows the Applications that a spoke owns on its hub, as read-only mirrors.
//!
//! `original` reads an Application on the spoke, and keeps only what may leave the cluster.
//! `controller` writes that to the cluster's hub namespace, and undoes whatever others do to it
//! there. It writes no Application on the spoke. The hub gives each mirror its status.

mod controller;
mod original;

pub use controller::{Options, run};
