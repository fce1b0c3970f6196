//! Some news as one message.

use serde_json::{Value, json};
use towline_schema::meta::ObjectKey;

use super::news::{Kind, News};

const MOST_IN_JSON: usize = 200;
const MOST_IN_SLACK: usize = 20;

/// What a webhook is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageFormat {
    /// A summary, and a list of events.
    Json,
    /// What Slack's incoming webhooks take.
    Slack,
}

impl MessageFormat {
    /// `news` is sorted by kind.
    pub(super) fn body(self, news: &[News]) -> Value {
        let most = if self == Self::Slack { MOST_IN_SLACK } else { MOST_IN_JSON };
        let (listed, omitted) = news.split_at(news.len().min(most));
        let (summary, omitted) = (summary(news), omitted.len());
        match self {
            Self::Json => json!({"summary": summary, "events": listed, "omitted": omitted}),
            Self::Slack => {
                let more = (omitted > 0).then(|| format!("And {omitted} more."));
                let parts = [summary].into_iter().chain(listed.iter().map(paragraph)).chain(more);
                let text = parts.collect::<Vec<_>>().join("\n\n");
                // Slack reads these three as markup even where `mrkdwn` is off, as in `<!channel>`.
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
            }
        }
    }
}

/// Such as `towline: 1 rollout halted, 3 Applications failing.`
fn summary(news: &[News]) -> String {
    let count = |same: &[News]| {
        let (noun, what) = words(same.first()?.kind);
        let plural = if same.len() == 1 { "" } else { "s" };
        Some(format!("{} {noun}{plural} {what}", same.len()))
    };
    let counts: Vec<_> = news.chunk_by(|a, b| a.kind == b.kind).filter_map(count).collect();
    format!("towline: {}.", counts.join(", "))
}

fn words(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::RolloutHalted => ("rollout", "halted"),
        Kind::RollbackBegan => ("rollout", "rolling back"),
        Kind::RolledBack => ("rollout", "rolled back"),
        Kind::ApprovalNeeded => ("rollout", "awaiting approval"),
        Kind::DeletionHeld => ("deletion", "held"),
        Kind::RolloutCompleted => ("rollout", "completed"),
        Kind::ClusterSilent => ("cluster", "silent"),
        Kind::ApplicationFailing => ("Application", "failing"),
    }
}

fn paragraph(news: &News) -> String {
    let ((noun, what), key) = (words(news.kind), ObjectKey::new(&news.namespace, &news.name));
    let on = news.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
    let mut lines = vec![format!("• {key}{on}, {noun} {what}: {}", news.message)];
    lines.extend(news.commands.iter().map(|command| format!("    $ {command}")));
    // A line of a message could otherwise pass for news, or for a command to run.
    let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    lines.iter().map(|line| line.replace(is_break, " ")).collect::<Vec<_>>().join("\n")
}
