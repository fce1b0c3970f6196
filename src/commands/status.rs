//! `towline status`: sets and Applications by cluster, problems first.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use towline_schema::{meta::ObjectKey, replica_set::SHORT_NAME, sync::PRUNE_HELD};
use towline_status_aggregator::{
    HeldDeletion, Overview, Row, SetTotals, Verdict, age, short_revision,
};
use towline_switch::State;

use super::{
    common::{Common, Output},
    replica_set::{self, status::Brief},
    rollout::Summary,
    survey::{Span, Survey, Ungenerated, Unselected},
    symptoms,
    terminal::{for_terminal, table},
};

/// Changes that come closer together than this are printed together.
const WATCH_PAUSE: Duration = Duration::from_millis(200);
/// Holds and sets change without any change of standing, so they are looked at this often.
const WATCH_POLL: Duration = Duration::from_secs(2);
const MESSAGE_BYTES: usize = 120;
/// How many Applications have their trouble spelled out under the table.
const ACCOUNTS: usize = 3;

#[derive(Args)]
pub(crate) struct StatusArgs {
    /// An ApplicationSet, an Application or a ManifestWorkReplicaSet [default: all in the namespace]
    name: Option<String>,
    /// Keep running, and print each change
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Status {
    /// Null if this user cannot see the switch.
    switch: Option<&'static str>,
    #[serde(flatten)]
    overview: Overview,
    unselected: Vec<Unselected>,
    ungenerated: Vec<Ungenerated>,
    held: Vec<HeldDeletion>,
    rollouts: Vec<Summary>,
    #[serde(rename = "replicaSets", skip_serializing_if = "Vec::is_empty")]
    replica_sets: Vec<Brief>,
    /// That the Application which was asked for waits for its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    turn: Option<String>,
}

impl StatusArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let client = self.common.connect().await?;
        if let Some(name) = &self.name
            && let Some(set) = replica_set::find(&self.common, &client, name).await?
        {
            return replica_set::status::show(&self.common, &client, &set, self.watch).await;
        }
        let span = if self.watch { Span::Ongoing } else { Span::Moment };
        let survey = Survey::open(&self.common, client, self.name.as_deref(), span).await?;
        let switch = survey.switch().await;
        if self.watch {
            return match self.follow(&survey, switch).await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                ended => Ok(ended?),
            };
        }
        let status = self.status(&survey, switch.as_ref());
        self.common.print(&status, || self.describe(&status, &survey, switch.as_ref()))
    }

    /// Prints everything, then each change: as JSON a whole status a line, as text the rows.
    async fn follow(&self, survey: &Survey, mut switch: Option<State>) -> io::Result<()> {
        let mut changes = survey.board.changes();
        let mut shown: Option<Status> = None;
        loop {
            let status = self.status(survey, switch.as_ref());
            let text = match &shown {
                Some(shown) if shown.is_like(&status) => None,
                _ if self.common.output == Output::Json => Some(serde_json::to_string(&status)?),
                Some(shown) => Some(for_terminal(&self.changes(shown, &status))),
                None => Some(for_terminal(&self.describe(&status, survey, switch.as_ref()))),
            };
            let text = text.filter(|text| !text.is_empty());
            text.map_or(Ok(()), |text| writeln!(io::stdout(), "{}", text.trim_end()))?;
            shown = Some(status);
            if let Ok(Err(_)) = tokio::time::timeout(WATCH_POLL, changes.changed()).await {
                return Ok(());
            }
            tokio::time::sleep(WATCH_PAUSE).await;
            changes.mark_unchanged();
            if self.common.output == Output::Json {
                switch = survey.switch().await;
            }
        }
    }

    fn describe(&self, status: &Status, survey: &Survey, switch: Option<&State>) -> String {
        let Status { overview: Overview { sets, applications, .. }, unselected, .. } = status;
        let qualified = self.common.all_namespaces;
        let mut parts: Vec<String> = switch.and_then(switch_notice).into_iter().collect();
        parts.extend(status.notices(qualified));
        if !sets.is_empty() {
            let rows = sets.iter().map(|set| set_cells(set, qualified));
            parts.push(table(["STATE", "SET", "CLUSTERS", "SYNCED", "HEALTHY"], rows));
        }
        if !applications.is_empty() {
            parts.push(application_table(applications, qualified));
            parts.extend(accounts(applications, qualified));
        }
        if !status.replica_sets.is_empty() {
            parts.push(status.replica_set_table(qualified));
        }
        if !unselected.is_empty() {
            let cells = |app: &Unselected| {
                [shown(&app.namespace, &app.name, qualified), app.reason.clone()]
            };
            parts.push(table(["NOT DELIVERED", "WHY"], unselected.iter().map(cells)));
        }
        let is_bare = applications.is_empty() && unselected.is_empty() && status.held.is_empty();
        if is_bare && status.turn.is_none() && status.replica_sets.is_empty() {
            parts.push(match (&survey.subject, self.common.namespace(&survey.client)) {
                (Some(name), _) => {
                    format!("{name} has no Applications; try `towline explain {name}`.")
                }
                (None, Some(namespace)) => {
                    format!("No pull-model Applications in namespace {namespace}; try -A.")
                }
                (None, None) => "No pull-model Applications.".to_owned(),
            });
        }
        let worst = applications.first().filter(|row| row.verdict != Verdict::Ready && !self.watch);
        parts.extend(worst.map(|row| format!("For more: towline explain {}", row.standing.key())));
        parts.join("\n\n")
    }

    fn status(&self, survey: &Survey, switch: Option<&State>) -> Status {
        let rollouts = survey.rollouts();
        let mut turns = survey.subject.iter().zip(&rollouts);
        Status {
            turn: turns.find_map(|(subject, rollout)| rollout.turn_of(&subject.name)),
            rollouts,
            replica_sets: survey.replica_sets().iter().map(|set| Brief::of(set)).collect(),
            switch: switch.map(State::name),
            overview: survey.overview(),
            unselected: survey.unselected(),
            ungenerated: survey.ungenerated(),
            held: survey.held_deletions(self.common.namespace(&survey.client)),
        }
    }

    /// The new notices, and the rows that differ, in the columns of the whole table.
    fn changes(&self, before: &Status, now: &Status) -> String {
        let qualified = self.common.all_namespaces;
        let (told, mut lines) = (before.notices(qualified), now.notices(qualified));
        lines.retain(|notice| !told.contains(notice));
        let table = now.replica_set_table(qualified);
        let sets = now.replica_sets.iter().zip(table.lines().skip(1));
        lines.extend(
            sets.filter(|(set, _)| !before.replica_sets.contains(set)).map(|it| it.1.into()),
        );
        let (before, now) = (&before.overview, &now.overview);
        let mut old: BTreeMap<ObjectKey, &Row> =
            before.applications.iter().map(|row| (row.standing.key(), row)).collect();
        let table = application_table(&now.applications, qualified);
        let rows = now.applications.iter().zip(table.lines().skip(1));
        let changed = rows.filter(|(row, _)| old.remove(&row.standing.key()) != Some(row));
        lines.extend(changed.map(|(_, line)| line.to_owned()));
        lines.extend(
            old.keys()
                .map(|key| format!("Gone      {}", shown(&key.namespace, &key.name, qualified))),
        );
        lines.join("\n")
    }
}

impl Status {
    fn is_like(&self, other: &Self) -> bool {
        self.overview.applications == other.overview.applications
            && self.ungenerated == other.ungenerated
            && self.held == other.held
            && self.replica_sets == other.replica_sets
            && self.turn == other.turn
            && self
                .rollouts
                .iter()
                .map(Summary::in_full)
                .eq(other.rollouts.iter().map(Summary::in_full))
    }

    fn replica_set_table(&self, qualified: bool) -> String {
        let cells = |set: &Brief| set.cells(replica_set_name(set, qualified));
        table(["STATE", "REPLICA SET", "MESSAGE"], self.replica_sets.iter().map(cells))
    }

    /// What needs a person, and may have no Application to show it.
    fn notices(&self, qualified: bool) -> Vec<String> {
        let sets = self.ungenerated.iter().map(|Ungenerated { namespace, name, reason }| {
            let set = shown(namespace, name, qualified);
            format!("ApplicationSet {set} is not up to date: {reason}")
        });
        let rollouts =
            self.rollouts.iter().filter(|it| !it.is_complete() || !it.remarks.is_empty());
        let rollouts = rollouts.map(|it| {
            format!("Rollout of {}: {}", shown(&it.namespace, &it.name, qualified), it.in_full())
        });
        let held = (!self.held.is_empty()).then(|| {
            let rows = self.held.iter().map(|hold| {
                [
                    shown(&hold.namespace, &hold.name, qualified),
                    hold.cluster.clone(),
                    hold.reason.into(),
                ]
            });
            let table = table(["DELETION HELD", "CLUSTER", "WHY"], rows);
            format!("{table}\nFor more: towline deletions list -A")
        });
        // A row shows only one message, which may be about something else.
        let standings = self.overview.applications.iter().map(|row| &row.standing);
        let prunes = standings
            .filter(|standing| standing.problems.iter().any(|problem| problem.kind == PRUNE_HELD))
            .map(|standing| {
                let (app, cluster) = (standing.key(), &standing.cluster);
                format!("A prune of {app} on {cluster} is held; see `towline deletions list -A`.")
            });
        let replica_sets = self.replica_sets.iter();
        let replica_sets = replica_sets.flat_map(|it| it.notices(&replica_set_name(it, qualified)));
        sets.chain(self.turn.clone())
            .chain(rollouts)
            .chain(replica_sets)
            .chain(held)
            .chain(prunes)
            .collect()
    }
}

/// What a switch that is not on means for delivery, and the way out.
pub(super) fn switch_notice(switch: &State) -> Option<String> {
    match switch {
        State::Enabled => None,
        State::Disabled => Some(
            "The pull model is switched off, so no edit is delivered; commits still deploy, except \
             in sets with rollouts. `towline pull-model enable --thaw` resumes it."
                .to_owned(),
        ),
        State::Doubt(doubt) => {
            Some(format!("Nothing is delivered while the switch is in doubt: {doubt}"))
        }
    }
}

pub(super) fn application_table(rows: &[Row], qualified: bool) -> String {
    let now = Timestamp::now();
    let cells = |Row { verdict, standing: it, .. }: &Row| {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let message = it.headline().or(it.frozen.then_some("Frozen.")).unwrap_or_default();
        let mark = if it.mirror_of.is_some() { "(mirror) " } else { "" };
        let cut = format!("{mark}{}", towline_schema::text::clip(message, MESSAGE_BYTES));
        [
            verdict.as_str().to_owned(),
            shown(&it.namespace, &it.name, qualified),
            it.cluster.clone(),
            it.sync.clone(),
            it.health.clone(),
            or_dash(it.revision.as_deref().map(short_revision)),
            or_dash(it.since.map(|since| age(since, now))),
            cut,
        ]
    };
    let header =
        ["STATE", "APPLICATION", "CLUSTER", "SYNC", "HEALTH", "REVISION", "AGE", "MESSAGE"];
    table(header, rows.iter().map(cells))
}

/// For the Applications that are worst off, what a cell has no room for: a symptom, or the whole
/// of an error, whose cause tends to come last.
fn accounts(rows: &[Row], qualified: bool) -> Vec<String> {
    let account = |Row { verdict, standing: it, .. }: &Row| {
        let is_cut = |error: &&str| *verdict == Verdict::Failing && error.len() > MESSAGE_BYTES;
        let error = it.headline().filter(is_cut).map(|error| error.replace('\n', " "));
        let told = it.symptoms.first().map(symptoms::account).or(error)?;
        Some(format!("{} on {}: {told}", shown(&it.namespace, &it.name, qualified), it.cluster))
    };
    rows.iter().filter_map(account).take(ACCOUNTS).collect()
}

fn set_cells(set: &SetTotals, qualified: bool) -> [String; 5] {
    let [clusters, synced, healthy] =
        [set.clusters, set.synced, set.healthy].map(|n| n.to_string());
    let name = shown(&set.namespace, &set.name, qualified);
    [set.verdict.as_str().to_owned(), name, clusters, synced, healthy]
}

fn replica_set_name(set: &Brief, qualified: bool) -> String {
    format!("{SHORT_NAME}/{}", shown(&set.namespace, &set.name, qualified))
}

fn shown(namespace: &str, name: &str, qualified: bool) -> String {
    if qualified { format!("{namespace}/{name}") } else { name.to_owned() }
}
