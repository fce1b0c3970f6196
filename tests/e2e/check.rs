//! `towline check`.

use crate::harness::*;

/// Nothing listens there, so a check that fetched it would fail.
const ORIGIN: &str = "https://127.0.0.1:9/team/fleet.git";

fn checkout() -> Repo {
    let repo = Repo::new();
    repo.git(&["remote", "add", "origin", "ssh://git@127.0.0.1:9/team/fleet"]);
    repo
}

fn argo(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn spec(path: &str) -> Value {
    json!({
        "project": "team",
        "source": {"repoURL": ORIGIN, "path": path, "targetRevision": "main"},
        "destination": {"name": "in-cluster", "namespace": "shop"},
    })
}

fn project(repos: &str) -> Value {
    let anywhere = json!([{"server": "*", "namespace": "*"}]);
    argo("AppProject", "team", &json!({"sourceRepos": [repos], "destinations": anywhere}))
}

fn config_map(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn check(repo: &Repo) -> Launch {
    towline(["check"]).arg(repo.path())
}

/// Each item as `name=cause`, with an empty cause for one that would run.
fn outcomes(check: Launch) -> Vec<String> {
    let output = check.flag("--output", "json").run();
    let report: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    assert_eq!(output.status.success(), report["failing"] == 0, "{report}");
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let outcome =
        |item: &Value| format!("{}={}", text(&item["name"]), text(&item["failure"]["cause"]));
    let mut outcomes: Vec<_> = report["items"].as_array().unwrap().iter().map(outcome).collect();
    outcomes.sort();
    outcomes
}

#[test]
fn a_checkout_needs_no_commit() {
    let repo = checkout();
    repo.write("web.yaml", argo("Application", "web", &spec("web")))
        .write("project.yaml", project("*"))
        .write("web/settings.yaml", config_map("settings", &json!({})));
    assert_eq!(outcomes(check(&repo)), ["web="]);
}

#[test]
fn a_checkout_is_followed_through_its_app_of_apps_as_it_is_on_disk() {
    let repo = checkout();
    let git = json!({"repoURL": ORIGIN, "revision": "HEAD", "directories": [{"path": "apps/*"}]});
    let template = json!({"metadata": {"name": "{{path.basename}}"}, "spec": spec("{{path}}")});
    let set = json!({"generators": [{"git": git}], "template": template});
    repo.write("root.yaml", argo("Application", "root", &spec("sets")))
        .write("sets/apps.yaml", format!("# All apps\n\n{}", argo("ApplicationSet", "apps", &set)))
        .write("sets/project.yaml", project("*"))
        .write("apps/web/web.yaml", config_map("web", &json!({})))
        .commit();
    let output = check(&repo).run();
    assert!(output.stderr.contains(", 1/1] Application web"), "{output:?}");
    assert_eq!(output.success(), "3 of 3 Applications and ApplicationSets would run.\n");

    // Neither is committed, and they share a cause.
    let nameless = "\n\n{apiVersion: v1, kind: ConfigMap}";
    repo.write("apps/web/web.yaml", nameless).write("apps/new/new.yaml", nameless);
    let (files, output) = (repo.git(&["status", "--porcelain"]), check(&repo).run());
    let report = output.stdout.replace(&format!("{}/", repo.path().display()), "");
    let cause = "metadata.name is missing, or is not a string";
    let expected = format!(
        "Failing (2) {cause}\n\
         \x20 sets/apps.yaml:3  Application new  (from ApplicationSet apps)\n\
         \x20     apps/new/new.yaml, line 3: {cause}\n\
         \x20 sets/apps.yaml:3  Application web  (from ApplicationSet apps)\n\
         \x20     apps/web/web.yaml, line 3: {cause}\n\n\
         2 of 4 Applications and ApplicationSets would run.\n"
    );
    assert_eq!(report, expected);
    assert!(output.failure().ends_with("error: 2 would not run\n"));
    assert_eq!(repo.git(&["status", "--porcelain"]), files);
}

#[test]
fn settings_that_an_application_renders_govern_the_others() {
    let repo = checkout();
    let options = "kustomize.buildOptions=--load-restrictor LoadRestrictionsNone";
    let generator = json!([{"name": "argocd-cm", "literals": [options]}]);
    let kustomization = json!({
        "configMapGenerator": generator,
        "generatorOptions": {"disableNameSuffixHash": true},
    });
    repo.write("argocd/kustomization.yaml", kustomization)
        .write("web/kustomization.yaml", json!({"resources": ["../shared.yaml"]}))
        .write("shared.yaml", config_map("shared", &json!({})))
        .write("web.yaml", argo("Application", "web", &spec("web")))
        .commit();
    let check = || crate::git_sync::with_tools(check(&repo));
    assert_ne!(outcomes(check()), ["web="]);

    repo.write("argocd.yaml", argo("Application", "argocd", &spec("argocd")));
    assert_eq!(outcomes(check()), ["argocd=", "web="]);

    repo.write("project.yaml", project("https://127.0.0.1:9/other/*"));
    assert!(outcomes(check()).iter().all(|outcome| outcome.ends_with("see its sourceRepos")));
}

#[test]
fn what_cannot_be_checked_is_named() {
    let repo = checkout();
    repo.write("web/web.yaml", config_map("web", &json!({}))).commit();
    assert!(check(&repo).run().failure().contains("found no Application or ApplicationSet"));
    assert!(
        towline(["check", "/nonexistent"]).run().failure().contains("cannot read /nonexistent")
    );

    let mut pushed = spec("web");
    pushed["destination"] = json!({"server": "https://127.0.0.1:9", "namespace": "shop"});
    let header = "apiVersion: argoproj.io/v1alpha1\nkind: Application\n";
    let labels = json!({"argocd.argoproj.io/secret-type": "repository"});
    let metadata = json!({"name": "git", "labels": labels});
    let data = json!({"password": "ENC[hunter2]"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
    repo.write("pushed.yaml", argo("Application", "pushed", &pushed))
        .write("typo.yaml", format!("{header}metadata: a: b\n"))
        .write("secret.yaml", secret)
        .write("chart/Chart.yaml", "name: chart")
        .write("chart/templates/app.yaml", format!("{header}{{{{ toYaml .Values }}}}"))
        .write("overlay/kustomization.yaml", "patches: [{path: patch.yaml}]")
        .write("overlay/patch.yaml", argo("Application", "part", &json!({"project": "a"})));
    let report = check(&repo).run().stdout;
    let expected = [
        "its AppProject is not in the files",
        "its destination is another cluster",
        "/chart: no Application renders this chart",
        "/secret.yaml:1: this setting was left out",
        "/typo.yaml:3\n",
        "1 of 2 Applications",
    ];
    assert!(expected.iter().all(|words| report.contains(words)), "{report}");
    assert!(!report.contains("hunter2"), "{report}");
}

#[test]
fn failures_are_told_for_the_files_on_disk_and_grouped_by_cause() {
    let repo = checkout();
    let mut apps = ["a", "b", "chart", "empty", "far", "inflated", "typo"].map(|of| (of, spec(of)));
    apps[2].1["source"]["helm"] = json!({"valuesObject": {"size": "huge"}});
    apps[4].1["source"]["repoURL"] = "https://127.0.0.1:9/other.git".into();
    apps[6].1["retry"] = json!({"limit": 5});
    for (name, spec) in apps {
        repo.write(&format!("{name}.yaml"), argo("Application", name, &spec));
    }
    repo.write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
        .write("chart/templates/a.yaml", r#"{{ fail (print "no size " .Values.size) }}"#)
        .write("empty/README.md", "")
        .write("inflated/kustomization.yaml", "helmCharts: [{name: chart}]")
        .commit();
    let output = crate::git_sync::with_tools(check(&repo)).run();
    let expected = [
        "Failing (2) a path does not exist",
        "no size huge",
        "NOTE (1) it renders no object",
        "no argocd-cm was found",
        "spec.retry: no such field",
        "1 of 7 Applications",
    ];
    assert!(expected.iter().all(|words| output.stdout.contains(words)), "{output:?}");
    let printed = format!("{}{}", output.stdout, output.stderr);
    let misleading = ["kubectl", "checkout of", "retrying", "sync with Argo CD"];
    assert!(!misleading.iter().any(|words| printed.contains(words)), "{printed}");
    assert!(towline(["check", "--help"]).run().success().contains("Argo CD's namespace"));
}

#[test]
fn a_live_namespace_is_checked_without_a_write() {
    let (cluster, repo) = (spoke(), Repo::new());
    let namespace = cluster.namespace("check");
    repo.write("web/web.yaml", config_map("web", &json!({}))).commit();
    let mut good = spec("web");
    good["source"]["repoURL"] = repo.url().into();
    let mut orphan = good.clone();
    orphan["project"] = "gone".into();
    let apps = [("good", &good), ("orphan", &orphan)];
    let apps = apps.map(|(name, spec)| argo("Application", name, spec));
    for mut object in apps.into_iter().chain([project("*")]) {
        object["metadata"]["namespace"] = json!(namespace);
        cluster.create(object);
    }
    let (user, audit) = (unique("checker"), cluster.audit());
    let live = towline(["check", "--allow-local-repositories", "-n", &namespace]);
    let live = live.flag("--kubeconfig", cluster.kubeconfig_for(&User::admin(&user)));

    let found = outcomes(live.clone());
    assert_eq!(found[0], "good=");
    assert!(found[1].starts_with("orphan=there is no AppProject \"gone\""), "{found:?}");

    // With a path, the cluster lends only its settings.
    let file = argo("Application", "new", &good).to_string();
    assert_eq!(outcomes(live.arg("-").stdin(&file)), ["new="]);
    assert!(!audit.requests_by(&user).is_empty());
    assert!(audit.writes_by(&user).is_empty());
}
