//! Tending each question for as long as its object is there.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use towline_runtime::Cache;
use towline_schema::meta::Meta;

/// Runs `tend` once for each object that `is_question`, and drops it when the object is deleted.
pub(crate) async fn serve<T, F>(
    cache: &Cache<T>,
    is_question: fn(&T) -> bool,
    tend: impl Fn(Arc<T>) -> F,
) -> Infallible
where
    T: Meta + DeserializeOwned + Send + Sync + 'static,
    F: Future<Output = ()>,
{
    let is_open = move |object: &T| is_question(object) && !object.is_deleting();
    let (announce, mut changed) = mpsc::unbounded_channel();
    cache.subscribe(move |old, new| {
        let [old, new] = [old, new].map(|object| object.filter(|object| is_open(object)));
        if old.map(Meta::uid_str) != new.map(Meta::uid_str) {
            // It fails only once the loop below has been dropped.
            drop(new.or(old).map(|object| announce.send(object.key())));
        }
    });
    let (mut running, mut handles) = (FuturesUnordered::new(), HashMap::new());
    loop {
        tokio::select! {
            Some(key) = changed.recv() => {
                let earlier = match cache.get(&key).filter(|object| is_open(object)) {
                    None => handles.remove(&key),
                    Some(object) => {
                        let (task, handle) = abortable(tend(object));
                        running.push(task);
                        handles.insert(key, handle)
                    }
                };
                earlier.inspect(AbortHandle::abort);
            }
            Some(_) = running.next() => {}
            else => std::future::pending().await,
        }
    }
}
