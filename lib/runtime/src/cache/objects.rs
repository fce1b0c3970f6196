//! Objects by namespace and name.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
};

use hashbrown::{HashTable, hash_table};
use kube::Resource;
use parking_lot::RwLock;

use super::entry::{Entry, Key};

/// A map that reads each key from its entry. A copy of the key would take ten times the room of
/// the entry, in each layer and view of a cache.
pub(super) struct Objects<T> {
    table: RwLock<HashTable<Entry<T>>>,
    hasher: RandomState,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self { table: RwLock::default(), hasher: RandomState::new() }
    }
}

impl<T: Resource> Objects<T> {
    pub(super) fn get(&self, key: Key<'_>) -> Option<Entry<T>> {
        self.table.read().find(self.hasher.hash_one(key), |it| it.key() == key).cloned()
    }

    pub(super) fn all(&self) -> Vec<Entry<T>> {
        self.table.read().iter().cloned().collect()
    }

    /// Returns the entry that it replaces.
    pub(super) fn insert(&self, entry: &Entry<T>) -> Option<Entry<T>> {
        let (key, hash) = (entry.key(), |it: &Entry<T>| self.hasher.hash_one(it.key()));
        match self.table.write().entry(hash(entry), |it| it.key() == key, hash) {
            hash_table::Entry::Occupied(mut old) => {
                Some(mem::replace(old.get_mut(), entry.clone()))
            }
            hash_table::Entry::Vacant(place) => {
                place.insert(entry.clone());
                None
            }
        }
    }

    pub(super) fn remove(&self, key: Key<'_>) -> Option<Entry<T>> {
        let mut table = self.table.write();
        let found = table.find_entry(self.hasher.hash_one(key), |it| it.key() == key);
        found.ok().map(|entry| entry.remove().0)
    }
}
