//! Stopping each cluster's agent with one write, ahead of the sweep that freezes its works.
//!
//! A pass covers one cluster. Its [`FreezeOrder`] stands for as long as it stops any work, even if
//! the switch has gone on again: someone may have edited a copy since, and only a thaw overwrites.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use towline_runtime::{Client, Error, Index, Next, Priority, Shutdown};
use towline_schema::{
    meta::{Meta, ObjectKey},
    pull::{FreezeOrder, FreezeSignal, Model, PullWork},
    work::ManifestWork,
};
use towline_switch::{State, States, Switch};

use crate::{
    execute,
    fleet::{Caches, Fleet, application_of},
    signal::Signaller,
    triggers::{Agenda, gathering},
};

/// The writes are small, and every second of waiting is one in which agents still enforce.
const WORKERS: usize = 64;
/// A pass may read all of a cluster's unfrozen works, so the sweep's writes of this long share one.
const GATHER: Duration = Duration::from_millis(100);
/// The longest that the sweep waits for orders to go out first.
const HEAD_START: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(5);

pub(crate) struct Orders {
    agenda: Agenda,
    signaller: Signaller,
    /// By cluster and model, the works that a freeze would change.
    unfrozen: Index<(String, Model), ManifestWork>,
    /// The works that carry an order, under their own keys.
    standing: Index<ObjectKey, ManifestWork>,
}

fn unfrozen_on(work: &ManifestWork) -> Option<(String, Model)> {
    let work = PullWork::new(work).filter(|work| work.can_be_frozen())?;
    Some((work.cluster().into(), work.model()))
}

impl Orders {
    pub(crate) fn new(client: &Client, caches: &Caches) -> Self {
        Self {
            agenda: Agenda::new("freeze-orders"),
            signaller: Signaller::new(client),
            unfrozen: caches.works.index(unfrozen_on),
            standing: caches.works.index(|it| FreezeOrder::is_carried_by(it).then(|| it.key())),
        }
    }

    /// Puts clusters on the agenda as their works change, and `applications` as their orders do.
    pub(crate) fn follow(&self, caches: &Caches, switch: &Switch, applications: &Agenda) {
        let (agenda, applications) = (self.agenda.clone(), applications.clone());
        let (unfrozen, states) = (self.unfrozen.clone(), switch.subscribe_all());
        let orders = self.standing.clone();
        caches.works.subscribe(move |old, new| {
            let Some(work) = new.or(old) else { return };
            let key = FreezeOrder::key(&work.key().namespace);
            if FreezeOrder::is_carried_by(work) {
                // The switch may have gone on while the order was being written.
                let is_unswept = |order: FreezeOrder| {
                    let states = states.borrow();
                    Model::ALL
                        .iter()
                        .any(|&it| order.id(it).is_some() && states.of(it).is_enabled())
                };
                if new.and_then(FreezeOrder::of).is_some_and(is_unswept) {
                    let works =
                        Model::ALL.map(|model| unfrozen.each(&(key.namespace.clone(), model)));
                    let owners = works.into_iter().flatten().filter_map(|it| application_of(&it));
                    applications.add(owners, Priority::Normal);
                }
                agenda.add([key], Priority::Background);
            } else if (!states.borrow().off().is_empty() || orders.count(&key) > 0)
                && PullWork::new(work).is_some()
            {
                match (old.and_then(unfrozen_on), new.and_then(unfrozen_on)) {
                    (None, None) => {}
                    (None, Some(_)) => agenda.add([key], Priority::Normal),
                    (Some(term), _) => {
                        agenda.queue.add_after(key, gathering(GATHER, unfrozen.count(&term)));
                    }
                }
            }
        });
    }

    /// Heeds a move of the switch. It returns once the orders are on their way, so that the sweep
    /// does not compete with them for the API server.
    pub(crate) async fn send_all(&self) {
        let unfrozen =
            self.unfrozen.terms().into_iter().map(|(cluster, _)| FreezeOrder::key(&cluster));
        let clusters: HashSet<_> = unfrozen.chain(self.standing.terms()).collect();
        self.agenda.add(clusters.iter().cloned(), Priority::Urgent);
        let begun = async {
            for key in &clusters {
                while self.agenda.is_waiting(key) {
                    tokio::time::sleep(POLL).await;
                }
            }
        };
        drop(tokio::time::timeout(HEAD_START, begun).await);
    }

    pub(crate) async fn run(&self, fleet: &Fleet, switch: &Switch, shutdown: &Shutdown) {
        tokio::join!(
            self.signaller.run(switch, shutdown, || self.signal(fleet, switch)),
            self.agenda.queue.run(WORKERS, shutdown, |key| self.reconcile(fleet, switch, key))
        );
    }

    /// The models that are off, and still have a work for the sweep.
    async fn signal(&self, fleet: &Fleet, switch: &Switch) -> FreezeSignal {
        let (off, mut unswept) = (switch.states().off(), Vec::new());
        let needs_sweep =
            |work: Arc<_>| PullWork::new(&work).is_some_and(|it| off.covers(fleet.model_of(it)));
        for term @ (_, model) in &self.unfrozen.terms() {
            if !off.covers(*model) || unswept.contains(model) {
                continue;
            }
            if self.unfrozen.each(term).any(needs_sweep) {
                unswept.push(*model);
            } else {
                // Amid a migration, every work of the fleet may have to be read.
                tokio::task::yield_now().await;
            }
        }
        FreezeSignal::new(|model| unswept.contains(&model))
    }

    async fn reconcile(
        &self,
        fleet: &Fleet,
        switch: &Switch,
        key: ObjectKey,
    ) -> Result<Next, Error> {
        let (event, states) = (self.agenda.take_event(&key), switch.states());
        let works = &fleet.caches.works;
        if !works.has_listed(&key.namespace) {
            return Ok(Next::Idle);
        }
        let live = works.get(&key);
        // OCM's agent holds an order by its finalizer, and a namesake is somebody else's.
        if live.as_ref().is_some_and(|it| it.is_deleting() || !FreezeOrder::is_carried_by(it)) {
            return Ok(Next::Idle);
        }
        let standing = live.as_deref().and_then(FreezeOrder::of).unwrap_or_default();
        let unfrozen = |model| self.unfrozen.each(&(key.namespace.clone(), model));
        let wanted =
            plan(&standing, unfrozen, &states, |work| fleet.model_of(work), Timestamp::now());
        match live {
            Some(live) if wanted == FreezeOrder::default() => {
                execute::delete(works.api(), &live).await?;
            }
            _ if wanted == standing => {}
            // A thaw may be seen before the move that allowed it, and must not be undone.
            _ if switch.read_all_since(event).await != states => {
                self.agenda.add([key], Priority::Urgent);
            }
            Some(live) => {
                let spec = wanted.to_work(&key.namespace).spec;
                let work = ManifestWork { metadata: live.metadata.clone(), spec, status: None };
                works.replace(&key, &work).await?;
            }
            None => {
                works.create(&key, &wanted.to_work(&key.namespace)).await?;
            }
        }
        Ok(Next::Idle)
    }
}

/// The order that a cluster should have. `governs` tells whose key a work's Application goes by,
/// which differs from the work's own mark after a move from one model to the other.
///
/// The first of the `unfrozen` works mostly decides a new order, so it takes no longer for many.
fn plan<I: Iterator<Item = Arc<ManifestWork>>>(
    standing: &FreezeOrder,
    unfrozen: impl Fn(Model) -> I,
    states: &States,
    governs: impl Fn(PullWork<'_>) -> Model,
    now: Timestamp,
) -> FreezeOrder {
    let mut wanted = standing.clone();
    for model in Model::ALL {
        let any = |test: &dyn Fn(PullWork<'_>) -> bool| {
            unfrozen(model).any(|work| PullWork::new(&work).is_some_and(test))
        };
        let is_missed = |work: PullWork<'_>| {
            !standing.stops(work) && *states.of(governs(work)) == State::Disabled
        };
        match states.of(model) {
            State::Doubt(_) => {}
            State::Disabled if any(&is_missed) => wanted.set_id(model, Some(now.to_string())),
            _ if standing.id(model).is_some() && any(&|work| standing.stops(work)) => {}
            _ => wanted.set_id(model, None),
        }
    }
    wanted
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::{Value, json};
    use towline_schema::pull::wire::{annotation, label};
    use towline_switch::State::{Disabled, Enabled};

    use super::*;

    fn work(mut annotations: Value) -> Arc<ManifestWork> {
        annotations[annotation::HUB_NAME] = json!("web");
        let copy = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "web"}});
        let work = json!({
            "metadata": {"labels": {label::PULL: "true"}, "annotations": annotations},
            "spec": {"workload": {"manifests": [copy]}},
        });
        Arc::new(serde_json::from_str(&work.to_string()).unwrap())
    }

    #[test]
    fn an_order_stands_from_the_switch_until_the_last_work_is_frozen() {
        const NEW: Option<&str> = Some("1970-01-01T00:00:00Z");
        const OLD: Option<&str> = Some("old");
        let typo: ConfigMap = serde_json::from_value(json!({"data": {"typo": ""}})).unwrap();
        let doubt = || State::from(&typo);
        let plain = || vec![work(json!({}))];
        let thawed = || vec![work(json!({annotation::EXEMPT_FROM: OLD}))];
        let routed = vec![work(json!({annotation::MODEL: "agent"}))];
        let cases = [
            ("on", None, plain(), Enabled, Model::Basic, None),
            ("turned off", None, plain(), Disabled, Model::Basic, NEW),
            ("being swept", OLD, plain(), Disabled, Model::Basic, OLD),
            ("swept", OLD, vec![], Disabled, Model::Basic, None),
            ("on before the sweep has ended", OLD, plain(), Enabled, Model::Basic, OLD),
            ("thawed", OLD, thawed(), Enabled, Model::Basic, None),
            ("off again after a thaw", OLD, thawed(), Disabled, Model::Basic, NEW),
            ("in doubt", None, plain(), doubt(), Model::Basic, None),
            ("in doubt while being swept", OLD, plain(), doubt(), Model::Basic, OLD),
            ("of the other model", None, routed, Disabled, Model::Agent, None),
            ("left behind by a migration", None, plain(), Disabled, Model::Agent, None),
        ];
        for (name, id, works, basic, governs, expected) in cases {
            let mut standing = FreezeOrder::default();
            standing.set_id(Model::Basic, id.map(Into::into));
            let states = States { basic, agent: Enabled };
            let unfrozen = |model| {
                works.iter().filter(move |work| unfrozen_on(work).unwrap().1 == model).cloned()
            };
            let wanted = plan(&standing, unfrozen, &states, |_| governs, Timestamp::UNIX_EPOCH);
            assert_eq!(Model::ALL.map(|model| wanted.id(model)), [expected, None], "{name}");
        }
    }
}
