//! Git servers, and the ways to sign in there.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::{PrivatePkcs1KeyDer, pem::PemObject};
use tempfile::TempDir;

use super::*;

/// Commits `submodule` at its latest commit, with all else that has changed.
fn add_submodule(repo: &Repo, path: &str, url: &str, submodule: &Repo) -> String {
    for (name, value) in [("path", path), ("url", url)] {
        repo.git(&["config", "--file=.gitmodules", &format!("submodule.{path}.{name}"), value]);
    }
    std::fs::create_dir_all(repo.path().join(path)).unwrap();
    let entry = format!("160000,{},{path}", submodule.commit());
    repo.git(&["update-index", "--add", "--cacheinfo", &entry]);
    repo.commit()
}

/// A repository that holds the ConfigMap `name`.
fn holding(name: &str) -> Repo {
    let repo = Repo::new();
    repo.write("a.yaml", config(name, "1"));
    repo
}

/// A directory in which each repository is at `acme/NAME.git`.
fn forge(repos: &[(&str, &Repo)]) -> TempDir {
    let root = TempDir::new().unwrap();
    std::fs::create_dir(root.path().join("acme")).unwrap();
    for (name, repo) in repos {
        symlink(repo.path().join(".git"), root.path().join(format!("acme/{name}.git"))).unwrap();
    }
    root
}

#[test]
fn tags_win_over_branches_and_ranges_follow_new_ones() {
    let shop = Shop::open();
    let tag = |name: &str| {
        let commit = shop.repo.write("web/a.yaml", config("a", name)).commit();
        shop.repo.git(&["tag", name]);
        commit
    };
    let (first, own) = (tag("v1.0.0"), tag("web/1.5.0"));
    let app = shop.app("web", json!({"source": {"targetRevision": "1.*"}}));
    wait_until_synced(&app, &first);
    tag("v2.0.0");
    wait_until_synced(&app, &tag("v1.1.0"));
    app.patch(json!({"spec": {"source": {"tagPrefix": "web/"}}}));
    wait_until_synced(&app, &own);

    shop.repo.git(&["branch", "v1.0.0"]);
    app.patch(json!({"spec": {"source": {"targetRevision": "v1.0.0", "tagPrefix": null}}}));
    wait_for_notice(&app, "AmbiguousRevisionWarning", "the tag is used");
    wait_until_synced(&app, &first);
    app.patch(json!({"spec": {"source": {"targetRevision": "3.*"}}}));
    wait_for_notice(&app, "ComparisonError", "has no tag in the range");
    assert!(condition(&app.read(), "AmbiguousRevisionWarning").is_none());
}

#[test]
fn a_token_and_a_client_certificate_serve_for_submodules_on_their_own_server_only() {
    const TOKEN: &str = "hunter2-token";
    let (spy, shop) = Spy::on(&[]);
    let [beside, public, private] = ["beside", "public", "private"].map(holding);
    let (root, client) = (forge(&[("app", &shop.repo), ("beside", &beside)]), identity());
    let public_root = public.path().to_owned();
    let stranger = WebServer::serving(None, move |request| request.file_or_history(&public_root));
    let elsewhere = format!("Location: {}/.git/info/refs?service=git-upload-pack", stranger.url);
    let home = WebServer::serving(Some(&client), move |request| {
        if request.path.starts_with("/acme/moved") {
            return Answer::with_header(302, &elsewhere, "");
        }
        request.guarded(&format!("Bearer {TOKEN}"), root.path())
    });
    let locked = WebServer::start(&private);
    trust(&shop, &[&home.certificate, &stranger.certificate, &locked.certificate]);
    let project = shop.object(APP_PROJECT, "default");
    project.patch(json!({"spec": {"sourceRepos": [format!("{}/**", home.url)]}}));

    shop.repo.write("web/a.yaml", config("own", "1"));
    add_submodule(&shop.repo, "web/beside", "../beside.git", &beside);
    add_submodule(&shop.repo, "web/public", &format!("{}/.git", stranger.url), &public);
    let commit = add_submodule(&shop.repo, "private", &format!("{}/.git", locked.url), &private);
    let url = |name| format!("{}/acme/{name}.git", home.url);
    let source = json!({"source": {"repoURL": url("app"), "directory": {"recurse": true}}});
    let mut login = json!({"url": home.url, "bearerToken": TOKEN});
    put_secret(&shop, "home", "repo-creds", &login);
    let web = shop.app("web", source.clone());
    let mut said = vec![wait_for_notice(&web, "ComparisonError", "unable to access")];
    login["tlsClientCertData"] = client.cert.pem().into();
    login["tlsClientCertKey"] = client.signing_key.serialize_pem().into();
    put_secret(&shop, "home", "repo-creds", &login);
    wait_until_synced(&web, &commit);
    assert!(["own", "beside", "public"].iter().all(|name| shop.config(name).get().is_some()));

    let app = shop.app("private", source);
    said.push(wait_for_notice(&app, "ComparisonError", "the submodule private is missing"));
    put_secret(&shop, "locked", "repo-creds", &password_for(&locked.url));
    said.push(wait_for_notice(&app, "ComparisonError", "sourceRepos"));
    locked.assert_saw_no_login();
    project.patch(json!({"spec": {"sourceRepos": ["*"]}}));
    wait_until_synced(&app, &commit);
    assert!(shop.config("private").get().is_some());

    let moved = shop.app("moved", json!({"source": {"repoURL": url("moved")}}));
    said.push(wait_for_notice(&moved, "ComparisonError", "302"));
    stranger.assert_saw_no_login();
    moved.patch(json!({"spec": {"source": {"repoURL": home.url.replace("https", "oci") + "/a"}}}));
    wait_for_notice(&moved, "ComparisonError", "oras is not on towline's PATH");
    spy.assert_kept(&shop, &said, &["hunter2", "PRIVATE KEY"]);
}

#[test]
#[ignore = "needs sshd, which .ci/run provides"]
fn ssh_needs_a_known_host_and_gives_each_repository_its_own_key() {
    let (spy, shop) = Spy::on(&[on_path("ssh")]);
    let ([host, app_key, lib_key], lib) = (["ed25519"; 3].map(Key::new), holding("lib"));
    let server = Server::ssh(&host, &[(&app_key, &shop.repo), (&lib_key, &lib)]);
    let commit = add_submodule(&shop.repo, "web", "../lib.git", &lib);
    let user = stdout(Command::new("id").arg("-un"));
    let url = |name| format!("ssh://{user}@{}/{name}.git", server.host);
    let put_key = |name, key: &Key| {
        let fields = json!({"url": url(name), "sshPrivateKey": key.private.replace('\n', "\r\n")});
        put_secret(&shop, name, "repository", &fields);
    };
    let know = |key: &Key| {
        let line = format!("[{} {}", server.host.replace(':', "]:"), key.public);
        put_trust(&shop, "argocd-ssh-known-hosts-cm", "ssh_known_hosts", &line);
    };
    let app = shop.app("web", json!({"source": {"repoURL": url("app")}}));
    wait_for_notice(&app, "ComparisonError", "sshPrivateKey");
    know(&app_key);
    put_key("app", &host);
    wait_for_notice(&app, "ComparisonError", "check the server's entry in argocd-ssh-known-hosts");
    know(&host);
    let said = wait_for_notice(&app, "ComparisonError", "127.0.0.1: Permission denied");

    put_key("lib", &lib_key);
    put_key("app", &app_key);
    wait_until_synced(&app, &commit);
    assert!(shop.config("lib").get().is_some());
    spy.assert_kept(&shop, &[said], &["PRIVATE KEY"]);
}

/// Whether a request has a JSON Web Token of the app 7, as GitHub's documentation describes it.
fn proves(request: &WebRequest, key: &RsaKeyPair) -> bool {
    let token = request.header("authorization").trim_start_matches("Bearer ");
    let [_, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else { return false };
    let signed = token.rsplit_once('.').unwrap().0;
    let [claims, signature] =
        [claims, signature].map(|it| BASE64_URL_SAFE_NO_PAD.decode(it).unwrap());
    let claims: Value = serde_json::from_slice(&claims).unwrap();
    let from_now = |name| claims[name].as_i64().unwrap() - jiff::Timestamp::now().as_second();
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public());
    key.verify(signed.as_bytes(), &signature).is_ok()
        && claims["iss"] == "7"
        && from_now("iat") <= 0
        && (1..=600).contains(&from_now("exp"))
}

#[test]
#[ignore = "needs tinyproxy and ssh-keygen, which .ci/run provides"]
fn a_github_app_signs_in_through_a_proxy_and_renews_its_token() {
    let (spy, shop) = Spy::on(&[]);
    let (key, proxy, root) = (Key::new("rsa"), Server::proxy(), forge(&[("app", &shop.repo)]));
    let der = PrivatePkcs1KeyDer::from_pem_slice(key.private.as_bytes()).unwrap();
    let pair = RsaKeyPair::from_der(der.secret_pkcs1_der()).unwrap();
    let issued = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&issued);
    let github = WebServer::serving(None, move |request| {
        let Some(path) = request.path.strip_prefix("/api/v3") else {
            let token = format!("hunter2-{}", count.load(Ordering::SeqCst));
            return request.guarded(&basic("x-access-token", &token), root.path());
        };
        match (request.method.as_str(), path) {
            _ if !proves(request, &pair) => Answer::new(401, request.header("authorization")),
            ("GET", "/users/acme/installation") => Answer::new(200, r#"{"id": 42}"#),
            ("POST", "/app/installations/42/access_tokens") => {
                // The first is near its end already.
                let number = count.fetch_add(1, Ordering::SeqCst) + 1;
                let life = jiff::SignedDuration::from_mins(if number == 1 { 1 } else { 60 });
                let (token, end) = (format!("hunter2-{number}"), jiff::Timestamp::now() + life);
                Answer::new(201, json!({"token": token, "expires_at": end}).to_string())
            }
            _ => Answer::new(404, ""),
        }
    });
    trust(&shop, &[&github.certificate]);
    let put_app = |id: &str, proxy_password: &str| {
        let fields = json!({
            "url": format!("{}/acme", github.url),
            "githubAppID": id,
            "githubAppPrivateKey": key.private,
            "githubAppEnterpriseBaseUrl": format!("{}/api/v3", github.url),
            "proxy": format!("http://{USER}:{proxy_password}@{}", proxy.host),
        });
        put_secret(&shop, "github", "repo-creds", &fields);
    };
    let commit = shop.repo.write("web/a.yaml", config("a", "1")).commit();
    put_app("7", "hunter2wrong");
    let app =
        shop.app("web", json!({"source": {"repoURL": format!("{}/acme/app.git", github.url)}}));
    let mut said = vec![wait_for_notice(&app, "ComparisonError", "tunnel")];
    put_app("8", PROXY_PASSWORD);
    said.push(wait_for_notice(&app, "ComparisonError", "github: GitHub refuses the app"));
    put_app("7", PROXY_PASSWORD);
    wait_until_synced(&app, &commit);

    let tunnels = || proxy.process.log().matches("CONNECT 127.0.0.1").count();
    let before = tunnels();
    wait_until_synced(&app, &shop.repo.write("web/a.yaml", config("a", "2")).commit());
    assert_eq!(issued.load(Ordering::SeqCst), 2);
    assert!(tunnels() > before, "Git went around the proxy");
    // Every JSON Web Token starts with the last of these.
    spy.assert_kept(&shop, &said, &["hunter2", "PRIVATE KEY", "eyJ"]);
}

#[test]
fn large_files_come_from_a_store_that_never_sees_the_login() {
    let (spy, shop) = Spy::on(&[tool(Tool::GitLfs)]);
    let (stored, root) = (Repo::new(), forge(&[("app", &shop.repo)]));
    let stored_root = stored.path().to_owned();
    let store = WebServer::serving(None, move |request| request.file_or_history(&stored_root));
    let store_url = store.url.clone();
    let server = WebServer::serving(None, move |request| {
        let login = basic(USER, PASSWORD);
        if !request.path.ends_with("/objects/batch") || request.header("authorization") != login {
            return request.guarded(&login, root.path());
        }
        let mut batch: Value = serde_json::from_slice(&request.body).unwrap();
        for object in batch["objects"].as_array_mut().unwrap() {
            let href = format!("{store_url}/{}?signature=hunter2", object["oid"].as_str().unwrap());
            object["actions"] = json!({"download": {"href": href}});
        }
        let objects = json!({"objects": batch["objects"]}).to_string();
        Answer::with_header(200, "Content-Type: application/vnd.git-lfs+json", &objects)
    });
    trust(&shop, &[&server.certificate, &store.certificate]);
    let commit_pointer = |content: &str, size: usize| {
        let hash = hex::encode(digest(&SHA256, content.as_bytes()));
        let pointer =
            format!("version https://git-lfs.github.com/spec/v1\noid sha256:{hash}\nsize {size}\n");
        shop.repo.write(".gitattributes", "*.yaml filter=lfs").write("web/a.yaml", pointer);
        (shop.repo.commit(), hash)
    };
    let content = config("large", "1").to_string();
    let (commit, hash) = commit_pointer(&content, content.len());
    stored.write(&hash, content);
    let mut login = password_for(&format!("{}/acme/app.git", server.url));
    login["enableLfs"] = "true".into();
    login["forceHttpBasicAuth"] = "true".into();
    put_secret(&shop, "app", "repository", &login);
    let app = shop.app("web", json!({"source": {"repoURL": login["url"]}}));
    wait_until_synced(&app, &commit);

    commit_pointer("lost", 4);
    let said = wait_for_notice(&app, "ComparisonError", "git-lfs failed: a file cannot be");
    commit_pointer("huge", 1 << 30);
    wait_for_notice(&app, "ComparisonError", "larger than the limit of 512 MiB");
    assert!(shop.config("large").get().is_some());
    store.assert_saw_no_login();
    spy.assert_kept(&shop, &[said], &["hunter2", &basic(USER, PASSWORD)]);
}
