//! `towline wait`: for pipelines, until the current spec, or a commit, is Ready everywhere.

mod progress;
mod revision;

use std::{collections::BTreeSet, time::Duration};

use anyhow::bail;
use clap::Args;
use tokio::time::{Instant, sleep, timeout};
use towline_runtime::Api;
use towline_schema::{argo::ApplicationSet, text::short_revision};

use self::{
    progress::Progress,
    revision::{Wanted, origins},
};
use super::{
    common::Common,
    rollout::Summary,
    status::application_table,
    survey::{Span, Survey},
    terminal::printable,
};
use crate::flags::{Switch, duration};

/// A look at a large set takes a while, so a burst of changes gets one look for several.
const PAUSE: Duration = Duration::from_millis(20);
const SET_POLL: Duration = Duration::from_millis(250);
/// An obstacle can clear without any change of standing.
const OBSTACLE_POLL: Duration = Duration::from_secs(1);
/// What Git gets even if the wait has less left, so that a single look can ask it.
const GIT_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Args)]
pub(crate) struct WaitArgs {
    /// An ApplicationSet or an Application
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
        let start = Instant::now();
        let left = || self.timeout.saturating_sub(start.elapsed());
        // First, because a survey might see the set's new status before its new Applications.
        if let Ok(outcome) = timeout(self.timeout, self.until_generated()).await {
            outcome?;
        }
        let survey = Survey::open(&self.common, Some(&self.name), Span::Ongoing).await?;
        let mut wanted =
            self.revision.clone().map(|hash| Wanted::new(hash, self.allow_local_repositories));
        let (mut changes, mut doubt) = (survey.board.changes(), None);
        loop {
            let mut progress = Progress::of(&survey, wanted.as_ref());
            if let Some(wanted) = wanted.as_mut().filter(|_| !progress.ready) {
                let learnt = timeout(left().max(GIT_PATIENCE), learn(wanted, &survey)).await;
                let slow = learnt.err().map(|_| "Git did not answer in time.".to_owned());
                let was_sure = doubt.is_none();
                (doubt, progress) = (slow.or(wanted.doubt()), Progress::of(&survey, Some(wanted)));
                if let Some(doubt) = doubt.as_ref().filter(|_| was_sure && !left().is_zero()) {
                    eprintln!("warning: {}", printable(doubt));
                }
            }
            if progress.ready || progress.failed || left().is_zero() {
                return self.conclude(&progress, doubt.as_deref());
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = survey.set_changed() => {}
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
                format!("{name} is Synced and Healthy{with}: {count} Application{plural}.")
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

    /// Returns at once if there is no such set, or if this user may not read it.
    async fn until_generated(&self) -> anyhow::Result<()> {
        let client = self.common.connect().await?;
        let (sets, key) =
            (Api::<ApplicationSet>::new(&client), self.common.key(&client, &self.name)?);
        while let Ok(Some(set)) = sets.get(&key).await
            && (set.is_status_stale() || set.error().is_some())
            && !(set.is_rolling() && Summary::of(&set).has_failed())
        {
            sleep(SET_POLL).await;
        }
        Ok(())
    }
}

/// Asks Git about every revision that a cluster reports, or that a rollout brings or returns to.
async fn learn(wanted: &mut Wanted, survey: &Survey) {
    let origins = survey.applications().iter().flat_map(|app| origins(app)).collect();
    let mut revisions = BTreeSet::new();
    for row in survey.overview().applications {
        let reported = row.standing.revision.iter().flat_map(|joined| joined.split(','));
        revisions.extend(reported.map(str::to_owned));
    }
    for record in survey.rollouts().into_iter().filter_map(|rollout| rollout.record) {
        let changes = [record.current.change].into_iter().chain(record.good);
        revisions.extend(changes.flat_map(|change| change.revisions));
    }
    let namespace = survey.subject.as_ref().map_or("", |subject| &subject.namespace);
    wanted.learn((&survey.client, namespace), &origins, &revisions).await;
}
