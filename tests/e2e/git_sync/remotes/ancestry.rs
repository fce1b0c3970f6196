//! `wait --revision`, for a repository that wants a login.

use super::*;

#[test]
fn wait_learns_of_later_commits_with_the_secrets_on_the_hub() {
    let tenant = Tenant::new();
    let (site, repo) = (tenant.site(), Repo::new());
    let _agent = site.agent().syncing(&tenant.namespace).start();
    let server = WebServer::start(&repo);
    let first = repo.write("web/a.yaml", config("a", "1")).commit();
    let second = repo.commit();
    let sign_in = |cluster: &Cluster| {
        let labels = json!({"argocd.argoproj.io/secret-type": "repo-creds"});
        let metadata =
            |name| json!({"namespace": tenant.namespace, "name": name, "labels": labels});
        cluster.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("server"), "stringData": password_for(&server.url)}));
        cluster.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-tls-certs-cm"), "data": {"127.0.0.1": server.certificate}}));
    };
    let mut manifest = tenant.syncing_application("web", &site, &repo);
    manifest["spec"]["source"]["repoURL"] = format!("{}/.git", server.url).into();
    let app = tenant.hub.create(manifest);
    tenant.copy_of(&app, &site).wait_until_present();
    sign_in(site.spoke);
    let wait =
        |commit| tenant.hub.towline(["wait", "web", "-n", &tenant.namespace, "--revision", commit]);

    wait(&second).run().success();
    let error = wait(&first).args(["--timeout", "0"]).run().failure();
    assert!(error.contains("the hub's repository Secrets"), "{error}");
    sign_in(tenant.hub);
    wait(&first).args(["--timeout", "0"]).run().success();
}
