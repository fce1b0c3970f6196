//! One real hub with very many clusters on its gRPC port. The agents are simulated, but each has a
//! connection and a token of its own. There are no spokes.
//!
//! `phases` acts and times, from what `agents` and `progress` have seen and `servers` have used.

mod agent;
mod agents;
mod book;
mod link;
mod phases;
mod progress;
mod servers;

use std::{
    cell::Cell,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use humantime::parse_duration;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use towline_schema::{
    cluster::{GRPC, HOME_LABEL, TRANSPORT_LABEL, WorkHome},
    pull::PullWork,
};

use self::{agents::Agents, phases::Run, progress::Progress, servers::Servers};
use crate::{
    Setup,
    fleet::Fleet,
    gateway::{Gateway, WorkStore},
    rollout::{Answers, Rollout},
    table::{Results, figure},
    usage,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clusters there are
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(10..))]
    clusters: u16,
    /// How many sets are delivered, each with an Application on every cluster. The one that is
    /// rolled out comes on top
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    sets: u16,
    /// Where the hub keeps the works
    #[arg(long, value_enum, default_value = "postgres")]
    work_store: WorkStore,
    /// Begin no further set after this long, and go on with those that there are
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    fill_for: Option<Duration>,
    /// Give a phase up if one of its waits takes this long, and go on to the next
    #[arg(long, default_value = "20m", value_parser = parse_duration, value_name = "DURATION")]
    patience: Duration,
    /// How long the fleet is measured at rest
    #[arg(long, default_value = "30s", value_parser = parse_duration, value_name = "DURATION")]
    rest: Duration,
    /// Have each agent also watch its Lease through the port, as the real one does
    #[arg(long)]
    watch_leases: bool,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    eprintln!("Measuring one hub with {} simulated agents on its gRPC port", args.clusters);
    // While agents reconnect, the hub may hold two sockets for each, and a third for a request
    // that it passes on.
    usage::allow_open_files(3 * u64::from(args.clusters))?;
    let clusters: Vec<_> =
        (0..args.clusters).map(|number| format!("cluster-{number:05}")).collect();
    let fleet = Fleet::start_large(setup, &clusters, &labels(args.work_store)).await?;
    let gateway = Gateway::prepare(&fleet.sandbox, args.work_store).await?;
    let answers = Arc::new(Answers::default());
    let rollout = Rollout::new(&fleet, &clusters, &answers).await?;
    let feedback = Box::new({
        let answers = Arc::clone(&answers);
        move |work: PullWork<'_>| answers.give(work)
    });
    eprintln!("The clusters exist, and the logs are in {}", fleet.sandbox.dir().display());
    let run = Run {
        agents: Agents::enrol(&fleet, &gateway, &clusters, args.watch_leases, feedback).await?,
        servers: Servers::start(setup, &fleet, &gateway)?,
        progress: Progress::default(),
        created: Cell::default(),
        clusters: &clusters,
        fleet: &fleet,
        args,
    };

    let mut log = Log::default();
    let ended = tokio::select! {
        () = Box::pin(log.all_phases(&run, &rollout)) => None,
        Err(error) = watch_over(&run) => Some(error),
        never = run.servers.probe() => match never {},
    };
    log.failures.extend(ended.map(|error| format!("{error:#}")));
    let figures = log.results.show(&format!("{} clusters, simulated agents", args.clusters));
    let results = json!({
        "agents": "simulated", "clusters": args.clusters, "workStore": args.work_store,
        "figures": figures, "failures": log.failures,
    });
    // What was measured before and after a failure is still worth having.
    if !log.failures.is_empty() {
        println!("{results:#}");
        anyhow::bail!("{}", log.failures.join("\n"));
    }
    Ok(results)
}

/// The hub would add the second itself, with one write for each cluster.
fn labels(store: WorkStore) -> Value {
    match store {
        WorkStore::Postgres => {
            json!({TRANSPORT_LABEL: GRPC, HOME_LABEL: WorkHome::Postgres.as_str()})
        }
        WorkStore::Kube => json!({TRANSPORT_LABEL: GRPC}),
    }
}

#[derive(Default)]
struct Log {
    results: Results,
    failures: Vec<String>,
}

impl Log {
    async fn all_phases(&mut self, run: &Run<'_>, rollout: &Rollout<'_>) {
        self.phase(run, "No agents", async |_| run.settle().await).await;
        let _agents = run.agents.start();
        self.phase(run, "Connecting", async |results| run.connect(results).await).await;
        if !self.failures.is_empty() {
            return;
        }
        self.phase(run, "Delivery", async |results| run.deliver(results).await).await;
        self.phase(run, "At rest", async |results| run.rest(results).await).await;
        let add = async |results: &mut _| run.add_rolling_set(rollout, results).await;
        if self.phase(run, "A set with steps", add).await {
            self.phase(run, "Its rollout", async |results| {
                run.patiently("the rollout", rollout.forward(results)).await?;
                run.settle().await
            })
            .await;
        }
        self.phase(run, "A restart", async |results| run.restart(results).await).await;
        self.phase(run, "All reconnect", async |results| run.reconnect(results).await).await;
        self.phase(run, "The freeze", async |results| run.freeze(results).await).await;
    }

    /// Runs one phase and notes what it has cost, even if it fails. Returns whether it succeeded.
    async fn phase(
        &mut self,
        run: &Run<'_>,
        name: &'static str,
        act: impl AsyncFnOnce(&mut Results) -> anyhow::Result<()>,
    ) -> bool {
        eprintln!("\n{name}");
        let results = &mut self.results;
        results.begin(name);
        let measured = async {
            let (cpu, (faults, _)) = (run.servers.cpu_seconds()?, run.agents.shared.faults.read());
            let outcome = act(results).await;
            for ((who, before), (_, after)) in cpu.into_iter().zip(run.servers.cpu_seconds()?) {
                results.note(&format!("CPU of {who} (s)"), after - before);
            }
            results.seconds("the hub's slowest probe", run.servers.slowest_probe.take());
            let faults = run.agents.shared.faults.read().0 - faults;
            results.note("agents' failed attempts", faults.into());
            for (what, mib) in run.servers.sizes().await? {
                results.note(&format!("{what} (MiB)"), mib);
            }
            outcome
        };
        let Err(error) = measured.await else { return true };
        eprintln!("{name} failed: {error:#}\n{}", status(run).await);
        eprintln!("The hub's log ends:\n{}", run.servers.hub_log_tail());
        self.failures.push(format!("{name}: {error:#}"));
        false
    }
}

/// Tells how far the run has got, until the hub ends.
async fn watch_over(run: &Run<'_>) -> anyhow::Result<Infallible> {
    let (started, mut told) = (Instant::now(), Instant::now());
    loop {
        sleep(Duration::from_secs(1)).await;
        run.servers.check()?;
        if told.elapsed() >= PROGRESS_INTERVAL {
            told = Instant::now();
            eprintln!("  [{} s] {}", started.elapsed().as_secs(), status(run).await);
        }
    }
}

async fn status(run: &Run<'_>) -> String {
    let total = |of: fn(book::Record) -> usize| run.agents.records().map(of).sum::<usize>();
    let backlog = timeout(Duration::from_secs(5), run.servers.backlog()).await;
    let backlog = match backlog {
        Ok(Ok(keys)) => format!("{} keys queued", figure(Some(keys.abs()))),
        Ok(Err(_)) => "not ready".into(),
        Err(_) => "not answering".into(),
    };
    let faults = match run.agents.shared.faults.read() {
        (0, _) => String::new(),
        (count, last) => format!("; {count} failed attempts, the last: {last}"),
    };
    format!(
        "{} created, {} Healthy, {} reported; hub: {} MiB, {backlog}; agents: {} served, {} works, \
         {} unanswered, {} ordered to stop, {} all frozen{faults}",
        run.created.get(),
        run.progress.healthy(),
        run.progress.reported(),
        figure(run.servers.hub_peak_mib().ok()),
        total(|it| it.served.is_some().into()),
        total(|it| it.works),
        total(|it| it.owed),
        total(|it| it.ordered.is_some().into()),
        total(|it| it.frozen.is_some().into()),
    )
}
