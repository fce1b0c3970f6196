//! A cache as one thread sees it: the same objects, but changing only on that thread.

use std::{future::poll_fn, sync::Arc};

use kube::Resource;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use towline_schema::meta::Meta;

use super::{feed::Health, objects::key_of, store::Store};

/// What has happened in the cache that a view follows.
enum News<T> {
    Put(Arc<T>),
    /// These are one piece of news, so that no pass runs between the witnesses and the removal.
    Removed {
        old: Arc<T>,
        witnessed: Option<Arc<T>>,
    },
}

pub(super) struct View<T> {
    pub(super) shown: Arc<Store<T>>,
    /// Held while news is shown, so that none overtakes another.
    inbox: Mutex<mpsc::UnboundedReceiver<News<T>>>,
}

impl<T: Resource + Send + Sync + 'static> View<T> {
    /// A view that shows what `source` holds. `watched` is the store that witnesses its deletions.
    pub(super) fn of(source: &Store<T>, watched: &Store<T>) -> Self {
        // It needs no bound, as the thread takes in all of it whenever it records an answer.
        let (changes, inbox) = mpsc::unbounded_channel();
        let last_witnessed = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&last_witnessed);
        watched.add_witness(Box::new(move |last| *slot.lock() = Some(Arc::clone(last))));
        source.add_index(Box::new(move |old, new| {
            let removed = |old: &Arc<T>| {
                let is_of_old = |last: &mut Arc<T>| last.uid_str() == old.uid_str();
                let witnessed = last_witnessed.lock().take_if(is_of_old);
                News::Removed { old: Arc::clone(old), witnessed }
            };
            if let Some(news) = new.cloned().map(News::Put).or_else(|| old.map(removed)) {
                drop(changes.send(news));
            }
        }));
        let view = Self { shown: Arc::default(), inbox: Mutex::new(inbox) };
        view.catch_up();
        view
    }

    /// Shows all that has happened until now.
    pub(super) fn catch_up(&self) {
        let mut inbox = self.inbox.lock();
        for _ in 0..inbox.len() {
            inbox.try_recv().into_iter().for_each(|news| self.show(news));
        }
    }

    /// Shows each change as it comes, and the source's health once the changes before it are shown.
    pub(super) async fn follow(
        self: Arc<Self>,
        mut source: watch::Receiver<Health>,
        shown: watch::Sender<Health>,
    ) {
        let show_next =
            || poll_fn(|cx| self.inbox.lock().poll_recv(cx).map(|it| it.map(|it| self.show(it))));
        loop {
            tokio::select! {
                biased;
                Ok(()) = source.changed() => {
                    let health = source.borrow_and_update().clone();
                    self.catch_up();
                    shown.send_replace(health);
                }
                Some(()) = show_next() => {}
                else => return,
            }
        }
    }

    fn show(&self, news: News<T>) {
        match news {
            News::Put(new) => self.shown.mirror(key_of(&*new), || Some(Arc::clone(&new))),
            News::Removed { old, witnessed } => {
                self.shown.witness_deletion(|| witnessed);
                self.shown.mirror(key_of(&*old), || None);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;
    use towline_schema::meta::ObjectKey;

    use super::*;
    use crate::cache::feed::Home;

    fn object(version: u64) -> ConfigMap {
        let metadata = json!({"name": "a", "resourceVersion": version.to_string()});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn a_view_stands_still_until_it_catches_up_and_then_tells_all_in_order() {
        let (source, key) = (Store::default(), ObjectKey::cluster_scoped("a"));
        let first = source.record(object(1));
        let (view, heard) = (View::of(&source, &source), Arc::new(Mutex::new(Vec::new())));
        let version = |it: &ConfigMap| it.metadata.resource_version.clone().unwrap();
        let [changes, deletions] = [(); 2].map(|()| Arc::clone(&heard));
        view.shown.subscribe(Box::new(move |_, new| {
            changes.lock().push(new.map_or("gone".into(), version));
        }));
        view.shown.add_witness(Box::new(move |last| {
            deletions.lock().push(format!("deleted at {}", version(last)));
        }));

        source.record(object(2));
        source.witness_deletion(|| Some(object(3).into()));
        source.observe(&key, "3", || None);
        let last = source.record(object(4));
        assert!(Arc::ptr_eq(&view.shown.get(&key).unwrap(), &first));

        view.catch_up();
        assert!(Arc::ptr_eq(&view.shown.get(&key).unwrap(), &last));
        assert_eq!(*heard.lock(), ["1", "2", "deleted at 3", "gone", "4"]);
    }

    #[test]
    fn a_deletion_is_witnessed_only_along_with_its_removal() {
        let (source, key) = (Store::default(), ObjectKey::cluster_scoped("a"));
        source.record(object(1));
        let (view, witnessed) = (View::of(&source, &source), Arc::new(Mutex::new(0)));
        let count = Arc::clone(&witnessed);
        view.shown.add_witness(Box::new(move |_| *count.lock() += 1));
        source.witness_deletion(|| Some(object(2).into()));
        view.catch_up();
        assert_eq!(*witnessed.lock(), 0);
        source.observe(&key, "2", || None);
        view.catch_up();
        assert_eq!((*witnessed.lock(), view.shown.get(&key)), (1, None));
    }

    #[tokio::test]
    async fn a_view_is_synced_only_once_it_shows_the_whole_list() {
        let (source, health) = (Store::default(), watch::Sender::new(Health::new(false)));
        let (view, (shown, mut seen)) =
            (Arc::new(View::of(&source, &source)), watch::channel(Health::new(false)));
        tokio::spawn(Arc::clone(&view).follow(health.subscribe(), shown));
        // These are more than a task takes in at one turn.
        for version in 1..=1000 {
            source.record(object(version));
        }
        health.send_modify(|health| health.resume(Home::Server));
        seen.wait_for(Health::is_synced).await.unwrap();
        assert_eq!(view.shown.all(), [Arc::new(object(1000))]);
    }
}
