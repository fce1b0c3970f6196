//! Installing from what the Kubernetes project publishes: its archive for tests, and the
//! controller manager of the same release, which that archive lacks.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use flate2::read::GzDecoder;
use sha2::{Sha256, Sha512};

use super::{Report, download};
use crate::Error;

const ARCHIVES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
const RELEASES: &str = "https://dl.k8s.io/release";
const VERSION: &str = "v1.34.1";
const WANTED: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

pub(super) struct Archive {
    pub(super) url: String,
    pub(super) sha512: String,
    /// Its sum is published at the same address, with `.sha256` appended.
    pub(super) controller_manager_url: String,
}

impl Archive {
    /// Kubernetes releases its controller manager for Linux only.
    pub(super) fn for_this_machine() -> Option<Self> {
        let (arch, sha512) = match (OS, ARCH) {
            ("linux", "x86_64") => (
                "amd64",
                "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0\
                 f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
            ),
            ("linux", "aarch64") => (
                "arm64",
                "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63\
                 d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
            ),
            _ => return None,
        };
        Some(Self {
            url: format!("{ARCHIVES}/envtest-{VERSION}/envtest-{VERSION}-linux-{arch}.tar.gz"),
            sha512: sha512.to_owned(),
            controller_manager_url: format!(
                "{RELEASES}/{VERSION}/bin/linux/{arch}/{CONTROLLER_MANAGER}"
            ),
        })
    }

    pub(super) async fn install(&self, prefix: &Path, report: Report<'_>) -> Result<(), Error> {
        let archive = download::checked::<Sha512>(&self.url, &self.sha512, report).await?;
        let url = &self.controller_manager_url;
        let sha256 = download::published_sum(&format!("{url}.sha256")).await?;
        let mut controller_manager = download::checked::<Sha256>(url, &sha256, report).await?;

        let bin = prefix.join("bin");
        unpack(archive, &bin).map_err(Error::io("unpack the archive into", &bin))?;
        let path = bin.join(CONTROLLER_MANAGER);
        write_program(&mut controller_manager, &path).map_err(Error::io("write", &path))
    }
}

/// Takes the wanted programs from wherever they are in the archive, and nothing else.
fn unpack(archive: File, bin: &Path) -> io::Result<()> {
    fs::create_dir_all(bin)?;
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        let wanted = WANTED.into_iter().find(|name| path.ends_with(name));
        if let Some(name) = wanted.filter(|_| entry.header().entry_type().is_file()) {
            write_program(&mut entry, &bin.join(name))?;
        }
    }
    Ok(())
}

fn write_program(content: &mut impl Read, path: &Path) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o755).open(path)?;
    io::copy(content, &mut file)?;
    file.sync_all()
}
