//! `towline cluster upgrade`: gives the agents another image, in stages.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{bail, ensure};
use clap::Args;
use futures::future::join_all;
use serde_json::json;
use towline_clusters::upgrade::{Image, Progress, Request, State, progress_by_cluster, upgrade};
use towline_runtime::{Api, Client, Scope};
use towline_schema::{cluster::ManagedCluster, meta::Meta};

use crate::{
    commands::{
        common::Common,
        terminal::{printable, table},
    },
    flags::duration,
};

const LONGEST: Duration = Duration::from_hours(1);

#[derive(Args)]
pub(super) struct UpgradeArgs {
    /// The image for the agents to run
    #[arg(long)]
    image: Image,
    /// Only the clusters with these labels, such as env=dev [default: all]
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// The most clusters in one stage. The first has one, and each next one twice as many
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=100), value_name = "N")]
    max_stage: u8,
    /// How long a new pod may take to reach the hub
    #[arg(long, default_value = "5m", value_parser = seconds_to_an_hour, value_name = "DURATION")]
    timeout: Duration,
    /// How long a new pod must work before the old one goes
    #[arg(long, default_value = "1m", value_parser = seconds_to_an_hour, value_name = "DURATION")]
    soak: Duration,
}

impl UpgradeArgs {
    pub(super) async fn run(self, common: &Common) -> anyhow::Result<()> {
        let hub = common.connect().await?;
        let clusters = self.clusters(&hub).await?;
        let (image, total) = (&self.image, clusters.len());
        let plural = if total == 1 { "" } else { "s" };
        common.confirm(&format!("Run {image} as the agent of {total} cluster{plural}?"))?;

        let request = Request::new(image.clone(), self.timeout, self.soak);
        let (mut outcomes, mut rest) = (BTreeMap::<&str, Progress>::new(), clusters.as_slice());
        while let Some(size) = stage_size(outcomes.values().map(|it| it.state), self.max_stage)
            && !rest.is_empty()
        {
            let (stage, later) = rest.split_at(size.min(rest.len()));
            eprintln!("Upgrading {} ({} of {total} done)", stage.join(", "), outcomes.len());
            let results = join_all(stage.iter().map(async |name| {
                let outcome = upgrade(&hub, name, &request).await;
                eprintln!("  {name}: {}", printable(&describe(&outcome)));
                (name.as_str(), outcome)
            }));
            outcomes.extend(results.await);
            rest = later;
        }

        let result = json!({"image": image, "clusters": outcomes, "notStarted": rest});
        common.print(&result, || {
            let tried = outcomes.iter().map(|(name, it)| [name.to_string(), describe(it)]);
            let others = rest.iter().map(|name| [name.clone(), "Not started".into()]);
            table(["CLUSTER", "UPGRADE"], tried.chain(others))
        })?;
        if let Some((name, outcome)) = outcomes.iter().find(|(_, it)| it.state.halts()) {
            bail!("halted at cluster {name}: {}. Repeat the command to try again", outcome.message);
        }
        let left = outcomes.values().filter(|outcome| !outcome.state.is_done()).count();
        ensure!(left == 0, "{left} of {total} agents were left as they are; the output says why");
        Ok(())
    }

    /// By name, except that a repeated command begins where the last one stopped.
    async fn clusters(&self, hub: &Client) -> anyhow::Result<Vec<String>> {
        let scope = Scope::all().labels(self.selector.as_deref().unwrap_or_default());
        let name = |cluster: ManagedCluster| Some(cluster.name().to_owned());
        let mut names = Api::new(hub).list_where(&scope, name).await?;
        ensure!(
            !names.is_empty(),
            "no cluster matches; `towline cluster list -o json` shows labels"
        );
        let last = progress_by_cluster(hub).await?;
        names.sort_by_cached_key(|name| {
            let state = last.get(name).filter(|it| it.image == self.image).map(|it| it.state);
            (!state.is_some_and(|state| state.is_under_way() || state.halts()), name.clone())
        });
        Ok(names)
    }
}

/// `None` once the rollout has halted. Only an agent that has passed a trial earns a wider stage.
fn stage_size(mut states: impl Iterator<Item = State>, most: u8) -> Option<usize> {
    let size = states.try_fold(1, |size, state| {
        (!state.halts()).then_some(size + usize::from(state == State::Upgraded))
    })?;
    Some(size.min(most.into()))
}

fn describe(progress: &Progress) -> String {
    match progress.message.as_str() {
        "" => format!("{:?}", progress.state),
        message => format!("{:?}: {message}", progress.state),
    }
}

fn seconds_to_an_hour(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|time| (Duration::from_secs(1)..=LONGEST).contains(time))
        .ok_or("choose from 1s to 1h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stages_double_with_success_and_end_with_failure() {
        use State::{Refused, RolledBack, Silent, Unchanged, Unknown, Upgraded};
        let cases: [(&[State], _); 7] = [
            (&[], Some(1)),
            (&[Silent, Refused, Unchanged], Some(1)),
            (&[Upgraded], Some(2)),
            (&[Upgraded; 3], Some(4)),
            (&[Upgraded; 7], Some(5)),
            (&[Upgraded, RolledBack, Upgraded], None),
            (&[Unknown], None),
        ];
        for (states, expected) in cases {
            assert_eq!(stage_size(states.iter().copied(), 5), expected, "{states:?}");
        }
    }
}
