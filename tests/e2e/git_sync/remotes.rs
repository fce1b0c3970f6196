//! Repositories on servers, with Argo CD's Secrets.

mod ancestry;
mod git;
mod pins;
mod registries;
mod servers;
mod spy;
mod values;

use std::process::Command;

use towline_sandbox::Tool;

use self::servers::{Key, PROXY_PASSWORD, Server};
use self::spy::{Spy, on_path};
use super::sources::write_chart;
use super::web_server::{Answer, Identity, PASSWORD, USER, WebRequest, WebServer, basic, identity};
use super::*;

fn put_secret(shop: &Shop, name: &str, type_: &str, fields: &Value) {
    let metadata = json!({"name": name, "labels": {"argocd.argoproj.io/secret-type": type_}});
    shop.put(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": fields}),
    );
}

/// The fields of a Secret that signs in as [`USER`].
fn password_for(url: &str) -> Value {
    json!({"url": url, "username": USER, "password": PASSWORD})
}

fn put_trust(shop: &Shop, name: &str, key: &str, text: &str) {
    shop.put(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {key: text}}));
}

fn trust(shop: &Shop, certificates: &[&str]) {
    put_trust(shop, "argocd-tls-certs-cm", "127.0.0.1", &certificates.concat());
}

fn helm(dir: &Repo, args: &[&str]) {
    stdout(
        Command::new(tool(Tool::Helm)).env("HOME", dir.path()).current_dir(dir.path()).args(args),
    );
}

/// Makes `web-VERSION.tgz`, whose ConfigMap has that version.
fn package_chart(dir: &Repo, version: &str) {
    write_chart(dir, "src/web", version, "");
    dir.write("src/web/values.yaml", format!("version: {version}"))
        .write("src/web/prod.yaml", "tier: 1");
    helm(dir, &["package", "src/web"]);
}

#[test]
fn https_needs_a_trusted_certificate_and_the_right_password() {
    let shop = Shop::open();
    let (server, commit) =
        (WebServer::start(&shop.repo), shop.repo.write("web/a.yaml", config("a", "1")).commit());
    let app = shop.app("web", json!({"source": {"repoURL": format!("{}/.git", server.url)}}));
    wait_for_notice(&app, "ComparisonError", "certificate");
    trust(&shop, &[&server.certificate]);
    wait_for_notice(&app, "ComparisonError", "wants a login");

    let login = |password: &str| json!({"url": server.url, "username": USER, "password": password});
    put_secret(&shop, "server", "repo-creds", &login("hunter2"));
    wait_for_notice(&app, "ComparisonError", "Authentication failed");
    put_secret(&shop, "server", "repo-creds", &login(&format!("{PASSWORD}\n")));
    wait_until_synced(&app, &commit);
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("a", "2")).commit());
    assert!(!format!("{}{}", app.read(), shop.agent.logs()).contains("hunter2"));
}

#[test]
fn charts_come_from_a_helm_repository_by_version_or_range() {
    let (shop, charts) =
        (Shop::with(|agent| with_tools(agent).flag("--git-poll-interval", "2s")), Repo::new());
    let server = WebServer::start(&charts);
    let publish = |version: &str| {
        package_chart(&charts, version);
        helm(&charts, &["repo", "index", "."]);
    };
    publish("1.0.0");
    let source = json!({"repoURL": server.url, "path": null, "chart": "web", "targetRevision": "1.*", "helm": {"valueFiles": ["prod.yaml"]}});
    let app = shop.app("app", json!({"source": source}));
    wait_for_notice(&app, "ComparisonError", "cannot read");

    trust(&shop, &[&server.certificate]);
    put_secret(
        &shop,
        "charts",
        "repository",
        &json!({"type": "helm", "name": "stable", "url": server.url, "username": USER, "password": PASSWORD}),
    );
    wait_until_synced(&app, "1.0.0");
    assert_eq!(shop.config("app-web").at("/data/tier"), "1");
    publish("1.1.0");
    wait_until_synced(&app, "1.1.0");
    app.patch(json!({"spec": {"source": {"targetRevision": "1.0.0"}}}));
    wait_until_synced(&app, "1.0.0");
    assert_eq!(shop.config("app-web").at("/data/version"), "\"1.0.0\"");
    app.patch(json!({"spec": {"source": {"targetRevision": "9.0.0"}}}));
    wait_for_notice(&app, "ComparisonError", "web: the repository has no such chart");
    app.patch(json!({"spec": {"source": {"targetRevision": "1.0.0", "helm": {"values": "["}}}}));
    let pull = format!("run: helm pull --untar --repo={} --version=1.0.0 -- web && ", server.url);
    wait_for_notice(&app, "ComparisonError", &pull);

    write_chart(
        &shop.repo,
        "umbrella",
        "1.0.0",
        &format!("dependencies: [{{name: web, version: 1.1.0, repository: '{}'}}]", server.url),
    );
    let commit = shop.repo.commit();
    wait_until_synced(&shop.app("umbrella", json!({})), &commit);
    assert_eq!(shop.config("umbrella-web").at("/data/version"), "\"1.1.0\"");

    for (alias, version) in [("@stable", "1.0.0"), ("alias:stable", "1.1.0")] {
        let dependency =
            format!("dependencies: [{{name: web, version: {version}, repository: '{alias}'}}]");
        write_chart(&shop.repo, "umbrella", "1.0.0", &dependency);
        shop.repo.commit();
        shop.config("umbrella-web").wait_for("/data/version", format!("{version:?}"));
    }
    write_chart(
        &shop.repo,
        "umbrella",
        "1.0.0",
        "dependencies: [{name: web, repository: '@other'}]",
    );
    shop.repo.commit();
    let refusal = "umbrella/Chart.yaml: no repository Secret has the name \"other\"";
    wait_for_notice(&shop.object(APPLICATION, "umbrella"), "ComparisonError", refusal);

    shop.object(APP_PROJECT, "default").patch(json!({"spec": {"sourceRepos": [shop.repo.url()]}}));
    wait_for_notice(&app, "InvalidSpecError", "sourceRepos");
    write_chart(
        &shop.repo,
        "umbrella",
        "1.0.0",
        "dependencies: [{name: web, repository: '@stable'}]",
    );
    shop.repo.commit();
    wait_for_notice(&shop.object(APPLICATION, "umbrella"), "ComparisonError", "sourceRepos");
}
