//! Ending a command on Ctrl-C or SIGTERM in a way that cleans up after it.

use anyhow::Context;
use towline_runtime::shutdown_on_signal;

/// A signal drops `work`, which ends its `git` and removes its clones and the keys beside them.
/// It is noticed only at an `await`, so standard input must have been read before.
pub(super) async fn interruptible<T>(
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    shutdown_on_signal()?.run_until_cancelled(work).await.context("interrupted")?
}
