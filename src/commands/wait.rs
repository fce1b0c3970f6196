//! `towline wait`: for pipelines, until the current spec, or a commit, is Ready everywhere.

mod generation;
mod progress;
mod revision;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{bail, ensure};
use clap::Args;
use tokio::time::{Instant, sleep, timeout};
use towline_runtime::{Api, Client};
use towline_schema::{meta::Meta, rollout::Record, subject::Kind, text::short_revision};

use self::{
    progress::{Progress, failures_since, first_unfailed},
    revision::{Wanted, origins},
};
use super::{
    common::Common,
    interruption::interruptible,
    replica_set,
    status::application_table,
    survey::{Span, Survey},
    terminal::printable,
};
use crate::flags::{Switch, duration};

/// A look at a large set takes a while, so a burst of changes gets one look for several.
const PAUSE: Duration = Duration::from_millis(20);
/// An obstacle can clear without any change of standing.
const OBSTACLE_POLL: Duration = Duration::from_secs(1);
/// What Git gets in a wait that looks only once.
const GIT_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Args)]
pub(crate) struct WaitArgs {
    /// An ApplicationSet, an Application or a ManifestWorkReplicaSet
    name: String,
    /// Wait for this commit, or a later one that contains it
    #[arg(long, value_parser = revision::hash, value_name = "COMMIT")]
    revision: Option<String>,
    /// When to give up; 0 looks once
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
    /// Let --revision read repositories on this machine's disk
    #[arg(long, env = "TOWLINE_ALLOW_LOCAL_REPOSITORIES", switch = false)]
    allow_local_repositories: bool,
    #[command(flatten)]
    common: Common,
}

impl WaitArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        interruptible(Box::pin(self.wait())).await
    }

    async fn wait(&self) -> anyhow::Result<()> {
        let (start, looks_once) = (Instant::now(), self.timeout.is_zero());
        let left = || self.timeout.saturating_sub(start.elapsed());
        let client = self.common.connect().await?;
        if let Some(set) = replica_set::find(&self.common, &client, &self.name).await? {
            ensure!(
                self.revision.is_none(),
                "a ManifestWorkReplicaSet has no commits; leave out --revision"
            );
            return replica_set::wait::until_ready(&self.common, &client, set.key(), self.timeout)
                .await;
        }
        // First, because a survey might see the set's new status before its new Applications.
        if !looks_once
            && let Ok(outcome) = timeout(self.timeout, self.until_generated(&client)).await
        {
            outcome?;
        }
        let survey = Survey::open(&self.common, client, Some(&self.name), Span::Ongoing).await?;
        let wanted = |hash| Wanted::new(hash, self.allow_local_repositories, looks_once);
        let mut wanted = self.revision.clone().map(wanted);
        let since = record(&survey).as_ref().map_or(0, first_unfailed);
        let (mut changes, mut has_warned) = (survey.board.changes(), false);
        loop {
            let mut progress = Progress::of(&survey, wanted.as_ref(), since);
            if let Some(wanted) = wanted.as_mut().filter(|_| !progress.ready) {
                ask(wanted, &survey, since).await;
                if looks_once {
                    drop(timeout(GIT_PATIENCE, wanted.hear_all()).await);
                    progress = Progress::of(&survey, Some(wanted), since);
                }
            }
            if progress.ready || progress.failed || left().is_zero() {
                let doubt = wanted.and_then(|it| it.doubt().or_else(|| it.delay()));
                return self.conclude(&progress, doubt.as_deref());
            }
            if let Some(doubt) = wanted.as_ref().and_then(Wanted::doubt).filter(|_| !has_warned) {
                eprintln!("warning: {}", printable(&doubt));
                has_warned = true;
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = survey.set_changed() => {}
                Some(()) = async { wanted.as_mut()?.hear().await } => {}
                () = sleep(left().min(OBSTACLE_POLL)) => {}
            }
            sleep(PAUSE).await;
        }
    }

    fn conclude(&self, progress: &Progress, doubt: Option<&str>) -> anyhow::Result<()> {
        let (name, count) = (&self.name, progress.applications);
        let plural = if count == 1 { "" } else { "s" };
        let with = self.revision.as_deref().map(|hash| format!(" with {}", short_revision(hash)));
        let with = with.unwrap_or_default();
        self.common.print(progress, || match &progress.stragglers[..] {
            _ if progress.ready => {
                let exempt = progress.exemption().unwrap_or_default();
                format!("{name} is Synced and Healthy{with}: {count} Application{plural}.{exempt}")
            }
            [] => format!("{name} is not ready."),
            stragglers => application_table(stragglers, false),
        })?;
        if let Some(why) = progress.obstacle.as_ref().filter(|_| progress.failed) {
            bail!("{name} will not become ready{with}. {why}");
        } else if !progress.ready {
            let (waited, why) = (humantime::format_duration(self.timeout), progress.why_not());
            let doubt = doubt.map(|doubt| format!("\nAlso, {doubt}")).unwrap_or_default();
            bail!(
                "{name} is not ready{with} after {waited}: {why} Try `towline explain {name}`.{doubt}"
            );
        }
        Ok(())
    }

    async fn until_generated(&self, client: &Client) -> anyhow::Result<()> {
        let subject = self.common.locate(client, &self.name).await?;
        if !subject.may_be(Kind::ApplicationSet) {
            return Ok(());
        }
        let (sets, key) = (Api::new(client), subject.key);
        if self.revision.is_some() {
            generation::refresh(&sets, &key).await;
        }
        generation::until_current(&sets, &key).await;
        Ok(())
    }
}

fn record(survey: &Survey) -> Option<Record> {
    survey.rollouts().pop()?.record
}

/// Asks Git about every revision that a cluster reports, or that a rollout brings or returns to.
async fn ask(wanted: &mut Wanted, survey: &Survey, since: u64) {
    let origins = survey.applications().iter().flat_map(|app| origins(app)).collect();
    let mut revisions = BTreeSet::new();
    for row in survey.overview().applications {
        let reported = row.standing.revision.iter().flat_map(|joined| joined.split(','));
        revisions.extend(reported.map(str::to_owned));
    }
    if let Some(record) = record(survey) {
        let failed = failures_since(&record, since).map(|rollout| &rollout.change);
        let changes = failed.chain([&record.current.change]).chain(&record.good);
        revisions.extend(changes.flat_map(|change| change.revisions.clone()));
    }
    let namespace = survey.subject.as_ref().map_or("", |subject| &subject.namespace);
    wanted.ask((&survey.client, namespace), &origins, &revisions).await;
}
