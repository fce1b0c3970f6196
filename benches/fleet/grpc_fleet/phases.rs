//! What is done to the fleet, and how each step is timed.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::time::{sleep, timeout};

use super::{Args, agents::Agents, book::Record, progress::Progress, servers::Servers};
use crate::{
    fleet::{CLIENTS, Fleet, connect, in_parallel, number},
    rollout::Rollout,
    table::{Results, median},
};

const POLL: Duration = Duration::from_millis(50);
const SETTLING: Duration = Duration::from_mins(2);
/// How many sets' worth of Applications may be on their way. That keeps the hub busy, and leaves
/// no long backlog when the time to fill is up.
const SETS_UNDER_WAY: usize = 2;

pub(super) struct Run<'a> {
    pub(super) args: &'a Args,
    pub(super) fleet: &'a Fleet,
    pub(super) clusters: &'a [String],
    pub(super) servers: Servers<'a>,
    pub(super) agents: Agents,
    pub(super) progress: Progress,
    /// How many Applications the benchmark has created.
    pub(super) created: Cell<usize>,
}

impl Run<'_> {
    /// The agents, which have just been started, connect to an idle hub.
    pub(super) async fn connect(&self, results: &mut Results) -> anyhow::Result<()> {
        let started = Instant::now();
        results.seconds("until every agent is served", self.served_since(started).await? - started);
        let beaten = self.until("every heartbeat", || self.agents.last(|it| it.beaten)).await?;
        results.seconds("until each has sent a heartbeat", beaten - started);
        self.settle().await
    }

    /// Only this phase follows the Applications. In a later one, a watch that broke would add a
    /// list of them all to the API server's load.
    pub(super) async fn deliver(&self, results: &mut Results) -> anyhow::Result<()> {
        let client = connect(&self.fleet.hub).await?;
        tokio::select! {
            outcome = self.create_sets(results) => outcome,
            never = self.progress.follow(&client) => match never {},
        }
    }

    async fn create_sets(&self, results: &mut Results) -> anyhow::Result<()> {
        let (started, empty_mib) = (Instant::now(), self.servers.hub_peak_mib()?);
        for set in 0..usize::from(self.args.sets) {
            let done = (set + 1).saturating_sub(SETS_UNDER_WAY) * self.clusters.len();
            self.until("an earlier set", || (self.progress.healthy() >= done).then_some(()))
                .await?;
            if set > 0 && self.args.fill_for.is_some_and(|limit| started.elapsed() >= limit) {
                break;
            }
            let apps = self.fleet.set(format!("set-{set}"), self.clusters).await?;
            in_parallel(CLIENTS, &apps, async |app| {
                self.fleet.hub.client().create(&app.manifest()).await?;
                self.created.update(|created| created + 1);
                Ok(())
            })
            .await?;
        }
        let created = self.created.get();
        results.note("Applications", number(created));
        let is_done = || self.progress.healthy().min(self.progress.reported()) >= created;
        self.until("every Application", || is_done().then_some(())).await?;
        let took = started.elapsed();
        results.seconds("until all are Healthy and reported", took);
        results.note("time per Application (ms)", 1000.0 * took.as_secs_f64() / number(created));
        let grown = self.servers.hub_peak_mib()? - empty_mib;
        results.note("the hub's memory per Application (KiB)", 1024.0 * grown / number(created));
        Ok(())
    }

    pub(super) async fn rest(&self, results: &mut Results) -> anyhow::Result<()> {
        sleep(self.args.rest).await;
        results.seconds("for", self.args.rest);
        Ok(())
    }

    pub(super) async fn add_rolling_set(
        &self,
        rollout: &Rollout<'_>,
        results: &mut Results,
    ) -> anyhow::Result<()> {
        let started = Instant::now();
        let ended = self.patiently("the set", rollout.create()).await?;
        results.seconds("until it is on every cluster", ended - started);
        self.settle().await
    }

    pub(super) async fn restart(&self, results: &mut Results) -> anyhow::Result<()> {
        self.servers.restart_hub()?;
        self.recover(Instant::now(), results).await
    }

    pub(super) async fn reconnect(&self, results: &mut Results) -> anyhow::Result<()> {
        self.agents.shared.cut.notify_waiters();
        self.recover(Instant::now(), results).await
    }

    pub(super) async fn freeze(&self, results: &mut Results) -> anyhow::Result<()> {
        results.note("works", number(self.agents.records().map(|it| it.works).sum()));
        let started = Instant::now();
        self.fleet.switch_off().await?;

        let told = |it: Record| [it.signalled, it.ordered, it.frozen].into_iter().flatten().min();
        let last = self.until("every signal", || self.agents.last(told)).await?;
        results.seconds("until the last agent has been told to stop", last - started);

        // A cluster needs no order if the sweep has frozen all its works first.
        let stopped = |it: Record| it.ordered.into_iter().chain(it.frozen).min();
        let last = self.until("every order", || self.agents.last(stopped)).await?;
        let delays = self.agents.records().filter_map(stopped).map(|at| at - started);
        let usual = median(delays.map(|delay| delay.as_secs_f64())).context("there is no agent")?;
        results.note("until an agent has received its order, median (s)", usual);
        results.seconds("until the last has", last - started);
        let unordered = self.agents.records().filter(|it| it.ordered.is_none()).count();
        results.note("agents whose works were all frozen before any order", number(unordered));

        let frozen = self.until("every frozen work", || self.agents.last(|it| it.frozen)).await?;
        results.seconds("until every work has arrived frozen", frozen - started);
        let is_answered = || self.agents.records().all(|it| it.owed == 0);
        self.until("every answer", || is_answered().then_some(())).await?;
        results.seconds("until the hub has every answer", started.elapsed());
        Ok(())
    }

    /// Lets the hub finish, so that the next phase is measured alone.
    pub(super) async fn settle(&self) -> anyhow::Result<()> {
        let Ok(idle) = timeout(SETTLING, self.idle()).await else {
            eprintln!("The hub is not idle after {SETTLING:?}; going on all the same");
            return Ok(());
        };
        idle.map(drop)
    }

    pub(super) async fn patiently<T>(
        &self,
        what: &str,
        step: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let outcome = timeout(self.args.patience, step).await;
        outcome.with_context(|| format!("gave up waiting for {what}"))?
    }

    async fn recover(&self, started: Instant, results: &mut Results) -> anyhow::Result<()> {
        let served = self.served_since(started).await?;
        results.seconds("until every agent is served again", served - started);
        let idle = self.patiently("an idle hub", self.idle()).await?;
        results.seconds("until the hub is idle too", idle - started);
        Ok(())
    }

    async fn idle(&self) -> anyhow::Result<Instant> {
        self.servers.idle(number(self.clusters.len() / 100)).await
    }

    async fn served_since(&self, started: Instant) -> anyhow::Result<Instant> {
        let last = || self.agents.last(|it| it.served.filter(|at| *at >= started));
        self.until("every agent to be served", last).await
    }

    async fn until<T>(&self, what: &str, probe: impl Fn() -> Option<T>) -> anyhow::Result<T> {
        let poll = async {
            loop {
                match probe() {
                    Some(found) => return Ok(found),
                    None => sleep(POLL).await,
                }
            }
        };
        self.patiently(what, poll).await
    }
}
