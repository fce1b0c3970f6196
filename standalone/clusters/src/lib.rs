//! What Open Cluster Management does for a fleet, where that does not run.
//!
//! Clusters join and leave through [`membership`]. The hub gives each a Lease, the cluster's agent
//! renews it, and [`Heartbeats`] records on the ManagedCluster whether it still does, and what
//! the cluster claims.
//! [`run_placement`] chooses among the clusters, and [`run_gitops_clusters`] makes the chosen ones
//! known to ApplicationSet generators. It may have their agents install Argo CD, and
//! [`ArgoCdWatch`] tells an agent when to hand over to that. [`upgrade`] gives their agents another image.

mod argo_cd;
mod claims;
mod conditions;
mod gitops;
mod heartbeat;
pub mod membership;
mod placement;
mod registration;
mod sets;
mod taints;
pub mod upgrade;
mod works;

pub use argo_cd::ArgoCdWatch;
pub use gitops::run_gitops_clusters;
pub use heartbeat::{Heartbeats, send_heartbeats, send_heartbeats_as, send_heartbeats_with};
pub use placement::run_placement;
pub use registration::Judge;
