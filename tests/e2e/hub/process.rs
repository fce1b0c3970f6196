//! The hub as a process: flags, start-up faults, restarts and replicas.

use std::time::Duration;

use towline_runtime::{Client, ClientOptions, Leadership, LeaseTiming};
use towline_schema::meta::ObjectKey;

use super::*;

#[test]
fn upstreams_flags_parse_and_say_that_they_do_nothing() {
    let own = OwnHub::take();
    let inert = [
        "--metrics-addr=:8080",
        "--sync-interval=10",
        "--appset-resource-dir=/etc/gitops-resources",
        "--search-sync-interval=30",
        "--search-batch-size=5",
        "--zap-devel",
        "--zap-log-level=debug",
    ];
    let launch = own.hub().without("--namespace").env("POD_NAMESPACE", &own.namespace);
    let mut hub = launch.args(inert).flag("--max-concurrent-reconciles", "1").start();
    for flag in inert {
        hub.wait_for_log(&format!("{} has no effect", flag.split('=').next().unwrap()));
    }
    own.switch().wait_until_present();
    assert!(hub.terminate().success());
}

#[test]
fn a_leader_that_is_asked_to_stop_gives_up_its_lease() {
    let own = OwnHub::take();
    let mut hub = own.hub().without("--disable-leader-election").start();
    let lease = own.cluster.object(LEASE, &own.namespace, "towline-hub");
    // It tries for two seconds, which a busy server may exceed.
    eventually("it gives the lease up", || {
        own.switch().wait_until_present();
        assert_ne!(lease.at("/spec/holderIdentity"), Value::Null);
        assert!(hub.terminate().success());
        let is_free = lease.at("/spec/holderIdentity").is_null();
        if !is_free {
            hub.wait_for_log("could not give up the lease");
            lease.delete();
            own.switch().delete();
            hub.restart();
        }
        is_free
    });
}

#[test]
fn a_bad_kubeconfig_is_named() {
    let said = towline(["hub", "--namespace=x", "--kubeconfig=/no/such/file"]).run().failure();
    assert!(said.contains("/no/such/file"), "{said}");
}

#[test]
fn a_missing_crd_is_named_and_the_hub_is_not_ready() {
    // A spoke serves no ManifestWorks.
    let (cluster, port) = (spoke(), Port::reserve().unwrap());
    let hub = cluster
        .towline(["hub", "--disable-leader-election"])
        .flag("--namespace", cluster.namespace("towline"));
    let hub = hub.flag("--listen", port.address().to_string()).start();
    assert!(hub.wait_for_log("cannot list manifestworks").contains("towline crds hub"));
    let (code, why) = eventually("the probe answers", || {
        http_get(port.address(), "/readyz").filter(|(_, why)| why.contains("install its CRD"))
    });
    assert_ne!(code, 200, "{why}");
}

#[test]
fn the_hub_rides_out_an_outage_and_a_restart_writes_no_work() {
    let own = OwnHub::take();
    let t = own.tenant();
    let site = t.site();
    let (mut link, user) = (own.cluster.link(), unique("linked-hub"));
    link.cut();
    let mut hub = own.hub().flag("--kubeconfig", link.kubeconfig_for(&User::admin(&user))).start();
    hub.wait_for_log("no answer from");
    link.restore();
    // The API server writes each of these in its own way, which is no reason for another write.
    let mut manifest = t.set_application("shop", "web", &site);
    manifest["metadata"]["annotations"]["empty"] = json!("");
    manifest["spec"]["odd"] = json!({"none": null, "numbers": [1.0, 1e21, -0.5, i64::MAX], "text": "<é\u{2028}😀>", "map": {}});
    let web = Delivery::wrapped(&t, &site, manifest);
    assert_eq!(web.shipped("/spec/odd/text"), web.app.at("/spec/odd/text"));
    link.cut();
    web.set_revision("v2");
    link.restore();
    web.wait_until_shipped(REVISION, "v2");

    hub.kill();
    let audit = t.hub.audit();
    hub.restart();
    t.barrier(&site);
    let mut writes = audit.writes_by(&user);
    writes.retain(|write| write.name == web.work.name());
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn one_replica_leads_and_a_lost_or_killed_leader_is_replaced() {
    let own = OwnHub::take();
    let t = own.tenant();
    let site = t.site();
    let replica =
        |kubeconfig| own.hub().with_short_lease().flag("--kubeconfig", kubeconfig).start();
    let [first_user, second_user, third_user] = ["first", "second", "third"].map(unique);
    let mut link = own.cluster.link();
    let mut first = replica(link.kubeconfig_for(&User::admin(&first_user)));
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    let audit = t.hub.audit();
    let mut second = replica(t.hub.kubeconfig_for(&User::admin(&second_user)));
    second.wait_for_log("standing by");
    web.set_revision("v2");
    web.wait_until_shipped(REVISION, "v2");
    assert!(audit.writes_by(&second_user).is_empty());

    link.cut();
    web.set_revision("v3");
    second.wait_for_log("became the leader");
    let audit = t.hub.audit();
    link.restore();
    web.wait_until_shipped(REVISION, "v3");
    assert!(!first.wait_for_exit().success());
    assert!(audit.writes_by(&first_user).is_empty());

    let mut third = replica(t.hub.kubeconfig_for(&User::admin(&third_user)));
    third.wait_for_log("standing by");
    second.kill();
    web.set_revision("v4");
    web.wait_until_shipped(REVISION, "v4");

    let lease = t.hub.object(LEASE, &own.namespace, "towline-hub");
    lease.patch(json!({"spec": {"holderIdentity": "another"}}));
    assert!(!third.wait_for_exit().success());
    third.wait_for_log("lost the lease");
}

#[test]
fn a_lease_is_renewed_while_the_leaders_own_thread_stands_still() {
    let cluster = spoke();
    let key = ObjectKey::new(cluster.namespace("stall"), "lease");
    let lease = cluster.object(LEASE, &key.namespace, &key.name);
    let [duration, deadline, period] = [60_000, 50_000, 100].map(Duration::from_millis);
    let timing = LeaseTiming::new(duration, deadline, period).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (_leadership, _hold) = runtime.block_on(async {
        let options = ClientOptions::new("hub", Some(cluster.kubeconfig().into()));
        let client = Client::connect(options).await.unwrap();
        let leadership = Leadership::acquire(&client, key, timing).await;
        let hold = leadership.hold_apart(&client.apart().await.unwrap());
        (leadership, hold)
    });

    // Nothing drives that runtime from here on.
    for _ in 0..3 {
        let renewed = lease.at("/spec/renewTime");
        lease.wait("it is renewed", |lease| lease["spec"]["renewTime"] != renewed);
    }
}
