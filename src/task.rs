//! Giving the busiest controllers a task to themselves, on the main thread.

use tokio::task::JoinSet;

/// Its wake-ups then do not pass through every future around it. As if it were awaited in place,
/// dropping this ends it, and its panic is passed on.
pub(crate) async fn in_own_task(controller: impl Future<Output = ()> + 'static) {
    let mut task = JoinSet::new();
    task.spawn_local(Box::pin(controller));
    task.join_all().await;
}
