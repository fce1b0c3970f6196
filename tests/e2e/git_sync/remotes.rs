//! Repositories on servers, with Argo CD's Secrets.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::{env, fs};

use towline_sandbox::Tool;

use super::sources::write_chart;
use super::web_server::{PASSWORD, USER, WebServer};
use super::*;

fn put_secret(shop: &Shop, type_: &str, fields: &Value) {
    let metadata =
        json!({"name": "repository", "labels": {"argocd.argoproj.io/secret-type": type_}});
    shop.put(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": fields}),
    );
}

fn put_trust(shop: &Shop, name: &str, key: &str, text: &str) {
    shop.put(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {key: text}}));
}

#[test]
fn https_needs_a_trusted_certificate_and_the_right_password() {
    let shop = Shop::open();
    let (server, commit) =
        (WebServer::start(&shop.repo), shop.repo.write("web/a.yaml", config("a", "1")).commit());
    let app = shop.app("web", json!({"source": {"repoURL": format!("{}/.git", server.url)}}));
    wait_for_notice(&app, "ComparisonError", "certificate");
    put_trust(&shop, "argocd-tls-certs-cm", "127.0.0.1", &server.certificate);
    wait_for_notice(&app, "ComparisonError", "wants a login");

    let login = |password: &str| json!({"url": server.url, "username": USER, "password": password});
    put_secret(&shop, "repo-creds", &login("hunter2"));
    wait_for_notice(&app, "ComparisonError", "Authentication failed");
    put_secret(&shop, "repo-creds", &login(&format!("{PASSWORD}\n")));
    wait_until_synced(&app, &commit);
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("a", "2")).commit());
    assert!(!format!("{}{}", app.read(), shop.agent.logs()).contains("hunter2"));
}

/// It stands in for `ssh`: it checks what it is given, and runs the remote command here.
const SSH: &str = r#"#!/bin/sh
grep -qx 'HostName git.invalid' "$2" && grep -qx 'StrictHostKeyChecking yes' "$2" || exit 1
HOSTS="${2%/*}/hosts-1" KEY="${2%/*}/key-1"
grep -qx 'git.invalid key' "$HOSTS" || { echo 'Host key verification failed.' >&2; exit 1; }
grep -qx hunter2 "$(find "$KEY" -perm 600)" || exit 1
for command; do :; done
exec sh -c "git ${command#git-}"
"#;

#[test]
fn ssh_is_given_a_private_key_file_and_the_known_hosts() {
    let bin = tempfile::tempdir().unwrap();
    fs::write(bin.path().join("ssh"), SSH).unwrap();
    fs::set_permissions(bin.path().join("ssh"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", bin.path().display(), env::var("PATH").unwrap());
    let shop = Shop::with(|agent| agent.env("PATH", path));
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    let url = format!("git@git.invalid:{}", shop.repo.path().display());
    let app = shop.app("web", json!({"source": {"repoURL": url}}));
    wait_for_notice(&app, "ComparisonError", "sshPrivateKey");

    let key = "-----BEGIN KEY-----\r\nhunter2\r\n-----END KEY-----";
    put_secret(&shop, "repository", &json!({"url": url, "sshPrivateKey": key}));
    wait_for_notice(&app, "ComparisonError", "Host key verification failed");
    put_trust(&shop, "argocd-ssh-known-hosts-cm", "ssh_known_hosts", "git.invalid key");
    wait_until_synced(&app, &commit);
}

#[test]
fn charts_come_from_a_helm_repository_by_version_or_range() {
    let (shop, charts) =
        (Shop::with(|agent| with_tools(agent).flag("--git-poll-interval", "2s")), Repo::new());
    let server = WebServer::start(&charts);
    let publish = |version: &str| {
        write_chart(&charts, "src/web", version, "");
        charts
            .write("src/web/values.yaml", format!("version: {version}"))
            .write("src/web/prod.yaml", "tier: 1");
        for args in [&["package", "src/web"][..], &["repo", "index", "."]] {
            stdout(
                Command::new(tool(Tool::Helm))
                    .env("HOME", charts.path())
                    .current_dir(charts.path())
                    .args(args),
            );
        }
    };
    publish("1.0.0");
    let source = json!({"repoURL": server.url, "path": null, "chart": "web", "targetRevision": "1.*", "helm": {"valueFiles": ["prod.yaml"]}});
    let app = shop.app("app", json!({"source": source}));
    wait_for_notice(&app, "ComparisonError", "cannot read");

    put_trust(&shop, "argocd-tls-certs-cm", "127.0.0.1", &server.certificate);
    put_secret(
        &shop,
        "repository",
        &json!({"type": "helm", "url": server.url, "username": USER, "password": PASSWORD}),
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
}
