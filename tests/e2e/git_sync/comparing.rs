//! What counts as drift, and whose an object is.

use std::{collections::HashSet, path::Path, process::Command};

use super::{
    settings::{EXCLUSIONS, argocd_cm},
    *,
};

const IMAGE_FIELD: &str = "/spec/template/spec/containers/0/image";

#[test]
fn what_the_server_or_others_add_is_not_drift_but_a_removed_field_is() {
    let shop = Shop::open();
    let mut labelled = deployment("web", "v1");
    labelled["metadata"]["labels"] = json!({"tier": "front"});
    let commit = shop.repo.write("web/d.yaml", labelled).commit();
    let (app, web) = (shop.app("web", json!({"syncPolicy": null})), shop.object(DEPLOYMENT, "web"));
    request(&app, json!({}));
    wait_until_synced(&app, &commit);
    assert_eq!(web.at("/spec/template/spec/containers/0/resources/limits/cpu"), "500m");

    web.patch(json!({"metadata": {"labels": {"added": "later"}}, "spec": {"paused": true}}));
    let paused = app.wait_for("/status/health/status", "Suspended");
    assert_eq!(paused["status"]["sync"]["status"], "Synced");

    shop.repo.write("web/d.yaml", deployment("web", "v1")).commit();
    app.wait_for(SYNC, "OutOfSync");
    request(&app, json!({}));
    assert_eq!(web.at("/metadata/labels"), json!({"added": "later"}));
}

#[test]
fn ignored_fields_are_not_drift_and_survive_a_sync_on_request() {
    let shop = Shop::open();
    let cases = [
        ("pointer", json!({"jsonPointers": ["/spec/replicas"]}), true),
        ("jq", json!({"jqPathExpressions": [".spec | .replicas"]}), true),
        ("manager", json!({"managedFieldsManagers": ["scaler"]}), true),
        ("unrespected", json!({"jsonPointers": ["/spec/replicas"]}), false),
    ];
    for (name, mut rule, respects) in cases {
        (rule["group"], rule["kind"]) = ("apps".into(), "Deployment".into());
        let file = format!("{name}/d.yaml");
        let commit = shop.repo.write(&file, deployment(name, "v1")).commit();
        let policy = json!({"syncOptions": [format!("RespectIgnoreDifferences={respects}")]});
        let app = shop.app(name, json!({"ignoreDifferences": [rule], "syncPolicy": policy}));
        wait_until_synced(&app, &commit);

        let scale = r#"--patch={"spec": {"replicas": 5, "paused": true}}"#;
        kubectl(&shop, &["patch", "deployment", name, "--field-manager=scaler", scale]);
        let scaled = app.wait_for("/status/health/status", "Suspended");
        let web = shop.object(DEPLOYMENT, name);
        assert_eq!(
            (&scaled["status"]["sync"]["status"], web.at("/spec/replicas")),
            (&json!("Synced"), 5.into())
        );

        wait_until_synced(&app, &shop.repo.write(&file, deployment(name, "v2")).commit());
        let replicas = if respects { 5 } else { 1 };
        assert_eq!(
            (web.at(IMAGE_FIELD), web.at("/spec/replicas")),
            ("v2".into(), replicas.into()),
            "{name}"
        );
    }
}

#[test]
fn objects_are_adopted_with_the_fields_of_a_client_side_apply() {
    let shop = Shop::open();
    let cases = [
        ("kubectl", "kubectl-client-side-apply", "ServerSideApply=true", false),
        ("argo", "argocd-controller", "ServerSideApply=false", false),
        ("unmigrated", "kubectl-client-side-apply", "ClientSideApplyMigration=false", true),
        ("replaced", "someone", "Replace=true", false),
    ];
    for (name, manager, option, keeps_stale) in cases {
        let mut before = config(name, "1");
        before["data"]["stale"] = "x".into();
        if name == "argo" {
            before = annotated(
                before,
                json!({TRACKING_ID: format!("argo:/ConfigMap:{}/argo", shop.namespace())}),
            );
        }
        let file = shop.repo.write("before.json", before).path().join("before.json");
        kubectl(
            &shop,
            &["apply", "--field-manager", manager, "--filename", file.to_str().unwrap()],
        );
        let (object, uid) = (shop.config(name), shop.config(name).uid());

        let commit = shop.repo.write(&format!("{name}/a.yaml"), config(name, "1")).commit();
        wait_until_synced(
            &shop.app(name, json!({"syncPolicy": {"syncOptions": [option]}})),
            &commit,
        );
        assert_eq!(
            (object.uid(), object.at("/data/stale").is_string()),
            (uid, keeps_stale),
            "{name}"
        );
        assert!(object.read()["metadata"]["annotations"][TRACKING_ID].is_string());
    }
}

#[test]
fn what_argo_cd_deployed_is_left_as_it_is_and_pruned_by_its_record() {
    let shop = Shop::open();
    let tracked = |name: &str| {
        let id = format!("web:/ConfigMap:{}/{name}", shop.namespace());
        shop.put(annotated(config(name, "1"), json!({TRACKING_ID: id})))
    };
    let (current, former) = (tracked("current"), tracked("former"));
    let (untracked, version) =
        (shop.put(config("untracked", "1")), current.at("/metadata/resourceVersion"));
    let commit = shop.repo.write("web/a.yaml", config("current", "1")).commit();
    let listed = |name| json!({"version": "v1", "kind": "ConfigMap", "namespace": shop.namespace(), "name": name});
    let mut app = shop.manifest("web", json!({}));
    app["status"] = json!({"resources": (["current", "former", "untracked"].map(listed))});

    wait_until_synced(&shop.put(app), &commit);
    assert_eq!(current.at("/metadata/resourceVersion"), version);
    assert!(former.get().is_none() && untracked.get().is_some());
}

#[test]
fn another_applications_object_is_refused_by_name() {
    let shop = Shop::open();
    shop.repo
        .write("first/a.yaml", config("shared", "first"))
        .write("first/b.yaml", config("b", "1"));
    let commit = shop
        .repo
        .write("second/a.yaml", config("shared", "second"))
        .write("second/c.yaml", config("c", "1"))
        .commit();
    wait_until_synced(&shop.app("first", json!({})), &commit);

    let second = shop.app("second", json!({}));
    wait_for_notice(
        &second,
        "SyncError",
        &format!("belongs to the Application {}/first", shop.namespace()),
    );
    request(&second, json!({}));
    wait_for_sync(&second, "Failed", "belongs to");
    assert_eq!(
        (shop.config("shared").at("/data/value"), shop.config("c").get()),
        ("first".into(), None)
    );

    wait_until_synced(&second, &shop.repo.remove("first/a.yaml").commit());
    assert_eq!(shop.config("shared").at("/data/value"), "second");
}

#[test]
fn an_excluded_kind_is_neither_applied_nor_pruned() {
    let shop = Shop::open();
    let commit = shop
        .repo
        .write("web/a.yaml", config("a", "1"))
        .write("web/d.yaml", deployment("web", "v1"))
        .commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);

    shop.put(argocd_cm(json!({EXCLUSIONS: "- apiGroups: ['']\n  kinds: [ConfigMap]\n"})));
    wait_for_notice(&app, "ExcludedResourceWarning", "ConfigMap");
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("b", "1")).commit());
    assert!(shop.config("a").get().is_some() && shop.config("b").get().is_none());
}

pub(super) fn kubectl(shop: &Shop, args: &[&str]) {
    let cache = tempfile::tempdir().unwrap();
    stdout(kubectl_on(shop, cache.path()).args(["--namespace", shop.namespace()]).args(args));
}

pub(super) fn kubectl_on(shop: &Shop, cache: &Path) -> Command {
    let mut kubectl = Command::new(programs().kubectl().expect("kubectl should be installed"));
    kubectl.env("KUBECONFIG", shop.site.spoke.kubeconfig()).env("NO_PROXY", "127.0.0.1");
    kubectl.env("KUBECACHEDIR", cache);
    kubectl
}

#[test]
fn a_first_sync_of_many_objects_reads_only_those_that_exist() {
    let shop = Shop::open();
    let (audit, there) = (shop.site.spoke.audit(), shop.put(config("many-7", "by hand")));
    for number in 0..40 {
        shop.repo.write(&format!("web/{number}.yaml"), config(&format!("many-{number}"), "1"));
    }
    let (commit, uid) = (shop.repo.commit(), there.uid());

    let synced = wait_until_synced(&shop.app("web", json!({})), &commit);

    assert_eq!(synced["status"]["resources"].as_array().map(Vec::len), Some(40));
    assert_eq!((there.uid(), there.at("/data")), (uid, config("", "1")["data"].take()));
    let requests = audit.requests_by(shop.agent.user());
    let reads = requests.iter().filter(|it| it.verb == "get" && it.name.starts_with("many-"));
    assert_eq!(reads.map(|it| &*it.name).collect::<HashSet<_>>(), ["many-7"].into());
}
