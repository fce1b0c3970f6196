//! Freezing one work, and the order that stops all of a cluster's works until that has been done.
//!
//! An agent can read nothing on the hub that it shares with other agents, so the order is an errand
//! among its works. It also arrives in sequence with them, which no other kind of object would.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::Deserialize;

use super::{
    Model, PullWork, disarm, identify,
    wire::{FREEZE_ERRAND, FREEZE_WORK, annotation::EXEMPT_FROM, condition::STOPPED},
};
use crate::{
    meta::{Meta, ObjectKey},
    work::{ManifestConfig, ManifestWork, ManifestWorkSpec, StrategyType, wire::ERRAND_LABEL},
};

/// Makes every manifest `ReadOnly`. Feedback rules stay, so status keeps arriving.
pub fn freeze(work: &mut ManifestWork) {
    let (spec, read_only) = (&mut work.spec, || Some(StrategyType::ReadOnly.into()));
    for config in &mut spec.manifest_configs {
        config.update_strategy = read_only();
    }
    let ids: Vec<_> = spec.workload.manifests.iter().filter_map(identify).collect();
    for id in ids {
        if spec.strategy_for(&id).is_none() {
            spec.manifest_configs.push(ManifestConfig {
                resource_identifier: id,
                update_strategy: read_only(),
                ..ManifestConfig::default()
            });
        }
    }
}

/// Tells a cluster's agent to take works for frozen that the hub has yet to freeze.
///
/// Each model that it covers has an ID, which is new each time that model is turned off. A work
/// that is thawed or delivered afterwards carries the ID, and is exempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct FreezeOrder {
    basic: Option<String>,
    agent: Option<String>,
}

impl FreezeOrder {
    /// Where a cluster's order is, if it has one.
    pub fn key(cluster: &str) -> ObjectKey {
        ObjectKey::new(cluster, FREEZE_WORK)
    }

    /// Whether a work is an order, even a damaged one or one that is being deleted.
    pub fn is_carried_by(work: &ManifestWork) -> bool {
        work.name() == FREEZE_WORK && work.label(ERRAND_LABEL) == Some(FREEZE_ERRAND)
    }

    /// The order that a work carries, unless that has been withdrawn.
    pub fn of(work: &ManifestWork) -> Option<Self> {
        #[derive(Deserialize)]
        struct Wrapper {
            data: FreezeOrder,
        }
        if !Self::is_carried_by(work) || work.is_deleting() {
            return None;
        }
        Some(work.spec.workload.manifests.first()?.parse::<Wrapper>().ok()?.data)
    }

    /// The order that a work carries, if the agent has said that it obeys it.
    pub fn obeyed(work: &ManifestWork) -> Option<Self> {
        let answer = work.status.as_ref()?.condition(STOPPED)?;
        Self::of(work).filter(|_| answer.observed_generation == work.metadata.generation)
    }

    /// The work that carries it to a cluster.
    pub fn to_work(&self, cluster: &str) -> ManifestWork {
        let ids = Model::ALL.map(|model| Some((model.key(), self.id(model)?.to_owned())));
        let ids: BTreeMap<_, _> = ids.into_iter().flatten().collect();
        ManifestWork {
            metadata: ObjectMeta {
                namespace: Some(cluster.into()),
                name: Some(FREEZE_WORK.into()),
                labels: Some([(ERRAND_LABEL.into(), FREEZE_ERRAND.into())].into()),
                ..ObjectMeta::default()
            },
            spec: ManifestWorkSpec::errand(&ObjectKey::new("default", FREEZE_WORK), &ids),
            status: None,
        }
    }

    /// The ID under which it covers a model, if it does.
    pub fn id(&self, model: Model) -> Option<&str> {
        match model {
            Model::Basic => self.basic.as_deref(),
            Model::Agent => self.agent.as_deref(),
        }
    }

    /// Has it cover a model, or with `None` no longer.
    pub fn set_id(&mut self, model: Model, id: Option<String>) {
        match model {
            Model::Basic => self.basic = id,
            Model::Agent => self.agent = id,
        }
    }

    /// Whether it is meant for a work, frozen or not.
    pub fn covers(&self, work: PullWork<'_>) -> bool {
        self.id(work.model()).is_some_and(|id| work.work().annotation(EXEMPT_FROM) != Some(id))
    }

    /// Whether it is all that keeps the agent from enforcing a work.
    pub fn stops(&self, work: PullWork<'_>) -> bool {
        self.covers(work) && work.can_be_frozen()
    }

    /// A work that it stops, as the hub is going to write it.
    pub fn apply_to(&self, work: &ManifestWork) -> Option<ManifestWork> {
        PullWork::new(work).filter(|&work| self.stops(work))?;
        let mut frozen = work.clone();
        // A copy that is already terminating must keep its finalizer, or half a workload would stay.
        if !work.is_deleting() {
            disarm(&mut frozen);
        }
        freeze(&mut frozen);
        Some(frozen)
    }

    /// Keeps it from stopping a work that is about to be written.
    pub fn exempt(&self, work: &mut ManifestWork) {
        let stopped = PullWork::new(work).filter(|&work| self.stops(work));
        if let Some(id) = stopped.and_then(|work| self.id(work.model())) {
            work.metadata.annotations.get_or_insert_default().insert(EXEMPT_FROM.into(), id.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::pull::wire::{annotation, label};

    fn work(labels: &Value, mut annotations: Value) -> ManifestWork {
        annotations[annotation::HUB_NAME] = json!("web");
        let copy = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
            "metadata": {"namespace": "shop", "name": "web"},
        });
        let work = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"workload": {"manifests": [copy]}},
        });
        serde_json::from_str(&work.to_string()).unwrap()
    }

    #[test]
    fn an_order_stops_only_its_models_works_from_before_it() {
        let mut order = FreezeOrder::default();
        order.set_id(Model::Basic, Some("2".into()));
        assert_eq!(FreezeOrder::of(&order.to_work("east")).as_ref(), Some(&order));
        let pulled = json!({label::PULL: "true"});
        let cases = [
            (work(&pulled, json!({})), true),
            (work(&pulled, json!({EXEMPT_FROM: "1"})), true),
            (work(&pulled, json!({EXEMPT_FROM: "2"})), false),
            (work(&pulled, json!({annotation::MODEL: "agent"})), false),
            (work(&pulled, json!({annotation::RELEASE: "true"})), false),
            (work(&json!({}), json!({})), false),
        ];
        for (mut work, is_stopped) in cases {
            let frozen = order.apply_to(&work);
            assert_eq!(frozen.is_some(), is_stopped, "{:?}", work.metadata);
            if let Some(frozen) = &frozen {
                let pull = PullWork::new(frozen).unwrap();
                assert!(pull.is_frozen() && !pull.is_armed() && !order.stops(pull));
            }
            order.exempt(&mut work);
            assert_eq!(order.apply_to(&work), None);
        }
    }
}
