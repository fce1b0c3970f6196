//! A seeded campaign: random changes to a fleet that runs Deployments from Git, while its processes,
//! links and servers fail, and its works, records, copies and their namespaces are deleted.
//!
//! A seed fixes what is done and in which order, but not how the processes interleave.

mod campaign;
mod ledger;
mod proxy;

use std::{env, ops::Range};

use self::campaign::Campaign;

/// Names other seeds to run, as in `10..200`.
const SEEDS: &str = "TOWLINE_FAULT_SEEDS";

fn seeds() -> Range<u64> {
    let Ok(range) = env::var(SEEDS) else { return 0..2 };
    let (first, end) = range.split_once("..").expect("seeds are written like 10..200");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_fault_loses_a_workload_or_a_request() {
    assert!(!seeds().is_empty(), "{SEEDS} names no seed");
    for seed in seeds() {
        eprintln!("seed {seed}");
        let mut campaign = Campaign::start(seed);
        campaign.wreak_havoc();
        campaign.recover();
        campaign.check();
    }
}
