//! Keeping things for as long as each pass uses them.

use std::{collections::HashMap, hash::Hash};

/// A map whose entries go at the first sweep before which they were not used.
#[derive(Clone)]
pub(crate) struct SweptCache<K, V>(HashMap<K, (V, bool)>);

impl<K, V> Default for SweptCache<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V: Clone> SweptCache<K, V> {
    pub(crate) fn get(&mut self, key: &K) -> Option<V> {
        let (value, is_used) = self.0.get_mut(key)?;
        *is_used = true;
        Some(value.clone())
    }

    pub(crate) fn insert(&mut self, key: K, value: V) -> V {
        self.0.insert(key, (value.clone(), true));
        value
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        self.0.retain(|_, (value, _)| keep(value));
    }

    pub(crate) fn sweep(&mut self) {
        self.0.retain(|_, (_, is_used)| std::mem::take(is_used));
    }
}
