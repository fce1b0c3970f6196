//! Caches as one thread sees them: the same objects, but changing only on that thread.

use std::{future::poll_fn, sync::Arc};

use kube::Resource;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use towline_schema::meta::Meta;

use super::{feed::Health, store::Store};

/// Brings one view a step forward.
type Change = Box<dyn FnOnce() + Send>;
/// Held while a change is made, so that none overtakes another.
type Inbox = Mutex<mpsc::UnboundedReceiver<Change>>;

/// Keeps the [views](super::Cache::view) of the thread that has made it. They all change in one
/// order, so whoever sees an answer that another thread has recorded also sees its earlier ones.
#[derive(Clone)]
pub struct Viewer {
    /// It has no bound, because a busy thread must not hold up the watches that others read too.
    changes: mpsc::UnboundedSender<Change>,
    inbox: Arc<Inbox>,
    _follower: Arc<JoinSet<()>>,
}

impl Viewer {
    /// Starts to take in changes, between the turns of this thread's other tasks.
    pub fn start() -> Self {
        let (changes, inbox) = mpsc::unbounded_channel();
        let inbox = Arc::new(Mutex::new(inbox));
        let follower = JoinSet::from_iter([follow(Arc::clone(&inbox))]);
        Self { changes, inbox, _follower: Arc::new(follower) }
    }

    /// Makes all changes that have come until now.
    pub(super) fn catch_up(&self) {
        let mut inbox = self.inbox.lock();
        for _ in 0..inbox.len() {
            inbox.try_recv().into_iter().for_each(|change| change());
        }
    }

    /// A store that shows what `source` holds. `watched` is the one that witnesses its deletions.
    pub(super) fn show<T>(&self, source: &Store<T>, watched: &Store<T>) -> Arc<Store<T>>
    where
        T: Resource + Send + Sync + 'static,
    {
        let (view, last_witnessed) = (Arc::<Store<T>>::default(), Arc::new(Mutex::new(None)));
        let slot = Arc::clone(&last_witnessed);
        watched.add_witness(Box::new(move |last| *slot.lock() = Some(Arc::clone(last))));
        let (changes, shown) = (self.changes.clone(), Arc::downgrade(&view));
        source.add_index(Box::new(move |old, new| {
            let Some((shown, entry)) = shown.upgrade().zip(new.or(old).cloned()) else { return };
            let is_gone = new.is_none();
            let is_its_end = |last: &mut Arc<T>| is_gone && last.uid_str() == entry.uid();
            let witnessed = last_witnessed.lock().take_if(is_its_end);
            // These are one change, so that no pass runs between the witnesses and the removal.
            let change = move || {
                shown.witness_deletion(|| witnessed);
                shown.mirror(entry.key(), || (!is_gone).then(|| entry.clone()));
            };
            drop(changes.send(Box::new(change)));
        }));
        self.catch_up();
        view
    }

    /// Passes each state of a source's health on, behind the changes that have led to it.
    pub(super) async fn pass_on(
        self,
        mut source: watch::Receiver<Health>,
        to: watch::Sender<Health>,
    ) {
        while source.changed().await.is_ok() {
            let (health, to) = (source.borrow_and_update().clone(), to.clone());
            drop(self.changes.send(Box::new(move || drop(to.send_replace(health)))));
        }
    }
}

async fn follow(inbox: Arc<Inbox>) {
    let make_next = || poll_fn(|cx| inbox.lock().poll_recv(cx).map(|it| it.map(|change| change())));
    while make_next().await.is_some() {}
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;
    use towline_schema::meta::ObjectKey;

    use super::*;
    use crate::cache::feed::Home;

    type Heard = Arc<Mutex<Vec<String>>>;

    fn object(version: u64) -> ConfigMap {
        let metadata = json!({"name": "a", "resourceVersion": version.to_string()});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    fn listen(view: &Store<ConfigMap>, heard: &Heard) {
        let version = |it: &ConfigMap| it.metadata.resource_version.clone().unwrap();
        let [changes, deletions] = [(); 2].map(|()| Arc::clone(heard));
        view.subscribe(Box::new(move |_, new| {
            changes.lock().push(new.map_or("gone".into(), version));
        }));
        view.add_witness(Box::new(move |last| {
            deletions.lock().push(format!("deleted at {}", version(last)));
        }));
    }

    #[tokio::test]
    async fn views_stand_still_until_they_catch_up_and_then_tell_all_in_one_order() {
        let (viewer, heard) = (Viewer::start(), Heard::default());
        let (sources, key) = ([Store::default(), Store::default()], ObjectKey::cluster_scoped("a"));
        let first = sources[0].record(object(1));
        let views = sources.each_ref().map(|source| viewer.show(source, source));
        for view in &views {
            listen(view, &heard);
        }

        sources[1].record(object(2));
        let last = sources[0].record(object(3));
        sources[1].record(object(4));
        assert!(Arc::ptr_eq(&views[0].get(&key).unwrap(), &first));

        viewer.catch_up();
        assert!(Arc::ptr_eq(&views[0].get(&key).unwrap(), &last));
        assert_eq!(*heard.lock(), ["1", "2", "3", "4"]);
    }

    #[tokio::test]
    async fn a_deletion_is_witnessed_only_along_with_its_removal() {
        let (viewer, heard) = (Viewer::start(), Heard::default());
        let (source, key) = (Store::default(), ObjectKey::cluster_scoped("a"));
        source.record(object(1));
        let view = viewer.show(&source, &source);
        listen(&view, &heard);

        source.witness_deletion(|| Some(object(2).into()));
        viewer.catch_up();
        assert_eq!(*heard.lock(), ["1"]);
        source.observe(&key, "2", || None);
        source.record(object(3));
        source.begin_relist().finish("4");
        viewer.catch_up();
        assert_eq!(*heard.lock(), ["1", "deleted at 2", "gone", "3", "gone"]);
    }

    #[tokio::test]
    async fn a_view_is_synced_only_once_it_shows_the_whole_list() {
        let (viewer, source) = (Viewer::start(), Store::default());
        let (view, health) =
            (viewer.show(&source, &source), watch::Sender::new(Health::new(false)));
        let (shown, mut seen) = watch::channel(Health::new(false));
        tokio::spawn(viewer.pass_on(health.subscribe(), shown));
        // These are more than a task takes in at one turn.
        for version in 1..=1000 {
            source.record(object(version));
        }
        health.send_modify(|health| health.resume(Home::Server));
        seen.wait_for(Health::is_synced).await.unwrap();
        assert_eq!(view.each().collect::<Vec<_>>(), [Arc::new(object(1000))]);
    }
}
