//! Joining clusters, placing Applications on them, and installing towline.

mod adopting;
mod claims;
mod credentials;
mod gitops;
mod grpc;
mod install;
mod joining;
mod leaving;
mod mirrors;
mod placement;
mod port_limits;
mod replica_sets;
mod signal;
mod upgrading_agents;

use std::{
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::harness::*;

const CLUSTERS_V1BETA2: &str = "cluster.open-cluster-management.io/v1beta2";
const PLACEMENT_LABEL: &str = "cluster.open-cluster-management.io/placement";

/// Runs another program to its end.
fn run(command: &mut Command, input: &str) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let output = command.stdin(stdin).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn kubectl(kubeconfig: &Path, line: &str, input: &str) -> Output {
    let cache = tempfile::tempdir().unwrap();
    let mut command = Command::new(programs().kubectl().expect("kubectl should be installed"));
    command.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", cache.path());
    run(command.args(line.split(' ')), input)
}

/// A site that `towline cluster add` has joined.
struct Joined {
    site: Site,
    kubeconfig: PathBuf,
    _dir: TempDir,
}

impl Joined {
    fn new(site: Site, flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let joined = Self { site, kubeconfig: dir.path().join("hub"), _dir: dir };
        joined.add(flags).success();
        joined
    }

    fn add(&self, flags: &[&str]) -> Output {
        let add = self.site.hub.towline(["cluster", "add", &self.site.name]).args(flags);
        let add = add.args(self.site.joining_flags());
        // As in the shell of someone who follows the install page.
        let add = add.env("TOWLINE_IMAGE", "registry.invalid/towline:1");
        add.flag("--output-kubeconfig", &self.kubeconfig).run()
    }

    fn remove(&self, flags: &[&str]) -> Output {
        self.site.hub.towline(["cluster", "remove", &self.site.name]).args(flags).run()
    }

    fn agent(&self) -> Launch {
        self.site.agent().flag("--workload-source-config", &self.kubeconfig)
    }

    /// Its agent, as the hub's API server calls it.
    fn user(&self) -> String {
        format!("system:serviceaccount:{}:towline-agent", self.site.name)
    }

    fn cluster(&self) -> Object {
        self.site.hub.object(MANAGED_CLUSTER, "", &self.site.name)
    }

    /// Creates a work of one ConfigMap, and returns where that will be.
    fn deliver(&self) -> Object {
        let name = unique("settings");
        let metadata = json!({"namespace": self.site.name, "name": name});
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        self.site.work(&name, json!({"workload": {"manifests": [manifest]}}));
        self.site.spoke.object(CONFIG_MAP, &self.site.name, &name)
    }
}

/// A ManagedCluster with nothing behind it, in the set that is named after the tenant.
fn member(tenant: &Tenant, labels: Value) -> Object {
    let mut cluster = json!({
        "apiVersion": "cluster.open-cluster-management.io/v1",
        "kind": "ManagedCluster",
        "metadata": {"name": unique("member")},
        "spec": {"hubAcceptsClient": true},
    });
    cluster["metadata"]["labels"] = labels;
    cluster["metadata"]["labels"]["cluster.open-cluster-management.io/clusterset"] =
        json!(tenant.namespace);
    tenant.hub.apply(cluster)
}

fn binding(namespace: &str, set: &str) -> Value {
    json!({
        "apiVersion": CLUSTERS_V1BETA2,
        "kind": "ManagedClusterSetBinding",
        "metadata": {"namespace": namespace, "name": set},
        "spec": {"clusterSet": set},
    })
}

/// Creates the tenant's own set, and returns its binding.
fn bind_own_set(tenant: &Tenant) -> Object {
    let metadata = json!({"name": tenant.namespace});
    let kind = "ManagedClusterSet";
    tenant.hub.apply(json!({"apiVersion": CLUSTERS_V1BETA2, "kind": kind, "metadata": metadata}));
    tenant.hub.apply(binding(&tenant.namespace, &tenant.namespace))
}

fn place(tenant: &Tenant, name: &str, spec: Value) -> Object {
    let mut placement = json!({
        "apiVersion": "cluster.open-cluster-management.io/v1beta1",
        "kind": "Placement",
        "metadata": {"namespace": tenant.namespace, "name": name},
    });
    placement["spec"] = spec;
    tenant.hub.apply(placement)
}

/// The clusters on each page of a placement.
fn pages(tenant: &Tenant, placement: &Object) -> Vec<Vec<String>> {
    let mut decisions = tenant.hub.list(PLACEMENT_DECISION, &tenant.namespace);
    decisions.retain(|it| it["metadata"]["labels"][PLACEMENT_LABEL] == placement.name());
    let names = |decision: &Value| {
        let listed = decision["status"]["decisions"].as_array().into_iter().flatten();
        listed.map(|it| it["clusterName"].as_str().unwrap().to_owned()).collect()
    };
    decisions.iter().map(names).collect()
}

#[track_caller]
fn wait_for_choice(tenant: &Tenant, placement: &Object, expected: &[&Object]) {
    let expected: Vec<_> = expected.iter().map(|cluster| cluster.name()).collect();
    eventually(&format!("{} chooses {expected:?}", placement.name()), || {
        let pages = pages(tenant, placement);
        if pages == [expected.clone()] { Ok(()) } else { Err(pages) }
    });
}

fn says(condition: &Value, words: &str) -> bool {
    condition["message"].as_str().is_some_and(|message| message.contains(words))
}
