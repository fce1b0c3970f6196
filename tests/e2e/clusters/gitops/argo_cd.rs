//! The add-on installs Argo CD, and the agent hands over to it.

use super::*;

const SOURCE: &str = "towline.dev/argo-cd-source";
const NAME: &str = "towline-argo-cd";
const STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet");
const CONTROLLER: &str = "argocd-application-controller";

/// What matters of Argo CD's manifests. Its controller comes in an earlier wave than its server.
fn write_argo_cd(repo: &Repo, spoke: &Cluster) {
    let kind = Kind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    let live = spoke.object(kind, "", "applications.argoproj.io").read();
    let mut crd =
        json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "spec": live["spec"]});
    crd["metadata"] = json!({"name": live["metadata"]["name"]});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("Replaced");
    let exclusions = "- {apiGroups: [coordination.k8s.io], kinds: [Lease]}";
    let settings = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"},
        "data": {"resource.exclusions": exclusions},
    });
    let mut controller = deployment_manifest("", CONTROLLER, PENDING_IMAGE);
    controller["kind"] = json!("StatefulSet");
    let labels = json!({"app.kubernetes.io/part-of": "argocd", "app.kubernetes.io/component": "application-controller"});
    controller["metadata"] = json!({"name": CONTROLLER, "labels": labels});
    let mut server = deployment_manifest("", "argocd-server", PENDING_IMAGE);
    server["metadata"] =
        json!({"name": "argocd-server", "annotations": {"argocd.argoproj.io/sync-wave": "1"}});
    for (name, object) in
        [("crd", crd), ("cm", settings), ("controller", controller), ("server", server)]
    {
        repo.write(&format!("argo-cd/{name}.json"), object);
    }
}

#[test]
fn the_agent_installs_argo_cd_and_stands_aside_only_once_that_is_complete() {
    let t = Tenant::new();
    let apart = OwnCluster::spoke("gets-argo-cd");
    let spoke = apart.cluster;
    let (site, repo) = (t.site_on(spoke), Repo::new());
    let set = json!({"cluster.open-cluster-management.io/clusterset": t.namespace});
    t.hub.object(MANAGED_CLUSTER, "", &site.name).patch(json!({"metadata": {"labels": set}}));
    let own = member(&t, json!({"local-cluster": "true"}));
    t.hub.ensure_namespace(own.name());
    bind_own_set(&t);
    place(&t, "all", json!({}));
    write_argo_cd(&repo, spoke);
    let release = |image: &str| {
        repo.write("web/web.json", deployment_manifest(&site.name, "web", image)).commit();
    };
    release(IMAGE);
    let mut agent = site.agent().syncing(&t.namespace).start();
    let app = t.hub.create(t.syncing_application("web", &site, &repo));
    app.wait_for("/status/health/status", "Healthy");
    let web = spoke.object(DEPLOYMENT, &site.name, "web");
    let (uid, image) = (web.uid(), "/spec/template/spec/containers/0/image");
    let registration = register(&t, "all", json!({"gitopsAddon": {"enabled": true}}));
    let name =
        |source: &str| registration.patch(json!({"metadata": {"annotations": {SOURCE: source}}}));
    let at = |path: &str| format!("repoURL: {}\npath: {path}", repo.url());
    let work = t.hub.object(WORK, &site.name, NAME);

    name("path: argo-cd");
    wait_until_told(&registration, "False", "set repoURL");
    assert_eq!(work.get(), None);
    name(&at("misspelled"));
    wait_until_told(&registration, "False", &format!("Installing Argo CD fails on {}", site.name));
    wait_until_told(&registration, "False", "misspelled");

    // While the controller is not ready, the agent syncs all, even after a restart.
    name(&at("argo-cd"));
    let controller = spoke.object(STATEFUL_SET, &t.namespace, CONTROLLER);
    controller.wait_until_present();
    wait_until_told(&registration, "False", &format!("being installed on {}", site.name));
    agent.kill();
    agent.restart();
    release("registry.invalid/web:2");
    web.wait_for(image, "registry.invalid/web:2");

    // Then it leaves the others to Argo CD, and finishes the installation.
    spoke.start_pod(&controller, IMAGE);
    agent.wait_for_log("syncing only");
    release("registry.invalid/web:3");
    let server = spoke.object(DEPLOYMENT, &t.namespace, "argocd-server");
    server.wait_until_present();
    wait_until_told(&registration, "False", "argocd-server");
    let record = spoke.object(CONFIG_MAP, &site.name, "towline-stood-aside");
    assert_eq!(record.get(), None);
    spoke.start_pod(&server, IMAGE);
    wait_until_told(&registration, "True", &format!("manages itself, on {}.", site.name));
    record.wait_for("/data/git-sync", format!("StatefulSet {}/{CONTROLLER}", t.namespace));
    assert_eq!(web.at(image), "registry.invalid/web:2");
    assert_eq!(t.hub.object(WORK, own.name(), NAME).get(), None);

    // A bad source changes nothing, and removing the add-on deletes nothing.
    let installation = spoke.object(APPLICATION, &t.namespace, NAME);
    let (before, controllers_uid) = (work.at("/spec"), controller.uid());
    name("[]");
    wait_until_told(&registration, "False", "one YAML mapping");
    assert_eq!(work.at("/spec"), before);
    registration.patch(json!({"spec": {"gitopsAddon": null}}));
    work.wait_until_gone();
    spoke.collector_barrier();
    assert_eq!((web.uid(), controller.uid()), (uid, controllers_uid));

    // The next source is Argo CD's own to sync.
    name(&at("next"));
    registration.patch(json!({"spec": {"gitopsAddon": {"enabled": true}}}));
    installation.wait_for("/spec/source/path", "next");
    wait_until_told(&registration, "False", "has not been read yet");
}
