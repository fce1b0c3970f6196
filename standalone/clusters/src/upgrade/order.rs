//! What the hub asks of an agent, what the agent answers, and the work that carries both.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_schema::{
    meta::{Meta, ObjectKey},
    patch::guarded,
    text::{MAX_MESSAGE_BYTES, clip},
    work::{
        FeedbackValue, FieldValue, ManifestStatus, ManifestWork, ManifestWorkStatus,
        wire::{
            ERRAND_LABEL,
            upgrade::{ANNOTATION, ERRAND, WORK},
        },
    },
};

/// How long a report may take to reach the hub.
const REPORTING: Duration = Duration::from_mins(1);
const MAX_IMAGE_BYTES: usize = 512;

/// A reference to a container image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Image(String);

impl Image {
    /// The reference as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let image = text.trim();
        if image.len() > MAX_IMAGE_BYTES {
            return Err("an image's name has at most 512 bytes");
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        let is_valid = !image.is_empty() && image.chars().all(is_allowed) && !image.contains("://");
        is_valid.then(|| Self(image.into())).ok_or("write it like registry.example.com/towline:1.0")
    }
}

impl TryFrom<String> for Image {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Order {
    pub(super) image: Image,
    /// The image that an earlier order left running.
    pub(super) previous: Option<Image>,
    /// No trial begins later, so that a cluster that returns, or a restored hub, starts none.
    /// It also tells two orders for one image apart.
    pub(super) expires: Timestamp,
    pub(super) timeout_seconds: u16,
    pub(super) soak_seconds: u16,
}

impl Order {
    pub(super) fn key(cluster: &str) -> ObjectKey {
        ObjectKey::new(cluster, WORK)
    }

    pub(super) fn is_carried_by(work: &ManifestWork) -> bool {
        work.name() == WORK && work.label(ERRAND_LABEL) == Some(ERRAND)
    }

    pub(super) fn of(work: &ManifestWork) -> Option<Self> {
        let text = work.annotation(ANNOTATION).filter(|_| Self::is_carried_by(work))?;
        serde_json::from_str(text).ok()
    }

    /// The order as the hub may rely on it. Someone who may write only works with an executor has
    /// no say in an agent's image.
    pub(super) fn authorized(work: &ManifestWork) -> Option<Self> {
        Self::of(work).filter(|_| work.spec.executor.is_none())
    }

    pub(super) fn work(&self, cluster: &str) -> ManifestWork {
        ManifestWork::errand(ObjectMeta {
            namespace: Some(cluster.into()),
            name: Some(WORK.into()),
            labels: Some([(ERRAND_LABEL.into(), ERRAND.into())].into()),
            annotations: Some([(ANNOTATION.into(), json!(self).to_string())].into()),
            ..ObjectMeta::default()
        })
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub(super) fn soak(&self) -> Duration {
        Duration::from_secs(self.soak_seconds.into())
    }

    /// How long after a trial's start its end is known. The new pod has one timeout to reach the
    /// hub, and another to take the lease.
    pub(super) fn longest(&self) -> Duration {
        self.timeout() * 2 + self.soak() + REPORTING
    }
}

/// How far one cluster's upgrade has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum State {
    /// The agent has not answered yet.
    Waiting,
    /// The new pod has not reached the hub yet.
    Starting,
    /// The new pod has reached the hub, and works while the old one watches.
    Soaking,
    /// The new pod has taken over for good.
    Upgraded,
    /// The agent had the image already.
    Unchanged,
    /// The new pod failed, and the old one stays.
    RolledBack,
    /// Someone has given the Deployment another image since.
    Replaced,
    /// The agent will not change its image.
    Refused,
    /// The agent is OCM's, or an older towline.
    Unsupported,
    /// The cluster is unavailable, or its agent gave no answer.
    Silent,
    /// The outcome is not known.
    #[serde(other)]
    Unknown,
}

impl State {
    /// Whether the agent is trying the image.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Starting | Self::Soaking)
    }

    /// Whether the agent runs the image.
    pub fn is_done(self) -> bool {
        matches!(self, Self::Upgraded | Self::Unchanged)
    }

    /// Whether the image may be at fault, so that no other cluster should get it.
    pub fn halts(self) -> bool {
        matches!(self, Self::RolledBack | Self::Replaced | Self::Unknown)
    }
}

/// An agent's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) state: State,
    #[serde(default)]
    pub(super) message: String,
    /// The image that the agent runs, or would return to.
    pub(super) running: Option<String>,
    /// The agent has taken the order, and may or may not have changed its Deployment yet.
    #[serde(default)]
    pub(super) is_claim: bool,
}

impl Report {
    pub(super) fn new(state: State, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), running: None, is_claim: false }
    }

    pub(super) fn claim(own_image: &str) -> Self {
        Self { running: Some(own_image.into()), is_claim: true, ..Self::new(State::Starting, "") }
    }

    pub(super) fn of(work: &ManifestWork) -> Option<Self> {
        let entry = work.status.as_ref()?.resource_status.manifests.first()?;
        serde_json::from_str(entry.feedback(ERRAND)?.as_str()?).ok()
    }

    /// The patch of a work's status, which fails if another pod has reported since.
    pub(super) fn patch(&self, work: &ManifestWork) -> Value {
        let field_value = FieldValue::String(json!(self).to_string());
        let (mut status, mut entry) = (ManifestWorkStatus::default(), ManifestStatus::default());
        entry.status_feedback.values.push(FeedbackValue { name: ERRAND.into(), field_value });
        status.resource_status.manifests.push(entry);
        guarded(&work.metadata, json!({"status": status}))
    }
}

/// What the hub knows of one cluster's upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// The image that was asked for.
    pub image: Image,
    /// How far it has come.
    pub state: State,
    /// Why, and the way out. It is empty if all is well.
    pub message: String,
    /// The image that the agent last said it runs.
    pub running: Option<String>,
}

impl Progress {
    pub(super) fn new(image: &Image, state: State, message: impl Into<String>) -> Self {
        Self { image: image.clone(), state, message: message.into(), running: None }
    }

    pub(super) fn of(work: &ManifestWork, now: Timestamp) -> Option<Self> {
        let order = Order::authorized(work)?;
        let judged = |state, message: &str| Some(Self::new(&order.image, state, message));
        // Only an agent that takes the order for an ordinary work sets conditions.
        let is_misread = work.status.as_ref().is_some_and(|status| !status.conditions.is_empty());
        match Report::of(work) {
            None if is_misread => judged(
                State::Unsupported,
                "its agent is OCM's or an older towline; change the image on the cluster",
            ),
            None if now > order.expires => judged(State::Silent, "its agent never answered"),
            None => judged(State::Waiting, ""),
            Some(report)
                if report.state.is_under_way() && now - order.longest() > order.expires =>
            {
                judged(State::Unknown, "its agent has not told the outcome; look at the cluster")
            }
            Some(Report { state, message, running, .. }) => Some(Self {
                running: running.map(|image| clip(&image, MAX_IMAGE_BYTES)),
                ..Self::new(&order.image, state, clip(&message, MAX_MESSAGE_BYTES))
            }),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::upgrade) fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    pub(in crate::upgrade) fn order() -> Order {
        let image = "new".parse().unwrap();
        Order { image, previous: None, expires: at(600), timeout_seconds: 300, soak_seconds: 60 }
    }

    #[test]
    fn progress_claims_no_more_than_the_agent_has_said() {
        let told = |state| Report::new(state, "").patch(&order().work("east"))["status"].clone();
        let applied = json!({"conditions": [{
            "type": "Applied", "status": "True", "reason": "Done", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]});
        let cases = [
            (json!({}), 0, State::Waiting),
            (json!({}), 601, State::Silent),
            (applied, 0, State::Unsupported),
            (told(State::Soaking), 1000, State::Soaking),
            (told(State::Soaking), 2000, State::Unknown),
            (told(State::Upgraded), 2000, State::Upgraded),
        ];
        for (status, now, expected) in cases {
            let mut work = order().work("east");
            work.status = Some(serde_json::from_str(&status.to_string()).unwrap());
            assert_eq!(Progress::of(&work, at(now)).unwrap().state, expected, "{status} at {now}");
        }
    }
}
