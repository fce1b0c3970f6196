//! The hub and the servers beside it, and what each has used.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    convert::Infallible,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};
use towline_sandbox::{Port, Postgres, Process};

use crate::{Setup, contender::gateway_hub, fleet::Fleet, gateway::Gateway, usage};

/// How long the hub must have had little to do before it counts as idle.
const QUIET: Duration = Duration::from_secs(3);
/// Heartbeats and checks of tokens never stop, so an idle hub still uses part of a core.
const IDLE_CORES: f64 = 0.5;
/// As in the install manifests. A hub that cannot renew its lease in time ends, and the run with it.
const ELECTION: &[&str] = &[
    "--leader-election-lease-duration=15s",
    "--leader-election-renew-deadline=10s",
    "--leader-election-retry-period=2s",
];
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const MIB: f64 = 1024.0 * 1024.0;

pub(super) struct Servers<'a> {
    setup: &'a Setup,
    fleet: &'a Fleet,
    gateway: &'a Gateway,
    probes: Port,
    hub: RefCell<Process>,
    /// The CPU seconds of the hubs that have been killed.
    spent: RefCell<f64>,
    /// The longest that the hub has taken to answer a liveness probe, since this was last reset.
    pub(super) slowest_probe: Cell<Duration>,
}

impl<'a> Servers<'a> {
    pub(super) fn start(
        setup: &'a Setup,
        fleet: &'a Fleet,
        gateway: &'a Gateway,
    ) -> anyhow::Result<Self> {
        let probes = Port::reserve()?;
        let hub = gateway_hub(setup, fleet, gateway, probes.address(), ELECTION)?.into();
        let (spent, slowest_probe) = Default::default();
        Ok(Self { setup, fleet, gateway, probes, hub, spent, slowest_probe })
    }

    /// Kills the hub, and starts another on the same ports.
    pub(super) fn restart_hub(&self) -> anyhow::Result<()> {
        self.spent.replace(self.hub_cpu()?);
        let mut hub = self.hub.borrow_mut();
        hub.kill();
        *hub = gateway_hub(self.setup, self.fleet, self.gateway, self.probes.address(), ELECTION)?;
        Ok(())
    }

    /// Fails if the hub has ended.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        let status = self.hub.borrow_mut().exit_status();
        let Some(status) = status else { return Ok(()) };
        bail!("the hub ended ({status}):\n{}", self.hub_log_tail())
    }

    /// The hub's main thread answers these probes, so a slow one shows a stall.
    pub(super) async fn probe(&self) -> Infallible {
        loop {
            let asked = Instant::now();
            if get(self.probes.address(), "/healthz").await.is_ok() {
                self.slowest_probe.update(|slowest| slowest.max(asked.elapsed()));
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    pub(super) fn hub_log_tail(&self) -> String {
        self.hub.borrow().log_tail()
    }

    pub(super) fn hub_peak_mib(&self) -> anyhow::Result<f64> {
        usage::peak_mib(&self.hub.borrow())
    }

    /// The CPU seconds so far, by who has used them.
    pub(super) fn cpu_seconds(&self) -> anyhow::Result<Vec<(&'static str, f64)>> {
        let kubernetes = usage::cpu_seconds_of(self.api_server()?)?
            + usage::cpu_seconds_of(self.fleet.sandbox.etcd_id())?;
        let mut all = vec![("the hub", self.hub_cpu()?), ("the API server and etcd", kubernetes)];
        if let Some(id) = self.gateway.postgres.as_ref().and_then(Postgres::id) {
            all.push(("PostgreSQL", usage::cpu_seconds_with_children(id)?));
        }
        all.push(("the benchmark", usage::cpu_seconds_of(std::process::id())?));
        Ok(all)
    }

    /// The sizes of the stores, and the peak memory of each program but PostgreSQL, in MiB.
    pub(super) async fn sizes(&self) -> anyhow::Result<Vec<(&'static str, f64)>> {
        let etcd = get(self.fleet.sandbox.etcd_address(), "/metrics").await?;
        let mut all = vec![
            ("the hub's peak memory", self.hub_peak_mib()?),
            ("the API server's peak memory", usage::peak_mib_of(self.api_server()?)?),
            ("etcd's peak memory", usage::peak_mib_of(self.fleet.sandbox.etcd_id())?),
            ("the benchmark's peak memory", usage::peak_mib_of(std::process::id())?),
            ("etcd's file", sum(&etcd, "etcd_mvcc_db_total_size_in_bytes") / MIB),
            ("etcd's pages in use", sum(&etcd, "etcd_mvcc_db_total_size_in_use_in_bytes") / MIB),
        ];
        if let Some(postgres) = &self.gateway.postgres {
            let bytes = postgres.sql("SELECT pg_database_size(current_database())").await?;
            all.push(("the database", bytes.parse::<f64>()? / MIB));
        }
        Ok(all)
    }

    /// How many keys the hub's queues hold or work on. Fails unless the hub is ready, and leads.
    pub(super) async fn backlog(&self) -> anyhow::Result<f64> {
        get(self.probes.address(), "/readyz").await?;
        let metrics = get(self.probes.address(), "/metrics").await?;
        ensure!(metrics.contains(r#"queue="propagation""#), "the hub does not lead yet");
        Ok(sum(&metrics, "towline_queue_depth") + sum(&metrics, "towline_queue_running"))
    }

    /// Waits until the hub is idle, and returns since when it has been. `heartbeats` is the
    /// backlog that does not count.
    pub(super) async fn idle(&self, heartbeats: f64) -> anyhow::Result<Instant> {
        let mut calm = VecDeque::new();
        loop {
            if self.backlog().await.is_ok_and(|backlog| backlog <= heartbeats) {
                let cpu = self.hub_cpu()?;
                calm.push_back((Instant::now(), cpu));
                if let Some((since, before)) = calm.pop_front_if(|(at, _)| at.elapsed() >= QUIET)
                    && cpu - before <= IDLE_CORES * since.elapsed().as_secs_f64()
                {
                    return Ok(since);
                }
            } else {
                calm.clear();
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    fn hub_cpu(&self) -> anyhow::Result<f64> {
        Ok(*self.spent.borrow() + usage::cpu_seconds([&*self.hub.borrow()])?)
    }

    fn api_server(&self) -> anyhow::Result<u32> {
        self.fleet.hub.server_id().context("the API server is stopped")
    }
}

/// HTTP/1.0 has no chunks, and ends with the connection.
async fn get(server: SocketAddr, path: &str) -> anyhow::Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(server).await?, String::new());
    socket.write_all(format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes()).await?;
    socket.read_to_string(&mut answer).await?;
    ensure!(answer.split(' ').nth(1) == Some("200"), "{server} refuses {path}");
    Ok(answer)
}

/// The total of one of Prometheus' metrics, over all its labels.
fn sum(metrics: &str, name: &str) -> f64 {
    let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}
