//! Delivery by destination, autonomous mode and the add-on.

mod parity;

use super::*;

const PULL: &str = "apps.open-cluster-management.io/pull-to-ocm-managed-cluster";
const CLUSTER: &str = "apps.open-cluster-management.io/ocm-managed-cluster";
const SKIP: &str = "argocd.argoproj.io/skip-reconcile";
const HEALTH: &str = "/status/health/status";
const REPLICAS: &str = "/spec/replicas";

/// A tenant, a cluster in its placement `all`, and a repository with the Deployment `web`.
struct Estate {
    t: Tenant,
    site: Site,
    repo: Repo,
    placement: Object,
}

impl Estate {
    fn of(t: Tenant) -> Self {
        let (site, repo) = (t.unpermitted_site(), Repo::new());
        bind_own_set(&t);
        enrol(&t, &site);
        for (directory, replicas) in [("web", 1), ("next", 2)] {
            let mut deployment = deployment_manifest("", "web", IMAGE);
            deployment["metadata"] = json!({"name": "web"});
            deployment["spec"]["replicas"] = json!(replicas);
            repo.write(&format!("{directory}/deployment.json"), deployment);
        }
        repo.commit();
        Self { placement: place(&t, "all", json!({})), t, site, repo }
    }

    fn agent(&self) -> Daemon {
        self.site.agent().syncing(&self.t.namespace).start()
    }

    fn register(&self, mode: &str) -> Object {
        let addon = json!({"enabled": true, "argoCDAgent": {"enabled": true, "mode": mode}});
        register(&self.t, "all", json!({"gitopsAddon": addon}))
    }

    /// An Application as a push-style estate has it.
    fn application(&self, name: &str, mut destination: Value) -> Value {
        let mut app = self.t.syncing_application("web", &self.site, &self.repo);
        app["metadata"] = json!({"namespace": self.t.namespace, "name": name, "finalizers": [RESOURCES_FINALIZER]});
        destination["namespace"] = json!(self.site.name);
        app["spec"]["destination"] = destination;
        app
    }

    fn create(&self, name: &str) -> Object {
        self.t.hub.create(self.application(name, json!({"name": self.site.name})))
    }

    /// A set whose one Application for each cluster of the placement `all` is `app`.
    fn generate(&self, app: &Value) -> Object {
        let labels = json!({"matchLabels": {PLACEMENT_LABEL: "all"}});
        let generator = json!({"configMapRef": "acm-placement", "labelSelector": labels});
        self.t.hub.create(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "ApplicationSet",
            "metadata": {"namespace": self.t.namespace, "name": "apps"},
            "spec": {
                "generators": [{"clusterDecisionResource": generator}],
                "template": {"metadata": app["metadata"], "spec": app["spec"]},
            },
        }))
    }

    fn workload(&self) -> Object {
        self.site.spoke.object(DEPLOYMENT, &self.site.name, "web")
    }

    fn works(&self) -> Vec<Value> {
        self.t.hub.list(WORK, &self.site.name)
    }

    fn run(&self, line: &str) -> Output {
        self.t.hub.towline(line.split(' ')).args(["-n", &self.t.namespace]).run()
    }
}

fn enrol(tenant: &Tenant, site: &Site) -> Object {
    let cluster = tenant.hub.object(MANAGED_CLUSTER, "", &site.name);
    let labels = json!({"cluster.open-cluster-management.io/clusterset": tenant.namespace});
    cluster.patch(json!({"metadata": {"labels": labels}}));
    cluster
}

fn move_switch(own: &OwnHub, line: &str) -> Value {
    own.cluster.towline(["pull-model", "-o", "json"]).args(line.split(' ')).run().json()
}

#[track_caller]
fn wait_for_notice(app: &Object, words: &str) {
    app.wait(&format!("a condition says {words:?}"), |app| {
        app["status"]["conditions"].as_array().into_iter().flatten().any(|it| says(it, words))
    });
}

fn is_frozen(work: &Value) -> bool {
    work["spec"]["manifestConfigs"][0]["updateStrategy"]["type"] == "ReadOnly"
}

/// A Deployment that runs nothing, and has the labels of a part of another product.
fn stand_in(tenant: &Tenant, product: &str, component: &str) -> Object {
    let mut deployment = deployment_manifest(&tenant.namespace, component, IMAGE);
    deployment["metadata"]["labels"] =
        json!({"app.kubernetes.io/part-of": product, "app.kubernetes.io/component": component});
    tenant.hub.create(deployment)
}

#[test]
fn a_destination_is_delivered_and_only_its_applications_deletion_ends_the_workload() {
    let own = OwnHub::take();
    let mut hub = own.hub().start();
    let e = Estate::of(own.tenant());
    let _agent = e.agent();
    let (app, workload) = (e.create("web"), e.workload());
    let written = app.read();
    let registration = e.register("managed");

    app.wait_for(HEALTH, "Healthy");
    for field in ["/spec", "/metadata/labels", "/metadata/annotations"] {
        assert_eq!(app.read().pointer(field), written.pointer(field));
    }
    e.run("wait web").success();
    assert!(e.run("explain web").stdout.contains("Agent mode delivers it"));
    let (work, uid) = (e.t.work_of(&app, &e.site), workload.uid());
    let delivered = work.at("/spec");

    let aim = |name: &str| app.patch(json!({"spec": {"destination": {"name": name}}}));
    aim("nowhere");
    wait_for_notice(&app, "\"nowhere\" names no ManagedCluster");
    app.wait_for(HEALTH, "Unknown");
    aim(&e.site.name);
    e.placement.patch(json!({"spec": {"numberOfClusters": 0}}));
    wait_for_notice(&app, "is not in the Placement");
    e.placement.patch(json!({"spec": {"numberOfClusters": null}}));
    e.register("manged");
    wait_for_notice(&app, "unknown argoCDAgent.mode");
    wait_until_told(&registration, "False", "\"manged\"");

    // The route is lost while no hub runs, as it is when an Application is replaced.
    hub.kill();
    e.register("managed");
    app.patch(json!({"status": null}));
    hub.restart();
    app.wait_for(HEALTH, "Healthy");
    assert_eq!(work.at("/spec"), delivered);

    assert_eq!(move_switch(&own, "disable --only agent --wait")["state"], "enabled");
    assert!(is_frozen(&work.read()));
    assert!(e.run("thaw web").failure().contains("agent mode is disabled"));
    app.patch(json!({"spec": {"source": {"path": "next"}}}));
    wait_for_notice(&app, "agent mode is disabled");
    move_switch(&own, "enable --thaw");
    workload.wait_for(REPLICAS, 2);

    registration.delete();
    work.wait("it is frozen", is_frozen);
    e.register("managed");
    e.run("thaw web").success();
    app.wait_for(HEALTH, "Healthy");
    assert_eq!(workload.uid(), uid);

    // A deletion is held if the Application left agent mode since the hub's last pass.
    let mut leaver = e.application("leaver", json!({"name": e.site.name}));
    leaver["spec"]["syncPolicy"] = json!({});
    leaver["spec"]["destination"]["namespace"] = json!(unique("unused"));
    let leaver = e.t.hub.create(leaver);
    let left = e.t.work_of(&leaver, &e.site);
    left.wait_until_present();
    hub.kill();
    let labels = json!({"argocd-agent.argoproj-labs.io/ignore-sync": "true"});
    leaver.patch(json!({"metadata": {"labels": labels}}));
    leaver.delete();
    let _hub = own.hub().flag("--deletion-limit", "0").start();
    left.wait_for("/metadata/labels/towline.dev~1held", "Frozen");

    app.delete();
    work.wait_for("/metadata/labels/towline.dev~1held", "Brake");
    assert_eq!(workload.uid(), uid);
    e.run("deletions approve web --yes").success();
    workload.wait_until_gone();
}

#[test]
fn a_set_migrates_with_its_uids_and_rolls_out_while_the_basic_model_stays_off() {
    let own = OwnHub::take();
    let hub = own.hub().flag("--allow-local-repositories", "true");
    let _hub = hub.flag("--git-poll-interval", "200ms").start();
    let e = Estate::of(own.tenant());
    let _agent = e.agent();
    register(&e.t, "all", json!({"createBlankClusterSecrets": true}));
    let set = e.generate(&e.t.syncing_application("web", &e.site, &e.repo));
    let app = e.t.hub.object(APPLICATION, &e.t.namespace, "web");
    app.wait_for(HEALTH, "Healthy");
    let objects = [&app, &e.t.copy_of(&app, &e.site), &e.workload(), &e.t.work_of(&app, &e.site)];
    let uids = objects.map(Object::uid);

    let step = json!({"matchExpressions": [{"key": "env", "operator": "In", "values": ["dev"]}]});
    let strategy = json!({"type": "RollingSync", "rollingSync": {"steps": [step]}});
    let template = json!({"metadata": {"labels": {"env": "dev"}}});
    set.patch(json!({"spec": {"strategy": strategy, "template": template}}));
    app.wait_for("/metadata/labels/env", "dev");
    e.run("wait apps").success();

    let switch = move_switch(&own, "disable --only basic --wait");
    assert_eq!(
        (&switch["state"], &switch["agent"]["state"]),
        (&json!("disabled"), &json!("enabled"))
    );
    assert!(e.run("thaw web").failure().contains("the pull model is disabled"));
    e.register("managed");
    let template = json!({
        "metadata": {"labels": {PULL: null}, "annotations": {CLUSTER: null, SKIP: null}},
        "spec": {"destination": {"server": null, "name": "{{name}}"}},
    });
    set.patch(json!({"spec": {"template": template}}));
    app.wait_for("/spec/destination/name", e.site.name.as_str());
    e.run("thaw web").success();

    e.run("wait apps").success();
    set.patch(json!({"spec": {"template": {"spec": {"source": {"path": "next"}}}}}));
    e.workload().wait_for(REPLICAS, 2);
    assert!(!e.run("status").success().contains("switched off"));
    e.run("wait apps").success();
    e.t.hub.object(REPORT, &e.t.namespace, "apps").wait_for("/statuses/summary/healthy", "1");
    assert_eq!(objects.map(Object::uid), uids);
    assert_eq!(e.works().len(), 1);

    let switch = move_switch(&own, "disable --wait");
    assert_eq!(switch["agent"]["state"], "disabled");
    e.repo.write("next/note.txt", "new").commit();
    eventually("the rollout waits for the switch", || {
        e.run("rollout status apps -o json").stdout.contains("\"Switch\"")
    });
}

#[test]
fn the_hub_stands_aside_and_says_for_whom_and_bad_destinations_change_nothing() {
    let own = OwnHub::take();
    let hub = own.hub().start();
    let e = Estate::of(own.tenant());
    let (t, server) = (&e.t, "https://east.invalid");
    let cluster_secret = |secret: &str, name: &str| {
        let labels = json!({"argocd.argoproj.io/secret-type": "cluster"});
        t.hub.create(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": t.namespace, "name": secret, "labels": labels},
            "stringData": {"name": name, "server": server},
        }))
    };
    let principal = stand_in(t, "argocd-agent", "principal");
    // One in another namespace stays to the end, and holds nothing up.
    let bystander = stand_in(&own.tenant(), "argocd-agent", "principal");
    let argo_cd = stand_in(t, "argocd", "application-controller");
    let secret = cluster_secret("pushed-to", &e.site.name);
    let app = t.hub.create(e.application("web", json!({"server": server})));
    let registration = e.register("managed");

    wait_until_told(&registration, "False", "argocd-agent's principal, seen as Deployment");
    hub.wait_for_log("agent mode delivers nothing");
    assert_eq!(app.at("/status"), Value::Null);
    principal.delete();
    wait_until_told(&registration, "False", "stands aside for Argo CD");
    wait_for_notice(&app, "would push to cluster");
    argo_cd.delete();
    wait_until_told(&registration, "False", "two clusters claim the name");
    wait_for_notice(&app, "two clusters claim the name");
    let lost = t.hub.create(e.application("lost", json!({"name": "nowhere"})));
    wait_for_notice(&lost, "names no ManagedCluster");
    assert!(e.run("status").stdout.contains("names no ManagedCluster"));
    assert_eq!(e.works(), [] as [Value; 0]);

    let _argo_cd = stand_in(t, "argocd", "application-controller");
    secret.patch(json!({"metadata": {"annotations": {SKIP: "true"}}}));
    let work = t.work_of(&app, &e.site);
    let delivered = work.wait_until_present();
    let twin = cluster_secret("twin", "west");
    wait_for_notice(&app, "two clusters claim its destination's server");
    twin.delete();

    // A route that an author writes leads nowhere, even to a cluster that the namespace may use.
    let other = t.site();
    let message =
        format!("Agent mode delivers it to cluster {}, for the destination nowhere", other.name);
    lost.patch(json!({"status": {"conditions": [{"type": "PullModelRoute", "message": message}]}}));
    wait_for_notice(&lost, "names no ManagedCluster");
    assert_eq!(t.hub.list(WORK, &other.name), [] as [Value; 0]);
    assert_eq!(work.at("/spec"), delivered["spec"]);

    secret.patch(json!({"metadata": {"annotations": {SKIP: null}}}));
    work.wait("it is frozen", is_frozen);

    // Being an Argo namespace gives no right to a cluster.
    let guest = own.tenant();
    registration.patch(json!({"spec": {"argoServer": {"argoNamespace": guest.namespace}}}));
    let mut visitor = e.application("visitor", json!({"name": e.site.name}));
    visitor["metadata"]["namespace"] = json!(guest.namespace);
    wait_for_notice(&t.hub.create(visitor), "is not permitted");
    bystander.delete();
}

#[test]
fn the_hubs_own_agent_syncs_its_cluster_in_place_and_leaves_the_rest_to_agent_mode() {
    let own = OwnHub::take();
    let _hub = own.hub().start();
    let e = Estate::of(own.tenant());
    let local = e.t.site_on(own.cluster);
    enrol(&e.t, &local).patch(json!({"metadata": {"labels": {"local-cluster": "true"}}}));
    let _agents = [e.agent(), local.agent().syncing(&e.t.namespace).start()];
    // The hub's agent gets there first, and refuses the destination.
    let far = e.create("far");
    far.wait("it is refused", |app| condition(app, "InvalidSpecError").is_some());
    e.register("managed");
    far.wait_for(HEALTH, "Healthy");
    assert_eq!(condition(&far.read(), "InvalidSpecError"), None);

    let mut near = e.application("near", json!({"name": local.name}));
    near["spec"]["destination"]["namespace"] = json!(local.name);
    let near = e.t.hub.create(near);
    near.wait_for(HEALTH, "Healthy");
    secret_of(&e.t, &own.cluster.object(MANAGED_CLUSTER, "", &local.name)).wait_until_present();
    assert_eq!(own.cluster.list(WORK, &local.name), [] as [Value; 0]);
    assert_eq!(own.cluster.object(DEPLOYMENT, &e.site.name, "web").get(), None);

    e.register("autonomous");
    e.t.work_of(&far, &e.site).wait("it is frozen", is_frozen);
    near.patch(json!({"spec": {"source": {"path": "next"}}}));
    own.cluster.object(DEPLOYMENT, &local.name, "web").wait_for(REPLICAS, 2);
    assert_eq!(e.workload().at(REPLICAS), 1);
}

#[test]
fn autonomous_mode_mirrors_and_the_add_on_says_who_syncs() {
    let Estate { t, site, repo, placement } = Estate::of(Tenant::new());
    let joined = Joined::new(Site { name: site.name.clone(), ..site }, &[]);
    let e = Estate { t, site, repo, placement };
    let launch = joined.agent().flag("--mirror-namespaces", &e.t.namespace);
    let idle = launch.clone().start();
    let undelivered = e.create("undelivered");
    let registration = e.register("autonomous");
    wait_until_told(&registration, "False", "--sync-applications");
    drop(idle);
    let _agent = launch.syncing(&e.t.namespace).start();
    wait_until_told(&registration, "True", &format!("towline's agent syncs on {}", e.site.name));

    e.site.spoke.ensure_namespace(&e.t.namespace);
    let project = e.t.hub.object(APP_PROJECT, &e.t.namespace, "default").read();
    e.site.spoke.apply(json!({
        "apiVersion": project["apiVersion"], "kind": project["kind"], "spec": project["spec"],
        "metadata": {"namespace": e.t.namespace, "name": "default"},
    }));
    e.site.spoke.create(e.application("web", json!({"name": "in-cluster"})));
    let mirror = e.t.hub.object(APPLICATION, &e.site.name, &format!("web.{}", e.t.namespace));
    mirror.wait_for(HEALTH, "Healthy");
    assert_eq!(e.t.work_of(&undelivered, &e.site).get(), None);

    let uid = e.workload().uid();
    registration.patch(json!({"spec": {"gitopsAddon": null}}));
    mirror.wait_until_gone();
    assert_eq!(e.workload().uid(), uid);
}
