//! Objects by namespace and name.

use std::{
    hash::{BuildHasher, RandomState},
    mem,
    sync::Arc,
};

use hashbrown::{HashTable, hash_table::Entry};
use kube::Resource;
use parking_lot::RwLock;
use towline_schema::meta::{Meta, ObjectKey};

/// A namespace and a name.
pub(super) type Key<'a> = (&'a str, &'a str);

pub(super) fn key_of(object: &impl Resource) -> Key<'_> {
    (object.meta().namespace.as_deref().unwrap_or_default(), object.name())
}

pub(super) fn borrowed(key: &ObjectKey) -> Key<'_> {
    (&key.namespace, &key.name)
}

/// A map that reads each key from its object. A copy of the key would take twenty times the room
/// of the pointer, in each layer and view of a cache.
pub(super) struct Objects<T> {
    table: RwLock<HashTable<Arc<T>>>,
    hasher: RandomState,
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self { table: RwLock::default(), hasher: RandomState::new() }
    }
}

impl<T: Resource> Objects<T> {
    pub(super) fn get(&self, key: Key<'_>) -> Option<Arc<T>> {
        self.table.read().find(self.hasher.hash_one(key), |it| key_of(&**it) == key).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.table.read().iter().cloned().collect()
    }

    /// Returns the object that it replaces.
    pub(super) fn insert(&self, object: &Arc<T>) -> Option<Arc<T>> {
        let (key, hash) = (key_of(&**object), |it: &Arc<T>| self.hasher.hash_one(key_of(&**it)));
        match self.table.write().entry(hash(object), |it| key_of(&**it) == key, hash) {
            Entry::Occupied(mut old) => Some(mem::replace(old.get_mut(), Arc::clone(object))),
            Entry::Vacant(place) => {
                place.insert(Arc::clone(object));
                None
            }
        }
    }

    pub(super) fn remove(&self, key: Key<'_>) -> Option<Arc<T>> {
        let mut table = self.table.write();
        let found = table.find_entry(self.hasher.hash_one(key), |it| key_of(&**it) == key);
        found.ok().map(|entry| entry.remove().0)
    }
}
