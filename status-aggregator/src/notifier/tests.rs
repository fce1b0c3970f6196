use serde_json::json;

use super::{ledger::Told, news::Kind, *};
use crate::{
    Standing,
    rollout::tests::{in_phase, shop, waiting_for},
    testing::reported,
};

fn failing(name: &str, reason: &str) -> News {
    let standing = reported(name, "east", "Synced", "Degraded");
    News::of_standing(&Standing { reason: Some(reason.into()), ..standing }).unwrap()
}

#[test]
fn a_rollout_is_news_when_it_ends_or_needs_a_person_and_not_long_after() {
    use Kind::*;
    let cases = [
        (json!({}), 3605, vec![]),
        (json!({}), 60, vec![RolloutCompleted]),
        (waiting_for("Resume"), 3605, vec![]),
        (waiting_for("Approval"), 90_000, vec![ApprovalNeeded]),
        (in_phase("Halted"), 3605, vec![RolloutHalted]),
        (in_phase("Halted"), 3615, vec![]),
        (in_phase("RollingBack"), 3605, vec![RollbackBegan]),
        (in_phase("RolledBack"), 60, vec![RolledBack, RolloutCompleted]),
        (in_phase("Replaced"), 3605, vec![]),
    ];
    for (changes, second, expected) in cases {
        let news = News::of_rollouts(&shop(&changes), Timestamp::from_second(second).unwrap());
        assert_eq!(news.iter().map(|it| it.kind).collect::<Vec<_>>(), expected, "{changes}");
    }
}

#[test]
fn an_outcome_stays_the_same_news_when_the_next_change_begins() {
    let now = Timestamp::UNIX_EPOCH;
    let mut set = shop(&in_phase("Halted"));
    let halted = News::of_rollouts(&set, now).remove(0);
    set.record.begin(set.record.current.change.clone(), now);
    let later = News::of_rollouts(&set, now).remove(0);
    assert_eq!(later.id, halted.id);
    assert_eq!((halted.commands.len(), later.commands.len()), (2, 0));
}

#[test]
fn what_flaps_is_told_once_even_across_a_restart() {
    let (start, mut told) = (Instant::now(), Told::default());
    let course = [
        (0, Some("restart 1"), true),
        (1, Some("restart 2"), false),
        (2, None, false),
        (9, Some("restart 3"), false),
        (30, Some("restart 4"), false),
        (40, None, false),
        (41, Some("restart 5"), true),
    ];
    for (minute, reason, is_news) in course {
        let now = start + Duration::from_mins(minute);
        let news = told.untold(reason.map(|it| failing("web", it)).into_iter().collect(), now);
        assert_eq!(!news.is_empty(), is_news, "minute {minute}");
        told.add(&news, now);
        told = Told::from_text(&format!("damaged {}", told.to_text()), now);
    }
}

#[test]
fn dropped_news_is_sent_again_after_a_pause_and_holds_up_no_other() {
    let (start, mut told) = (Instant::now(), Told::default());
    let present = || vec![failing("dropped", ""), failing("later", "")];
    told.put_off(&present()[..1], start);
    assert_eq!(told.to_text(), "");
    for (second, expected) in [(59, "later"), (60, "dropped")] {
        let now = start + Duration::from_secs(second);
        let news = told.untold(present(), now);
        assert_eq!(news.iter().map(|it| &it.name).collect::<Vec<_>>(), [expected]);
        told.add(&news, now);
    }
}

#[test]
fn a_message_counts_all_of_a_burst_and_lists_the_first() {
    let mut news = News::of_rollouts(&shop(&in_phase("Halted")), Timestamp::UNIX_EPOCH);
    news.extend((0..998).map(|number| failing(&format!("web-{number}"), &"x".repeat(5000))));
    let summary = "towline: 1 rollout halted, 1 rollout completed, 998 Applications failing.";
    let plain = MessageFormat::Json.body(&news);
    assert_eq!((&plain["summary"], &plain["omitted"]), (&json!(summary), &json!(800)));
    let halted = json!({
        "kind": "RolloutHalted", "namespace": "team", "name": "shop", "change": 2, "revisions": ["r2"],
        "message": "Change 2 (r2) has halted at step 2 of 3.",
        "commands": [
            "towline rollout undo shop -n team --change 2",
            "towline rollout retry shop -n team --change 2",
        ],
    });
    assert_eq!(plain["events"][0], halted);
    let slack = MessageFormat::Slack.body(&news);
    let text = slack["text"].as_str().unwrap();
    assert!(text.starts_with(summary) && text.ends_with("And 980 more.") && text.len() < 40_000);
}

#[test]
fn a_users_text_is_no_markup_in_slack() {
    let slack = MessageFormat::Slack.body(&[failing("web", "<!channel> &amp; *b*\n    $ rm")]);
    let text = "towline: 1 Application failing.\n\n\
                • team/web on east, Application failing: &lt;!channel&gt; &amp;amp; *b*     $ rm\n    \
                $ towline explain web -n team";
    assert_eq!((&slack["text"], &slack["mrkdwn"]), (&json!(text), &json!(false)));
}

#[test]
fn only_what_may_pass_is_retried_and_never_later_than_in_a_minute() {
    let cases = [
        (500, None, Some(2)),
        (429, Some(30), Some(30)),
        (503, Some(9000), Some(60)),
        (404, None, None),
    ];
    for (status, asked, expected) in cases {
        let error = WebhookError::Refused { status, retry_after: asked.map(Duration::from_secs) };
        assert_eq!(
            error.pause(Duration::from_secs(2)),
            expected.map(Duration::from_secs),
            "{status}"
        );
    }
}
