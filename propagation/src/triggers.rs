//! Which Applications need a pass when an object changes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use towline_runtime::{Priority, Queue};
use towline_schema::{
    argo::{AppProject, Application, TERMINATING},
    cluster::ManagedCluster,
    meta::{Meta, ObjectKey},
    pull::{self, PullWork, Route},
};

use crate::{
    fleet::{self, Caches},
    notice,
};

/// The objects that need a pass, each with the time of the last event that said so.
#[derive(Clone)]
pub(crate) struct Agenda {
    pub(crate) queue: Queue<ObjectKey>,
    events: Arc<Mutex<HashMap<ObjectKey, Instant>>>,
}

impl Agenda {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { queue: Queue::new(name), events: Arc::default() }
    }

    pub(crate) fn add(&self, keys: impl IntoIterator<Item = ObjectKey>, priority: Priority) {
        for key in keys {
            self.events.lock().insert(key.clone(), Instant::now());
            self.queue.add_with(key, priority);
        }
    }

    /// When the pass that now begins was asked for. A timer or a retry asks at this moment.
    pub(crate) fn take_event(&self, key: &ObjectKey) -> Instant {
        self.events.lock().remove(key).unwrap_or_else(Instant::now)
    }

    /// Whether the pass that was last asked for has yet to begin.
    pub(crate) fn is_waiting(&self, key: &ObjectKey) -> bool {
        self.events.lock().contains_key(key)
    }

    /// Subscribes to every cache, which also adds what they already hold.
    pub(crate) fn follow(&self, caches: &Caches) {
        self.follow_applications(caches);
        self.follow_works(caches);
        self.follow_permissions(caches);
        self.follow_projects(caches);
    }

    fn follow_applications(&self, caches: &Caches) {
        let agenda = self.clone();
        caches.applications.subscribe(move |old, new| match (old, new) {
            (Some(old), Some(new)) if is_same_for_delivery(old, new) => {}
            (Some(_), Some(edited)) => agenda.add([edited.key()], Priority::Urgent),
            _ => agenda.add(new.or(old).map(Meta::key), Priority::Normal),
        });
    }

    fn follow_works(&self, caches: &Caches) {
        let (agenda, by_place) = (self.clone(), caches.applications.index(fleet::wanted_place));
        caches.works.subscribe(move |old, new| {
            let owners = old.into_iter().chain(new).filter_map(fleet::application_of);
            agenda.add(owners, Priority::Normal);
            if let Some(vacated) = old.and_then(fleet::occupied_place)
                && new.and_then(fleet::occupied_place).as_ref() != Some(&vacated)
            {
                agenda.add(by_place.keys(&vacated), Priority::Normal);
            }
        });
    }

    fn follow_permissions(&self, caches: &Caches) {
        let apps = caches
            .applications
            .index(|app| pull::target(app).map(|target| target.cluster.to_owned()));
        let works =
            caches.works.index(|work| PullWork::new(work).map(|pull| pull.cluster().to_owned()));
        let (agenda, apps_by_cluster) = (self.clone(), apps.clone());
        let applications = caches.applications.clone();
        caches.clusters.subscribe(move |old, new| {
            let [mirrored, mirrors] =
                [old, new].map(|it| it.is_some_and(ManagedCluster::may_mirror));
            if let Some(cluster) = new.or(old).filter(|_| mirrored != mirrors && old.is_some()) {
                let all = applications.all().into_iter().map(|app| app.key());
                agenda.add(all.filter(|app| app.namespace == cluster.name()), Priority::Background);
            }
            let standing = |cluster| (Option::is_some(&cluster), fleet::is_reachable(cluster));
            if let Some(cluster) = new.or(old).filter(|_| standing(old) != standing(new)) {
                let owners = works.each(cluster.name()).filter_map(|it| fleet::application_of(&it));
                agenda
                    .add(owners.chain(apps_by_cluster.keys(cluster.name())), Priority::Background);
            }
        });

        let agenda = self.clone();
        caches.decisions.subscribe(move |old, new| {
            let [before, after] = [old, new].map(|decision| {
                decision.into_iter().flat_map(fleet::permits).collect::<HashSet<_>>()
            });
            for (namespace, cluster) in before.symmetric_difference(&after) {
                let affected =
                    apps.keys(cluster).into_iter().filter(|app| app.namespace == *namespace);
                agenda.add(affected, Priority::Background);
            }
        });
    }

    fn follow_projects(&self, caches: &Caches) {
        let apps = caches.applications.index(|app| pull::target(app).and_then(|_| app.project()));
        let (agenda, by_project) = (self.clone(), apps.clone());
        caches.projects.subscribe(move |old, new| {
            if let Some(project) = new.or(old).filter(|_| old.map(shipped) != new.map(shipped)) {
                agenda.add(by_project.keys(project.name()), Priority::Background);
            }
        });

        // Where Argo CD is installed decides which of several projects of one name is meant.
        let (agenda, projects) = (self.clone(), caches.projects.clone());
        caches.argo_deployments.subscribe(move |old, new| {
            if old.is_some() != new.is_some() {
                let names: HashSet<_> =
                    projects.all().iter().map(|project| project.name().to_owned()).collect();
                agenda.add(names.iter().flat_map(|name| apps.keys(name)), Priority::Background);
            }
        });
    }
}

/// How long events gather for a pass that reads so many `works`. Each may have to be unpacked, and
/// this keeps the passes for one large cluster from taking the thread.
pub(crate) fn gathering(least: Duration, works: usize) -> Duration {
    const FOR_EACH: Duration = Duration::from_micros(500);
    least.max(FOR_EACH.saturating_mul(works.try_into().unwrap_or(u32::MAX)))
}

fn shipped(project: &AppProject) -> impl PartialEq {
    (&project.spec, &project.metadata.labels, &project.metadata.annotations)
}

/// Whether two states differ only in status, and neither a termination nor our condition has come or
/// gone. Its words do not count: a server's can differ on every try, and must not prompt the next.
pub(crate) fn is_same_for_delivery(old: &Application, new: &Application) -> bool {
    fn relevant(app: &Application) -> impl PartialEq {
        let requests = (&app.operation, app.status.operation_state.phase == TERMINATING);
        (&app.spec, requests, notice::shown_type(app), Route::of(app))
    }
    new.has_metadata_of(old) && relevant(old) == relevant(new)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::notice::Notice;

    fn showing(notice: &Notice) -> Application {
        let mut app = Application::default();
        let shown = notice::conditions(&app, Some(notice), jiff::Timestamp::UNIX_EPOCH);
        app.status.conditions = shown.unwrap();
        app
    }

    #[test]
    fn new_words_for_a_failed_write_do_not_cut_its_backoff_short() {
        let failed = |port| showing(&Notice::WriteFailed(format!("webhook: reset on port {port}")));
        assert!(is_same_for_delivery(&failed(40001), &failed(40002)));
        assert!(!is_same_for_delivery(&failed(40001), &Application::default()));
        assert!(!is_same_for_delivery(
            &failed(40001),
            &showing(&Notice::Disabled(pull::Model::Basic))
        ));
    }
}
