//! A seeded campaign: random changes to a fleet that runs Deployments from Git, while its processes,
//! links and servers fail, and its works, records, copies and their namespaces are deleted.
//!
//! A seed fixes what is done and in which order, but not how the processes interleave.

mod campaign;
mod ledger;
mod proxy;

use self::campaign::Campaign;
use crate::harness::{OwnHub, seeds};

/// Names other seeds to run, as in `10..200`.
const SEEDS: &str = "TOWLINE_FAULT_SEEDS";

#[test]
fn no_fault_loses_a_workload_or_a_request() {
    run(OwnHub::take);
}

/// Here the database fails too, and works are moved between the stores.
#[test]
fn nor_does_any_with_works_in_postgres() {
    run(OwnHub::with_postgres);
}

fn run(hub: fn() -> OwnHub) {
    let _turn = campaign::TURN.lock();
    for seed in seeds(SEEDS, 0..2) {
        eprintln!("seed {seed}");
        let mut campaign = Campaign::start(hub(), seed);
        campaign.wreak_havoc();
        campaign.recover();
        campaign.check();
    }
}
