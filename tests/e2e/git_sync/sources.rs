//! Revisions, Kustomize, Helm and several sources.

use std::process::Command;

use super::{
    plugins::{plugin, shell},
    *,
};

const TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Name }}
data:
  {{- range $name, $value := omit .Values "global" }}
  {{ $name }}: {{ toJson $value | quote }}
  {{- end }}
  cluster: "{{ .Release.Namespace }} {{ .Capabilities.APIVersions.Has "argoproj.io/v1alpha1/Application" }}"
"#;

pub(super) fn write_chart(repo: &Repo, dir: &str, version: &str, more: &str) {
    let name = dir.rsplit('/').next().unwrap();
    repo.write(
        &format!("{dir}/Chart.yaml"),
        format!("apiVersion: v2\nname: {name}\nversion: {version}\n{more}"),
    );
    repo.write(&format!("{dir}/templates/config.yaml"), TEMPLATE);
}

#[test]
fn a_revision_is_a_branch_a_tag_a_ref_or_a_commit() {
    let shop = Shop::open();
    let commit = |value| {
        shop.repo.write("web/deep/a.yml", config("a", value)).write("web/not.yaml", "[").commit()
    };
    let (plain, tagged) = (commit("plain"), commit("tagged"));
    shop.repo.git(&["tag", "v1"]);
    shop.repo.git(&["checkout", "--detach"]);
    let proposed = commit("proposed");
    shop.repo.git(&["update-ref", "refs/pull/7/head", &proposed]);
    shop.repo.git(&["checkout", "main"]);
    let head = commit("head");
    let source =
        json!({"targetRevision": "HEAD", "directory": {"recurse": true, "exclude": "not.*"}});
    let app = shop.app("web", json!({"source": source}));
    for (revision, commit, value) in [
        ("v1", &tagged, "tagged"),
        (&plain, &plain, "plain"),
        ("refs/pull/7/head", &proposed, "proposed"),
        ("main", &head, "head"),
    ] {
        app.patch(json!({"spec": {"source": {"targetRevision": revision}}}));
        wait_until_synced(&app, commit);
        assert_eq!(shop.config("a").at("/data/value"), value);
    }
}

#[test]
fn kustomize_takes_the_applications_options() {
    let shop = Shop::with_tools();
    shop.repo
        .write("base/kustomization.yaml", "resources: [d.yaml]")
        .write("base/d.yaml", deployment("web", "web:1"));
    shop.repo.write(
        "part/kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [a.yaml]",
    );
    shop.repo.write("part/a.yaml", config("part", "1"));
    let commit = shop
        .repo
        .write("web/kustomization.yaml", "namePrefix: own-\nresources: [../base]")
        .commit();
    let patch = json!({"target": {"kind": "Deployment"}, "patch": "- {op: add, path: /spec/paused, value: true}"});
    let options = json!({
        "namePrefix": "pre-",
        "nameSuffix": "-post",
        "images": ["web=mirror/web:$ARGOCD_APP_REVISION_SHORT"],
        "replicas": [{"name": "web", "count": 3}],
        "commonLabels": {"app-name": "${ARGOCD_APP_NAME}"},
        "labelWithoutSelector": true,
        "commonAnnotations": {"note": "--a: $b"},
        "patches": [patch],
        "components": ["../part", "../absent"],
        "ignoreMissingComponents": true,
    });
    let app = shop.app("web", json!({"source": {"kustomize": options}}));
    assert_eq!(wait_until_synced(&app, &commit)["status"]["sourceType"], "Kustomize");
    let web = shop.object(DEPLOYMENT, "pre-web-post").read();
    let (metadata, spec) = (&web["metadata"], &web["spec"]);
    assert_eq!(
        spec["template"]["spec"]["containers"][0]["image"],
        format!("mirror/web:{}", &commit[..7])
    );
    assert_eq!(
        json!([spec["replicas"], spec["paused"], spec["selector"]["matchLabels"]]),
        json!([3, true, {"app": "web"}])
    );
    assert_eq!(
        json!([metadata["labels"]["app-name"], metadata["annotations"]["note"]]),
        json!(["web", "--a: $b"])
    );
    assert!(shop.config("pre-part-post").get().is_some());

    let secret = "apiVersion: v1\nkind: Secret\nstringData: {key: hunter2}";
    let cases = [
        ("base/d.yaml", "a: 1\nb: c: d", "d.yaml"),
        ("base/d.yaml", secret, "missing metadata.name"),
        ("base/kustomization.yaml", "resources: [../../x]", "leads out of the repository"),
    ];
    for (file, content, text) in cases {
        shop.repo.write(file, content).commit();
        assert!(!wait_for_notice(&app, "ComparisonError", text).contains("hunter2"));
    }
    assert!(shop.config("pre-part-post").get().is_some());
}

#[test]
fn a_chart_renders_beside_apis_that_fail() {
    // Such an API stops the garbage collector, so the spoke cannot be shared.
    let own = OwnCluster::spoke("failing-apis");
    let site = Site::between(hub(), own.cluster);
    // The API server answers 404 for the first, and 503 for the second.
    for (name, service) in [("a", json!(null)), ("b", json!({"namespace": "x", "name": "x"}))] {
        let group = format!("{name}.example.com");
        let spec = json!({
            "group": group, "version": "v1", "service": service,
            "groupPriorityMinimum": 100, "versionPriority": 100,
        });
        let api = site.spoke.create(json!({
            "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
            "metadata": {"name": format!("v1.{group}")}, "spec": spec,
        }));
        api.wait_for_condition("Available", if service.is_null() { "True" } else { "False" });
    }
    let shop = Shop::on(site, with_tools);
    write_chart(&shop.repo, "web", "1.0.0", "");
    let listed = config("listed", "{{ .Capabilities.APIVersions.Has `a.example.com/v1` }}");
    let commit = shop.repo.write("web/templates/listed.yaml", listed).commit();

    wait_until_synced(&shop.app("web", json!({})), &commit);

    assert_eq!(shop.config("listed").at("/data/value"), "true");
    assert_eq!(shop.config("web-web").at("/data/cluster"), format!("{} true", shop.namespace()));
}

#[test]
fn helm_takes_values_from_every_place_in_order() {
    let (shop, values) = (Shop::with_tools(), Repo::new());
    write_chart(
        &shop.repo,
        "charts/web",
        "1.0.0",
        "dependencies: [{name: lib, version: 1.0.0, repository: 'file://../lib'}]",
    );
    write_chart(&shop.repo, "charts/lib", "1.0.0", "");
    shop.repo
        .write("charts/web/values.yaml", "{a: 1, b: 1, c: 1, d: 1, e: 1}")
        .write("charts/web/x,y.yaml", "{b: 2, c: 2, d: 2, e: 2}");
    let commit =
        shop.repo.write("note.txt", "text").write("plain/a.yaml", config("plain", "1")).commit();
    let values_commit = values.write("prod.yaml", "{c: 3, d: 3, e: 3}").commit();
    let helm = json!({
        "releaseName": "shop",
        "valueFiles": ["x,y.yaml", "$values/prod.yaml", "absent.yaml"],
        "ignoreMissingValueFiles": true,
        "valuesObject": {"d": 4, "e": 4},
        "parameters": [{"name": "e", "value": "5"}, {"name": "f", "value": "--x,y=$ARGOCD_APP_NAME", "forceString": true}],
        "fileParameters": [{"name": "g", "path": "/note.txt"}],
    });
    let sources = json!([
        {"repoURL": shop.repo.url(), "path": "charts/web", "helm": helm},
        {"repoURL": values.url(), "ref": "values"},
        {"repoURL": shop.repo.url(), "path": "plain"},
    ]);
    let app = shop.app("web", json!({"source": null, "sources": sources}));
    let status = app.wait_for(SYNC, "Synced")["status"].clone();
    assert_eq!(status["sync"]["revisions"], json!([commit, values_commit, commit]));
    let data = shop.config("shop-web").at("/data");
    let found = ["a", "b", "c", "d", "e", "f", "g"].map(|name| data[name].as_str().unwrap());
    assert_eq!(found, ["1", "2", "3", "4", "5", "\"--x,y=web\"", "\"text\""]);
    assert_eq!(data["cluster"], format!("{} true", shop.namespace()));
    assert!(shop.config("shop-lib").get().is_some() && shop.config("plain").get().is_some());

    values.write("prod.yaml", "c: 33").commit();
    shop.config("shop-web").wait_for("/data/c", "33");
    values.write("prod.yaml", "c: [").commit();
    wait_for_notice(&app, "ComparisonError", "$values/prod.yaml");
    values.write("prod.yaml", "c: 3").commit();
    shop.repo.write("charts/web/templates/bad.yaml", "\n{{ nonsense }}").commit();
    wait_for_notice(&app, "ComparisonError", "web/templates/bad.yaml, line 2");

    for (path, text) in
        [("../../../x.yaml", "leads out"), ("secrets://x.yaml", "valuesFileSchemes")]
    {
        app.json_patch(
            json!([{"op": "replace", "path": "/spec/sources/0/helm/valueFiles", "value": [path]}]),
        );
        wait_for_notice(&app, "ComparisonError", text);
    }
}

#[test]
fn an_unchanged_commit_is_rendered_again_only_by_a_hard_refresh() {
    let shop = Shop::with_tools();
    write_chart(&shop.repo, "web", "1.0.0", "");
    let commit = shop.repo.write("web/templates/config.yaml", config("a", "{{ uuidv4 }}")).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);
    let first = shop.config("a").at("/data/value");
    refresh(&app, "normal");
    assert_eq!(shop.config("a").at("/data/value"), first);
    refresh(&app, "hard");
    assert_ne!(shop.config("a").at("/data/value"), first);
}

#[test]
#[ignore = "needs TOWLINE_TEST_EXAMPLES, a directory of Argo CD's example apps"]
fn argo_cds_example_apps_sync() {
    let (plugins, examples) = (Repo::new(), std::env::var("TOWLINE_TEST_EXAMPLES").unwrap());
    // The example lists its patch as only Kustomize 4 could read it.
    let generate = shell(
        "helm template . --kube-version $KUBE_VERSION > all.yaml \
         && sed -i s/^patches:/patchesStrategicMerge:/ kustomization.yaml && kustomize build",
    );
    let spec = json!({"init": shell("helm dependency build"), "generate": generate});
    plugins.write("plugin.yaml", plugin("kustomized-helm", &spec));
    let shop = Shop::with(|agent| with_tools(agent).flag("--plugins", plugins.path()));
    stdout(Command::new("cp").args(["-R", &format!("{examples}/.")]).arg(shop.repo.path()));
    let commit = shop.repo.commit();
    let names = shop.repo.git(&["ls-tree", "-d", "--name-only", "HEAD"]);
    assert!(!names.is_empty());
    // These need other servers, or a controller that the test's cluster lacks.
    let is_local = |name: &&str| !["apps", "blue-green", "helm-dependency"].contains(name);
    for name in names.lines().filter(is_local).filter(|name| !name.starts_with('.')) {
        let (destination, mut source) = (json!({"namespace": unique(name)}), json!({}));
        if name == "plugins" {
            source =
                json!({"path": "plugins/kustomized-helm", "plugin": {"name": "kustomized-helm"}});
        }
        let policy = json!({"syncOptions": ["CreateNamespace=true"]});
        let app = shop
            .app(name, json!({"source": source, "destination": destination, "syncPolicy": policy}));
        eventually(&format!("{name} has been synced"), || {
            let status = app.at("/status");
            // Nothing here gives a LoadBalancer or an Ingress its address.
            let is_exposed = name.starts_with("jsonnet") || name == "sock-shop";
            let health = if is_exposed { "Progressing" } else { "Healthy" };
            let is_done = status["operationState"]["phase"] == "Succeeded"
                && status["health"]["status"] == health;
            if is_done { Ok(()) } else { Err(status) }
        });
        wait_until_synced(&app, &commit);
    }
}
