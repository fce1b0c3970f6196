//! Waiting until a process has finished the passes that it has been asked for.

use std::{fs, net::SocketAddr};

use parking_lot::Mutex;

use super::{SANDBOX, eventually, http_get};

/// The user and the name of every hub and agent that is running.
static CONTROLLERS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

pub(super) fn register(user: &str, name: &str) {
    CONTROLLERS.lock().push((user.into(), name.into()));
}

pub(super) fn unregister(name: &str) {
    CONTROLLERS.lock().retain(|(_, registered)| registered != name);
}

/// Waits for a moment at which the processes of `user` have no key waiting or running in `queues`.
#[track_caller]
pub(super) fn wait_until_idle(user: &str, queues: &[&str]) {
    let controllers = CONTROLLERS.lock().clone();
    let is_busy = |sample: &&str| {
        ["towline_queue_depth{", "towline_queue_running{"]
            .iter()
            .any(|name| sample.starts_with(name))
            && queues.iter().any(|queue| sample.contains(&format!("\"{queue}\"")))
            && !sample.ends_with(" 0")
    };
    for (_, name) in controllers.iter().filter(|(owner, _)| owner == user) {
        let sample = || {
            // A process that the test has killed has no passes, and OCM's agent tells of none.
            let (_, metrics) =
                address(name).and_then(|address| http_get(address, "/metrics")).unwrap_or_default();
            metrics.lines().find(is_busy).map_or(Ok(()), |sample| Err(sample.to_owned()))
        };
        // A key that another thread takes up counts as neither waiting nor running for an instant.
        eventually(&format!("{name} has finished its passes"), || sample().and_then(|()| sample()));
    }
}

pub(super) fn address(name: &str) -> Option<SocketAddr> {
    let log = fs::read_to_string(SANDBOX.dir().join(format!("{name}.log"))).unwrap();
    log.rsplit_once("listening on ")?.1.split_whitespace().next()?.parse().ok()
}
