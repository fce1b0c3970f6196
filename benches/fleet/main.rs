//! The benchmark: the same work on real API servers, for towline and what it is compared with.

mod contender;
mod fleet;
mod floor;
mod freeze;
mod gateway;
mod git_sync;
mod grpc_fleet;
mod large_sync;
mod layout;
mod objects;
mod questions;
mod race;
mod render;
mod rollout;
mod scale;
mod simulated;
mod table;
mod usage;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use towline_sandbox::Programs;

#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Args {
    #[command(subcommand)]
    benchmark: Option<Benchmark>,
    #[command(flatten)]
    race: race::Args,
    /// Install the CRDs in this directory, one to a file, in place of towline's
    #[arg(long, global = true, value_name = "DIR")]
    crds: Option<PathBuf>,
    /// Measure this program, and not the one built with the benchmark
    #[arg(long, global = true, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_towline"))]
    towline: PathBuf,
    /// Cargo passes it
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// One hub with very many Applications, and simulated agents
    Scale(scale::Args),
    /// The same over gRPC, where each simulated agent has a connection of its own
    GrpcFleet(grpc_fleet::Args),
    /// One agent that syncs many Applications from one repository
    GitSync(git_sync::Args),
    /// One Application of very many objects, beside `kubectl apply --server-side`
    LargeSync(large_sync::Args),
    /// One set that is rolled out over very many clusters and back, with simulated agents
    Rollout(rollout::Args),
    /// Trees and diffs, asked of one agent through the hub
    Questions(questions::Args),
    /// How soon one real agent with very many works stops when the switch goes off
    Freeze(freeze::Args),
    /// No measurement: writes the linker script that keeps the code of hubs and agents together
    Layout(layout::Args),
}

/// What every run needs.
#[derive(Clone)]
struct Setup {
    programs: Programs,
    crds: Option<PathBuf>,
    towline: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let programs = Programs::find_or_install(drop).await?;
    let setup = Setup { programs, crds: args.crds, towline: args.towline.canonicalize()? };
    usage::evict(&setup.towline)?;
    let results = match args.benchmark {
        Some(Benchmark::Scale(args)) => Box::pin(scale::run(&setup, &args)).await?,
        Some(Benchmark::GrpcFleet(args)) => Box::pin(grpc_fleet::run(&setup, &args)).await?,
        Some(Benchmark::GitSync(args)) => Box::pin(git_sync::run(&setup, &args)).await?,
        Some(Benchmark::LargeSync(args)) => Box::pin(large_sync::run(&setup, &args)).await?,
        Some(Benchmark::Rollout(args)) => Box::pin(rollout::run(&setup, &args)).await?,
        Some(Benchmark::Questions(args)) => Box::pin(questions::run(&setup, &args)).await?,
        Some(Benchmark::Freeze(args)) => Box::pin(freeze::run(&setup, &args)).await?,
        Some(Benchmark::Layout(args)) => Box::pin(layout::run(&setup, &args)).await?,
        None => Box::pin(race::run(&setup, &args.race)).await?,
    };
    println!("{}", serde_json::to_string_pretty(&results)?);
    Ok(())
}
