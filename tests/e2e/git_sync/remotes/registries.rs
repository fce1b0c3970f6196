//! Charts and manifests in OCI registries.

use std::process::Command;

use super::*;

/// Pushes to a registry with the real programs.
pub(super) struct Publisher<'a> {
    host: &'a str,
    /// The option that both programs need for this registry.
    transport: String,
    files: Repo,
}

impl<'a> Publisher<'a> {
    pub(super) fn new(registry: &'a Server, identity: Option<&Identity>) -> Self {
        let files = Repo::new();
        let transport = identity.map_or("--plain-http".into(), |identity| {
            files.write("authority", identity.cert.pem());
            "--ca-file=authority".into()
        });
        Self { host: &registry.host, transport, files }
    }

    /// Returns the digest of what was pushed.
    fn push(&self, program: Tool, args: &[&str]) -> String {
        let mut push = Command::new(tool(program));
        push.env("HOME", self.files.path()).current_dir(self.files.path()).arg("push").args(args);
        let pushed = push.args([&self.transport, "--username", USER, "--password", PASSWORD]);
        let pushed = pushed.output().unwrap();
        let printed = String::from_utf8([pushed.stdout, pushed.stderr].concat()).unwrap();
        printed.split_once("Digest: ").expect(&printed).1.lines().next().unwrap().into()
    }

    pub(super) fn chart(&self, version: &str) -> String {
        package_chart(&self.files, version);
        self.push(
            Tool::Helm,
            &[&format!("web-{version}.tgz"), &format!("oci://{}/charts", self.host)],
        )
    }

    /// The ConfigMap `plain`, in the directory `base`.
    pub(super) fn manifests(&self, tag: &str, value: &str) -> String {
        self.files.write("manifests/base/a.yaml", config("plain", value));
        let mut tar = Command::new("tar");
        stdout(tar.current_dir(self.files.path()).args(["-czf", "a.tgz", "-C", "manifests", "."]));
        let layer = "a.tgz:application/vnd.oci.image.layer.v1.tar+gzip";
        self.push(Tool::Oras, &[&format!("{}/manifests:{tag}", self.host), layer])
    }
}

#[test]
#[ignore = "needs docker-registry, which .ci/run provides"]
fn charts_come_from_a_registry_by_version_range_or_digest() {
    let ((spy, shop), own) = (Spy::on(&[Tool::Helm, Tool::Oras].map(tool)), identity());
    let registry = Server::registry(Some(&own));
    let (publisher, charts) =
        (Publisher::new(&registry, Some(&own)), format!("{}/charts", registry.host));
    let digest = publisher.chart("1.0.0+build");
    let source =
        json!({"repoURL": charts, "path": null, "chart": "web", "targetRevision": "1.0.0+build"});
    let app = shop.app("app", json!({"source": source}));
    let mut said = vec![wait_for_notice(&app, "ComparisonError", "argocd-tls-certs-cm")];
    trust(&shop, &[&own.cert.pem()]);
    said.push(wait_for_notice(&app, "ComparisonError", "wants a login"));
    let mut login = json!({"url": charts, "type": "helm", "enableOCI": "true", "username": USER, "password": "hunter2"});
    put_secret(&shop, "charts", "repository", &login);
    said.push(wait_for_notice(&app, "ComparisonError", "refuses access"));
    login["password"] = PASSWORD.into();
    put_secret(&shop, "charts", "repository", &login);
    wait_until_synced(&app, "1.0.0+build");

    let dependency =
        format!("dependencies: [{{name: web, version: 1.x, repository: 'oci://{charts}'}}]");
    write_chart(&shop.repo, "umbrella", "1.0.0", &dependency);
    let commit = shop.repo.commit();
    wait_until_synced(&shop.app("umbrella", json!({})), &commit);
    assert_eq!(shop.config("umbrella-web").at("/data/version"), "\"1.0.0+build\"");

    let change = |source: Value| app.patch(json!({"spec": {"source": source}}));
    change(json!({"repoURL": format!("oci://{charts}"), "targetRevision": "1.*"}));
    publisher.chart("v1.1.0");
    wait_until_synced(&app, "v1.1.0");
    change(json!({"repoURL": format!("oci://{charts}/web"), "targetRevision": digest}));
    wait_until_synced(&app, &digest);
    assert_eq!(shop.config("app-web").at("/data/version"), "\"1.0.0+build\"");

    put_secret(&shop, "host", "repo-creds", &password_for(&registry.host));
    change(json!({"repoURL": registry.host, "chart": "charts/web", "targetRevision": "v1.1.0"}));
    wait_until_synced(&app, "v1.1.0");
    change(json!({"targetRevision": "9.0.0"}));
    said.push(wait_for_notice(&app, "ComparisonError", "no such repository, tag or digest"));

    // Argo CD's own way, since 3.1, is to name the chart as a source like any other.
    let url = format!("oci://{charts}/web");
    change(json!({"repoURL": url, "chart": null, "path": ".", "targetRevision": "1.0.*"}));
    wait_until_synced(&app, &digest);
    assert_eq!(shop.config("app-web").at("/data/version"), "\"1.0.0+build\"");
    spy.assert_kept(&shop, &said, &["hunter2"]);
}

#[test]
#[ignore = "needs docker-registry, which .ci/run provides"]
fn manifests_follow_a_tag_in_a_registry_with_weak_tls_or_none() {
    let (spy, shop) = Spy::on(&[tool(Tool::Oras)]);
    let mut said = Vec::new();
    let own = identity();
    let cases = [(None, "insecureOCIForceHttp", "no TLS"), (Some(&own), "insecure", "not trusted")];
    for (identity, switch, refusal) in cases {
        let registry = Server::registry(identity);
        let publisher = Publisher::new(&registry, identity);
        let digest = publisher.manifests("stable", switch);
        let url = format!("oci://{}/manifests", registry.host);
        let mut login = password_for(&url);
        put_secret(&shop, &switch.to_lowercase(), "repository", &login);
        let app = shop.app("base", json!({"source": {"repoURL": url, "targetRevision": "stable"}}));
        said.push(wait_for_notice(&app, "ComparisonError", refusal));
        login[switch] = "true".into();
        put_secret(&shop, &switch.to_lowercase(), "repository", &login);
        wait_until_synced(&app, &digest);
        assert_eq!(shop.config("plain").at("/data/value"), switch);
        wait_until_synced(&app, &publisher.manifests("stable", "next"));

        let notes =
            [&format!("{}/manifests:stable", registry.host), "manifests/base/a.yaml:text/yaml"];
        publisher.push(Tool::Oras, &notes);
        said.push(wait_for_notice(&app, "ComparisonError", "exactly one layer"));
        assert_eq!(shop.config("plain").at("/data/value"), "next");
    }
    spy.assert_kept(&shop, &said, &["hunter2"]);
}
