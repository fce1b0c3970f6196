//! `towline history`: the timeline of a set or an Application, from a running hub.

mod hub_api;

use anyhow::bail;
use clap::{Args, value_parser};
use serde::Deserialize;
use towline_schema::{meta::ObjectKey, question::Request, subject::Kind};
use towline_status_aggregator::{Change, Event, Timeline, short_revision};

use self::hub_api::{HubApi, ServerArgs, encode};
use super::{
    ask::ask,
    common::{Common, split_kind},
    suggest::{nearest, not_found},
    terminal::{printable, table},
};

#[derive(Args)]
pub(crate) struct HistoryArgs {
    /// An ApplicationSet or an Application, even one that is gone
    name: String,
    /// The most events to show, counting back from the latest
    #[arg(
        long,
        default_value_t = 100,
        value_parser = value_parser!(u16).range(1..=i64::from(Timeline::MAX_EVENTS)),
        value_name = "N"
    )]
    limit: u16,
    /// Show only a set's rollouts, and not its Applications
    #[arg(long)]
    rollouts: bool,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    common: Common,
}

impl HistoryArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (key, timeline) = match self.server.connect()? {
            Some(hub) => self.read_from(&hub).await?,
            None => self.ask().await?,
        };
        self.common.print(&timeline, || describe(&key, &timeline))?;
        if let Some(warning) = &timeline.warning {
            eprintln!("warning: {}", printable(warning));
        }
        Ok(())
    }

    async fn ask(&self) -> anyhow::Result<(ObjectKey, Timeline)> {
        let client = self.common.connect().await?;
        let subject = self.common.locate(&client, &self.name).await?;
        let (key, limit, only_rollouts) = (subject.key.clone(), self.limit, self.rollouts);
        Ok((
            key,
            ask(&self.common, &client, &Request::History { subject, limit, only_rollouts }).await?,
        ))
    }

    async fn read_from(&self, hub: &HubApi) -> anyhow::Result<(ObjectKey, Timeline)> {
        // With no API server to ask, `application/web` can only be taken for `NAMESPACE/NAME`.
        let (kind, name) = split_kind(&self.name, None);
        let key = self.key(name).await?;
        let object = format!("{}/{}", encode(&key.namespace), encode(&key.name));
        let only = match kind {
            _ if self.rollouts => "&only=rollouts",
            Some(Kind::Application) => "&only=application",
            Some(Kind::ApplicationSet) => "&only=set",
            None => "",
        };
        let path = format!("history/{object}?limit={}{only}", self.limit);
        let timeline: Timeline = hub.get(&path).await?;
        if timeline.events.is_empty() {
            require_known(hub, &key).await?;
        }
        Ok((key, timeline))
    }

    /// A kubeconfig is needed only if nothing else names the namespace.
    async fn key(&self, name: &str) -> anyhow::Result<ObjectKey> {
        let named = self.common.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let key = match (name.split_once('/'), named) {
            (Some((namespace, name)), _) => ObjectKey::new(namespace, name),
            (None, Some(namespace)) => ObjectKey::new(namespace, name),
            (None, None) => match self.common.connect().await {
                Ok(client) => self.common.key(&client, name)?,
                Err(error) => bail!("pass -n, as no kubeconfig gives the namespace: {error}"),
            },
        };
        if key.namespace.is_empty() || key.name.is_empty() {
            bail!("{:?} is no name; write NAME or NAMESPACE/NAME", self.name);
        }
        Ok(key)
    }
}

async fn require_known(hub: &HubApi, key: &ObjectKey) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Status {
        sets: Vec<Named>,
        applications: Vec<Named>,
    }
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let status: Status = hub.get(&format!("status?namespace={}", encode(&key.namespace))).await?;
    let names = status.sets.iter().chain(&status.applications).map(|row| row.name.as_str());
    match nearest(&key.name, names) {
        Some(name) if name == key.name => Ok(()),
        hint => Err(not_found("no history of anything", key, hint)),
    }
}

fn describe(key: &ObjectKey, timeline: &Timeline) -> String {
    if timeline.events.is_empty() {
        return format!("The history holds no events of {key}.");
    }
    let cells = |Event { at, delivery, rollout, change, message, .. }: &Event| {
        let or_dash = |cell: Option<&String>| cell.map_or_else(|| "-".to_owned(), String::clone);
        let (sync, health, revision) = match change {
            Change::Status { sync, health, revision, .. } => {
                (Some(sync), Some(health), revision.as_deref().map(short_revision))
            }
            _ => (None, None, rollout.as_ref().map(|it| short_revision(&it.revisions.join(",")))),
        };
        [
            change.title().to_owned(),
            format!("{at:.0}"),
            or_dash(delivery.as_ref().map(|delivery| &delivery.name)),
            or_dash(delivery.as_ref().map(|delivery| &delivery.cluster)),
            or_dash(sync),
            or_dash(health),
            or_dash(revision.as_ref()),
            message.clone().unwrap_or_default(),
        ]
    };
    let header =
        ["EVENT", "TIME", "APPLICATION", "CLUSTER", "SYNC", "HEALTH", "REVISION", "MESSAGE"];
    let more = if timeline.truncated { "\n\nThere are earlier events; raise --limit." } else { "" };
    table(header, timeline.events.iter().map(cells)) + more
}
