//! Finding out from the hub alone why an Application fails, and mending it.

use towline_sandbox::NODE;

use super::{
    remote_user::RemoteUser,
    web_server::{PASSWORD, USER, WebServer},
    *,
};

fn pod_of(shop: &Shop, app: &str, image: &str) -> Object {
    let is_meant = |pod: &Value| {
        pod["metadata"]["labels"]["app"] == app && pod["spec"]["containers"][0]["image"] == image
    };
    let pod = eventually(&format!("{app} has a Pod of {image}"), || {
        shop.site.spoke.list(POD, shop.namespace()).into_iter().find(is_meant)
    });
    shop.object(POD, pod["metadata"]["name"].as_str().unwrap())
}

fn secret(name: &str, fields: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": fields})
}

#[test]
fn failing_pods_are_named_with_their_reason_event_and_commit() {
    let user = RemoteUser::new();
    let (shop, repo) = (&user.shop, &user.shop.repo);
    let good = repo.write("crash/d.yaml", deployment("crash", IMAGE)).commit();
    let crash = user.deliver("crash", json!({}));
    user.waits_for("crash", &good);

    let mut needy = deployment("needy", IMAGE);
    needy["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "db"}}]);
    let mut crashing = deployment("crash", CRASHING_IMAGE);
    crashing["spec"]["template"]["spec"]["nodeName"] = NODE.into();
    let bad = repo
        .write("crash/d.yaml", crashing)
        .write("typo/d.yaml", deployment("typo", MISSING_IMAGE))
        .write("needy/d.yaml", needy)
        .commit();
    user.deliver("typo", json!({}));
    user.deliver("needy", json!({}));
    let cases = [
        ("crash", CRASHING_IMAGE, "CrashLoopBackOff", "Back-off restarting failed", "--previous"),
        ("typo", MISSING_IMAGE, "ImagePullBackOff", "Failed to pull image", "correct the image"),
        ("needy", IMAGE, "CreateContainerConfigError", "db", "add what is missing"),
    ];
    for (name, image, reason, event, way_out) in cases {
        let (pod, object) = (pod_of(shop, name, image), format!("Deployment {name}"));
        let facts = [&object, pod.name(), reason, event, &bad[..7]];
        user.reads(&format!("status {name}"), &[&facts[..], &["Failing"]].concat());
        let told = user.reads(&format!("explain {name}"), &[&facts[..], &[way_out]].concat());
        assert!(!told.contains("kubectl") && !told.contains("Argo CD"), "{told}");

        let explained = user.run(&format!("explain {name} -o json")).json();
        let symptom = &explained["symptoms"][0];
        let found =
            [&explained["stuckAt"], &symptom["pod"], &symptom["reason"], &symptom["revision"]];
        assert_eq!(json!(found), json!(["health", pod.name(), reason, bad]));
        let listed = user.run(&format!("status {name} -o json")).json();
        assert_eq!(listed["applications"][0]["symptoms"], explained["symptoms"]);
    }
    user.reads("status", &["CrashLoopBackOff", "ImagePullBackOff", "CreateContainerConfigError"]);
    let advice = user.reads("explain crash", &["towline logs"]);
    let (_, logs) = advice.trim_end().rsplit_once("towline ").unwrap();
    let printed = user.tenant.hub.towline(logs.split(' ')).run().success();
    assert!(printed.contains("of the previous run of main in crash-"), "{printed}");

    // Neither another round of the loop nor a new agent is news.
    let (pod, work) =
        (pod_of(shop, "crash", CRASHING_IMAGE), user.tenant.work_of(&crash, &shop.site));
    let about =
        json!({"kind": "Pod", "namespace": shop.namespace(), "name": pod.name(), "uid": pod.uid()});
    let mut user = user;
    let mut writes = user.shop.without_a_slow_pass(|shop| {
        shop.agent.wait_until_idle("git-sync");
        shop.site.barrier();
        let (on_hub, on_spoke) = (shop.site.hub.audit(), shop.site.spoke.audit());
        shop.put(json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": "again"}, "involvedObject": about,
            "type": "Warning", "reason": "BackOff", "message": "back-off 40s", "lastTimestamp": "2100-01-01T00:00:00Z",
        }));
        shop.agent.restart();
        eventually("the agent has looked twice", || {
            let looks = on_spoke.requests_by(shop.agent.user()).into_iter();
            looks.filter(|it| it.resource == "events" && it.verb == "list").count() > 2 * cases.len()
        });
        shop.site.barrier();
        on_hub.writes_by(shop.agent.user())
    });
    writes.retain(|write| write.name == work.name());
    assert_eq!(writes, []);

    let repo = &user.shop.repo;
    let fix = repo
        .write("crash/d.yaml", deployment("crash", IMAGE))
        .write("typo/d.yaml", deployment("typo", IMAGE))
        .write("needy/s.yaml", secret("db", &json!({"password": PASSWORD})))
        .commit();
    for (name, ..) in cases {
        user.waits_for(name, &fix);
    }
    assert!(!user.run("status -o json").success().contains("symptoms"));
}

#[test]
fn a_refusal_by_admission_is_quoted() {
    let user = RemoteUser::new();
    let (shop, repo) = (&user.shop, &user.shop.repo);
    let name = shop.namespace();
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps", "pods"],
    });
    let own = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let check = json!({"expression": "!object.metadata.name.startsWith('x-')", "message": "no name may start with x-"});
    let constraints = json!({"namespaceSelector": own, "resourceRules": [rule]});
    shop.site.spoke.validate(name, &constraints, &check);
    eventually("the policy holds", || {
        let mut probe = config(&unique("x-probe"), "");
        probe["metadata"]["namespace"] = name.into();
        shop.site.spoke.try_create(probe).is_err()
    });

    let bad = repo
        .write("object/a.yaml", config("x-a", "1"))
        .write("pods/d.yaml", deployment("x-web", IMAGE))
        .write("job/j.yaml", job("x-job", json!({HOOK: "PreSync"})))
        .write("job/a.yaml", config("b", "1"))
        .commit();
    user.deliver("object", json!({"syncPolicy": {"retry": null}}));
    user.deliver("pods", json!({}));
    user.deliver("job", json!({}));
    let (cause, commit) = ("no name may start with x-", &bad[..7]);
    user.reads("explain object", &["STUCK", "ConfigMap", "x-a", cause, commit, "towline diff"]);
    user.reads("status object", &["Failing", "x-a", cause, commit]);
    for (app, object) in [("pods", "Deployment x-web"), ("job", "hook Job x-job")] {
        user.reads(&format!("explain {app}"), &["STUCK", object, "FailedCreate", cause, commit]);
        user.reads(&format!("status {app}"), &["Failing", object, "FailedCreate", cause, commit]);
    }

    repo.write("object/a.yaml", config("a", "1")).write("pods/d.yaml", deployment("web", IMAGE));
    let fix = repo.commit();
    user.waits_for("object", &fix);
    user.waits_for("pods", &fix);
}

#[test]
fn a_wrong_password_and_a_failing_render_are_told_apart() {
    let user = RemoteUser::new();
    let (shop, repo) = (&user.shop, &user.shop.repo);
    let (server, good) =
        (WebServer::start(repo), repo.write("web/a.yaml", config("a", "1")).commit());
    let url = format!("{}/.git", server.url);
    shop.site.spoke.ensure_namespace(&user.tenant.namespace);
    let sign_in = |password: &str| {
        let fields =
            json!({"url": url, "username": USER, "password": password, "insecure": "true"});
        let mut login = secret("login", &fields);
        login["metadata"]["namespace"] = user.tenant.namespace.as_str().into();
        login["metadata"]["labels"] = json!({"argocd.argoproj.io/secret-type": "repository"});
        shop.site.spoke.apply(login);
    };
    sign_in("mistyped");
    user.deliver("web", json!({"source": {"repoURL": url}}));
    let told = user.reads(
        "explain web",
        &["STUCK", "Authentication failed", &server.url, "correct the login"],
    );
    assert!(!told.contains("mistyped"), "{told}");
    user.reads("status web", &["Failing", "Authentication failed"]);
    sign_in(PASSWORD);
    user.reads("status web", &["Ready", &good[..7]]);

    let bad = repo.write("web/a.yaml", "kind: [").commit();
    user.reads("explain web", &["web/a.yaml", &format!("(at revision {})", &bad[..7]), "revert"]);
    user.reads("status web", &["Failing", "web/a.yaml", &bad[..7]]);
    assert_eq!(user.run("explain web -o json").json()["revision"], bad);
}

#[test]
fn where_argo_cd_syncs_only_the_applications_own_pods_are_told_of() {
    let tenant = Tenant::new();
    let (site, shy) = (tenant.site(), tenant.site());
    let agents = [site.agent().start(), shy.agent().flag("--report-pods", "false").start()];
    let audit = site.spoke.audit();
    let play = |name: &str, site: &Site, health: &str| {
        let copy = tenant.copy_of(&tenant.hub.create(tenant.application(name, site)), site);
        let resources = [(name.to_owned(), name), (format!("not-{name}"), "other")].map(|(object, owner)| {
            let mut manifest = deployment_manifest(&site.name, &object, CRASHING_IMAGE);
            let id = format!("{owner}:apps/Deployment:{}/{object}", site.name);
            manifest["metadata"]["annotations"] = json!({TRACKING_ID: id});
            site.spoke.create(manifest);
            json!({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": site.name, "name": object, "status": "Synced"})
        });
        copy.wait_until_present();
        let sync = json!({"status": "Synced", "revision": "r1"});
        copy.patch(
            json!({"status": {"sync": sync, "health": {"status": health}, "resources": resources}}),
        );
    };
    play("well", &site, "Healthy");
    play("private", &shy, "Progressing");
    play("web", &site, "Progressing");

    let symptoms = eventually("the hub has heard", || {
        let explain = tenant.hub.towline(["explain", "web", "-o", "json", "-n", &tenant.namespace]);
        // A Pod has its warning a moment before its status.
        let is_failing = |all: &&Vec<Value>| all.iter().any(|it| it["reason"] != "Pending");
        explain.run().json()["symptoms"].as_array().filter(is_failing).cloned()
    });
    let told: Vec<_> =
        symptoms.iter().map(|it| [&it["name"], &it["reason"], &it["revision"]]).collect();
    assert_eq!(json!(told), json!([["web", "CrashLoopBackOff", "r1"]]));
    let [read, read_shyly] = agents.each_ref().map(|agent| {
        let requests = audit.requests_by(agent.user()).into_iter();
        // A heartbeat lists Deployments, to look for Argo CD.
        let reads = requests.filter(|it| it.resource == "deployments" && it.verb == "get");
        reads.map(|it| it.name).collect::<Vec<_>>()
    });
    assert!(read.iter().all(|name| name.ends_with("web")), "{read:?}");
    assert_eq!(read_shyly, [""; 0]);
}
