//! What an agent tells the hub of installing Argo CD, on its heartbeat's Lease.

use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};
use towline_schema::{cluster::last_heartbeat, gitops::install, meta::Meta};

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
        let sent = lease.annotation(install::REPORTED_AT)?.parse::<i64>().ok()?;
        let report = lease.annotation(install::REPORT)?;
        serde_json::from_str(report)
            .ok()
            .filter(|_| last_heartbeat(lease).is_some_and(|it| it.as_second() == sent))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_report_counts_only_with_the_heartbeat_that_it_came_with() {
        for (renewed, expected) in [("07.5", Some(Report::Able)), ("17.5", None)] {
            let marks = json!({install::REPORT: json!(Report::Able).to_string(), install::REPORTED_AT: "7"});
            let spec = json!({"renewTime": format!("1970-01-01T00:00:{renewed}00000Z")});
            let lease = json!({"metadata": {"annotations": marks}, "spec": spec});
            assert_eq!(Report::of(&serde_json::from_value(lease).unwrap()), expected);
        }
    }
}
