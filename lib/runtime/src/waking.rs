//! Sparing the controllers of one task each other's wake-ups.

use futures::{StreamExt, stream::FuturesUnordered};

/// Polls `future` only when it has been woken itself, and keeps it on the heap.
///
/// A `join!` polls all its branches whenever one is woken. A hub's main task has dozens, and asking
/// the idle ones took a sixth of its CPU time. Spawning them would not let them borrow.
pub fn when_woken<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let mut alone = FuturesUnordered::from_iter([future]);
    async move { alone.select_next_some().await }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::poll_fn, pin::pin};

    use tokio::{sync::oneshot, task::yield_now};

    use super::*;

    #[tokio::test]
    async fn a_busy_sibling_causes_no_poll() {
        let ((send, receive), polls) = (oneshot::channel(), Cell::new(0));
        let mut receive = pin!(receive);
        let idle = poll_fn(|context| {
            polls.set(polls.get() + 1);
            receive.as_mut().poll(context)
        });
        let busy = async {
            for _ in 0..100 {
                yield_now().await;
            }
            send.send("news").unwrap();
        };
        let (heard, ()) = tokio::join!(when_woken(idle), busy);
        assert_eq!(heard, Ok("news"));
        assert!(polls.get() <= 3, "{} polls", polls.get());
    }
}
