//! Finding out why the workloads and hooks of a copy do not run, whoever syncs it.
//!
//! While a copy's status names `suspects`, a task of its own has a `look` at their Pods now and
//! then, and `pod` judges those. No pass waits for that. It polls, because a watch would hear of
//! every Pod in a namespace, and would pass each restart on to the hub.

mod look;
mod pod;
mod suspects;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use towline_runtime::Client;
use towline_schema::details::Symptom;

use self::suspects::{Case, Suspect};

/// Each pause is twice the one before.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Between two looks of this agent, whichever Applications they are for.
const SPACING: Duration = Duration::from_millis(100);
/// For one look.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long other words for the same symptom are kept back, as each report costs a write.
const REWORDING_PAUSE: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(crate) struct Examiner {
    client: Client,
    next_turn: Arc<Mutex<Instant>>,
}

/// The looks at one copy's suspects. Dropping it ends them.
pub(crate) struct Examination {
    case: Arc<Case>,
    found: Arc<Mutex<Vec<Symptom>>>,
    _task: JoinSet<()>,
}

impl Examiner {
    pub(crate) fn new(spoke: &Client) -> Self {
        Self { client: spoke.clone(), next_turn: Arc::new(Mutex::new(Instant::now())) }
    }

    /// Starts, keeps or ends the examination that `application` calls for, and returns what is
    /// known. `reported` is what the hub was last told, which stands until the first look.
    pub(crate) fn follow(
        &self,
        examination: &mut Option<Box<Examination>>,
        application: &Value,
        reported: impl FnOnce() -> Vec<Symptom>,
        on_news: impl Fn() + Send + 'static,
    ) -> Vec<Symptom> {
        let Some(case) = Case::of(application) else {
            *examination = None;
            return Vec::new();
        };
        if let Some(current) = examination.as_ref().filter(|current| *current.case == case) {
            return current.found.lock().clone();
        }
        let mut known = examination.take().map_or_else(reported, |last| last.found.lock().clone());
        known.retain(|symptom| case.covers(symptom));
        let (case, found) = (Arc::new(case), Arc::new(Mutex::new(known.clone())));
        let mut task = JoinSet::new();
        task.spawn(self.clone().examine(Arc::clone(&case), Arc::clone(&found), on_news));
        *examination = Some(Box::new(Examination { case, found, _task: task }));
        known
    }

    async fn examine(self, case: Arc<Case>, found: Arc<Mutex<Vec<Symptom>>>, on_news: impl Fn()) {
        let (mut pause, mut told, mut has_warned) = (FIRST_PAUSE, Instant::now(), false);
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
            let known = found.lock().clone();
            let (mut seen, mut is_whole) = (Vec::new(), true);
            for suspect in &case.suspects {
                match self.look(&case, suspect).await {
                    Ok(symptom) => seen.extend(symptom),
                    Err(why) => {
                        if !std::mem::replace(&mut has_warned, true) {
                            let (application, name) = (&case.application, &suspect.key);
                            tracing::warn!(%application, "cannot look at the Pods of {name}: {why}");
                        }
                        seen.extend(known.iter().find(|symptom| suspect.has(symptom)).cloned());
                        is_whole = false;
                    }
                }
            }
            seen.sort_by_key(|symptom| !symptom.is_failure());
            seen.truncate(Symptom::MOST);
            if is_news(&known, &seen) || (known != seen && told.elapsed() >= REWORDING_PAUSE) {
                (*found.lock(), told) = (seen, Instant::now());
                on_news();
            }
            if is_whole && case.is_closed {
                return;
            }
        }
    }

    async fn look(&self, case: &Case, suspect: &Suspect) -> Result<Option<Symptom>, String> {
        let turn = {
            let mut next = self.next_turn.lock();
            let turn = Instant::now().max(*next);
            *next = turn + SPACING;
            turn
        };
        sleep_until(turn).await;
        match timeout(PATIENCE, Box::pin(look::at(&self.client, case, suspect))).await {
            Ok(answer) => answer.map_err(|error| error.to_string()),
            Err(_) => Err(format!("the API server did not answer within {PATIENCE:?}")),
        }
    }
}

/// Whether the difference is more than one of words, which change with every attempt.
fn is_news(known: &[Symptom], seen: &[Symptom]) -> bool {
    fn gist(symptom: &Symptom) -> impl PartialEq {
        let Symptom { kind, namespace, name, pod, container, reason, .. } = symptom;
        // This one says which Secret or ConfigMap is missing, and another may be next.
        let lack = (reason == "CreateContainerConfigError").then_some(&symptom.message);
        (kind, namespace, name, pod, container, reason, lack)
    }
    let has_first_event =
        |(old, new): (&Symptom, &Symptom)| old.event.is_empty() && !new.event.is_empty();
    known.iter().map(gist).ne(seen.iter().map(gist)) || known.iter().zip(seen).any(has_first_event)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_keeps_crashing_is_no_news() {
        let symptom = |pod: &str, reason: &str, message: &str, event: &str| -> Symptom {
            let fields = json!({"pod": pod, "reason": reason, "message": message, "event": event});
            serde_json::from_value(fields).unwrap()
        };
        let crash = |message, event| symptom("a", "CrashLoopBackOff", message, event);
        let lack = |message| symptom("a", "CreateContainerConfigError", message, "Failed");
        let cases = [
            (crash("code 1", "BackOff"), crash("code 137", "Unhealthy"), false),
            (crash("code 1", "BackOff"), crash("code 1", ""), false),
            (crash("code 1", ""), crash("code 1", "BackOff"), true),
            (crash("", ""), symptom("b", "CrashLoopBackOff", "", ""), true),
            (crash("", "Failed"), lack(""), true),
            (lack("secret a"), lack("secret b"), true),
        ];
        for (known, seen, expected) in cases {
            let name = format!("{known:?} to {seen:?}");
            assert_eq!(is_news(&[known], &[seen]), expected, "{name}");
        }
        assert!(is_news(&[crash("", "")], &[]));
    }
}
