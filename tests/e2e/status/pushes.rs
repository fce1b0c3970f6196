//! Push webhooks.

use std::fs;

use ring::hmac;

use super::*;

const SECRET: &str = "tow line";

fn sign(secret: &str, body: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body.as_bytes()))
}

fn post(web: &Web, headers: &[(&str, &str)], body: &str) -> u16 {
    http_post(web.address(), "/api/webhook", headers, body)
}

fn from_github(web: &Web, event: &str, secret: &str, body: &str) -> u16 {
    let signature = format!("sha256={}", sign(secret, body));
    post(web, &[("x-github-event", event), ("x-hub-signature-256", &signature)], body)
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

#[test]
fn a_signed_push_to_a_standby_is_deployed_without_a_poll() {
    let own = OwnHub::take();
    let replica = || {
        let launch = own.hub().without("--disable-leader-election");
        launch.flag("--allow-local-repositories", "true").flag("--git-poll-interval", "1h")
    };
    let (without_secret, web) = (Web::reserve(), Web::reserve());
    let leader = without_secret.start(replica().env("TOWLINE_PUSH_SECRET", ""));
    leader.wait_for_log("became the leader");
    let secrets = tempfile::NamedTempFile::new().unwrap();
    fs::write(&secrets, format!("\u{feff}{SECRET}\r\nanother\r\n")).unwrap();
    let standby = web.start(replica().flag("--push-secret-file", secrets.path()));

    let (tenant, repo) = (own.tenant(), Repo::new());
    let site = tenant.site();
    let _agent = site.agent().syncing(&tenant.namespace).flag("--git-poll-interval", "1h").start();
    let first = repo.write("web/a.json", config_map("a")).write("teams/a/x", "").commit();
    let app = tenant.hub.create(tenant.syncing_application("web", &site, &repo));
    let mut pinned = tenant.application("pinned", &site);
    pinned["spec"]["source"] =
        json!({"repoURL": repo.url(), "path": "teams", "targetRevision": first});
    tenant.hub.create(pinned);
    let git =
        json!({"repoURL": repo.url(), "revision": "HEAD", "directories": [{"path": "teams/*"}]});
    let spec = &tenant.application("any", &site)["spec"];
    tenant.hub.create(json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"namespace": tenant.namespace, "name": "teams"},
        "spec": {
            "generators": [{"git": git}],
            "template": {"metadata": {"name": "team-{{path.basename}}"}, "spec": spec},
        },
    }));
    let team =
        |name: &str| tenant.hub.object(APPLICATION, &tenant.namespace, &format!("team-{name}"));
    team("a").wait_until_present();
    app.wait_for("/status/sync/revision", first.as_str());

    let repository = json!({"clone_url": format!("{}.git", repo.url()), "default_branch": "main"});
    let body = json!({"ref": "refs/heads/main", "repository": repository}).to_string();
    assert_eq!(from_github(&without_secret, "push", "", &body), 404);
    assert_eq!(from_github(&web, "push", "wrong", &body), 401);
    assert_eq!(post(&web, &[("x-github-event", "push")], &body), 401);
    assert_eq!(from_github(&web, "ping", SECRET, "{}"), 200);
    assert_eq!(from_github(&web, "push", SECRET, "{}"), 400);
    assert_eq!(from_github(&web, "push", SECRET, &" ".repeat((4 << 20) + 1)), 413);
    web.wait_for_metric(r#"towline_push_requests_total{code="401"} 2"#);

    let project = json!({"git_http_url": repo.url(), "default_branch": "main"});
    let gitlabs = json!({"ref": "refs/heads/main", "project": project}).to_string();
    let (tag, githubs) = (sign("another", &body), format!("sha256={}", sign(SECRET, &body)));
    let forges = [
        ("github", [("x-github-event", "push"), ("x-hub-signature-256", &githubs)], &body),
        ("gitea", [("x-gitea-event", "push"), ("x-gitea-signature", &tag)], &body),
        ("gitlab", [("x-gitlab-event", "Push Hook"), ("x-gitlab-token", SECRET)], &gitlabs),
    ];
    for (forge, headers, body) in forges {
        let commit = repo.write(&format!("teams/{forge}/x"), "").commit();
        assert_eq!(post(&web, &headers, body), 202, "{forge}");
        team(forge).wait_until_present();
        app.wait_for("/status/sync/revision", commit.as_str());
    }
    assert_eq!(standby.logs().matches("readers=2").count(), 3, "{}", standby.logs());

    fs::write(&secrets, "replaced").unwrap();
    assert_eq!(from_github(&web, "ping", SECRET, "{}"), 401);
    assert_eq!(from_github(&web, "ping", "replaced", "{}"), 200);
    assert!(!standby.logs().contains(SECRET));
}

#[test]
fn a_hub_does_not_start_with_a_secret_that_it_cannot_use() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    let error = towline(["hub"]).flag("--push-secret-file", empty.path()).run().failure();
    assert!(error.contains("--push-secret-file") && error.contains("is empty"), "{error}");
    let launch = towline(["hub"]).env("TOWLINE_NOTIFY_URL", "hooks.invalid/hunter2");
    let (error, help) = (launch.clone().run().failure(), launch.arg("--help").run().success());
    assert!(error.contains("https://") && !(error + &help).contains("hunter2"));
}
