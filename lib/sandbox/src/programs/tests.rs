//! The order of sources and the cache's safety, against a local HTTP server.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::Mutex;
use sha2::{Digest, Sha256, Sha512};
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::*;

const CONTROLLER_MANAGER: &str = "released";

/// A machine with nothing installed, and a server that offers the archive and the controller manager.
struct Machine {
    root: TempDir,
    server: String,
    downloads: Arc<AtomicUsize>,
}

impl Machine {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let downloads = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&downloads);
        let redirect = |path| {
            let target = format!("{server}{path}");
            get(async move || Redirect::to(&target))
        };
        let sum = || get(async || hex::encode(Sha256::digest(CONTROLLER_MANAGER)) + "\n");
        let routes = Router::new()
            .route("/manager", get(async || CONTROLLER_MANAGER))
            .route("/manager.sha256", sum())
            .route("/tampered.sha256", sum())
            .route("/portal.sha256", get(async || "<html>Sign in</html>"))
            .route("/release", redirect("/storage"))
            .route("/loop", redirect("/loop"))
            .route("/tampered", get(async || "something else"))
            .route(
                "/storage",
                get(async move || {
                    counter.fetch_add(1, Ordering::Relaxed);
                    archive()
                }),
            );
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { root: TempDir::new().unwrap(), server, downloads }
    }

    fn sources(&self, path: &str) -> Sources {
        let sha512 = hex::encode(Sha512::digest(archive()));
        Sources {
            dirs: vec![self.path("assets"), self.path("path")],
            cache_home: Some(self.path("cache")),
            archive: Some(Archive {
                url: format!("{}{path}", self.server),
                sha512,
                controller_manager_url: format!("{}/manager", self.server),
            }),
        }
    }

    async fn programs(&self) -> Programs {
        self.sources("/release").find_or_install(&|_| ()).await.unwrap()
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// A shell writes the script. Were it open here while a thread forks, it could not be run.
    fn add(&self, relative: &str, script: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        let mut shell = std::process::Command::new("sh");
        assert!(shell.args(["-c", write]).arg(path).arg(script).status().unwrap().success());
    }

    fn downloads(&self) -> usize {
        self.downloads.load(Ordering::Relaxed)
    }
}

fn archive() -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for name in ["etcd", "kube-apiserver", "kubectl", "README"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(7);
        let path = format!("controller-tools/envtest/{name}");
        tar.append_data(&mut header, path, &b"archive"[..]).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn origin(programs: &Programs) -> String {
    fs::read_to_string(&programs.etcd).unwrap()
}

#[tokio::test]
async fn assets_come_before_the_path_and_nothing_is_installed() {
    let machine = Machine::new().await;
    for program in
        ["assets/etcd", "path/etcd", "path/kube-apiserver", "path/kube-controller-manager"]
    {
        machine.add(program, "");
    }
    fs::write(machine.path("assets/kube-apiserver"), "not executable").unwrap();

    let programs = machine.programs().await;

    assert_eq!(programs.etcd, machine.path("assets/etcd"));
    assert_eq!(programs.kube_apiserver, machine.path("path/kube-apiserver"));
    assert!(!machine.path("cache").exists());
}

#[tokio::test]
async fn conda_comes_before_the_archive() {
    let machine = Machine::new().await;
    let install =
        r#"mkdir -p "$4/bin" && cd "$4/bin" && echo "$@" >etcd && cp etcd kube-apiserver"#;
    machine.add(
        "path/mamba",
        &format!("{install} && cp etcd kube-controller-manager && chmod +x ./*"),
    );

    let arguments = origin(&machine.programs().await);

    assert!(arguments.contains("--channel conda-forge kubernetes-server=1.34.3"), "{arguments}");
    assert_eq!(machine.downloads(), 0);
}

#[tokio::test]
async fn the_archive_replaces_what_a_failed_conda_left() {
    let machine = Machine::new().await;
    machine.add("path/conda", r#"mkdir -p "$4/bin"; echo half >"$4/bin/etcd"; exit 1"#);

    assert_eq!(origin(&machine.programs().await), "archive");
}

#[tokio::test]
async fn the_archive_is_fetched_once_with_progress() {
    let machine = Machine::new().await;
    let (sources, last) = (machine.sources("/release"), Mutex::new(None));

    let first = sources.find_or_install(&|step| *last.lock() = Some(step)).await.unwrap();

    let size = CONTROLLER_MANAGER.len() as u64;
    assert_eq!(*last.lock(), Some(Progress::Downloading { received: size, total: Some(size) }));
    assert_eq!(fs::read_to_string(&first.kube_controller_manager).unwrap(), CONTROLLER_MANAGER);
    assert!(first.kubectl().is_some());
    assert!(!first.etcd.with_file_name("README").exists());
    assert_eq!(machine.programs().await, first);
    assert_eq!(machine.downloads(), 1);
}

#[tokio::test]
async fn two_installers_at_once_share_one_download() {
    let machine = Machine::new().await;

    let (first, second) = tokio::join!(machine.programs(), machine.programs());

    assert_eq!(first, second);
    assert_eq!(machine.downloads(), 1);
}

#[tokio::test]
async fn an_unfinished_installation_is_not_used() {
    let machine = Machine::new().await;
    for program in ["etcd", "kube-apiserver", "kube-controller-manager"] {
        machine.add(&format!("cache/towline/kubernetes-1.34/bin/{program}"), "cut short");
    }

    let programs = machine.programs().await;

    assert_eq!(programs.etcd, machine.path("cache/towline/kubernetes-1.34/bin/etcd"));
    assert_eq!(origin(&programs), "archive");
}

#[tokio::test]
async fn an_installation_without_the_controller_manager_is_replaced() {
    let machine = Machine::new().await;
    fs::remove_file(machine.programs().await.kube_controller_manager).unwrap();

    assert!(machine.programs().await.kube_controller_manager.exists());
}

#[tokio::test]
async fn a_controller_manager_is_installed_only_with_its_published_sum() {
    let machine = Machine::new().await;
    for (path, cause) in [
        ("/tampered", "its SHA-256 is"),
        ("/storage", "/storage.sha256: the server answered 404"),
        ("/portal", "it is not a checksum"),
    ] {
        let mut sources = machine.sources("/release");
        sources.archive.as_mut().unwrap().controller_manager_url =
            format!("{}{path}", machine.server);

        let error = sources.find_or_install(&|_| ()).await.unwrap_err().to_string();

        assert!(error.contains(cause), "{cause:?} is not in: {error}");
        assert!(!machine.path("cache/towline/kubernetes-1.34").exists(), "{path}");
    }
}

#[tokio::test]
async fn a_failure_names_each_attempt_and_the_way_out() {
    let machine = Machine::new().await;
    machine.add("path/micromamba", "echo nothing provides etcd; exit 1");
    for (path, cause) in [
        ("/tampered", "its SHA-512 is"),
        ("/missing", "the server answered 404"),
        ("/loop", "more than 5 redirects"),
    ] {
        let error = machine.sources(path).find_or_install(&|_| ()).await.unwrap_err().to_string();

        for expected in ["nothing provides etcd", cause, "KUBEBUILDER_ASSETS"] {
            assert!(error.contains(expected), "{expected:?} is not in: {error}");
        }
        assert!(!machine.path("cache/towline/kubernetes-1.34").exists(), "{path}");
    }
}
