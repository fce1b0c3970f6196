//! Finding cached objects by something other than their name.

use std::{borrow::Borrow, collections::BTreeSet, hash::Hash, sync::Arc};

use dashmap::DashMap;
use kube::Resource;
use towline_schema::meta::{Meta, ObjectKey};

use super::store::Store;

/// The objects of a [`Cache`](super::Cache), filed under terms of type `K`.
pub struct Index<K, T> {
    filed: Arc<DashMap<K, BTreeSet<ObjectKey>>>,
    store: Arc<Store<T>>,
}

impl<K, T> Clone for Index<K, T> {
    fn clone(&self) -> Self {
        Self { filed: Arc::clone(&self.filed), store: Arc::clone(&self.store) }
    }
}

impl<K: Eq + Hash + Send + Sync + 'static, T: Resource> Index<K, T> {
    pub(super) fn over<I>(store: &Arc<Store<T>>, terms: impl Fn(&T) -> I + Send + 'static) -> Self
    where
        I: IntoIterator<Item = K>,
    {
        let filed = Arc::new(DashMap::<K, BTreeSet<ObjectKey>>::new());
        let index = Self { filed: Arc::clone(&filed), store: Arc::clone(store) };
        store.add_index(Box::new(move |old, new| {
            let Some(key) = new.or(old).map(Meta::key) else { return };
            let current: Vec<K> = new.into_iter().flat_map(&terms).collect();
            let lapsed = old.into_iter().flat_map(&terms).filter(|term| !current.contains(term));
            for term in lapsed {
                filed.remove_if_mut(&term, |_, keys| keys.remove(&key) && keys.is_empty());
            }
            for term in current {
                filed.entry(term).or_default().insert(key.clone());
            }
        }));
        index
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
        self.filed.get(term).map(|keys| keys.iter().cloned().collect()).unwrap_or_default()
    }

    /// The objects filed under a term, in the order of their keys.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, term: &Q) -> Vec<Arc<T>>
    where
        K: Borrow<Q>,
    {
        self.keys(term).iter().filter_map(|key| self.store.get(key)).collect()
    }

    /// How many objects are filed under a term.
    pub fn count<Q: Eq + Hash + ?Sized>(&self, term: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.filed.get(term).map_or(0, |keys| keys.len())
    }
}
