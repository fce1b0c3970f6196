//! The logs of an Application's pods.

use serde::{Deserialize, Serialize};

/// Which lines are wanted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogOptions {
    /// One pod, as `NAME` or `NAMESPACE/NAME`. Otherwise all, up to a limit, the unhealthy first.
    pub pod: Option<String>,
    /// One container. Otherwise each pod's failing one, or else its usual one.
    pub container: Option<String>,
    /// Whether to read the run before the last restart.
    pub previous: bool,
    /// How many of each container's last lines to begin with.
    pub tail: u32,
    /// Whether to go on with new lines.
    pub follow: bool,
}

impl LogOptions {
    /// The usual `tail`.
    pub const DEFAULT_TAIL: u32 = 200;
    /// The greatest `tail`.
    pub const MAX_TAIL: u32 = 10_000;
}

impl Default for LogOptions {
    fn default() -> Self {
        Self {
            pod: None,
            container: None,
            previous: false,
            tail: Self::DEFAULT_TAIL,
            follow: false,
        }
    }
}

/// A piece of an answer about logs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogEntry {
    /// The first entry, which says whose lines follow.
    Sources {
        /// The containers that are read.
        read: Vec<LogSource>,
        /// How many more pods there are.
        omitted: usize,
    },
    /// One line.
    Line {
        /// Its container's place among the sources.
        source: usize,
        /// The line, without its end.
        text: String,
    },
    /// A container's log cannot be read, or no more of it.
    Unreadable {
        /// Its place among the sources.
        source: usize,
        /// Why not.
        why: String,
    },
}

/// One container of one pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSource {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub pod: String,
    /// The container's name.
    pub container: String,
}
