//! `towline cluster add`, and the credential that it hands out.

use std::{fs, os::unix::fs::PermissionsExt};

use k8s_openapi::ByteString;

use super::*;

fn token_in(kubeconfig: &[u8]) -> String {
    let file: Value = serde_json::from_slice(kubeconfig).unwrap();
    file["users"][0]["user"]["token"].as_str().unwrap().into()
}

impl Joined {
    fn token(&self) -> String {
        token_in(&fs::read(&self.kubeconfig).unwrap())
    }
}

#[test]
fn a_joined_cluster_gets_its_applications_and_is_listed() {
    let t = Tenant::new();
    let joined = Joined::new(Site::new(), &["--label", "env=prod,region=eu"]);
    let Joined { site, .. } = &joined;
    joined.add(&["--label=env=dev"]).success();
    let labels = json!({"name": site.name, "env": "dev", "region": "eu"});
    assert_eq!(joined.cluster().at("/metadata/labels"), labels);
    assert_eq!(joined.kubeconfig.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    t.permit(&[site]);
    let audit = t.hub.audit();
    let _agent = joined.agent().start();
    let app = t.hub.create(t.application("web", site));
    t.work_of(&app, site).wait_for_condition("Applied", "True");
    joined.cluster().wait_for_condition("ManagedClusterConditionAvailable", "True");

    let list = t.hub.towline(["cluster", "list", "-o", "json"]).run().json();
    let row =
        list["clusters"].as_array().unwrap().iter().find(|it| it["name"] == site.name).unwrap();
    assert_eq!((&row["available"], &row["applications"]), (&json!("True"), &json!(1)));
    assert_eq!(row["agentVersion"], env!("CARGO_PKG_VERSION"));
    assert!(row["kubernetesVersion"].is_string() && row["lastHeartbeat"].is_string(), "{row}");
    let table = t.hub.towline(["cluster", "list"]).run().success();
    assert!(table.lines().any(|it| it.starts_with(&site.name) && it.contains("s ago")), "{table}");
    assert!(t.hub.list(SECRET, &site.name).is_empty(), "the hub stores no credential");
    let requests = audit.requests_by(&joined.user());
    assert!(!requests.is_empty() && requests.iter().all(|it| it.code != 403), "{requests:?}");
}

#[test]
fn an_agent_may_report_on_its_own_works_and_little_else() {
    // It brings the hub, and the roles that are installed with that.
    let _tenant = Tenant::new();
    let (joined, other) = (Joined::new(Site::new(), &[]), Site::new());
    let (own, other) = (joined.site.name.as_str(), other.name.as_str());
    let (work, cluster) = ("work.open-cluster-management.io", "cluster.open-cluster-management.io");
    let (lease, heartbeat) = ("coordination.k8s.io", "managed-cluster-lease");
    let cases = [
        (true, "watch", work, "manifestworks", own, ""),
        (true, "patch", work, "manifestworks", own, "w"),
        (true, "patch", work, "manifestworks/status", own, "w"),
        (true, "update", lease, "leases", own, heartbeat),
        (true, "create", "", "serviceaccounts/token", own, "towline-agent"),
        (true, "watch", "", "configmaps", "kube-public", "towline-freeze-signal"),
        (false, "patch", "", "configmaps", "kube-public", "towline-freeze-signal"),
        (false, "create", "", "configmaps", "kube-public", ""),
        (false, "list", "", "configmaps", "kube-public", ""),
        (false, "create", work, "manifestworks", own, ""),
        (false, "delete", work, "manifestworks", own, "w"),
        (false, "get", work, "manifestworks", other, "w"),
        (false, "list", work, "manifestworks", "", ""),
        (false, "update", lease, "leases", other, heartbeat),
        (false, "update", lease, "leases", own, "another"),
        (false, "create", "", "serviceaccounts/token", own, "default"),
        (false, "create", "", "serviceaccounts/token", other, "towline-agent"),
        (false, "list", "argoproj.io", "applications", own, ""),
        (false, "get", "", "secrets", own, "s"),
        (false, "patch", cluster, "managedclusters", "", own),
        (false, "update", cluster, "managedclusters", "", own),
        (false, "patch", cluster, "managedclusters/status", "", own),
    ];
    let reviews = cases.map(|(_, verb, group, resource, namespace, name)| {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = json!({
            "verb": verb, "group": group, "resource": resource, "subresource": subresource,
            "namespace": namespace, "name": name,
        });
        let (version, kind) = ("authorization.k8s.io/v1", "SelfSubjectAccessReview");
        json!({"apiVersion": version, "kind": kind, "spec": {"resourceAttributes": attributes}})
            .to_string()
    });

    let ask = "create --validate=false -f - -o jsonpath={.status.allowed},";
    let answers = kubectl(&joined.kubeconfig, ask, &reviews.concat()).success();

    let answers: Vec<_> = answers.split_terminator(',').collect();
    assert_eq!(answers.len(), cases.len());
    for (case, answer) in cases.iter().zip(answers) {
        assert_eq!(answer, case.0.to_string(), "{case:?}");
    }
}

#[test]
fn the_agent_renews_its_token_and_keeps_it_across_a_restart() {
    let joined = Joined::new(Site::new(), &["--token-lifetime=10m"]);
    let first = joined.token();
    let mut agent = joined.agent().flag("--hub-token-renewal", "1s").start();
    agent.wait_for_log("renewed the hub token");
    agent.kill();
    assert_ne!(joined.token(), first);

    agent.restart();
    joined.deliver().wait_until_present();
    assert!(!agent.logs().contains(&first[first.len() - 20..]));
}

#[test]
fn in_a_pod_the_new_token_goes_into_the_mounted_secret() {
    let joined = Joined::new(Site::new(), &[]);
    let first = joined.token();
    let secret = joined.site.spoke.create(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": joined.site.name, "name": "hub"},
        "stringData": {"kubeconfig": fs::read_to_string(&joined.kubeconfig).unwrap()},
    }));
    let agent = joined.agent().flag("--hub-kubeconfig-secret", "hub");
    let agent = agent.flag("--hub-token-renewal", "1s").start();
    agent.wait_for_log("renewed the hub token");
    assert_eq!(joined.token(), first);

    // What the kubelet does.
    let ByteString(renewed) = serde_json::from_value(secret.at("/data/kubeconfig")).unwrap();
    assert_ne!(token_in(&renewed), first);
    fs::write(&joined.kubeconfig, renewed).unwrap();
    agent.wait_for_log("reloaded the credentials");
    joined.deliver().wait_until_present();
}

#[test]
fn an_expired_token_says_how_to_rejoin_and_that_works() {
    let joined = Joined::new(Site::new(), &[]);
    // No server issues a token of under ten minutes, so this one only claims to have expired.
    let sub = joined.user();
    let claims = json!({"sub": sub, "iat": 0, "exp": 600}).to_string();
    let claims = json!(ByteString(claims.into()));
    let expired = format!("e30.{}.c2ln", claims.as_str().unwrap().trim_end_matches('='));
    let file = fs::read_to_string(&joined.kubeconfig).unwrap().replace(&joined.token(), &expired);
    fs::write(&joined.kubeconfig, file).unwrap();
    let agent = joined.agent().start();

    let said = agent.wait_for_log("expired at 1970-01-01T00:10:00Z");
    assert!(said.contains(&format!("towline cluster add {}", joined.site.name)), "{said}");
    assert!(said.contains("the same flags"), "{said}");

    joined.add(&[]).success();
    joined.deliver().wait_until_present();
}

#[test]
fn a_hundred_reconnections_leave_nothing_on_the_hub() {
    let _hub = Tenant::new();
    let site = Site::new();
    let mut link = site.hub.link();
    let file: Value =
        serde_json::from_slice(&fs::read(link.kubeconfig_for(&User::admin("x"))).unwrap()).unwrap();
    let server = file["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let joined = Joined::new(site, &["--hub-server", server]);
    let Joined { site, .. } = &joined;
    joined.deliver();
    let user = joined.user();
    let audit = site.hub.audit();
    let mut agent = joined.agent().flag("--hub-token-renewal", "1s").start();
    joined.cluster().wait_for_condition("ManagedClusterConditionAvailable", "True");
    let inventory = || {
        let kinds =
            "events,secrets,configmaps,serviceaccounts,roles,rolebindings,leases,manifestworks";
        kubectl(site.hub.kubeconfig(), &format!("get {kinds} -o name -n {}", site.name), "")
            .success()
    };
    let before = inventory();

    for _ in 0..100 {
        // A restart, because an agent that loses its link again and again waits for seconds.
        agent.kill();
        link.cut();
        link.restore();
        let since = site.hub.audit();
        agent.restart();
        eventually("the agent is back", || {
            since.requests_by(&user).iter().any(|it| it.resource == "manifestworks")
        });
    }

    assert_eq!(inventory(), before);
    let mut created = audit.writes_by(&user);
    created.retain(|write| write.verb == "create");
    assert!(
        !created.is_empty() && created.iter().all(|it| it.subresource == "token"),
        "{created:?}"
    );
}

#[test]
fn bad_requests_to_join_are_refused_and_change_nothing() {
    let site = Site::new();
    let precious = tempfile::NamedTempFile::new().unwrap();
    fs::write(&precious, "my own kubeconfig").unwrap();
    let (name, file) = (site.name.as_str(), precious.path().to_str().unwrap());
    let cases: [(&[&str], &str); 8] = [
        (&["Prod_1"], "lowercase letters"),
        (&["kube-system"], "keeps this one"),
        (&[name, "--label", "env"], "env=prod"),
        (&[name, "--label", "env=not valid"], "not valid"),
        (&[name, "--token-lifetime", "1m"], "from 10m"),
        (&[name, "--hub-server", "hub.invalid"], "https://"),
        (&[name, "--hub-ca", file], "PEM certificates"),
        (&[name, "--output-kubeconfig", file], "--yes"),
    ];
    for (args, words) in cases {
        let said = site.hub.towline(["cluster", "add"]).args(args).run().failure();
        assert!(said.contains(words), "{args:?}: {said}");
    }
    assert!(site.hub.object(MANAGED_CLUSTER, "", name).get().is_none());
    assert_eq!(fs::read_to_string(&precious).unwrap(), "my own kubeconfig");
}

#[test]
fn a_wrong_authority_is_an_error() {
    let site = Site::new();
    let entry = |cluster: &Cluster| {
        let view = "config view --flatten -o jsonpath={.clusters[0].cluster}";
        kubectl(cluster.kubeconfig(), view, "").json()
    };
    let of_the_spoke = entry(site.spoke)["certificate-authority-data"].take();
    let ByteString(pem) = serde_json::from_value(of_the_spoke).unwrap();
    let wrong = tempfile::NamedTempFile::new().unwrap();
    fs::write(&wrong, pem).unwrap();

    let add = site.hub.towline(["cluster", "add", &site.name]).flag("--hub-ca", wrong.path());
    let add = add.flag("--hub-server", entry(site.hub)["server"].as_str().unwrap());
    let said = add.run().failure();
    assert!(said.contains("--hub-ca") && said.contains("invalid peer certificate"), "{said}");
}
