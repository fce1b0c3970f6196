//! The gauge of held deletions, whichever controller holds them.

use std::sync::LazyLock;

use prometheus_client::metrics::{family::Family, gauge::Gauge};
use towline_runtime::metrics;
use towline_schema::pull::HoldReason;

/// Follows one work's change, given its undecided hold before and after.
pub fn count_hold(old: Option<HoldReason>, new: Option<HoldReason>) {
    static HELD: LazyLock<Family<[(&str, &str); 1], Gauge>> = LazyLock::new(|| {
        metrics::register("held_deletions", "Deletions that wait for a person", Family::default())
    });
    for (reason, change) in [(old, -1), (new, 1)] {
        if let Some(reason) = reason {
            HELD.get_or_create(&[("reason", reason.as_str())]).inc_by(change);
        }
    }
}
