//! The cached objects, and the rules for which version of each one wins.

use std::{collections::HashSet, sync::Arc};

use kube::Resource;
use parking_lot::Mutex;
use towline_schema::meta::{Meta, ObjectKey};

use super::objects::{Key, Objects, borrowed, key_of};

pub(super) type Handler<T> = Box<dyn Fn(Option<&T>, Option<&T>) + Send>;
/// As a [`Handler`], but it may keep the objects.
pub(super) type Filer<T> = Handler<Arc<T>>;
pub(super) type Witness<T> = Box<dyn Fn(&Arc<T>) + Send>;

pub(super) struct Store<T> {
    objects: Objects<T>,
    /// Held for each change, so that handlers see changes one at a time and in order.
    writer: Mutex<Writer<T>>,
}

struct Writer<T> {
    indexes: Vec<Filer<T>>,
    subscribers: Vec<Handler<T>>,
    witnesses: Vec<Witness<T>>,
    /// The watch has delivered everything up to this version.
    watched: u64,
    /// While a list is under way, the objects recorded since it began.
    recorded: Option<HashSet<ObjectKey>>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        let writer = Writer {
            indexes: Vec::new(),
            subscribers: Vec::new(),
            witnesses: Vec::new(),
            watched: 0,
            recorded: None,
        };
        Self { objects: Objects::default(), writer: Mutex::new(writer) }
    }
}

/// Versions of one kind rise with each write. One that is no number sorts first.
fn number(version: &str) -> u64 {
    version.parse().unwrap_or_default()
}

fn version_of(object: &impl Resource) -> u64 {
    number(object.meta().resource_version.as_deref().unwrap_or_default())
}

fn slim<T: Resource>(mut object: T) -> Arc<T> {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    metadata.owner_references.iter_mut().for_each(Vec::shrink_to_fit);
    metadata.finalizers.iter_mut().for_each(Vec::shrink_to_fit);
    Arc::new(object)
}

impl<T: Resource> Store<T> {
    pub(super) fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.objects.get(borrowed(key))
    }

    pub(super) fn all(&self) -> Vec<Arc<T>> {
        self.objects.all()
    }

    pub(super) fn subscribe(&self, handler: Handler<T>) {
        let mut writer = self.writer.lock();
        self.all().iter().for_each(|object| handler(None, Some(object)));
        writer.subscribers.push(handler);
    }

    pub(super) fn subscribe_to_changes(&self, handler: Handler<T>) {
        self.writer.lock().subscribers.push(handler);
    }

    pub(super) fn add_index(&self, filer: Filer<T>) {
        let mut writer = self.writer.lock();
        // In order, each goes to the end of its term's list, and no other has to move.
        let mut objects = self.all();
        objects.sort_unstable_by(|a, b| key_of(&**a).cmp(&key_of(&**b)));
        for object in &objects {
            filer(None, Some(object));
        }
        writer.indexes.push(filer);
    }

    pub(super) fn add_witness(&self, witness: Witness<T>) {
        self.writer.lock().witnesses.push(witness);
    }

    pub(super) fn witness_deletion(&self, last_state: impl FnOnce() -> Option<Arc<T>>) {
        let writer = self.writer.lock();
        if !writer.witnesses.is_empty()
            && let Some(object) = last_state()
        {
            writer.witnesses.iter().for_each(|witness| witness(&object));
        }
    }

    /// Takes in an answer, unless the watch has passed it: the object may be deleted by now.
    pub(super) fn record(&self, object: T) -> Arc<T> {
        let (key, object) = (object.key(), slim(object));
        let mut writer = self.writer.lock();
        if version_of(&*object) > writer.watched.max(self.version(&key)) {
            if let Some(recorded) = &mut writer.recorded {
                recorded.insert(key.clone());
            }
            self.set(&writer, borrowed(&key), Some(&object));
        }
        object
    }

    /// Takes in a watch event, unless a recorded answer is as new.
    pub(super) fn observe(
        &self,
        key: &ObjectKey,
        version: &str,
        object: impl FnOnce() -> Option<T>,
    ) {
        let mut writer = self.writer.lock();
        writer.watched = number(version);
        if writer.watched > self.version(key) || writer.watched == 0 {
            self.set(&writer, borrowed(key), object().map(slim).as_ref());
        }
    }

    /// Shows what `object` gives, which another store has taken in by these rules.
    pub(super) fn mirror(&self, key: Key<'_>, object: impl FnOnce() -> Option<Arc<T>>) {
        let writer = self.writer.lock();
        let object = object();
        if object.as_ref().map(Arc::as_ptr) != self.objects.get(key).as_ref().map(Arc::as_ptr) {
            self.set(&writer, key, object.as_ref());
        }
    }

    pub(super) fn begin_relist(&self) -> Relist<'_, T> {
        let mut writer = self.writer.lock();
        writer.watched = 0;
        writer.recorded = Some(HashSet::new());
        Relist { store: self, listed: HashSet::new() }
    }

    fn version(&self, key: &ObjectKey) -> u64 {
        self.get(key).map_or(0, |object| version_of(&*object))
    }

    fn set(&self, writer: &Writer<T>, key: Key<'_>, new: Option<&Arc<T>>) {
        let old = match new {
            Some(new) => self.objects.insert(new),
            None => self.objects.remove(key),
        };
        if old.is_some() || new.is_some() {
            writer.indexes.iter().for_each(|filer| filer(old.as_ref(), new));
            for handler in &writer.subscribers {
                handler(old.as_deref(), new.map(Arc::as_ref));
            }
        }
    }
}

/// A list in progress. It outranks the cache even with lower versions, as after a restore.
pub(super) struct Relist<'a, T> {
    store: &'a Store<T>,
    listed: HashSet<ObjectKey>,
}

impl<T: Resource> Relist<'_, T> {
    pub(super) fn put(&mut self, object: T, list_version: &str) {
        let key = object.key();
        let writer = self.store.writer.lock();
        let identity =
            |object: &T| (object.meta().resource_version.clone(), object.meta().uid.clone());
        let unchanged =
            self.store.get(&key).is_some_and(|cached| identity(&cached) == identity(&object));
        if !unchanged && !self.is_newer(&writer, &key, list_version) {
            self.store.set(&writer, borrowed(&key), Some(&slim(object)));
        }
        self.listed.insert(key);
    }

    /// Only a complete list removes anything.
    pub(super) fn finish(self, list_version: &str) {
        let mut writer = self.store.writer.lock();
        let keys = self.store.all().into_iter().map(|object| object.key());
        for key in keys.filter(|key| !self.listed.contains(key)) {
            if !self.is_newer(&writer, &key, list_version) {
                self.store.set(&writer, borrowed(&key), None);
            }
        }
        writer.watched = number(list_version);
        writer.recorded = None;
    }

    fn is_newer(&self, writer: &Writer<T>, key: &ObjectKey, list_version: &str) -> bool {
        writer.recorded.as_ref().is_some_and(|recorded| recorded.contains(key))
            && self.store.version(key) > number(list_version)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::core::ObjectMeta;

    use super::*;

    #[derive(Clone, Copy)]
    enum Step {
        Record(u64),
        Changed(u64),
        Deleted(u64),
        /// A list at some version, with the object at another, and an answer recorded meanwhile.
        List {
            at: u64,
            holds: Option<u64>,
            meanwhile: Option<u64>,
        },
    }

    fn object(version: u64) -> ConfigMap {
        let resource_version = Some(version.to_string());
        let metadata =
            ObjectMeta { name: Some("a".into()), resource_version, ..ObjectMeta::default() };
        ConfigMap { metadata, ..ConfigMap::default() }
    }

    /// The versions that a subscriber hears of, with 0 for a removal.
    fn heard(steps: &[Step]) -> Vec<u64> {
        let store = Store::<ConfigMap>::default();
        let heard = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&heard);
        store.subscribe(Box::new(move |_, new| log.lock().push(new.map_or(0, version_of))));
        for step in steps {
            match *step {
                Step::Record(v) => drop(store.record(object(v))),
                Step::Changed(v) => {
                    store.observe(&object(v).key(), &v.to_string(), || Some(object(v)));
                }
                Step::Deleted(v) => store.observe(&object(v).key(), &v.to_string(), || None),
                Step::List { at, holds, meanwhile } => {
                    let mut relist = store.begin_relist();
                    meanwhile.map(|v| store.record(object(v)));
                    if let Some(v) = holds {
                        relist.put(object(v), &at.to_string());
                    }
                    relist.finish(&at.to_string());
                }
            }
        }
        heard.lock().clone()
    }

    #[test]
    fn the_newest_known_state_wins() {
        use Step::*;
        let list = |at, holds| List { at, holds, meanwhile: None };
        let cases: [(&str, &[Step], &[u64]); 8] = [
            ("an echo is heard once", &[Record(5), Changed(5)], &[5]),
            (
                "a lagging watch does not undo a write",
                &[Record(5), Changed(4), Changed(6)],
                &[5, 6],
            ),
            ("a late answer revives nothing", &[Changed(5), Deleted(6), Record(5)], &[5, 0]),
            ("an old deletion spares a successor", &[Changed(3), Record(7), Deleted(5)], &[3, 7]),
            ("a relist reports a missed deletion", &[Changed(5), list(9, None)], &[5, 0]),
            ("a relist is silent on no change", &[Changed(5), list(9, Some(5))], &[5]),
            (
                "a restored server is believed",
                &[Changed(50), list(9, Some(4)), Changed(10)],
                &[50, 4, 10],
            ),
            (
                "a write outranks an older list",
                &[List { at: 9, holds: None, meanwhile: Some(10) }],
                &[10],
            ),
        ];
        for (name, steps, expected) in cases {
            assert_eq!(heard(steps), expected, "{name}");
        }
    }
}
