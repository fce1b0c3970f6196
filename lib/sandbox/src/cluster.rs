//! One kube-apiserver, and the controllers beside it.

use std::fmt;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use parking_lot::Mutex;
use serde_json::json;

use crate::controllers::{self, Controllers};
use crate::pki::{self, Authority};
use crate::scope::check_name;
use crate::{Audit, Client, Error, Port, Process, Sandbox, User, audit, kubelet};

/// Paths are relative to the cluster's directory.
const FLAGS: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    // A loopback address is not allowed in Endpoints.
    "--endpoint-reconciler-type=none",
    "--service-cluster-ip-range=10.0.0.0/16",
    "--cert-dir=.",
    "--tls-cert-file=server.crt",
    "--tls-private-key-file=server.key",
    "--client-ca-file=ca.crt",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=tokens.pub",
    "--service-account-signing-key-file=tokens.key",
    // No controller creates the default service accounts that this plugin waits for.
    "--disable-admission-plugins=ServiceAccount",
    "--profiling=false",
];
const AUDIT_FLAGS: &[&str] = &[
    "--audit-policy-file=audit-policy.yaml",
    "--audit-log-path=audit.log",
    // In megabytes. Readers keep an offset, so the log must not rotate.
    "--audit-log-maxsize=1000000",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Auditing {
    On,
    Off,
}

/// A real API server on loopback, with RBAC and an audit log. Dropping it stops it.
pub struct Cluster {
    name: String,
    auditing: Auditing,
    controllers: Mutex<Option<Controllers>>,
    wants_controllers: AtomicBool,
    server: Mutex<Option<Process>>,
    port: Port,
    authority: Authority,
    admin_kubeconfig: PathBuf,
    kubeconfigs_written: AtomicUsize,
    client: Client,
    sandbox: Sandbox,
}

impl Cluster {
    pub(crate) async fn start(
        sandbox: Sandbox,
        name: &str,
        auditing: Auditing,
    ) -> Result<Self, Error> {
        check_name(name)?;
        let dir = sandbox.dir().join(name);
        fs::create_dir(&dir).map_err(Error::io("create", &dir))?;

        let authority = Authority::new(name)?;
        let (server, tokens) = (authority.server_credential()?, pki::token_signing_key()?);
        for (file, content) in [
            ("ca.crt", authority.certificate().as_str()),
            ("server.crt", &server.public),
            ("server.key", &server.private),
            ("tokens.pub", &tokens.public),
            ("tokens.key", &tokens.private),
            ("audit-policy.yaml", audit::POLICY),
        ] {
            sandbox.write(&format!("{name}/{file}"), content)?;
        }

        let port = Port::reserve()?;
        let kubeconfig = authority.kubeconfig(name, port.address(), &User::admin("admin"))?;
        let cluster = Self {
            name: name.to_owned(),
            auditing,
            controllers: Mutex::new(None),
            wants_controllers: AtomicBool::new(false),
            server: Mutex::new(None),
            port,
            authority,
            admin_kubeconfig: sandbox.write(&format!("{name}.kubeconfig"), &kubeconfig)?,
            kubeconfigs_written: AtomicUsize::new(0),
            client: Client::new(name, &kubeconfig).await?,
            sandbox,
        };
        cluster.restart().await?;
        Ok(cluster)
    }

    /// The name that it was added under, which is also its kubeconfig context.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it listens, also after a restart.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The process ID of the API server, unless it is stopped.
    pub fn server_id(&self) -> Option<u32> {
        self.server.lock().as_ref().map(Process::id)
    }

    /// A client that acts as the user `admin`.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The kubeconfig of the user `admin`.
    pub fn kubeconfig(&self) -> &Path {
        &self.admin_kubeconfig
    }

    /// Writes a new kubeconfig for `user`.
    pub fn kubeconfig_for(&self, user: &User) -> Result<PathBuf, Error> {
        self.kubeconfig_via(self.address(), user)
    }

    /// Writes a new kubeconfig for `user`, who connects through a TCP relay on 127.0.0.1.
    pub fn kubeconfig_via(&self, relay: SocketAddr, user: &User) -> Result<PathBuf, Error> {
        let number = self.kubeconfigs_written.fetch_add(1, Ordering::Relaxed);
        let kubeconfig = self.authority.kubeconfig(&self.name, relay, user)?;
        self.sandbox.write(&format!("{}/{number}.kubeconfig", self.name), &kubeconfig)
    }

    /// Applies CRDs, and waits until their kinds are served.
    pub async fn install_crds(&self, crds: &[CustomResourceDefinition]) -> Result<(), Error> {
        try_join_all(crds.iter().map(|crd| async {
            self.client.apply(&json!(*crd)).await?;
            let served = crd.spec.versions.iter().filter(|version| version.served);
            for version in served {
                let api_version = format!("{}/{}", crd.spec.group, version.name);
                self.client.wait_until_served(&api_version, &crd.spec.names.kind).await?;
            }
            Ok(())
        }))
        .await
        .map(drop)
    }

    /// Starts Kubernetes' garbage collector, its namespace and workload controllers, and a
    /// stand-in kubelet, or restarts them. Install CRDs first, as the collector takes up to 30 s
    /// to notice a later one.
    ///
    /// No container runs. A Pod is Ready at once, or has Succeeded if it is meant to end. It
    /// crashes if one of its images has the tag `crash`, and stays Pending for the tag `pending`.
    pub async fn start_controllers(&self) -> Result<(), Error> {
        self.wants_controllers.store(true, Ordering::Relaxed);
        self.controllers.lock().take();
        let manager = self.kubeconfig_for(&User::admin(controllers::USER))?;
        let kubelet =
            self.authority.kubeconfig(&self.name, self.address(), &User::admin(kubelet::USER))?;
        let kubelet = Client::new(&self.name, &kubelet).await?;
        let started = Controllers::start(&self.sandbox, &self.name, &manager, kubelet).await?;
        *self.controllers.lock() = Some(started);
        Ok(())
    }

    /// Starts to observe the requests that it receives from now on.
    pub fn audit(&self) -> Audit {
        Audit::from_end_of(self.dir().join("audit.log"))
    }

    /// Kills the API server and any controllers. Its objects stay in etcd.
    pub fn stop(&self) {
        // Controllers that lived through the outage would back off for up to a minute after it.
        self.controllers.lock().take();
        self.server.lock().take();
    }

    /// Whether it was stopped and not restarted.
    pub fn is_stopped(&self) -> bool {
        self.server.lock().is_none()
    }

    /// Kills the API server if it runs, starts it again, and waits until it serves. If it had
    /// controllers, they start again too.
    pub async fn restart(&self) -> Result<(), Error> {
        self.stop();
        let name = format!("kube-apiserver-{}", self.name);
        let mut server = self.sandbox.spawn(&name, &mut self.command())?;
        server.ready(|| self.client.is_ready()).await?;
        *self.server.lock() = Some(server);
        if self.wants_controllers.load(Ordering::Relaxed) {
            self.start_controllers().await?;
        }
        Ok(())
    }

    fn command(&self) -> Command {
        let mut command = self.sandbox.api_server_command(&self.name);
        command.current_dir(self.dir()).args(FLAGS);
        if self.auditing == Auditing::On {
            command.args(AUDIT_FLAGS);
        }
        command.arg(format!("--secure-port={}", self.address().port()));
        command
    }

    fn dir(&self) -> PathBuf {
        self.sandbox.dir().join(&self.name)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.address())
    }
}
