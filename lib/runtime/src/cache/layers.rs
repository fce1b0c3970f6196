//! One list of a kind that has two homes. Each counts its own versions, so each has its own copy.

use std::sync::Arc;

use kube::Resource;

use super::{entry::Entry, shelf::Shelf, store::Store};
use crate::store::is_stored;

pub(super) struct Layers<T> {
    pub(super) served: Arc<Store<T>>,
    /// It hides the other, where both have an object of one name.
    pub(super) stored: Arc<Store<T>>,
}

impl<T: Resource + Send + Sync + 'static> Layers<T> {
    /// Empty layers, whose objects `merged` shows from now on.
    pub(super) fn under(merged: &Arc<Store<T>>, shelf: Option<&Arc<Shelf<T>>>) -> Arc<Self> {
        let [served, stored] = [(); 2].map(|()| Arc::new(Store::new(shelf.cloned())));
        let layers = Arc::new(Self { served, stored });
        for layer in [&layers.served, &layers.stored] {
            let (layers, merged) = (Arc::downgrade(&layers), Arc::clone(merged));
            layer.add_index(Box::new(move |old, new| {
                if let Some((key, layers)) = new.or(old).map(Entry::key).zip(layers.upgrade()) {
                    merged.mirror(key, || {
                        layers.stored.entry(key).or_else(|| layers.served.entry(key))
                    });
                }
            }));
        }
        layers
    }

    pub(super) fn of(&self, object: &T) -> &Arc<Store<T>> {
        if is_stored(object) { &self.stored } else { &self.served }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use parking_lot::Mutex;
    use serde_json::json;
    use towline_schema::meta::ObjectKey;

    use super::*;
    use crate::store::LOWEST_VERSION;

    #[test]
    fn an_object_that_moves_is_never_missing() {
        const STORED: u64 = LOWEST_VERSION + 1;
        let (merged, heard) =
            (Arc::<Store<ConfigMap>>::default(), Arc::new(Mutex::new(Vec::new())));
        let (layers, log) = (Layers::under(&merged, None), Arc::clone(&heard));
        merged.subscribe(Box::new(move |_, new| {
            log.lock().push(new.and_then(|it| it.metadata.resource_version.clone()));
        }));
        let write = |version: u64| {
            let metadata = json!({"name": "a", "resourceVersion": version.to_string()});
            let object: ConfigMap = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            layers.of(&object).record(object);
        };
        let key = ObjectKey::cluster_scoped("a");
        write(5);
        write(STORED);
        write(6);
        layers.served.observe(&key, "7", || None);
        write(8);
        layers.stored.observe(&key, &(STORED + 1).to_string(), || None);
        layers.served.observe(&key, "9", || None);
        let expected = [Some(5), Some(STORED), Some(8), None];
        assert_eq!(*heard.lock(), expected.map(|it| it.map(|version| version.to_string())));
    }
}
