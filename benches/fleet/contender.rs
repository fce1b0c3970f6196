//! The programs that are measured, and their flags.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::ensure;
use clap::ValueEnum;
use towline_sandbox::{Cluster, Process, User};

use crate::{
    Setup,
    fleet::{CONTENDER, Fleet},
    gateway::{Gateway, WorkStore},
    objects::HUB_NAMESPACE,
};

const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
/// Upstream's hub elects no leader in the race either.
const NO_ELECTION: &[&str] = &["--disable-leader-election"];
const AGENT: &str = "work";
const PROPAGATION: &str = "propagation";
const AGGREGATION: &str = "multiclusterstatusaggregation";
pub(crate) const UPSTREAM_PROGRAMS: [&str; 3] = [AGENT, PROPAGATION, AGGREGATION];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Contender {
    /// The same API writes, made bare
    Floor,
    /// With default flags
    Towline,
    /// With agents on the gRPC port, and works in PostgreSQL
    TowlinePostgres,
    /// As shipped
    Upstream,
    /// With rate limits lifted, and 10 workers
    UpstreamUnlimited,
    /// The same, with 1 s ticks as well
    UpstreamTicking,
}

#[derive(Default)]
pub(crate) struct Running {
    pub(crate) hub: Vec<Process>,
    pub(crate) agents: Vec<Process>,
    pub(crate) gateway: Option<Gateway>,
}

impl Contender {
    pub(crate) fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub(crate) fn is_upstream(self) -> bool {
        !matches!(self, Self::Floor | Self::Towline | Self::TowlinePostgres)
    }

    pub(crate) async fn start(
        self,
        setup: &Setup,
        upstream: &Path,
        fleet: &Fleet,
    ) -> anyhow::Result<Running> {
        let mut gateway = None;
        let (hub, agent) = match self {
            Self::Floor => return Ok(Running::default()),
            Self::Towline => (vec![towline_hub(setup, fleet)?], setup.towline.clone()),
            Self::TowlinePostgres => {
                let gateway =
                    gateway.insert(Gateway::prepare(&fleet.sandbox, WorkStore::Postgres).await?);
                let hub = gateway_hub(setup, fleet, gateway, ANY_PORT, NO_ELECTION)?;
                for spoke in &fleet.spokes {
                    join(setup, fleet, gateway, spoke).await?;
                }
                (vec![hub], setup.towline.clone())
            }
            _ => (self.upstream_hub(upstream, fleet)?, upstream.join(AGENT)),
        };
        let agents = fleet.spokes.iter().map(|spoke| {
            let name = format!("agent-{}", spoke.name());
            Ok(fleet.sandbox.spawn(&name, &mut self.agent(&agent, fleet, spoke)?)?)
        });
        Ok(Running { hub, agents: agents.collect::<anyhow::Result<_>>()?, gateway })
    }

    fn upstream_hub(self, dir: &Path, fleet: &Fleet) -> anyhow::Result<Vec<Process>> {
        let mut propagation = command(&dir.join(PROPAGATION), fleet, &fleet.hub)?;
        let mut aggregation = command(&dir.join(AGGREGATION), fleet, &fleet.hub)?;
        aggregation.arg("--appset-resource-dir").arg(fleet.sandbox.dir().join("absent"));
        if self != Self::Upstream {
            propagation.arg("--max-concurrent-reconciles=10");
        }
        if self == Self::UpstreamTicking {
            aggregation.arg("--sync-interval=1");
        }
        Ok(vec![
            fleet.sandbox.spawn("propagation", &mut propagation)?,
            fleet.sandbox.spawn("aggregation", &mut aggregation)?,
        ])
    }

    fn agent(self, program: &Path, fleet: &Fleet, spoke: &Cluster) -> anyhow::Result<Command> {
        let mut agent = command(program, fleet, spoke)?;
        agent.args([
            "agent",
            "--disable-leader-election",
            "--namespace=default",
            "--spoke-cluster-name",
            spoke.name(),
        ]);
        agent.arg("--kubeconfig").arg(kubeconfig(spoke)?).arg("--workload-source-config");
        if self == Self::TowlinePostgres {
            agent.arg(credential(spoke)).arg("--workload-source-driver=grpc");
        } else {
            agent.arg(kubeconfig(&fleet.hub)?);
        }
        // OCM's agent cannot pick a port itself.
        agent
            .arg(format!("--listen={}", std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?));
        if matches!(self, Self::UpstreamUnlimited | Self::UpstreamTicking) {
            let limits =
                ["kube-api-qps", "kube-api-burst", "hub-kube-api-qps", "hub-kube-api-burst"];
            agent.args(limits.map(|limit| format!("--{limit}=100000")));
        }
        if self == Self::UpstreamTicking {
            agent.arg("--status-sync-interval=1s");
        }
        Ok(agent)
    }
}

pub(crate) fn towline_hub(setup: &Setup, fleet: &Fleet) -> anyhow::Result<Process> {
    Ok(fleet.sandbox.spawn("hub", hub_command(setup, fleet, ANY_PORT)?.args(NO_ELECTION))?)
}

/// A hub that also serves the gRPC port. `probes` is where it serves its metrics.
pub(crate) fn gateway_hub(
    setup: &Setup,
    fleet: &Fleet,
    gateway: &Gateway,
    probes: SocketAddr,
    election: &[&str],
) -> anyhow::Result<Process> {
    let mut hub = hub_command(setup, fleet, probes)?;
    gateway.configure(hub.args(election));
    Ok(fleet.sandbox.spawn("hub", &mut hub)?)
}

fn hub_command(setup: &Setup, fleet: &Fleet, probes: SocketAddr) -> anyhow::Result<Command> {
    let mut hub = command(&setup.towline, fleet, &fleet.hub)?;
    hub.arg("hub").arg(format!("--listen={probes}"));
    Ok(hub)
}

/// Joins a spoke over gRPC, and leaves its agent's [`credential`].
async fn join(
    setup: &Setup,
    fleet: &Fleet,
    gateway: &Gateway,
    spoke: &Cluster,
) -> anyhow::Result<()> {
    let mut add = command(&setup.towline, fleet, &fleet.hub)?;
    add.args(["cluster", "add", spoke.name(), "--transport=grpc", "--hub-server", &gateway.url()]);
    add.arg("--hub-ca").arg(&gateway.certificate.cert_file);
    add.arg("--output-kubeconfig").arg(credential(spoke));
    let mut add = fleet.sandbox.spawn("cluster-add", &mut add)?;
    ensure!(add.exited().await.success(), "cannot add {}:\n{}", spoke.name(), add.log_tail());
    Ok(())
}

/// A file in the sandbox's directory.
fn credential(spoke: &Cluster) -> String {
    format!("agent-{}.credential", spoke.name())
}

pub(crate) fn syncing_agent(
    setup: &Setup,
    fleet: &Fleet,
    spoke: &Cluster,
) -> anyhow::Result<Process> {
    let mut agent = Contender::Towline.agent(&setup.towline, fleet, spoke)?;
    agent.args(["--sync-applications", "--allow-local-repositories", "--git-poll-interval=1s"]);
    agent.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    Ok(fleet.sandbox.spawn("agent", &mut agent)?)
}

/// A command that knows of this cluster and of nothing else.
fn command(program: &Path, fleet: &Fleet, cluster: &Cluster) -> anyhow::Result<Command> {
    let mut command = Command::new(program);
    command.current_dir(fleet.sandbox.dir()).env_clear().env("TMPDIR", fleet.sandbox.dir());
    command.env("KUBECONFIG", kubeconfig(cluster)?).env("POD_NAMESPACE", HUB_NAMESPACE);
    Ok(command)
}

fn kubeconfig(cluster: &Cluster) -> anyhow::Result<PathBuf> {
    Ok(cluster.kubeconfig_for(&User::admin(CONTENDER))?)
}
