//! ManifestWorkReplicaSets, on two clusters that each have an API server and an agent.

mod deleting;
mod refusing;
mod rolling;

use super::*;

const SET_LABEL: &str = "work.open-cluster-management.io/manifestworkreplicaset";
const ROLLED_OUT: &str = "PlacementRolledOut";

/// A tenant whose Placement `all` chooses the clusters of its own set that have the label `placed`.
struct Estate {
    t: Tenant,
    sites: [Site; 2],
    /// On both spokes, where the manifests go.
    target: String,
    placement: Object,
    _agents: [Daemon; 2],
}

impl Estate {
    /// The first cluster is in the group `canary`.
    fn new(t: Tenant) -> Self {
        let sites = [t.site(), t.site_on(second_spoke())];
        let target = unique("target");
        for (site, ring) in sites.iter().zip(["canary", "rest"]) {
            site.spoke.ensure_namespace(&target);
            enlist(&t, site, ring);
        }
        bind_own_set(&t);
        let selector = |labels| json!({"labelSelector": {"matchLabels": labels}});
        let canary = selector(json!({"ring": "canary"}));
        let groups = [json!({"groupName": "canary", "groupClusterSelector": canary})];
        let placement = place(
            &t,
            "all",
            json!({
                "predicates": [{"requiredClusterSelector": selector(json!({"placed": "yes"}))}],
                "decisionStrategy": {"groupStrategy": {"decisionGroups": groups}},
            }),
        );
        placement.wait_for("/status/numberOfSelectedClusters", 2);
        let agents = sites.each_ref().map(|site| site.any_agent().start());
        Self { t, sites, target, placement, _agents: agents }
    }

    fn set_manifest(&self, manifests: &[Value]) -> Value {
        json!({
            "apiVersion": "work.open-cluster-management.io/v1alpha1",
            "kind": "ManifestWorkReplicaSet",
            "metadata": {"namespace": self.t.namespace, "name": "base"},
            "spec": {
                "manifestWorkTemplate": {"workload": {"manifests": manifests}},
                "placementRefs": [{"name": "all"}],
            },
        })
    }

    fn manifest(&self, kind: &str, name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": self.target, "name": name}})
    }

    /// Creates the set `base` with one ConfigMap, and returns both when that is everywhere.
    #[track_caller]
    fn running(&self) -> (Object, [Object; 2]) {
        let set = self.t.hub.create(self.set_manifest(&[self.manifest("ConfigMap", "settings")]));
        set.wait_for_condition(ROLLED_OUT, "True");
        (set, self.objects(&CONFIG_MAP, "settings"))
    }

    fn objects(&self, kind: &Kind, name: &str) -> [Object; 2] {
        self.sites.each_ref().map(|site| site.spoke.object(kind.clone(), &self.target, name))
    }

    fn works(&self, site: &Site) -> Vec<Value> {
        let mut works = self.t.hub.list(WORK, &site.name);
        works.retain(|it| {
            it["metadata"]["labels"][SET_LABEL] == format!("{}.base", self.t.namespace)
        });
        works
    }

    #[track_caller]
    fn work(&self, site: usize) -> Object {
        let site = &self.sites[site];
        let work = eventually("the cluster has a work", || self.works(site).pop());
        self.t.hub.object(WORK, &site.name, work["metadata"]["name"].as_str().unwrap())
    }

    fn cluster(&self, site: usize) -> Object {
        self.t.hub.object(MANAGED_CLUSTER, "", &self.sites[site].name)
    }

    fn towline(&self, line: &str) -> Output {
        self.t.hub.towline(line.split(' ')).args(["-n", &self.t.namespace, "--yes"]).run()
    }

    /// Waits until both agents and garbage collectors have done what they were going to.
    #[track_caller]
    fn settle(&self) {
        for site in &self.sites {
            if std::env::var_os("TOWLINE_TEST_OCM_AGENT").is_none() {
                site.barrier();
            }
            site.spoke.collector_barrier();
        }
    }
}

fn enlist(t: &Tenant, site: &Site, ring: &str) {
    let labels = json!({
        "cluster.open-cluster-management.io/clusterset": t.namespace, "placed": "yes", "ring": ring,
    });
    t.hub.object(MANAGED_CLUSTER, "", &site.name).patch(json!({"metadata": {"labels": labels}}));
}

fn edit(set: &Object, manifests: &[Value]) {
    set.patch(json!({"spec": {"manifestWorkTemplate": {"workload": {"manifests": manifests}}}}));
}

fn silence(cluster: &Object, is_silent: bool) {
    let key = "cluster.open-cluster-management.io/unreachable";
    let taint = json!({"key": key, "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"});
    cluster.patch(json!({"spec": {"taints": is_silent.then_some([taint])}}));
}

fn uids(objects: &[Object; 2]) -> [String; 2] {
    objects.each_ref().map(Object::uid)
}

#[test]
fn manifests_follow_the_template_and_the_placement_and_outlive_their_machinery() {
    let e = Estate::new(Tenant::new());
    let mut secret = e.manifest("Secret", "token");
    secret["stringData"] = json!({"token": "hunter2"});
    // The edit below drops it, which must not take the other objects along.
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": e.target}});
    let web = deployment_manifest(&e.target, "web", IMAGE);
    let mut manifest =
        e.set_manifest(&[namespace, e.manifest("ConfigMap", "old"), secret.clone(), web.clone()]);
    manifest["metadata"]["labels"] = json!({"team": "shop"});
    let set = e.t.hub.create(manifest);

    assert!(e.towline("wait base --timeout 1m").success().contains("is ready"));
    set.wait_for("/status/summary/available", 2);
    assert_eq!(
        set.at("/status/placementSummary/0/availableDecisionGroups"),
        "2 (2 / 2 clusters applied)"
    );
    assert_eq!(e.work(1).at("/metadata/labels/team"), "shop");
    let status = e.towline("status mwrs/base -o json").json();
    assert_eq!([&status["state"], &status["clusters"][1]["progress"]], ["Ready", "Healthy"]);
    assert!(e.towline("status").success().contains("mwrs/base     Ready clusters: 2 of 2."));
    let (secrets, old) = (e.objects(&SECRET, "token"), e.objects(&CONFIG_MAP, "old"));
    let before = uids(&secrets);

    let (work, first) = (e.work(0), e.work(0).uid());
    work.delete_with(PropagationPolicy::Foreground);
    work.wait("it is made again", |it| it["metadata"]["uid"] != first);
    work.wait_for_condition("Applied", "True");
    e.sites[1].applied_work(e.work(1).name()).delete();
    e.settle();
    assert_eq!(uids(&secrets), before);

    edit(&set, &[e.manifest("ConfigMap", "new"), secret, web]);
    e.towline("wait base --timeout 1m").success();
    old.iter().for_each(Object::wait_until_gone);
    assert!(e.objects(&CONFIG_MAP, "new").iter().all(|it| it.get().is_some()));
    assert_eq!(uids(&secrets), before);
    assert!(secrets.iter().all(|it| it.at("/metadata/ownerReferences/0").is_null()));
    let told = [set.at("/metadata/annotations"), set.at("/status"), status];
    assert!(!json!(told).to_string().contains("hunter2"));

    let audit = e.t.hub.audit();
    e.cluster(0).patch(json!({"metadata": {"labels": {"unrelated": "change"}}}));
    set.patch(json!({"metadata": {"annotations": {"unrelated": "change"}}}));
    e.t.barrier(&e.sites[0]);
    let mut writes = audit.writes_by(SHARED_HUB_USER);
    writes.retain(|it| {
        it.name == work.name() || (it.namespace == e.t.namespace && it.name == "base")
    });
    assert!(writes.is_empty(), "{writes:?}");

    e.cluster(1).patch(json!({"metadata": {"labels": {"placed": "no"}}}));
    secrets[1].wait_until_gone();
    set.wait_for("/status/summary/total", 1);
    set.patch(json!({"spec": {"cascadeDeletionPolicy": "Foreground"}}));
    set.delete();
    set.wait_until_gone();
    assert!(secrets[0].get().is_none() && work.get().is_none());
    assert!(e.t.hub.list(SECRET, &e.t.namespace).is_empty());
}
