//! `towline hub --deliver-credentials`, with agents that sign in as their service accounts.

use k8s_openapi::ByteString;

use super::*;
use crate::git_sync::web_server::{PASSWORD, USER, WebServer};

/// The server of Applications that no agent syncs.
const UNASKED: &str = "https://git.invalid";
const PASSWORD_FIELD: &str = "/data/password";

fn encoded(text: &str) -> Value {
    json!(ByteString(text.into()))
}

fn secret(namespace: &str, name: &str, type_: &str, fields: Value) -> Value {
    let labels = json!({"argocd.argoproj.io/secret-type": type_});
    let metadata = json!({"namespace": namespace, "name": name, "labels": labels});
    let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    secret["stringData"] = fields;
    secret
}

/// A Secret of the tenant's project, and an Application of the same name that uses it.
pub(super) fn private_application(tenant: &Tenant, name: &str, site: &Site) -> (Object, Object) {
    let url = format!("{UNASKED}/{name}.git");
    let fields = json!({"url": url, "project": "default", "password": "first"});
    let mut app = tenant.application(name, site);
    app["spec"]["source"]["repoURL"] = url.into();
    app["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
    (
        tenant.hub.create(secret(&tenant.namespace, name, "repository", fields)),
        tenant.hub.create(app),
    )
}

fn parcels(site: &Site) -> Vec<Value> {
    let mut works = site.hub.list(WORK, &site.name);
    works.retain(|work| work["metadata"]["labels"]["towline.dev/errand"] == "credential");
    works
}

#[track_caller]
fn wait_for_warning(app: &Object, words: &str) {
    app.wait(words, |app| condition(app, "PullModelWarning").is_some_and(|it| says(it, words)));
}

#[test]
fn a_credential_is_sealed_used_rotated_and_withdrawn() {
    let own = OwnHub::take();
    let mut hub = own.hub().flag("--deliver-credentials", "true").start();
    let t = own.tenant();
    let (east, west) = (Joined::new(t.site(), &[]), Joined::new(t.site_on(second_spoke()), &[]));
    let mut agent = east.agent().syncing(&t.namespace).start();
    let _idle = west.agent().start();
    let repo = Repo::new();
    let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}});
    repo.write("web/settings.yaml", settings).commit();
    let server = WebServer::start(&repo);
    let login = json!({
        "url": server.url, "project": "default", "insecure": "true",
        "username": USER, "password": "mistyped",
    });
    let source = t.hub.create(secret(&t.namespace, "acme", "repo-creds", login));
    let of_no_project = json!({"url": format!("{}/.git", server.url), "password": "kept"});
    t.hub.create(secret(&t.namespace, "private", "repository", of_no_project));
    let public = t.hub.create(t.application("public", &west.site));
    let mut app = t.syncing_application("web", &east.site, &repo);
    app["spec"]["source"]["repoURL"] = format!("{}/.git", server.url).into();
    let app = t.hub.create(app);

    let unsealed = east.site.spoke.object(SECRET, &t.namespace, "acme");
    unsealed.wait_for(PASSWORD_FIELD, encoded("mistyped"));
    app.wait("the server refuses it", |app| condition(app, "SpokeError").is_some());
    source.patch(json!({"stringData": {"password": PASSWORD}}));
    app.wait_for("/status/sync/status", "Synced");
    t.copy_of(&public, &west.site).wait_until_present();
    assert_eq!(east.site.spoke.list(SECRET, &t.namespace).len(), 1);
    assert!(
        parcels(&west.site).is_empty() && west.site.spoke.list(SECRET, &t.namespace).is_empty()
    );
    let seen = [json!(t.hub.list(WORK, "")).to_string(), hub.logs(), agent.logs()].concat();
    for spelling in [PASSWORD, USER, encoded(PASSWORD).as_str().unwrap()] {
        assert!(!seen.contains(spelling), "{spelling} in {seen}");
    }

    // New processes keep the key and the seal, and mend the Secret.
    let key = east.site.spoke.object(SECRET, &east.site.name, "towline-sealing-key");
    let (first_key, sealed) = (key.at("/data"), parcels(&east.site)[0]["spec"].clone());
    hub.restart();
    agent.restart();
    unsealed.delete();
    unsealed.wait_for(PASSWORD_FIELD, encoded(PASSWORD));
    // The agent does not sync this tenant's namespace.
    let other = own.tenant();
    other.permit(&[&east.site, &west.site]);
    let (_, moving) = private_application(&other, "moving", &east.site);
    moving.patch(json!({"metadata": {"finalizers": null}}));
    east.site.spoke.object(SECRET, &other.namespace, "moving").wait_until_present();
    assert_eq!(key.at("/data"), first_key);
    assert!(parcels(&east.site).iter().any(|work| work["spec"] == sealed));

    key.delete();
    key.wait("it is made anew", |key| key["data"] != first_key);
    source.patch(json!({"stringData": {"name": "renamed"}}));
    unsealed.wait_for("/data/name", encoded("renamed"));

    let target = "apps.open-cluster-management.io/ocm-managed-cluster";
    moving.patch(json!({"metadata": {"annotations": {target: west.site.name}}}));
    west.site.spoke.object(SECRET, &other.namespace, "moving").wait_until_present();
    app.delete();
    unsealed.wait_until_gone();
    eventually("only the copy that is still moving has one", || parcels(&east.site).len() == 1);
    assert!(east.site.spoke.object(SECRET, &other.namespace, "moving").get().is_some());

    let removed = east.remove(&["--delete-workloads", "--yes", "-o", "json"]).json();
    assert_eq!(removed["works"], 1);
    assert!(t.hub.list(WORK, &east.site.name).is_empty());
    assert!(east.site.spoke.list(SECRET, &other.namespace).is_empty());
    west.remove(&["--yes"]).success();
    assert!(t.hub.list(WORK, &west.site.name).is_empty());
    assert_eq!(west.site.spoke.list(SECRET, &other.namespace).len(), 1, "its copies run on");
}

#[test]
fn no_tenant_and_no_cluster_gets_the_credential_of_another() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--deliver-credentials", "true").start();
    let (owner, thief) = (own.tenant(), own.tenant());
    let east = Joined::new(owner.site_on(second_spoke()), &[]);
    let west = Joined::new(thief.site_on(second_spoke()), &["--mirror-applications"]);
    let _agents = [&east, &west].map(|joined| joined.agent().start());
    let (name, spoke) = (unique("shop"), second_spoke());
    own.cluster.ensure_namespace("argocd");
    spoke.ensure_namespace("argocd");
    let project = own.cluster.apply(json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "AppProject",
        "metadata": {"namespace": "argocd", "name": name},
        "spec": {
            "sourceNamespaces": [owner.namespace, west.site.name],
            "destinations": [{"server": "*", "namespace": "web"}],
        },
    }));
    let login = json!({"url": format!("{UNASKED}/apps.git"), "project": name, "password": "first"});
    own.cluster.create(secret("argocd", &name, "repository", login.clone()));
    own.cluster.create(secret(&owner.namespace, "astray", "repository", login));
    let of_the_project = |tenant: &Tenant, site| {
        let mut app = tenant.application("web", site);
        app["spec"]["project"] = json!(name);
        app
    };

    let stolen = own.cluster.create(of_the_project(&thief, &west.site));
    wait_for_warning(&stolen, "see its sourceNamespaces");
    let explained = own.cluster.towline(["explain", "web", "-n", &thief.namespace]).run().stdout;
    assert!(explained.contains("credential is not delivered"), "{explained}");

    // The project admits the namespace that west's agent may write in, and so does a decision.
    let mut planted = of_the_project(&owner, &west.site);
    planted["metadata"]["namespace"] = json!(west.site.name);
    let mut decision = thief.decision().read();
    decision["metadata"] = json!({"namespace": west.site.name, "name": "decision"});
    own.cluster.create(decision.clone()).patch_status(json!({"status": decision["status"]}));
    own.cluster.create(planted).wait("it is refused", |app| {
        condition(app, "PullModelError").is_some_and(|it| says(it, "kept for the mirrors"))
    });

    let app = own.cluster.create(of_the_project(&owner, &east.site));
    let unsealed = spoke.object(SECRET, "argocd", &name);
    unsealed.wait_for("/metadata/labels/towline.dev~1delivered-to", json!(east.site.name));
    assert!(parcels(&west.site).is_empty());
    assert_eq!(parcels(&east.site).len(), 1);
    let line = format!("get manifestworks -n {}", east.site.name);
    assert!(kubectl(&west.kubeconfig, &line, "").failure().contains("Forbidden"));
    assert!(kubectl(&west.kubeconfig, "get secrets -n argocd", "").failure().contains("Forbidden"));

    project.patch(json!({"spec": {"destinations": [{"server": "*", "namespace": "other"}]}}));
    wait_for_warning(&app, "see its destinations");
    unsealed.wait_until_gone();
    eventually("its work is gone", || parcels(&east.site).is_empty());
}

#[test]
fn a_cluster_keeps_what_is_its_own_frozen_or_still_needed() {
    let own = OwnHub::take();
    let _hub = own.hub().flag("--deliver-credentials", "true").start();
    let t = own.tenant();
    let joined = Joined::new(t.site(), &[]);
    let site = &joined.site;
    let on_spoke = |name| site.spoke.object(SECRET, &t.namespace, name);

    let refusing = joined.agent().flag("--accept-credentials", "false").start();
    let (frozen_source, frozen) = private_application(&t, "frozen", site);
    wait_for_warning(&frozen, "--accept-credentials=false");
    assert!(site.spoke.list(SECRET, &t.namespace).is_empty());
    drop(refusing);
    let _agent = joined.agent().start();
    on_spoke("frozen").wait_until_present();
    frozen.wait("it has no warning", |app| condition(app, "PullModelWarning").is_none());

    own.cluster.towline(["pull-model", "disable", "--wait", "-n", &own.namespace]).run().success();
    frozen_source.delete();
    own.set_disabled(false);

    let by_hand = site.spoke.create(secret(&t.namespace, "taken", "repository", json!({"a": "b"})));
    let before = by_hand.read();
    let (taken_source, taken) = private_application(&t, "taken", site);
    wait_for_warning(&taken, "another Secret of that name");
    taken_source.delete();

    // Nothing on the cluster completes the copy's finalizer, so its deletion lasts.
    let (leaving_source, leaving) = private_application(&t, "leaving", site);
    let (last_source, _) = private_application(&t, "last", site);
    on_spoke("leaving").wait_until_present();
    on_spoke("last").wait_until_present();
    leaving.delete();
    let copy = t.copy_of(&leaving, site);
    copy.wait("it is being deleted", |copy| copy["metadata"]["deletionTimestamp"].is_string());
    leaving_source.delete();

    last_source.patch(json!({"stringData": {"project": "another"}}));
    on_spoke("last").wait_until_gone();
    eventually("two are left", || parcels(site).len() == 2);
    assert!(on_spoke("frozen").get().is_some() && on_spoke("leaving").get().is_some());
    assert_eq!(by_hand.read(), before);

    copy.purge();
    own.cluster.towline(["thaw", "frozen", "--yes", "-n", &t.namespace]).run().success();
    on_spoke("leaving").wait_until_gone();
    on_spoke("frozen").wait_until_gone();
    eventually("no work carries a credential", || parcels(site).is_empty());
}

/// CI passes over this module where it cannot build the last release.
mod upgrade {
    use super::*;

    #[test]
    #[ignore = "needs the released binary"]
    fn an_older_agent_writes_nothing_and_is_named_until_it_is_upgraded() {
        let own = OwnHub::take();
        let _hub = own.hub().flag("--deliver-credentials", "true").start();
        let t = own.tenant();
        let site = t.site();
        let release =
            std::env::var_os("TOWLINE_TEST_RELEASE").expect("it names the released binary");
        let older = site.agent().program(release).start();
        let (source, app) = private_application(&t, "web", &site);
        wait_for_warning(&app, "cannot unseal");
        assert!(site.spoke.list(SECRET, &t.namespace).is_empty());
        assert!(!json!(site.spoke.list(CONFIG_MAP, &t.namespace)).to_string().contains("parcel"));

        drop(older);
        let _agent = site.agent().start();
        let unsealed = site.spoke.object(SECRET, &t.namespace, "web");
        unsealed.wait_until_present();
        app.wait("it has no warning", |app| condition(app, "PullModelWarning").is_none());
        source.delete();
        unsealed.wait_until_gone();
        eventually("the older agent's finalizer is seen to", || parcels(&site).is_empty());
    }
}
