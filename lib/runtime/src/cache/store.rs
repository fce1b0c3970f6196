//! The cached objects, and the rules for which version of each one wins.

use std::{borrow::Cow, collections::HashSet, mem, sync::Arc};

use kube::Resource;
use parking_lot::Mutex;
use towline_schema::meta::{Meta, ObjectKey};

use super::{
    entry::{Entry, Key, borrowed, number, version_of},
    listeners::{Filer, Handler, Listeners},
    objects::Objects,
    shelf::Shelf,
};

pub(super) type Witness<T> = Box<dyn Fn(&Arc<T>) + Send>;

/// An object from a list or a watch.
pub(super) struct Arrival<'a, T> {
    pub(super) object: T,
    /// What it was decoded from.
    pub(super) json: Cow<'a, str>,
}

#[cfg(test)]
impl<T: serde::Serialize> From<T> for Arrival<'_, T> {
    fn from(object: T) -> Self {
        Self { json: serde_json::to_string(&object).unwrap().into(), object }
    }
}

pub(super) struct Store<T> {
    objects: Objects<T>,
    shelf: Option<Arc<Shelf<T>>>,
    /// Held for each change, so that handlers see changes one at a time and in order.
    writer: Mutex<Writer<T>>,
}

struct Writer<T> {
    listeners: Listeners<T>,
    /// Those who have yet to hear of the objects that are already here.
    newcomers: Listeners<T>,
    /// Whether newcomers wait for the end of [`Store::together`].
    is_gathering: bool,
    witnesses: Vec<Witness<T>>,
    /// The watch has delivered everything up to this version.
    watched: u64,
    /// While a list is under way, the objects recorded since it began.
    recorded: Option<HashSet<ObjectKey>>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self::new(None)
    }
}

impl<T> Store<T> {
    pub(super) fn new(shelf: Option<Arc<Shelf<T>>>) -> Self {
        let writer = Writer {
            listeners: Listeners::default(),
            newcomers: Listeners::default(),
            is_gathering: false,
            witnesses: Vec::new(),
            watched: 0,
            recorded: None,
        };
        Self { objects: Objects::default(), shelf, writer: Mutex::new(writer) }
    }
}

/// It must change nothing that the JSON of an [`Arrival`] holds, as that is what gets packed.
fn slim<T: Resource>(mut object: T) -> Arc<T> {
    let metadata = object.meta_mut();
    metadata.managed_fields = None;
    metadata.owner_references.iter_mut().for_each(Vec::shrink_to_fit);
    metadata.finalizers.iter_mut().for_each(Vec::shrink_to_fit);
    Arc::new(object)
}

impl<T: Resource> Store<T> {
    pub(super) fn entry(&self, key: Key<'_>) -> Option<Entry<T>> {
        self.objects.get(key)
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.entry(borrowed(key)).as_ref().map(Entry::open)
    }

    /// The objects that are here now. Each is opened only when its turn comes.
    pub(super) fn each(&self) -> impl Iterator<Item = Arc<T>> + use<T> {
        self.objects.all().into_iter().map(|entry| entry.open())
    }

    pub(super) fn subscribe(&self, handler: Handler<T>) {
        let mut writer = self.writer.lock();
        writer.newcomers.subscribers.push(handler);
        self.welcome(&mut writer);
    }

    pub(super) fn subscribe_to_changes(&self, handler: Handler<T>) {
        self.writer.lock().listeners.subscribers.push(handler);
    }

    pub(super) fn add_index(&self, filer: Filer<T>) {
        let mut writer = self.writer.lock();
        writer.newcomers.indexes.push(filer);
        self.welcome(&mut writer);
    }

    pub(super) fn together<R>(&self, add: impl FnOnce() -> R) -> R {
        let was_gathering = mem::replace(&mut self.writer.lock().is_gathering, true);
        let added = add();
        let mut writer = self.writer.lock();
        writer.is_gathering = was_gathering;
        self.welcome(&mut writer);
        added
    }

    fn welcome(&self, writer: &mut Writer<T>) {
        if writer.is_gathering || writer.newcomers.is_empty() {
            return;
        }
        let (newcomers, mut entries) = (mem::take(&mut writer.newcomers), self.objects.all());
        // In order, each goes to the end of its term's list in an index, and no other has to move.
        entries.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        for entry in &entries {
            newcomers.tell(None, Some(entry));
        }
        writer.listeners.extend(newcomers);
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
            let entry = self.entry_for(Arc::clone(&object), None);
            self.set(&writer, borrowed(&key), Some(&entry));
        }
        object
    }

    /// Takes in a watch event, unless a recorded answer is as new.
    pub(super) fn observe<'a>(
        &self,
        key: &ObjectKey,
        version: &str,
        object: impl FnOnce() -> Option<Arrival<'a, T>>,
    ) {
        let mut writer = self.writer.lock();
        writer.watched = number(version);
        if writer.watched > self.version(key) || writer.watched == 0 {
            self.take_in(&writer, key, object());
        }
    }

    /// Shows what `entry` gives, which another store has taken in by these rules.
    pub(super) fn mirror(&self, key: Key<'_>, entry: impl FnOnce() -> Option<Entry<T>>) {
        let writer = self.writer.lock();
        let entry = entry();
        if entry != self.entry(key) {
            self.set(&writer, key, entry.as_ref());
        }
    }

    pub(super) fn begin_relist(&self) -> Relist<'_, T> {
        let mut writer = self.writer.lock();
        writer.watched = 0;
        writer.recorded = Some(HashSet::new());
        Relist { store: self, listed: HashSet::new() }
    }

    fn version(&self, key: &ObjectKey) -> u64 {
        self.entry(borrowed(key)).map_or(0, |entry| entry.version())
    }

    fn take_in(&self, writer: &Writer<T>, key: &ObjectKey, arrival: Option<Arrival<'_, T>>) {
        let entry = arrival.map(|it| self.entry_for(slim(it.object), Some(&it.json)));
        self.set(writer, borrowed(key), entry.as_ref());
    }

    fn entry_for(&self, object: Arc<T>, json: Option<&str>) -> Entry<T> {
        match &self.shelf {
            Some(packer) => packer.put(object, json),
            None => Entry::Plain(object),
        }
    }

    fn set(&self, writer: &Writer<T>, key: Key<'_>, new: Option<&Entry<T>>) {
        let old = match new {
            Some(new) => self.objects.insert(new),
            None => self.objects.remove(key),
        };
        if old.is_some() || new.is_some() {
            writer.listeners.tell(old.as_ref(), new);
        }
    }
}

/// A list in progress. It outranks the cache even with lower versions, as after a restore.
pub(super) struct Relist<'a, T> {
    store: &'a Store<T>,
    listed: HashSet<ObjectKey>,
}

impl<T: Resource> Relist<'_, T> {
    pub(super) fn put(&mut self, arrival: Arrival<'_, T>, list_version: &str) {
        let (object, key) = (&arrival.object, arrival.object.key());
        let writer = self.store.writer.lock();
        let (version, cached) = (version_of(object), self.store.entry(borrowed(&key)));
        let is_same =
            |cached: Entry<T>| (cached.version(), cached.uid()) == (version, object.uid_str());
        let unchanged = version != 0 && cached.is_some_and(is_same);
        if !unchanged && !self.is_newer(&writer, &key, list_version) {
            self.store.take_in(&writer, &key, Some(arrival));
        }
        self.listed.insert(key);
    }

    /// Only a complete list removes anything.
    pub(super) fn finish(self, list_version: &str) {
        let mut writer = self.store.writer.lock();
        let keys = self.store.objects.all().into_iter().map(|entry| entry.owned_key());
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
                    store.observe(&object(v).key(), &v.to_string(), || Some(object(v).into()));
                }
                Step::Deleted(v) => store.observe(&object(v).key(), &v.to_string(), || None),
                Step::List { at, holds, meanwhile } => {
                    let mut relist = store.begin_relist();
                    meanwhile.map(|v| store.record(object(v)));
                    if let Some(v) = holds {
                        relist.put(object(v).into(), &at.to_string());
                    }
                    relist.finish(&at.to_string());
                }
            }
        }
        heard.lock().clone()
    }

    #[test]
    fn newcomers_that_are_added_together_hear_of_the_present_once_and_then_of_every_change() {
        let (store, heard) = (Store::<ConfigMap>::default(), Arc::new(Mutex::new(Vec::new())));
        store.record(object(1));
        let [by_subscriber, by_index] = [(); 2].map(|()| Arc::clone(&heard));
        store.together(|| {
            store.together(|| {
                store.subscribe(Box::new(move |old, new| {
                    by_subscriber
                        .lock()
                        .push(("subscriber", [old, new].map(|it| it.map(version_of))));
                }));
            });
            store.record(object(2));
            store.add_index(Box::new(move |old, new| {
                by_index.lock().push(("index", [old, new].map(|it| it.map(Entry::version))));
            }));
            assert_eq!(*heard.lock(), []);
        });
        store.record(object(3));
        let expected = [[None, Some(2)], [Some(2), Some(3)]];
        let expected = expected.map(|change| [("index", change), ("subscriber", change)]);
        assert_eq!(*heard.lock(), expected.concat());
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
