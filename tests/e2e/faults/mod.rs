//! A seeded campaign: random changes to a fleet that runs Deployments from Git, while its processes,
//! links and servers fail, and its works, records, copies and their namespaces are deleted.
//!
//! A seed fixes what is done and in which order, but not how the processes interleave.

mod campaign;
mod ledger;
mod proxy;

use self::campaign::Campaign;
use crate::harness::seeds;

/// Names other seeds to run, as in `10..200`.
const SEEDS: &str = "TOWLINE_FAULT_SEEDS";

#[test]
fn no_fault_loses_a_workload_or_a_request() {
    for seed in seeds(SEEDS, 0..2) {
        eprintln!("seed {seed}");
        let mut campaign = Campaign::start(seed);
        campaign.wreak_havoc();
        campaign.recover();
        campaign.check();
    }
}
