//! What `argocd-cm` changes, and for whom.

use towline_sandbox::Kind;

use super::{comparing::kubectl, *};

pub(super) const EXCLUSIONS: &str = "resource.exclusions";
pub(super) const METHOD: &str = "application.resourceTrackingMethod";
pub(super) const INVALID: &str = "InvalidSettingWarning";
pub(super) const CLUSTER_ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole");
const INSTANCE: &str = "app.kubernetes.io/instance";
const INSTALLATION: &str = "argocd.argoproj.io/installation-id";

pub(super) fn argocd_cm(data: Value) -> Value {
    let mut settings = config("argocd-cm", "");
    settings["data"] = data;
    settings
}

#[test]
fn an_unreadable_setting_keeps_its_last_good_value_or_else_stops_pruning() {
    let mut shop = Shop::open();
    shop.put(argocd_cm(json!({EXCLUSIONS: "- kinds: [Secret]", "a.key.of.next.year": "{"})));
    shop.catch_up();
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}});
    for name in ["a", "b", "c"] {
        shop.repo.write(&format!("web/{name}.yaml"), config(name, "1"));
    }
    let commit =
        shop.repo.write("web/s.yaml", secret).write("old/d.yaml", config("d", "1")).commit();
    let app = shop.app("web", json!({"syncPolicy": {"automated": {"selfHeal": false}}}));
    let mut old = shop.manifest("old", json!({}));
    old["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
    let old = shop.put(old);
    wait_until_synced(&app, &commit);
    wait_until_synced(&old, &commit);

    shop.put(argocd_cm(json!({EXCLUSIONS: "- kinds: [Secret"})));
    assert!(wait_for_notice(&app, INVALID, "last good value").contains(EXCLUSIONS));
    wait_until_synced(&app, &shop.repo.remove("web/b.yaml").commit());
    assert_eq!((shop.config("b").get(), shop.object(SECRET, "s").get()), (None, None));

    shop.agent.restart();
    wait_for_notice(&app, INVALID, "nothing is pruned or deleted");
    old.delete();
    wait_for_notice(&old, "DeletionError", EXCLUSIONS);
    app.wait_for("/status/sync/revision", shop.repo.remove("web/c.yaml").commit());
    request(&app, json!({"prune": true}));
    app.wait_for(PHASE, "Succeeded");
    shop.repo.write("web/a.yaml", config("a", "2")).commit();
    shop.config("a").wait_for("/data/value", "2");
    refresh(&app, "normal");
    assert!(shop.config("c").get().is_some() && shop.config("d").get().is_some());

    shop.put(argocd_cm(json!({EXCLUSIONS: "- kinds: [Secret]"})));
    shop.config("c").wait_until_gone();
    old.wait_until_gone();
    assert_eq!(shop.config("d").get(), None);
    app.wait("the setting is valid again", |app| condition(app, INVALID).is_none());
}

#[test]
fn customizations_reach_only_the_applications_that_have_their_kinds() {
    let (shop, role) = (Shop::open(), unique("aggregate"));
    shop.put(argocd_cm(json!({
        "resource.compareoptions": "ignoreAggregatedRoles: true\nignoreResourceStatusField: crd",
        "resource.customizations": "'*/Deployment': {ignoreDifferences: 'jsonPointers: [/spec/replicas]'}",
        "resource.customizations.ignoreDifferences.all": "managedFieldsManagers: [tuner]",
        "resource.customizations.ignoreDifferences.batch_Job": "jqPathExpressions: ['.a[']",
    })));
    let viewers = json!({"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}});
    let aggregate = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": role},
        "aggregationRule": {"clusterRoleSelectors": [viewers]}, "rules": [],
    });
    shop.repo.write("web/d.yaml", deployment("web", "v1")).write("other/r.yaml", aggregate);
    let commit = shop.repo.write("other/a.yaml", config("a", "1")).commit();
    let (app, other) = (shop.app("web", json!({})), shop.app("other", json!({})));
    wait_until_synced(&app, &commit);
    wait_until_synced(&other, &commit);
    let role = shop.site.spoke.object(CLUSTER_ROLE, "", &role);
    role.wait("its rules are filled in", |role| role["rules"][0].is_object());

    let web = shop.object(DEPLOYMENT, "web");
    web.patch(json!({"spec": {"replicas": 0}}));
    let tune = r#"--patch={"data": {"value": "tuned"}}"#;
    kubectl(&shop, &["patch", "configmap", "a", "--field-manager=tuner", tune]);
    for app in [&app, &other] {
        let status = &refresh(app, "normal")["status"];
        assert_eq!(status["sync"]["status"], "Synced");
        // A heal would name the objects that it is for.
        assert_eq!(status["operationState"]["operation"]["sync"]["resources"], Value::Null);
    }
    assert_eq!(other.at("/status/conditions"), Value::Null);
    assert_eq!(
        (web.at("/spec/replicas"), shop.config("a").at("/data/value")),
        (0.into(), "tuned".into())
    );

    shop.put(argocd_cm(json!({})));
    web.wait_for("/spec/replicas", 1);
    shop.config("a").wait_for("/data/value", "1");
}

#[test]
fn a_change_of_tracking_marks_objects_anew_and_recreates_none() {
    let (shop, stem) = (Shop::open(), "a".repeat(62));
    let mut charted = deployment("web", "v1");
    charted["metadata"]["labels"] = json!({INSTANCE: "release"});
    let commit = shop.repo.write("web/d.yaml", charted).commit();
    let app = shop.app(&format!("{stem}-long"), json!({"source": {"path": "web"}}));
    wait_until_synced(&app, &commit);
    let web = shop.object(DEPLOYMENT, "web");
    let (uid, spec) = (web.uid(), web.at("/spec"));

    let own_key = "example.com/app";
    let cases = [
        (json!({METHOD: "label"}), json!({INSTANCE: stem})),
        (
            json!({METHOD: "annotation+label", "application.instanceLabelKey": own_key, "installationID": "east"}),
            json!({INSTANCE: "release", own_key: stem}),
        ),
        (json!({"installationID": "west"}), json!({INSTANCE: "release"})),
        (json!({}), json!({INSTANCE: "release"})),
    ];
    for (data, labels) in cases {
        shop.put(argocd_cm(data.clone()));
        web.wait(&format!("it is marked as {data} asks"), |web| {
            web["metadata"]["labels"] == labels
                && web["metadata"]["annotations"][INSTALLATION] == data["installationID"]
        });
        wait_until_synced(&app, &commit);
        assert_eq!((&web.uid(), &web.at("/spec")), (&uid, &spec), "{data}");
    }
}

#[test]
fn a_copied_label_or_another_installations_mark_gets_nothing_pruned() {
    let mut shop = Shop::open();
    shop.put(argocd_cm(json!({METHOD: "label", "installationID": "east"})));
    shop.catch_up();
    let of_west = format!("web:/ConfigMap:{}/foreign", shop.namespace());
    let objects = [
        ("current", "argocd-controller", json!({})),
        ("former", "argocd-controller", json!({})),
        ("copied", "cert-manager", json!({})),
        ("foreign", "argocd-controller", json!({TRACKING_ID: of_west, INSTALLATION: "west"})),
    ];
    let mut app = shop.manifest("web", json!({}));
    app["status"]["resources"] = objects
        .iter()
        .map(|(name, manager, annotations)| {
            let mut object = annotated(config(name, "1"), annotations.clone());
            object["metadata"]["labels"] = json!({INSTANCE: "web"});
            let file = shop.repo.write("before.json", object).path().join("before.json");
            kubectl(&shop, &["apply", "--field-manager", manager, "-f", file.to_str().unwrap()]);
            json!({"version": "v1", "kind": "ConfigMap", "namespace": shop.namespace(), "name": name})
        })
        .collect();
    let version = shop.config("current").at("/metadata/resourceVersion");

    let commit = shop.repo.write("web/a.yaml", config("current", "1")).commit();
    wait_until_synced(&shop.put(app), &commit);
    assert_eq!(shop.config("current").at("/metadata/resourceVersion"), version);
    let exists = objects.map(|(name, ..)| shop.config(name).get().is_some());
    assert_eq!(exists, [true, false, true, true]);
}

#[test]
fn another_spelling_of_a_known_type_is_not_drift() {
    let shop = Shop::open();
    // Any text in a custom resource will do.
    let project = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "sized"},
        "spec": {"description": "2000m"},
    });
    let commit = shop.repo.write("web/a.yaml", project).commit();
    let app = shop.app("web", json!({"syncPolicy": {"automated": {"selfHeal": false}}}));
    wait_until_synced(&app, &commit);
    let sized = shop.object(Kind::new("argoproj.io/v1alpha1", "AppProject"), "sized");
    sized.patch(json!({"spec": {"description": "2"}}));
    app.wait_for(SYNC, "OutOfSync");

    let key = "resource.customizations.knownTypeFields.argoproj.io_AppProject";
    let mut settings = config("argocd-cm", "");
    settings["data"] = json!({key: "[{field: spec.description, type: core/Quantity}]"});
    shop.put(settings);
    app.wait_for(SYNC, "Synced");

    sized.patch(json!({"spec": {"description": "3"}}));
    app.wait_for(SYNC, "OutOfSync");
}
