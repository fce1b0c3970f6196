//! `kustomize.buildOptions`, and what they let a kustomization reach.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use towline_sandbox::Tool;

use super::{
    sources::write_chart,
    web_server::{PASSWORD, USER, WebServer},
    *,
};

const FAILED: &str = "ComparisonError";
const IGNORED: &str = "IgnoredOptionWarning";
const USUAL: &str = "--enable-helm --load-restrictor LoadRestrictionsNone";

fn argocd_cm(options: &str) -> Value {
    let data = json!({"kustomize.buildOptions": options});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": data})
}

#[test]
fn build_options_reach_all_of_the_repository_and_nothing_else() {
    let (shop, outside) = (Shop::with_tools(), Repo::new());
    write_chart(&shop.repo, "charts/local", "1.0.0", "");
    let chart = json!({
        "name": "local",
        "releaseName": "web",
        "valuesInline": {"b": 2},
        "additionalValuesFiles": ["../shared/values.yaml"],
    });
    let mut kustomization = json!({
        "namespace": shop.namespace(),
        "resources": ["../shared/a.yaml"],
        "configMapGenerator": [{"name": "made", "files": ["../shared/note.txt"]}],
        "generatorOptions": {"disableNameSuffixHash": true},
        "helmGlobals": {"chartHome": "../charts"},
        "helmCharts": [chart],
    });
    let commit = shop
        .repo
        .write("charts/local/values.yaml", "{a: 1, b: 1, c: 1}")
        .write("shared/values.yaml", "c: 3")
        .write("shared/note.txt", "text")
        .write("shared/a.yaml", config("a", "1"))
        .write("web/kustomization.yaml", &kustomization)
        .write("plain/a.yaml", config("plain", "1"))
        .commit();
    let (app, plain) = (shop.app("web", json!({})), shop.app("plain", json!({})));
    wait_for_notice(&app, FAILED, "needs --load-restrictor LoadRestrictionsNone");
    shop.put(argocd_cm("--load-restrictor=LoadRestrictionsNone"));
    wait_for_notice(&app, FAILED, "Helm charts need --enable-helm");

    shop.put(argocd_cm(&format!("{USUAL} --enable-exec --new")));
    wait_until_synced(&app, &commit);
    assert!(wait_for_notice(&app, IGNORED, "--new").contains("--allow-kustomize-options"));
    assert_eq!(refresh(&plain, "hard")["status"]["conditions"], Value::Null);
    let data = shop.config("web-local").at("/data");
    assert_eq!(json!([data["a"], data["b"], data["c"]]), json!(["1", "2", "3"]));
    assert_eq!(data["cluster"], format!("{} true", shop.namespace()));
    assert_eq!(shop.config("made").at("/data/note.txt"), "text");
    app.patch(json!({"spec": {"source": {"kustomize": {"apiVersions": ["a/v1"]}}}}));
    shop.config("web-local").wait_for("/data/cluster", format!("{} false", shop.namespace()));

    let file = outside.write("a.yaml", "c: hunter2").path().join("a.yaml");
    let mistakes = [
        ("/configMapGenerator/0/files/0", json!(file), "leads out of the repository"),
        ("/helmCharts/0/releaseName", json!(format!("--values={}", file.display())), "a dash"),
        ("/helmGlobals/chartHome", json!(outside.path()), "leads out of the repository"),
        ("/helmCharts/0/name", json!("absent"), "has no repo"),
    ];
    for (pointer, value, words) in mistakes {
        let mut wrong = kustomization.clone();
        *wrong.pointer_mut(pointer).unwrap() = value;
        shop.repo.write("web/kustomization.yaml", wrong).commit();
        assert!(wait_for_notice(&app, FAILED, words).starts_with("web/kustomization.yaml"));
    }
    kustomization["helmCharts"][0]["valuesInline"] = json!({"b": "hunter2"});
    shop.repo.write("charts/local/templates/bad.yaml", "{{ fail .Values.b }}");
    shop.repo.write("web/kustomization.yaml", kustomization).commit();
    assert!(!wait_for_notice(&app, FAILED, "Helm cannot render").contains("hunter2"));
    assert_eq!(shop.config("web-local").at("/data/c"), "3");
}

#[test]
fn private_bases_and_charts_are_fetched_with_their_secrets() {
    let (shop, remote) = (Shop::with_tools(), Repo::new());
    let server = WebServer::start(&remote);
    write_chart(&remote, "src/web", "1.2.0", "");
    remote.write("src/web/values.yaml", "a: 1").write("src/web/prod.yaml", "a: prod");
    for args in [&["package", "src/web"][..], &["repo", "index", "."]] {
        let mut helm = Command::new(tool(Tool::Helm));
        stdout(helm.env("HOME", remote.path()).current_dir(remote.path()).args(args));
    }
    let chart = json!({"name": "web", "repo": server.url, "version": "1.2.0", "releaseName": "base", "valuesFile": "charts/web-1.2.0/web/prod.yaml"});
    remote
        .write("base/kustomization.yaml", json!({"resources": ["a.yaml"], "helmCharts": [chart]}));
    remote.write("base/a.yaml", config("a", "tagged")).commit();
    remote.git(&["tag", "v1"]);
    remote.write("base/a.yaml", config("a", "latest")).commit();

    let base = format!("{}/.git//base?ref=v1", server.url);
    let latest = json!({"name": "web", "repo": server.url, "releaseName": "own"});
    let kustomization = json!({"resources": [base], "helmCharts": [latest]});
    let commit = shop.repo.write("web/kustomization.yaml", kustomization).commit();
    shop.put(argocd_cm("--enable-helm"));
    let trust = json!({"127.0.0.1": server.certificate});
    shop.put(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-tls-certs-cm"}, "data": trust}));
    let app = shop.app("web", json!({}));
    wait_for_notice(&app, FAILED, "web/kustomization.yaml: a remote base cannot be fetched");

    let login = json!({"url": server.url, "username": USER, "password": PASSWORD});
    let metadata =
        json!({"name": "login", "labels": {"argocd.argoproj.io/secret-type": "repo-creds"}});
    shop.put(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login}),
    );
    wait_until_synced(&app, &commit);
    assert_eq!(shop.config("a").at("/data/value"), "tagged");
    assert_eq!(shop.config("base-web").at("/data/a"), "\"prod\"");
    assert_eq!(shop.config("own-web").at("/data/a"), "1");

    // The Secret is not for a project that may not use the repository.
    let project = shop.object(APP_PROJECT, "default");
    project.patch(json!({"spec": {"sourceRepos": [shop.repo.url()]}}));
    shop.repo.write("web/note.txt", "").commit();
    // The agent may have rendered the commit before it heard of the project.
    eventually("the render fails", || condition(&refresh(&app, "hard"), FAILED).is_some());
    wait_for_notice(&app, FAILED, "wants a login");
    assert!(!format!("{}{}", app.read(), shop.agent.logs()).contains("hunter2"));
}

#[test]
fn the_application_that_manages_the_options_can_always_mend_them() {
    let shop = Shop::with_tools();
    write_chart(&shop.repo, "argocd/charts/local", "1.0.0", "");
    let kustomization = "resources: [../cm.yaml]\nhelmCharts: [{name: local, releaseName: a}]";
    shop.repo.write("argocd/charts/local/values.yaml", "a: 1");
    shop.repo.write("argocd/kustomization.yaml", kustomization);
    shop.put(argocd_cm(USUAL));
    let commit = shop.repo.write("cm.yaml", argocd_cm(USUAL)).commit();
    let app = shop.app("argocd", json!({}));
    wait_until_synced(&app, &commit);
    for options in ["--enable-hlem", "--enable-helm --helm-command=./mine", USUAL] {
        wait_until_synced(&app, &shop.repo.write("cm.yaml", argocd_cm(options)).commit());
        assert_eq!(shop.config("argocd-cm").at("/data/kustomize.buildOptions"), options);
    }
}

#[test]
fn a_command_runs_only_if_the_agent_allows_it() {
    let allow = |agent| {
        with_tools(agent)
            .flag("--allow-kustomize-options", "enable-alpha-plugins,enable-exec")
            .flag("--plugin-env", "GREETING")
            .env("GREETING", "hello")
    };
    for (shop, is_allowed) in [(Shop::with_tools(), false), (Shop::with(allow), true)] {
        let marks = Repo::new();
        let function = json!({"config.kubernetes.io/function": "exec: {path: ./make.sh}"});
        let generator = json!({"apiVersion": "a.test/v1", "kind": "Maker", "metadata": {"name": "a", "annotations": function}});
        let (mark, made) = (marks.path().join("ran"), config("made", "$GREETING $ARGOCD_APP_NAME"));
        shop.repo
            .write("web/kustomization.yaml", "generators: [maker.yaml]")
            .write("web/maker.yaml", generator)
            .write(
                "web/make.sh",
                format!("#!/bin/sh\ntouch {}\ncat <<END\n{made}\nEND\n", mark.display()),
            );
        let executable = fs::Permissions::from_mode(0o755);
        fs::set_permissions(shop.repo.path().join("web/make.sh"), executable).unwrap();
        shop.repo.commit();
        shop.put(argocd_cm("--enable-alpha-plugins --enable-exec"));
        let app = shop.app("web", json!({}));
        if is_allowed {
            shop.config("made").wait_for("/data/value", "hello web");
            // With this option alone, Kustomize would skip the program and succeed.
            shop.put(argocd_cm("--enable-alpha-plugins"));
            wait_for_notice(&app, FAILED, "needs --enable-exec");
            assert!(shop.config("made").get().is_some());
        } else {
            wait_for_notice(&app, FAILED, "--allow-kustomize-options");
        }
        assert_eq!(mark.exists(), is_allowed);
    }
}

#[test]
fn files_in_the_directory_choose_the_tool_and_its_options() {
    let shop = Shop::with_tools();
    write_chart(&shop.repo, "web", "1.0.0", "");
    let commit = shop
        .repo
        .write("web/d.yaml", deployment("web", "app:1"))
        .write(
            "web/kustomization.yaml",
            "resources: [d.yaml]\nimages: [{name: zone/app, newName: mirror/app}]",
        )
        .commit();
    let app = shop.app("web", json!({}));
    assert_eq!(wait_until_synced(&app, &commit)["status"]["sourceType"], "Kustomize");

    shop.repo.write("web/.argocd-source.yaml", "kustomize: {images: ['app=zone/app:1']}");
    shop.repo
        .write("web/.argocd-source-web.yaml", "kustomize: {images: ['app=zone/app:2']}")
        .commit();
    let web = shop.object(DEPLOYMENT, "web");
    web.wait_for("/spec/template/spec/containers/0/image", "mirror/app:2");
    shop.repo.write("web/.argocd-source-web.yaml", "kustomize: [").commit();
    wait_for_notice(&app, FAILED, "web/.argocd-source-web.yaml, line");
    assert!(web.get().is_some());
}
