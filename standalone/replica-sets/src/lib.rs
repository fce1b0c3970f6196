//! Serves OCM's ManifestWorkReplicaSets: one work for each placed cluster, rolled out in steps.
//!
//! [`run`] is the controller. Each pass covers one set and every work that is labelled as its.
//! [`survey`] reads the same for a command, and [`admin`] holds what people decide.
//!
//! | Module | Job |
//! |---|---|
//! | `template`, `rules` | Check a template, and add what tells whether its workloads are Ready |
//! | `store` | Holds the templates that a rollback may return to |
//! | `layout` | Turns placements and their strategies into steps |
//! | `report`, `members` | Tell `towline_rollout` how each cluster is doing |
//! | `delivery`, `pruning` | Draft a placed cluster's work, and delete what a template has dropped |
//! | `removal` | Decides whether a work that is no longer wanted is deleted, held or released |
//! | `status` | Sums it all up, as OCM does |
//! | `pass`, `controller` | Do all that for one set, whenever there is news |

pub mod admin;
mod controller;
mod delivery;
mod layout;
mod members;
mod pass;
mod pruning;
mod refusal;
mod removal;
mod report;
mod rules;
mod status;
mod store;
mod survey;
mod template;
#[cfg(test)]
mod testing;

pub use controller::{Hub, run};
pub use members::Row;
pub use survey::survey;
