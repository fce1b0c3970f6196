//! ConfigManagementPlugins that the cluster's admin has given to the agent.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{
    web_server::{PASSWORD, USER, WebServer},
    *,
};

const FAILED: &str = "ComparisonError";

pub(super) fn shell(script: &str) -> Value {
    json!({"command": ["sh", "-c"], "args": [script]})
}

pub(super) fn plugin(name: &str, spec: &Value) -> Value {
    let kind = "ConfigManagementPlugin";
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Prints a ConfigMap with the Application's name, and `value` as the shell expands it.
fn printing(value: &str) -> Value {
    shell(&format!("cat <<END\n{}\nEND", config("$ARGOCD_APP_NAME", value)))
}

fn shop_with(plugins: &Repo) -> Shop {
    Shop::with(|agent| {
        let agent = agent.flag("--plugins", plugins.path()).flag("--plugin-env", "GIVEN");
        agent.env("GIVEN", "given").env("WITHHELD", "hunter2")
    })
}

#[test]
fn a_named_plugin_runs_on_a_copy_under_argo_cds_variables() {
    let plugins = Repo::new();
    let spec = json!({
        "version": "v1",
        "init": shell("echo noise; test ! -x run.sh && echo more >> note.txt && sh run.sh"),
        "generate": printing("$(echo $(cat note.txt)) $ARGOCD_ENV_A $PARAM_LIST_0 $GIVEN$WITHHELD ${KUBE_VERSION%%.*}"),
    });
    plugins.write("notes/plugin.yaml", plugin("notes", &spec)).write("broken.yaml", "[");
    let shop = shop_with(&plugins);
    shop.repo.write("web/note.txt", "text\n").write("web/run.sh", "true");
    let executable = fs::Permissions::from_mode(0o755);
    fs::set_permissions(shop.repo.path().join("web/run.sh"), executable).unwrap();
    let commit = shop.repo.commit();
    let options = json!({
        "name": "notes-v1",
        "env": [{"name": "A", "value": "in-$ARGOCD_APP_SOURCE_PATH"}],
        "parameters": [{"name": "list", "array": ["first"]}],
    });
    let apps = ["a", "b"].map(|name| {
        let app = shop.app(name, json!({"source": {"path": "web", "plugin": options}}));
        assert_eq!(wait_until_synced(&app, &commit)["status"]["sourceType"], "Plugin");
        assert_eq!(shop.config(name).at("/data/value"), "text more in-web first given 1");
        app
    });

    shop.repo.write("web/run.sh", "echo hunter2; echo hunter2 >&2; exit 3").commit();
    wait_for_notice(&apps[0], FAILED, "web: the init command of the plugin notes-v1 failed");
    apps[1].patch(json!({"spec": {"source": {"plugin": {"name": "notes"}}}}));
    assert!(wait_for_notice(&apps[1], FAILED, "no usable plugin").contains("broken.yaml"));
    assert!(!format!("{}{}", apps[0].read(), shop.agent.logs()).contains("hunter2"));
    assert!(shop.config("a").get().is_some());
}

#[test]
fn plugins_discover_directories_and_a_bad_file_stops_only_those() {
    let plugins = Repo::new();
    let rules = [
        ("name", json!({"fileName": "./*.name"})),
        ("glob", json!({"find": {"glob": "**/*.glob"}})),
        ("command", json!({"find": shell("ls *.command")})),
    ];
    let define = |name: &str, discover: &Value| {
        let spec = json!({"discover": discover, "generate": printing(name)});
        plugins.write(&format!("{name}.yaml"), plugin(name, &spec));
    };
    for (name, discover) in &rules {
        define(name, discover);
    }
    let shop = shop_with(&plugins);
    for file in ["name/a.name", "glob/b/c/a.glob", "command/a.command"] {
        shop.repo.write(file, "");
    }
    shop.repo.write("name/a.yaml", config("unrendered", "1"));
    let commit = shop.repo.write("plain/a.yaml", config("plain", "plain")).commit();
    let [name, glob, _, plain] = ["name", "glob", "command", "plain"].map(|name| {
        let app = shop.app(name, json!({}));
        wait_until_synced(&app, &commit);
        assert_eq!(shop.config(name).at("/data/value"), name);
        app
    });

    plugins.write("name.yaml", "[");
    let commit = shop.repo.write("other", "").commit();
    wait_for_notice(&name, FAILED, "name.yaml: line");
    wait_until_synced(&glob, &commit);
    wait_until_synced(&plain, &commit);
    assert!(condition(&refresh(&name, "hard"), FAILED).is_some());
    assert!(shop.config("name").get().is_some() && shop.config("unrendered").get().is_none());
    define("name", &rules[0].1);
    wait_until_synced(&name, &commit);

    fs::remove_file(plugins.path().join("name.yaml")).unwrap();
    refresh(&name, "hard");
    wait_for_notice(&name, FAILED, "no plugin discovers");
    assert!(shop.config("name").get().is_some() && shop.config("unrendered").get().is_none());
}

#[test]
fn a_plugin_gets_git_credentials_only_if_its_file_says_so() {
    let plugins = Repo::new();
    for (name, provides) in [("with", true), ("without", false)] {
        let init = shell("git ls-remote $ARGOCD_APP_SOURCE_REPO_URL");
        let spec = json!({"provideGitCreds": provides, "init": init, "generate": printing("")});
        plugins.write(&format!("{name}.yaml"), plugin(name, &spec));
    }
    let shop = shop_with(&plugins);
    let (server, commit) = (WebServer::start(&shop.repo), shop.repo.write("a", "").commit());
    let url = format!("{}/.git", server.url);
    let login = json!({"url": url, "username": USER, "password": PASSWORD, "insecure": "true"});
    let metadata =
        json!({"name": "login", "labels": {"argocd.argoproj.io/secret-type": "repository"}});
    shop.put(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login}),
    );
    let [with, without] = ["with", "without"].map(|name| {
        shop.app(name, json!({"source": {"repoURL": url, "path": ".", "plugin": {"name": name}}}))
    });
    wait_until_synced(&with, &commit);
    wait_for_notice(&without, FAILED, "the init command");
}
