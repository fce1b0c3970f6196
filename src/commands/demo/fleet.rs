//! The demo's clusters, and the `towline` processes that run on them.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use futures::future::{select_all, try_join, try_join_all};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::time::{Instant, sleep_until};
use towline_sandbox::{Cluster, Port, Process, Programs, Sandbox};
use towline_schema::crds;

use super::{WorkStore, gateway::Gateway, objects, repository::Repository, screen::Screen};

/// For the hub and the agents alike.
const GIT_FLAGS: [&str; 2] = ["--allow-local-repositories", "--git-poll-interval=1s"];

/// An API server delays each create by two seconds while its CRD is younger than this.
const NEW_CRD_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Fleet {
    pub(super) hub: Cluster,
    pub(super) spokes: Vec<Cluster>,
    pub(super) repository: Repository,
    pub(super) towline: PathBuf,
    pub(super) kubectl: Option<PathBuf>,
    /// Absent while the works are in the API server.
    pub(super) gateway: Option<Gateway>,
    hub_port: Port,
    crds_installed: Instant,
    sandbox: Sandbox,
}

impl Fleet {
    /// Starts a hub and its spokes, and joins them to it.
    pub(super) async fn start(
        programs: &Programs,
        spokes: u8,
        store: WorkStore,
        screen: &Screen,
    ) -> anyhow::Result<Self> {
        let towline = env::current_exe().context("cannot find towline's own program file")?;
        let sandbox = Sandbox::start(programs).await?;
        let repository = Repository::create(sandbox.dir()).await?;
        let gateway = match store {
            WorkStore::Kube => None,
            WorkStore::Postgres => Some(Gateway::prepare(&sandbox, screen).await?),
        };
        screen.progress("Starting the clusters");
        let spokes = (1..=spokes).map(|n| add(&sandbox, format!("spoke-{n}"), crds::spoke()));
        let (hub, spokes) =
            try_join(add(&sandbox, "hub".into(), crds::hub()), try_join_all(spokes)).await?;
        let crds_installed = Instant::now();

        objects::prepare_hub(&hub).await?;
        let kubectl = programs.kubectl().map(Path::to_owned);
        let hub_port = Port::reserve()?;
        let fleet = Self {
            hub,
            spokes,
            repository,
            towline,
            kubectl,
            gateway,
            hub_port,
            crds_installed,
            sandbox,
        };
        let way = fleet.gateway.as_ref().map(Gateway::join_flags).unwrap_or_default();
        for spoke in &fleet.spokes {
            let (name, file) = (spoke.name(), agent_kubeconfig(spoke));
            fleet
                .run_towline(&format!("cluster add {name} --output-kubeconfig {file}{way}"))
                .await?;
        }
        Ok(fleet)
    }

    pub(super) fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        std::iter::once(&self.hub).chain(&self.spokes)
    }

    /// Holds the kubeconfigs and logs.
    pub(super) fn dir(&self) -> &Path {
        self.sandbox.dir()
    }

    /// Where the hub serves its dashboard and API.
    pub(super) fn dashboard(&self) -> String {
        format!("http://{}", self.hub_port.address())
    }

    /// Waits until the API servers answer at their usual speed.
    pub(super) async fn warmed_up(&self) {
        sleep_until(self.crds_installed + NEW_CRD_PERIOD).await;
    }

    pub(super) fn start_controllers(&self) -> anyhow::Result<Controllers> {
        let mut hub = self.command(&self.hub);
        hub.args(["hub", "--namespace", objects::HUB_NAMESPACE, "--disable-leader-election"]);
        hub.arg(format!("--listen={}", self.hub_port.address())).arg("--state-dir=hub-state");
        hub.arg("--deliver-credentials");
        hub.args(GIT_FLAGS).arg("--kubeconfig").arg(self.hub.kubeconfig());
        if let Some(gateway) = &self.gateway {
            gateway.configure_hub(&mut hub);
        }
        let mut processes = vec![self.sandbox.spawn("hub", &mut hub)?];

        for spoke in &self.spokes {
            let mut agent = self.command(spoke);
            agent.args(["agent", "--spoke-cluster-name", spoke.name()]);
            agent.args(["--disable-leader-election", "--listen=127.0.0.1:0"]);
            agent.arg("--sync-applications").args(GIT_FLAGS);
            agent.arg(format!("--state-dir={}-state", spoke.name()));
            agent.arg("--workload-source-config").arg(agent_kubeconfig(spoke));
            agent.args(self.gateway.as_ref().map(|_| "--workload-source-driver=grpc"));
            agent.arg("--spoke-kubeconfig").arg(spoke.kubeconfig());
            processes.push(self.sandbox.spawn(&format!("agent-{}", spoke.name()), &mut agent)?);
        }
        Ok(Controllers(processes))
    }

    /// Runs `towline` against the hub, and returns what it printed. Spaces separate arguments.
    pub(super) async fn run_towline(&self, arguments: &str) -> anyhow::Result<String> {
        let (status, output) = self.try_towline(arguments).await?;
        ensure!(status.success(), "`towline {arguments}` failed ({status}):\n{output}");
        Ok(output)
    }

    /// The same, for a command that may fail.
    pub(super) async fn try_towline(
        &self,
        arguments: &str,
    ) -> anyhow::Result<(ExitStatus, String)> {
        let mut command = self.command(&self.hub);
        command.env("TOWLINE_ALLOW_LOCAL_REPOSITORIES", "true").args(arguments.split(' '));
        let mut process = self.sandbox.spawn("tour", &mut command)?;
        let (status, output) = (process.exited().await, process.log());
        // The next command starts with an empty log.
        std::fs::remove_file(self.dir().join("tour.log"))?;
        Ok((status, output))
    }

    /// A `towline` that no setting in the environment can lead outside the demo.
    fn command(&self, cluster: &Cluster) -> Command {
        let mut command = Command::new(&self.towline);
        command.current_dir(self.dir()).env("KUBECONFIG", cluster.kubeconfig());
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            let is_setting =
                ["TOWLINE_", "KUBERNETES_", "POD_"].iter().any(|p| text.starts_with(p));
            if is_setting && text != "TOWLINE_LOG_LEVEL" {
                command.env_remove(name);
            }
        }
        command
    }
}

/// The file, in the fleet's directory, with which a spoke's agent reaches the hub.
fn agent_kubeconfig(spoke: &Cluster) -> String {
    format!("agent-{}.credential", spoke.name())
}

async fn add(
    sandbox: &Sandbox,
    name: String,
    crds: Vec<CustomResourceDefinition>,
) -> anyhow::Result<Cluster> {
    let cluster = sandbox.add_cluster(&name).await?;
    cluster.install_crds(&crds).await?;
    cluster.start_controllers().await?;
    Ok(cluster)
}

/// The hub and the agents.
pub(super) struct Controllers(Vec<Process>);

impl Controllers {
    /// Waits until one of them ends, which none should.
    pub(super) async fn failure(&mut self) -> anyhow::Error {
        let ends = self.0.iter_mut().map(|process| {
            Box::pin(async {
                let status = process.exited().await;
                anyhow!(
                    "{} ended ({status}); its log ends:\n{}",
                    process.name(),
                    process.log_tail()
                )
            })
        });
        select_all(ends).await.0
    }

    pub(super) fn log_tails(&self) -> String {
        let tail = |process: &Process| {
            format!("The log of {} ends:\n{}", process.name(), process.log_tail())
        };
        self.0.iter().map(tail).collect::<Vec<_>>().join("\n")
    }
}
