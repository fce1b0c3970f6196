//! The files of values that a chart is given.

use super::*;

#[test]
fn values_come_by_pattern_and_by_address() {
    let (spy, shop) = Spy::on(&[tool(Tool::Helm)]);
    let published = Repo::new();
    let root = published.write("web.yaml", "e: address").path().to_owned();
    let server = WebServer::serving(None, move |request| request.file_or_history(&root));
    trust(&shop, &[&server.certificate]);
    put_secret(&shop, "server", "repo-creds", &password_for(&server.url));

    write_chart(&shop.repo, "web", "1.0.0", "");
    let version = config("version", "{{ .Capabilities.KubeVersion.Version }}");
    shop.repo
        .write("web/templates/version.yaml", version)
        .write("web/base.yaml", "{a: base, b: base, c: base, d: base, e: base}")
        .write("env/web/last.yaml", "d: last")
        .write("env/web/z.yaml", "{b: z, c: z, d: z}")
        .write("env/web/nested/c.yaml", "c: nested");
    let commit = shop.repo.commit();
    let address = format!("{}/$ARGOCD_APP_NAME.yaml?token=hunter2", server.url);
    let files = [
        "base.yaml",
        "/env/$ARGOCD_APP_NAME/**/*.yaml",
        "../env/web/last.yaml",
        &address,
        "base.yaml",
    ];
    let helm = json!({"valueFiles": files, "kubeVersion": "v1.30.4-eks-1"});
    let app = shop.app("web", json!({"source": {"helm": helm}}));
    wait_until_synced(&app, &commit);
    let data = shop.config("web-web").at("/data");
    let found =
        ["a", "b", "c", "d", "e"].map(|name| data[name].as_str().unwrap().trim_matches('"'));
    assert_eq!(found, ["base", "z", "nested", "last", "address"]);
    assert_eq!(shop.config("version").at("/data/value"), "v1.30.4");

    let fails = |file: &str, text: &str| {
        app.patch(json!({"spec": {"source": {"helm": {"valueFiles": [file]}}}}));
        wait_for_notice(&app, "ComparisonError", text)
    };
    published.write("broken.yaml", "a: [");
    let said = [
        fails("absent/*.yaml", "a values file that matches absent/*.yaml does not exist"),
        fails(
            &address.replace("$ARGOCD_APP_NAME", "absent"),
            "absent.yaml: the server answers HTTP 404",
        ),
        fails(&address.replace("$ARGOCD_APP_NAME", "broken"), "broken.yaml, line 1"),
    ];
    put_trust(&shop, "argocd-cm", "helm.valuesFileSchemes", "");
    wait_for_notice(&app, "ComparisonError", "helm.valuesFileSchemes");
    server.assert_saw_no_login();
    spy.assert_kept(&shop, &said, &["hunter2"]);
}
