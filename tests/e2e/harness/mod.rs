//! What every end-to-end test needs. Tests are plain `#[test]` functions; a helper that fails
//! panics, and says what it was doing.
//!
//! | Start from | To test |
//! |---|---|
//! | [`Site`] | An agent, with works written by the test |
//! | [`Tenant`] | The shared, running hub |
//! | [`OwnHub`] | A hub whose flags, switch or life the test controls |

// A toolbox: which parts are in use changes with the tests.
#![allow(dead_code, unused_imports)]

mod cluster;
mod gateway;
mod hook;
mod kinds;
mod launch;
mod net;
mod object;
mod own_hub;
mod passes;
mod repo;
mod servers;
mod site;
mod tenant;
mod wait;
mod work_store;
mod workload;

use std::env;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use kube::api::PropagationPolicy;
pub(crate) use serde_json::{Value, json};
pub(crate) use towline_sandbox::{Kind, Port, Request, User};

pub(crate) use self::cluster::{Audit, Cluster};
pub(crate) use self::gateway::Gateway;
pub(crate) use self::hook::Hook;
pub(crate) use self::kinds::*;
pub(crate) use self::launch::{Daemon, Launch, Output, towline};
pub(crate) use self::net::{Link, http_get, http_post, silent_server};
pub(crate) use self::object::Object;
pub(crate) use self::own_hub::OwnHub;
pub(crate) use self::repo::{Repo, stdout};
pub(crate) use self::servers::{
    OwnCluster, SANDBOX, hub, programs, second_spoke, spoke, start_spoke, tool,
};
pub(crate) use self::site::Site;
pub(crate) use self::tenant::{RESOURCES_FINALIZER, SHARED_HUB_USER, Tenant};
pub(crate) use self::wait::{RUNTIME, condition, eventually, eventually_within};
pub(crate) use self::work_store::WorkStore;
pub(crate) use self::workload::{
    CRASHING_IMAGE, IMAGE, MISSING_IMAGE, PENDING_IMAGE, deployment_manifest, job_manifest,
};

/// A name that no other test uses, and that is no prefix of another.
pub(crate) fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    format!("{prefix}-{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// The seeds that `variable` names, as in `10..200`, or else the usual ones.
pub(crate) fn seeds(variable: &str, usual: Range<u64>) -> Range<u64> {
    let Ok(range) = env::var(variable) else { return usual };
    let (first, end) = range.split_once("..").expect("seeds are written like 10..200");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    assert!(!seeds.is_empty(), "{variable} names no seed");
    seeds
}
