use proptest::prelude::*;

use super::*;
use crate::upgrade::order::tests::{at, order};

const SOAKED: Role = Role::Leader(Duration::from_mins(1));
const FRESH: Role = Role::Leader(Duration::ZERO);

fn setting(image: &str, state: Option<State>) -> Setting {
    let trial = state.map(|state| Trial {
        order: order(),
        from: "old".into(),
        state,
        message: String::new(),
        deadline: at(300),
        pace: Pace::default(),
    });
    let pace = if state.is_some_and(State::is_under_way) { Pace::HELD } else { Pace::default() };
    Setting { image: image.into(), pace, trial }
}

fn seen<'a>(setting: &'a Setting, own_image: &'a str, role: Role, order: &'a Order) -> Seen<'a> {
    let (now, order) = (at(0), Some(order));
    Seen {
        now,
        setting,
        own_image,
        role,
        order,
        is_claimed: true,
        obstacle: None,
        is_proven: true,
        fault: None,
    }
}

fn outline(step: Step) -> String {
    match step {
        Step::Write(setting) => {
            let hold = if setting.pace == Pace::HELD { "held" } else { "free" };
            format!("{} {hold} {:?}", setting.image, setting.trial.map(|trial| trial.state))
        }
        Step::Answer(state, _) => format!("{state:?}"),
        other => format!("{other:?}"),
    }
}

#[test]
fn each_pod_takes_its_own_steps() {
    use Role::{Retired, Standby};
    use State::{RolledBack, Soaking, Starting, Upgraded};
    let cases = [
        ("old", None, "old", FRESH, 0, "new held Some(Starting)"),
        ("old", None, "old", Standby, 0, "Wait"),
        ("old", None, "old", FRESH, 601, "Refused"),
        ("other", None, "old", FRESH, 0, "Refused"),
        ("new", None, "new", FRESH, 0, "Unchanged"),
        ("new", Some(Starting), "old", SOAKED, 0, "Wait"),
        ("new", Some(Starting), "new", Standby, 0, "new held Some(Soaking)"),
        ("new", Some(Starting), "old", Standby, 301, "old free Some(RolledBack)"),
        ("other", Some(Starting), "old", SOAKED, 0, "other free Some(Replaced)"),
        ("new", Some(Soaking), "old", SOAKED, 0, "Retire"),
        ("new", Some(Soaking), "new", Standby, 0, "Wait"),
        ("new", Some(Soaking), "new", FRESH, 0, "Wait"),
        ("new", Some(Soaking), "new", SOAKED, 0, "new free Some(Upgraded)"),
        ("new", Some(Soaking), "old", Retired, 301, "old free Some(RolledBack)"),
        ("old", Some(RolledBack), "old", Retired, 0, "Return"),
        ("other", Some(Soaking), "old", Retired, 0, "other free Some(Replaced)"),
        ("other", Some(State::Replaced), "old", Retired, 0, "Return"),
        ("new", Some(Starting), "new", Retired, 0, "Return"),
        ("old", Some(RolledBack), "old", SOAKED, 0, "Wait"),
        ("new", Some(Upgraded), "old", Retired, 301, "Wait"),
    ];
    for (image, state, own_image, role, now, expected) in cases {
        let (setting, order) = (setting(image, state), order());
        let step = plan(&Seen { now: at(now), ..seen(&setting, own_image, role, &order) });
        assert_eq!(outline(step), expected, "{image} {state:?} {own_image} {role:?} {now}");
    }
}

#[test]
fn a_hold_does_not_outlive_its_trial() {
    let lost = Setting { pace: Pace::HELD, ..setting("old", None) };
    assert_eq!(outline(plan(&seen(&lost, "old", FRESH, &order()))), "old free None");
}

#[test]
fn no_trial_begins_before_the_hub_has_recorded_the_claim() {
    let cases = [
        ("old", FRESH, 0, "Claim"),
        ("old", Role::Standby, 0, "Wait"),
        ("old", FRESH, 601, "Refused"),
        ("new", FRESH, 0, "Unchanged"),
    ];
    for (image, role, now, expected) in cases {
        let (setting, order) = (setting(image, None), order());
        let seen = Seen { now: at(now), is_claimed: false, ..seen(&setting, image, role, &order) };
        assert_eq!(outline(plan(&seen)), expected, "{image} {role:?} {now}");
    }
}

#[test]
fn a_pod_that_is_lost_during_the_soak_is_rolled_back_at_once() {
    use State::{Soaking, Starting, Upgraded};
    let back = "old free Some(RolledBack)";
    let cases = [
        (Starting, SOAKED, Some(Fault::Absent), "Wait"),
        (Starting, SOAKED, Some(Fault::Failing("CrashLoopBackOff")), back),
        (Soaking, SOAKED, Some(Fault::Absent), back),
        (Soaking, Role::Retired, None, "Wait"),
        (Soaking, Role::Retired, Some(Fault::Absent), back),
        (Soaking, Role::Retired, Some(Fault::NotLeading), back),
        (Upgraded, Role::Retired, Some(Fault::Absent), "Wait"),
    ];
    for (state, role, fault, expected) in cases {
        let (setting, order) = (setting("new", Some(state)), order());
        let step = plan(&Seen { fault, ..seen(&setting, "old", role, &order) });
        assert_eq!(outline(step), expected, "{state:?} {role:?} {fault:?}");
    }
}

#[test]
fn the_hub_hears_of_the_image_that_runs() {
    use State::{Refused, Replaced, RolledBack, Soaking, Starting, Upgraded};
    let said =
        |state, image: &str| Some(Report { running: Some(image.into()), ..Report::new(state, "") });
    let claim = || Some(Report::claim("old"));
    // The Deployment's image and trial, the last report, and this pod's image if it leads.
    let cases = [
        ("old", None, None, Some("old"), None),
        ("old", None, claim(), Some("old"), claim()),
        ("old", None, claim(), None, claim()),
        ("new", Some(Starting), claim(), Some("old"), said(Starting, "old")),
        ("old", None, said(Starting, "old"), Some("old"), said(Replaced, "old")),
        ("new", Some(Soaking), None, Some("new"), said(Soaking, "old")),
        ("new", Some(Upgraded), said(Soaking, "old"), Some("new"), said(Upgraded, "new")),
        ("new", Some(Upgraded), said(Soaking, "old"), None, said(Upgraded, "new")),
        ("old", Some(RolledBack), said(Soaking, "old"), None, said(RolledBack, "old")),
        ("own", Some(Upgraded), None, Some("new"), said(Replaced, "new")),
        ("own", Some(Upgraded), None, Some("own"), said(Replaced, "own")),
        ("new", Some(Upgraded), None, Some("own"), said(Replaced, "own")),
        ("new", Some(Upgraded), said(Replaced, "own"), None, said(Replaced, "own")),
        ("new", None, Some(Report::new(Refused, "")), Some("old"), said(Refused, "old")),
    ];
    for (image, state, told, leading, expected) in cases {
        let case = format!("{image} {state:?} {told:?} {leading:?}");
        let news = report(&setting(image, state), &order(), told, leading);
        assert_eq!(news.map(|it| Report { message: String::new(), ..it }), expected, "{case}");
    }
}

proptest! {
    /// Whatever the two pods see, and in whichever order they act.
    #[test]
    fn the_old_pod_is_let_go_only_by_a_proven_leader(
        turns in prop::collection::vec((any::<[bool; 2]>(), 0..4_usize, 0..90_i64), 0..30),
    ) {
        let (mut setting, order, mut now) = (setting("new", Some(State::Starting)), order(), 0);
        for ([is_new, is_proven], role, pause) in turns {
            now += pause;
            let role = [Role::Standby, FRESH, SOAKED, Role::Retired][role];
            let own_image = if is_new { "new" } else { "old" };
            let seen = Seen { now: at(now), is_proven, ..seen(&setting, own_image, role, &order) };
            if let Step::Write(next) = plan(&seen) {
                let lets_go = next.image == "new" && next.pace != Pace::HELD;
                prop_assert!(!lets_go || (is_new && is_proven && role == SOAKED));
                setting = *next;
            }
        }
        // The old pod alone can always bring it to an end.
        let late = Seen { now: at(now + 1000), ..seen(&setting, "old", Role::Retired, &order) };
        if let Step::Write(next) = plan(&late) {
            setting = *next;
        }
        prop_assert_eq!(setting.pace, Pace::default());
    }
}
