//! Finding cached objects by something other than their name.

use std::{borrow::Borrow, hash::Hash, sync::Arc};

use dashmap::DashMap;
use kube::Resource;
use towline_schema::meta::ObjectKey;

use super::{entry::Entry, store::Store};

/// The objects of a [`Cache`](super::Cache), filed under terms of type `K`.
pub struct Index<K, T> {
    /// In the order of their keys. Most terms have one object, for which a tree would take a
    /// whole node.
    filed: Arc<DashMap<K, Vec<Entry<T>>>>,
}

impl<K, T> Clone for Index<K, T> {
    fn clone(&self) -> Self {
        Self { filed: Arc::clone(&self.filed) }
    }
}

impl<K: Eq + Hash + Send + Sync + 'static, T: Resource> Index<K, T> {
    pub(super) fn over<I>(store: &Store<T>, terms: impl Fn(&T) -> I + Send + 'static) -> Self
    where
        I: IntoIterator<Item = K>,
        T: Send + Sync + 'static,
    {
        let index = Self { filed: Arc::default() };
        let (kept, terms) = (index.clone(), move |it: &Entry<T>| Vec::from_iter(terms(&it.open())));
        store.add_index(Box::new(move |old, new| {
            kept.refile(old.map(|it| (it, terms(it))), new.map(|it| (it, terms(it))));
        }));
        index
    }

    fn refile(&self, old: Option<(&Entry<T>, Vec<K>)>, new: Option<(&Entry<T>, Vec<K>)>) {
        if let Some((old, terms)) = old {
            let has_lapsed = |term: &&K| new.as_ref().is_none_or(|(_, now)| !now.contains(term));
            for term in terms.iter().filter(has_lapsed) {
                self.filed.remove_if_mut(term, |_, objects| {
                    place(objects, old).map(|at| objects.remove(at)).is_ok() && objects.is_empty()
                });
            }
        }
        let Some((new, terms)) = new else { return };
        for term in terms {
            let mut objects = self.filed.entry(term).or_insert_with(|| Vec::with_capacity(1));
            match place(&objects, new) {
                Ok(at) => objects[at] = new.clone(),
                Err(at) => objects.insert(at, new.clone()),
            }
        }
    }

    /// Every term under which something is filed.
    pub fn terms(&self) -> Vec<K>
    where
        K: Clone,
    {
        self.filed.iter().map(|entry| entry.key().clone()).collect()
    }

    /// The keys of the objects filed under a term, in order.
    pub fn keys<Q: Eq + Hash + ?Sized>(&self, term: &Q) -> Vec<ObjectKey>
    where
        K: Borrow<Q>,
    {
        self.filed
            .get(term)
            .iter()
            .flat_map(|entries| entries.iter().map(Entry::owned_key))
            .collect()
    }

    /// The objects filed under a term, in the order of their keys.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, term: &Q) -> Vec<Arc<T>>
    where
        K: Borrow<Q>,
    {
        self.each(term).collect()
    }

    /// The same, one by one, for a search that may end early.
    pub fn each<Q: Eq + Hash + ?Sized>(
        &self,
        term: &Q,
    ) -> impl Iterator<Item = Arc<T>> + use<K, T, Q>
    where
        K: Borrow<Q>,
    {
        let entries = self.filed.get(term).map(|entries| entries.clone()).unwrap_or_default();
        entries.into_iter().map(|entry| entry.open())
    }

    /// How many objects are filed under a term.
    pub fn count<Q: Eq + Hash + ?Sized>(&self, term: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.filed.get(term).map_or(0, |objects| objects.len())
    }
}

/// Where the object with this one's key is, or else where it belongs.
fn place<T: Resource>(entries: &[Entry<T>], entry: &Entry<T>) -> Result<usize, usize> {
    entries.binary_search_by_key(&entry.key(), Entry::key)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;
    use towline_schema::meta::Meta;

    use super::*;

    fn terms(object: &ConfigMap) -> Vec<char> {
        object.annotation("terms").unwrap_or_default().chars().collect()
    }

    #[test]
    fn an_index_always_agrees_with_a_search_of_its_cache() {
        let (store, mut random) = (Store::<ConfigMap>::default(), fastrand::Rng::with_seed(1));
        let index = Index::over(&store, terms);
        for version in (1..500).map(|version| version.to_string()) {
            let key = ObjectKey::new(random.char('a'..='b'), random.char('a'..='d'));
            // A term may be given twice, or none at all.
            let filed: String = (0..random.u8(..4)).map(|_| random.char('x'..='z')).collect();
            let metadata = json!({
                "namespace": key.namespace, "name": key.name, "resourceVersion": version,
                "annotations": {"terms": filed},
            });
            let object: ConfigMap = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            store.observe(&key, &version, || (random.u8(..4) > 0).then_some(object.into()));

            let all: BTreeMap<_, _> = store.each().map(|it| (it.key(), it)).collect();
            for term in 'x'..='z' {
                let found = all.iter().filter(|(_, it)| terms(it).contains(&term));
                let (keys, objects): (Vec<_>, Vec<_>) =
                    found.map(|(key, it)| (key.clone(), Arc::clone(it))).unzip();
                assert_eq!(index.terms().contains(&term), !keys.is_empty());
                assert_eq!((index.keys(&term), index.get(&term)), (keys, objects));
            }
        }
    }
}
