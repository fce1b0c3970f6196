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
mod work_store;

use std::process::ExitCode;

use clap::Parser;

// The controllers wait on API servers far more than they compute. They share one thread, with
// less memory and fewer wake-ups than a pool. What grows with a fleet's agents runs on `all_cores`.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    cli::Cli::parse().run().await.unwrap_or_else(|error| {
        commands::terminal::report(&error);
        ExitCode::FAILURE
    })
}
