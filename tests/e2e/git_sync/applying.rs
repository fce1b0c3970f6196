//! What `kubectl apply` accepts, and a plain server-side apply refuses or gets wrong.

use towline_sandbox::Kind;

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io";
const CONTAINERS: &str = "/spec/template/spec/containers";

/// A Deployment without Pods, with `changes` to its container.
fn idle(name: &str, changes: &Value) -> Value {
    let mut deployment = deployment(name, IMAGE);
    deployment["spec"]["replicas"] = 0.into();
    let container = deployment["spec"]["template"]["spec"]["containers"][0].as_object_mut();
    container.unwrap().extend(changes.as_object().cloned().unwrap());
    deployment
}

fn service(name: &str, ports: &Value) -> Value {
    let spec = json!({"selector": {"app": name}, "ports": ports});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn binding(name: &str, role: &str, user: &str) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
    })
}

fn versions(objects: &[&Object]) -> Vec<Value> {
    objects.iter().map(|object| object.at("/metadata/resourceVersion")).collect()
}

#[test]
fn nulls_repeats_and_outgrown_defaults_deploy() {
    let shop = Shop::open();
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}, {"name": "A", "value": "2"}]);
    let resources = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": null}});
    let mut manifest = idle("web", &json!({"env": env, "resources": resources}));
    let container = json!({"name": "main", "image": PENDING_IMAGE, "env": env});
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": {"containers": [container]}});
    let commit = shop.repo.write("web/d.yaml", &manifest).write("web/p.yaml", &pod).commit();
    let (app, web) = (shop.app("web", json!({})), shop.object(DEPLOYMENT, "web"));
    wait_until_synced(&app, &commit);
    let (main, uid) = (web.at(CONTAINERS)[0].take(), web.uid());
    assert_eq!((&main["env"], &main["resources"]), (&env, &json!({"requests": {"cpu": "100m"}})));

    // A Pod's variables cannot change, so it is never sent without the repeated one.
    pod["metadata"]["labels"] = json!({"new": "x"});
    manifest["spec"]["strategy"] = json!({"type": "Recreate"});
    let commit = shop.repo.write("web/d.yaml", &manifest).write("web/p.yaml", &pod).commit();
    wait_until_synced(&app, &commit);
    assert_eq!((web.at("/spec/strategy"), web.uid()), (json!({"type": "Recreate"}), uid));
    assert_eq!(web.at(CONTAINERS)[0]["env"], env);
    assert_eq!(shop.object(POD, "bare").at("/metadata/labels/new"), "x");

    web.json_patch(json!([{"op": "remove", "path": format!("{CONTAINERS}/0/env/2")}]));
    web.wait_for(&format!("{CONTAINERS}/0/env"), env);

    let fewer = json!([{"name": "B", "value": "$(A)"}]);
    let commit = shop.repo.write("web/d.yaml", idle("web", &json!({"env": fewer}))).commit();
    wait_until_synced(&app, &commit);
    assert_eq!(web.at(CONTAINERS)[0]["env"], fewer);
}

#[test]
fn a_commit_removes_what_was_set_by_hand_if_it_nulls_or_drops_it() {
    let shop = Shop::open();
    let limited = |limits| idle("web", &json!({"resources": {"limits": limits}}));
    let commit = shop.repo.write("web/d.yaml", limited(json!({}))).commit();
    let (app, web) = (shop.app("web", json!({})), shop.object(DEPLOYMENT, "web"));
    wait_until_synced(&app, &commit);
    let place = format!("{CONTAINERS}/0/resources/limits");
    let by_hand = json!({"cpu": "1", "memory": "1Gi", "ephemeral-storage": "1Gi"});
    web.json_patch(json!([{"op": "add", "path": place, "value": by_hand}]));

    for limits in [json!({"memory": "1Gi"}), json!({"cpu": null})] {
        wait_until_synced(&app, &shop.repo.write("web/d.yaml", limited(limits)).commit());
    }
    assert_eq!(web.at(&place), json!({"ephemeral-storage": "1Gi"}));
}

#[test]
fn a_null_leaves_what_others_wrote_under_server_side_apply() {
    let shop = Shop::open();
    let declare = |release| {
        let mut empty = annotated(config("filled", ""), json!({"release": release}));
        empty["data"] = Value::Null;
        shop.repo.write("web/c.yaml", empty).commit()
    };
    let commit = declare("1");
    let app = shop.app("web", json!({"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}));
    wait_until_synced(&app, &commit);
    shop.config("filled").patch(json!({"data": {"ca": "injected"}}));
    wait_until_synced(&app, &declare("2"));
    assert_eq!(shop.config("filled").at("/data/ca"), "injected");
}

#[test]
fn a_refused_commit_leaves_every_field_to_its_owner() {
    let shop = Shop::open();
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
    let probed = idle("web", &json!({"readinessProbe": {"httpGet": {"port": 80}}}));
    let declare = |claim: &Value, web: &Value, release| {
        let [claim, web] =
            [claim, web].map(|it| annotated(it.clone(), json!({"release": release})));
        shop.repo.write("web/c.yaml", claim).write("web/d.yaml", web).commit()
    };
    let (commit, app) = (declare(&claim, &probed, "1"), shop.app("web", json!({})));
    wait_until_synced(&app, &commit);
    let data = shop.object(Kind::new("v1", "PersistentVolumeClaim"), "data");
    let (web, period) =
        (shop.object(DEPLOYMENT, "web"), format!("{CONTAINERS}/0/readinessProbe/periodSeconds"));
    data.patch(json!({"spec": {"volumeName": "bound"}}));
    web.json_patch(json!([{"op": "add", "path": period, "value": 77}]));

    let mut unbound = claim.clone();
    unbound["spec"]["volumeName"] = Value::Null;
    declare(&unbound, &idle("web", &json!({"imagePullPolicy": "Seldom"})), "2");
    wait_for_sync(&app, "Failed", "immutable");
    wait_until_synced(&app, &declare(&claim, &probed, "3"));
    assert_eq!((data.at("/spec/volumeName"), web.at(&period)), (json!("bound"), json!(77)));

    // A conflict and the rest of a dropped probe must go, but not a number that another applier set.
    let metadata = json!({"name": "web", "namespace": shop.namespace()});
    shop.site.spoke.apply(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": 0}}));
    let mut unscaled = idle("web", &json!({}));
    unscaled["spec"].as_object_mut().unwrap().remove("replicas");
    unscaled["spec"]["strategy"] = json!({"type": "Recreate"});
    wait_until_synced(&app, &declare(&claim, &unscaled, "4"));
    assert_eq!(web.at("/spec/replicas"), 0);
    assert_eq!(web.at(CONTAINERS)[0]["readinessProbe"], Value::Null);
}

#[test]
fn a_policy_that_quotes_a_secret_is_reported_without_its_values() {
    let shop = Shop::open();
    let declare = |password| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"password": password}});
        shop.repo.write("web/s.yaml", secret).commit()
    };
    let (commit, app) = (declare("before"), shop.app("web", json!({})));
    wait_until_synced(&app, &commit);

    let name = shop.namespace();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["UPDATE"]});
    let validation = json!({
        "expression": format!("request.namespace != '{name}'"), "reason": "Forbidden",
        "messageExpression": "'from ' + string(oldObject.data.password) + ' to ' + string(object.data.password)",
    });
    shop.site.spoke.validate(name, &json!({"resourceRules": [rule]}), &validation);
    eventually("the policy is in force", || shop.object(SECRET, "a").try_patch(json!({})).is_err());
    declare("after");
    wait_for_sync(&app, "Failed", "from *** to ***");
}

#[test]
fn a_map_that_a_commit_empties_stays() {
    let shop = Shop::open();
    let declare = |automated: Value, context: Value| {
        let mut child = shop.manifest("child", json!({}));
        child["spec"]["syncPolicy"] = json!({"automated": automated});
        let main = json!({"securityContext": context});
        shop.repo.write("web/child.yaml", child).write("web/d.yaml", idle("web", &main)).commit()
    };
    shop.repo.write("child/c.yaml", config("c", "1"));
    let commit = declare(json!({"prune": true}), json!({"runAsUser": 1}));
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);

    wait_until_synced(&app, &declare(json!({}), json!({})));
    assert_eq!(shop.object(APPLICATION, "child").at("/spec/syncPolicy/automated"), json!({}));
    assert_eq!(shop.object(DEPLOYMENT, "web").at(CONTAINERS)[0]["securityContext"], json!({}));
}

#[test]
fn an_edit_that_cannot_stand_beside_the_manifest_is_healed() {
    let shop = Shop::open();
    let main = json!({
        "env": [{"name": "A", "value": "1"}],
        "ports": [{"name": "http", "containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": 80}},
    });
    shop.repo.write("web/named.yaml", service("named", &json!([{"name": "http", "port": 80}])));
    shop.repo.write("web/unnamed.yaml", service("unnamed", &json!([{"port": 80}])));
    let commit = shop.repo.write("web/d.yaml", idle("web", &main)).commit();
    wait_until_synced(&shop.app("web", json!({})), &commit);

    let web = shop.object(DEPLOYMENT, "web");
    let from_secret =
        json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    let edits = [
        (shop.object(SERVICE, "named"), "/spec/ports/0/port".into(), json!(81)),
        (shop.object(SERVICE, "unnamed"), "/spec/ports/0/port".into(), json!(81)),
        (web.clone(), format!("{CONTAINERS}/0/ports/0/containerPort"), json!(81)),
        (web.clone(), format!("{CONTAINERS}/0/env/0"), from_secret),
        (web, format!("{CONTAINERS}/0/readinessProbe"), json!({"tcpSocket": {"port": 80}})),
    ];
    for (object, path, value) in edits {
        let before = object.read();
        object.json_patch(json!([{"op": "replace", "path": path, "value": value}]));
        let healed = object.wait_for("/spec", before["spec"].clone());
        assert_eq!(healed["metadata"]["uid"], before["metadata"]["uid"], "{path}");
    }
}

#[test]
fn a_binding_whose_role_changes_is_recreated_unless_it_is_the_agents() {
    let shop = Shop::open();
    let declare = |role| shop.repo.write("web/b.yaml", binding("team", role, "dev")).commit();
    shop.repo.write("web/own.yaml", binding("own", "edit", shop.agent.user()));
    let (commit, app) = (declare("edit"), shop.app("web", json!({})));
    wait_until_synced(&app, &commit);
    let [team, own] = ["team", "own"].map(|name| shop.object(ROLE_BINDING, name));

    // Neither a guard against deletion nor a field that changes owners first stands in the way.
    team.patch(
        json!({"metadata": {"labels": {"old": "x"}, "annotations": {OPTIONS: "Delete=false"}}}),
    );
    let mut viewer = binding("team", "view", "dev");
    viewer["metadata"]["labels"] = json!({"old": null});
    wait_until_synced(&app, &shop.repo.write("web/b.yaml", viewer).commit());
    assert_eq!(team.at("/roleRef/name"), "view");

    // What could not be created again is not deleted.
    let uid = team.uid();
    declare("no/such");
    wait_for_sync(&app, "Failed", "no/such");
    assert_eq!(team.uid(), uid);

    // One object that fails must not leave another binding with its old rights.
    shop.repo.write("web/own.yaml", binding("own", "view", shop.agent.user()));
    declare("admin");
    wait_for_sync(&app, "Failed", "it names the agent");
    assert_eq!([team, own].map(|binding| binding.at("/roleRef/name")), ["admin", "edit"]);
}

#[test]
fn no_failure_leaves_a_binding_with_a_finalizer_deleted() {
    let shop = Shop::open();
    let declare = |everyone, team| {
        let mut everyone = binding("everyone", everyone, "system:authenticated");
        everyone["subjects"][0]["kind"] = "Group".into();
        shop.repo.write("web/a.yaml", everyone).write("web/b.yaml", binding("team", team, "dev"));
        shop.repo.commit()
    };
    let (commit, app) = (declare("none", "edit"), shop.app("web", json!({})));
    wait_until_synced(&app, &commit);
    let team = shop.object(ROLE_BINDING, "team");
    team.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}}));

    declare("other", "view");
    let failed = wait_for_sync(&app, "Failed", "one of its groups");
    assert!(failed["status"].to_string().contains("would not wait for its finalizers"), "{failed}");
    assert_eq!(team.at("/metadata/deletionTimestamp"), Value::Null);

    // What would fail is not tried while the binding is on its way out.
    let mut invalid = service("web", &json!([{"port": 80}]));
    invalid["spec"]["type"] = "Unheard".into();
    shop.repo.write("web/s.yaml", invalid);
    declare("none", "view");
    team.wait("it is being deleted", |team| team["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(refresh(&app, "normal")["status"]["operationState"]["phase"], "Running");
    team.patch(json!({"metadata": {"finalizers": null}}));
    wait_for_sync(&app, "Failed", "Unheard");
    assert_eq!(team.at("/roleRef/name"), "view");
}

#[test]
fn what_a_controller_fills_in_is_neither_drift_nor_emptied() {
    let shop = Shop::open();
    let (name, part) = (unique("aggregated"), unique("part"));
    let role = |name: &str| json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": []});
    let (mut whole, mut source) = (role(&name), role(&part));
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    (source["metadata"]["labels"], source["rules"]) = (json!({&name: "true"}), rules.clone());
    whole["aggregationRule"] = json!({"clusterRoleSelectors": [{"matchLabels": {&name: "true"}}]});
    let mut web = service("web", &json!([{"port": 80}]));
    shop.site.spoke.apply(source);
    let commit = shop.repo.write("web/r.yaml", &whole).write("web/s.yaml", &web).commit();
    let app = shop.app("web", json!({}));
    wait_until_synced(&app, &commit);
    let (role, live) =
        (shop.site.spoke.object(CLUSTER_ROLE, "", &name), shop.object(SERVICE, "web"));
    role.wait_for("/rules", rules.clone());
    let selector = json!({"app": "web", "rollouts-pod-template-hash": "abc"});
    live.patch(json!({"spec": {"selector": selector}}));

    let before = versions(&[&role, &live]);
    request(&app, json!({}));
    wait_until_synced(&app, &commit);
    assert_eq!(refresh(&app, "normal").pointer(SYNC).unwrap(), "Synced");
    assert_eq!(versions(&[&role, &live]), before);

    let audit = shop.site.spoke.audit();
    for option in ["Replace=false", "Replace=true"] {
        for manifest in [&mut whole, &mut web] {
            manifest["metadata"]["annotations"] = json!({OPTIONS: option});
        }
        let commit = shop.repo.write("web/r.yaml", &whole).write("web/s.yaml", &web).commit();
        wait_until_synced(&app, &commit);
        assert_eq!((&role.at("/rules"), &live.at("/spec/selector")), (&rules, &selector));
    }
    shop.site.barrier();
    let mut refills = audit.writes_by("system:kube-controller-manager");
    refills.retain(|write| write.name == name);
    assert!(refills.is_empty(), "{refills:#?}");
}

#[test]
fn an_ignored_field_stays_with_its_own_item() {
    let shop = Shop::open();
    let with = |containers| {
        let mut manifest = idle("web", &json!({}));
        manifest["spec"]["template"]["spec"]["containers"] = containers;
        shop.repo.write("web/d.yaml", manifest).commit()
    };
    let [proxy, main] = ["proxy", "web"].map(|it| json!({"name": it, "image": format!("{it}:1")}));
    let commit = with(json!([proxy, main]));
    let rule = json!({"group": "apps", "kind": "Deployment", "jqPathExpressions": [".spec.template.spec.containers[].image"]});
    let policy = json!({"syncOptions": ["RespectIgnoreDifferences=true"]});
    let app = shop.app("web", json!({"ignoreDifferences": [rule], "syncPolicy": policy}));
    wait_until_synced(&app, &commit);
    let web = shop.object(DEPLOYMENT, "web");
    web.json_patch(
        json!([{"op": "add", "path": format!("{CONTAINERS}/1/image"), "value": "web:2"}]),
    );

    wait_until_synced(&app, &with(json!([main])));
    let containers = web.at(CONTAINERS);
    assert_eq!((&containers[0]["image"], &containers[1]), (&json!("web:2"), &Value::Null));
}

#[test]
fn an_object_in_sync_is_not_written() {
    let shop = Shop::open();
    let rule = json!({"group": "apps", "kind": "Deployment", "jsonPointers": ["/spec/replicas"]});
    // Without the option, a sync puts an ignored field back if it differs, as in Argo CD.
    for (name, is_selective, replicas) in [("scaled", true, 5), ("unscaled", false, 0)] {
        let main =
            json!({"resources": {"limits": {"cpu": 0.5}}, "env": [{"name": "A", "value": ""}]});
        shop.repo.write(&format!("{name}/d.yaml"), idle(name, &main));
        let declare =
            |value| shop.repo.write(&format!("{name}/c.yaml"), config(name, value)).commit();
        let policy = json!({"syncOptions": [format!("ApplyOutOfSyncOnly={is_selective}")]});
        let commit = declare("1");
        let app = shop.app(name, json!({"ignoreDifferences": [rule], "syncPolicy": policy}));
        wait_until_synced(&app, &commit);
        // Its controller's first write adds an annotation, which a dry run could see first.
        app.wait_for("/status/health/status", "Healthy");
        let web = shop.object(DEPLOYMENT, name);
        web.patch(json!({"spec": {"replicas": replicas}}));

        let audit = shop.site.spoke.audit();
        wait_until_synced(&app, &declare("2"));
        shop.site.barrier();
        let mut writes = audit.writes_by(shop.agent.user());
        writes.retain(|write| write.resource == "deployments" && !write.is_dry_run);
        assert!(writes.is_empty(), "{writes:#?}");
        assert_eq!(web.at("/spec/replicas"), replicas);
    }
}
