//! The shipped manifests, on an empty cluster.

use std::{collections::BTreeMap, fs};

use k8s_openapi::ByteString;
use towline_sandbox::Tool;

use super::*;

fn config(part: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(part)
}

fn objects(yaml: &str) -> BTreeMap<String, Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap();
    let name = |it: &Value| {
        format!("{} {}", it["kind"].as_str().unwrap(), it["metadata"]["name"].as_str().unwrap())
    };
    documents.into_iter().map(|object| (name(&object), object)).collect()
}

fn kustomize(base: &str) -> BTreeMap<String, Value> {
    let line = format!("kustomize {}", config(base).display());
    objects(&kubectl(Path::new("/nonexistent"), &line, "").success())
}

fn helm_template(flags: &[&str]) -> String {
    let mut helm = Command::new(tool(Tool::Helm));
    helm.env("KUBECONFIG", "/nonexistent").args(["template", "towline"]).arg(config(""));
    run(helm.args(flags), "").success()
}

#[test]
fn the_command_the_bases_and_the_chart_agree() {
    let printed =
        |flags: &[&str]| objects(&towline(["install", "hub"]).args(flags).run().success());
    assert_eq!(printed(&[]), kustomize("hub"));
    for (namespace, image) in [("towline", None), ("123", Some("r.invalid/t:1"))] {
        let (mut ours, mut helms) = (vec!["-n", namespace], vec!["-n", namespace]);
        let value = image.map(|image| format!("image={image}"));
        ours.extend(image.iter().flat_map(|image| ["--image", image]));
        helms.extend(value.iter().flat_map(|value| ["--set", value]));
        let mut expected = printed(&ours);
        // Helm makes its own.
        let printed_namespace = expected.remove(&format!("Namespace {namespace}"));
        assert_eq!(printed_namespace.is_some(), namespace == "towline");
        assert_eq!(objects(&helm_template(&helms)), expected);
    }

    for (flag, value) in [
        ("--deliver-credentials", "deliverCredentials=true"),
        ("--grpc", "grpc.enabled=true"),
        ("--postgres", "postgres.enabled=true"),
    ] {
        let mut expected = printed(&[flag]);
        expected.remove("Namespace towline");
        let passed = flag.replace("postgres", "work-store");
        assert!(expected["StatefulSet towline-hub"].to_string().contains(&passed));
        assert_eq!(objects(&helm_template(&["-n", "towline", "--set", value])), expected);
    }

    let site = Site::new();
    let mut spoke = objects(&site.hub.towline(["cluster", "add", &site.name]).run().success());
    spoke.remove("Secret hub-kubeconfig").expect("the base leaves it to its user");
    assert_eq!(spoke, kustomize("spoke"));
    let add = site.hub.towline(["cluster", "add", &site.name, "--sync-applications=false"]);
    assert!(!add.run().success().contains("--sync-applications"));
}

/// Has the pod admitted as `restricted`, and plays the kubelet: its command, under its account, with its volumes in `dir`.
fn pod(cluster: &Cluster, workload: &Value, dir: &Path, substitutions: &[(&str, &str)]) -> Launch {
    let namespace = workload["metadata"]["namespace"].as_str().unwrap();
    let spec = &workload["spec"]["template"]["spec"];
    let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.object(NAMESPACE, "", namespace).patch(json!({"metadata": {"labels": restricted}}));
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec});
    pod["metadata"] = json!({"namespace": namespace, "name": "admitted"});
    for claim in workload["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
        let name = &claim["metadata"]["name"];
        let volume = json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        pod["spec"]["volumes"].as_array_mut().unwrap().push(volume);
    }
    cluster.create(pod);

    let account = spec["serviceAccountName"].as_str().unwrap();
    let line = format!("create token -n {namespace} {account}");
    let token = kubectl(cluster.kubeconfig(), &line, "").success();
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
    fs::write(dir.join(account), kubeconfig.to_string()).unwrap();

    let args = spec["containers"][0]["args"].as_array().unwrap().iter().skip(1).map(|arg| {
        let arg = arg.as_str().unwrap().replace("=/", &format!("={}/", dir.display()));
        substitutions.iter().fold(arg, |arg, (from, to)| arg.replace(from, to))
    });
    let launch = towline(args).flag("--listen", "127.0.0.1:0");
    launch.env("KUBECONFIG", dir.join(account)).env("POD_NAMESPACE", namespace)
}

fn application_of_the_install_page() -> Value {
    let page = fs::read_to_string(config("../docs/install.md")).unwrap();
    let block = page.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    serde_saphyr::from_str(block).unwrap()
}

/// One cluster is both hub and spoke, so the copy goes to another namespace.
#[test]
fn an_empty_cluster_gets_from_nothing_to_a_delivered_application() {
    let own = OwnCluster::empty("installed");
    let cluster = own.cluster;
    let admin = cluster.kubeconfig();
    let apply = |yaml: &str| kubectl(admin, "apply -f -", yaml).success();
    let dir = tempfile::tempdir().unwrap();

    crds_of_others_are_kept(cluster);
    let manifests = cluster.towline(["install", "hub"]).run().success();
    apply(&manifests);
    let _hub =
        pod(cluster, &objects(&manifests)["StatefulSet towline-hub"], dir.path(), &[]).start();

    cluster.towline(["crds", "spoke", "--apply"]).run().success();
    let manifests =
        cluster.towline(["cluster", "add", "spoke-1", "--label", "env=prod"]).run().success();
    apply(&manifests);
    cluster.restart_controllers();
    let secret = cluster.object(SECRET, "towline-agent", "hub-kubeconfig");
    let read = |key| serde_json::from_value::<ByteString>(secret.at(key)).unwrap().0;
    let mount = dir.path().join("spoke/hub-kubeconfig");
    fs::create_dir_all(&mount).unwrap();
    fs::write(mount.join("kubeconfig"), read("/data/kubeconfig")).unwrap();
    let name = String::from_utf8(read("/data/cluster-name")).unwrap();
    let workload = &objects(&manifests)["Deployment towline-agent"];
    let _agent = pod(cluster, workload, dir.path(), &[("$(CLUSTER_NAME)", &name)]).start();

    apply(&fs::read_to_string(config("examples/fleet.yaml")).unwrap());
    let mut app = application_of_the_install_page();
    app["spec"]["source"]["repoURL"] = json!("file:///nonexistent");
    let annotations = &mut app["metadata"]["annotations"];
    annotations["apps.open-cluster-management.io/ocm-managed-cluster-app-namespace"] =
        json!("copies");
    apply(&app.to_string());
    cluster.object(APPLICATION, "copies", "web").wait_until_present();
    cluster.object(GITOPS_CLUSTER, "argocd", "prod").wait_for_condition("Ready", "True");

    policies_refuse_what_ocms_webhooks_do(cluster);
    an_agent_cannot_edit_its_works(cluster, &mount.join("kubeconfig"));
    let chart = helm_template(&[
        "-n",
        "default",
        "--set",
        "storage.persistent=false,extraArgs={-v},nodeSelector.a=b",
    ]);
    kubectl(admin, "apply --dry-run=server -f -", &chart).success();
}

fn crds_of_others_are_kept(cluster: &Cluster) {
    let mut theirs = objects(&fs::read_to_string(config("crds/appprojects.yaml")).unwrap());
    let (_, mut theirs) = theirs.pop_first().unwrap();
    theirs["spec"]["names"]["shortNames"] = json!(["theirs"]);
    let theirs = cluster.create(theirs);
    let before = theirs.at("/spec");

    for expected in ["created", "unchanged"] {
        let result = cluster.towline(["crds", "hub", "--apply", "-o", "json"]).run().json();
        for crd in result["crds"].as_array().unwrap() {
            assert_eq!(
                crd["outcome"],
                if crd["name"] == theirs.name() { "kept" } else { expected }
            );
        }
    }
    assert_eq!(theirs.at("/spec"), before);
}

fn policies_refuse_what_ocms_webhooks_do(cluster: &Cluster) {
    let groups = ["work", "cluster", "apps"].map(|it| format!("{it}.open-cluster-management.io"));
    let kinds = ["manifestworks", "managedclustersetbindings", "gitopsclusters"];
    let rules = json!([
        {"apiGroups": groups, "resources": kinds, "verbs": ["create"]},
        {
            "apiGroups": groups, "resources": kinds, "verbs": ["execute-as"],
            "resourceNames": ["system:serviceaccount:shop:deployer"],
        },
        {
            "apiGroups": groups, "resources": ["managedclustersets/bind"], "verbs": ["create"],
            "resourceNames": ["shop"],
        },
    ]);
    cluster.grant("developer", rules);
    let developer = cluster.kubeconfig_for(&User::unprivileged("developer"));

    let map = |metadata| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let named = |name: &str| map(json!({"name": name}));
    let many = |count| (0..count).map(|it| named(&format!("{it:060}"))).collect::<Value>();
    let work = |manifests: Value, executor: Option<&str>| {
        let account = executor.map(|name| json!({"namespace": "shop", "name": name}));
        let executor =
            account.map(|it| json!({"subject": {"type": "ServiceAccount", "serviceAccount": it}}));
        json!({
            "apiVersion": "work.open-cluster-management.io/v1",
            "kind": "ManifestWork",
            "metadata": {"namespace": "default", "name": "w"},
            "spec": {"workload": {"manifests": manifests}, "executor": executor},
        })
    };
    let registration = |target| {
        json!({
            "apiVersion": "apps.open-cluster-management.io/v1beta1",
            "kind": "GitOpsCluster",
            "metadata": {"namespace": "default", "name": "g"},
            "spec": {"argoServer": {"argoNamespace": target}},
        })
    };
    let mut misnamed = binding("default", "shop");
    misnamed["spec"]["clusterSet"] = json!("global");
    let cases = [
        (work(json!([]), None), "manifests should not be empty"),
        (work(json!([map(json!({}))]), None), "name must be set"),
        (work(json!([map(json!({"name": "a", "generateName": "a"}))]), None), "generateName must"),
        (
            work(json!([named("a"), named("a")]), None),
            "duplicate manifest for resource v1/ConfigMap//a",
        ),
        (
            work(many(1), Some("admin")),
            "user developer cannot manipulate the Manifestwork with executor shop/admin",
        ),
        (work(many(1), Some("deployer")), "created"),
        (work(many(200), None), "created"),
        (work(many(3000), None), "created"),
        (binding("default", "global"), "managedclustersets/bind"),
        (misnamed, "the name of the set"),
        (binding("default", "shop"), "created"),
        (registration("apps"), "needs create on secrets in apps"),
        (registration("default"), "created"),
    ];
    for (object, words) in cases {
        creation_is_answered(&developer, &object, words);
    }
    autonomous_mode_takes_an_admins_rights(cluster, registration("default"));
    a_source_of_argo_cd_takes_the_right_to_create_works(cluster, registration("default"));
}

fn a_source_of_argo_cd_takes_the_right_to_create_works(cluster: &Cluster, mut registration: Value) {
    let rule = |kind| json!({"apiGroups": ["*"], "resources": [kind], "verbs": ["create", "get", "patch"]});
    cluster.grant("editor", json!([rule("gitopsclusters")]));
    cluster.grant("installer", json!([rule("gitopsclusters"), rule("manifestworks")]));
    let [editor, installer] =
        ["editor", "installer"].map(|it| cluster.kubeconfig_for(&User::unprivileged(it)));
    let naming = |source: Value| json!({"metadata": {"annotations": {"towline.dev/argo-cd-source": source}}});
    let refusal = "needs create on manifestworks";
    json_patch::merge(&mut registration, &naming(json!("a")));
    creation_is_answered(&editor, &registration, refusal);
    creation_is_answered(&installer, &registration, "created");

    let stored = cluster.create(registration);
    let cases = [
        (naming(json!("b")), refusal),
        (json!({"spec": {"placementRef": {"name": "wider"}}}), refusal),
        (json!({"metadata": {"labels": {"a": "b"}}}), "patched"),
        (naming(Value::Null), "patched"),
        (naming(json!("b")), refusal),
    ];
    for (change, words) in cases {
        let line = format!("patch gitopscluster g -n default --type=merge -p {change}");
        let said = kubectl(&editor, &line, "");
        assert!(said.stdout.contains(words) || said.stderr.contains(words), "{change}: {said:?}");
    }
    stored.delete();
}

fn autonomous_mode_takes_an_admins_rights(cluster: &Cluster, mut registration: Value) {
    let rule = |kind, verb| json!({"apiGroups": ["*"], "resources": [kind], "verbs": [verb]});
    let own = rule("gitopsclusters", "create");
    let (label, bind) = (rule("managedclusters", "patch"), rule("rolebindings", "create"));
    let cases = [
        ("tenant", json!([own]), "managed", "created"),
        ("labeller", json!([own, label]), "autonomous", "for autonomous mode"),
        ("binder", json!([own, bind]), "autonomous", "for autonomous mode"),
        ("fleet-admin", json!([own, label, bind]), "autonomous", "created"),
    ];
    for (user, rules, mode, words) in cases {
        cluster.grant(user, rules);
        registration["spec"]["gitopsAddon"] =
            json!({"argoCDAgent": {"enabled": true, "mode": mode}});
        creation_is_answered(
            &cluster.kubeconfig_for(&User::unprivileged(user)),
            &registration,
            words,
        );
    }
}

fn creation_is_answered(kubeconfig: &Path, object: &Value, words: &str) {
    eventually(&format!("the server says {words:?}"), || {
        let line = "create --dry-run=server --validate=false -f -";
        let said = kubectl(kubeconfig, line, &object.to_string());
        if said.stdout.contains(words) || said.stderr.contains(words) { Ok(()) } else { Err(said) }
    });
}

fn an_agent_cannot_edit_its_works(cluster: &Cluster, agent: &Path) {
    let works = cluster.list(WORK, "spoke-1");
    let name = works[0]["metadata"]["name"].as_str().unwrap();
    for change in
        [json!({"metadata": {"labels": {"a": "b"}}}), json!({"spec": {"deleteOption": null}})]
    {
        let line = format!("patch manifestwork {name} --type=merge -p {change}");
        assert!(kubectl(agent, &line, "").failure().contains("only the finalizers"), "{change}");
    }
}
