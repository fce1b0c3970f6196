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

// An agent or a command waits on API servers far more than it computes, and one thread takes less
// memory and fewer wake-ups than a pool. The hub starts more for the work that grows with a fleet.
#[tokio::main(flavor = "local")]
async fn main() -> ExitCode {
    // That fails only if there is a default already.
    drop(towline_runtime::crypto_provider().install_default());
    cli::Cli::parse().run().await.unwrap_or_else(|error| {
        commands::terminal::report(&error);
        ExitCode::FAILURE
    })
}
