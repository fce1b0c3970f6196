//! Syncs Argo CD's Applications from Git, on a cluster that has no Argo CD.
//!
//! A pass over one Application takes these steps:
//!
//! | Module | Step |
//! |---|---|
//! | `resolved` | Reads the spec, its project and the settings |
//! | `render` | Turns the sources into manifests, once for each revision |
//! | `compare` | Sets those beside the live objects, which watches keep current |
//! | `declarations` | Tells the other Applications which objects this one wants |
//! | `hold` | Holds an automated prune of most of the objects |
//! | `policy` | Decides whether to sync |
//! | `sync` | Takes the sync as far as it goes without waiting |
//! | `handover` | Gives an object that is to go to an Application that wants it, or deletes it |
//! | `status` | Records all that the next pass, or the next process, needs |

mod cluster;
mod compare;
mod controller;
mod fault;
mod health;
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

pub use controller::{Options, run};
