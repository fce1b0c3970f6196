//! The flags of `towline agent`: those of OCM's work agent, and our own.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use clap::Args;
use towline_runtime::{ClientOptions, RateLimit};
use towline_schema::{meta::is_dns_label, work::wire::FIELD_MANAGER};
use towline_work_agent::Options;

use super::sync::SyncArgs;
use crate::flags::{ElectionArgs, Switch, duration, inert_flags, listen_address};

/// OCM's way to say that works are never evicted: a hundred years.
const NEVER: Duration = Duration::from_hours(876_000);
const RAW_FEEDBACK: &str = "RawFeedbackJsonString";
const EXECUTOR_CACHES: &str = "ExecutorValidatingCaches";

#[derive(Args)]
#[command(args_override_self = true)]
pub(crate) struct AgentArgs {
    /// This cluster's name, which is its namespace on the hub
    #[arg(long, visible_alias = "cluster-name", value_parser = cluster_name, value_name = "NAME")]
    pub(super) spoke_cluster_name: String,
    #[command(flatten)]
    pub(super) source: super::source::SourceArgs,
    /// The kubeconfig of the cluster to apply works to [default: --kubeconfig]
    #[arg(long, value_name = "FILE")]
    spoke_kubeconfig: Option<PathBuf>,
    /// The kubeconfig of the cluster that the agent runs in [default: $KUBECONFIG, ~/.kube/config, then the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The namespace of the lease [default: $POD_NAMESPACE, the pod's, then the kubeconfig's]
    #[arg(long)]
    pub(super) namespace: Option<String>,
    /// Marks the AppliedManifestWorks that this agent may evict [default: the hub's hash]
    #[arg(long, value_name = "ID")]
    agent_id: Option<String>,
    /// Where to serve probes and metrics, over HTTP and HTTPS [default: 127.0.0.1:8443; in a pod, :8443]
    #[arg(long, env = "TOWLINE_LISTEN", value_parser = listen_address, value_name = "ADDRESS")]
    pub(super) listen: Option<SocketAddr>,
    /// Where to keep the last known works, for a restart without the hub [default: nowhere]
    #[arg(long, env = "TOWLINE_STATE_DIR", value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// How long a work may be missing from the hub before its objects go; 876000h for ever
    #[arg(long = "appliedmanifestwork-eviction-grace-period", default_value = "60m", value_parser = duration, value_name = "DURATION")]
    eviction_grace: Duration,
    /// Hold evictions that are many at once, or that would delete an Application's workload
    #[arg(long, env = "TOWLINE_EVICTION_BRAKE", switch = true)]
    eviction_brake: bool,
    /// Tell the hub which Pods of an Application fail, why, and their last event
    #[arg(long, env = "TOWLINE_REPORT_PODS", switch = true)]
    report_pods: bool,
    /// How often to read objects whose kind may not be watched
    #[arg(long, default_value = "10s", value_parser = duration, value_name = "DURATION")]
    status_sync_interval: Duration,
    /// RawFeedbackJsonString=true reports maps and lists. ExecutorValidatingCaches=true checks
    /// executors again whenever roles change
    #[arg(long, value_delimiter = ',', value_parser = gate, value_name = "GATE=BOOL")]
    feature_gates: Vec<(String, bool)>,
    /// The longest map or list to report, in bytes; at most 1024
    #[arg(long, default_value_t = 1024, value_name = "BYTES")]
    max_json_raw_length: usize,
    /// How many works are handled at once
    #[arg(long, default_value = "10", value_name = "N")]
    workload_agent_workers: NonZeroUsize,
    /// Exit when this file changes. May be repeated
    #[arg(long, value_name = "FILE")]
    pub(super) terminate_on_files: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) credential: super::credential::CredentialArgs,
    #[command(flatten)]
    pub(super) sync: SyncArgs,
    #[command(flatten)]
    pub(super) sharing: super::sharing::SharingArgs,
    #[command(flatten)]
    pub(super) questions: super::questions::QuestionArgs,
    #[command(flatten)]
    pub(super) upgrades: super::upgrades::UpgradeArgs,
    #[command(flatten)]
    rates: RateArgs,
    #[command(flatten)]
    pub(super) election: ElectionArgs,
    #[command(flatten)]
    inert: InertArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Rate limits; a rate of 0 lifts one")]
struct RateArgs {
    /// The most requests a second to send to the spoke, on average
    #[arg(long, default_value_t = 500.0, value_name = "N")]
    kube_api_qps: f64,
    /// The most requests to send to the spoke at once
    #[arg(long, default_value_t = 1000, value_name = "N")]
    kube_api_burst: u32,
    /// The most requests a second to send to the hub, on average
    #[arg(long, default_value_t = 500.0, value_name = "N")]
    hub_kube_api_qps: f64,
    /// The most requests to send to the hub at once
    #[arg(long, default_value_t = 1000, value_name = "N")]
    hub_kube_api_burst: u32,
}

inert_flags! {
    max_feedback_watch: "Every applied kind is watched",
    hub_kubeconfig: "Use --workload-source-config",
    hub_kubeconfig_dir: "Use --workload-source-config",
    cloudevents_client_codecs: "Works always travel as manifest bundles",
    tls_min_version: "Probes accept TLS 1.2 and 1.3",
    tls_cipher_suites: "Probes accept only AEAD ciphers with forward secrecy",
    config: "All settings are flags",
    v [short = 'v']: "Use --log-level",
    vmodule: "Use --log-level",
    log_flush_frequency: "Logs are not buffered",
}

impl AgentArgs {
    pub(super) fn warn_of_inert_flags(&self) {
        for (flag, why) in self.inert.given() {
            tracing::warn!("--{flag} has no effect. {why}.");
        }
        let is_known = |name: &str| [RAW_FEEDBACK, EXECUTOR_CACHES, "AllAlpha", ""].contains(&name);
        for (name, _) in self.feature_gates.iter().filter(|(name, _)| !is_known(name)) {
            tracing::warn!(
                "the feature gate {name:?} has no effect. There are {RAW_FEEDBACK} and {EXECUTOR_CACHES}."
            );
        }
    }

    pub(super) fn hub_client(&self) -> ClientOptions {
        let limit = RateLimit::new(self.rates.hub_kube_api_qps, self.rates.hub_kube_api_burst);
        client("hub", Some(self.source.file.clone()), limit)
    }

    pub(super) fn spoke_client(&self) -> ClientOptions {
        let limit = RateLimit::new(self.rates.kube_api_qps, self.rates.kube_api_burst);
        client("spoke", self.spoke_kubeconfig.clone().or_else(|| self.kubeconfig.clone()), limit)
    }

    /// Its writes to an Application must not be taken for those of the work that delivers it.
    pub(super) fn sync_client(&self) -> ClientOptions {
        let mut options = self.spoke_client();
        options.field_manager = "towline-git-sync";
        options
    }

    /// The cluster that holds the lease, if that is not the spoke, as in OCM's hosted mode.
    pub(super) fn home_client(&self) -> Option<ClientOptions> {
        let has_home =
            self.kubeconfig.is_some() || std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let is_hosted = has_home && self.spoke_kubeconfig.is_some();
        (is_hosted && !self.election.disable_leader_election)
            .then(|| client("home", self.kubeconfig.clone(), None))
    }

    pub(super) fn work_agent(&self) -> Options {
        let mut options = Options::new(&self.spoke_cluster_name);
        options.agent_id = self.agent_id.clone().filter(|id| !id.is_empty());
        options.workers = self.workload_agent_workers.into();
        options.poll_interval = self.status_sync_interval.max(Duration::from_millis(100));
        options.eviction_grace = Some(self.eviction_grace).filter(|grace| *grace < NEVER);
        options.eviction_brake = self.eviction_brake;
        options.report_pods = self.report_pods;
        options.max_json_raw = self.is_on(RAW_FEEDBACK).then_some(self.max_json_raw_length);
        options.follow_rbac = self.is_on(EXECUTOR_CACHES);
        options.state_dir.clone_from(&self.state_dir);
        options
    }

    fn is_on(&self, gate: &str) -> bool {
        let setting = |gate| self.feature_gates.iter().rev().find(|(name, _)| name == gate);
        setting(gate).or_else(|| setting("AllAlpha")).is_some_and(|(_, is_on)| *is_on)
    }
}

fn client(
    label: &'static str,
    kubeconfig: Option<PathBuf>,
    limit: Option<RateLimit>,
) -> ClientOptions {
    let mut options = ClientOptions::new(label, kubeconfig);
    options.field_manager = FIELD_MANAGER;
    options.rate_limit = limit;
    options
}

/// An empty name would stand for every namespace of the hub.
fn cluster_name(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.into())
        .ok_or("it names a namespace: up to 63 lowercase letters, digits and dashes")
}

fn gate(text: &str) -> Result<(String, bool), String> {
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    match (name.trim(), value.trim().to_ascii_lowercase().as_str()) {
        (name, "true" | "t" | "1") => Ok((name.into(), true)),
        (name, "false" | "f" | "0") => Ok((name.into(), false)),
        // Templates leave an empty list as an empty value.
        ("", "") => Ok((String::new(), false)),
        _ => Err(format!("write it like {RAW_FEEDBACK}=true")),
    }
}
