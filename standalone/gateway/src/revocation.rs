//! Noticing that an agent with an open subscription has lost its right to it.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

const INTERVAL: Duration = Duration::from_secs(10);
/// How long a subscription goes on while a busy API server leaves the checks unanswered. Dropping
/// the fleet would add its resyncs to the load, and would cut it off from the freeze signal.
const GRACE: Duration = Duration::from_mins(5);

/// Repeats `check` until it refuses, or has gone unanswered for too long, and returns why.
pub(crate) async fn awaited<F>(mut check: impl FnMut() -> F) -> Status
where
    F: Future<Output = Result<(), Status>>,
{
    let mut confirmed = Instant::now();
    loop {
        sleep(INTERVAL).await;
        match check().await {
            Ok(()) => confirmed = Instant::now(),
            Err(silence) if silence.code() == Code::Unavailable && confirmed.elapsed() < GRACE => {}
            Err(refusal) => return refusal,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, iter::repeat_n};

    use Code::{PermissionDenied, Unauthenticated, Unavailable};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_ends_a_subscription_at_once_and_silence_after_five_minutes() {
        // Each answer is given so many times, and the last of them ends the subscription.
        let cases: [&[(Code, usize)]; 5] = [
            &[(Unauthenticated, 1)],
            &[(Code::Ok, 100), (PermissionDenied, 1)],
            &[(Unavailable, 30)],
            &[(Unavailable, 3), (PermissionDenied, 1)],
            &[(Unavailable, 29), (Code::Ok, 1), (Unavailable, 30)],
        ];
        for case in cases {
            let answers: Vec<_> = case.iter().flat_map(|&(code, n)| repeat_n(code, n)).collect();
            let (mut left, start) = (answers.iter(), Instant::now());
            let end = awaited(|| match *left.next().unwrap() {
                Code::Ok => ready(Ok(())),
                code => ready(Err(Status::new(code, ""))),
            });
            assert_eq!(Some(&end.await.code()), answers.last(), "{case:?}");
            assert_eq!(start.elapsed().as_secs(), 10 * answers.len() as u64, "{case:?}");
        }
    }
}
