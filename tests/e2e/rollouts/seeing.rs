//! A rollout as pushes start it, and as the history, the API and notifications tell of it.

use super::*;

#[test]
fn a_push_starts_a_rollout_and_its_course_is_told() {
    let (hook, port) = (Hook::start(), Port::reserve().unwrap());
    let e = Estate::with(|hub| {
        let hub =
            hub.flag("--listen", port.address().to_string()).flag("--git-poll-interval", "1h");
        hook.notified_by(hub).env("TOWLINE_PUSH_SECRET", "tow line")
    });
    let push = || {
        let body = json!({"ref": "refs/heads/main", "project": {"git_http_url": e.repo.url()}});
        let headers = [("x-gitlab-event", "Push Hook"), ("x-gitlab-token", "tow line")];
        assert_eq!(http_post(port.address(), "/api/webhook", &headers, &body.to_string()), 202);
    };
    let served = |path: &str| {
        serde_json::from_str::<Value>(&http_get(port.address(), path).unwrap().1).unwrap()
    };
    let wait_until_sent = |event: &str| {
        eventually(&format!("{event} is sent"), || hook.events().iter().any(|it| it == event));
    };
    let good = e.commit(IMAGE);
    e.create(&THREE, json!({"approve-steps": "3", "on-failure": "rollback"}), json!({}));
    wait_until_sent("ApprovalNeeded web");
    let member = |name, state| json!([{"name": name, "cluster": e.near.name, "state": state, "revision": good}]);
    let unborn = json!([{"name": "prod", "cluster": null, "state": "Waiting", "revision": null}]);
    let steps = json!([
        {"number": 1, "state": "Passed", "applications": member("dev", "Ready")},
        {"number": 2, "state": "Passed", "applications": member("staging", "Ready")},
        {"number": 3, "state": "NeedsApproval", "applications": unborn},
    ]);
    eventually("the API has the steps", || match served("/api/v1/rollouts") {
        answer if answer["rollouts"][0]["steps"] == steps => Ok(()),
        answer => Err(answer),
    });
    e.request("approve 1 step 3");
    wait_until_sent("RolloutCompleted web");

    let bad = e.commit(CRASHING_IMAGE);
    push();
    wait_until_sent("RolledBack web");
    let told = hook.messages().iter().map(Value::to_string).collect::<String>();
    assert!(told.contains(&bad) && told.contains("Failed: dev on"), "{told}");
    assert!(told.contains("towline rollout retry web"), "{told}");

    let course = [
        "Rollout began",
        "Step opened",
        "Step opened",
        "Needs approval",
        "Step opened",
        "Completed",
        "Rollout began",
        "Step opened",
        "Rolling back",
        "Rolled back",
    ];
    let history = e.command(["history", "web", "--rollouts"]);
    let history = history.flag("--server", format!("http://{}", port.address()));
    eventually("the history has the course", || {
        let text = history.clone().run().success();
        let titles = text.lines().skip(1).filter_map(|line| line.split("   ").next());
        if titles.eq(course) { Ok(()) } else { Err(text) }
    });
    let metrics = http_get(port.address(), "/metrics").unwrap().1;
    for line in
        [r#"rollouts{state="RolledBack"} 1"#, r#"rollouts_ended_total{phase="Completed"} 1"#]
    {
        assert!(metrics.contains(line), "{metrics}");
    }
}
