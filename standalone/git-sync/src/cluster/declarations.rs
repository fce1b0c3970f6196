//! Which objects each Application's sources declare, and whose sources have yet to be rendered.
//!
//! An Application looks here before it removes an object, in case another one wants it. Nothing
//! of this is stored: after a restart, every Application counts as not yet rendered.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;
use towline_schema::meta::ObjectKey;

use crate::resource::{Owner, ResourceId};

/// How long an Application is waited for while it renders. A fetch may take this long.
pub(crate) const RENDER_WAIT: Duration = Duration::from_mins(3);
/// How long an Application is waited for once it has begun to fail. That leaves room for its
/// project or credentials to arrive, and for one retry.
const FAILURE_WAIT: Duration = Duration::from_secs(40);

/// What one Application's sources held when they were last rendered.
#[derive(Clone, PartialEq)]
pub(crate) struct Declaration {
    pub(crate) owner: Owner,
    /// The objects that its project permits, and whether each gets the tracking annotation.
    pub(crate) objects: BTreeMap<ResourceId, bool>,
    /// A fingerprint of the sources as the spec names them.
    pub(crate) sources: u64,
    /// The Git commits that those stood for.
    pub(crate) commits: Vec<String>,
}

/// An Application that declares an object which another one is about to remove.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Receiver {
    pub(crate) owner: Owner,
    pub(crate) tracks_it: bool,
    /// Whether it has rendered its current sources, so that it is sure to want the object.
    pub(crate) is_current: bool,
}

/// Taken before a pass reads an Application, so that a change during the pass is not lost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket {
    change: u64,
    /// Whether another Application has seen a newer commit than this one's last poll did.
    pub(crate) is_behind: bool,
}

#[derive(Default)]
struct Record {
    declaration: Option<Declaration>,
    /// The number of the last change that may have made the declaration out of date.
    change: u64,
    /// Until when it is waited for; `None` once the declaration is current.
    deadline: Option<Instant>,
    failing_since: Option<Instant>,
    is_behind: bool,
    /// The Applications to wake when its render has ended.
    waiters: BTreeSet<ObjectKey>,
}

pub(crate) struct Declarations {
    records: HashMap<ObjectKey, Record>,
    by_object: Index<ResourceId>,
    by_namespace: Index<String>,
    by_commit: Index<String>,
    deadlines: BTreeSet<(Instant, ObjectKey)>,
    changes: u64,
    wake: Box<dyn Fn(ObjectKey) + Send>,
}

impl Declarations {
    /// `wake` asks for a pass over an Application.
    pub(crate) fn new(wake: impl Fn(ObjectKey) + Send + 'static) -> Self {
        Self {
            records: HashMap::new(),
            by_object: Index::default(),
            by_namespace: Index::default(),
            by_commit: Index::default(),
            deadlines: BTreeSet::new(),
            changes: 0,
            wake: Box::new(wake),
        }
    }

    /// Starts to wait for an Application that is new, or whose spec has changed.
    pub(crate) fn expect(&mut self, app: &ObjectKey, now: Instant) {
        self.records.entry(app.clone()).or_default().failing_since = None;
        self.outdate(app, now);
    }

    /// Notes that a known Application may render differently now, as after a commit.
    pub(crate) fn outdate(&mut self, app: &ObjectKey, now: Instant) {
        let Some(record) = self.records.get_mut(app) else { return };
        self.changes += 1;
        record.change = self.changes;
        self.set_deadline(app, Some(now + RENDER_WAIT));
    }

    /// Drops an Application that is being deleted, or is no longer synced here.
    pub(crate) fn forget(&mut self, app: &ObjectKey) {
        self.replace(app, None);
        self.conclude(app, None);
        self.records.remove(app);
    }

    pub(crate) fn ticket(&mut self, app: &ObjectKey) -> Ticket {
        let record = self.records.get_mut(app);
        record.map_or(Ticket { change: 0, is_behind: false }, |record| Ticket {
            change: record.change,
            is_behind: std::mem::take(&mut record.is_behind),
        })
    }

    /// Records a render. `rivals` have some of the objects now, and may be ready to give them up.
    pub(crate) fn declare(
        &mut self,
        declaration: Declaration,
        rivals: &BTreeSet<ObjectKey>,
        ticket: Ticket,
        now: Instant,
    ) {
        let app = declaration.owner.key.clone();
        let Some(record) = self.records.get_mut(&app) else { return };
        record.failing_since = None;
        let is_current = record.change == ticket.change;
        if record.declaration.as_ref() != Some(&declaration) {
            let before = record.declaration.iter().filter(|old| old.sources == declaration.sources);
            let commits = before.flat_map(|old| &old.commits);
            let left = commits.filter(|commit| !declaration.commits.contains(commit));
            for commit in left.cloned().collect::<Vec<_>>() {
                self.hurry_others_at(&commit, &app, now);
            }
            self.replace(&app, Some(declaration));
        } else if record.deadline.is_none() {
            return;
        }
        if is_current {
            self.conclude(&app, None);
            rivals.iter().cloned().for_each(&self.wake);
        }
    }

    /// Records that an Application cannot be rendered. It is taken to want what it wanted before,
    /// as far as that is still `permitted`.
    pub(crate) fn fail(
        &mut self,
        app: &ObjectKey,
        permitted: impl Fn(&ResourceId) -> bool,
        ticket: Ticket,
        now: Instant,
    ) {
        let Some(record) = self.records.get_mut(app) else { return };
        let deadline = *record.failing_since.get_or_insert(now) + FAILURE_WAIT;
        let is_news = record.change == ticket.change && record.deadline != Some(deadline);
        if let Some(mut declaration) = record.declaration.clone() {
            declaration.objects.retain(|id, _| permitted(id));
            self.replace(app, Some(declaration));
        }
        if is_news {
            self.conclude(app, Some(deadline));
        }
    }

    /// The Application, other than `giver`, that an object would be handed to.
    pub(crate) fn receiver(&self, id: &ResourceId, giver: &ObjectKey) -> Option<Receiver> {
        let receivers = self.by_object.others(id, giver).filter_map(|app| {
            let record = self.records.get(app)?;
            let Declaration { owner, objects, .. } = record.declaration.as_ref()?;
            let (tracks_it, is_current) = (*objects.get(id)?, record.deadline.is_none());
            Some(Receiver { owner: owner.clone(), tracks_it, is_current })
        });
        receivers.min_by_key(|receiver| !receiver.is_current)
    }

    /// An Application, other than `except`, that declares an object in the namespace.
    pub(crate) fn user_of(&self, namespace: &String, except: &ObjectKey) -> Option<ObjectKey> {
        self.by_namespace.others(namespace, except).next().cloned()
    }

    /// The Application that `waiter` may have to wait for longest, and for how long at most.
    /// The waiter is woken when that render ends.
    pub(crate) fn awaited_by(
        &mut self,
        waiter: &ObjectKey,
        now: Instant,
    ) -> Option<(ObjectKey, Duration)> {
        let last = self.deadlines.iter().rfind(|(_, app)| app != waiter);
        let (deadline, app) = last.filter(|(deadline, _)| *deadline > now)?;
        self.records.get_mut(app)?.waiters.insert(waiter.clone());
        Some((app.clone(), *deadline - now))
    }

    /// Applications that reach one repository by different addresses or credentials poll it
    /// apart. So the first to leave a commit has the others look at once.
    fn hurry_others_at(&mut self, commit: &String, first: &ObjectKey, now: Instant) {
        for app in self.by_commit.take_with(commit, first) {
            let record = self.records.get_mut(&app);
            if let Some(record) = record.filter(|record| record.deadline.is_none() && app != *first)
            {
                record.is_behind = true;
                self.outdate(&app, now);
                (self.wake)(app);
            }
        }
    }

    fn conclude(&mut self, app: &ObjectKey, deadline: Option<Instant>) {
        self.set_deadline(app, deadline);
        if let Some(record) = self.records.get_mut(app) {
            std::mem::take(&mut record.waiters).into_iter().for_each(&self.wake);
        }
    }

    fn set_deadline(&mut self, app: &ObjectKey, deadline: Option<Instant>) {
        let Some(record) = self.records.get_mut(app) else { return };
        if let Some(before) = std::mem::replace(&mut record.deadline, deadline) {
            self.deadlines.remove(&(before, app.clone()));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, app.clone())));
    }

    fn replace(&mut self, app: &ObjectKey, declaration: Option<Declaration>) {
        let Some(record) = self.records.get_mut(app) else { return };
        if let Some(old) = std::mem::replace(&mut record.declaration, declaration) {
            for id in old.objects.keys() {
                self.by_object.remove(id, app);
                self.by_namespace.remove(&id.namespace, app);
            }
            old.commits.iter().for_each(|commit| self.by_commit.remove(commit, app));
        }
        if let Some(new) = &record.declaration {
            for id in new.objects.keys() {
                self.by_object.insert(id, app);
                self.by_namespace.insert(&id.namespace, app);
            }
            new.commits.iter().for_each(|commit| self.by_commit.insert(commit, app));
        }
    }
}

/// Applications, filed under terms of type `K`.
#[derive(Default)]
struct Index<K>(HashMap<K, BTreeSet<ObjectKey>>);

impl<K: Clone + Eq + Hash> Index<K> {
    fn insert(&mut self, term: &K, app: &ObjectKey) {
        self.0.entry(term.clone()).or_default().insert(app.clone());
    }

    fn remove(&mut self, term: &K, app: &ObjectKey) {
        if self.0.get_mut(term).is_some_and(|apps| apps.remove(app) && apps.is_empty()) {
            self.0.remove(term);
        }
    }

    fn others(&self, term: &K, except: &ObjectKey) -> impl Iterator<Item = &ObjectKey> {
        self.0.get(term).into_iter().flatten().filter(move |app| *app != except)
    }

    /// Takes out all that is filed under a term, if `app` is among it.
    fn take_with(&mut self, term: &K, app: &ObjectKey) -> BTreeSet<ObjectKey> {
        let is_filed = self.0.get(term).is_some_and(|apps| apps.contains(app));
        is_filed.then(|| self.0.remove(term)).flatten().unwrap_or_default()
    }
}
