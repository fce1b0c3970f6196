//! Waiting for conditions, and for the asynchronous sandbox.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::runtime::Runtime;

/// Far longer than anything should take, because the machine may be busy.
const DEADLINE: Duration = Duration::from_mins(1);

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// What a check may return: `bool`, `Option<T>`, or a `Result` whose error says what it saw.
pub(crate) trait Outcome {
    type Value;
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Outcome for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last seen: {seen:#?}"))
    }
}

/// Repeats `check` until it succeeds, and returns what it found.
#[track_caller]
pub(crate) fn eventually<O: Outcome>(what: &str, check: impl FnMut() -> O) -> O::Value {
    eventually_within(DEADLINE, what, check)
}

/// The same for what takes long even on an idle machine, such as starting clusters.
#[track_caller]
pub(crate) fn eventually_within<O: Outcome>(
    deadline: Duration,
    what: &str,
    mut check: impl FnMut() -> O,
) -> O::Value {
    let started = Instant::now();
    let mut pause = Duration::from_millis(10);
    loop {
        match check().into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(started.elapsed() < deadline, "gave up waiting: {what}{seen}"),
        }
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// The entry of that type in an object's `status.conditions`.
pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

/// Runs a step that has no reason to fail.
#[track_caller]
pub(super) fn must<T>(step: impl Future<Output = Result<T, towline_sandbox::Error>>) -> T {
    match RUNTIME.block_on(step) {
        Ok(value) => value,
        Err(error) => panic!("{:#}", anyhow::Error::from(error)),
    }
}
