//! Deletions that wait for a person, as `status`, the history and the dashboard tell of them.

use jiff::Timestamp;
use serde::Serialize;
use towline_schema::{details::clip, meta::Meta, pull::PullWork, work::ManifestWork};

/// The deletion of a work, held for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HeldDeletion {
    /// The namespace of the Application, which may be gone.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The ApplicationSet that owned it.
    pub set: Option<String>,
    /// The cluster that the work is for.
    pub cluster: String,
    /// The work's name.
    pub work: String,
    /// Why it is held, in one word.
    pub reason: &'static str,
    /// The same in full.
    pub message: String,
    /// When the hold began.
    pub since: Option<Timestamp>,
    /// Whether a person has approved it since.
    pub approved: bool,
}

impl HeldDeletion {
    pub(crate) fn of(work: &ManifestWork) -> Option<Self> {
        let pull = PullWork::new(work)?;
        let hold = pull.hold().filter(|_| !pull.is_leaving())?;
        let application = pull.application();
        Some(Self {
            namespace: clip(&application.namespace),
            name: clip(&application.name),
            set: pull.application_set().map(|set| clip(&set.name)),
            cluster: pull.cluster().to_owned(),
            work: work.name().to_owned(),
            reason: hold.reason.as_str(),
            message: clip(hold.message),
            since: hold.since,
            approved: hold.approved,
        })
    }
}
