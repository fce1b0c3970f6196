//! Telling a webhook of what a person should know. Nothing else waits for this, or fails with it.
//!
//! The notifier compares what is so with what it has told, and queues nothing. So a slow webhook
//! costs no memory, and what happened between two leaders is told by the second.

mod ledger;
mod message;
mod news;
#[cfg(test)]
mod tests;
mod webhook;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use towline_runtime::{Client, Shutdown};

use self::{ledger::Ledger, news::News};
pub use self::{
    message::MessageFormat,
    webhook::{Webhook, WebhookError},
};
use crate::Board;

/// The bounds of the time between two looks at the board.
const FASTEST_LOOK: Duration = Duration::from_millis(100);
const SLOWEST_LOOK: Duration = Duration::from_secs(2);

/// Sends a board's news to a webhook. Only the leader runs it.
pub struct Notifier {
    webhook: Webhook,
    group_wait: Duration,
}

impl Notifier {
    /// `group_wait` is how long news waits for more, so that a burst becomes one message.
    pub fn new(webhook: Webhook, group_wait: Duration) -> Self {
        Self { webhook, group_wait }
    }

    /// Runs until shutdown. `namespace` is the hub's own, where it records what it has told.
    pub async fn run(&self, client: &Client, namespace: &str, board: &Board, shutdown: &Shutdown) {
        let present = || News::of(board, Timestamp::now());
        let start = async {
            board.fill().await;
            Ledger::load(client, namespace, &present()).await
        };
        let Some(mut ledger) = shutdown.run_until_cancelled(start).await else { return };
        while shutdown.run_until_cancelled(self.round(&mut ledger, present)).await.is_some() {
            // A shutdown does not cut this short, or the next leader would say it all again.
            ledger.save().await;
        }
    }

    async fn round(&self, ledger: &mut Ledger, present: impl Fn() -> Vec<News>) {
        sleep(self.group_wait.clamp(FASTEST_LOOK, SLOWEST_LOOK)).await;
        if ledger.told.untold(present(), Instant::now()).is_empty() {
            return;
        }
        sleep(self.group_wait).await;
        let news = ledger.told.untold(present(), Instant::now());
        if news.is_empty() {
            return;
        }
        if self.webhook.deliver(&news).await {
            ledger.told.add(&news, Instant::now());
        } else {
            ledger.told.put_off(&news, Instant::now());
        }
    }
}
