//! Decides when a rollout moves, fails or rolls back, and who gets which change. No I/O, no clock.
//!
//! A rollout's *members* are an ApplicationSet's Applications, or a ManifestWorkReplicaSet's
//! clusters. The set's controller makes a [`Policy`] from its strategy and its [`Annotations`],
//! describes each [`Member`], and calls [`plan`]. It stores the plan's record, and then carries out
//! the orders. [`Readiness`] is what it remembers of the members from one pass to the next.

mod annotations;
mod plan;
mod policy;
mod readiness;

pub use annotations::{Annotations, duration};
pub use plan::{Action, Inputs, Member, Observed, Order, Plan, Which, plan, stand_still};
pub use policy::{Amount, DEFAULT_DEADLINE, MAX_STEPS, Policy, Step};
pub use readiness::Readiness;
