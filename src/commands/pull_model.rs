//! `towline pull-model`: shows and moves the switch.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{bail, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use towline_propagation::admin;
use towline_runtime::{Api, Cache, Client, Scope};
use towline_schema::{
    pull::{PullWork, wire::SWITCH_CONFIG_MAP},
    work::ManifestWork,
};
use towline_switch::State;

use super::{
    common::Common,
    terminal::table,
    thaw::{self, Outcome},
    works::Works,
};
use crate::{flags::duration, hub::ManifestLimit};

#[derive(Args)]
#[command(mut_arg("namespace", |arg| arg.help("The hub's namespace [default: the one with a switch]")))]
pub(crate) struct PullModelArgs {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// Show the switch, and which clusters have confirmed the freeze
    Status,
    /// Stop delivering and deleting, and freeze every work. Workloads keep running and syncing
    Disable {
        /// Wait until every cluster has confirmed the freeze
        #[arg(long)]
        wait: bool,
        /// How long to wait
        #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
        timeout: Duration,
    },
    /// Deliver again. Frozen works stay frozen until they are thawed
    Enable {
        /// Also thaw every frozen work, in all namespaces
        #[arg(long)]
        thaw: bool,
        #[command(flatten)]
        limit: ManifestLimit,
    },
}

pub(crate) async fn run(PullModelArgs { verb, common }: PullModelArgs) -> anyhow::Result<()> {
    let client = common.connect().await?;
    let (namespace, state) = locate(&client, common.namespace.as_deref()).await?;
    let (mut state, mut thawed, mut waited) = (state, None, None);
    match verb {
        Verb::Status => {}
        Verb::Disable { wait, timeout } => {
            towline_switch::set(&client, &namespace, true).await?;
            state = State::Disabled;
            if wait {
                waited = Some(timeout);
                tokio::time::timeout(timeout, wait_for_freeze(&client)).await.unwrap_or(Ok(()))?;
            }
        }
        Verb::Enable { thaw, limit } => {
            towline_switch::set(&client, &namespace, false).await?;
            state = State::Enabled;
            if thaw {
                let works = Works::list(&client).await?;
                thawed = Some(thaw::thaw(&client, works.within(None), &limit).await?);
            }
        }
    }
    let status = Status::new(namespace, &state, &Works::list(&client).await?, thawed);
    common.print(&status, || status.text(&state))?;
    if let Some(timeout) = waited {
        let late = status.clusters.iter().filter(|cluster| !cluster.freeze_confirmed);
        let late: Vec<_> = late.map(|cluster| cluster.cluster.as_str()).collect();
        ensure!(
            late.is_empty(),
            "the switch is off, but after {} these clusters have not confirmed the freeze: {}; \
             check that the hub and their agents are running",
            humantime::format_duration(timeout),
            late.join(", ")
        );
    }
    status.thaw.as_ref().map_or(Ok(()), Outcome::check)
}

/// The hub's namespace, and the position of its switch.
async fn locate(client: &Client, namespace: Option<&str>) -> anyhow::Result<(String, State)> {
    let mut found = towline_switch::find(client, namespace).await?;
    if found.len() > 1 {
        let namespaces: Vec<_> = found.into_iter().map(|switch| switch.namespace).collect();
        bail!(
            "several namespaces have a switch: {}; name the hub's with -n",
            namespaces.join(", ")
        );
    }
    if let Some(switch) = found.pop() {
        return Ok((switch.namespace, switch.state));
    }
    let Some(namespace) = namespace else {
        bail!(
            "no namespace has the ConfigMap {SWITCH_CONFIG_MAP}, which the hub creates when it \
             starts; check the kubeconfig, or name the hub's namespace with -n"
        );
    };
    // A switch in the wrong namespace would look as if it worked.
    if let Some(real) = towline_switch::find(client, None).await.unwrap_or_default().first() {
        bail!("the switch is in namespace {}, not {namespace}; leave out -n", real.namespace);
    }
    Ok((namespace.into(), State::Enabled))
}

async fn wait_for_freeze(client: &Client) -> anyhow::Result<()> {
    let works = Cache::<ManifestWork>::start(Api::new(client), Scope::all());
    works.first_attempt().await?;
    let is_settled = |work: &ManifestWork| {
        PullWork::new(work)
            .is_none_or(|work| work.is_releasing() || admin::is_freeze_confirmed(work))
    };
    while !works.all().iter().all(|work| is_settled(work)) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

#[derive(Serialize)]
struct Status {
    namespace: String,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    doubt: Option<DoubtView>,
    clusters: Vec<ClusterView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thaw: Option<Outcome>,
}

#[derive(Serialize)]
struct DoubtView {
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ClusterView {
    cluster: String,
    works: usize,
    frozen: usize,
    confirmed: usize,
    freeze_confirmed: bool,
}

impl Status {
    fn new(namespace: String, state: &State, works: &Works, thaw: Option<Outcome>) -> Self {
        let mut clusters = BTreeMap::<_, ClusterView>::new();
        for work in works.within(None).into_iter().filter(|work| !work.is_releasing()) {
            let view = clusters.entry(work.cluster()).or_default();
            view.cluster = work.cluster().into();
            view.works += 1;
            view.frozen += usize::from(work.is_frozen());
            view.confirmed += usize::from(admin::is_freeze_confirmed(work));
            view.freeze_confirmed = view.confirmed == view.works;
        }
        let doubt = match state {
            State::Doubt(doubt) => {
                Some(DoubtView { message: doubt.to_string(), line: doubt.line() })
            }
            _ => None,
        };
        Self {
            namespace,
            state: state.name(),
            doubt,
            clusters: clusters.into_values().collect(),
            thaw,
        }
    }

    fn text(&self, state: &State) -> String {
        let namespace = &self.namespace;
        let headline = match state {
            State::Enabled => {
                format!("The pull model is enabled (switch in namespace {namespace}).")
            }
            State::Disabled => format!(
                "The pull model is disabled (switch in namespace {namespace}).\nThe hub delivers \
                 and deletes nothing. Commits still deploy, except in sets with rollouts."
            ),
            State::Doubt(doubt) => format!(
                "The switch is in doubt: {doubt}.\nNothing is delivered and nothing frozen. \
                 Correct it with `kubectl edit configmap -n {namespace} {SWITCH_CONFIG_MAP}`."
            ),
        };
        let rows = self.clusters.iter().map(|view| {
            let freeze = match (view.frozen, state) {
                _ if view.freeze_confirmed => "confirmed".into(),
                (0, State::Enabled | State::Doubt(_)) => "-".into(),
                (_, State::Disabled) => {
                    format!("waiting for {} of {}", view.works - view.confirmed, view.works)
                }
                (frozen, _) => format!("{} of {frozen} confirmed", view.confirmed),
            };
            [view.cluster.clone(), view.works.to_string(), view.frozen.to_string(), freeze]
        });
        let clusters = (!self.clusters.is_empty())
            .then(|| table(["CLUSTER", "WORKS", "FROZEN", "FREEZE"], rows));
        let can_thaw = state.is_enabled()
            && self.thaw.is_none()
            && self.clusters.iter().any(|cluster| cluster.frozen > 0);
        let hint =
            can_thaw.then(|| "Frozen works stay frozen until `towline thaw --all -A`.".into());
        let thawed = self.thaw.as_ref().and_then(Outcome::text);
        [Some(headline), thawed, clusters, hint]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("\n\n")
    }
}
