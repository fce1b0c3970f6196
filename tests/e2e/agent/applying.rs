//! What `kubectl apply` accepts, under both strategies that enforce a manifest.

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io";

fn strategies() -> [(&'static str, Value); 2] {
    [("updated", strategy("Update")), ("applied", server_side(json!({"force": true})))]
}

#[test]
fn nulls_repeats_and_outgrown_defaults_deploy() {
    let (site, _agent) = running();
    let env = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    let unforced = ("unforced", server_side(json!({})));
    for (name, config) in strategies().into_iter().chain([unforced]) {
        let mut web = deployment(&site, name);
        web["spec"]["replicas"] = 0.into();
        let main = &mut web["spec"]["template"]["spec"]["containers"][0];
        main["env"] = env.clone();
        main["resources"] = json!({"requests": {"cpu": "100m"}, "limits": {"cpu": null}});
        let work = deliver(&site, &[web.clone()], config.clone());
        let live = on_spoke(&site, DEPLOYMENT, name);
        let uid = live.uid();

        web["spec"]["strategy"] = json!({"type": "Recreate"});
        redeliver(&work, &[web], config);
        let main = live.at("/spec/template/spec/containers/0");
        assert_eq!((&main["env"], &main["resources"]["limits"]), (&env, &Value::Null), "{name}");
        assert_eq!((live.at("/spec/strategy"), live.uid()), (json!({"type": "Recreate"}), uid));
    }
}

#[test]
fn an_edited_port_is_repaired_and_what_a_controller_fills_in_stays() {
    let (site, _agent) = running();
    for (name, config) in strategies() {
        let spec = json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80}]});
        let service = manifest(&site, "v1", "Service", name, json!({"spec": spec}));
        let selectors = json!([{"matchLabels": {format!("{RBAC}/aggregate-to-view"): "true"}}]);
        let content = json!({"aggregationRule": {"clusterRoleSelectors": selectors}, "rules": []});
        let role_name = unique(name);
        let role = manifest(&site, &format!("{RBAC}/v1"), "ClusterRole", &role_name, content);
        deliver(&site, &[service, role], config);
        let role = site.spoke.object(CLUSTER_ROLE, "", &role_name);
        let filled = role.wait("it has rules", |role| role["rules"][0].is_object());

        let live = on_spoke(&site, SERVICE, name);
        let selector = json!({"app": "web", "rollouts-pod-template-hash": "abc"});
        live.patch(
            json!({"spec": {"selector": selector, "ports": [{"name": "http", "port": 81}]}}),
        );
        let repaired = live.wait_for("/spec/ports/0/port", 80);
        assert_eq!(repaired["spec"]["selector"], selector, "{name}");
        assert_no_writes(&site, || ());
        assert_eq!(role.at("/rules"), filled["rules"], "{name}");
    }
}

#[test]
fn a_map_that_the_hub_empties_stays() {
    let (site, _agent) = running();
    for (name, config) in strategies() {
        let with = |automated: Value| {
            let mut manifest = application(&site, name);
            manifest["spec"]["syncPolicy"] = json!({"automated": automated});
            [manifest]
        };
        let work = deliver(&site, &with(json!({"prune": true})), config.clone());
        redeliver(&work, &with(json!({})), config);
        assert_eq!(on_spoke(&site, APPLICATION, name).at("/spec/syncPolicy/automated"), json!({}));
    }
}

fn binding(site: &Site, name: &str, kind: &str, role: &str) -> Value {
    let content = json!({
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": "dev"}],
    });
    manifest(site, &format!("{RBAC}/v1"), "RoleBinding", name, content)
}

#[test]
fn a_binding_stays_until_its_new_role_exists() {
    let (site, _agent) = running();
    for ((name, config), kind) in strategies().into_iter().zip(["Role", "ClusterRole"]) {
        let work = deliver(&site, &[binding(&site, name, "ClusterRole", "edit")], config.clone());
        let (live, role) = (on_spoke(&site, ROLE_BINDING, name), unique("late"));
        let uid = live.uid();

        work.patch(json!({"spec": spec(&[binding(&site, name, kind, &role)], config)}));
        wait_for_entry(&work, 0, "Applied", "False", &format!("{kind} {role:?} does not exist"));
        assert_eq!(live.uid(), uid);

        let namespace = (kind == "Role").then_some(&site.name);
        site.spoke.create(json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": kind,
            "metadata": {"namespace": namespace, "name": role},
        }));
        work.wait_for_condition("Applied", "True");
        assert_eq!(live.at("/roleRef/name"), role);
    }
}

#[test]
fn a_binding_that_was_replaced_is_put_back_even_without_its_role() {
    let (site, mut agent) = running();
    deliver(&site, &[binding(&site, "readers", "Role", "absent")], json!({}));
    let live = on_spoke(&site, ROLE_BINDING, "readers");

    agent.kill();
    live.delete();
    site.spoke.create(binding(&site, "readers", "ClusterRole", "admin"));
    agent.restart();
    live.wait_for("/roleRef/name", "absent");
}

#[test]
fn a_binding_whose_role_changes_is_recreated() {
    let (site, _agent) = running();
    for (name, config) in strategies() {
        let to = |role| [binding(&site, name, "ClusterRole", role)];
        let work = deliver(&site, &to("edit"), config.clone());
        redeliver(&work, &to("view"), config);
        let live = on_spoke(&site, ROLE_BINDING, name);
        assert_eq!(live.at("/roleRef/name"), "view");

        work.delete();
        live.wait_until_gone();
    }
}
