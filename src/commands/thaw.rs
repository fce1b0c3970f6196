//! `towline thaw`: delivers to frozen works again.

use anyhow::{bail, ensure};
use clap::Args;
use serde::Serialize;
use towline_propagation::admin::{self, NotThawed};
use towline_runtime::Client;
use towline_schema::pull::{Model, PullWork};
use towline_switch::{Found, State, States};

use super::{
    common::Common,
    works::{Selection, WorkRef, Works, none_found},
};
use crate::hub::ManifestLimit;

#[derive(Args)]
pub(crate) struct ThawArgs {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    hub: HubNamespace,
    #[command(flatten)]
    limit: ManifestLimit,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub(super) struct HubNamespace {
    /// The namespace of the switch, if the hub has more than one
    #[arg(long, env = "TOWLINE_HUB_NAMESPACE", value_name = "NAMESPACE")]
    hub_namespace: Option<String>,
}

impl HubNamespace {
    /// The position for each model. Of several switches, one that is not on counts.
    async fn states(&self, client: &Client) -> anyhow::Result<(States, Vec<Found>)> {
        let switches = towline_switch::find(client, self.hub_namespace.as_deref()).await?;
        let [basic, agent] = Model::ALL.map(|model| {
            let mut states = switches.iter().map(|switch| switch.states.of(model));
            states.find(|state| !state.is_enabled()).cloned().unwrap_or(State::Enabled)
        });
        Ok((States { basic, agent }, switches))
    }

    /// Why the hub would not deliver or delete one of `works` now, if it would not.
    pub(super) async fn obstacle(
        &self,
        client: &Client,
        mut works: impl Iterator<Item = PullWork<'_>>,
    ) -> anyhow::Result<Option<String>> {
        let (_, switches) = self.states(client).await?;
        Ok(works.find_map(|work| obstacle(&switches, work.model())))
    }
}

fn obstacle(switches: &[Found], model: Model) -> Option<String> {
    switches.iter().find_map(|Found { namespace, states, .. }| match states.of(model) {
        State::Enabled => None,
        State::Disabled => Some(format!("{} is disabled in namespace {namespace}", model.title())),
        State::Doubt(doubt) => {
            Some(format!("the switch in namespace {namespace} is in doubt: {doubt}"))
        }
    })
}

pub(crate) async fn run(args: ThawArgs) -> anyhow::Result<()> {
    let ThawArgs { selection, hub, limit, common } = args;
    let client = common.connect().await?;
    let (states, switches) = hub.states(&client).await?;
    let refuse_for = |model| match obstacle(&switches, model) {
        Some(why) => {
            bail!("nothing was thawed, because {why}; run `towline pull-model enable` first")
        }
        None => Ok(()),
    };
    refuse_for(Model::Agent).or_else(|_| refuse_for(Model::Basic))?;
    let works = Works::list(&client).await?;
    let picked = selection.pick(&works, &common, &client).await?;
    let outcome = thaw(&client, works.frozen(picked), &states, &limit).await?;
    if outcome.thawed.is_empty() && outcome.is_stopped {
        Model::ALL.into_iter().try_for_each(refuse_for)?;
    }
    common.print(&outcome, || {
        outcome.text().unwrap_or_else(|| {
            let namespace = common.namespace(&client).filter(|_| selection.all);
            none_found("frozen works", namespace, works.frozen(works.within(None)).len())
        })
    })?;
    outcome.check()?;
    let is_thawed = |skipped: &Skipped| {
        let app = |work: &WorkRef| (work.namespace.clone(), work.application.clone());
        outcome.thawed.iter().any(|thawed| app(thawed) == app(&skipped.work))
    };
    ensure!(
        selection.all || outcome.skipped.iter().all(is_thawed),
        "not everything named was thawed"
    );
    Ok(())
}

/// Thaws works that are frozen.
pub(super) async fn thaw(
    client: &Client,
    works: Vec<PullWork<'_>>,
    switch: &States,
    limit: &ManifestLimit,
) -> anyhow::Result<Outcome> {
    let mut outcome = Outcome::default();
    if works.is_empty() {
        return Ok(outcome);
    }
    for (&work, result) in
        works.iter().zip(admin::thaw_under(client, &works, switch, limit.options()).await?)
    {
        match result {
            Ok(()) => outcome.thawed.push(work.into()),
            Err(why) => {
                let is_failure = matches!(
                    why,
                    NotThawed::Refused(_) | NotThawed::Request(_) | NotThawed::NotRouted
                );
                outcome.is_stopped |= matches!(why, NotThawed::SwitchedOff(_));
                outcome.skipped.push(Skipped {
                    work: work.into(),
                    reason: why.to_string(),
                    is_failure,
                });
            }
        }
    }
    Ok(outcome)
}

#[derive(Default, Serialize)]
pub(super) struct Outcome {
    thawed: Vec<WorkRef>,
    skipped: Vec<Skipped>,
    /// Whether the switch is why some were skipped.
    #[serde(skip)]
    is_stopped: bool,
}

#[derive(Serialize)]
struct Skipped {
    #[serde(flatten)]
    work: WorkRef,
    reason: String,
    /// Its Application wants it thawed, unlike one that is gone, unlabelled or aimed elsewhere.
    #[serde(skip)]
    is_failure: bool,
}

impl Outcome {
    /// A line for each work, or `None` if none was frozen.
    pub(super) fn text(&self) -> Option<String> {
        let thawed = self.thawed.iter().map(|work| format!("Thawed {work}"));
        let skipped = self.skipped.iter().map(|Skipped { work, reason, .. }| {
            format!("Skipped {work} (work {}): {reason}", work.work)
        });
        Some(thawed.chain(skipped).collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        let failures = self.skipped.iter().filter(|skipped| skipped.is_failure).count();
        ensure!(failures == 0, "{failures} of the works could not be rebuilt, and stay frozen");
        Ok(())
    }
}
