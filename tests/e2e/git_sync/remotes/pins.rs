//! A rolling set on a spoke, which pins charts and artifacts and goes by its Applications' own status.

use super::{registries::Publisher, *};

#[test]
#[ignore = "needs docker-registry, which .ci/run provides"]
fn ranges_and_tags_are_pinned_and_staged() {
    let (shop, charts) =
        (Shop::with(|agent| with_tools(agent).flag("--git-poll-interval", "2s")), Repo::new());
    let (server, own) = (WebServer::start(&charts), identity());
    let registry = Server::registry(Some(&own));
    let publisher = Publisher::new(&registry, Some(&own));
    let publish = |version: &str| {
        package_chart(&charts, version);
        helm(&charts, &["repo", "index", "."]);
    };
    publish("1.0.0");
    publisher.chart("2.0.0");
    let digest = publisher.manifests("stable", "1");
    trust(&shop, &[&server.certificate, &own.cert.pem()]);
    let in_registry = |name: &str| format!("oci://{}/{name}", registry.host);
    put_secret(&shop, "registry", "repo-creds", &password_for(&format!("oci://{}", registry.host)));

    let elements = json!([
        {"name": "index", "url": server.url, "chart": "web", "path": "", "revision": "1.*"},
        {"name": "registry", "url": in_registry("charts"), "chart": "web", "path": "", "revision": "2.*"},
        {"name": "artifact", "url": in_registry("manifests"), "chart": "", "path": "base", "revision": "stable"},
    ]);
    let source = json!({"repoURL": "{{url}}", "chart": "{{chart}}", "path": "{{path}}", "targetRevision": "{{revision}}"});
    let spec = shop.manifest("", json!({"source": source}))["spec"].take();
    let first =
        json!({"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["artifact"]}]});
    let set = shop.put(json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "pinned"},
        "spec": {
            "generators": [{"list": {"elements": elements}}],
            "strategy": {"type": "RollingSync", "rollingSync": {"steps": [first, {}]}},
            "template": {"metadata": {"name": "{{name}}", "labels": {"name": "{{name}}"}}, "spec": spec},
        },
    }));
    let says = |type_: &str, words: &str| {
        let is_said = |it: &Value| it["message"].as_str().unwrap().contains(words);
        set.wait(&format!("it says {words:?}"), |set| condition(set, type_).is_some_and(is_said));
    };
    let pins = || {
        ["index", "registry", "artifact"]
            .map(|name| shop.object(APPLICATION, name).at("/spec/source/targetRevision"))
    };
    says("ErrorOccurred", "answers 401 for index.yaml");
    let mut login = password_for(&server.url);
    login["type"] = json!("helm");
    put_secret(&shop, "charts", "repository", &login);
    says("RolloutProgressing", "has completed");
    assert_eq!(pins(), ["1.0.0", "2.0.0", &digest]);

    set.patch(json!({"metadata": {"annotations": {"towline.dev/approve-steps": "2"}}}));
    publisher.manifests("stable", "2");
    publisher.chart("2.1.0");
    publish("1.1.0");
    wait_until_synced(&shop.object(APPLICATION, "index"), "1.1.0");
    says("RolloutProgressing", "waits for approval");
    assert_eq!(pins(), ["1.1.0", "2.1.0", &digest]);
    assert_eq!(shop.config("plain").at("/data/value"), "1");
}
