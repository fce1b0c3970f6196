use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

const AUTOMATED: Applicant = Applicant { is_manual: false, started_at: None };
const MANUAL: Applicant = Applicant { is_manual: true, started_at: None };

/// A time on Monday, 2 March 2026, in UTC.
fn at(time: &str) -> Timestamp {
    format!("2026-03-02T{time}Z").parse().unwrap()
}

fn window(kind: &str, schedule: &str, duration: &str, more: &Value) -> Value {
    let mut window =
        json!({"kind": kind, "schedule": schedule, "duration": duration, "applications": ["*"]});
    for (field, value) in more.as_object().into_iter().flatten() {
        window[field] = value.clone();
    }
    window
}

fn governing(written: &[Value]) -> Windows {
    let subject =
        Subject { application: "web", namespace: "shop", cluster: vec!["in-cluster", "east"] };
    Windows::governing(&subject, written)
}

fn opening(written: &[Value], applicant: Applicant, now: Timestamp) -> Option<Timestamp> {
    let windows = governing(written);
    assert_eq!(windows.fault, None);
    windows.closure(applicant, now).map(|closure| closure.until)
}

#[test]
fn a_window_selects_by_any_list_or_with_the_and_operator_by_all() {
    let cases = [
        (json!({}), Some(false)),
        (json!({"andOperator": true}), Some(false)),
        (json!({"applications": ["api", "w*"]}), Some(true)),
        (json!({"applications": ["api"], "clusters": ["ea*"]}), Some(true)),
        (json!({"applications": ["api"], "clusters": ["ea*"], "andOperator": true}), Some(false)),
        (json!({"namespaces": ["shop"], "clusters": ["east"], "andOperator": true}), Some(true)),
        (json!({"applications": ["[w"]}), None),
        (json!({"applications": ["[w"], "namespaces": ["data"], "andOperator": true}), Some(false)),
        (json!({"applications": "web"}), None),
    ];
    for (mut selectors, expected) in cases {
        selectors["applications"] = selectors["applications"].take();
        let windows = governing(&[window("deny", "* * * * *", "1h", &selectors)]);
        let selects = windows.fault.is_none().then_some(!windows.each.is_empty());
        assert_eq!(selects, expected, "{selectors}");
    }
}

#[test]
fn a_bad_window_is_named_to_those_that_it_selects() {
    let cases = [
        (json!({"kind": "block"}), "syncWindows[0].kind"),
        (json!({"schedule": "@daily"}), "five fields"),
        (json!({"schedule": "61 * * * *"}), "is invalid"),
        (json!({"schedule": "0 0 30 2 *"}), "never comes"),
        (json!({"duration": "1d"}), "the duration"),
        (json!({"duration": null}), "duration"),
        (json!({"timeZone": "Mars/Olympus"}), "the time zone"),
    ];
    for (mut change, expected) in cases {
        let fault = governing(&[window("deny", "* * * * *", "1h", &change)]).fault.unwrap();
        assert!(fault.to_string().contains(expected), "{fault}");
        change["applications"] = json!(["api"]);
        assert_eq!(governing(&[window("deny", "* * * * *", "1h", &change)]).fault, None);
    }
}

#[test]
fn a_denial_beats_an_allowance_and_exceptions_need_every_window() {
    let (plain, manual, overrun) =
        (json!({}), json!({"manualSync": true}), json!({"syncOverrun": true}));
    let office = |more| window("allow", "0 9 * * *", "8h", more);
    let lunch = |more| window("deny", "0 12 * * *", "1h", more);
    let since = |time| Applicant { started_at: Some(at(time)), ..AUTOMATED };
    let cases = [
        (vec![], AUTOMATED, "12:30", None),
        (vec![lunch(&plain)], AUTOMATED, "11:59:59.9", None),
        (vec![lunch(&plain)], AUTOMATED, "12:00", Some("13:00")),
        (vec![lunch(&plain)], AUTOMATED, "13:00", None),
        (vec![office(&plain)], MANUAL, "08:59:59.9", Some("09:00")),
        (vec![office(&manual)], MANUAL, "08:00", None),
        (vec![office(&manual)], AUTOMATED, "08:00", Some("09:00")),
        (
            vec![office(&plain), window("allow", "0 7 * * *", "1.5h", &plain)],
            AUTOMATED,
            "08:29",
            None,
        ),
        (vec![office(&plain), lunch(&plain)], AUTOMATED, "12:30", Some("13:00")),
        (
            vec![office(&plain), window("deny", "0 8 * * *", "1h30m", &plain)],
            AUTOMATED,
            "07:00",
            Some("09:30"),
        ),
        (vec![lunch(&manual)], MANUAL, "12:30", None),
        (vec![lunch(&manual), lunch(&plain)], MANUAL, "12:30", Some("13:00")),
        (vec![lunch(&plain)], since("11:00"), "12:30", Some("13:00")),
        (vec![lunch(&overrun)], since("11:00"), "12:30", None),
        (vec![lunch(&overrun)], since("12:10"), "12:30", Some("13:00")),
        (vec![office(&overrun)], since("16:00"), "18:00", None),
        (vec![window("deny", "* 9-17 * * *", "1m", &plain)], AUTOMATED, "09:00", Some("18:00")),
    ];
    for (index, (windows, applicant, now, expected)) in cases.into_iter().enumerate() {
        assert_eq!(opening(&windows, applicant, at(now)), expected.map(at), "case {index}");
    }
}

#[test]
fn a_closure_names_its_window_and_the_next_opening() {
    let said = |schedule| {
        let windows = governing(&[window("deny", schedule, "1h", &json!({}))]);
        windows.closure(AUTOMATED, at("12:30")).unwrap().message
    };
    assert_eq!(
        said("0 12 * * *"),
        "syncWindows[0] (deny, \"0 12 * * *\" for 1h) is in force, \
         and syncs are next allowed at 2026-03-02T13:00:00Z"
    );
    assert!(said("* * * * *").ends_with("no opening is in sight"));
}

#[test]
fn schedules_read_as_in_robfig_cron() {
    let cases = [
        ("5/20 ? * * ?", "", "2026-03-02T12:45"),
        ("0 0 * * 5/2", "", "2026-03-06T00:00"),
        ("0 0 7-8 * 6/1", "", "2026-03-07T00:00"),
        ("0 0 * * 0/3", "", "2026-03-04T00:00"),
        ("0 0 10 * fri", "", "2026-03-06T00:00"),
        ("0 0 */1 * FRI", "", "2026-03-06T00:00"),
        ("0 0 */2 * FRI", "", "2026-03-03T00:00"),
        ("0 9 * * *", "Asia/Kolkata", "2026-03-03T03:30"),
        // Summer time has begun by then.
        ("0 9 1 apr *", "Europe/Paris", "2026-04-01T07:00"),
        ("CRON_TZ=Asia/Tokyo 0 9 * * *", "", "2026-03-03T00:00"),
    ];
    for (schedule, zone, expected) in cases {
        let windows = [window("allow", schedule, "1m", &json!({"timeZone": zone}))];
        let expected = format!("{expected}Z").parse().ok();
        assert_eq!(opening(&windows, AUTOMATED, at("12:30")), expected, "{schedule}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_allowed_before_the_opening_that_is_announced(
        terms in prop::collection::vec(("allow|deny", 0..60, 0..24, 1..300), 1..4),
        (minute, share) in (0..1440_i64, 0..100_i64),
    ) {
        let windows: Vec<_> = terms.iter().map(|(kind, minute, hour, length)| {
            window(kind, &format!("{minute} {hour} * * *"), &format!("{length}m"), &json!({}))
        }).collect();
        let after = |time: Timestamp, seconds| Timestamp::from_second(time.as_second() + seconds).unwrap();
        let now = after(at("00:00"), minute * 60);
        if let Some(until) = opening(&windows, AUTOMATED, now) {
            let between = after(now, (until.as_second() - now.as_second()) * share / 100);
            prop_assert!(until > now && opening(&windows, AUTOMATED, between).is_some());
        }
    }

    #[test]
    fn no_schedule_panics(schedule in "([*?0-9,/-]{1,4} ){4}[*?0-9,/A-Z#-]{1,4}", duration in "-?[0-9]{1,12}[hms]") {
        governing(&[window("deny", &schedule, &duration, &json!({}))]).closure(AUTOMATED, at("12:30"));
    }
}
