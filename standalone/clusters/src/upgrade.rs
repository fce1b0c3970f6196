//! Giving agents another image, from the hub.
//!
//! A command puts an order into a cluster's hub namespace with [`upgrade`]. The cluster's
//! [`Upgrader`] tries the image in its own Deployment, and tells the [`Progress`] in the order's
//! status. The order is a work that delivers nothing, so deleting it changes nothing.
//!
//! The trial is recorded on the Deployment, where the old pod and the new one both see it:
//!
//! 1. The old pod claims the order on the hub. Then it sets the image, and a `minReadySeconds` so
//!    long that Kubernetes keeps both pods.
//! 2. The new pod, still a standby, records that it has reached the hub.
//! 3. The old pod gives up the lease, and goes on watching.
//! 4. Once the new pod has led for the soak, it restores `minReadySeconds`, and the old pod goes.
//!
//! If the new pod fails, is lost or is late, the old one restores the image. That needs only the spoke.

mod agent;
mod deployment;
mod order;
mod plan;
mod send;
mod successor;

pub use agent::Upgrader;
pub use order::{Image, Progress, State};
pub use send::{Request, kept_image, progress_by_cluster, upgrade};

/// Whether a request has certainly had no effect, and would be refused again.
fn is_refusal(error: &towline_runtime::Error) -> bool {
    error.is_lasting() && !may_have_landed(error.code())
}

/// A write may have happened if no answer came, or only a server's error.
fn may_have_landed(code: Option<u16>) -> bool {
    code.is_none_or(|code| code >= 500)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clients_error_shows_that_a_write_did_not_land() {
        let cases = [
            (Some(403), false),
            (Some(422), false),
            (Some(500), true),
            (Some(504), true),
            (None, true),
        ];
        for (code, expected) in cases {
            assert_eq!(may_have_landed(code), expected, "{code:?}");
        }
    }
}
