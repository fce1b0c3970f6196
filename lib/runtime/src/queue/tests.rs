use std::collections::HashMap;

use proptest::{prelude::*, test_runner::RngSeed};
use tokio::time::sleep;

use super::{
    schedule::{FAIR_TURN, FIRST_RETRY, LONGEST_RETRY},
    *,
};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn refusal(retry_after: Option<u64>) -> Error {
    crate::client::refusal("test".into(), 429, retry_after, b"")
}

#[derive(Clone, Copy, Debug)]
struct Pass {
    key: u8,
    start: Instant,
    end: Instant,
}

/// Runs `script` beside the queue's workers, then an hour more, and returns the passes.
async fn passes(
    queue: &Queue<u8>,
    workers: usize,
    script: impl Future<Output = ()>,
    outcome: impl Fn(u8, usize) -> (Duration, Result<Next, Error>),
) -> Vec<Pass> {
    let (log, shutdown) = (Mutex::new(Vec::<Pass>::new()), Shutdown::new());
    let workers = queue.run(workers, &shutdown, async |key| {
        let start = Instant::now();
        let earlier = log.lock().iter().filter(|pass| pass.key == key).count();
        let (takes, result) = outcome(key, earlier);
        sleep(takes).await;
        log.lock().push(Pass { key, start, end: Instant::now() });
        result
    });
    tokio::join!(workers, async {
        script.await;
        sleep(Duration::from_hours(1)).await;
        shutdown.cancel();
    });
    log.lock().clone()
}

fn quick(_: u8, _: usize) -> (Duration, Result<Next, Error>) {
    (millis(1), Ok(Next::Idle))
}

fn keys(passes: &[Pass]) -> Vec<u8> {
    passes.iter().map(|pass| pass.key).collect()
}

#[tokio::test(start_paused = true)]
async fn a_fresh_edit_passes_a_burst_and_a_resync() {
    let queue = Queue::new("test");
    queue.add_with(1, Priority::Background);
    queue.add_with(2, Priority::Background);
    queue.add(3);
    queue.add(3);
    queue.add_with(4, Priority::Urgent);
    queue.add_with(2, Priority::Urgent);
    queue.add_with(4, Priority::Background);
    assert_eq!(keys(&passes(&queue, 1, async {}, quick).await), [2, 4, 3, 1]);
}

#[tokio::test(start_paused = true)]
async fn background_keys_do_not_starve() {
    let queue = Queue::new("test");
    queue.add_with(0, Priority::Background);
    (1..100).for_each(|key| queue.add_with(key, Priority::Urgent));
    let order = keys(&passes(&queue, 1, async {}, quick).await);
    assert_eq!(order.iter().position(|key| *key == 0), usize::try_from(FAIR_TURN - 1).ok());
}

#[tokio::test(start_paused = true)]
async fn stuck_passes_give_up_their_workers_and_slow_ones_keep_them() {
    // How long the first fifty passes take, and when the one behind them starts.
    for (takes, starts) in [(30_000, 1200), (150, 900)] {
        let (queue, start) = (Queue::new("test"), Instant::now());
        (0..=50).for_each(|key| queue.add(key));
        let passes = passes(&queue, 8, async {}, |_, _| (millis(takes), Ok(Next::Idle))).await;
        let last = passes.iter().find(|pass| pass.key == 50).unwrap();
        assert_eq!(last.start - start, millis(starts));
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_is_not_sent_ever_more_passes() {
    let (queue, free_at) = (Queue::new("test"), Mutex::new(Instant::now()));
    (0..200).for_each(|key| queue.add(key));
    // It serves one pass at a time, and too slowly to tell it from a stuck one at first.
    let outcome = |_, _| {
        let mut free_at = free_at.lock();
        *free_at += millis(250);
        (*free_at - Instant::now(), Ok(Next::Idle))
    };
    let passes = passes(&queue, 8, async {}, outcome).await;
    let beside = |pass: &Pass| {
        passes.iter().filter(|other| (other.start..other.end).contains(&pass.start)).count()
    };
    assert_eq!(passes.iter().map(beside).max(), Some(16));
}

#[tokio::test(start_paused = true)]
async fn a_pass_that_gives_way_goes_on_after_the_waiting_keys_or_at_shutdown() {
    for (stops_at, expected) in [(None, "a1 a2 a3 b3 b1 b2 "), (Some(2), "a1 a2 b1 b2 ")] {
        let (queue, shutdown, log) = (Queue::new("test"), Shutdown::new(), Mutex::new(Vec::new()));
        (1..=3).for_each(|key| queue.add(key));
        let reconcile = async |key: u8| {
            log.lock().push(format!("a{key} "));
            if stops_at == Some(key) {
                shutdown.cancel();
            }
            sleep(millis(1)).await;
            queue.give_way(key).await;
            log.lock().push(format!("b{key} "));
            Ok::<_, Error>(Next::Idle)
        };
        tokio::join!(queue.run(1, &shutdown, reconcile), async {
            sleep(millis(100)).await;
            shutdown.cancel();
        });
        assert_eq!(log.lock().concat(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_earlier_of_two_delays_stands() {
    let (queue, start) = (Queue::new("test"), Instant::now());
    for delay in [millis(500), millis(200), Duration::MAX] {
        queue.add_after(1, delay);
    }
    let passes = passes(&queue, 1, async {}, quick).await;
    assert_eq!(passes.iter().map(|pass| pass.start - start).collect::<Vec<_>>(), [millis(200)]);
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_up_to_a_limit() {
    let queue = Queue::new("test");
    let outcome =
        |_, earlier| (millis(0), if earlier < 20 { Err(refusal(None)) } else { Ok(Next::Idle) });
    let passes = passes(&queue, 1, async { queue.add(1) }, outcome).await;
    assert_eq!(passes.len(), 21);
    for (failures, pair) in (0..).zip(passes.windows(2)) {
        let base = (FIRST_RETRY * 2_u32.pow(failures)).min(LONGEST_RETRY);
        let waited = pair[1].start - pair[0].end;
        assert!(
            waited + millis(2) >= base && waited <= base * 2 + millis(2),
            "{waited:?} after {failures}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured() {
    let queue = Queue::new("test");
    let outcome =
        |_, earlier| (millis(0), if earlier == 0 { Err(refusal(Some(7))) } else { Ok(Next::Idle) });
    let passes = passes(&queue, 1, async { queue.add(1) }, outcome).await;
    assert_eq!(passes[1].start - passes[0].end, Duration::from_secs(7));
}

#[tokio::test(start_paused = true)]
async fn a_panic_stalls_no_other_key() {
    let queue = Queue::new("test");
    let first = std::sync::atomic::AtomicBool::new(true);
    let outcome = |key, earlier| {
        assert!(!first.swap(false, std::sync::atomic::Ordering::Relaxed), "a planted bug");
        quick(key, earlier)
    };
    let script = async {
        queue.add(1);
        queue.add(2);
    };
    assert_eq!(keys(&passes(&queue, 1, script, outcome).await), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_the_running_pass_and_starts_no_other() {
    let (queue, shutdown, done) = (Queue::new("test"), Shutdown::new(), Mutex::new(Vec::new()));
    queue.add(1);
    queue.add(2);
    let reconcile = async |key: u8| {
        shutdown.cancel();
        sleep(millis(100)).await;
        done.lock().push(key);
        Ok::<_, Error>(Next::Idle)
    };
    queue.run(1, &shutdown, reconcile).await;
    assert_eq!(*done.lock(), [1]);
}

#[derive(Clone, Copy, Debug)]
enum Add {
    Now(Priority),
    After(u64),
}

fn adds() -> impl Strategy<Value = Vec<(u64, u8, Add)>> {
    let priority =
        prop::sample::select(&[Priority::Urgent, Priority::Normal, Priority::Background][..]);
    let add = prop_oneof![3 => priority.prop_map(Add::Now), 1 => (0..50_u64).prop_map(Add::After)];
    prop::collection::vec((0..20_u64, 0..6_u8, add), 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_add_is_lost_and_no_limit_is_passed(
        adds in adds(),
        workers in 1..4_usize,
        failures in prop::array::uniform6(0..3_usize),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
        let (queue, last_added) = (Queue::new("test"), Mutex::new(HashMap::new()));
        let script = async {
            for (pause, key, add) in adds.iter().copied() {
                sleep(millis(pause)).await;
                last_added.lock().insert(key, Instant::now());
                match add {
                    Add::Now(priority) => queue.add_with(key, priority),
                    Add::After(delay) => queue.add_after(key, millis(delay)),
                }
            }
        };
        let outcome = |key: u8, earlier| {
            let fails = earlier < failures[usize::from(key)];
            (millis(1 + 7 * u64::from(key)), if fails { Err(refusal(None)) } else { Ok(Next::Idle) })
        };
        let passes = runtime.block_on(passes(&queue, workers, script, outcome));

        for pass in &passes {
            let beside: Vec<_> = passes.iter().filter(|other| (other.start..other.end).contains(&pass.start)).collect();
            prop_assert!(beside.len() <= workers);
            prop_assert_eq!(beside.iter().filter(|other| other.key == pass.key).count(), 1);
        }
        for (key, added) in last_added.lock().iter() {
            let own: Vec<_> = passes.iter().filter(|pass| pass.key == *key).collect();
            let (asked, failed) = (adds.iter().filter(|add| add.1 == *key).count(), failures[usize::from(*key)]);
            prop_assert!(own.iter().any(|pass| pass.start >= *added), "the last add of {key} was lost");
            prop_assert!(own.len() > failed && own.len() <= asked + failed);
        }
        prop_assert_eq!(queue.0.schedule.lock().remembered(), 0);
    }
}

#[tokio::test]
async fn an_endless_backlog_holds_up_nothing_else_in_its_task() {
    let (queue, shutdown) = (Queue::new("test"), Shutdown::new());
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    queue.add(0_u32);
    let passes = queue.run(1, &shutdown, async |count| {
        // The pass that follows never waits either.
        if count < 1_000_000 {
            queue.add(count + 1);
        } else {
            shutdown.cancel();
        }
        sender.send(()).ok();
        Ok::<_, Error>(Next::Idle)
    });
    tokio::select! {
        biased;
        () = passes => panic!("the other future had no turn"),
        _ = receiver.recv() => {}
    }
}
