//! Writing each Application's standing into its status on the hub.

mod plan;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use towline_runtime::{Error, Next, Shutdown};
use towline_schema::{
    meta::{Meta, ObjectKey},
    patch::guarded,
};
use towline_switch::Switch;

use self::plan::{Step, plan};
use crate::{
    Board, Stage,
    gate::{GatedQueue, Needs, model_of},
    rush::Rush,
};

const WORKERS: usize = 4;
/// How soon a status that someone else wrote is put right. The pause keeps a rival, such as an
/// Argo CD on the hub that was not told to skip the Application, from causing a busy loop.
const REPAIR_AFTER: Duration = Duration::from_secs(1);
/// A set's report is written by then. An Application's schema makes its write far more work for the
/// API server, which would slow the report down.
const BEHIND_THE_REPORT: Duration = Duration::from_millis(15);

pub(crate) struct Reflector {
    board: Board,
    pending: GatedQueue,
    rush: Rush,
}

impl Reflector {
    pub(crate) fn new(board: &Board, switch: &Switch, rush: &Rush) -> Self {
        let pending = GatedQueue::new("application-status", switch);
        let on_change = pending.clone();
        board.subscribe(move |_, new| match new {
            Some(it) if it.set.is_some() && it.stage == Stage::Reported => {
                on_change.add_after(it.key(), BEHIND_THE_REPORT);
            }
            Some(it) => on_change.add(it.key()),
            None => {}
        });
        let queue = pending.queue.clone();
        board.sources().applications.subscribe(move |old, new| {
            if let Some((_, app)) = old.zip(new).filter(|(old, new)| old.status != new.status) {
                queue.add_after(app.key(), REPAIR_AFTER);
            }
        });
        Self { board: board.clone(), pending, rush: rush.clone() }
    }

    pub(crate) fn revisit_all(&self) {
        self.board.all().iter().for_each(|standing| self.pending.add(standing.key()));
    }

    pub(crate) async fn run(&self, shutdown: &Shutdown) {
        self.pending.run(WORKERS, &self.rush, shutdown, |key| self.reconcile(key)).await;
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let gate = self.pending.begin(&key);
        let applications = &self.board.sources().applications;
        let Some((application, standing)) = applications.get(&key).zip(self.board.get(&key)) else {
            return Ok(Next::Idle);
        };
        let now = Timestamp::now();
        if let Some(patience) = self.rush.patience(&application, &standing, now) {
            return Ok(self.pending.put_off.add(key, patience));
        }
        let writes = match plan(&application, &standing, now) {
            Step::Wait(delay) => return Ok(Next::After(delay)),
            Step::Write(writes)
                if !writes.is_empty()
                    && gate.is_open(Needs::AnyOf(vec![model_of(&application)])).await =>
            {
                writes
            }
            Step::Write(_) => return Ok(Next::Idle),
        };
        // The guard keeps others' conditions, and keeps a status off a spec that it is not about.
        let mut read = application;
        for status in writes {
            let patch = guarded(&read.metadata, json!({"status": status}));
            read = match applications.merge_patch(&key, &patch).await {
                Err(error) if error.is_not_found() => break,
                written => written?,
            };
        }
        Ok(Next::Idle)
    }
}
