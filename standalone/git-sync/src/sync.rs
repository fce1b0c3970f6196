//! Deciding whether to sync, and changing the cluster.

pub(crate) mod attempt;
pub(crate) mod handover;
pub(crate) mod hold;
pub(crate) mod policy;
pub(crate) mod removal;
pub(crate) mod steps;
mod task;
