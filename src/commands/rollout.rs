//! `towline rollout`: seeing and steering a set's staged rollouts.

mod history;
mod status;
mod steer;
pub(super) mod summary;

use anyhow::ensure;
use clap::{Args, Subcommand};
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    argo::{Application, ApplicationSet},
    meta::{Meta, ObjectKey},
    rollout::ROLLING_SYNC,
    subject::Kind,
};

pub(crate) use self::summary::{Summary, is_argo_cds};
use super::{
    common::Common,
    suggest::{nearest, not_found},
};

#[derive(Args)]
pub(crate) struct RolloutArgs {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// Follow a rollout through its steps, until it ends or waits for a person
    Status(status::StatusArgs),
    /// List the latest changes, and how each rollout ended
    History(SetName),
    /// Change no more Applications, and stop the deadlines
    Pause(SetName),
    /// Go on after a pause
    Resume(SetName),
    /// Let a step open that waits for a person
    Approve(steer::ApproveArgs),
    /// Roll a halted or rolled-back change out again, from the first step
    Retry(steer::RequestArgs),
    /// Return to an earlier change. Hooks run again, and data is not restored
    Undo(steer::UndoArgs),
}

#[derive(Args)]
struct SetName {
    /// An ApplicationSet whose strategy is RollingSync
    name: String,
}

impl RolloutArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let common = &self.common;
        match self.verb {
            Verb::Status(args) => args.run(common).await,
            Verb::History(set) => history::show(common, &set.find(common).await?.1),
            Verb::Pause(set) => steer::set_paused(common, &set, true).await,
            Verb::Resume(set) => steer::set_paused(common, &set, false).await,
            Verb::Approve(args) => args.run(common).await,
            Verb::Retry(args) => args.retry(common).await,
            Verb::Undo(args) => args.run(common).await,
        }
    }
}

impl SetName {
    async fn find(&self, common: &Common) -> anyhow::Result<(Api<ApplicationSet>, ApplicationSet)> {
        let client = common.connect().await?;
        let key = common.locate_as(&client, &self.name, Kind::ApplicationSet).await?;
        let api = Api::new(&client);
        let Some(set) = api.get(&key).await? else {
            let hint = meant(&client, &key).await;
            return Err(not_found("no ApplicationSet", &key, hint.as_deref()));
        };
        require_rolling(&set)?;
        require_ours(&client, &set).await?;
        Ok((api, set))
    }
}

async fn require_ours(client: &Client, set: &ApplicationSet) -> anyhow::Result<()> {
    if set.rollouts().is_some() {
        return Ok(());
    }
    // One who may not list them is told by the set's status alone.
    let (key, api) = (set.key(), Api::<Application>::new(client));
    let applications = api.list(&Scope::namespace(&key.namespace)).await.unwrap_or_default();
    ensure!(
        !is_argo_cds(set, &applications),
        "Argo CD generates ApplicationSet {key} and runs its {ROLLING_SYNC}, which towline can \
         neither follow nor steer; use `towline status {key}`, or have towline generate the set"
    );
    Ok(())
}

fn require_rolling(set: &ApplicationSet) -> anyhow::Result<()> {
    ensure!(
        set.is_rolling(),
        "ApplicationSet {} has no rollouts, as its changes reach all clusters at once; \
         to stage them, set spec.strategy.type to {ROLLING_SYNC}, and list the steps",
        set.key()
    );
    Ok(())
}

/// The set of the Application that has this name, or else the set with the nearest name.
async fn meant(client: &Client, key: &ObjectKey) -> Option<String> {
    let application = Api::<Application>::new(client).get(key).await.unwrap_or_default();
    if let Some(set) = application.as_ref().and_then(Application::application_set) {
        return Some(set.to_owned());
    }
    let sets = Api::<ApplicationSet>::new(client).list(&Scope::namespace(&key.namespace)).await;
    nearest(&key.name, sets.ok()?.iter().map(Meta::name)).map(str::to_owned)
}
