use std::convert::Infallible;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use tokio::time::sleep;

use super::*;

const LIMIT: Duration = Duration::from_mins(1);

async fn sent(answer: Answer<'_>, key: &PrivateKey) -> Vec<String> {
    let mut parts = Vec::new();
    let write = async |part| {
        parts.push(part);
        Ok::<_, Infallible>(())
    };
    let Ok(()) = send(answer, &key.public(), LIMIT, write).await;
    parts
}

async fn read(parts: Vec<String>, key: PrivateKey) -> Vec<Result<String, Cause>> {
    let silence = Cause::Silent.because("nobody");
    let patience = Patience { first: Duration::from_secs(5), silence, time_limit: LIMIT };
    let parts = stream::iter(parts).map(Ok).chain(stream::pending());
    receive(parts, key, patience).map(|reply| reply.map_err(|no| no.cause)).collect().await
}

fn texts<'a>(replies: impl Stream<Item = String> + 'a) -> Answer<'a> {
    Answer::many(async { Ok(replies.map(Ok)) })
}

/// A reply after each pause, without end.
fn ticking(pause: Duration) -> Answer<'static> {
    texts(stream::repeat(pause).then(sleep).map(|()| "tick".into()))
}

proptest! {
    #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn replies_arrive_whole_however_they_fall_into_parts(
        replies in prop::collection::vec(("[\\n\"é a]{0,3}", 0..PART_BYTES / 2), 0..4),
    ) {
        let replies: Vec<_> = replies.iter().map(|(text, times)| text.repeat(*times)).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let key = PrivateKey::generate();
        let parts = runtime.block_on(sent(texts(stream::iter(replies.clone())), &key));
        prop_assert!(parts.iter().all(|part| part.len() <= MAX_PART_BYTES));
        let expected: Vec<_> = replies.into_iter().map(Ok).collect();
        prop_assert_eq!(runtime.block_on(read(parts, key)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quick_answer_is_one_write_that_only_its_asker_can_read() {
    let key = PrivateKey::generate();
    let parts = sent(Answer::one(async { Ok("secret") }), &key).await;
    assert!(matches!(&parts[..], [only] if !only.contains("secret")), "{parts:?}");
    assert_eq!(read(parts.clone(), PrivateKey::generate()).await, [Err(Cause::Failed)]);
    assert_eq!(read(parts, key).await, [Ok("secret".into())]);
}

#[tokio::test(start_paused = true)]
async fn an_endless_answer_keeps_a_pace_and_ends_at_its_time_limit() {
    for (pause, writes) in [(Duration::from_millis(10), 110..=121), (LIMIT * 2, 6..=8)] {
        let key = PrivateKey::generate();
        let parts = sent(ticking(pause), &key).await;
        assert!(writes.contains(&parts.len()), "{} writes at {pause:?}", parts.len());
        assert_eq!(read(parts, key).await.pop(), Some(Err(Cause::OverLimit)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_answer_ends_at_its_size_limit() {
    let key = PrivateKey::generate();
    let replies = stream::iter(["a".into(), "b".repeat(MAX_ANSWER_BYTES), "c".into()]);
    let parts = sent(texts(replies), &key).await;
    assert_eq!(read(parts, key).await, [Ok("a".into()), Err(Cause::OverLimit)]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_part_is_told_and_a_repeated_one_is_passed_over() {
    let key = PrivateKey::generate();
    let parts = sent(ticking(LINGER * 4), &key).await;
    let tick = || Ok("tick".to_owned());
    let cases: [(&[usize], &[_]); 4] = [
        (&[], &[Err(Cause::Silent)]),
        (&[0, 1, 1, 2], &[tick(), tick(), Err(Cause::Silent)]),
        (&[0, 1, 3], &[tick(), Err(Cause::Failed)]),
        (&[1], &[Err(Cause::Failed)]),
    ];
    for (seen, expected) in cases {
        let seen: Vec<_> = seen.iter().map(|&number| parts[number].clone()).collect();
        assert_eq!(read(seen, key.clone()).await, expected);
    }
}
