//! `towline rollout status`: the steps with their Applications, as they change.

use std::{collections::BTreeMap, time::Duration};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;
use tokio::time::timeout;
use towline_runtime::Client;
use towline_schema::{
    meta::Meta,
    rollout::{ApplicationProgress, ProgressStatus, Record, StepState},
    text::some_of,
};

use super::{SetName, Staged, Summary};
use crate::commands::{
    common::{Common, Output},
    followed::Followed,
    terminal::{for_terminal, table, write_line},
};

const NAMED_IN_A_STEP: usize = 4;
/// The hub writes the Applications' progress a moment after the record, unless it has stopped.
const STATUS_LAG: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(super) struct StatusArgs {
    #[command(flatten)]
    pub(super) set: SetName,
    /// Look once, and do not follow
    #[arg(long)]
    once: bool,
}

#[derive(PartialEq, Serialize)]
struct Status {
    #[serde(flatten)]
    summary: Summary,
    applications: Vec<ApplicationProgress>,
}

impl StatusArgs {
    pub(super) async fn run<K: Staged>(
        self,
        common: &Common,
        client: &Client,
        set: &K,
    ) -> anyhow::Result<()> {
        let key = set.key();
        let followed = Followed::<K>::start(client, key.clone()).await?;
        let mut shown: Option<Status> = None;
        loop {
            let set = followed.get()?;
            if lags(&*set) && timeout(STATUS_LAG, followed.changed()).await.is_ok() {
                continue;
            }
            let status =
                Status { summary: set.summary(), applications: set.progress(client).await? };
            if self.once {
                return common.print(&status, || status.describe());
            }
            let is_last = status.summary.is_at_rest();
            let text = match (common.output, &shown) {
                (_, Some(shown)) if *shown == status && !is_last => String::new(),
                (Output::Json, _) => serde_json::to_string(&status)?,
                (Output::Text, None) if is_last => for_terminal(&status.describe()),
                (Output::Text, _) if is_last => for_terminal(&format!("\n{}", status.describe())),
                (Output::Text, shown) => for_terminal(&status.news(shown.as_ref())),
            };
            if !text.is_empty() {
                write_line(&text)?;
            }
            if is_last {
                ensure!(!status.summary.has_failed(), "the rollout of {key} did not complete");
                return Ok(());
            }
            shown = Some(status);
            followed.changed().await;
        }
    }
}

/// Whether the set's status is about an earlier state of its record.
fn lags(set: &impl Staged) -> bool {
    Record::of(set)
        .is_some_and(|it| set.account().is_none_or(|told| !told.starts_with(&it.headline())))
}

impl Status {
    fn describe(&self) -> String {
        let steps = self.steps();
        let members = self.summary.record.as_ref().map(|record| record.members).unwrap_or_default();
        let header = ["STATE", "STEP", "READY", &format!("{}S", members.noun().to_uppercase())];
        let steps = (!steps.is_empty()).then(|| table(header, steps.into_values()));
        steps.into_iter().chain([self.summary.in_full()]).collect::<Vec<_>>().join("\n\n")
    }

    /// The lines that `before` did not have. The first time, that is everything.
    fn news(&self, before: Option<&Self>) -> String {
        let Some(before) = before else { return self.describe() };
        let told = before.progress_lines();
        let mut lines = self.progress_lines();
        lines.retain(|line| !told.contains(line));
        lines.join("\n")
    }

    fn progress_lines(&self) -> Vec<String> {
        let begun = self.members().into_iter().filter(|(_, members)| {
            members.iter().any(|member| member.status != ProgressStatus::Waiting)
        });
        let counts = begun.map(|(step, members)| {
            format!("  Step {}: {} Ready: {}", number(step), tally(&members), self.named(&members))
        });
        self.summary.account().lines().map(str::to_owned).chain(counts).collect()
    }

    /// By step. Those that no step selects are under `None`.
    fn members(&self) -> BTreeMap<Option<usize>, Vec<&ApplicationProgress>> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        for progress in &self.applications {
            members.entry(progress.step.parse().ok()).or_default().push(progress);
        }
        members
    }

    fn steps(&self) -> BTreeMap<Option<usize>, [String; 4]> {
        let Some(record) = &self.summary.record else { return BTreeMap::new() };
        let row = |(step, members): (_, Vec<_>)| {
            let state = state(record, step).to_owned();
            (step, [state, number(step), tally(&members), self.named(&members)])
        };
        self.members().into_iter().map(row).collect()
    }

    /// The first few, beginning with those that hold the step up.
    fn named(&self, members: &[&ApplicationProgress]) -> String {
        let record = self.summary.record.as_ref();
        let entry = |ApplicationProgress { application, status, .. }: &ApplicationProgress| {
            let has_failed = record.is_some_and(|it| it.current.lists_as_failed(application));
            match status {
                ProgressStatus::Healthy => (4, application.clone()),
                _ if has_failed => (0, format!("{application} (Failed)")),
                ProgressStatus::Progressing => (1, format!("{application} (Progressing)")),
                ProgressStatus::Pending => (2, format!("{application} (Pending)")),
                ProgressStatus::Waiting => (3, format!("{application} (Waiting)")),
            }
        };
        let mut entries: Vec<_> = members.iter().copied().map(entry).collect();
        entries.sort();
        some_of(entries.iter().map(|(_, text)| text), NAMED_IN_A_STEP)
    }
}

fn number(step: Option<usize>) -> String {
    step.map_or_else(|| "-".into(), |step| step.to_string())
}

fn tally(members: &[&ApplicationProgress]) -> String {
    let ready = members.iter().filter(|member| member.status == ProgressStatus::Healthy);
    format!("{}/{}", ready.count(), members.len())
}

/// How a step stands, in one word.
fn state(record: &Record, step: Option<usize>) -> &'static str {
    let Some(step) = step else { return "Unselected" };
    match record.state_of_step(step) {
        StepState::Waiting => "Waiting",
        StepState::NeedsApproval => "Unapproved",
        StepState::Open => "Open",
        StepState::Soaking => "Soaking",
        StepState::Passed => "Passed",
        StepState::Failed => "Failed",
        StepState::RollingBack => "Returning",
        StepState::OnEarlierChange => "Back",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::commands::rollout::summary::tests::summary;

    #[test]
    fn a_step_names_first_what_holds_it_up() {
        let failure = json!({"application": "f", "step": 1, "reason": "it\nbroke"});
        let halted = json!({"current": {"phase": "Halted", "step": 1, "failures": [failure]}});
        let members = [
            ("a", "1", "Healthy"),
            ("b", "1", "Healthy"),
            ("c", "1", "Waiting"),
            ("d", "1", "Pending"),
            ("f", "1", "Progressing"),
            ("g", "2", "Waiting"),
        ];
        let members = members.map(
            |(name, step, status)| json!({"application": name, "step": step, "status": status}),
        );
        let applications = serde_json::from_value(json!(members)).unwrap();
        let shown = Status { summary: summary(&halted, json!({})), applications }.describe();
        let expected = [
            "STATE     STEP   READY   APPLICATIONS",
            "Failed    1      2/5     f (Failed), d (Pending), c (Waiting), a and 1 more",
            "Waiting   2      0/1     g (Waiting)",
            "",
            "Change 7 has halted at step 1 of 2.",
            "Failed: f, in step 1: it broke.",
        ];
        assert_eq!(shown.lines().take(expected.len()).collect::<Vec<_>>(), expected);
    }
}
