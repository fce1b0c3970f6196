//! `towline pull-model`: shows and moves the switch.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use serde::Serialize;
use towline_propagation::admin;
use towline_runtime::{Api, Cache, Client, Scope};
use towline_schema::{
    pull::{FreezeOrder, Model, PullWork, wire::SWITCH_CONFIG_MAP},
    work::ManifestWork,
};
use towline_switch::{State, States};

use super::{
    common::Common,
    terminal::table,
    thaw::{self, Outcome},
    works::Works,
};
use crate::{flags::duration, hub::ManifestLimit};

/// The switch needs only the API server, and the works may be in a database that is down.
const MOVED: &str = "the switch has moved, but the works cannot be seen";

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
    /// Show the switch, which agents have stopped, and which clusters have confirmed the freeze
    Status,
    /// Stop delivering and deleting, and freeze every work. Workloads keep running and syncing
    Disable {
        /// Wait until every cluster has confirmed the freeze
        #[arg(long)]
        wait: bool,
        /// How long to wait
        #[arg(long, default_value = "2m", value_parser = duration, value_name = "DURATION")]
        timeout: Duration,
        #[command(flatten)]
        only: Only,
    },
    /// Deliver again. Frozen works stay frozen until they are thawed
    Enable {
        /// Also thaw every frozen work, in all namespaces
        #[arg(long)]
        thaw: bool,
        #[command(flatten)]
        limit: ManifestLimit,
        #[command(flatten)]
        only: Only,
    },
}

#[derive(Args)]
struct Only {
    /// Move the switch for one model [default: both]
    #[arg(long, value_enum, value_name = "MODEL")]
    only: Option<ModelArg>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModelArg {
    /// Applications with the pull label
    Basic,
    /// Applications that agent mode delivers by their destination
    Agent,
}

impl Only {
    fn models(&self) -> &'static [Model] {
        match self.only {
            None => &Model::ALL,
            Some(ModelArg::Basic) => &[Model::Basic],
            Some(ModelArg::Agent) => &[Model::Agent],
        }
    }

    /// The models that a move has brought to `wanted`. It warns if agent mode was left behind.
    fn moved(&self, states: &States, wanted: &State) -> &'static [Model] {
        if self.only.is_some() || states.agent == *wanted {
            return self.models();
        }
        let why = match &states.agent {
            State::Doubt(doubt) => doubt.to_string(),
            _ => "repeat the command with `--only agent` to see why".into(),
        };
        eprintln!("warning: the switch was not moved for agent mode: {why}");
        &[Model::Basic]
    }
}

pub(crate) async fn run(PullModelArgs { verb, common }: PullModelArgs) -> anyhow::Result<()> {
    let client = common.connect().await?;
    let (namespace, mut states) = locate(&client, common.namespace.as_deref()).await?;
    let (mut thawed, mut waited) = (None, None);
    let is_move = !matches!(verb, Verb::Status);
    match verb {
        Verb::Status => {}
        Verb::Disable { wait, timeout, only } => {
            states = towline_switch::set_models(&client, &namespace, only.models(), true).await?;
            let models = only.moved(&states, &State::Disabled);
            if wait {
                let freeze = wait_for_freeze(&client, models);
                tokio::time::timeout(timeout, freeze).await.unwrap_or(Ok(())).context(MOVED)?;
                waited = Some((timeout, models));
            }
        }
        Verb::Enable { thaw, limit, only } => {
            states = towline_switch::set_models(&client, &namespace, only.models(), false).await?;
            let models = only.moved(&states, &State::Enabled);
            if thaw {
                let works = Works::list(&client).await.context(MOVED)?;
                // The other model's works may have been frozen for a reason of their own.
                let [basic, agent] = Model::ALL.map(|model| {
                    if models.contains(&model) { State::Enabled } else { State::Disabled }
                });
                let moved = States { basic, agent };
                let frozen = works.frozen(works.within(None));
                thawed = Some(thaw::thaw(&client, frozen, &moved, &limit).await?);
            }
        }
    }
    let works = Works::list(&client).await.context(if is_move {
        MOVED
    } else {
        "cannot tell what is frozen"
    })?;
    let shown = Status::new(namespace, &states, &works, thawed);
    common.print(&shown, || shown.text(&states))?;
    if let Some((timeout, models)) = waited {
        let late = works.within(None).into_iter().filter(|&work| !is_settled(work, models));
        let late = Vec::from_iter(late.map(PullWork::cluster).collect::<BTreeSet<_>>());
        ensure!(
            late.is_empty(),
            "the switch is off, but after {} these clusters have not confirmed the freeze: {}; \
             check that the hub and their agents are running",
            humantime::format_duration(timeout),
            late.join(", ")
        );
    }
    shown.thaw.as_ref().map_or(Ok(()), Outcome::check)
}

/// The hub's namespace, and the position of its switch.
async fn locate(client: &Client, namespace: Option<&str>) -> anyhow::Result<(String, States)> {
    let mut found = towline_switch::find(client, namespace).await?;
    if found.len() > 1 {
        let namespaces: Vec<_> = found.into_iter().map(|switch| switch.namespace).collect();
        bail!(
            "several namespaces have a switch: {}; name the hub's with -n",
            namespaces.join(", ")
        );
    }
    if let Some(switch) = found.pop() {
        return Ok((switch.namespace, switch.states));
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
    Ok((namespace.into(), States::both(State::Enabled)))
}

/// Whether a work is as frozen as turning `models` off will make it.
fn is_settled(work: PullWork<'_>, models: &[Model]) -> bool {
    !models.contains(&work.model()) || work.is_releasing() || admin::is_freeze_confirmed(work)
}

async fn wait_for_freeze(client: &Client, models: &[Model]) -> anyhow::Result<()> {
    let works = Cache::<ManifestWork>::start(Api::new(client), Scope::all());
    works.first_attempt().await?;
    // The hub withdraws a cluster's order a moment after it has frozen the last work there.
    let is_done = |work: &ManifestWork| {
        PullWork::new(work).is_none_or(|work| is_settled(work, models))
            && FreezeOrder::of(work)
                .is_none_or(|order| models.iter().all(|&it| order.id(it).is_none()))
    };
    while !works.all().iter().all(|work| is_done(work)) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

#[derive(Serialize)]
struct Status {
    namespace: String,
    #[serde(flatten)]
    basic: PositionView,
    agent: PositionView,
    clusters: Vec<ClusterView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thaw: Option<Outcome>,
}

#[derive(Serialize)]
struct PositionView {
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    doubt: Option<DoubtView>,
}

impl From<&State> for PositionView {
    fn from(state: &State) -> Self {
        let doubt = match state {
            State::Doubt(doubt) => {
                Some(DoubtView { message: doubt.to_string(), line: doubt.line() })
            }
            _ => None,
        };
        Self { state: state.name(), doubt }
    }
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
    /// The works that the agent is known not to enforce, by a freeze order or by their own spec.
    stopped: usize,
    frozen: usize,
    confirmed: usize,
    freeze_confirmed: bool,
    /// The works that the switch is freezing, and that are not yet confirmed.
    #[serde(skip)]
    awaited: usize,
    /// The frozen works that the switch would let be thawed.
    #[serde(skip)]
    thawable: usize,
}

impl Status {
    fn new(namespace: String, states: &States, works: &Works, thaw: Option<Outcome>) -> Self {
        let mut clusters = BTreeMap::<_, ClusterView>::new();
        let (sent, obeyed) = (works.orders(FreezeOrder::of), works.orders(FreezeOrder::obeyed));
        for work in works.within(None).into_iter().filter(|work| !work.is_releasing()) {
            let view = clusters.entry(work.cluster()).or_default();
            view.cluster = work.cluster().into();
            view.works += 1;
            let (state, is_confirmed) = (states.of(work.model()), admin::is_freeze_confirmed(work));
            let is_obeyed = obeyed.get(work.cluster()).is_some_and(|order| order.covers(work));
            let is_unswept = sent.get(work.cluster()).is_some_and(|order| order.stops(work));
            view.stopped += usize::from(is_confirmed || is_obeyed);
            view.frozen += usize::from(work.is_frozen());
            view.confirmed += usize::from(is_confirmed);
            view.awaited += usize::from((*state == State::Disabled && !is_confirmed) || is_unswept);
            view.thawable += usize::from(state.is_enabled() && (work.is_frozen() || is_unswept));
            view.freeze_confirmed = view.confirmed == view.works;
        }
        Self {
            namespace,
            basic: (&states.basic).into(),
            agent: (&states.agent).into(),
            clusters: clusters.into_values().collect(),
            thaw,
        }
    }

    fn text(&self, states: &States) -> String {
        let namespace = &self.namespace;
        let headline = match &states.basic {
            basic if *basic != states.agent => {
                let line = |model: Model| match states.of(model) {
                    State::Doubt(doubt) => format!("{}: in doubt: {doubt}", model.key()),
                    state => format!("{}: {}", model.key(), state.name()),
                };
                let lines = Model::ALL.map(line).join("\n  ");
                format!("The switch in namespace {namespace} differs by model.\n  {lines}")
            }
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
            let freeze = match (view.frozen, view.awaited) {
                _ if view.freeze_confirmed => "confirmed".into(),
                (0, 0) => "-".into(),
                (frozen, 0) => format!("{} of {frozen} confirmed", view.confirmed),
                (_, awaited) => format!("waiting for {awaited} of {}", view.works),
            };
            let [works, stopped, frozen] =
                [view.works, view.stopped, view.frozen].map(|it| it.to_string());
            [view.cluster.clone(), works, frozen, stopped, freeze]
        });
        let clusters = (!self.clusters.is_empty())
            .then(|| table(["CLUSTER", "WORKS", "FROZEN", "STOPPED", "FREEZE"], rows));
        let can_thaw = self.thaw.is_none() && self.clusters.iter().any(|it| it.thawable > 0);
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
