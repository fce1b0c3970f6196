//! One managed cluster of a test's own.

use std::{fs, net::SocketAddr, path::PathBuf};

use serde_json::{Value, json};
use towline_sandbox::{Port, User};
use towline_schema::cluster::{AGENT_ACCOUNT, TRANSPORT_LABEL};

use super::cluster::BARRIER;
use super::{
    APPLIED_WORK, Cluster, Launch, MANAGED_CLUSTER, Object, ROLE_BINDING, SANDBOX, eventually, hub,
    spoke, towline, unique,
};

/// A cluster name, with a namespace of that name on the hub, for works, and on the spoke, for
/// whatever the test delivers. Many sites share one spoke API server.
pub(crate) struct Site {
    pub(crate) name: String,
    pub(crate) hub: &'static Cluster,
    pub(crate) spoke: &'static Cluster,
    pub(crate) uses_grpc: bool,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::between(hub(), spoke())
    }

    pub(crate) fn between(hub: &'static Cluster, spoke: &'static Cluster) -> Self {
        let name = hub.namespace("site");
        spoke.ensure_namespace(&name);
        Self { name, hub, spoke, uses_grpc: false }
    }

    /// Its agent, ready to start. It is an admin on both clusters, under a name of its own.
    pub(crate) fn agent(&self) -> Launch {
        let user = self.agent_user();
        let agent = towline(["agent"])
            .controller(&user)
            .flag("--spoke-cluster-name", &self.name)
            .flag("--workload-source-config", self.hub.kubeconfig_for(&User::admin(&user)))
            .flag("--spoke-kubeconfig", self.spoke.kubeconfig_for(&User::admin(&user)))
            // By default all agents of one hub have one ID, and would evict each other's works.
            .flag("--agent-id", &self.name)
            .env("POD_NAMESPACE", &self.name);
        let Some(store) = self.hub.work_store().filter(|_| self.uses_grpc) else { return agent };
        let credential = self.credential(store.gateway.address());
        agent.flag("--workload-source-driver", "grpc").flag("--workload-source-config", credential)
    }

    /// Writes the kubeconfig by which its agent reaches the port of a hub that has a database.
    pub(crate) fn credential(&self, port: SocketAddr) -> PathBuf {
        let (name, group) = (AGENT_ACCOUNT, "rbac.authorization.k8s.io");
        // Under the names that `cluster add` and `cluster remove` know.
        if self.hub.object(ROLE_BINDING, &self.name, name).get().is_none() {
            let metadata = json!({"namespace": self.name, "name": name});
            let [mut role, mut binding] = ["Role", "RoleBinding"]
                .map(|kind| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata}));
            role["rules"] = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
            binding["roleRef"] = json!({"apiGroup": group, "kind": "Role", "name": name});
            binding["subjects"] =
                json!([{"kind": "ServiceAccount", "namespace": self.name, "name": name}]);
            self.hub.apply(role);
            self.hub.apply(binding);
        }
        let authority = self.hub.work_store().unwrap().gateway.authority();
        let config = json!({
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": name}}],
            "clusters": [{"name": "hub", "cluster": {"server": format!("https://{port}"), "certificate-authority": authority}}],
            "users": [{"name": name, "user": {"token": self.hub.token(&self.name, name)}}],
        });
        let file = SANDBOX.dir().join(format!("{}-to-{}", self.name, port.port()));
        fs::write(&file, config.to_string()).unwrap();
        file
    }

    /// What `cluster add` needs to be told of its transport.
    pub(crate) fn joining_flags(&self) -> Vec<String> {
        let store = self.hub.work_store().filter(|_| self.uses_grpc);
        store.into_iter().flat_map(|store| store.gateway.flags()).collect()
    }

    /// Has its agent read the API server, although the hub has a database.
    pub(crate) fn leave_grpc(&mut self) {
        let unlabel = json!({"metadata": {"labels": {TRANSPORT_LABEL: null}}});
        self.hub.object(MANAGED_CLUSTER, "", &self.name).patch(unlabel);
        self.uses_grpc = false;
    }

    /// The same, or OCM's own if `TOWLINE_TEST_OCM_AGENT` names its `work` program. For tests of
    /// the hub, which has to work with both.
    pub(crate) fn any_agent(&self) -> Launch {
        let Some(program) = std::env::var_os("TOWLINE_TEST_OCM_AGENT") else { return self.agent() };
        // It takes no port 0. The reservation is kept until the tests end.
        let port = Box::leak(Box::new(Port::reserve().unwrap()));
        self.agent()
            .program(program)
            .flag("--listen", port.address().to_string())
            .flag("--kubeconfig", self.spoke.kubeconfig())
            .flag("--namespace", &self.name)
            .flag("--status-sync-interval", "1s")
    }

    pub(crate) fn agent_user(&self) -> String {
        format!("agent-of-{}", self.name)
    }

    /// Creates a work. Its name must be [`unique`], as sites share AppliedManifestWorks' names.
    #[track_caller]
    pub(crate) fn work(&self, name: &str, spec: Value) -> Object {
        let mut work = json!({
            "apiVersion": "work.open-cluster-management.io/v1",
            "kind": "ManifestWork",
            "metadata": {"namespace": self.name, "name": name},
        });
        work["spec"] = spec;
        self.hub.create(work)
    }

    /// Waits for the spoke's record of a work.
    #[track_caller]
    pub(crate) fn applied_work(&self, work: &str) -> Object {
        let record = eventually(&format!("the spoke has a record of {work}"), || {
            let mut records = self.spoke.list(APPLIED_WORK, "").into_iter();
            records.find(|record| record["spec"]["manifestWorkName"] == work)
        });
        self.spoke.object(APPLIED_WORK, "", record["metadata"]["name"].as_str().unwrap())
    }

    /// Has the agent apply a new work, by which time it has seen all earlier changes to works, and
    /// waits until the passes that those asked for have finished.
    #[track_caller]
    pub(crate) fn barrier(&self) {
        let name = unique(BARRIER);
        let metadata = json!({"namespace": self.name, "name": name});
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        let work = self.work(&name, json!({"workload": {"manifests": [manifest]}}));
        work.wait_for_condition("Available", "True");
        super::passes::wait_until_idle(&self.agent_user(), &["works", "work-status"]);
    }
}
