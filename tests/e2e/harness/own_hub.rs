//! A hub API server for one test at a time.
//!
//! A `towline hub` acts on all namespaces and has one switch, so a test that flips the switch,
//! restarts the hub or gives it flags cannot share it.

use std::sync::OnceLock;

use parking_lot::{Condvar, Mutex};
use serde_json::json;
use towline_schema::crds;

use super::tenant::hub_launch;
use super::work_store::is_everywhere;
use super::{
    APP_PROJECT, APPLICATION, APPLICATION_SET, CONFIG_MAP, Cluster, DEPLOYMENT, GITOPS_CLUSTER,
    Kind, LEASE, Launch, MANAGED_CLUSTER, Object, PLACEMENT, PLACEMENT_DECISION, REPLICA_SET,
    REPORT, Tenant, WORK, servers,
};

const SWITCH: &str = "multicluster-integrations-config";
const POOL_SIZE: usize = 2;

static POOL: [OnceLock<Cluster>; POOL_SIZE] = [const { OnceLock::new() }; POOL_SIZE];
static TAKEN: Mutex<[bool; POOL_SIZE]> = Mutex::new([false; POOL_SIZE]);
static RETURNED: Condvar = Condvar::new();

/// What an earlier test may have left that a hub would act on.
const LEFTOVERS: [Kind; 13] = [
    REPLICA_SET,
    GITOPS_CLUSTER,
    PLACEMENT,
    APPLICATION,
    APPLICATION_SET,
    APP_PROJECT,
    CONFIG_MAP,
    DEPLOYMENT,
    LEASE,
    MANAGED_CLUSTER,
    PLACEMENT_DECISION,
    REPORT,
    WORK,
];

/// Sole use of an emptied hub API server, on which no `towline hub` runs yet. Take it first in
/// the test, so that the test's processes are dropped before it is. CRDs must stay as they are.
pub(crate) struct OwnHub {
    pub(crate) cluster: &'static Cluster,
    /// The hub's own namespace, which holds the switch.
    pub(crate) namespace: String,
    _turn: Turn,
}

impl OwnHub {
    /// Waits for a free server.
    pub(crate) fn take() -> Self {
        Self::with(is_everywhere())
    }

    /// The same, for a hub that keeps the works of its tenants' sites in PostgreSQL.
    pub(crate) fn with_postgres() -> Self {
        Self::with(true)
    }

    fn with(has_database: bool) -> Self {
        let turn = Turn::wait();
        let name = format!("own-hub-{}", turn.0);
        let cluster = POOL[turn.0].get_or_init(|| {
            // It has a spoke's CRDs too, so that it can be a cluster of its own fleet.
            let mut crds = crds::hub();
            let only_spokes = crds::spoke().into_iter().filter(|crd| !crds.contains(crd));
            crds.extend(only_spokes.collect::<Vec<_>>());
            servers::start(&name, crds)
        });
        if cluster.server.is_stopped() {
            cluster.restart();
        }
        cluster.reset_work_store(false);
        for kind in LEFTOVERS {
            purge_all(cluster, &kind);
        }
        cluster.reset_work_store(has_database);
        Self { cluster, namespace: cluster.namespace("towline"), _turn: turn }
    }

    /// A hub, ready to start.
    pub(crate) fn hub(&self) -> Launch {
        hub_launch(self.cluster, &self.namespace, &self.user())
    }

    fn user(&self) -> String {
        format!("hub-in-{}", self.namespace)
    }

    pub(crate) fn tenant(&self) -> Tenant {
        Tenant::on(self.cluster, self.user())
    }

    /// The switch's ConfigMap.
    pub(crate) fn switch(&self) -> Object {
        self.cluster.object(CONFIG_MAP, &self.namespace, SWITCH)
    }

    /// Writes the switch's `config.yaml`.
    pub(crate) fn set_switch(&self, config: &str) {
        self.cluster.apply(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": self.namespace, "name": SWITCH},
            "data": {"config.yaml": config},
        }));
    }

    pub(crate) fn set_disabled(&self, disabled: bool) {
        self.set_switch(&format!("pullModel:\n  basic:\n    disabled: {disabled}\n"));
    }
}

fn purge_all(cluster: &Cluster, kind: &Kind) {
    for object in cluster.list(kind.clone(), "") {
        let field = |name| object["metadata"][name].as_str().unwrap_or_default();
        // The API server keeps its own records there.
        if field("namespace") != "kube-system" {
            cluster.object(kind.clone(), field("namespace"), field("name")).purge();
        }
    }
}

/// An index into the pool, held until dropped.
struct Turn(usize);

impl Turn {
    fn wait() -> Self {
        let mut taken = TAKEN.lock();
        loop {
            if let Some(free) = taken.iter().position(|taken| !taken) {
                taken[free] = true;
                return Self(free);
            }
            RETURNED.wait(&mut taken);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TAKEN.lock()[self.0] = false;
        RETURNED.notify_one();
    }
}
