//! The word that the switch has gone off, which the hub sends ahead of the freeze orders.
//!
//! Each cluster has an order of its own, and a large fleet's take seconds to write. A signal is one
//! for all: the hub's port sends it as a work, and other agents watch for it as a ConfigMap. It
//! only makes an agent wait, so one that no order follows leaves no trace.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;

use super::{Model, PullWork, wire::annotation::MODEL};
use crate::{
    meta::{Meta, ObjectKey},
    work::{
        ManifestWork,
        wire::{ERRAND_LABEL, FREEZE_SIGNAL_ERRAND},
    },
};

const CONFIG_MAP: &str = "towline-freeze-signal";
/// The key in that ConfigMap's data.
const MODELS: &str = "models";

/// The models that have just been turned off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FreezeSignal(Vec<Model>);

impl FreezeSignal {
    /// The name and the UID of the work that carries it. No stored work can have a colon in its name.
    pub const NAME: &str = "towline:freeze-signal";

    /// One for the models that pass a test.
    pub fn new(covers: impl Fn(Model) -> bool) -> Self {
        Self(Model::ALL.into_iter().filter(|&model| covers(model)).collect())
    }

    /// The signal that a work carries, if it does.
    pub fn of(work: &ManifestWork) -> Option<Self> {
        work.annotation(MODEL).filter(|_| work.name() == Self::NAME).map(Self::from_keys)
    }

    /// The work that carries it to a cluster, unless it covers no model. An agent that knows no
    /// signals ignores it, as it does any errand that it does not know.
    pub fn to_work(&self, cluster: &str) -> Option<ManifestWork> {
        let metadata = ObjectMeta {
            namespace: Some(cluster.into()),
            name: Some(Self::NAME.into()),
            uid: Some(Self::NAME.into()),
            generation: Some(1),
            labels: Some([(ERRAND_LABEL.into(), FREEZE_SIGNAL_ERRAND.into())].into()),
            annotations: Some([(MODEL.into(), self.keys()?)].into()),
            ..ObjectMeta::default()
        };
        Some(ManifestWork::errand(metadata))
    }

    /// Where its ConfigMap is. Agents do not know the hub's namespace, but every cluster has this
    /// one, and no tenant can write to it.
    pub fn key() -> ObjectKey {
        ObjectKey::new("kube-public", CONFIG_MAP)
    }

    /// The signal that this ConfigMap carries.
    pub fn in_config_map(config: &ConfigMap) -> Self {
        let keys = config.data.as_ref().and_then(|data| data.get(MODELS));
        keys.map(|keys| Self::from_keys(keys)).unwrap_or_default()
    }

    /// The ConfigMap that carries it, unless it covers no model.
    pub fn to_config_map(&self) -> Option<ConfigMap> {
        Some(ConfigMap {
            metadata: ObjectMeta { name: Some(CONFIG_MAP.into()), ..ObjectMeta::default() },
            data: Some([(MODELS.into(), self.keys()?)].into()),
            ..ConfigMap::default()
        })
    }

    fn keys(&self) -> Option<String> {
        let keys: Vec<_> = self.0.iter().map(|model| model.key()).collect();
        (!keys.is_empty()).then(|| keys.join(","))
    }

    fn from_keys(keys: &str) -> Self {
        Self::new(|model| keys.split(',').any(|key| key == model.key()))
    }

    /// Whether it covers no model.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a model is among them.
    pub fn covers(&self, model: Model) -> bool {
        self.0.contains(&model)
    }

    /// Whether a work must wait for its order.
    pub fn stops(&self, work: PullWork<'_>) -> bool {
        self.covers(work.model()) && work.can_be_frozen()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_read_back_only_from_what_carries_it() {
        for models in [&[Model::Basic][..], &[Model::Agent], &Model::ALL] {
            let signal = FreezeSignal::new(|model| models.contains(&model));
            assert_eq!(FreezeSignal::in_config_map(&signal.to_config_map().unwrap()), signal);
            let mut work = signal.to_work("east").unwrap();
            assert_eq!(FreezeSignal::of(&work), Some(signal));
            work.metadata.name = Some("web".into());
            assert_eq!(FreezeSignal::of(&work), None);
        }
        assert_eq!(FreezeSignal::default().to_work("east"), None);
        assert_eq!(FreezeSignal::default().to_config_map(), None);
        assert_eq!(FreezeSignal::in_config_map(&ConfigMap::default()), FreezeSignal::default());
    }
}
