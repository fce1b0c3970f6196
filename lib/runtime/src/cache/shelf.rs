//! Packing the objects that nobody has read lately.
//!
//! A decoded work is some 200 small allocations, 10 KiB in all. Its JSON differs from that of its
//! neighbours in little but names and times, so LZ4 with a neighbour as dictionary leaves a few
//! hundred bytes.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use kube::Resource;
use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use towline_schema::meta::{Meta, ObjectKey};

use super::entry::{Entry, version_of};

/// So many objects stay decoded. A change is read by every handler and pass within moments, and
/// this covers all the passes that run at once.
const MOST_OPEN: usize = 128;
/// After so many objects, the next one becomes the dictionary, as a fleet's objects change with time.
const USES_OF_A_DICTIONARY: usize = 256;
/// A dictionary lasts as long as any of its users, so a huge object lends only its start.
const LONGEST_DICTIONARY: usize = 16 << 10;

/// Decides which objects of one cache are decoded at any time.
pub(super) struct Shelf<T> {
    takes: fn(&T) -> bool,
    // As functions, so that a cache which packs nothing asks nothing more of its kind.
    encode: fn(&T) -> Option<Vec<u8>>,
    decode: fn(&[u8]) -> Option<T>,
    /// In the order in which they were opened.
    open: Mutex<VecDeque<Weak<Shelved<T>>>>,
    /// With the uses that it has left.
    dictionary: Mutex<(Arc<[u8]>, usize)>,
}

/// An object that is decoded, packed, or both.
pub(super) struct Shelved<T> {
    pub(super) key: ObjectKey,
    pub(super) uid: Box<str>,
    pub(super) version: u64,
    shelf: Arc<Shelf<T>>,
    form: Mutex<Form<T>>,
}

enum Form<T> {
    Fresh(Arc<T>),
    Packed { packed: Packed, decoded: Option<Arc<T>> },
}

struct Packed {
    dictionary: Arc<[u8]>,
    bytes: Box<[u8]>,
}

impl<T: Serialize + DeserializeOwned + PartialEq> Shelf<T> {
    pub(super) fn new(takes: fn(&T) -> bool) -> Arc<Self> {
        Arc::new(Self {
            takes,
            encode,
            decode,
            open: Mutex::default(),
            dictionary: Mutex::default(),
        })
    }
}

/// `None` if the object would not come back the same. It is then never packed.
fn encode<T: Serialize + DeserializeOwned + PartialEq>(object: &T) -> Option<Vec<u8>> {
    serde_json::to_vec(object).ok().filter(|json| decode::<T>(json).as_ref() == Some(object))
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_str(str::from_utf8(json).ok()?).ok()
}

impl<T: Resource> Shelf<T> {
    /// `json` is what the object was decoded from, if that is at hand. Packing it right away is far
    /// cheaper than encoding and checking the object later.
    pub(super) fn put(self: &Arc<Self>, object: Arc<T>, json: Option<&str>) -> Entry<T> {
        if !(self.takes)(&object) {
            return Entry::Plain(object);
        }
        let shelved = Arc::new(Shelved {
            key: object.key(),
            uid: object.uid_str().into(),
            version: version_of(&*object),
            shelf: Arc::clone(self),
            form: Mutex::new(match json {
                Some(json) => {
                    Form::Packed { packed: self.pack(json.as_bytes()), decoded: Some(object) }
                }
                None => Form::Fresh(object),
            }),
        });
        self.make_room_for(&shelved);
        Entry::Shelved(shelved)
    }

    fn make_room_for(&self, opened: &Arc<Shelved<T>>) {
        let mut open = self.open.lock();
        open.push_back(Arc::downgrade(opened));
        let oldest = if open.len() > MOST_OPEN { open.pop_front() } else { None };
        drop(open);
        if let Some(oldest) = oldest.as_ref().and_then(Weak::upgrade) {
            oldest.close();
        }
    }

    fn pack(&self, json: &[u8]) -> Packed {
        let dictionary = {
            let (dictionary, uses_left) = &mut *self.dictionary.lock();
            if *uses_left == 0 {
                *dictionary = json[..json.len().min(LONGEST_DICTIONARY)].into();
                *uses_left = USES_OF_A_DICTIONARY;
            }
            *uses_left -= 1;
            Arc::clone(dictionary)
        };
        // A copy, as shrinking the large buffer in place would leave a hole behind each object.
        let bytes = compress_prepend_size_with_dict(json, &dictionary)[..].into();
        Packed { dictionary, bytes }
    }

    fn unpack(&self, Packed { dictionary, bytes }: &Packed) -> T {
        let json = decompress_size_prepended_with_dict(bytes, dictionary).ok();
        json.and_then(|json| (self.decode)(&json)).expect("it was decoded before it was packed")
    }
}

impl<T: Resource> Shelved<T> {
    pub(super) fn open(self: &Arc<Self>) -> Arc<T> {
        let object = match &mut *self.form.lock() {
            Form::Fresh(object) | Form::Packed { decoded: Some(object), .. } => {
                return Arc::clone(object);
            }
            Form::Packed { packed, decoded } => {
                Arc::clone(decoded.insert(Arc::new(self.shelf.unpack(packed))))
            }
        };
        // This closes another object, so the lock on this one must be free by now.
        self.shelf.make_room_for(self);
        object
    }

    fn close(&self) {
        let form = &mut *self.form.lock();
        match form {
            Form::Fresh(object) => {
                if let Some(json) = (self.shelf.encode)(object) {
                    *form = Form::Packed { packed: self.shelf.pack(&json), decoded: None };
                }
            }
            Form::Packed { decoded, .. } => *decoded = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Time};
    use serde_json::json;

    use super::*;

    fn object(number: usize) -> ConfigMap {
        let mut random = fastrand::Rng::with_seed(number as u64);
        // A few are longer than a dictionary.
        let length = if number.is_multiple_of(USES_OF_A_DICTIONARY) { 30_000 } else { 40 };
        let text: String = (0..random.usize(..length)).map(|_| random.char(..)).collect();
        let metadata = json!({"name": format!("object-{number}"), "resourceVersion": "7"});
        serde_json::from_value(json!({"metadata": metadata, "data": {"text": text}})).unwrap()
    }

    /// Puts objects on a shelf, the first and every other one with its JSON. Also returns a way to see
    /// which are still decoded.
    fn fill(
        shelf: &Arc<Shelf<ConfigMap>>,
        objects: impl Iterator<Item = ConfigMap>,
    ) -> (Vec<Entry<ConfigMap>>, Vec<Weak<ConfigMap>>) {
        let put = |(at, object): (usize, Arc<ConfigMap>)| {
            let (watched, json) = (Arc::downgrade(&object), json!(object).to_string());
            (shelf.put(object, at.is_multiple_of(2).then_some(&json)), watched)
        };
        objects.map(Arc::new).enumerate().map(put).unzip()
    }

    fn count_decoded(objects: &[Weak<ConfigMap>]) -> usize {
        objects.iter().filter_map(Weak::upgrade).count()
    }

    #[test]
    fn only_the_last_objects_stay_decoded_and_all_come_back_the_same() {
        let numbers = 0..3 * USES_OF_A_DICTIONARY;
        let (entries, first) = fill(&Shelf::new(|_| true), numbers.clone().map(object));
        assert_eq!(count_decoded(&first), MOST_OPEN);
        assert_eq!(count_decoded(&first[first.len() - MOST_OPEN..]), MOST_OPEN);

        let reopen = |number: usize| {
            let (entry, expected) = (&entries[number], object(number));
            assert_eq!((entry.owned_key(), entry.version()), (expected.key(), 7));
            assert_eq!(*entry.open(), expected);
            Arc::downgrade(&entry.open())
        };
        let second: Vec<_> = numbers.map(reopen).collect();
        assert_eq!((count_decoded(&first), count_decoded(&second)), (0, MOST_OPEN));
    }

    #[test]
    fn an_object_stays_decoded_if_it_is_not_taken_or_would_come_back_changed() {
        let shelf = Shelf::new(|object: &ConfigMap| object.name() != "object-1");
        let mut precise = object(2);
        // Kubernetes' times are written in whole seconds.
        precise.metadata.creation_timestamp = Some(Time("2026-01-01T00:00:00.5Z".parse().unwrap()));
        let objects = [object(1), precise].into_iter().chain((3..MOST_OPEN + 4).map(object));
        let (_entries, decoded) = fill(&shelf, objects);
        assert_eq!([0, 1, 2].map(|at| count_decoded(&decoded[at..=at])), [1, 1, 0]);
    }

    #[test]
    fn threads_that_close_each_others_objects_all_read_the_right_ones() {
        let objects: Vec<_> = (1..2 * MOST_OPEN).map(object).collect();
        let (entries, _) = fill(&Shelf::new(|_| true), objects.iter().cloned());
        let read = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for at in (0..2000).map(|_| random.usize(..objects.len())) {
                assert_eq!(*entries[at].open(), objects[at]);
            }
        };
        thread::scope(|scope| (0..4).for_each(|seed| drop(scope.spawn(move || read(seed)))));
    }
}
