//! End-to-end tests: the real binary against real API servers, which all tests here share.

// Helpers fail their test by panicking.
#![allow(clippy::unwrap_used)]

mod accidents;
mod agent;
mod application_sets;
mod check;
mod clusters;
mod crds;
#[cfg(target_os = "linux")] // It looks for leftover processes in /proc.
mod demo;
mod faults;
mod git_sync;
mod harness;
mod hub;
mod layout;
mod packaging;
mod questions;
mod rollouts;
mod sandbox;
mod status;
mod work_store;
