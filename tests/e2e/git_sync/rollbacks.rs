//! What a cluster prunes in a rollout, and in a rollback.

use super::*;

const CLAIM: Kind = Kind::new("v1", "PersistentVolumeClaim");

fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    // Nothing binds it here.
    let metadata =
        json!({"name": name, "annotations": {"argocd.argoproj.io/ignore-healthcheck": "true"}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
}

#[test]
fn a_rollback_prunes_all_but_a_volume_claim_until_a_person_approves() {
    let tenant = Tenant::new();
    let shop =
        Shop::on(tenant.site(), |agent| agent.flag("--application-namespaces", &tenant.namespace));
    let run =
        |line: &str| tenant.hub.towline(line.split(' ')).args(["-n", &tenant.namespace]).run();
    for (name, is_automated) in [("automated", true), ("requested", false)] {
        let (file, added) = (|file: &str| format!("{name}/{file}.yaml"), format!("{name}-added"));
        let good = shop.repo.write(&file("settings"), config(name, "good")).commit();
        shop.repo.write(&file("settings"), config(name, "bad"));
        let bad = shop
            .repo
            .write(&file("added"), config(&added, ""))
            .write(&file("data"), claim(name))
            .commit();

        let mut manifest = tenant.syncing_application(name, &shop.site, &shop.repo);
        manifest["spec"]["syncPolicy"]["automated"]["enabled"] = is_automated.into();
        manifest["spec"]["source"]["targetRevision"] = bad.as_str().into();
        let app = tenant.hub.create(manifest);
        let copy = tenant.copy_of(&app, &shop.site);
        let sync_as_the_hub_would = |commit: &str| {
            copy.wait_for("/status/sync/revision", commit);
            let by = json!({"username": "applicationset-controller", "automated": true});
            if !is_automated {
                app.patch(json!({"operation": {"initiatedBy": by, "sync": {"prune": true}}}));
            }
        };
        sync_as_the_hub_would(&bad);
        wait_until_synced(&app, &bad);
        let data = shop.object(CLAIM, name);
        let is_pruned =
            || data.get().is_none_or(|data| data["metadata"]["deletionTimestamp"].is_string());

        app.patch(json!({
            "metadata": {"annotations": {"towline.dev/change": r#"{"change":1,"rollbackOf":2}"#}},
            "spec": {"source": {"targetRevision": good}},
        }));
        sync_as_the_hub_would(&good);
        shop.config(&added).wait_until_gone();
        assert_eq!(shop.config(name).at("/data/value"), "good");
        wait_for_sync(&copy, "Succeeded", "");
        wait_for_notice(&app, "PruneHeldError", "the rollback of change 2");
        let held = &run("deletions list -o json").json()["deletions"][0];
        assert_eq!(held["reason"], "Rollback");
        assert_eq!(
            held["prune"]["objects"],
            json!([format!("PersistentVolumeClaim {}/{name}", shop.namespace())])
        );
        assert!(!is_pruned());

        run(&format!("deletions approve {name} --yes")).success();
        eventually("the claim is pruned", is_pruned);
        // No controller here takes Kubernetes' own finalizer off.
        data.purge();
        wait_until_synced(&app, &good);
    }
}
