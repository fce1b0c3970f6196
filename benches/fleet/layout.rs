//! Writing the linker script that `build.rs` uses, from what hubs and agents run under Valgrind.

mod script;

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use self::script::{Functions, Group, stem};
use crate::{Setup, contender::Contender, git_sync, race, rollout};

/// With these, Valgrind logs the function of each piece of code as it first runs. Unlike a profile,
/// that survives a process that is killed.
const TRACE: &str = "--tool=none --fair-sched=yes --demangle=no --vex-guest-chase=no \
    --trace-flags=10000000 --trace-notbelow=999999999";

#[derive(clap::Args)]
#[group(id = "layout")]
pub(crate) struct Args {
    /// Where the script goes
    #[arg(long, value_name = "FILE", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/layout.ld"))]
    output: PathBuf,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    let functions = functions_of(&setup.towline)?;
    let [hub, agent] =
        trace(setup, async |it| race::rehearse(it, Contender::Towline).await).await?;
    let [grpc_hub, grpc_agent] =
        trace(setup, async |it| race::rehearse(it, Contender::TowlinePostgres).await).await?;
    let [_, syncing_agent] = trace(setup, git_sync::rehearse).await?;
    let [rolling_hub, _] = trace(setup, rollout::rehearse).await?;
    // What two kinds share lies apart, or the one would map all the other's code around it.
    let shared = |title, [one, other]: [&HashSet<_>; 2]| Group { title, run: one & other };
    let groups = [
        shared("Every hub and agent", [&hub, &agent]),
        shared("Every agent, and a hub with the gRPC port", [&agent, &grpc_hub]),
        Group { title: "Every agent", run: agent },
        shared("Every hub, and an agent on that port", [&hub, &grpc_agent]),
        Group { title: "Every hub", run: hub },
        shared("Both ends of that port", [&grpc_hub, &grpc_agent]),
        Group { title: "An agent on the gRPC port", run: grpc_agent },
        Group { title: "A hub with that port and PostgreSQL", run: grpc_hub },
        Group { title: "An agent that syncs from Git", run: syncing_agent },
        Group { title: "A hub that rolls out a set", run: rolling_hub },
    ];
    let script = script::write(functions, &groups);
    fs::write(&args.output, &script)
        .with_context(|| format!("cannot write {}", args.output.display()))?;
    Ok(json!({"script": args.output, "lines": script.lines().count()}))
}

fn functions_of(program: &Path) -> anyhow::Result<Functions> {
    let listing = Command::new("nm").args(["--format=posix", "--radix=d"]).arg(program).output();
    let listing = String::from_utf8(listing.context("cannot run nm; install binutils")?.stdout)?;
    let mut functions = Functions::new();
    for line in listing.lines() {
        if let [symbol, "t" | "T", _, size] = line.split_whitespace().collect::<Vec<_>>()[..] {
            *functions.entry(stem(symbol).into()).or_default() += size.parse::<usize>()?;
        }
    }
    ensure!(
        !functions.is_empty(),
        "{} has no symbols; set CARGO_PROFILE_RELEASE_STRIP=false",
        program.display()
    );
    Ok(functions)
}

/// The stems of what the hub has run during `load`, and of what the agents have.
async fn trace(
    setup: &Setup,
    load: impl AsyncFnOnce(&Setup) -> anyhow::Result<()>,
) -> anyhow::Result<[HashSet<String>; 2]> {
    let dir = tempfile::tempdir()?;
    std::os::unix::fs::symlink(&setup.towline, dir.path().join("towline"))?;
    let (towline, logs) = (dir.path().join("traced"), dir.path().join("logs"));
    let traced = format!(
        "#!/bin/sh\nexec valgrind {TRACE} --log-file=\"${{0%/*}}/logs/$1.%p\" \"${{0%/*}}/towline\" \"$@\"\n"
    );
    fs::write(&towline, traced)?;
    fs::set_permissions(&towline, fs::Permissions::from_mode(0o700))?;
    fs::create_dir(&logs)?;
    Box::pin(load(&Setup { towline, ..setup.clone() })).await?;

    let mut run = [HashSet::new(), HashSet::new()];
    for log in fs::read_dir(logs)? {
        let log = log?.path();
        let role = ["hub", "agent"].iter().position(|&it| log.file_stem() == Some(it.as_ref()));
        if let Some(role) = role {
            run[role].extend(
                fs::read_to_string(log)?.lines().filter_map(symbol_in).map(stem).map(String::from),
            );
        }
    }
    Ok(run)
}

/// Reads a line such as `==== SB 7 (evchecks 9) [tid 1] 0xf5b645 main+79 /bin/towline+0xe53645`.
fn symbol_in(line: &str) -> Option<&str> {
    line.strip_prefix("==== SB ")?.split(' ').nth(6)?.split('+').next()
}
