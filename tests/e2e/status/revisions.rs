//! `wait --revision` and `sync --revision`, for what is not rolled out in steps.

use super::*;

const LOCAL: &str = "--allow-local-repositories";

#[test]
fn wait_passes_for_a_commit_or_a_later_one_that_contains_it() {
    let tenant = Tenant::new();
    let (site, repo, values) = (tenant.site(), Repo::new(), Repo::new());
    let _agent = site.agent().syncing(&tenant.namespace).start();
    let commit = |repo: &Repo, dir: &str, value: &str| {
        let (metadata, data) = (json!({"name": dir}), json!({"value": value}));
        let config =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        repo.write(&format!("{dir}/config.yaml"), config).commit()
    };
    let (first, of_values) = (commit(&repo, "web", "1"), commit(&values, "values", "1"));
    let mut manifest = tenant.syncing_application("web", &site, &repo);
    let source = manifest["spec"].as_object_mut().unwrap().remove("source");
    manifest["spec"]["sources"] = json!([source, {"repoURL": values.url(), "path": "values"}]);
    tenant.hub.create(manifest);
    let wait = |commit: &str| command(&tenant, ["wait", "web", "--revision", commit]);
    let look = |commit: &str| wait(commit).args(["--timeout", "0"]);

    // The commit itself needs no access to Git.
    let second = commit(&repo, "web", "2");
    assert!(wait(&second[..7]).run().success().contains(&second[..7]));
    assert_eq!(site.spoke.object(CONFIG_MAP, &site.name, "web").at("/data/value"), "2");
    let error = look(&first).run().failure();
    assert!(error.contains("cannot tell which later commits") && error.contains(LOCAL), "{error}");

    for commit in [&first[..8], &of_values] {
        assert_eq!(look(commit).args([LOCAL, "-o", "json"]).run().json()["ready"], true);
    }
    let error = wait("0123456789").arg(LOCAL).run().failure();
    assert!(error.contains("push it, or check the hash"), "{error}");
    assert!(wait("main").run().failure().contains("write a commit's hash"));

    repo.git(&["checkout", "-b", "aside"]);
    let proposed = commit(&repo, "web", "3");
    let error = look(&proposed).arg(LOCAL).run().failure();
    assert!(error.contains("still waiting for web"), "{error}");
    let mut waiting = wait(&proposed).arg(LOCAL).start();
    repo.git(&["checkout", "main"]);
    repo.git(&["merge", "--no-ff", "--no-edit", "aside"]);
    assert!(waiting.wait_for_exit().success(), "{}", waiting.logs());
}

#[test]
fn a_server_that_hangs_neither_stalls_a_wait_nor_leaves_files_behind() {
    let tenant = Tenant::new();
    let (site, commit) = (tenant.site(), "a".repeat(40));
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut manifest = tenant.application("web", &site);
    let url = format!("http://{}/web.git", server.local_addr().unwrap());
    manifest["spec"]["source"]["repoURL"] = url.into();
    let work = tenant.work_of(&healthy(&tenant, &site, manifest), &site);
    let temp = tempfile::tempdir().unwrap();
    let clones = || std::fs::read_dir(temp.path()).unwrap().count();
    let wait = || {
        let wait = command(&tenant, ["wait", "web", "--revision", &commit]);
        wait.env("TMPDIR", temp.path().to_str().unwrap())
    };
    let error = wait().args(["--timeout", "1s"]).run().failure();
    assert!(error.contains("Git did not answer in time"), "{error}");

    let mut waiting = wait().start();
    eventually("it asks Git", || clones() == 1);
    assert!(!waiting.terminate().success());
    assert_eq!(clones(), 0);

    let mut waiting = wait().start();
    eventually("it asks Git", || clones() == 1);
    let report = |phase| {
        let synced = [("healthStatus", "Healthy"), ("syncStatus", "Synced")];
        let sync = [("syncRevision", commit.as_str()), ("operationStatePhase", phase)];
        answer(&work, &[synced, sync].concat());
    };
    report("Failed");
    let error = wait().args(["--timeout", "1s"]).run().failure();
    assert!(error.contains("the last sync of web"), "{error}");
    report("Succeeded");
    assert!(waiting.wait_for_exit().success());
    assert!(!waiting.logs().contains("warning"), "{}", waiting.logs());
}

#[test]
fn a_sync_of_another_revision_warns_if_it_will_be_undone() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let cases = [
        (json!({"selfHeal": true}), "v0", true),
        (json!({}), "v0", true),
        (json!({"selfHeal": true}), "v1", false),
        (json!({"selfHeal": true, "enabled": false}), "v0", false),
    ];
    for (automated, revision, warns) in cases {
        let mut manifest = tenant.application(&unique("web"), &site);
        manifest["spec"]["syncPolicy"] = json!({"automated": automated});
        let app = tenant.hub.create(manifest);
        let output = command(&tenant, ["sync", app.name(), "--revision", revision]).run();
        let said = ["will be undone", "rollout undo"].map(|words| output.stderr.contains(words));
        assert_eq!(said, [warns; 2], "{automated} {revision}: {output:?}");
        output.success();
    }
}
