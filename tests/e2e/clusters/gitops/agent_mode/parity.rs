//! A push-style estate, moved to agent mode as it is, gets all that labelled Applications get.

use towline_sandbox::Port;

use super::*;
use crate::git_sync::web_server::{PASSWORD, USER, WebServer};

const DEPLOYED_IMAGE: &str = "/spec/template/spec/containers/0/image";
const WEST: &str = "https://west.invalid";

fn commit(repo: &Repo, image: &str) -> String {
    let mut deployment = deployment_manifest("", "web", image);
    deployment["metadata"] = json!({"name": "web"});
    if image == CRASHING_IMAGE {
        deployment["spec"]["progressDeadlineSeconds"] = json!(1);
    }
    repo.write("web/deployment.json", deployment).commit()
}

fn argo_secret(t: &Tenant, name: &str, type_: &str, fields: &Value) -> Object {
    let labels = json!({"argocd.argoproj.io/secret-type": type_});
    t.hub.create(json!({
        "apiVersion": "v1", "kind": "Secret", "stringData": fields,
        "metadata": {"namespace": t.namespace, "name": name, "labels": labels, "annotations": {SKIP: "true"}},
    }))
}

#[test]
fn a_project_of_real_clusters_gets_credentials_answers_and_a_rollback_and_keeps_others_out() {
    let (own, port) = (OwnHub::take(), Port::reserve().unwrap());
    let hub = own.hub().flag("--listen", port.address().to_string());
    let _hub =
        hub.flag("--deliver-credentials", "true").flag("--git-poll-interval", "200ms").start();
    let e = Estate::of(own.tenant());
    let (t, east, west) = (&e.t, &e.site, &e.t.site_on(second_spoke()));
    enrol(t, west);
    let _agents = [e.agent(), west.agent().syncing(&t.namespace).start()];
    let (good, server) = (commit(&e.repo, IMAGE), WebServer::start(&e.repo));
    let url = format!("{}/.git", server.url);
    let login = json!({"url": url, "project": "shop", "insecure": "true", "username": USER, "password": PASSWORD});
    argo_secret(t, "login", "repository", &login);
    argo_secret(t, "west", "cluster", &json!({"name": west.name, "server": WEST}));
    let destinations = json!([{"name": east.name, "namespace": "site-*"}, {"server": WEST, "namespace": "site-*"}]);
    let project = t.hub.create(json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject",
        "metadata": {"namespace": t.namespace, "name": "shop"},
        "spec": {"sourceRepos": ["*"], "destinations": destinations},
    }));
    e.register("managed");

    let mut app = e.application("{{env}}", json!({"name": "{{name}}", "server": "{{server}}"}));
    app["metadata"]["labels"] = json!({"env": "{{env}}"});
    let spec = &mut app["spec"];
    (spec["project"], spec["source"]["repoURL"]) = (json!("shop"), json!(url));
    spec["destination"]["namespace"] = json!("{{namespace}}");
    let elements = json!([
        {"env": "dev", "name": east.name, "server": "", "namespace": east.name},
        {"env": "prod", "name": "", "server": WEST, "namespace": west.name},
    ]);
    let steps = ["dev", "prod"].map(
        |env| json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}]}),
    );
    let set = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet",
        "metadata": {"namespace": t.namespace, "name": "apps", "annotations": {"towline.dev/on-failure": "rollback"}},
        "spec": {
            "generators": [{"list": {"elements": elements}}],
            "strategy": {"type": "RollingSync", "rollingSync": {"steps": steps}},
            "template": {"metadata": app["metadata"], "spec": app["spec"]},
        },
    });
    let render = || t.hub.towline(["render", "-", "-o", "json"]).stdin(&set.to_string()).run();
    let previewed = render().json()["works"].take();
    let stored = t.hub.create(set.clone());
    e.run("wait apps").success();
    let [dev, prod] = ["dev", "prod"].map(|name| t.hub.object(APPLICATION, &t.namespace, name));
    for (index, (app, site)) in [(&dev, east), (&prod, west)].into_iter().enumerate() {
        assert!(site.spoke.object(SECRET, &t.namespace, "login").get().is_some());
        let shipped = "/spec/workload/manifests/1";
        assert_eq!(previewed[index].pointer(shipped), Some(&t.work_of(app, site).at(shipped)));
        assert_eq!(previewed[index]["metadata"]["namespace"], site.name);
    }
    assert_eq!(project.at("/spec/destinations"), destinations);
    for (question, words) in [("tree prod", "ReplicaSet"), ("diff apps", "2 clusters: no changes")]
    {
        eventually(question, || Some(e.run(question)).filter(|it| it.stdout.contains(words)));
    }

    let far = west.spoke.object(DEPLOYMENT, &west.name, "web");
    let (uid, untouched) = (e.workload().uid(), far.at("/metadata/generation"));
    commit(&e.repo, CRASHING_IMAGE);
    stored.wait("it is rolled back", |set| {
        let record = set["metadata"]["annotations"]["towline.dev/rollout"].as_str();
        record.is_some_and(|record| record.contains("\"RolledBack\""))
    });
    assert_eq!(dev.at("/spec/source/targetRevision"), good);
    assert_eq!((e.workload().uid(), e.workload().at(DEPLOYED_IMAGE)), (uid, json!(IMAGE)));
    assert_eq!(far.at("/metadata/generation"), untouched);

    // A placed cluster that the project no longer permits keeps what it has, and gets no more.
    let copy = "/spec/workload/manifests/2";
    let delivered = t.work_of(&prod, west).at(copy);
    project.patch(json!({"spec": {"destinations": [destinations[0]]}}));
    let refusal = format!("does not permit the namespace {0:?} on cluster {0}", west.name);
    wait_for_notice(&prod, &refusal);
    let narrowed = west.spoke.object(APP_PROJECT, &t.namespace, "shop");
    narrowed.wait_for("/spec/destinations", json!([destinations[0]]));
    assert!(delivered.is_object() && t.work_of(&prod, west).at(copy) == delivered);
    assert!(render().failure().contains(&refusal));

    move_switch(&own, "disable --only agent --wait");
    let history = format!("history dev --server http://{}", port.address());
    eventually("the history has the switch", || e.run(&history).stdout.contains("Agent mode off"));
    let (_, metrics) = http_get(port.address(), "/metrics").unwrap();
    assert!(metrics.contains("towline_labelled_applications 0\n"), "{metrics}");
}
