//! A queue whose passes write only while the switch is on.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use towline_runtime::{Error, Next, PutOff, Queue, Shutdown, when_woken};
use towline_schema::{
    argo::Application,
    meta::ObjectKey,
    pull::{self, Model},
};
use towline_switch::{States, Switch};

use crate::rush::Rush;

/// Keys that need a pass, each with the time of the last event that asked for one.
#[derive(Clone)]
pub(crate) struct GatedQueue {
    pub(crate) queue: Queue<ObjectKey>,
    events: Arc<Mutex<HashMap<ObjectKey, Instant>>>,
    pub(crate) put_off: Arc<PutOff<ObjectKey>>,
    switch: Switch,
}

/// One pass's way to the switch.
pub(crate) struct Gate<'a> {
    switch: &'a Switch,
    event: Instant,
}

impl GatedQueue {
    pub(crate) fn new(name: &'static str, switch: &Switch) -> Self {
        let (events, put_off) = Default::default();
        Self { queue: Queue::new(name), events, put_off, switch: switch.clone() }
    }

    pub(crate) fn add(&self, key: ObjectKey) {
        self.note_event(&key);
        self.queue.add(key);
    }

    pub(crate) fn add_after(&self, key: ObjectKey, delay: Duration) {
        self.note_event(&key);
        self.queue.add_after(key, delay);
    }

    fn note_event(&self, key: &ObjectKey) {
        self.events.lock().insert(key.clone(), Instant::now());
    }

    /// Runs passes until shutdown, also those that were put off for `rush`.
    pub(crate) async fn run<F: Future<Output = Result<Next, Error>>>(
        &self,
        workers: usize,
        rush: &Rush,
        shutdown: &Shutdown,
        reconcile: impl Fn(ObjectKey) -> F,
    ) {
        let pass = |key| {
            self.put_off.forget(&key);
            reconcile(key)
        };
        tokio::select! {
            () = self.queue.run(workers, shutdown, pass) => {}
            () = when_woken(self.put_off.resume_after(&rush.burst, |key| self.add(key))) => {}
        }
    }

    /// Begins a pass. One that no event asked for, such as a retry, counts as its own event.
    pub(crate) fn begin(&self, key: &ObjectKey) -> Gate<'_> {
        let event = self.events.lock().remove(key).unwrap_or_else(Instant::now);
        Gate { switch: &self.switch, event }
    }
}

/// The keys of the switch that a write depends on.
pub(crate) enum Needs {
    AnyOf(Vec<Model>),
    /// For what could belong to either model.
    Both,
}

impl Needs {
    fn are_met(&self, states: &States) -> bool {
        let is_on = |model: &Model| states.of(*model).is_enabled();
        match self {
            Self::AnyOf(models) => models.iter().any(is_on),
            Self::Both => Model::ALL.iter().all(is_on),
        }
    }
}

impl Gate<'_> {
    /// Whether the switch is already known to forbid a write.
    pub(crate) fn is_shut(&self, needs: &Needs) -> bool {
        !needs.are_met(&self.switch.states())
    }

    /// Whether the switch allows a write, by a live read that passes with earlier events share.
    pub(crate) async fn is_open(&self, needs: Needs) -> bool {
        !self.is_shut(&needs) && needs.are_met(&self.switch.read_all_since(self.event).await)
    }
}

/// The model under which an Application's status is written. Mirrors are a part of agent mode.
pub(crate) fn model_of(app: &Application) -> Model {
    pull::model(app).unwrap_or(Model::Agent)
}

#[cfg(test)]
mod tests {
    use towline_switch::State::{Disabled, Enabled};

    use super::*;

    #[test]
    fn what_could_be_of_either_model_needs_both_keys() {
        let cases = [
            (Enabled, Enabled, [true, true]),
            (Disabled, Enabled, [false, true]),
            (Enabled, Disabled, [false, true]),
            (Disabled, Disabled, [false, false]),
        ];
        for (basic, agent, expected) in cases {
            let states = States { basic, agent };
            let needs = [Needs::Both, Needs::AnyOf(Model::ALL.into())];
            assert_eq!(needs.map(|it| it.are_met(&states)), expected, "{states:?}");
        }
    }
}
