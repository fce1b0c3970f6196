//! One Application and its works, changed by plans and by a model of an agent and Argo CD.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_schema::{
    argo::{Application, RESOURCES_FINALIZER},
    meta::{Meta, ObjectKey},
    pull::{
        self, FreezeOrder, PullWork,
        wire::{annotation, feedback, label},
    },
    work::{ManifestWork, StrategyType, wire::WORK_FINALIZER},
};
use towline_switch::State;

use crate::{
    brake::Clearance,
    notice::Refusal,
    observed::{Observed, Presence, SeenWork},
    plan::{Action, plan, thaw},
    routes::Routing,
};

pub(super) const CASCADE: &str = RESOURCES_FINALIZER;

fn decode<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

pub(super) fn pull(work: &ManifestWork) -> PullWork<'_> {
    PullWork::new(work).unwrap()
}

pub(super) fn doubt() -> State {
    State::from(&decode::<ConfigMap>(&json!({"data": {"typo": ""}})))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    Stored,
    SeenDeleted,
    Missing,
}

#[expect(clippy::struct_excessive_bools, reason = "tests set each of them on its own")]
pub(super) struct World {
    pub(super) app: Value,
    pub(super) life: Life,
    pub(super) works: Vec<ManifestWork>,
    pub(super) switch: State,
    /// The freeze order of `east`.
    pub(super) order: FreezeOrder,
    pub(super) routing: Routing,
    pub(super) refusal: Option<Refusal>,
    pub(super) reachable: bool,
    pub(super) is_aimed_at_hub: bool,
    pub(super) healthy: bool,
    /// Whether the spoke accepts the copy.
    pub(super) applies: bool,
    pub(super) brake: Clearance,
    /// How many syncs Argo CD has run.
    pub(super) syncs: usize,
    spoke: Spoke,
    serial: usize,
}

/// The copy's requests. The agent writes `operation` when the manifest's has changed.
#[derive(Default)]
struct Spoke {
    last_sent: bool,
    has_operation: bool,
    request: Option<String>,
}

impl World {
    /// A cascading Application that runs on `east`.
    pub(super) fn delivered() -> Self {
        let mut world = Self {
            app: Value::Null,
            life: Life::Missing,
            works: Vec::new(),
            switch: State::Enabled,
            order: FreezeOrder::default(),
            routing: Routing::Outside,
            refusal: None,
            reachable: true,
            is_aimed_at_hub: false,
            healthy: true,
            applies: true,
            brake: Clearance::Go,
            syncs: 0,
            spoke: Spoke::default(),
            serial: 0,
        };
        world.recreate();
        world.settle();
        world
    }

    fn unique(&mut self) -> String {
        self.serial += 1;
        format!("{:05}", self.serial)
    }

    pub(super) fn recreate(&mut self) {
        let metadata = json!({
            "namespace": "team", "name": "web", "uid": self.unique(), "finalizers": [CASCADE],
            "labels": {label::PULL: "true"}, "annotations": {annotation::CLUSTER: "east"},
        });
        self.app = json!({"metadata": metadata, "spec": {"project": "shop"}});
        self.life = Life::Stored;
    }

    pub(super) fn set_revision(&mut self, revision: &str) {
        self.app["spec"]["source"]["targetRevision"] = json!(revision);
    }

    pub(super) fn annotate(&mut self, key: &str, value: &str) {
        self.app["metadata"]["annotations"][key] = json!(value);
    }

    pub(super) fn set_labelled(&mut self, labelled: bool) {
        self.app["metadata"]["labels"][label::PULL] = json!(labelled.to_string());
    }

    pub(super) fn request_sync(&mut self) {
        self.app["operation"] = json!({"sync": {"prune": true}});
        self.app["metadata"]["resourceVersion"] = json!(self.unique());
    }

    pub(super) fn set_finalizers(&mut self, finalizers: &[&str]) {
        if finalizers.is_empty() && self.application().is_deleting() {
            // As on a real server, the last event still shows the old ones.
            self.life = Life::SeenDeleted;
        } else {
            self.app["metadata"]["finalizers"] = json!(finalizers);
        }
    }

    pub(super) fn delete(&mut self) {
        if self.app["metadata"]["finalizers"] == json!([]) {
            self.life = Life::SeenDeleted;
        } else {
            self.app["metadata"]["deletionTimestamp"] = json!("1970-01-01T00:00:00Z");
        }
    }

    pub(super) fn vanish(&mut self) {
        self.life = Life::Missing;
    }

    pub(super) fn mark_works(&mut self, key: &str) {
        for work in &mut self.works {
            work.metadata.annotations.get_or_insert_default().insert(key.into(), "true".into());
        }
    }

    pub(super) fn application(&self) -> Application {
        decode(&self.app)
    }

    pub(super) fn observe(&self) -> Observed {
        let project = decode(&json!({"metadata": {"namespace": "team", "name": "shop"}}));
        let seen = |work: &ManifestWork| SeenWork {
            work: Arc::new(work.clone()),
            reachable: self.reachable,
            brake: self.brake,
        };
        Observed {
            key: ObjectKey::new("team", "web"),
            now: jiff::Timestamp::UNIX_EPOCH,
            model: pull::model(&self.application()).unwrap_or(pull::Model::Basic),
            switch: self.switch.clone(),
            orders: [("east".into(), self.order.clone())].into(),
            routing: self.routing.clone(),
            app: match self.life {
                Life::Stored => Presence::Stored(Arc::new(self.application())),
                Life::SeenDeleted => Presence::SeenDeleted(Arc::new(self.application())),
                Life::Missing => Presence::Missing,
            },
            works: self.works.iter().map(seen).collect(),
            admission: (self.refusal.clone().or(self.routing.refusal()))
                .map_or(Ok(Arc::new(project)), Err),
            is_aimed_at_hub: self.is_aimed_at_hub,
            manifest_limit: 512_000,
            credential_trouble: None,
        }
    }

    /// Runs one pass. Returns whether it wrote anything.
    pub(super) fn step(&mut self) -> bool {
        self.step_partly(usize::MAX)
    }

    /// Runs a pass that is cut short after some actions.
    pub(super) fn step_partly(&mut self, count: usize) -> bool {
        let actions = plan(&self.observe()).actions;
        let writes = !actions.is_empty();
        actions.into_iter().take(count).for_each(|action| self.execute(action));
        writes
    }

    pub(super) fn thaw(&mut self) {
        let app = self.application();
        let writes = pull::target(&app).and_then(|target| thaw(&self.observe(), &app, target).ok());
        writes.into_iter().flatten().for_each(|work| self.execute(Action::Update(work)));
    }

    /// Lets hub, agent and Argo CD run until none has anything left to do.
    pub(super) fn settle(&mut self) {
        for _ in 0..30 {
            self.run_argo();
            self.run_agent();
            if !self.step() && !self.spoke.has_operation {
                return;
            }
        }
        panic!("the hub never goes quiet: {:?}", plan(&self.observe()));
    }

    fn execute(&mut self, action: Action) {
        match action {
            Action::Create(mut work) => {
                assert!(self.works.iter().all(|live| live.key() != work.key()), "it exists");
                (work.metadata.uid, work.metadata.generation) = (Some(self.unique()), Some(1));
                self.works.push(work);
            }
            Action::Update(work) | Action::Arm(work) | Action::Hold(work) => {
                let live = self.works.iter_mut().find(|live| live.key() == work.key()).unwrap();
                let generation = live.generation() + i64::from(live.spec != work.spec);
                (live.metadata, live.spec) = (work.metadata, work.spec);
                live.metadata.generation = Some(generation);
            }
            Action::Delete(key) => self.works.retain(|work| work.key() != key),
            Action::Take(key, _) => {
                self.app["operation"] = Value::Null;
                let work = self.works.iter_mut().find(|live| live.key() == key).unwrap();
                work.metadata.annotations.as_mut().unwrap().remove(annotation::REQUEST_TAKEN);
            }
            Action::LetGo(_) => self.set_finalizers(&[]),
            Action::SetConditions(conditions) => {
                self.app["status"] = json!({"conditions": conditions});
            }
        }
    }

    pub(super) fn run_argo(&mut self) {
        self.syncs += usize::from(std::mem::take(&mut self.spoke.has_operation));
    }

    pub(super) fn run_agent(&mut self) {
        for work in &mut self.works {
            let (id, spoke) = (pull(work).copy().unwrap().into_owned(), &mut self.spoke);
            if self.applies
                && pull(work).cluster() == "east"
                && work.spec.strategy_for(&id).unwrap().type_ == StrategyType::ServerSideApply
            {
                let copy = pull(work).manifest().unwrap();
                spoke.has_operation |= copy.operation.is_some() && !spoke.last_sent;
                spoke.last_sent = copy.operation.is_some();
                spoke.request = copy.annotation(annotation::REQUEST).map(Into::into);
            }
            let values = [
                (feedback::SYNC, Some("Synced")),
                (feedback::HEALTH, self.healthy.then_some("Healthy")),
                (feedback::REQUEST, spoke.request.as_deref()),
                (feedback::PENDING_OPERATION, spoke.has_operation.then_some("true")),
            ];
            let values = values.iter().filter_map(|(name, text)| {
                Some(json!({"name": name, "fieldValue": {"type": "String", "string": (*text)?}}))
            });
            let applied = json!({
                "type": "Applied", "status": if self.applies { "True" } else { "False" },
                "reason": "", "message": "",
                "observedGeneration": work.generation(), "lastTransitionTime": "1969-01-01T00:00:00Z",
            });
            let mut meta = json!(id);
            meta["ordinal"] = json!(2);
            let entry = json!({"resourceMeta": meta, "conditions": [applied], "statusFeedback": {"values": values.collect::<Vec<_>>()}});
            work.status = Some(decode(&json!({"resourceStatus": {"manifests": [entry]}})));
            work.metadata.finalizers = Some(vec![WORK_FINALIZER.into()]);
        }
    }
}
