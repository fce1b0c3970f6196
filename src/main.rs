//! The `towline` binary: flags, wiring and terminal output.

mod agent;
mod cli;
mod commands;
mod flags;
mod git;
mod hub;
mod logging;
mod manifests;
mod rendering;
mod task;
mod work_store;

use std::process::ExitCode;

use clap::Parser;
use rustls::crypto::ring::{self, kx_group};

// An agent or a command waits on API servers far more than it computes, and one thread takes less
// memory and fewer wake-ups than a pool. The hub starts more for the work that grows with a fleet.
#[tokio::main(flavor = "local")]
async fn main() -> ExitCode {
    prefer_fast_key_exchange();
    cli::Cli::parse().run().await.unwrap_or_else(|error| {
        commands::terminal::report(&error);
        ExitCode::FAILURE
    })
}

/// Offers X25519 first, as Go's clients do. rustls would offer P-384, which costs both ends of each
/// new connection many times as much.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but kube uses it too")]
fn prefer_fast_key_exchange() {
    let mut provider = ring::default_provider();
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    // That fails only if there is a default already.
    drop(provider.install_default());
}
