//! One etcd, and the directory and process group that everything else lives in.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use tokio::net::TcpStream;

use crate::cluster::Auditing;
use crate::scope::{Scope, check_name};
use crate::{Certificate, Cluster, Error, Port, Postgres, Process, Programs, Progress, pki};

/// A home for local clusters and the processes that use them. It lasts until it and all its
/// clusters are dropped, or this process ends.
#[derive(Debug, Clone)]
pub struct Sandbox(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    // Declared first, so that it stops before its files go.
    etcd: Process,
    etcd_ports: [Port; 2],
    programs: Programs,
    scope: Scope,
}

impl Sandbox {
    /// Starts etcd in a new temporary directory.
    pub async fn start(programs: &Programs) -> Result<Self, Error> {
        let scope = Scope::new()?;
        let etcd_ports = [Port::reserve()?, Port::reserve()?];
        let [clients, peers] = etcd_ports.each_ref().map(url);

        let mut command = etcd_command(&programs.etcd);
        command.current_dir(scope.dir()).args([
            "--name=sandbox".to_owned(),
            "--data-dir=etcd".to_owned(),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=sandbox={peers}"),
        ]);
        command.args(ETCD_LIMITS);
        if can_skip_fsync(&programs.etcd).await {
            command.arg(NO_FSYNC);
        }
        let mut etcd = scope.spawn("etcd", &mut command)?;
        etcd.ready(|| async { TcpStream::connect(etcd_ports[0].address()).await.is_ok() }).await?;

        Ok(Self(Arc::new(Shared { etcd, etcd_ports, programs: programs.clone(), scope })))
    }

    /// Starts an empty cluster, and waits until it serves. Several may start at once.
    pub async fn add_cluster(&self, name: &str) -> Result<Cluster, Error> {
        Cluster::start(self.clone(), name, Auditing::On).await
    }

    /// The same without an audit log, for a load that the log would slow or fill the disk with.
    pub async fn add_unaudited_cluster(&self, name: &str) -> Result<Cluster, Error> {
        Cluster::start(self.clone(), name, Auditing::Off).await
    }

    /// Starts a PostgreSQL with an empty database, and waits until it serves. Installs its
    /// programs if they are missing. For root, it needs `unshare` and user namespaces.
    pub async fn start_postgres(
        &self,
        name: &str,
        report: impl Fn(Progress) + Sync,
    ) -> Result<Postgres, Error> {
        Postgres::start(self.clone(), name, report).await
    }

    /// Writes `<name>.crt` and `<name>.key`, for a server on 127.0.0.1.
    pub fn certificate(&self, name: &str) -> Result<Certificate, Error> {
        check_name(name)?;
        let credential = pki::self_signed()?;
        Ok(Certificate {
            cert_file: self.write(&format!("{name}.crt"), &credential.public)?,
            key_file: self.write(&format!("{name}.key"), &credential.private)?,
        })
    }

    /// The process ID of etcd.
    pub fn etcd_id(&self) -> u32 {
        self.0.etcd.id()
    }

    /// Where etcd serves its clients and its metrics, without TLS.
    pub fn etcd_address(&self) -> SocketAddr {
        self.0.etcd_ports[0].address()
    }

    /// Starts a process that cannot outlive the sandbox. Its output goes to `<name>.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process, Error> {
        self.0.scope.spawn(name, command)
    }

    /// The temporary directory, which only this user can enter.
    pub fn dir(&self) -> &Path {
        self.0.scope.dir()
    }

    pub(crate) fn write(&self, name: &str, content: &str) -> Result<PathBuf, Error> {
        self.0.scope.write(name, content)
    }

    /// A kube-apiserver that keeps its objects in our etcd, apart from other clusters'.
    pub(crate) fn api_server_command(&self, cluster: &str) -> Command {
        let mut command = Command::new(&self.0.programs.kube_apiserver);
        command.arg(format!("--etcd-servers={}", url(&self.0.etcd_ports[0])));
        command.arg(format!("--etcd-prefix=/{cluster}"));
        command
    }

    pub(crate) fn controller_manager_command(&self) -> Command {
        Command::new(&self.0.programs.kube_controller_manager)
    }
}

const ETCD_LIMITS: [&str; 2] = [
    // The most that etcd advises. A large fleet passes the default of 2 GiB between compactions.
    "--quota-backend-bytes=8589934592",
    // It keeps this many writes in memory. Before 3.6, the default is ten times as many.
    "--snapshot-count=10000",
];

/// The data dies with the sandbox, so waiting for the disk buys nothing.
const NO_FSYNC: &str = "--unsafe-no-fsync";

/// Old versions lack the flag, and some that have it leave it out of their help.
async fn can_skip_fsync(etcd: &Path) -> bool {
    let mut probe = tokio::process::Command::from(etcd_command(etcd));
    probe.args([NO_FSYNC, "--version"]).stdout(Stdio::null()).stderr(Stdio::null());
    probe.status().await.is_ok_and(|status| status.success())
}

fn etcd_command(etcd: &Path) -> Command {
    let mut command = Command::new(etcd);
    // These configure the user's own etcd, and would clash with our flags.
    let is_setting = |name: &OsString| name.as_encoded_bytes().starts_with(b"ETCD_");
    for name in std::env::vars_os().map(|(name, _)| name).filter(is_setting) {
        command.env_remove(name);
    }
    if cfg!(target_arch = "aarch64") {
        // etcd 3.4 refuses to start on Arm without it.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command
}

fn url(port: &Port) -> String {
    format!("http://{}", port.address())
}
