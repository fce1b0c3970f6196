//! The flags of the hub's webhooks: the pushes that it takes, and the notifications that it sends.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Args, ValueEnum};
use towline_pushes::Receiver;
use towline_status_aggregator::{MessageFormat, Notifier, Webhook};

use crate::flags::{duration, secret};

// These two have no flags, as anyone on the machine can read a command line.
const PUSH_SECRET: &str = "TOWLINE_PUSH_SECRET";
const NOTIFY_URL: &str = "TOWLINE_NOTIFY_URL";

#[derive(Args)]
#[command(next_help_heading = "Webhooks")]
pub(super) struct WebhookArgs {
    /// Take pushes at /api/webhook that are signed with a line of this file [default: of $TOWLINE_PUSH_SECRET]
    #[arg(long, env = "TOWLINE_PUSH_SECRET_FILE", value_name = "FILE")]
    push_secret_file: Option<PathBuf>,
    /// Send notifications to the address in this file [default: in $TOWLINE_NOTIFY_URL]
    #[arg(long, env = "TOWLINE_NOTIFY_URL_FILE", value_name = "FILE")]
    notify_url_file: Option<PathBuf>,
    /// What that address is sent
    #[arg(
        long,
        env = "TOWLINE_NOTIFY_FORMAT",
        value_enum,
        ignore_case = true,
        default_value = "json",
        value_name = "FORMAT"
    )]
    notify_format: Format,
    /// How long news waits for more, to go in one message
    #[arg(long, env = "TOWLINE_NOTIFY_GROUP_WAIT", default_value = "5s", value_parser = duration, value_name = "DURATION")]
    notify_group_wait: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// A summary, and a list of events
    Json,
    /// A message for one of Slack's incoming webhooks
    Slack,
}

impl WebhookArgs {
    /// `None` without a secret.
    pub(super) async fn receiver(&self) -> anyhow::Result<Option<Receiver>> {
        let Some(secrets) = secret(self.push_secret_file.as_ref(), PUSH_SECRET) else {
            return Ok(None);
        };
        let why = || format!("the secret of --push-secret-file or {PUSH_SECRET} cannot be used");
        secrets.read().await.with_context(why)?;
        Ok(Some(Receiver::new(secrets)))
    }

    /// `None` without an address.
    pub(super) async fn notifier(&self) -> anyhow::Result<Option<Notifier>> {
        let Some(address) = secret(self.notify_url_file.as_ref(), NOTIFY_URL) else {
            return Ok(None);
        };
        let format = match self.notify_format {
            Format::Json => MessageFormat::Json,
            Format::Slack => MessageFormat::Slack,
        };
        let why = || format!("the address of --notify-url-file or {NOTIFY_URL} cannot be used");
        let webhook = Webhook::new(address, format).await.with_context(why)?;
        Ok(Some(Notifier::new(webhook, self.notify_group_wait)))
    }
}
