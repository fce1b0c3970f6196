//! `towline rollout`: seeing and steering a set's staged rollouts.

mod history;
mod staged;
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

use self::staged::Staged;
pub(crate) use self::summary::{Summary, is_argo_cds};
use super::{
    common::Common,
    replica_set,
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
    /// Hand out no more changes, and stop the deadlines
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
    /// An ApplicationSet whose strategy is RollingSync, or a ManifestWorkReplicaSet
    name: String,
}

impl RolloutArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { verb, common } = self;
        let client = &common.connect().await?;
        let name = &verb.set().name;
        if let Some(set) = replica_set::find(&common, client, name).await? {
            return verb.run(&common, client, &set).await;
        }
        let set = find(&common, client, name).await?;
        verb.run(&common, client, &set).await
    }
}

impl Verb {
    fn set(&self) -> &SetName {
        match self {
            Self::History(set) | Self::Pause(set) | Self::Resume(set) => set,
            Self::Status(args) => &args.set,
            Self::Approve(args) => &args.request.set,
            Self::Retry(args) => &args.set,
            Self::Undo(args) => &args.request.set,
        }
    }

    async fn run(self, common: &Common, client: &Client, set: &impl Staged) -> anyhow::Result<()> {
        match self {
            Self::Status(args) => args.run(common, client, set).await,
            Self::History(_) => history::show(common, set),
            Self::Pause(_) => steer::set_paused(common, client, set, true).await,
            Self::Resume(_) => steer::set_paused(common, client, set, false).await,
            Self::Approve(args) => args.run(common, client, set).await,
            Self::Retry(args) => args.retry(common, client, set).await,
            Self::Undo(args) => args.run(common, client, set).await,
        }
    }
}

async fn find(common: &Common, client: &Client, name: &str) -> anyhow::Result<ApplicationSet> {
    let key = common.locate_as(client, name, Kind::ApplicationSet).await?;
    let Some(set) = Api::new(client).get(&key).await? else {
        let hint = meant(client, &key).await;
        return Err(not_found("no ApplicationSet", &key, hint.as_deref()));
    };
    require_rolling(&set)?;
    require_ours(client, &set).await?;
    Ok(set)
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
