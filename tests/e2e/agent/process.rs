//! Flags, probes, replicas and stopping.

use std::fs;

use super::*;

#[test]
fn it_starts_with_the_arguments_of_ocms_operator_and_stops_when_told() {
    let (site, dir) = (Site::new(), tempfile::TempDir::new().unwrap());
    let watched = dir.path().join("kubeconfig");
    fs::write(&watched, "before").unwrap();
    let mut agent = (site.agent().flag("--terminate-on-files", &watched))
        .args([
            "--workload-source-driver=kube",
            "--hub-kubeconfig=/unused",
            "--status-sync-interval=60s",
            "--v=2",
        ])
        .args([
            "--feature-gates=RawFeedbackJsonString=true",
            "--feature-gates=Other=false,ExecutorValidatingCaches=false",
        ])
        .args([
            "--kube-api-qps=50",
            "--kube-api-burst=100",
            "--max-feedback-watch=50",
            "--tls-min-version=VersionTLS12",
        ])
        .start();

    site.barrier();
    agent.wait_for_log("--hub-kubeconfig has no effect");
    agent.wait_for_log("the feature gate \"Other\" has no effect");
    assert_eq!(http_get(address(&agent), "/readyz"), Some((200, "ok\n".into())));
    fs::write(&watched, "after").unwrap();
    assert!(agent.wait_for_exit().success());

    agent.restart();
    site.barrier();
    assert!(agent.terminate().success());
}

#[test]
fn bad_flags_are_refused_with_the_way_out() {
    let site = Site::new();
    let cases = [
        ("--workload-source-driver", "kafka", "no \"kafka\" driver; use kube, grpc or mqtt"),
        ("--workload-source-driver", "mqtt", "it needs brokerHost"),
        ("--spoke-cluster-name", "", "it names a namespace"),
        ("--workload-source-config", "/nonexistent/hub", "/nonexistent/hub"),
        ("--feature-gates", "RawFeedbackJsonString", "write it like"),
        ("--appliedmanifestwork-eviction-grace-period", "60", "write it like"),
    ];
    for (flag, value, complaint) in cases {
        let error = site.agent().flag(flag, value).run().failure();
        assert!(error.contains(complaint), "{flag}: {error}");
    }
}

#[test]
fn a_missing_crd_is_named_with_the_way_out() {
    let site = Site::new();
    // The spoke serves no works.
    let agent = site.agent().flag("--workload-source-config", site.spoke.kubeconfig()).start();

    assert!(agent.wait_for_log("manifestworks").contains("towline crds hub"));
}

#[test]
fn a_standby_writes_nothing_until_the_leader_is_gone() {
    let site = Site::new();
    let replica = |user: &str| {
        (site.agent().with_short_lease())
            .flag("--spoke-kubeconfig", site.spoke.kubeconfig_for(&User::admin(user)))
            .start()
    };
    let mut leader = replica(&unique("leader"));
    site.barrier();
    let (user, audit) = (unique("standby"), site.spoke.audit());
    let standby = replica(&user);
    eventually("the standby is ready", || {
        http_get(address(&standby), "/readyz").is_some_and(|(code, _)| code == 200)
    });

    let work = deliver(&site, &[config_map(&site, "settings", json!({"a": "1"}))], json!({}));
    assert!(audit.writes_by(&user).is_empty());
    assert!(on_spoke(&site, LEASE, "work-agent-lock").get().is_some());
    assert!(leader.terminate().success());

    redeliver(&work, &[config_map(&site, "settings", json!({"a": "2"}))], json!({}));
}
