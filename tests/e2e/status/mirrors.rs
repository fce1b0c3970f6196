//! Mirrors in the history and on the dashboard. Their cluster here is the hub's own, where the
//! agent also finds its mirrors, the hub's Applications and the hub's Secrets.

use super::*;

#[test]
fn the_hubs_own_cluster_is_mirrored_once_and_gets_no_credential() {
    let own = OwnHub::take();
    let web = Web::reserve();
    let _hub = web.start(own.hub().flag("--deliver-credentials", "true"));
    let tenant = own.tenant();
    let site = tenant.site_on(own.cluster);
    let agent = site.agent().flag("--mirror-applications", "true").start();

    let labels = json!({"argocd.argoproj.io/secret-type": "repo-creds"});
    let secret = own.cluster.create(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": tenant.namespace, "name": "acme", "labels": labels},
        "stringData": {"project": "default", "url": "https://git.invalid", "password": "first"},
    }));
    let audit = own.cluster.audit();
    own.cluster.create(tenant.application("delivered", &site));
    let parcel = || {
        let mut works = own.cluster.list(WORK, &site.name).into_iter();
        works.find(|work| work["metadata"]["labels"]["towline.dev/errand"] == "credential")
    };
    eventually("the agent has answered", || {
        parcel().is_some_and(|it| {
            condition(&it, "CredentialSettled").is_some_and(|it| it["status"] == "True")
        })
    });
    secret.delete();
    eventually("the credential is withdrawn", || parcel().is_none());
    assert!(audit.writes_by(&site.agent_user()).iter().all(|write| write.name != "acme"));

    let mut original = tenant.application("own", &site);
    original["metadata"] = json!({"namespace": tenant.namespace, "name": "own"});
    original["status"] = json!({"sync": {"status": "Synced"}, "health": {"status": "Healthy"}});
    let original = own.cluster.create(original);
    let name = format!("own.{}", tenant.namespace);
    let mirror = own.cluster.object(APPLICATION, &site.name, &name);
    mirror.wait_for("/status/health/status", "Healthy");
    original.patch(json!({"status": {"health": {"status": "Degraded"}}}));
    mirror.wait_for("/status/health/status", "Degraded");
    assert_eq!(own.cluster.list(APPLICATION, &site.name).len(), 1);
    let (code, page) = web.get("/", &[]);
    assert!(code == 200 && page.contains(&name), "{page}");

    drop(agent);
    fall_silent(&site);
    mirror.wait_for("/status/health/status", "Unknown");
    eventually("the history has all of that", || {
        let history = towline(["history", &name, "-o", "json", "-n", &site.name]);
        let timeline = history.flag("--server", web.url("")).run().json();
        let events = timeline["events"].as_array().unwrap().iter();
        let verdicts: Vec<_> = events.filter_map(|event| event["verdict"].as_str()).collect();
        if verdicts == ["Ready", "Failing", "Silent"] { Ok(()) } else { Err(timeline) }
    });
}
