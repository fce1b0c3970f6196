//! Syncing beside the hub, and beside Argo CD.

use super::*;

#[test]
fn a_delivered_application_is_synced_reported_and_deleted() {
    let tenant = Tenant::new();
    let shop =
        Shop::on(tenant.site(), |agent| agent.flag("--application-namespaces", &tenant.namespace));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let mut manifest = tenant.application("web", &shop.site);
    manifest["spec"] = shop.manifest("web", json!({"syncPolicy": null}))["spec"].clone();
    manifest["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
    let app = tenant.hub.create(manifest);
    app.wait_for(SYNC, "OutOfSync");

    tenant.hub.towline(["sync", "web", "--yes", "-n", &tenant.namespace]).run().success();
    assert_eq!(app.wait_for(SYNC, "Synced")["status"]["sync"]["revision"], commit);
    assert_eq!(shop.config("a").at("/data/value"), "1");
    let done = app.wait("its sync has ended", |app| app["status"]["reconciledAt"].is_string());
    let ended = tenant.copy_of(&app, &shop.site).at("/status/operationState/finishedAt");
    assert_eq!(done["status"]["operationState"]["finishedAt"], ended);

    app.delete();
    shop.config("a").wait_until_gone();
    app.wait_until_gone();
}

#[test]
fn an_application_whose_work_is_frozen_goes_on_syncing() {
    let shop = Shop::open();
    let mut manifest = shop.manifest("web", json!({}));
    manifest["metadata"]["namespace"] = shop.namespace().into();
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let work = shop.site.work(&unique("web"), json!({"workload": {"manifests": [manifest]}}));
    let app = shop.object(APPLICATION, "web");
    wait_until_synced(&app, &commit);

    let identifier = json!({"group": "argoproj.io", "resource": "applications", "namespace": shop.namespace(), "name": "web"});
    let frozen = json!({"resourceIdentifier": identifier, "updateStrategy": {"type": "ReadOnly"}});
    work.patch(json!({"spec": {"manifestConfigs": [frozen]}}));
    work.wait_for_condition("Applied", "True");
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("a", "2")).commit());
    assert_eq!(shop.config("a").at("/data/value"), "2");
}

#[test]
fn it_stands_aside_for_argo_cd_until_a_flag_says_otherwise() {
    let mut shop = Shop::on(Site::between(hub(), second_spoke()), |agent| agent);
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("a", "1")).commit());

    let mut argo_cd = deployment("controller", "argocd");
    argo_cd["metadata"]["labels"] = json!({"app.kubernetes.io/part-of": "argocd", "app.kubernetes.io/component": "application-controller"});
    let argo_cd = shop.put(argo_cd);
    shop.agent.wait_for_log("standing aside for Argo CD");
    shop.config("towline-stood-aside").wait_until_present();
    argo_cd.delete();

    let commit = shop.repo.write("web/a.yaml", config("a", "2")).commit();
    shop.agent.restart();
    eventually("it stands aside again", || {
        shop.agent.logs().matches("standing aside").count() == 2
    });
    shop.site.barrier();
    assert_eq!(shop.config("a").at("/data/value"), "1");

    shop.agent.kill();
    let site = Site { name: shop.site.name.clone(), ..shop.site };
    let _successor = Shop::on(site, |agent| agent.flag("--take-over-from-argo-cd", "true"));
    wait_until_synced(&app, &commit);
}
