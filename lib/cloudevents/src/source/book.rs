//! The works that a source has sent, with what the agent has added to them. It does no I/O.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tokio::sync::watch;
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, wire::WORK_FINALIZER},
};

use crate::codec::{Delivery, GATEWAY, Report};

/// A watch that is further behind must list again.
const MAX_CHANGES: usize = 16_384;

#[derive(Default)]
pub(super) struct Book {
    entries: HashMap<String, Entry>,
    /// The UID of each work whose last event could not be read, by its name.
    unreadable: HashMap<String, String>,
    /// The resource version of the last change. It means nothing outside this process.
    pub(super) clock: watch::Sender<u64>,
    /// The changes that the watch has not asked past, the newest last.
    changes: VecDeque<Change>,
    is_complete: bool,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) work: Arc<ManifestWork>,
    pub(super) source: String,
    /// The generation as the source counts it, which may be not at all.
    version: i64,
    /// The resource version on the hub, where towline's gateway tells it.
    hub_version: Option<u64>,
    /// Whether it has come over the current connection.
    is_fresh: bool,
    /// Held while a status is sent, so that the source gets the last one last.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
pub(super) struct Change {
    pub(super) work: Arc<ManifestWork>,
    pub(super) is_removal: bool,
}

impl Entry {
    pub(super) fn report(&self) -> Report {
        Report {
            key: self.work.key(),
            uid: self.work.uid_str().into(),
            version: self.version,
            status: self.work.status.clone().unwrap_or_default(),
            is_deleted: false,
        }
    }

    /// The answer to a resync and the news of a change can overtake each other.
    fn is_newer_than(&self, work: &ManifestWork, hub_version: Option<u64>) -> bool {
        let is_older = (1..self.version).contains(&work.generation()) || self.work.is_deleting();
        match hub_version {
            Some(_) => hub_version < self.hub_version,
            None => self.work.uid_str() == work.uid_str() && is_older && !work.is_deleting(),
        }
    }
}

impl Book {
    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(super) fn is_unreadable(&self, name: &str) -> bool {
        self.unreadable.contains_key(name)
    }

    /// What a resync says that the agent has, of all works or `only` of one.
    pub(super) fn versions(&self, only: Option<&str>) -> Vec<(String, i64)> {
        let is_asked = |name: &str| only.is_none_or(|only| only == name);
        let read = self.entries.iter().filter(|(name, it)| it.is_fresh && is_asked(name));
        let read = read.filter(|(name, _)| !self.is_unreadable(name));
        let unread = self.unreadable.iter().filter(|(name, _)| is_asked(name));
        let read = read.map(|(_, entry)| (entry.work.uid_str().into(), entry.version));
        read.chain(unread.map(|(_, uid)| (uid.clone(), 0))).collect()
    }

    /// For a new connection, over which every work must come again.
    pub(super) fn begin(&mut self) {
        // A change that is not kept, so that no watch goes on from the last connection.
        self.clock.send_modify(|clock| *clock += 1);
        self.entries.values_mut().for_each(|entry| entry.is_fresh = false);
        (self.unreadable, self.changes, self.is_complete) = Default::default();
    }

    /// For when the source has sent all that it has.
    pub(super) fn complete(&mut self) {
        self.entries.retain(|name, entry| entry.is_fresh || self.unreadable.contains_key(name));
        self.is_complete = true;
    }

    pub(super) fn take(&mut self, delivery: Delivery, is_from_towline: bool) {
        let Delivery { source, mut work, has_spec } = delivery;
        let hub_version = work.metadata.resource_version.take().filter(|_| is_from_towline);
        let (hub_version, version) =
            (hub_version.and_then(|it| it.parse().ok()), work.generation());
        let named = self.entries.get(work.name());
        if named.is_some_and(|named| named.is_fresh && named.is_newer_than(&work, hub_version)) {
            return;
        }
        let known = named.filter(|named| named.work.uid_str() == work.uid_str());
        // Other sources keep a work until they hear that it is deleted, as a finalizer would.
        let mut is_held = source != GATEWAY;
        // Towline's gateway sends all that there is to know.
        if let Some(Entry { work: old, is_fresh, .. }) = known.filter(|_| !is_from_towline) {
            if !has_spec {
                work.spec = old.spec.clone();
            }
            work.status.clone_from(&old.status);
            // The event may be from just before the gateway added it.
            is_held |= *is_fresh && !work.is_deleting() && old.has_finalizer(WORK_FINALIZER);
        }
        if version == 0 {
            let next = |old: &Entry| old.work.generation() + i64::from(old.work.spec != work.spec);
            work.metadata.generation = Some(known.map_or(1, next));
        }
        if is_held {
            hold(&mut work);
        }
        work.metadata.resource_version =
            known.and_then(|it| it.work.metadata.resource_version.clone());
        let turn = known.map(|known| Arc::clone(&known.turn)).unwrap_or_default();
        let work = match known.filter(|known| *known.work == work) {
            Some(unchanged) => Arc::clone(&unchanged.work),
            None => self.note(work, false),
        };
        self.unreadable.remove(work.name());
        let entry = Entry { work, source, version, hub_version, is_fresh: true, turn };
        self.entries.insert(entry.work.name().into(), entry);
    }

    /// The agent keeps what it had of the work, and cannot take it for missing.
    pub(super) fn mark_unreadable(&mut self, name: String, uid: String) {
        self.unreadable.insert(name, uid);
    }

    pub(super) fn remove(&mut self, uid: &str) {
        self.unreadable.retain(|_, unreadable| unreadable != uid);
        let gone: Vec<_> = self.entries.extract_if(|_, it| it.work.uid_str() == uid).collect();
        for (_, entry) in gone {
            self.note(Arc::unwrap_or_clone(entry.work), true);
        }
    }

    /// Takes in a write that has led to `hub_version`, unless the hub's own word on it has come
    /// first. Returns the work as it then is, unless it has gone.
    pub(super) fn edit(
        &mut self,
        read: &ManifestWork,
        hub_version: Option<u64>,
        edit: impl FnOnce(&mut ManifestWork),
    ) -> Option<Arc<ManifestWork>> {
        let entry = self.get(read.name()).filter(|it| it.work.uid_str() == read.uid_str())?;
        if hub_version.is_some() && hub_version <= entry.hub_version {
            return Some(Arc::clone(&entry.work));
        }
        let mut work = ManifestWork::clone(&entry.work);
        edit(&mut work);
        let work = self.note(work, false);
        let entry = self.entries.get_mut(read.name())?;
        (entry.work, entry.hub_version) = (Arc::clone(&work), entry.hub_version.max(hub_version));
        Some(work)
    }

    /// The changes after `version`, and forgets the others. `None` if some are forgotten already.
    pub(super) fn changes_after(&mut self, version: u64) -> Option<Vec<Change>> {
        let count = usize::try_from(self.clock.borrow().checked_sub(version)?).ok()?;
        self.changes.drain(..self.changes.len().checked_sub(count)?);
        Some(self.changes.iter().cloned().collect())
    }

    fn note(&mut self, mut work: ManifestWork, is_removal: bool) -> Arc<ManifestWork> {
        self.clock.send_modify(|clock| *clock += 1);
        work.metadata.resource_version = Some(self.clock.borrow().to_string());
        let work = Arc::new(work);
        if self.is_complete {
            self.changes.drain(..self.changes.len().saturating_sub(MAX_CHANGES));
            self.changes.push_back(Change { work: Arc::clone(&work), is_removal });
        }
        work
    }
}

pub(super) fn hold(work: &mut ManifestWork) {
    if !work.has_finalizer(WORK_FINALIZER) {
        work.metadata.finalizers.get_or_insert_default().push(WORK_FINALIZER.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::work::ManifestWorkStatus;

    use super::*;

    /// Without `content`, a deletion that has no spec.
    fn delivery(source: &str, version: i64, content: Option<&str>) -> Delivery {
        let mut work = json!({"metadata": {"name": "web", "uid": "1", "generation": version}});
        work["spec"] = json!({"workload": {"manifests": Vec::from_iter(content)}});
        if content.is_none() {
            work["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        }
        let work = serde_json::from_str(&work.to_string()).unwrap();
        Delivery { source: source.into(), work, has_spec: content.is_some() }
    }

    fn gist(book: &Book) -> (i64, String, bool) {
        let work = &book.get("web").unwrap().work;
        (work.generation(), work.spec.workload.manifests[0].parse().unwrap(), work.is_deleting())
    }

    #[test]
    fn the_newest_state_of_a_work_wins() {
        type Sent = (i64, Option<&'static str>);
        let cases: [(&[Sent], _); 5] = [
            (&[(2, Some("b")), (1, Some("a"))], (2, "b", false)),
            (&[(1, Some("a")), (2, None)], (2, "a", true)),
            (&[(1, Some("a")), (1, None), (1, Some("a"))], (1, "a", true)),
            (&[(0, Some("a")), (0, Some("a"))], (1, "a", false)),
            (&[(0, Some("a")), (0, Some("b"))], (2, "b", false)),
        ];
        for (events, (generation, content, is_deleting)) in cases {
            let mut book = Book::default();
            for (version, content) in events {
                book.take(delivery("maestro", *version, *content), false);
            }
            assert_eq!(gist(&book), (generation, content.into(), is_deleting), "{events:?}");
            assert!(book.get("web").unwrap().work.has_finalizer(WORK_FINALIZER));
        }
    }

    #[test]
    fn a_new_connection_believes_a_restored_source_and_keeps_the_status() {
        let mut book = Book::default();
        book.take(delivery(GATEWAY, 5, Some("new")), false);
        let work = Arc::clone(&book.get("web").unwrap().work);
        assert!(!work.has_finalizer(WORK_FINALIZER));
        book.edit(&work, None, |work| work.status = Some(ManifestWorkStatus::default()));
        book.begin();
        assert!(book.versions(None).is_empty());
        book.take(delivery(GATEWAY, 2, Some("old")), false);
        book.complete();
        assert_eq!(gist(&book), (2, "old".into(), false));
        assert!(book.get("web").unwrap().work.status.is_some());

        book.begin();
        book.mark_unreadable("web".into(), "1".into());
        book.complete();
        assert!(book.get("web").is_some());
        book.begin();
        book.complete();
        assert!(book.get("web").is_none());
    }

    #[test]
    fn a_write_and_its_echo_may_come_in_either_order() {
        let echo = |book: &mut Book, hub_version: &str, content| {
            let mut echo = delivery(GATEWAY, 1, Some(content));
            echo.work.metadata.resource_version = Some(hub_version.into());
            book.take(echo, true);
        };
        let (mut book, has_status) =
            (Book::default(), |book: &Book| book.get("web").unwrap().work.status.is_some());
        let write = |work: &mut ManifestWork| work.status = Some(ManifestWorkStatus::default());
        echo(&mut book, "5", "a");
        let work = Arc::clone(&book.get("web").unwrap().work);
        book.edit(&work, Some(7), write);
        echo(&mut book, "6", "b");
        assert!(has_status(&book) && gist(&book).1 == "a");
        echo(&mut book, "9", "c");
        book.edit(&work, Some(8), write);
        assert!(!has_status(&book) && gist(&book).1 == "c");
    }

    #[test]
    fn a_watch_gets_each_change_once_or_is_told_to_list() {
        let mut book = Book::default();
        book.take(delivery(GATEWAY, 1, Some("a")), false);
        book.complete();
        for _ in 0..2 {
            book.take(delivery(GATEWAY, 2, Some("b")), false);
        }
        book.remove("1");
        let mut removals = |version| {
            Some(book.changes_after(version)?.iter().map(|it| it.is_removal).collect::<Vec<_>>())
        };
        assert_eq!(removals(0), None);
        assert_eq!(removals(1), Some(vec![false, true]));
        assert_eq!(removals(3), Some(vec![]));
        assert_eq!(removals(1), None);
    }
}
