//! The word that the switch has gone off, which the hub's port sends ahead of the freeze orders.
//!
//! Orders are stored, one for each cluster, and a large fleet's take seconds to write. A signal is
//! stored nowhere. It only makes an agent wait, so one that no order follows leaves no trace.

use kube::core::ObjectMeta;

use super::{Model, PullWork, wire::annotation::MODEL};
use crate::{
    meta::Meta,
    work::{
        ManifestWork,
        wire::{ERRAND_LABEL, FREEZE_SIGNAL_ERRAND},
    },
};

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
        let keys = work.annotation(MODEL).filter(|_| work.name() == Self::NAME)?;
        Some(Self::new(|model| keys.split(',').any(|key| key == model.key())))
    }

    /// The work that carries it to a cluster, unless it covers no model. An agent that knows no
    /// signals ignores it, as it does any errand that it does not know.
    pub fn to_work(&self, cluster: &str) -> Option<ManifestWork> {
        let keys: Vec<_> = self.0.iter().map(|model| model.key()).collect();
        let metadata = ObjectMeta {
            namespace: Some(cluster.into()),
            name: Some(Self::NAME.into()),
            uid: Some(Self::NAME.into()),
            generation: Some(1),
            labels: Some([(ERRAND_LABEL.into(), FREEZE_SIGNAL_ERRAND.into())].into()),
            annotations: Some([(MODEL.into(), keys.join(","))].into()),
            ..ObjectMeta::default()
        };
        (!keys.is_empty()).then(|| ManifestWork::errand(metadata))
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
    fn a_signal_is_read_back_only_from_its_own_work() {
        for models in [&[Model::Basic][..], &[Model::Agent], &Model::ALL] {
            let signal = FreezeSignal::new(|model| models.contains(&model));
            let mut work = signal.to_work("east").unwrap();
            assert_eq!(FreezeSignal::of(&work), Some(signal));
            work.metadata.name = Some("web".into());
            assert_eq!(FreezeSignal::of(&work), None);
        }
        assert_eq!(FreezeSignal::default().to_work("east"), None);
    }
}
