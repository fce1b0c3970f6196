//! The clusters that tests share. Each starts on first use, and ends with the test binary. All run
//! Kubernetes' controllers and the stand-in kubelet.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, thread};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use towline_sandbox::{Programs, Sandbox, Tool};
use towline_schema::crds;

use super::Cluster;
use super::wait::must;

/// Names a directory of CRDs, one to a file, to install in place of ours.
const OTHER_CRDS: &str = "TOWLINE_TEST_CRDS";

pub(crate) static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| must(Sandbox::start(programs())));

static HUB_AND_SPOKE: LazyLock<(Cluster, Cluster)> = LazyLock::new(|| {
    let spoke = thread::spawn(|| start("spoke", crds::spoke()));
    (start("hub", crds::hub()), spoke.join().unwrap())
});

pub(crate) fn programs() -> &'static Programs {
    static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| must(Programs::find_or_install(drop)));
    &PROGRAMS
}

pub(crate) fn tool(tool: Tool) -> PathBuf {
    must(tool.find_or_install(drop))
}

/// The shared hub's API server.
pub(crate) fn hub() -> &'static Cluster {
    &HUB_AND_SPOKE.0
}

/// The API server that stands for most managed clusters.
pub(crate) fn spoke() -> &'static Cluster {
    &HUB_AND_SPOKE.1
}

/// For the few tests whose clusters must not see each other's objects.
pub(crate) fn second_spoke() -> &'static Cluster {
    static SPOKE: LazyLock<Cluster> = LazyLock::new(|| start_spoke("second-spoke"));
    &SPOKE
}

/// A new cluster for one test alone. It stops when this is dropped, as even an idle one would
/// slow the remaining tests.
pub(crate) struct OwnCluster {
    pub(crate) cluster: &'static Cluster,
}

impl OwnCluster {
    /// One with no CRDs. Its garbage collector takes up to 30 s to notice a CRD, unless the test
    /// calls [`Cluster::restart_controllers`].
    pub(crate) fn empty(name: &str) -> Self {
        Self { cluster: Box::leak(Box::new(start(name, Vec::new()))) }
    }

    pub(crate) fn spoke(name: &str) -> Self {
        Self { cluster: Box::leak(Box::new(start_spoke(name))) }
    }
}

impl Drop for OwnCluster {
    fn drop(&mut self) {
        self.cluster.server.stop();
    }
}

/// A spoke that its tests may stop.
pub(crate) fn start_spoke(name: &str) -> Cluster {
    start(name, crds::spoke())
}

pub(super) fn start(name: &str, ours: Vec<CustomResourceDefinition>) -> Cluster {
    let cluster = must(SANDBOX.add_cluster(name));
    let crds = match other_crds() {
        // Only the same kinds, so that a spoke still lacks the hub's.
        Some(mut others) => {
            others.retain(|other| ours.iter().any(|our| our.metadata.name == other.metadata.name));
            others
        }
        None => ours,
    };
    must(cluster.install_crds(&crds));
    must(cluster.start_controllers());
    Cluster::new(cluster)
}

fn other_crds() -> Option<Vec<CustomResourceDefinition>> {
    let dir = env::var_os(OTHER_CRDS)?;
    let files = fs::read_dir(&dir).unwrap_or_else(|error| panic!("{OTHER_CRDS}: {error}"));
    let read = |path| serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap();
    Some(files.map(|file| read(file.unwrap().path())).collect())
}
