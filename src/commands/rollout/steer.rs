//! The verbs that steer a rollout. Each writes an annotation on the set, which the hub answers.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};
use towline_runtime::{Api, Client};
use towline_schema::{
    meta::{Meta, ObjectKey},
    patch::guarded,
    rollout::{Members, Record, Request, Wait, annotation, is_paused},
};

use super::{SetName, Staged, Summary};
use crate::{commands::common::Common, flags::duration};

const POLL: Duration = Duration::from_millis(100);
/// The hub writes the set too, while a rollout is under way.
const MAX_CONFLICTS: usize = 10;

#[derive(Args)]
pub(super) struct RequestArgs {
    #[command(flatten)]
    pub(super) set: SetName,
    /// Do nothing unless the current change has this number
    #[arg(long, value_name = "N")]
    change: Option<u64>,
    /// How long to wait for the hub's answer
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
}

#[derive(Args)]
pub(super) struct ApproveArgs {
    /// A step to approve ahead of its turn [default: the one that waits]
    #[arg(long, value_name = "N")]
    step: Option<usize>,
    #[command(flatten)]
    pub(super) request: RequestArgs,
}

#[derive(Args)]
pub(super) struct UndoArgs {
    /// A change that completed, by its number in `rollout history` [default: the last good one]
    #[arg(long, value_name = "N")]
    to: Option<u64>,
    #[command(flatten)]
    pub(super) request: RequestArgs,
}

#[derive(Serialize)]
struct Granted {
    request: String,
    #[serde(flatten)]
    summary: Summary,
}

pub(super) async fn set_paused<K: Staged>(
    common: &Common,
    client: &Client,
    set: &K,
    paused: bool,
) -> anyhow::Result<()> {
    let patch =
        json!({"metadata": {"annotations": {annotation::PAUSED: paused.then_some("true")}}});
    let (key, was_paused) = (set.key(), is_paused(set));
    let summary = Api::<K>::new(client).merge_patch(&key, &patch).await?.summary();
    let request = if paused { "pause" } else { "resume" }.to_owned();
    common.print(&Granted { request, summary }, || match (was_paused, paused) {
        (true, true) => format!("{key} was paused already."),
        (false, false) => format!("{key} was not paused."),
        (true, false) => format!("Resumed {key}.\n{}", how_to_follow(K::MEMBERS, &key)),
        (false, true) => format!(
            "Paused {key}. Each {} keeps the change that it has, and nothing is rolled \
             back, until: towline rollout resume {}",
            K::MEMBERS.noun(),
            K::MEMBERS.argument(&key)
        ),
    })
}

impl ApproveArgs {
    pub(super) async fn run<K: Staged>(
        self,
        common: &Common,
        client: &Client,
        set: &K,
    ) -> anyhow::Result<()> {
        let asking = self.request.prepare(common, client, set)?;
        let Asking { key, change, record, .. } = &asking;
        let waiting = (record.waiting == Some(Wait::Approval)).then_some(record.current.step);
        let Some(step) = self.step.or(waiting) else {
            let ahead = record.current.phase.is_under_way();
            let ahead =
                if ahead { " To approve a step ahead of its turn, pass --step." } else { "" };
            bail!("no step of {key} waits for approval. {}{ahead}", record.headline());
        };
        let done = format!("Approved step {step} of change {}.", record.current.change);
        asking.send(Request::Approve { change: *change, step }, &done).await
    }
}

impl UndoArgs {
    pub(super) async fn run<K: Staged>(
        self,
        common: &Common,
        client: &Client,
        set: &K,
    ) -> anyhow::Result<()> {
        let asking = self.request.prepare(common, client, set)?;
        let request = Request::Undo { change: asking.change, to: self.to };
        let Record { current, good, .. } = asking.rehearse(request, &asking.record)?;
        let (key, from, to) = (&asking.key, current.change, good.unwrap_or_default());
        let caveat = match K::MEMBERS {
            Members::Applications => "Hooks run again, and data is not restored.",
            _ => "Data is not restored.",
        };
        common.confirm(&format!("Roll {key} back from change {from} to {to}? {caveat}"))?;
        asking.send(request, &format!("Rolling {key} back to change {to}. {caveat}")).await
    }
}

impl RequestArgs {
    pub(super) async fn retry(
        self,
        common: &Common,
        client: &Client,
        set: &impl Staged,
    ) -> anyhow::Result<()> {
        let asking = self.prepare(common, client, set)?;
        let done = format!("Rolling change {} out again.", asking.record.current.change);
        asking.send(Request::Retry { change: asking.change }, &done).await
    }

    fn prepare<'a, K: Staged>(
        &self,
        common: &'a Common,
        client: &Client,
        set: &K,
    ) -> anyhow::Result<Asking<'a, K>> {
        let (api, key, record) = (Api::new(client), set.key(), set.summary().record);
        let record = record.with_context(|| {
            format!("no rollout of {key} has begun; `towline explain {key}` says why")
        })?;
        let change = self.change.unwrap_or(record.current.change.number);
        Ok(Asking { common, api, key, record, change, patience: self.timeout })
    }
}

/// A request in the making.
struct Asking<'a, K> {
    common: &'a Common,
    api: Api<K>,
    key: ObjectKey,
    /// As the user saw it.
    record: Record,
    change: u64,
    patience: Duration,
}

impl<K: Staged> Asking<'_, K> {
    async fn send(&self, request: Request, done: &str) -> anyhow::Result<()> {
        let before = self.write(request).await?;
        let set = self.answer(request).await?;
        let after = Record::of(&set).unwrap_or_default();
        if !was_granted(request, &before, &after) {
            self.rehearse(request, &after)?;
            bail!("`{request}` was removed from {}, and has had no effect; try again", self.key);
        }
        let summary = set.summary();
        let next =
            if summary.paused { summary.in_full() } else { how_to_follow(K::MEMBERS, &self.key) };
        let granted = Granted { request: request.to_string(), summary };
        self.common.print(&granted, || format!("{done}\n{next}"))
    }

    /// What the hub would make of `record`.
    fn rehearse(&self, request: Request, record: &Record) -> anyhow::Result<Record> {
        let mut record = record.clone();
        let outcome = record.grant(request, Timestamp::now());
        outcome.with_context(|| format!("cannot {request} in {}", self.key))?;
        Ok(record)
    }

    /// Returns the record that the request was written beside.
    async fn write(&self, request: Request) -> anyhow::Result<Record> {
        let mut conflicts = 0;
        loop {
            let (set, text) = (self.read().await?, request.to_string());
            if let Some(other) = set.annotation(annotation::REQUEST).filter(|other| *other != text)
            {
                bail!("the hub has yet to answer `{other}`; {}", self.if_unanswered());
            }
            let record = Record::of(&set).unwrap_or_default();
            self.rehearse(request, &record)?;
            let patch = json!({"metadata": {"annotations": {annotation::REQUEST: text}}});
            match self.api.merge_patch(&self.key, &guarded(set.meta(), patch)).await {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
                written => return Ok(written.map(|_| record)?),
            }
        }
    }

    /// The set, once the hub has taken the request off it.
    async fn answer(&self, request: Request) -> anyhow::Result<K> {
        let asked = Instant::now();
        loop {
            let set = self.read().await?;
            if set.annotation(annotation::REQUEST) != Some(&request.to_string()) {
                return Ok(set);
            }
            ensure!(
                asked.elapsed() < self.patience,
                "the hub has not answered `{request}` within {}, and will when it can; {}",
                humantime::format_duration(self.patience),
                self.if_unanswered()
            );
            sleep(POLL).await;
        }
    }

    async fn read(&self) -> anyhow::Result<K> {
        let set = self.api.get(&self.key).await?;
        set.with_context(|| format!("{} {} is gone", K::kind(&()), self.key))
    }

    fn if_unanswered(&self) -> String {
        let ObjectKey { namespace, name } = &self.key;
        format!(
            "check that `towline hub` is running. To withdraw that request: \
             kubectl annotate {} {name} -n {namespace} {}-",
            K::kind(&()).to_lowercase(),
            annotation::REQUEST
        )
    }
}

/// The hub removes a request that it refuses too, and may have gone further since it answered.
fn was_granted(request: Request, before: &Record, after: &Record) -> bool {
    let mut rollouts = [&after.current].into_iter().chain(&after.history);
    rollouts.any(|rollout| match request {
        Request::Approve { change, step } => {
            rollout.change.number == change && rollout.approved.contains(&step)
        }
        Request::Undo { change, to } => {
            let good = after.good.as_ref().map(|good| good.number);
            rollout.change.number == change && rollout.undone && (to.is_none() || to == good)
        }
        // A retry has the same revisions under a later number.
        _ => {
            let retried = &before.current.change;
            rollout.change.number > retried.number && rollout.change.revisions == retried.revisions
        }
    })
}

fn how_to_follow(members: Members, set: &ObjectKey) -> String {
    format!("To follow it: towline rollout status {}", members.argument(set))
}

#[cfg(test)]
mod tests {
    use towline_schema::rollout::{Change, Phase};

    use super::*;

    #[test]
    fn a_request_that_a_newer_change_has_overtaken_was_not_granted() {
        let (now, change) =
            (Timestamp::UNIX_EPOCH, |name: &str| Change::new(String::new(), vec![name.into()]));
        let cases = [
            ("approve 2 step 1", Phase::Progressing),
            ("retry 2", Phase::Halted),
            ("undo 2", Phase::Halted),
            ("undo 2 to 1", Phase::Completed),
        ];
        for (text, phase) in cases {
            let (request, mut before) = (text.parse().unwrap(), Record::default());
            before.steps = 1;
            for (name, phase) in [("good", Phase::Completed), ("bad", phase)] {
                before.begin(change(name), now);
                before.current.phase = phase;
            }
            let (mut granted, mut overtaken) = (before.clone(), before.clone());
            granted.grant(request, now).unwrap();
            assert!(was_granted(request, &before, &granted), "{text}");
            for record in [&mut granted, &mut overtaken] {
                record.begin(change("newer"), now);
            }
            let seen = [granted, overtaken].map(|after| was_granted(request, &before, &after));
            assert_eq!(seen, [true, false], "{text}");
        }
    }
}
