//! The settings of an agent.

use std::{path::PathBuf, time::Duration};

/// How an agent behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The cluster's name, which is the hub namespace that holds its works.
    pub cluster: String,
    /// Marks the AppliedManifestWorks that this agent may evict. The default is the hub's hash.
    pub agent_id: Option<String>,
    /// How many works are handled at once.
    pub workers: usize,
    /// How often objects are read whose kind may not be watched.
    pub poll_interval: Duration,
    /// How long a work may be missing from the hub before its objects go; `None` for ever.
    pub eviction_grace: Option<Duration>,
    /// Whether evictions that are many, or would cascade, wait for a person.
    pub eviction_brake: bool,
    /// The longest feedback value that is sent as JSON; `None` refuses all maps and lists.
    pub max_json_raw: Option<usize>,
    /// Whether executors are checked again whenever a role or binding changes.
    pub follow_rbac: bool,
    /// Whether the hub is told why the Pods of an Application fail.
    pub report_pods: bool,
    /// Where the last known works are kept.
    pub state_dir: Option<PathBuf>,
}

impl Options {
    /// The defaults, for the cluster of this name.
    pub fn new(cluster: impl Into<String>) -> Self {
        Self {
            cluster: cluster.into(),
            agent_id: None,
            workers: 10,
            poll_interval: Duration::from_secs(10),
            eviction_grace: Some(Duration::from_hours(1)),
            eviction_brake: true,
            max_json_raw: None,
            follow_rbac: false,
            report_pods: true,
            state_dir: None,
        }
    }
}
