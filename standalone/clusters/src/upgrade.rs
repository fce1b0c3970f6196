//! Giving agents another image, from the hub.
//!
//! A command puts an order into a cluster's hub namespace with [`upgrade`]. The cluster's
//! [`Upgrader`] tries the image in its own Deployment, and tells the [`Progress`] in the order's
//! status. The order is a work that delivers nothing, so deleting it changes nothing.
//!
//! The trial is recorded on the Deployment, where the old pod and the new one both see it:
//!
//! 1. The old pod sets the image, and a `minReadySeconds` so long that Kubernetes keeps both pods.
//! 2. The new pod, still a standby, records that it has reached the hub.
//! 3. The old pod gives up the lease, and goes on watching.
//! 4. Once the new pod has led for the soak, it restores `minReadySeconds`, and the old pod goes.
//!
//! If the new pod fails or is late, the old one restores the image. That needs only the spoke.

mod agent;
mod deployment;
mod order;
mod plan;
mod send;

pub use agent::Upgrader;
pub use order::{Image, Progress, State};
pub use send::{Request, kept_image, progress_by_cluster, upgrade};
