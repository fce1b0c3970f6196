//! Who asked an API server for what, read from its audit log.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Deserialize;

use crate::Error;

/// One line per request: a watch when it starts, anything else when it has been answered. The
/// controller manager's reads are many and tell nothing, so they are left out.
pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ['system:apiserver']}
  - {level: None, users: ['system:kube-controller-manager'], verbs: [get, list, watch]}
  - {level: Metadata, verbs: [watch], omitStages: [ResponseComplete]}
  - {level: Metadata, omitStages: [ResponseStarted]}
";

/// The requests that a cluster has received since some moment, and has answered.
#[derive(Debug, Clone)]
pub struct Audit {
    path: PathBuf,
    start: u64,
    /// Others can read what a request has written before its line is in the log. So the lines
    /// after `start` may still be about earlier requests.
    since: Timestamp,
}

/// An answered request. What does not apply to it is empty.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// Who sent it.
    pub user: String,
    /// As RBAC spells it: `get`, `list`, `watch`, `create`, `patch`...
    pub verb: String,
    /// The plural, such as `configmaps`. Empty for discovery.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The answer's HTTP status.
    pub code: u16,
    /// Whether it asked that nothing be stored.
    pub is_dry_run: bool,
}

impl Request {
    /// Whether it asked for a change, granted or not.
    pub fn is_write(&self) -> bool {
        matches!(&*self.verb, "create" | "update" | "patch" | "delete" | "deletecollection")
    }
}

impl Audit {
    pub(crate) fn from_end_of(path: PathBuf) -> Self {
        let start = path.metadata().map_or(0, |file| file.len());
        Self { path, start, since: Timestamp::now() }
    }

    /// All requests so far, oldest first.
    pub fn requests(&self) -> Result<Vec<Request>, Error> {
        let log = self.read().map_err(Error::io("read", &self.path))?;
        Ok(parse(&log, self.since))
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.start))?;
        let mut log = Vec::new();
        file.read_to_end(&mut log)?;
        Ok(log)
    }
}

/// Skips what is not a whole event: the server may be in the middle of a line.
fn parse(log: &[u8], since: Timestamp) -> Vec<Request> {
    let lines = log.split(|&byte| byte == b'\n');
    let events = lines.filter_map(|line| serde_json::from_slice::<Event>(line).ok());
    events.filter(|event| event.request_received_timestamp >= since).map(Request::from).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    verb: String,
    #[serde(default, rename = "requestURI")]
    request_uri: String,
    request_received_timestamp: Timestamp,
    user: Sender,
    #[serde(default)]
    object_ref: Target,
    #[serde(default)]
    response_status: Answer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sender {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    code: u16,
}

impl From<Event> for Request {
    fn from(event: Event) -> Self {
        let Target { resource, subresource, namespace, name } = event.object_ref;
        let (user, code) = (event.user.username, event.response_status.code);
        let is_dry_run = event.request_uri.contains("dryRun=All");
        Self { user, verb: event.verb, resource, subresource, namespace, name, code, is_dry_run }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_written_lines_and_earlier_requests_are_left_out() {
        let log = br#"us":{"code":200}}
{"verb":"get","user":{"username":"ann"},"requestReceivedTimestamp":"2026-01-01T00:00:01.000000Z"}
{"verb":"patch","user":{"username":"eve"},"requestReceivedTimestamp":"2026-01-01T00:00:00.999999Z"}
{"verb":"patch","user":{"username":"bob"},"requestReceivedTimestamp":"2026-01-01T00:00:02.000000Z","objectRef":{"name":"web"}}
{"verb":"delete","user":{"userna"#;

        let requests = parse(log, "2026-01-01T00:00:01Z".parse().unwrap());

        let seen: Vec<_> = requests.iter().map(|r| (&*r.user, &*r.name, r.is_write())).collect();
        assert_eq!(seen, [("ann", "", false), ("bob", "web", true)]);
    }
}
