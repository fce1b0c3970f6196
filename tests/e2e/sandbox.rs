//! The local clusters, and the parts of the harness that other tests take on trust.

use std::process::Command;

use rustix::process::{Pid, test_kill_process};

use crate::harness::*;

/// Lists ConfigMaps with kubectl, and returns its complaint if it has one.
fn list_with(kubeconfig: &std::path::Path, namespace: &str) -> Result<(), String> {
    let cache = tempfile::tempdir().unwrap();
    let output = Command::new(programs().kubectl().expect("kubectl should be beside etcd"))
        .args(["get", "--raw", &format!("/api/v1/namespaces/{namespace}/configmaps")])
        .env("KUBECONFIG", kubeconfig)
        .env("KUBECACHEDIR", cache.path())
        .output()
        .unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

fn config_map(namespace: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": "settings"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "1"}})
}

#[test]
fn clusters_on_one_etcd_keep_apart() {
    let site = Site::new();

    site.hub.create(config_map(&site.name)).wait_for("/data/a", "1");

    assert_eq!(site.spoke.object(CONFIG_MAP, &site.name, "settings").get(), None);
}

#[test]
fn a_user_has_only_granted_rights_and_shows_in_the_audit_log() {
    let (name, namespace) = (unique("user"), hub().namespace("rights"));
    let kubeconfig = hub().kubeconfig_for(&User::unprivileged(&name));
    let audit = hub().audit();

    assert!(list_with(&kubeconfig, &namespace).unwrap_err().contains("Forbidden"));
    hub()
        .grant(&name, json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}]));
    eventually("the grant takes effect", || list_with(&kubeconfig, &namespace));

    let requests = eventually("the granted request is logged", || {
        Some(audit.requests_by(&name)).filter(|all| all.last().is_some_and(|last| last.code == 200))
    });
    let first = &requests[0];
    assert_eq!((&*first.verb, &*first.resource, first.code), ("list", "configmaps", 403));
    assert_eq!(first.namespace, namespace);
    assert_eq!(audit.writes_by(&name), []);
}

#[test]
fn a_link_can_be_cut_and_restored() {
    let mut link = hub().link();
    let kubeconfig = link.kubeconfig_for(&User::admin("traveller"));
    assert_eq!(list_with(&kubeconfig, "default"), Ok(()));

    link.cut();
    assert!(list_with(&kubeconfig, "default").unwrap_err().contains("refused"));

    link.restore();
    assert_eq!(list_with(&kubeconfig, "default"), Ok(()));
}

#[test]
fn objects_survive_a_restart_of_their_api_server() {
    let own = OwnHub::take();
    let settings = own.cluster.create(config_map(&own.namespace));
    let uid = settings.uid();

    own.cluster.server.stop();
    assert!(list_with(own.cluster.kubeconfig(), &own.namespace).is_err());
    own.cluster.restart();

    assert_eq!(settings.uid(), uid);
    let web = own.cluster.create(deployment_manifest(&own.namespace, "web", IMAGE));
    web.wait_for_condition("Available", "True");
}

#[test]
fn an_image_tag_decides_what_becomes_of_a_pod() {
    let namespace = spoke().namespace("pods");
    let job = |name, image| spoke().create(job_manifest(&namespace, name, image));
    job("good", IMAGE).wait_for_condition("Complete", "True");
    job("bad", CRASHING_IMAGE).wait_for_condition("Failed", "True");

    for (image, reason) in [
        (CRASHING_IMAGE, "CrashLoopBackOff"),
        (MISSING_IMAGE, "ImagePullBackOff"),
        (PENDING_IMAGE, "ContainerCreating"),
    ] {
        let name = unique("web");
        let web = spoke().create(deployment_manifest(&namespace, &name, image));
        let pod = eventually("the Deployment has a Pod", || {
            let mut pods = spoke().list(POD, &namespace).into_iter();
            pods.find(|pod| pod["metadata"]["labels"]["app"] == name)
        });
        let pod = spoke().object(POD, &namespace, pod["metadata"]["name"].as_str().unwrap());
        pod.wait_for("/status/containerStatuses/0/state/waiting/reason", reason);
        web.wait_for_condition("Available", "False");

        pod.json_patch(json!([{"op": "add", "path": "/spec/containers/0/image", "value": IMAGE}]));
        web.wait_for_condition("Available", "True");
    }
}

#[test]
fn the_collector_knows_custom_kinds_and_follows_the_policy() {
    for (policy, stays) in [
        (PropagationPolicy::Background, false),
        (PropagationPolicy::Foreground, false),
        (PropagationPolicy::Orphan, true),
    ] {
        let site = Site::new();
        let owner = site.work("owner", json!({}));
        let mut dependent = config_map(&site.name);
        dependent["metadata"]["ownerReferences"] = json!([{
            "apiVersion": owner.at("/apiVersion"),
            "kind": "ManifestWork",
            "name": owner.name(),
            "uid": owner.uid(),
        }]);
        let dependent = site.hub.create(dependent);
        site.hub.collector_barrier();

        owner.delete_with(policy);

        owner.wait_until_gone();
        if stays {
            assert_eq!(dependent.at("/metadata/ownerReferences"), Value::Null);
        } else {
            dependent.wait_until_gone();
        }
    }
}

#[test]
fn a_namespace_ends_with_its_workloads() {
    let namespace = spoke().namespace("ending");
    let mut manifest = deployment_manifest(&namespace, "web", IMAGE);
    // The end of a Pod that names a node has to be confirmed by the kubelet.
    manifest["spec"]["template"]["spec"]["nodeName"] = json!("node-1");
    manifest["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(5);
    spoke().create(manifest).wait_for_condition("Available", "True");

    spoke().delete_namespace(&namespace);

    assert_eq!(spoke().list(POD, &namespace), [] as [Value; 0]);
}

#[test]
fn the_fixtures_fit_the_crds() {
    let own = OwnHub::take();
    let tenant = own.tenant();
    let sites = [tenant.site(), tenant.site()];

    let application = tenant.hub.create(tenant.set_application("set", "web", &sites[0]));

    assert_eq!(application.at("/spec/source/targetRevision"), "v1");
    assert_eq!(tenant.decision().at("/status/decisions/1/clusterName"), sites[1].name);
}

#[test]
fn postgres_asks_for_its_password_and_survives_a_crash_and_a_restore() {
    let sandbox = &*SANDBOX;
    RUNTIME.block_on(async {
        let postgres = sandbox.start_postgres(&unique("db"), drop).await.unwrap();
        let sql = async |statement| postgres.sql(statement).await.unwrap();
        assert_eq!(
            sql("SELECT DISTINCT auth_method FROM pg_hba_file_rules").await,
            "scram-sha-256"
        );
        assert_eq!(sql("SHOW unix_socket_directories").await, "");
        sql("CREATE TABLE notes AS SELECT 1 AS number, 'old' AS text").await;
        let dump = postgres.dump().await.unwrap();
        sql("INSERT INTO notes VALUES (2, 'new'); CREATE TABLE later ()").await;

        let workers = sql("SELECT pid FROM pg_stat_activity").await;
        postgres.stop().await;
        for id in workers.lines().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()) {
            assert!(test_kill_process(id).is_err(), "{id:?} should be gone");
        }
        assert!(postgres.sql("SELECT 1").await.is_err());
        postgres.restart().await.unwrap();
        assert_eq!(sql("SELECT * FROM notes ORDER BY number").await, "1|old\n2|new");

        postgres.restore(&dump).await.unwrap();
        assert_eq!(sql("SELECT * FROM notes").await, "1|old");
        let error = postgres.sql("SELECT * FROM later").await.unwrap_err();
        assert!(error.to_string().contains("does not exist"), "{error}");
    });
}
