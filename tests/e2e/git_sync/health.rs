//! How objects are judged, by our own rules and by scripts.

use std::fs;

use tempfile::TempDir;
use towline_sandbox::Kind;

use super::{settings::argocd_cm, *};

const HEALTH: &str = "/status/health/status";
const UNJUDGED: &str = "UnjudgedHealthWarning";
const BY_MOOD: &str =
    "if obj.status then return {status = obj.status.mood, message = 'on disk'} end";

/// Installs a CRD without a status subresource, and returns an object of its kind.
fn custom(shop: &Shop, group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"kind": kind, "plural": plural});
    let crd = shop.site.spoke.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }));
    let served = Kind::new(format!("{group}/v1alpha1").leak(), kind.to_owned().leak());
    crd.wait_for_condition("Established", "True");
    eventually("discovery lists it", || {
        RUNTIME.block_on(shop.site.spoke.try_list(&served, shop.namespace())).is_ok()
    });
    json!({"apiVersion": format!("{group}/v1alpha1"), "kind": kind, "metadata": {"name": "a"}})
}

fn scripts(name: &str, source: &str) -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::create_dir_all(dir.path().join(name)).unwrap();
    fs::write(dir.path().join(name).join("health.lua"), source).unwrap();
    dir
}

/// Waits until the Application has this health, and returns what its object called `a` says.
#[track_caller]
fn wait_for_health(app: &Object, status: &str, text: &str) -> String {
    let message = |app: &Value| {
        let mut resources = app["status"]["resources"].as_array().into_iter().flatten();
        let judged = resources.find(|resource| resource["name"] == "a");
        judged.and_then(|it| it["health"]["message"].as_str()).unwrap_or_default().to_owned()
    };
    message(&app.wait(&format!("it is {status}, and says {text:?}"), |app| {
        app["status"]["health"]["status"] == status && message(app).contains(text)
    }))
}

#[test]
fn an_aborted_rollout_and_an_autoscaler_without_its_target_are_degraded() {
    let shop = Shop::open();
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "missing"});
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "a"},
        "spec": {"scaleTargetRef": target, "maxReplicas": 2},
    });
    shop.repo.write("canary/a.yaml", custom(&shop, "argoproj.io", "Rollout"));
    shop.repo.write("scaled/a.yaml", autoscaler).commit();
    let [canary, scaled] = ["canary", "scaled"].map(|name| shop.app(name, json!({})));
    wait_for_health(&canary, "Progressing", "has not seen");
    wait_for_health(&scaled, "Progressing", "not able to scale");

    // Neither controller runs here, so the test reports for them.
    shop.object(Kind::new("argoproj.io/v1alpha1", "Rollout"), "a").patch(json!({"status": {
        "observedGeneration": "2", "abort": true, "phase": "Degraded", "message": "RolloutAborted",
        "conditions": [{"type": "Available", "status": "True"}],
    }}));
    let unable = json!({"type": "AbleToScale", "status": "False", "reason": "FailedGetScale"});
    let autoscaler = shop.object(Kind::new("autoscaling/v2", "HorizontalPodAutoscaler"), "a");
    autoscaler.patch_status(json!({"status": {"desiredReplicas": 0, "conditions": [unable]}}));
    wait_for_health(&canary, "Degraded", "RolloutAborted");
    wait_for_health(&scaled, "Degraded", "FailedGetScale");

    // Metrics may be missing for two minutes, and no event tells that those are over.
    for (seconds, status) in [(0, "Progressing"), (117, "Degraded")] {
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds);
        let blind = json!({"type": "ScalingActive", "status": "False", "reason": "FailedGetResourceMetric", "lastTransitionTime": since});
        autoscaler.patch_status(json!({"status": {"conditions": [blind]}}));
        wait_for_health(&scaled, status, "FailedGetResourceMetric");
    }
}

#[test]
fn a_child_that_is_synced_by_hand_holds_up_no_wave() {
    let shop = Shop::open();
    let child = shop.manifest("child", json!({"syncPolicy": null}));
    shop.repo
        .write("root/child.yaml", child)
        .write("child/d.yaml", deployment("web", PENDING_IMAGE));
    let later = |value| annotated(config("later", value), json!({WAVE: "1"}));
    let commit = shop.repo.write("root/later.yaml", later("1")).commit();
    let (root, child) = (shop.app("root", json!({})), shop.object(APPLICATION, "child"));
    wait_until_synced(&root, &commit);
    child.wait_for(HEALTH, "Missing");
    assert_eq!(refresh(&root, "normal")["status"]["health"]["status"], "Healthy");

    // Once it is deployed, its health shows, and is still not waited for.
    request(&child, json!({}));
    root.wait_for(HEALTH, "Progressing");
    shop.repo.write("root/later.yaml", later("2")).commit();
    shop.config("later").wait_for("/data/value", "2");
}

#[test]
fn scripts_judge_each_version_once_and_a_bad_one_harms_only_its_own_kind() {
    const GROUP: &str = "scripted.example.com";
    let dir = scripts("_.example.com/Gadget", BY_MOOD);
    let shop = Shop::with(|agent| agent.flag("--health-scripts", dir.path()));
    let data = json!({"password": "hunter2"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": data});
    shop.repo.write("gadget/a.yaml", custom(&shop, GROUP, "Gadget"));
    shop.repo.write("gadget/b.yaml", annotated(config("later", "1"), json!({WAVE: "1"})));
    shop.repo.write("gizmo/a.yaml", custom(&shop, GROUP, "Gizmo"));
    let commit = shop.repo.write("vault/a.yaml", secret).commit();
    let [gadget, gizmo, vault] = ["gadget", "gizmo", "vault"].map(|name| shop.app(name, json!({})));
    for app in [&gadget, &gizmo, &vault] {
        wait_until_synced(app, &commit);
    }
    let report = |kind, mood: &str| {
        let object = shop.object(Kind::new("scripted.example.com/v1alpha1", kind), "a");
        object.patch(json!({"status": {"mood": mood}}));
    };
    report("Gizmo", "Degraded");
    wait_for_notice(&gizmo, UNJUDGED, &format!("Gizmo {}/a", shop.namespace()));

    // A script's answer holds up the next wave.
    report("Gadget", "Progressing");
    gadget.wait_for(HEALTH, "Progressing");
    shop.repo.write("gadget/b.yaml", annotated(config("later", "2"), json!({WAVE: "1"}))).commit();
    wait_for_sync(&gadget, "Running", "to be healthy");
    assert_eq!(shop.config("later").at("/data/value"), "1");

    shop.put(argocd_cm(json!({
        format!("resource.customizations.health.{GROUP}_Gizmo"): "while true do end",
        "resource.customizations.health.Secret":
            "return {status = 'Degraded', message = obj.data.password}",
    })));
    wait_for_health(&gizmo, "Unknown", "Gizmo in argocd-cm failed: it ran past the limit");
    assert_eq!(condition(&gizmo.read(), UNJUDGED), None);
    assert_eq!(wait_for_health(&vault, "Degraded", ""), "");
    report("Gadget", "Healthy");
    shop.config("later").wait_for("/data/value", "2");

    // A wildcard in argocd-cm comes before the disk. This script says something new in each run.
    let source = "return {status = obj.status.mood, message = ('run %s'):format(math.random())}";
    let entry = json!({"*.example.com/*": {"health.lua": source, "health.lua.useOpenLibs": true}});
    shop.put(argocd_cm(json!({"resource.customizations": entry.to_string()})));
    let first = wait_for_health(&gizmo, "Degraded", "run ");
    refresh(&gizmo, "normal");
    assert_eq!(wait_for_health(&gizmo, "Degraded", "run "), first);
    report("Gadget", "Suspended");
    wait_for_health(&gadget, "Suspended", "run ");
}

#[test]
fn the_command_judges_a_saved_object() {
    let dir = scripts("example.com/Gadget", BY_MOOD);
    let gadget = "{apiVersion: example.com/v1, kind: Gadget, status: {mood: Degraded}}";
    let health = |object| towline(["health", "-"]).stdin(object);
    let scripted = || health(gadget).flag("--health-scripts", dir.path());

    let unjudged = json!({"status": null, "message": "no rule understands its status"});
    assert_eq!(health(gadget).flag("--output", "json").run().json(), unjudged);
    assert_eq!(scripted().run().success(), "Degraded: on disk\n");

    let saved = dir.path().join("argocd-cm.json");
    let source = "return {status = string.upper('x')}";
    let settings = argocd_cm(json!({"resource.customizations.health.all": source}));
    fs::write(&saved, settings.to_string()).unwrap();
    let shown = scripted().flag("--argocd-cm", &saved).run().success();
    assert!(shown.starts_with("Unknown: ") && shown.contains("global 'string'"), "{shown}");

    let no_scripts = health(gadget).flag("--health-scripts", dir.path().join("example.com/Gadget"));
    let refusals = [
        (no_scripts, "it has no GROUP/KIND/health.lua"),
        (health("a: 1\n---\nb: 2"), "it has 2 objects"),
        (health("[1]"), "no apiVersion"),
    ];
    for (command, expected) in refusals {
        let said = command.run().failure();
        assert!(said.contains(expected), "{said}");
    }
}
