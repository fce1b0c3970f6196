//! `towline wait`: for pipelines, until the current spec is Synced and Healthy everywhere.

use std::time::Duration;

use anyhow::bail;
use clap::Args;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use towline_runtime::Api;
use towline_schema::{argo::ApplicationSet, meta::Meta, pull};
use towline_status_aggregator::Row;

use super::{
    common::Common,
    status::application_table,
    survey::{Span, Survey, why_unselected},
};
use crate::flags::duration;

/// A look at a large set takes a while, so a burst of changes gets one look for several.
const PAUSE: Duration = Duration::from_millis(20);
const SET_POLL: Duration = Duration::from_millis(250);
const NAMED_STRAGGLERS: usize = 5;

#[derive(Args)]
pub(crate) struct WaitArgs {
    /// An ApplicationSet or an Application
    name: String,
    /// When to give up; 0 looks once
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Progress {
    ready: bool,
    applications: usize,
    stragglers: Vec<Row>,
    /// Why the wait cannot succeed, whatever the stragglers do.
    obstacle: Option<String>,
}

impl WaitArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let start = Instant::now();
        // First, because a survey might see the set's new status before its new Applications.
        if let Ok(outcome) = timeout(self.timeout, self.until_generated()).await {
            outcome?;
        }
        let survey = Survey::open(&self.common, Some(&self.name), Span::Ongoing).await?;
        let mut changes = survey.board.changes();
        let until_ready = async {
            loop {
                let progress = Progress::of(&survey);
                if progress.ready {
                    return progress;
                }
                // An obstacle can clear without any change of standing.
                drop(timeout(Duration::from_secs(1), changes.changed()).await);
                sleep(PAUSE).await;
            }
        };
        let progress = timeout(self.timeout.saturating_sub(start.elapsed()), until_ready).await;
        let progress = progress.unwrap_or_else(|_| Progress::of(&survey));
        let (name, count) = (&self.name, progress.applications);
        let plural = if count == 1 { "" } else { "s" };
        self.common.print(&progress, || match &progress.stragglers[..] {
            _ if progress.ready => {
                format!("{name} is Synced and Healthy: {count} Application{plural}.")
            }
            [] => format!("{name} is not ready."),
            stragglers => application_table(stragglers, false),
        })?;
        if !progress.ready {
            let waited = humantime::format_duration(self.timeout);
            bail!(
                "{name} is not ready after {waited}: {} Try `towline explain {name}`.",
                progress.why_not()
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
        {
            sleep(SET_POLL).await;
        }
        Ok(())
    }
}

impl Progress {
    fn of(survey: &Survey) -> Self {
        let mut stragglers = survey.overview().applications;
        let applications = stragglers.len();
        stragglers.retain(|row| !row.standing.is_ready());

        let sources = survey.board.sources();
        let failures =
            [sources.applications.failure(), sources.works.failure(), sources.clusters.failure()];
        let unreadable = failures.into_iter().flatten().next().map(|error| format!("{error}."));
        // A set may hold Applications that are delivered some other way, beside ours.
        let unselected = || {
            let members = survey.applications();
            let mut meant =
                members.iter().filter(|app| applications == 0 || pull::is_labelled(app));
            meant.find_map(|app| {
                Some(format!("{} is not delivered. {}", app.name(), why_unselected(app)?))
            })
        };
        let empty = || (applications == 0).then(|| "it has no Applications.".to_owned());
        let ungenerated = || survey.ungenerated().pop().map(|set| format!("{}.", set.reason));
        let obstacle = unreadable.or_else(ungenerated).or_else(unselected).or_else(empty);
        Self {
            ready: stragglers.is_empty() && obstacle.is_none(),
            applications,
            stragglers,
            obstacle,
        }
    }

    fn why_not(&self) -> String {
        self.obstacle.clone().unwrap_or_else(|| {
            let named = self.stragglers.iter().take(NAMED_STRAGGLERS).map(|row| &row.standing);
            let named: Vec<_> = named
                .map(|standing| format!("{} on {}", standing.name, standing.cluster))
                .collect();
            let more = self.stragglers.len() - named.len();
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            format!("still waiting for {}{more}.", named.join(", "))
        })
    }
}
