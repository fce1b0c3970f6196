//! What the Dockerfile and the manifests promise beyond their objects.

use std::process::Command;

use towline_sandbox::Tool;

use crate::harness::*;

const DOCKERFILE: &str = include_str!("../../Dockerfile");

fn hub_pod(flags: &[&str]) -> Value {
    let installation = towline(["install", "hub", "-o", "json"]).args(flags).run().json();
    let mut objects = installation["items"].as_array().unwrap().iter();
    objects.find(|object| object["kind"] == "StatefulSet").unwrap()["spec"]["template"]["spec"]
        .clone()
}

#[test]
fn the_image_has_the_programs_that_the_tests_use() {
    for (program, argument) in [
        (Tool::Helm, "HELM_VERSION"),
        (Tool::Kustomize, "KUSTOMIZE_VERSION"),
        (Tool::Oras, "ORAS_VERSION"),
        (Tool::GitLfs, "GIT_LFS_VERSION"),
    ] {
        let line = format!("ARG {argument}={}", program.version());
        assert!(DOCKERFILE.lines().any(|written| written == line), "the Dockerfile lacks {line}");
        assert!(stdout(Command::new(tool(program)).arg("version")).contains(program.version()));
    }
}

#[test]
fn no_user_or_group_is_fixed_unless_the_admin_asks() {
    let agent = include_str!("../../config/spoke/agent.yaml");
    for pod in [&hub_pod(&[]).to_string(), agent] {
        assert!(["runAsUser", "runAsGroup", "fsGroup"].iter().all(|field| !pod.contains(field)));
    }
    assert_eq!(hub_pod(&["--fs-group=1000000"])["securityContext"]["fsGroup"], 1_000_000);
    let mut helm = Command::new(tool(Tool::Helm));
    helm.args(["template", concat!(env!("CARGO_MANIFEST_DIR"), "/config")]);
    assert!(stdout(helm.arg("--set-json=storage.fsGroup=1000000")).contains("fsGroup: 1000000\n"));
}

#[test]
fn an_installed_standby_waits_15_seconds_and_extra_flags_may_change_that() {
    let own = OwnHub::take();
    let pod = hub_pod(&[]);
    let args = pod["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str);
    let timing = args.filter(|arg| arg.starts_with("--leader-election"));
    let installed = own.hub().without("--disable-leader-election").args(timing);
    let changed = installed.clone().arg("--leader-election-lease-duration=30s");
    for (launch, seconds) in [(installed, 15), (changed, 30)] {
        let mut hub = launch.start();
        hub.wait_for_log("became the leader");
        let leases = own.cluster.list(LEASE, &own.namespace);
        assert_eq!(leases[0]["spec"]["leaseDurationSeconds"], seconds);
        hub.terminate();
    }
}
