//! The little that a simulated agent remembers: which works it has, and what it owes the hub.

use std::{collections::HashMap, time::Instant};

use towline_schema::{
    meta::Meta,
    pull::{FreezeOrder, FreezeSignal, PullWork},
    work::{ManifestWork, wire::WORK_FINALIZER},
};

use crate::simulated::Feedback;

#[derive(Default)]
pub(super) struct Book {
    /// By UID.
    works: HashMap<String, Entry>,
    pub(super) record: Record,
}

/// What the benchmark reads of an agent.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    /// When its present connection finished its resync.
    pub(super) served: Option<Instant>,
    /// When the hub last took its heartbeat.
    pub(super) beaten: Option<Instant>,
    /// When the first freeze signal arrived.
    pub(super) signalled: Option<Instant>,
    /// When its first freeze order arrived.
    pub(super) ordered: Option<Instant>,
    /// When the last of its works arrived frozen.
    pub(super) frozen: Option<Instant>,
    /// How many Applications' works it has.
    pub(super) works: usize,
    /// How many works and orders it has yet to answer.
    pub(super) owed: usize,
}

struct Entry {
    generation: i64,
    role: Role,
    owed: Option<Box<Answer>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Enforced,
    Frozen,
    Order,
}

/// What is to be said of one generation of a work.
#[derive(Clone)]
pub(super) struct Answer {
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) generation: i64,
    pub(super) says: Says,
}

#[derive(Clone)]
pub(super) enum Says {
    Applied { application: String, feedback: Feedback, needs_claim: bool },
    Stopped,
}

impl Book {
    /// Takes a work in, and returns whether that calls for an answer.
    pub(super) fn take(
        &mut self,
        work: &ManifestWork,
        feedback: impl FnOnce(PullWork<'_>) -> Feedback,
    ) -> bool {
        let (uid, generation) = (work.uid_str(), work.generation());
        if self.works.get(uid).is_some_and(|known| known.generation >= generation) {
            return false;
        }
        let (role, says) = if let Some(pull) = PullWork::new(work) {
            let says = (!pull.is_confirmed()).then(|| Says::Applied {
                application: pull.application().name,
                feedback: feedback(pull),
                needs_claim: !work.has_finalizer(WORK_FINALIZER),
            });
            (if pull.is_frozen() { Role::Frozen } else { Role::Enforced }, says)
        } else if FreezeOrder::of(work).is_some() {
            self.record.ordered.get_or_insert_with(Instant::now);
            (Role::Order, FreezeOrder::obeyed(work).is_none().then_some(Says::Stopped))
        } else {
            let signalled = FreezeSignal::of(work).map(|_| Instant::now());
            self.record.signalled = self.record.signalled.or(signalled);
            return false;
        };
        let owed = says.map(|says| {
            Box::new(Answer { name: work.name().into(), uid: uid.into(), generation, says })
        });
        let is_owed = owed.is_some();
        self.works.insert(uid.into(), Entry { generation, role, owed });
        self.recount();
        is_owed
    }

    pub(super) fn remove(&mut self, uid: &str) {
        self.works.remove(uid);
        self.recount();
    }

    /// The next answer to send. That to an order comes first.
    pub(super) fn next_answer(&self) -> Option<Answer> {
        let owed = self.works.values().filter_map(|entry| entry.owed.as_deref());
        owed.max_by_key(|answer| matches!(answer.says, Says::Stopped)).cloned()
    }

    /// A newer generation that has come meanwhile stays owed.
    pub(super) fn settle(&mut self, answer: &Answer) {
        if let Some(entry) = self.works.get_mut(&answer.uid) {
            entry.owed.take_if(|owed| owed.generation == answer.generation);
        }
        self.recount();
    }

    pub(super) fn versions(&self) -> Vec<(String, i64)> {
        self.works.iter().map(|(uid, entry)| (uid.clone(), entry.generation)).collect()
    }

    fn recount(&mut self) {
        let count = |role| self.works.values().filter(|entry| entry.role == role).count();
        let (enforced, frozen) = (count(Role::Enforced), count(Role::Frozen));
        self.record.works = enforced + frozen;
        self.record.owed = self.works.values().filter(|entry| entry.owed.is_some()).count();
        self.record.frozen =
            (enforced == 0 && frozen > 0).then(|| self.record.frozen.unwrap_or_else(Instant::now));
    }
}
