//! Keeping one report for each ApplicationSet.

mod build;
mod pace;
mod plan;
#[cfg(test)]
mod tests;
mod turns;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

pub(crate) use build::summarize;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_runtime::{Api, Cache, Client, Error, Next, Preconditions, Scope, Shutdown};
use towline_schema::{
    argo::ApplicationSet,
    meta::{Meta, ObjectKey},
    pull::Model,
    report::MulticlusterApplicationSetReport as Report,
};
use towline_switch::Switch;

use self::{
    pace::Pace,
    plan::{Action, Observed, Owner, plan},
    turns::Turns,
};
use crate::{
    Board, Stage, Standing,
    gate::{GatedQueue, Needs, model_of},
    rush::Rush,
};

const WORKERS: usize = 8;
/// A lone delivery is over by then, and has not had to share the API server with its report.
const HEAD_START: Duration = Duration::from_millis(100);

pub(crate) struct Reporter {
    board: Board,
    reports: Cache<Report>,
    sets: Cache<ApplicationSet>,
    pending: GatedQueue,
    rush: Rush,
    paces: Mutex<HashMap<ObjectKey, Pace>>,
    turns: Turns,
    /// Sets that are known to have been deleted, and whose Applications may still linger.
    deleted_sets: Arc<Mutex<HashSet<ObjectKey>>>,
}

impl Reporter {
    pub(crate) fn new(client: &Client, board: &Board, switch: &Switch, rush: &Rush) -> Self {
        let shared = board.sources().sets.clone();
        let reporter = Self {
            board: board.clone(),
            reports: Cache::start(Api::new(client), Scope::all()),
            sets: shared.unwrap_or_else(|| Cache::start(Api::new(client), Scope::all())),
            pending: GatedQueue::new("reports", switch),
            rush: rush.clone(),
            paces: Mutex::default(),
            turns: Turns::default(),
            deleted_sets: Arc::default(),
        };
        let pending = reporter.pending.clone();
        board.subscribe(move |old, new| {
            let sets = old.into_iter().chain(new).filter_map(Standing::set_key);
            sets.for_each(|set| pending.add(set));
        });
        let pending = reporter.pending.clone();
        reporter.reports.subscribe(move |old, new| {
            new.or(old).into_iter().for_each(|report| pending.add(report.key()));
        });
        let (pending, deleted) = (reporter.pending.clone(), Arc::clone(&reporter.deleted_sets));
        reporter.sets.subscribe(move |old, new| {
            let Some(key) = new.or(old).map(Meta::key) else { return };
            match new {
                Some(_) => deleted.lock().remove(&key),
                None => deleted.lock().insert(key.clone()),
            };
            if old.map(Meta::uid_str) != new.map(Meta::uid_str) {
                pending.add(key);
            }
        });
        reporter
    }

    pub(crate) fn revisit_all(&self) {
        let wanted = self.board.all().into_iter().filter_map(|standing| standing.set_key());
        let existing = self.reports.all().into_iter().map(|report| report.key());
        wanted.chain(existing).for_each(|set| self.pending.add(set));
    }

    pub(crate) async fn run(&self, shutdown: &Shutdown) {
        let caches = async {
            self.reports.synced().await;
            // Without ApplicationSets, reports are still written. They are just never removed.
            drop(self.sets.first_attempt().await);
        };
        if shutdown.run_until_cancelled(caches).await.is_some() {
            self.pending.run(WORKERS, &self.rush, shutdown, |set| self.reconcile(set)).await;
        }
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        if let Some(pause) = self.paces.lock().get(&key).and_then(|pace| pace.pause(Instant::now()))
        {
            return Ok(Next::After(pause));
        }
        let turn = self.turns.take(self.board.size_of_set(&key)).await;
        let gate = self.pending.begin(&key);
        let (members, live) = (self.board.of_set(&key), self.reports.get(&key));
        if live.is_none()
            && let Some(patience) = self.patience(&members)
        {
            return Ok(self.pending.put_off.add(key, patience));
        }
        if live.is_none() && self.gives_way(&key, &members) {
            return Ok(Next::After(HEAD_START));
        }
        let set = self.sets.get(&key);
        let owner = match &set {
            Some(set) => Owner::Present(set),
            None if self.deleted_sets.lock().contains(&key) => Owner::Deleted,
            None if self.sets.is_synced() => Owner::Absent,
            None => Owner::Unknown,
        };
        if members.is_empty() && live.is_none() {
            self.paces.lock().remove(&key);
            self.deleted_sets.lock().remove(&key);
        }
        // The first test spares the usual pass a look at every member.
        if gate.is_shut(&Needs::Both)
            && !members.is_empty()
            && gate.is_shut(&self.needs_of(&members))
        {
            // The sweep changes every member, so even this much is worth pacing.
            self.paces.lock().entry(key).or_default().charge(members.len(), Instant::now());
            return Ok(Next::Idle);
        }
        let seen = Observed { key: &key, members: &members, owner, live: live.as_deref() };
        let action = plan(&seen);
        drop(turn);
        if let Some(action) = action
            && gate.is_open(self.needs_of(&members)).await
        {
            self.execute(&key, action).await?;
            self.paces.lock().entry(key).or_default().charge(members.len(), Instant::now());
        }
        Ok(Next::Idle)
    }

    /// How long a set's first report can wait, if it has members and every one of them can.
    fn patience(&self, members: &[Arc<Standing>]) -> Option<Duration> {
        let (applications, now) = (&self.board.sources().applications, Timestamp::now());
        let of = |it: &Arc<Standing>| self.rush.patience(&*applications.get(&it.key())?, it, now);
        members.iter().map(of).collect::<Option<Vec<_>>>()?.into_iter().min()
    }

    /// Whether a set's first report now lets its deliveries go ahead, which it does once.
    fn gives_way(&self, key: &ObjectKey, members: &[Arc<Standing>]) -> bool {
        let mut paces = self.paces.lock();
        let gives_way =
            !paces.contains_key(key) && members.iter().any(|it| it.stage == Stage::NoWork);
        if gives_way {
            paces.insert(key.clone(), Pace::starting_at(Instant::now() + HEAD_START));
        }
        gives_way
    }

    /// The models under which a report may be written. An empty one could be of either.
    fn needs_of(&self, members: &[Arc<Standing>]) -> Needs {
        if members.is_empty() {
            return Needs::Both;
        }
        let applications = &self.board.sources().applications;
        let has = |model| {
            members
                .iter()
                .filter_map(|it| applications.get(&it.key()))
                .any(|app| model_of(&app) == model)
        };
        Needs::AnyOf(Model::ALL.into_iter().filter(|&model| has(model)).collect())
    }

    async fn execute(&self, key: &ObjectKey, action: Action) -> Result<(), Error> {
        match action {
            Action::Create(report) => self.reports.create(key, &report).await.map(drop),
            Action::Replace(report) => self.reports.replace(key, &report).await.map(drop),
            Action::Delete { uid } => {
                // If the set does exist, its event is on the way.
                if self.sets.api().get(key).await?.is_none() {
                    self.deleted_sets.lock().insert(key.clone());
                    let same_report = Preconditions { uid: &uid, resource_version: None };
                    self.reports.api().delete(key, same_report).await?;
                }
                Ok(())
            }
        }
    }
}
