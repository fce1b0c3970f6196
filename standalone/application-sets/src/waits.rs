//! Telling what a slow set is waiting for, as it goes from one input to the next.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

/// Each telling is a write, so a set that reads many inputs tells only of the slow ones.
const LONG: Duration = Duration::from_secs(2);

/// Tells of the present wait, and of each later one that lasts, until the sender is dropped.
pub(crate) async fn tell_each(
    mut waits: watch::Receiver<Option<String>>,
    tell: impl AsyncFn(String),
) {
    loop {
        let awaited = waits.borrow_and_update().clone();
        if let Some(what) = awaited {
            tell(what).await;
        }
        if waits.changed().await.is_err() {
            return;
        }
        // Go on only once a wait has stayed the same for long.
        while let Ok(change) = timeout(LONG, waits.changed()).await {
            if change.is_err() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_present_wait_is_told_and_later_ones_only_if_they_last() {
        let ((awaited, waits), told) = (watch::channel(None), RefCell::new(Vec::new()));
        let read = async move {
            let inputs = [(Some("first"), 1), (Some("quick"), 1), (None, 9), (Some("hung"), 9)];
            for (input, seconds) in inputs {
                awaited.send_replace(input.map(str::to_owned));
                sleep(Duration::from_secs(seconds)).await;
            }
        };
        tokio::join!(read, tell_each(waits, async |what| told.borrow_mut().push(what)));
        assert_eq!(told.into_inner(), ["first", "hung"]);
    }
}
