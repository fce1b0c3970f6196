//! What is wrong with the Pods of one object of an Application.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::{clip, short_revision};

/// Enough for any name that Kubernetes takes.
const MAX_NAME_BYTES: usize = 253;
const MAX_MESSAGE_BYTES: usize = 500;

/// Why a workload or a hook does not run as it should. What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Symptom {
    /// The kind of the object that the Application deploys, such as `Deployment`.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Whether it is a hook.
    pub hook: bool,
    /// The Pod that is worst off, unless none could be created.
    pub pod: String,
    /// How many Pods have this reason.
    pub pods: usize,
    /// The container, if the reason is about one.
    pub container: String,
    /// Kubernetes' word, such as `CrashLoopBackOff` or `FailedCreate`.
    pub reason: String,
    /// What is known beyond that word.
    pub message: String,
    /// The Pod's last warning, or else its last event, as `Reason: message`.
    pub event: String,
    /// The revision of the last sync. Those of several sources are joined by commas.
    pub revision: String,
}

impl Symptom {
    /// The most that one Application reports.
    pub const MOST: usize = 3;

    /// Whether it is a failure, and not just a wait that may end by itself.
    pub fn is_failure(&self) -> bool {
        let reason = self.reason.as_str();
        ["BackOff", "Error"].iter().any(|end| reason.ends_with(end))
            || reason.starts_with("Err")
            || ["FailedCreate", "Failed", "InvalidImageName", "OOMKilled"].contains(&reason)
    }

    /// Whether it only says that a hook's containers have started, and have not finished yet.
    pub fn is_hook_at_work(&self) -> bool {
        self.hook && ["Running", "PodInitializing"].contains(&self.reason.as_str())
    }

    /// The object, as `Deployment web` or `hook Job migrate`.
    pub fn object(&self) -> String {
        format!("{}{} {}", if self.hook { "hook " } else { "" }, self.kind, self.name)
    }

    /// The same with every text cut to its limit.
    pub fn bounded(mut self) -> Self {
        let Self { kind, namespace, name, pod, container, reason, .. } = &mut self;
        for text in [kind, namespace, name, pod, container, reason] {
            *text = clip(text, MAX_NAME_BYTES);
        }
        for text in [&mut self.message, &mut self.event, &mut self.revision] {
            *text = clip(text, MAX_MESSAGE_BYTES);
        }
        self
    }

    /// The labelled facts that follow [`Self::object`] in a full account, without the unknown.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let others = match self.pods {
            0 | 1 => String::new(),
            pods => format!(" and {} more", pods - 1),
        };
        let colon = if self.message.is_empty() { "" } else { ": " };
        let mut facts = vec![
            ("Pod", format!("{}{others}", self.pod)),
            ("Container", self.container.clone()),
            ("Reason", format!("{}{colon}{}", self.reason, self.message)),
            ("Last event", self.event.clone()),
            ("Revision", short_revision(&self.revision)),
        ];
        facts.retain(|(_, fact)| !fact.is_empty());
        facts
    }

    pub(super) fn parse_list(json: &str) -> Vec<Self> {
        let all: Vec<Self> = serde_json::from_str(json).unwrap_or_default();
        all.into_iter().take(Self::MOST).map(Self::bounded).collect()
    }
}

/// In one line, with what matters most first.
impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object(), self.reason)?;
        if !self.pod.is_empty() {
            write!(f, " in pod {}", self.pod)?;
        }
        if !self.message.is_empty() {
            write!(f, ": {}", self.message)?;
        }
        Ok(())
    }
}
