//! `towline rollout history`: the changes that the set's record remembers.

use serde::Serialize;
use towline_schema::{
    meta::{Meta, ObjectKey},
    rollout::{Change, Phase, Record, Rollout},
};
use towline_status_aggregator::age;

use crate::commands::{common::Common, terminal::table};

#[derive(Serialize)]
struct History {
    namespace: String,
    name: String,
    /// Newest first.
    rollouts: Vec<Rollout>,
    /// What a rollback returns to.
    good: Option<Change>,
}

pub(super) fn show(common: &Common, set: &impl Meta) -> anyhow::Result<()> {
    let (ObjectKey { namespace, name }, record) = (set.key(), Record::of(set).unwrap_or_default());
    let rollouts = [record.current].into_iter().chain(record.history);
    let rollouts = rollouts.filter(|rollout| rollout.change.number > 0).collect();
    let history = History { namespace, name, rollouts, good: record.good };
    common.print(&history, || history.describe())
}

impl History {
    fn describe(&self) -> String {
        let Some(current) = self.rollouts.first() else {
            return format!("No rollout of {}/{} has begun.", self.namespace, self.name);
        };
        let header = ["STATE", "CHANGE", "REVISIONS", "STARTED", "TOOK", "MESSAGE"];
        let good = self.good.as_ref().filter(|_| !current.phase.is_backward());
        let good = good.map(|good| format!("\n\nAn undo returns to change {good}."));
        table(header, self.rollouts.iter().map(cells)) + &good.unwrap_or_default()
    }
}

fn cells(rollout: &Rollout) -> [String; 6] {
    let Rollout { change, phase, step, started, ended, failures, undone, .. } = rollout;
    let message = match (failures.first(), phase) {
        (Some(failure), Phase::Completed) => format!("Tolerated: {failure}."),
        (Some(failure), _) => format!("{failure}."),
        (None, _) if *undone => "A person asked for the rollback.".into(),
        (None, Phase::Progressing | Phase::Replaced) => format!("At step {step}."),
        (None, _) => String::new(),
    };
    [
        phase.as_str().to_owned(),
        change.number.to_string(),
        change.short_revisions(),
        format!("{started:.0}"),
        ended.map_or_else(|| "-".into(), |ended| age(*started, ended)),
        message,
    ]
}
