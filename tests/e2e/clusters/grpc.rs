//! `towline hub --grpc-listen`, and agents that can reach only that port.

use std::fs;

use super::*;
use crate::hub::freeze::StalledSweep;

const DRIVER: &str = "--workload-source-driver";
const GRACE: &str = "--appliedmanifestwork-eviction-grace-period";
const HELD: &str = "/metadata/annotations/towline.dev~1eviction-held";

pub(super) fn join(gateway: &Gateway, site: Site, more: &[&str]) -> Joined {
    let flags = gateway.flags();
    Joined::new(site, &[&flags.each_ref().map(String::as_str), more].concat())
}

fn token(joined: &Joined) -> String {
    let kubeconfig: Value = serde_json::from_slice(&fs::read(&joined.kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"]["token"].as_str().unwrap().into()
}

/// A work of one ConfigMap, whose `data.a` is fed back.
fn spec(site: &Site, name: &str, value: &str) -> Value {
    let metadata = json!({"namespace": site.name, "name": name});
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": value}});
    let id = json!({"resource": "configmaps", "namespace": site.name, "name": name});
    let rules = json!([{"type": "JSONPaths", "jsonPaths": [{"name": "a", "path": ".data.a"}]}]);
    let config = json!({"resourceIdentifier": id, "feedbackRules": rules});
    json!({"workload": {"manifests": [manifest]}, "manifestConfigs": [config]})
}

#[track_caller]
fn wait_for_feedback(work: &Object, value: &str) {
    work.wait_for(
        "/status/resourceStatus/manifests/0/statusFeedback/values/0/fieldValue/string",
        value,
    );
}

/// Returns the work and its ConfigMap, once that is there.
#[track_caller]
fn deliver(site: &Site, name: &str) -> (Object, Object) {
    let work = site.work(&unique(name), spec(site, name, "1"));
    wait_for_feedback(&work, "1");
    (work, site.spoke.object(CONFIG_MAP, &site.name, name))
}

#[test]
fn any_agent_is_served_by_a_standby_and_catches_up_after_an_outage() {
    let own = OwnHub::take();
    let electing = own.hub().without("--disable-leader-election");
    let leader = electing.clone().start();
    leader.wait_for_log("became the leader");
    let gateway = Gateway::new();
    let mut standby = gateway.start(electing);
    let joined = Joined::new(Site::between(own.cluster, spoke()), &[]);
    let site = &joined.site;
    let _agent = site
        .any_agent()
        .flag(DRIVER, "grpc")
        .flag("--workload-source-config", gateway.config(&token(&joined)))
        .flag("--cloudevents-client-id", &site.name)
        .start();

    let [(work, settings), (doomed, its_object)] = ["web", "doomed"].map(|it| deliver(site, it));
    work.patch(json!({"spec": spec(site, "web", "2")}));
    wait_for_feedback(&work, "2");

    standby.kill();
    work.patch(json!({"spec": spec(site, "web", "3")}));
    doomed.delete();
    standby.restart();
    wait_for_feedback(&work, "3");
    doomed.wait_until_gone();
    assert_eq!(its_object.get(), None);

    work.delete();
    work.wait_until_gone();
    assert_eq!(settings.get(), None);
    assert!(!standby.logs().contains("became the leader"));
}

#[test]
fn nothing_is_lost_to_a_change_of_transport_an_emptied_hub_or_a_removal() {
    let (own, gateway) = (OwnHub::take(), Gateway::new());
    let _hub = gateway.start(own.hub());
    let joined = Joined::new(Site::between(own.cluster, spoke()), &[]);
    let (site, launch) = (&joined.site, joined.agent().flag(GRACE, "0s"));
    let agent = launch.clone().start();
    let delivered = ["edited", "orphaned", "lost"].map(|name| deliver(site, name));
    let uids = delivered.each_ref().map(|(_, object)| object.uid());
    let [(edited, _), (orphaned, _), (lost, _)] = &delivered;
    drop(agent);

    // It has never seen the spec that spares the object.
    orphaned.patch(json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}));
    orphaned.delete();
    let flags = gateway.flags();
    let flags = flags.each_ref().map(String::as_str);
    for (round, (driver, flags)) in [("grpc", &flags[..]), ("kube", &[])].into_iter().enumerate() {
        joined.add(flags).success();
        let agent = launch.clone().flag(DRIVER, driver).start();
        edited.patch(json!({"spec": spec(site, "edited", driver)}));
        wait_for_feedback(edited, driver);
        orphaned.wait_until_gone();
        eventually("the old records are gone", || {
            agent.logs().matches("its record under another address").count() == 3 - round
        });
    }
    joined.add(&flags).success();
    let agent = launch.flag(DRIVER, "grpc").start();
    eventually("the old records are gone", || agent.logs().matches("took over").count() == 2);

    // A status that somebody else has written is seen, as a standby sees its leader's.
    let theirs = json!({"type": "Audited", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    edited.patch_status(json!({"status": {"conditions": [theirs]}}));
    edited.wait_for_condition("Applied", "True");
    assert_eq!(condition(&edited.read(), "Audited"), Some(&theirs));

    // Dropping a manifest takes a live read.
    let (swapped, dropped) = deliver(site, "dropped");
    swapped.patch(json!({"spec": spec(site, "successor", "1")}));
    dropped.wait_until_gone();
    swapped.delete();
    swapped.wait_until_gone();

    // A work that vanishes is no deletion. Its grace has passed, so only the brake saves it.
    edited.patch(json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}}));
    edited.delete();
    edited.wait_until_gone();
    let record = site.applied_work(lost.name());
    // Or else it could begin the deletion before the finalizer is gone.
    agent.while_stopped(|| lost.purge());
    record.wait("it is held", |record| record.pointer(HELD).is_some());

    let (_, abandoned) = deliver(site, "abandoned");
    joined.remove(&["--yes"]).success();
    agent.wait_for_log("cannot watch manifestworks");
    site.spoke.collector_barrier();
    assert!(abandoned.get().is_some());
    assert_eq!(delivered.each_ref().map(|(_, object)| object.uid()), uids);
}

#[test]
fn a_cluster_that_reaches_only_the_port_lacks_nothing() {
    let (own, gateway) = (OwnHub::take(), Gateway::new());
    let _hub = gateway.start(own.hub().flag("--deliver-credentials", "true"));
    let t = own.tenant();
    let joined = join(&gateway, t.site(), &["--mirror-applications"]);
    let (site, first_token) = (&joined.site, token(&joined));
    let audit = own.cluster.audit();
    let agent = joined
        .agent()
        .flag(DRIVER, "grpc")
        .flag("--hub-token-renewal", "2s")
        .flag("--mirror-applications", "true")
        .flag("--mirror-namespaces", &site.name)
        .start();
    joined.cluster().wait_for_condition("ManagedClusterConditionAvailable", "True");
    agent.wait_for_log("renewed the hub token");
    assert_ne!(token(&joined), first_token);

    let (_, app) = credentials::private_application(&t, "web", site);
    let copy = t.copy_of(&app, site);
    site.spoke.object(SECRET, &t.namespace, "web").wait_until_present();
    copy.wait_until_present();
    copy.patch(json!({"status": {"health": {"status": "Degraded"}}}));
    app.wait_for("/status/health/status", "Degraded");

    let original = mirrors::original(&t, site, "own");
    mirrors::mirror_of(&original, site).wait_for("/status/health/status", "Healthy");
    let ask = own.cluster.towline(["evictions", "list", "-o", "json", "--cluster", &site.name]);
    assert_eq!(ask.run().json(), json!({"held": {}, "unanswered": {}}));

    let (stall, order) =
        (StalledSweep::on(site), own.cluster.object(WORK, &site.name, "towline-freeze"));
    own.set_disabled(true);
    order.wait_for_condition("Stopped", "True");
    copy.patch(json!({"spec": {"source": {"targetRevision": "hotfix"}}}));
    site.barrier();
    assert_eq!(copy.at("/spec/source/targetRevision"), "hotfix");
    stall.end();
    order.wait_until_gone();
    own.set_disabled(false);
    own.cluster.towline(["thaw", "--all", "--yes", "-n", &t.namespace]).run().success();
    copy.wait_for("/spec/source/targetRevision", "v1");

    app.delete();
    copy.wait("it is being deleted", |copy| copy["metadata"]["deletionTimestamp"].is_string());
    // As Argo CD would, once the workload has gone.
    copy.patch(json!({"metadata": {"finalizers": null}}));
    app.wait_until_gone();
    // Its works have come over gRPC, and the rest under its own name.
    let user = joined.user();
    let mut written: Vec<_> = audit.writes_by(&user).into_iter().map(|it| it.resource).collect();
    written.dedup();
    let has_written = |resource: &str| written.iter().any(|it| it == resource);
    assert!(has_written("applications") && !has_written("manifestworks"), "{written:?}");
}

#[test]
fn an_agent_stops_before_any_order_is_written_and_goes_on_if_none_is() {
    const REVISION: &str = "/spec/source/targetRevision";
    let (own, gateway) = (OwnHub::take(), Gateway::new());
    let electing = (own.hub().without("--disable-leader-election"))
        .flag("--leader-election-lease-duration", "30m");
    let mut leader = electing.clone().start();
    leader.wait_for_log("became the leader");
    let (_standby, t) = (gateway.start(electing), own.tenant());
    let joined = join(&gateway, t.site(), &[]);
    let (site, mut agent) = (&joined.site, joined.agent().flag(DRIVER, "grpc").start());
    let app = t.hub.create(t.application("web", site));
    t.work_of(&app, site).wait_for_condition("Applied", "True");
    let (copy, (_, by_hand)) = (t.copy_of(&app, site), deliver(site, "settings"));

    leader.kill();
    own.set_disabled(true);
    agent.wait_for_log("its works wait for the freeze order");
    copy.patch(json!({"spec": {"source": {"targetRevision": "hotfix"}}}));
    by_hand.patch(json!({"data": {"a": "drift"}}));
    by_hand.wait_for("/data/a", "1");
    site.barrier();
    assert_eq!(copy.at(REVISION), "hotfix");
    // One that connects later finds the signal among its works.
    agent.restart();
    site.barrier();
    assert_eq!(copy.at(REVISION), "hotfix");
    assert_eq!(own.cluster.object(WORK, &site.name, "towline-freeze").get(), None);

    own.set_disabled(false);
    copy.wait_for(REVISION, "v1");
}

/// While it lives, the API server tells no agent whether it has a right.
struct NoReviews(Object);

impl NoReviews {
    fn on(cluster: &Cluster) -> Self {
        let binding = cluster.object(CLUSTER_ROLE_BINDING, "", "system:basic-user");
        binding.patch(json!({"subjects": []}));
        Self(binding)
    }
}

impl Drop for NoReviews {
    fn drop(&mut self) {
        self.0.patch(json!({"subjects": [{"kind": "Group", "name": "system:authenticated"}]}));
    }
}

#[test]
fn a_subscription_outlasts_unanswered_checks_of_its_token_and_ends_with_a_refusal() {
    let (own, gateway) = (OwnHub::take(), Gateway::new());
    let _hub = gateway.start(own.hub());
    let joined = join(&gateway, Site::between(own.cluster, spoke()), &[]);
    let (site, agent) = (&joined.site, joined.agent().flag(DRIVER, "grpc").start());
    let (work, object) = deliver(site, "settings");

    let (audit, silence) = (own.cluster.audit(), NoReviews::on(own.cluster));
    let user = joined.user();
    for count in [1, 2] {
        eventually("a check has gone unanswered", || {
            audit.requests_by(&user).iter().filter(|it| it.code == 403).count() >= count
        });
    }
    work.patch(json!({"spec": spec(site, "settings", "2")}));
    object.wait_for("/data/a", "2");

    own.cluster.object(ROLE_BINDING, &site.name, "towline-agent").delete();
    drop(silence);
    agent.wait_for_log("may not read its works");
}

#[test]
fn the_port_lets_an_agent_reach_only_its_own_cluster() {
    let (own, gateway) = (OwnHub::take(), Gateway::new());
    let _hub = gateway.start(own.hub());
    let [east, west] = [(); 2].map(|()| join(&gateway, Site::between(own.cluster, spoke()), &[]));
    let withheld = west.deliver();
    let (east_token, west_token) = (token(&east), token(&west));
    let (claims, signature) = (west_token.rsplit_once('.'), east_token.rsplit_once('.'));
    let missigned = format!("{}.{}", claims.unwrap().0, signature.unwrap().1);
    for (token, complaint) in [
        ("", "takes only the tokens of `towline cluster add`".to_owned()),
        (&*missigned, "does not accept this token".into()),
        (&*east_token, format!("this token is for the cluster {} alone", east.site.name)),
    ] {
        let agent = west.agent().flag(DRIVER, "grpc");
        agent
            .flag("--workload-source-config", gateway.config(token))
            .start()
            .wait_for_log(&complaint);
    }
    let trusting_another = gateway.config(&west_token);
    let replace = fs::read(gateway.authority()).unwrap();
    let other = Gateway::new().authority();
    let mut config: Value = serde_json::from_slice(&fs::read(&trusting_another).unwrap()).unwrap();
    config["caFile"] = json!(other);
    fs::write(&trusting_another, config.to_string()).unwrap();
    let agent =
        west.agent().flag(DRIVER, "grpc").flag("--workload-source-config", trusting_another);
    let agent = agent.start();
    agent.wait_for_log("invalid peer certificate");
    assert_eq!(withheld.get(), None);
    fs::write(other, replace).unwrap();
    withheld.wait_until_present();

    let get = |path: String| kubectl(&east.kubeconfig, &format!("get --raw {path}"), "");
    let works = "/apis/work.open-cluster-management.io/v1/namespaces";
    get(format!("{works}/{}/manifestworks", east.site.name)).success();
    let refusal = get(format!("{works}/{}/manifestworks", west.site.name)).failure();
    assert!(refusal.contains("leads only to the namespace"), "{refusal}");
    // The hub may list Secrets, and lends that right to nobody.
    let refusal = get(format!("/api/v1/namespaces/{}/secrets", east.site.name)).failure();
    assert!(refusal.contains("towline-agent\" cannot list"), "{refusal}");

    let add = own.cluster.towline(["cluster", "add", &east.site.name]);
    assert!(add.clone().args(gateway.flags()).run().success().contains("source-driver=grpc"));
    let add = add.arg("--transport=grpc");
    assert!(add.clone().run().failure().contains("--hub-server"));
    let api_server = format!("https://{}", own.cluster.server.address());
    assert!(add.flag("--hub-server", api_server).run().failure().contains("is the API server"));
}
