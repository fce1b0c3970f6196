//! Those who hear of a cache's changes.

use kube::Resource;

use super::entry::Entry;

pub(super) type Handler<T> = Box<dyn Fn(Option<&T>, Option<&T>) + Send>;
/// As a [`Handler`], but it may keep the entries, and need not open them.
pub(super) type Filer<T> = Handler<Entry<T>>;

pub(super) struct Listeners<T> {
    pub(super) indexes: Vec<Filer<T>>,
    pub(super) subscribers: Vec<Handler<T>>,
}

impl<T> Default for Listeners<T> {
    fn default() -> Self {
        Self { indexes: Vec::new(), subscribers: Vec::new() }
    }
}

impl<T: Resource> Listeners<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.indexes.is_empty() && self.subscribers.is_empty()
    }

    pub(super) fn extend(&mut self, others: Self) {
        self.indexes.extend(others.indexes);
        self.subscribers.extend(others.subscribers);
    }

    pub(super) fn tell(&self, old: Option<&Entry<T>>, new: Option<&Entry<T>>) {
        self.indexes.iter().for_each(|filer| filer(old, new));
        if !self.subscribers.is_empty() {
            let [old, new] = [old, new].map(|entry| entry.map(Entry::open));
            self.subscribers.iter().for_each(|handler| handler(old.as_deref(), new.as_deref()));
        }
    }
}
