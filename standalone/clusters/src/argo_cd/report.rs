//! What an agent tells the hub of installing Argo CD, on its heartbeat's Lease.

use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};
use towline_schema::{gitops::install, meta::Meta};

/// An agent that gives none cannot install, or has found somebody else's Argo CD.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state")]
pub(crate) enum Report {
    /// It would finish the sync before it stands aside.
    Able,
    /// Its cluster is the hub's own.
    OnTheHub,
    /// It would never stand aside.
    TakesOver,
    /// Its cluster has the Application.
    Begun { namespace: String, digest: String, stage: Stage },
}

/// How far an installation has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Waiting(String),
    Failing(String),
    Complete,
}

impl Report {
    pub(crate) fn of(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.annotation(install::REPORT)?).ok()
    }
}
