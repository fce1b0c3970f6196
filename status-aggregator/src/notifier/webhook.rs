//! Posting a message. The address is a secret, so no error names more of it than its host.

use std::{io, time::Duration};

use tokio::time::sleep;
use towline_git::{
    Credentials, Http,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER},
};
use towline_runtime::{SecretSource, backoff};
use url::Url;

use super::{MessageFormat, news::News};
use crate::metrics::METRICS;

const ATTEMPTS: usize = 8;
const DEADLINE: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_mins(1);

/// Where notifications go.
pub struct Webhook {
    address: SecretSource,
    format: MessageFormat,
    http: Http,
}

/// Why a message did not arrive.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WebhookError {
    /// The address cannot be had.
    #[error("{0}")]
    Unreadable(io::Error),
    /// It is no address.
    #[error("it must be one line that starts with https:// or http://")]
    Malformed,
    /// No answer came.
    #[error("{0}")]
    Unanswered(towline_git::Error),
    /// The answer was no success.
    #[error("the webhook answered with status {status}")]
    Refused {
        /// Such as 404.
        status: u16,
        /// How long the server asked to be left alone.
        retry_after: Option<Duration>,
    },
}

impl Webhook {
    /// Fails if the address cannot be used. It sends nothing.
    pub async fn new(address: SecretSource, format: MessageFormat) -> Result<Self, WebhookError> {
        let http = Http::new(&Credentials::default()).within(DEADLINE);
        let webhook = Self { address, format, http };
        webhook.url().await?;
        Ok(webhook)
    }

    /// Returns true once the message has arrived, or false once it has been given up.
    pub(super) async fn deliver(&self, news: &[News]) -> bool {
        let body = self.format.body(news).to_string();
        let mut pauses = backoff(FIRST_RETRY, SLOWEST_RETRY).take(ATTEMPTS - 1);
        while let Err(error) = self.post(&body).await {
            let Some(pause) = pauses.next().and_then(|pause| error.pause(pause)) else {
                METRICS.notifications("dropped").inc();
                tracing::warn!(events = news.len(), "dropping a notification for now: {error}");
                return false;
            };
            METRICS.notifications("retried").inc();
            tracing::warn!("cannot send a notification: {error}; retrying");
            sleep(pause).await;
        }
        METRICS.notifications("sent").inc();
        true
    }

    async fn url(&self) -> Result<Url, WebhookError> {
        let text = self.address.read().await.map_err(WebhookError::Unreadable)?;
        let url = Url::parse(&text).ok().filter(|_| !text.contains(char::is_whitespace));
        url.filter(|url| ["http", "https"].contains(&url.scheme())).ok_or(WebhookError::Malformed)
    }

    async fn post(&self, body: &str) -> Result<(), WebhookError> {
        let json = (CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let (url, headers) = (self.url().await?, HeaderMap::from_iter([json]));
        let answer = self.http.post(url.as_str(), headers, body.into()).await;
        let answer = answer.map_err(WebhookError::Unanswered)?;
        if (200..300).contains(&answer.status) {
            return Ok(());
        }
        // The answer's body is left out, as it may quote the address.
        let seconds = answer.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(Duration::from_secs);
        Err(WebhookError::Refused { status: answer.status, retry_after })
    }
}

impl WebhookError {
    /// How long to wait before the next attempt, unless none would fare better.
    pub(super) fn pause(&self, usual: Duration) -> Option<Duration> {
        let pause = match *self {
            Self::Refused { status: 408 | 429 | 500.., retry_after } => {
                usual.max(retry_after.unwrap_or_default())
            }
            Self::Refused { .. } => return None,
            _ => usual,
        };
        Some(pause.min(SLOWEST_RETRY))
    }
}
