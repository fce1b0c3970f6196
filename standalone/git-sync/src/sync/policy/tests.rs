use towline_schema::details::HeldPrune;

use super::*;
use crate::{
    spec::{SyncOptions, SyncPhase},
    status::Status,
    sync::removal::Cause,
    testing::{extra, owner, wanted},
};

struct Case {
    automated: Value,
    requested: Value,
    state: Option<OperationState>,
    rendered: Option<Rendered>,
    resources: Vec<ManagedResource>,
    rivalry: Option<Fault>,
    hold: Hold,
}

fn at(revision: &str, content: &str) -> Rendered {
    Rendered { revisions: vec![revision.into()], digest: content.into(), ..Rendered::default() }
}

impl Case {
    /// An automated Application with one object to create, that has never been synced.
    fn new() -> Self {
        Self {
            automated: json!({}),
            requested: Value::Null,
            state: None,
            rendered: Some(at("1", "a")),
            resources: vec![wanted("Pod", "a", json!({}))],
            rivalry: None,
            hold: Hold::None,
        }
    }

    fn judge(&self) -> (Decision, Option<String>) {
        self.look(|seen| (decide(seen), objection(seen)))
    }

    fn look<T>(&self, judge: impl Fn(&Observed) -> T) -> T {
        let spec = json!({"source": {"path": "p"}, "syncPolicy": {"automated": self.automated}});
        let (resources, options) = (&self.resources[..], SyncOptions::default());
        let requested = self.requested.is_object().then(|| Operation::from(self.requested.clone()));
        let seen = Observed {
            requested: requested.as_ref(),
            state: self.state.as_ref(),
            spec: &spec,
            policy: &crate::json::read("policy", &spec["syncPolicy"]).unwrap().value,
            rendered: self.rendered.as_ref(),
            rivalry: self.rivalry.clone(),
            hold: &self.hold,
            pruning: Removal { cause: Cause::Prune, resources, options, owner: &owner() },
        };
        judge(&seen)
    }

    /// The same, once the sync that is due has reached `phase`.
    fn after(mut self, phase: OperationPhase) -> Self {
        let Decision::Start(operation) = self.judge().0 else { panic!("no sync is due") };
        let pinned = Pinned::new(&json!({"source": {"path": "p"}}), &["1".into()]);
        let mut state = OperationState::begin(operation, Some(pinned));
        state.sync_result.as_mut().unwrap().resources.push(ResourceResult::default());
        (self.state, self.requested) = (Some(OperationState { phase, ..state }), Value::Null);
        self
    }

    fn with_a_running_hook(mut self) -> Self {
        let task = &mut self.state.as_mut().unwrap().sync_result.as_mut().unwrap().resources[0];
        (task.hook_type, task.outcome) = (Some(SyncPhase::PreSync), OperationPhase::Running);
        self
    }
}

#[test]
fn a_sync_starts_only_when_the_policy_or_a_user_asks() {
    use OperationPhase::*;
    let new = Case::new;
    let with = |automated| Case { automated, ..new() };
    let manual = || with(Value::Null);
    let ask = |case| Case { requested: json!({"sync": {}}), ..case };
    let commit = |content, case| Case { rendered: Some(at("2", content)), ..case };
    let leftover = |case| Case { resources: vec![extra("Pod", "a", json!({}))], ..case };
    let emptied = |case| {
        let rendered = Rendered { empty_source: Some("p".into()), ..at("1", "a") };
        leftover(Case { rendered: Some(rendered), ..case })
    };
    let damaged = |case| {
        let rendered = Rendered { skipped: vec!["b.yaml".into()], ..at("1", "a") };
        leftover(Case { rendered: Some(rendered), ..case })
    };
    let rerendered = |case| Case { rendered: Some(at("1", "random")), ..case };
    let overtaken = |mut case: Case| {
        let result = case.state.as_mut().unwrap().sync_result.as_mut().unwrap();
        // As towline 0.1.0 recorded it.
        result.resources[0].message =
            "the sources or the policy have changed since the sync began".into();
        case.state = Status::read(json!({"operationState": case.state})).operation;
        case
    };
    let (prune, heal) = (|| with(json!({"prune": true})), || with(json!({"selfHeal": true})));
    let pinned = Case { requested: json!({"sync": {"revision": "1"}}), ..new() };
    let cases = vec![
        ("new", new(), "Start", ""),
        ("in sync", Case { resources: vec![], ..new() }, "Nothing", ""),
        ("manual", manual(), "Nothing", ""),
        ("disabled", with(json!({"enabled": false})), "Nothing", ""),
        ("asked", ask(manual()), "Start", ""),
        ("not rendered", Case { rendered: None, ..new() }, "Nothing", ""),
        ("shared", Case { rivalry: Some(Fault::invalid("theirs")), ..new() }, "Nothing", "theirs"),
        ("drifted", new().after(Succeeded), "Nothing", ""),
        ("drifted, healing", heal().after(Succeeded), "Heal", ""),
        ("a new commit", commit("b", new().after(Succeeded)), "Start", ""),
        ("drifted, an unrelated commit", commit("a", new().after(Succeeded)), "Nothing", ""),
        ("the same, healing", commit("a", heal().after(Succeeded)), "Heal", ""),
        ("rendered anew", rerendered(new().after(Succeeded)), "Nothing", ""),
        ("running, rendered anew", rerendered(new().after(Running)), "Continue", ""),
        ("pruning was withheld", overtaken(leftover(prune()).after(Succeeded)), "Start", ""),
        ("a damaged file", damaged(prune()), "Nothing", "b.yaml"),
        ("failed", heal().after(Failed), "Nothing", "last sync failed"),
        ("failed, then a commit", commit("a", new().after(Failed)), "Start", ""),
        ("extra, without prune", leftover(new()), "Nothing", ""),
        ("extra", leftover(prune()), "Start", ""),
        (
            "prune turned on",
            leftover(Case { automated: json!({"prune": true}), ..new().after(Succeeded) }),
            "Start",
            "",
        ),
        ("emptied", emptied(prune()), "Nothing", "allowEmpty"),
        (
            "emptied on purpose",
            emptied(with(json!({"prune": true, "allowEmpty": true}))),
            "Start",
            "",
        ),
        ("running", new().after(Running), "Continue", ""),
        ("running, an unrelated commit", commit("a", new().after(Running)), "Continue", ""),
        ("running, a fix", commit("b", new().after(Running)), "Start", ""),
        (
            "running a hook, a fix",
            commit("b", new().after(Running).with_a_running_hook()),
            "Continue",
            "",
        ),
        ("running, asked again", ask(ask(manual()).after(Running)), "Start", ""),
        ("running by request, a commit", commit("b", ask(manual()).after(Running)), "Continue", ""),
        ("the same, automated", commit("b", ask(new()).after(Running)), "Start", ""),
        ("the same, at a named revision", commit("b", pinned.after(Running)), "Continue", ""),
        ("told to stop", new().after(Terminating), "Terminate", ""),
    ];
    for (name, case, expected, objects) in cases {
        let (decision, objection) = case.judge();
        let decision = match decision {
            Decision::Nothing => "Nothing",
            Decision::Start(_) => "Start",
            Decision::Heal(_) => "Heal",
            Decision::Continue => "Continue",
            Decision::Terminate => "Terminate",
        };
        assert_eq!(decision, expected, "{name}");
        assert_eq!(objection.is_none(), objects.is_empty(), "{name}: {objection:?}");
        assert!(objection.is_none_or(|message| message.contains(objects)), "{name}");
    }
}

#[test]
fn a_held_prune_is_left_out_of_the_sync_until_it_is_approved() {
    let prune = || HeldPrune::new("id".into(), jiff::Timestamp::UNIX_EPOCH, vec![], 1);
    let (old, new) = (|| extra("Pod", "old", json!({})), || wanted("Pod", "new", json!({})));
    let held = |resources| Case {
        automated: json!({"prune": true}),
        resources,
        hold: Hold::Held(prune()),
        ..Case::new()
    };
    let approved = |case| Case { hold: Hold::Approved(prune()), resources: vec![old()], ..case };
    let by_hand = Case { requested: json!({"sync": {}}), ..held(vec![old()]) };
    let cases = [
        ("nothing else to do", held(vec![old()]), None),
        ("more to do", held(vec![old(), new()]), Some(false)),
        (
            "approved",
            approved(held(vec![old(), new()]).after(OperationPhase::Succeeded)),
            Some(true),
        ),
        (
            "approved after a manual sync",
            approved(by_hand.after(OperationPhase::Succeeded)),
            Some(true),
        ),
    ];
    for (name, case, expected) in cases {
        let prunes = match case.judge().0 {
            Decision::Start(operation) => operation.written["sync"]["prune"].as_bool(),
            _ => None,
        };
        assert_eq!(prunes, expected, "{name}");
    }
}

#[test]
fn a_prune_is_weighed_and_objects_are_handed_over_only_by_sources_that_can_be_trusted() {
    let pruning = || Case { automated: json!({"prune": true}), ..Case::new() };
    let running = || pruning().after(OperationPhase::Running);
    let emptied = Rendered { empty_source: Some("p".into()), ..at("1", "a") };
    let cases = [
        ("pruning", pruning(), "due", true),
        ("not pruning", Case::new(), "nothing", true),
        ("manual", Case { automated: Value::Null, ..Case::new() }, "nothing", false),
        ("not rendered", Case { rendered: None, ..pruning() }, "unknown", false),
        ("emptied", Case { rendered: Some(emptied), ..pruning() }, "unknown", false),
        ("running", running(), "under way", true),
        ("running, a commit", Case { rendered: Some(at("2", "b")), ..running() }, "due", false),
    ];
    let name_of = |seen: &Observed| match prospect(seen) {
        Prospect::Nothing => "nothing",
        Prospect::Unknown => "unknown",
        Prospect::UnderWay(_) => "under way",
        Prospect::Due(_) => "due",
    };
    for (name, case, expected, hands_over) in cases {
        assert_eq!(
            (case.look(name_of), case.look(ready_to_hand_over)),
            (expected, hands_over),
            "{name}"
        );
    }
}

#[test]
fn a_sync_prunes_only_what_is_still_meant_to_go() {
    let (same, reverted) = (at("3", "a"), at("3", "b"));
    let damaged = Rendered { skipped: vec!["b.yaml".into()], ..at("2", "a") };
    let cases = [
        (true, true, &same, Some(&same), true),
        (true, true, &same, Some(&reverted), false),
        (true, true, &same, None, false),
        (true, false, &same, Some(&same), false),
        (false, false, &same, Some(&reverted), true),
        (false, true, &damaged, Some(&damaged), false),
    ];
    for (index, (automated, prune, rendered, current, prunes)) in cases.into_iter().enumerate() {
        let policy = json!({"automated": {"prune": prune}});
        let policy = crate::json::read("policy", &policy).unwrap().value;
        let operation = json!({"initiatedBy": {"automated": automated}, "sync": {"prune": true}});
        let reason =
            reason_not_to_prune(&policy, &Hold::None, &operation.into(), rendered, current);
        assert_eq!(reason.is_none(), prunes, "case {index}: {reason:?}");
    }
}

#[test]
fn a_rollout_prunes_beside_enabled_false_under_the_same_holds() {
    let prune = |rollback_of| {
        let mut prune = HeldPrune::new("id".into(), jiff::Timestamp::UNIX_EPOCH, vec![], 1);
        prune.rollback_of = rollback_of;
        prune
    };
    let asked = |who: &str, prunes: bool, hold| Case {
        automated: json!({"enabled": false, "prune": prunes}),
        requested: json!({"initiatedBy": {"username": who, "automated": true}, "sync": {"prune": true}}),
        resources: vec![extra("Pod", "old", json!({}))],
        hold,
        ..Case::new()
    };
    let cases = [
        (asked(REQUESTER, true, Hold::None), None),
        (asked(REQUESTER, true, Hold::Held(prune(None))), Some(NoPruning::Held)),
        (asked(REQUESTER, true, Hold::Held(prune(Some(7)))), Some(NoPruning::DataHeld)),
        (asked(REQUESTER, false, Hold::None), Some(NoPruning::Overtaken)),
        (asked("ada", true, Hold::None), Some(NoPruning::Overtaken)),
    ];
    for (index, (case, expected)) in cases.into_iter().enumerate() {
        let reason = case.look(|Observed { policy, hold, requested, rendered, .. }| {
            reason_not_to_prune(policy, hold, requested.unwrap(), rendered.unwrap(), *rendered)
        });
        assert_eq!(reason, expected, "case {index}");
    }

    let ended = || asked(REQUESTER, true, Hold::Held(prune(None))).after(OperationPhase::Succeeded);
    let approved = || Case { hold: Hold::Approved(prune(None)), ..ended() };
    let cases = [
        ("held", ended(), true, false),
        ("approved", approved(), true, true),
        ("tried", approved().after(OperationPhase::Failed), true, false),
        ("another change", Case { rendered: Some(at("2", "b")), ..approved() }, false, false),
    ];
    for (name, case, is_weighed, starts) in cases {
        let is_due = case.look(|seen| matches!(prospect(seen), Prospect::Due(_)));
        let seen = (is_due, matches!(case.judge().0, Decision::Start(_)));
        assert_eq!(seen, (is_weighed, starts), "{name}");
    }
}

#[test]
fn healing_slows_down_in_a_fight_and_recovers_after_it() {
    let (mut pace, start, second) =
        (HealingPace::default(), Instant::now(), Duration::from_secs(1));
    assert!((0..HealingPace::AT_ONCE).all(|_| pace.admit(start).is_ok()));
    assert_eq!(pace.admit(start), Err(second));
    assert_eq!(pace.admit(start + second), Ok(()));
    assert_eq!(pace.admit(start + second), Err(2 * second));
    assert!((0..3).all(|_| pace.admit(start + 100 * second).is_ok()));
}
