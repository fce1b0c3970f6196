//! `towline status` for replica sets: a line for each, or one set by cluster.

use serde::Serialize;
use towline_replica_sets::{Row, survey};
use towline_runtime::Client;
use towline_schema::{
    meta::Meta,
    replica_set::{
        self, ManifestWorkReplicaSet,
        wire::{condition, reason},
    },
    rollout::{Phase, ProgressStatus},
    text::clip,
};

use crate::commands::{
    common::{Common, Output},
    followed::Followed,
    rollout::Summary,
    terminal::{for_terminal, table, write_line},
};

const MESSAGE_BYTES: usize = 160;

/// How a set stands, as its own status tells.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Brief {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// `Ready`, `Pending` or `Failing`.
    state: &'static str,
    summary: replica_set::Summary,
    /// How many of its clusters are Ready, and what is amiss on the first few.
    pub(super) message: String,
    /// That some of its deletions wait for a person.
    held: Option<String>,
    pub(super) rollout: Summary,
}

#[derive(PartialEq, Serialize)]
struct Status {
    #[serde(flatten)]
    brief: Brief,
    /// Problems first.
    clusters: Vec<Row>,
}

impl Brief {
    pub(crate) fn of(set: &ManifestWorkReplicaSet) -> Self {
        let rollout = Summary::of_replica_set(set);
        let summary = set.status.as_ref().map(|status| status.summary).unwrap_or_default();
        let applied = set.condition(condition::APPLIED);
        // Before a rollout has completed, that is also the reason while the works are on their way.
        let has_failures = rollout.settled().is_some_and(|record| match record.current.phase {
            Phase::Completed => applied.is_some_and(|it| it.reason == reason::NOT_AS_EXPECTED),
            _ => !record.current.failures.is_empty(),
        });
        let is_failing =
            set.error().is_some() || rollout.has_failed() || has_failures || summary.degraded > 0;
        let message = |type_| set.condition(type_).map(|it| it.message.clone());
        Self {
            namespace: rollout.namespace.clone(),
            name: rollout.name.clone(),
            state: match (set.is_rolled_out(), is_failing) {
                (true, _) => "Ready",
                (false, true) => "Failing",
                (false, false) => "Pending",
            },
            summary,
            message: match message(condition::APPLIED) {
                _ if set.is_served_by_ocm() => "OCM's controller serves it.".into(),
                said => said.unwrap_or_else(|| "The hub has not looked at it yet.".into()),
            },
            held: message(condition::DELETION_HELD),
            rollout,
        }
    }

    /// What needs a person.
    pub(crate) fn notices(&self, name: &str) -> impl Iterator<Item = String> + use<> {
        let is_notable = self.rollout.record.is_some() && !self.rollout.is_complete();
        let rollout = is_notable.then(|| format!("Rollout of {name}: {}", self.rollout.in_full()));
        rollout.into_iter().chain(self.held.as_ref().map(|held| format!("{name}: {held}.")))
    }

    pub(crate) fn cells(&self, name: String) -> [String; 3] {
        [self.state.into(), name, clip(&self.message, MESSAGE_BYTES)]
    }
}

/// Prints one set. With `watch`, it prints it again whenever it has changed.
pub(crate) async fn show(
    common: &Common,
    client: &Client,
    set: &ManifestWorkReplicaSet,
    watch: bool,
) -> anyhow::Result<()> {
    if !watch {
        let status = Status::read(client, set).await?;
        return common.print(&status, || status.describe());
    }
    let (set, mut shown) = (Followed::start(client, set.key()).await?, None);
    loop {
        let status = Status::read(client, &*set.get()?).await?;
        if shown.as_ref() != Some(&status) {
            let gap = if shown.is_some() { "\n" } else { "" };
            write_line(&match common.output {
                Output::Json => serde_json::to_string(&status)?,
                Output::Text => for_terminal(&format!("{gap}{}", status.describe())),
            })?;
        }
        shown = Some(status);
        set.changed().await;
    }
}

impl Status {
    async fn read(client: &Client, set: &ManifestWorkReplicaSet) -> anyhow::Result<Self> {
        let mut clusters = survey(client, set).await?;
        clusters.sort_by_key(|row| (!row.failing, row.message.is_none(), row.step));
        Ok(Self { brief: Brief::of(set), clusters })
    }

    fn describe(&self) -> String {
        let Brief { rollout, held, message, .. } = &self.brief;
        let cells = |row: &Row| {
            let state = match row.progress {
                _ if row.failing => "Failing",
                ProgressStatus::Healthy => "Ready",
                ProgressStatus::Waiting => "Waiting",
                ProgressStatus::Pending | ProgressStatus::Progressing => "Pending",
            };
            let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
            [
                state.into(),
                row.cluster.clone(),
                or_dash(row.placement.clone()),
                row.step.to_string(),
                or_dash(row.change.map(|change| change.to_string())),
                row.message.clone().unwrap_or_default(),
            ]
        };
        let header = ["STATE", "CLUSTER", "PLACEMENT", "STEP", "CHANGE", "MESSAGE"];
        let clusters = match self.clusters.as_slice() {
            // The rollout's account has that already.
            [] if rollout.has_error => None,
            [] => Some(message.clone()),
            rows => Some(table(header, rows.iter().map(cells))),
        };
        let parts = clusters.into_iter().chain([rollout.in_full()]).chain(held.clone());
        parts.collect::<Vec<_>>().join("\n\n")
    }
}
