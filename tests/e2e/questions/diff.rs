//! `towline diff`.

use super::*;

#[test]
fn a_branch_is_diffed_on_every_cluster_and_identical_diffs_are_shown_once() {
    let fleet = Fleet::of(Tenant::new());
    let repo = &fleet.repo;
    repo.write("web/web.yaml", deployment("web", IMAGE)).write("web/old.yaml", config("old", "1"));
    let commit = repo.write("web/key.yaml", secret("key", "hunter2")).commit();
    let mut members = [(); 3].map(|()| fleet.join(|agent| agent));
    for member in &members {
        member.wait_until_synced(&commit);
    }
    let same = saying(fleet.towline(["diff", "web"]), &["3 clusters: no changes"]);
    assert_eq!(same.status.code(), Some(0));

    repo.git(&["switch", "--create", "next"]);
    repo.write("web/web.yaml", deployment("web", "registry.invalid/web:2")).remove("web/old.yaml");
    repo.write("web/key.yaml", secret("key", "swordfish"))
        .write("web/new.yaml", config("new", "2"));
    let next = repo.commit();
    let [east, west, north] = members.each_ref().map(|member| member.site.name.clone());
    let spared = json!({"argocd.argoproj.io/sync-options": "Prune=false"});
    let old = members[2].site.spoke.object(CONFIG_MAP, &north, "old");
    old.patch(json!({"metadata": {"annotations": spared}}));
    for member in &members {
        member.app.wait_for("/status/health/status", "Healthy");
    }
    let audit = members[0].site.spoke.audit();

    let of_next = || fleet.towline(["diff", "web", "--revision", "next"]);
    let expected = format!(
        "\
2 clusters: 1 to create, 2 to update, 1 to prune, at {}
  {east}, {west}

~ update Secret key
  data:
-   password: \"*** (before)\"
+   password: \"*** (after)\"

+ create ConfigMap new
+ data:
+   value: \"2\"

~ update Deployment web
  spec:
    template:
      spec:
        containers:
-       - image: registry.invalid/web:1
+       - image: registry.invalid/web:2
          name: main

- prune ConfigMap old

1 cluster: 1 to create, 2 to update, at",
        &next[..7]
    );
    let differs =
        saying(of_next(), &["2 clusters: 1 to create", "= keep ConfigMap old: it has Prune=false"]);
    assert!(differs.stdout.starts_with(&expected), "{differs:?}");
    assert_eq!(differs.status.code(), Some(1));
    let writes = audit.writes_by(&members[0].site.agent_user());
    let changes_workload = |it: &Request| !it.is_dry_run && it.resource != "applications";
    assert!(!writes.is_empty() && !writes.iter().any(changes_workload), "{writes:?}");
    members[0].wait_until_synced(&commit);
    saying(
        of_next().arg("--markdown"),
        &["#### 2 clusters", "```diff\n- prune ConfigMap old\n```"],
    );
    let unknown =
        saying(of_next().flag("--cluster", "moon"), &["is not delivered to moon, but to site-"]);
    assert_eq!(unknown.status.code(), Some(2));

    let mut hook = job_manifest("", "migrate", IMAGE);
    hook["metadata"]["annotations"] = json!({"argocd.argoproj.io/hook": "PreSync"});
    repo.write("web/hook.yaml", hook).commit();
    saying(of_next(), &["+ create Job migrate: a hook", "+   backoffLimit: 0"]);

    let mut invalid = deployment("web", IMAGE);
    invalid["spec"]["replicas"] = json!(-1);
    repo.write("web/web.yaml", invalid).commit();
    members[2].agent.kill();
    let words = [
        "2 clusters: 1 would fail",
        "! fail Deployment web",
        "spec.replicas",
        "1 cluster: no answer",
    ];
    let failing = saying(of_next(), &words);
    assert!(failing.stdout.ends_with(&format!("last seen\n  {north}\n")), "{failing:?}");
    assert_eq!(failing.status.code(), Some(2));
    let typo = fleet.towline(["diff", "web", "--cluster", &east, "--revision", "nxet"]);
    assert_eq!(saying(typo, &["no diff", "nxet"]).status.code(), Some(2));
    wait_until_cleared(fleet.tenant.hub, &[&east, &west, &north, &fleet.tenant.namespace]);
}
