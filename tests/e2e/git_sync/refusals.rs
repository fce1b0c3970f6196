//! Bad input, and what a project forbids.

use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use super::*;

#[test]
fn a_faulty_commit_is_named_and_prunes_nothing_while_others_go_on() {
    let shop = Shop::open();
    let good = shop
        .repo
        .write("web/a.yaml", config("a", "1"))
        .write("other/b.yaml", config("b", "0"))
        .commit();
    let (app, other) = (shop.app("web", json!({})), shop.app("other", json!({})));
    wait_until_synced(&app, &good);
    let uid = shop.config("a").uid();

    let mut misspelt = deployment("web", "v1");
    misspelt["spec"]["replica"] = 1.into();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "type": {"is": "hunter2"}});
    let unknown =
        json!({"apiVersion": "example.com/v1", "kind": "Gadget", "metadata": {"name": "g"}});
    let cases = [
        (
            "# note\n---\nkind: ConfigMap\ndata: a: b\n".into(),
            "ComparisonError",
            "web/a.yaml, line 4",
        ),
        ("apiVersion: v1\nkind: ConfigMap\n".into(), "ComparisonError", "metadata.name is missing"),
        ("data: {v: '1'}".into(), "SyncError", "web/a.yaml, line 1 is not a Kubernetes object"),
        ("#".repeat(11 << 20), "ComparisonError", "limit of 10 MiB"),
        (format!("\n{misspelt}"), "SyncError", "web/a.yaml, line 2: cannot apply"),
        (unknown.to_string(), "SyncError", "does not serve Gadget in example.com/v1"),
        (secret.to_string(), "SyncError", "may quote the Secret"),
    ];
    for (file, kind, text) in cases {
        let commit =
            shop.repo.write("web/a.yaml", file).write("other/b.yaml", config("b", text)).commit();
        wait_for_notice(&app, kind, text);
        wait_until_synced(&other, &commit);
        assert_eq!(shop.config("a").uid(), uid, "{text}");
    }
    assert!(!format!("{}{}", app.read(), shop.agent.logs()).contains("hunter2"));

    shop.repo.remove("web/a.yaml").commit();
    wait_for_notice(&app, "ComparisonError", "web does not exist");
    let moved = shop.repo.path().join("moved");
    fs::rename(shop.repo.path().join(".git"), &moved).unwrap();
    wait_for_notice(&app, "ComparisonError", "git failed");
    wait_for_notice(&other, "ComparisonError", "git failed");
    assert_eq!(
        (other.at(SYNC), other.at("/status/health/status")),
        ("Unknown".into(), "Healthy".into())
    );

    fs::rename(moved, shop.repo.path().join(".git")).unwrap();
    shop.repo.git(&["reset", "--hard", &good]);
    assert_eq!(wait_until_synced(&app, &good)["status"]["conditions"], Value::Null);
    assert_eq!(shop.config("a").uid(), uid);
}

#[test]
fn what_cannot_be_honoured_is_named_and_not_synced() {
    let shop = Shop::open();
    shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let (invalid, failed) = ("InvalidSpecError", "ComparisonError");
    let cases = [
        (json!({"source": {"plugin": {"name": "p"}}}), failed, "there is no usable plugin"),
        (
            json!({"destination": {"server": "https://elsewhere.invalid"}}),
            invalid,
            "its own cluster",
        ),
        (json!({"project": "absent"}), invalid, "no AppProject \"absent\""),
        (
            json!({"ignoreDifferences": [{"kind": "*", "jsonPointers": ["a"]}]}),
            invalid,
            "ignoreDifferences[0]",
        ),
        (json!({"destination": {"namespace": null}}), failed, "has no namespace"),
        (json!({"source": {"path": "../web"}}), failed, "leads out of the repository"),
        (json!({"source": {"targetRevision": "--help"}}), failed, "has no branch or tag"),
        (json!({"source": {"repoURL": "--help"}}), failed, "must start with"),
        (
            json!({"source": {"repoURL": "https://me:hunter2@git.invalid/a"}}),
            invalid,
            "holds a password",
        ),
    ];
    for (index, (mut changes, kind, text)) in cases.into_iter().enumerate() {
        if changes["source"]["path"].is_null() {
            changes["source"]["path"] = "web".into();
        }
        let app = shop.app(&format!("app-{index}"), changes);
        wait_for_notice(&app, kind, text);
        assert_eq!(app.at(SYNC), "Unknown", "{text}");
        assert!(!app.at("/status").to_string().contains("hunter2"));
    }

    symlink("../../outside.yaml", shop.repo.path().join("web/link.yaml")).unwrap();
    shop.repo.commit();
    wait_for_notice(&shop.app("web", json!({})), failed, "symbolic link web/link.yaml");
    assert_eq!(shop.config("a").get(), None);
}

#[test]
fn a_local_repository_needs_the_flag() {
    let shop = Shop::with(|agent| agent.without("--allow-local-repositories"));
    wait_for_notice(&shop.app("web", json!({})), "ComparisonError", "--allow-local-repositories");
}

#[test]
fn a_project_is_enforced_before_anything_is_applied() {
    let mut shop = Shop::open();
    let (project, elsewhere) = (shop.object(APP_PROJECT, "default"), unique("elsewhere"));
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": elsewhere}});
    let mut abroad = deployment("web", "v1");
    abroad["metadata"]["namespace"] = elsewhere.as_str().into();
    let commit = shop
        .repo
        .write("web/a.yaml", format!("{}\n{namespace}\n{abroad}", config("a", "1")))
        .commit();
    let open = project.at("/spec");
    let restrict = |field: &str, value: Value| {
        let mut spec = open.clone();
        spec[field] = value;
        project.json_patch(json!([{"op": "replace", "path": "/spec", "value": spec}]));
    };
    restrict("sourceRepos", json!(["https://example.com/*"]));
    shop.catch_up();
    let app = shop.app("web", json!({}));
    wait_for_notice(&app, "InvalidSpecError", "see its sourceRepos");

    let cases = [
        (
            "destinations",
            json!([{"server": "*", "namespace": shop.namespace()}]),
            "ComparisonError",
        ),
        ("clusterResourceWhitelist", json!([]), "ComparisonError"),
        ("namespaceResourceBlacklist", json!([{"group": "apps", "kind": "*"}]), "ComparisonError"),
        ("signatureKeys", json!([{"keyID": "4AEE18F83AFDEB23"}]), "InvalidSpecError"),
    ];
    for (field, value, kind) in cases {
        restrict(field, value);
        wait_for_notice(&app, kind, field);
        request(&app, json!({}));
        assert!(["Failed", "Error"].map(Value::from).contains(&app.at(PHASE)), "{field}");
        assert_eq!(shop.config("a").get(), None, "{field}");
    }
    restrict("description", "open".into());
    wait_until_synced(&app, &commit);
}

#[test]
fn sources_that_are_only_refs_prune_nothing() {
    let shop = Shop::open();
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);
    let sources = json!([{"repoURL": shop.repo.url(), "ref": "values"}]);
    app.patch(json!({"spec": {"source": null, "sources": sources}}));
    wait_for_notice(&app, "SyncError", "allowEmpty");
    assert!(shop.config("a").get().is_some());
}

#[test]
fn a_namespace_stays_for_an_object_that_may_not_be_touched() {
    let (shop, home) = (Shop::open(), unique("home"));
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}});
    let mut inside = deployment("web", "v1");
    inside["metadata"]["namespace"] = home.as_str().into();
    shop.repo.write("web/home.yaml", format!("{namespace}\n{inside}"));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);

    let forbidden = json!({"namespaceResourceBlacklist": [{"group": "apps", "kind": "*"}]});
    shop.object(APP_PROJECT, "default").patch(json!({"spec": forbidden}));
    wait_for_notice(&app, "ComparisonError", "namespaceResourceBlacklist");
    shop.repo.remove("web/home.yaml").write("web/a.yaml", config("a", "2")).commit();
    shop.config("a").wait_for("/data/value", "2");
    refresh(&app, "normal");
    request(&app, json!({"prune": true}));
    assert_eq!(shop.site.spoke.object(NAMESPACE, "", &home).at("/status/phase"), "Active");
}

#[test]
fn stuck_charts_do_not_hold_up_a_directory() {
    let dir = tempfile::TempDir::new().unwrap();
    let (helm, shown) = (dir.path().join("helm"), dir.path().display());
    let script = format!("#!/bin/sh\n: >'{shown}'/$$\nwhile [ -d '{shown}' ]; do sleep 1; done\n");
    fs::write(&helm, script).unwrap();
    fs::set_permissions(&helm, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{shown}:{}", env::var("PATH").unwrap());
    let shop = Shop::with(|agent| agent.env("PATH", path));
    shop.repo.write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    for index in 0..4 {
        shop.app(&format!("chart-{index}"), json!({"source": {"path": "chart"}}));
    }
    let runs = || fs::read_dir(&dir).unwrap().count() - 1;
    eventually("four charts are being rendered", || runs() == 4);
    wait_until_synced(&shop.app("web", json!({})), &commit);
    // On a busy machine it may also have said that it waits for the API server.
    let conditions = shop.object(APPLICATION, "chart-0").at("/status/conditions");
    let mut shown = conditions.as_array().into_iter().flatten();
    assert!(shown.all(|it| it["type"] == "WaitingWarning"), "{conditions}");
}
