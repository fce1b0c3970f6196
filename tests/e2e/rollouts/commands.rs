//! `towline rollout`, and what `wait`, `status` and `explain` make of a rollout.

use super::*;

fn run(e: &Estate, line: &str) -> Output {
    launch(e, line).run()
}

fn launch(e: &Estate, line: &str) -> Launch {
    e.command([]).args(line.split(' ')).env("TOWLINE_ALLOW_LOCAL_REPOSITORIES", "true")
}

#[track_caller]
fn assert_says(text: &str, all: &[&str]) {
    assert!(all.iter().all(|words| text.contains(words)), "not all of {all:?} are in:\n{text}");
}

#[test]
fn a_person_follows_a_change_and_steers_it_through_its_steps() {
    let mut e = Estate::open();
    let first = e.commit(IMAGE);
    e.create(&THREE, json!({"approve-steps": "3"}), json!({}));
    let approve = format!("towline rollout approve web -n {} --change 1", e.tenant.namespace);
    let shown = run(&e, "rollout status web").success();
    assert_says(&shown, &["step 3 of 3 waits for approval", "prod (Waiting)", &approve]);

    // All that exists is Ready, and the last Application does not exist yet.
    for wait in ["wait web --timeout 0".into(), format!("wait web --timeout 0 --revision {first}")]
    {
        assert_says(&run(&e, &wait).failure(), &["waits for approval"]);
    }
    assert_says(&run(&e, "status").success(), &["Rollout of web: Change 1", &approve]);
    for verb in ["status", "explain"] {
        let told = run(&e, &format!("{verb} prod")).success();
        assert_says(&told, &["prod waits for its turn, in step 3 of web", &approve]);
    }
    assert_eq!(run(&e, "explain web -o json").json()["stuckAt"], "rollout");
    assert_eq!(run(&e, "explain dev -o json").json()["stuckAt"], Value::Null);
    for (line, why) in [
        ("rollout retry web", "change 1 is rolling out"),
        ("rollout undo web --yes", "no earlier change has completed"),
        ("rollout approve web --change 9", "the current change is 1"),
        ("rollout approve web --step 4", "no step 4"),
        ("rollout pause dev", "did you mean web?"),
    ] {
        assert_says(&run(&e, line).failure(), &[why]);
    }

    let mut waits = ["wait web".into(), format!("wait prod --revision {}", &first[..7])]
        .map(|line: String| launch(&e, &line).start());
    assert_eq!(run(&e, "rollout approve web -o json").json()["request"], "approve 1 step 3");
    for wait in &mut waits {
        assert!(wait.wait_for_exit().success(), "{}", wait.logs());
    }
    assert_says(&run(&e, "rollout approve web").failure(), &["no step", "has completed"]);

    e.annotate(json!({"approve-steps": null}));
    run(&e, "rollout pause web").success();
    let next = e.commit(PENDING_IMAGE);
    e.wait("the change is queued", |record| record["queued"].is_array());
    assert_says(&run(&e, "rollout status web").success(), &["towline rollout resume web"]);
    run(&e, "rollout resume web").success();
    let mut following = launch(&e, "rollout status web").start();
    for app in THREE {
        following.wait_for_log(&format!("{app} (Progressing)"));
        e.release(app);
    }
    assert!(following.wait_for_exit().success(), "{}", following.logs());
    assert_says(&following.logs(), &[&format!("Change 2 ({}) has completed", &next[..7])]);
    let status = run(&e, "rollout status web --once -o json").json();
    assert_eq!(status["record"]["current"]["phase"], "Completed");
    assert_eq!(status["applications"].as_array().unwrap().len(), 3);

    // A request outlasts the command, and a hub that is down.
    e.hub.kill();
    let error = run(&e, "rollout undo web --to 1 --yes --timeout 0").failure();
    assert_says(&error, &["has not answered `undo 2 to 1`", "To withdraw"]);
    e.hub.restart();
    e.wait_for_phase(2, "RolledBack");

    e.edit(json!({"strategy": null}));
    assert_says(&run(&e, "rollout history web").failure(), &["spec.strategy.type to RollingSync"]);
}

#[test]
fn a_pipeline_fails_with_its_own_commit_and_waits_for_a_fix() {
    let e = Estate::open();
    let good = e.running(&THREE, json!({}));
    let wait_for = |commit: &str| launch(&e, &format!("wait web --revision {commit}"));
    e.repo.git(&["checkout", "-b", "proposal"]);
    let (harmless, bad) = (e.repo.commit(), e.commit(CRASHING_IMAGE));
    e.repo.git(&["branch", "--force", "main"]);
    for commit in [&harmless, &bad] {
        let error = wait_for(commit).run().failure();
        assert_says(&error, &["has halted at step 1", "Failed: dev", "towline rollout undo web"]);
    }
    let halted = run(&e, "wait web -o json");
    assert_eq!(serde_json::from_str::<Value>(&halted.stdout).unwrap()["failed"], true);
    assert_says(&halted.failure(), &["has halted"]);
    assert_says(&run(&e, "rollout status web").failure(), &["did not complete"]);
    assert_says(&run(&e, "rollout status web --once").success(), &["dev (Failed)"]);
    let warning = run(&e, &format!("sync prod --revision {bad} --dry-run")).stderr;
    assert!(!warning.contains("undone"), "a dry run has nothing to undo: {warning}");
    assert_says(&warning, &[&format!("prod --revision {bad}` shows")]);
    let warning = run(&e, "sync staging --revision absent").stderr;
    assert_says(&warning, &["will be undone", "towline rollout undo web"]);

    let retried = run(&e, "rollout retry web -o json").json();
    assert_eq!(retried["record"]["current"]["change"]["number"], 3);
    let caveat = "Hooks run again, and data is not restored";
    assert_says(&run(&e, "rollout undo web").failure(), &[caveat, "nothing was changed"]);
    assert_says(&run(&e, "rollout undo web --yes").success(), &[caveat]);
    wait_for(&good).run().success();
    assert_says(&wait_for(&bad).run().failure(), &["rolled back to change 1"]);

    let fix = e.commit(NEXT_IMAGE);
    let error = wait_for(&fix).args(["--timeout", "0"]).run().failure();
    assert_says(&error, &["still waiting for"]);
    e.repo.commit();
    e.repo.git(&["branch", "--force", "main"]);
    wait_for(&fix).run().success();
    assert_eq!(e.deployment("prod").at(DEPLOYED_IMAGE), NEXT_IMAGE);

    let history = run(&e, "rollout history web -o json").json();
    let phases: Vec<_> =
        history["rollouts"].as_array().unwrap().iter().map(|it| &it["phase"]).collect();
    assert_eq!(phases, ["Completed", "RolledBack", "Halted", "Completed"]);
    assert_says(&run(&e, "rollout history web").success(), &[&bad[..7], "returns to change 1"]);
}

#[test]
fn without_steps_a_pipeline_waits_for_what_its_commit_makes_a_generator_add() {
    let e = Estate::with(|hub| hub.flag("--git-poll-interval", "1h"));
    let generators = e.generators(&["dev", "prod"]);
    let add = |index: usize| {
        let element = &generators[0]["list"]["elements"][index];
        e.repo.write(&format!("sites/{index}.json"), element).commit()
    };
    e.commit(IMAGE);
    let first = add(0);
    let git = json!({"repoURL": e.repo.url(), "revision": "HEAD", "files": [{"path": "sites/*"}]});
    e.create(&[], json!({}), json!({"strategy": null, "generators": [{"git": git}]}));
    assert_says(&run(&e, &format!("wait web --revision {first}")).success(), &["1 Application."]);
    let second = add(1);
    assert_says(&run(&e, &format!("wait web --revision {second}")).success(), &["2 Applications"]);
}
