//! Reading a repository of an OCI registry with the `oras` program.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use flate2::read::GzDecoder;
use serde::Deserialize;
use towline_runtime::off_thread;

use crate::{
    Checkout, Error, Program, RegistryLogin, Remote, VersionRange,
    workspace::{archive::unpack, dir::PrivateDir},
};

const ASK_DEADLINE: Duration = Duration::from_secs(30);
const FETCH_DEADLINE: Duration = Duration::from_mins(3);
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

const UNTRUSTED: &str = "its certificate is not trusted; add it to argocd-tls-certs-cm";
const REFUSED: &str =
    "it refuses access; check the address, and the login in its repository Secret";
const ABSENT: &str = "it has no such repository, tag or digest";
const UNREACHABLE: &str = "it cannot be reached; check the address, and any proxy";

/// What `oras` and `helm` print, by way of one library, and what it means.
const FAILURES: [(&str, &str); 12] = [
    ("HTTP response to HTTPS client", "it has no TLS; set insecureOCIForceHttp in its Secret"),
    ("x509: ", UNTRUSTED),
    ("remote error: tls: ", "it refuses the connection; check tlsClientCertData in its Secret"),
    ("credential not found", "it wants a login; add a repository Secret with a password"),
    ("status code 400", "it rejects the request; check the address and insecureOCIForceHttp"),
    ("status code 401", REFUSED),
    ("status code 403", REFUSED),
    ("unauthorized: ", REFUSED),
    ("denied: ", REFUSED),
    ("dial tcp", UNREACHABLE),
    ("name unknown", ABSENT),
    (": not found", ABSENT),
];

/// Why a registry failed `oras` or `helm`, in our own words. Theirs quote the server, and
/// addresses that it has signed.
pub fn registry_failure(printed: &str) -> Option<&'static str> {
    FAILURES.iter().find(|(words, _)| printed.contains(words)).map(|(_, cause)| *cause)
}

/// Whether a revision is the digest of an artifact, whose content can never change.
pub fn is_digest(revision: &str) -> bool {
    let hash = revision.strip_prefix("sha256:").unwrap_or_default();
    hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// One repository of a registry.
pub struct Registry {
    remote: Remote,
    parent: PathBuf,
    home: PrivateDir,
    login: RegistryLogin,
}

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

impl Registry {
    /// Prepares to read the repository at an `oci://` address, with files under `parent`.
    pub async fn open(remote: &Remote, parent: &Path) -> Result<Self, Error> {
        let (remote, parent) = (remote.clone(), parent.to_owned());
        off_thread(move || {
            let home = PrivateDir::new(&parent, "oras-")?;
            let login = RegistryLogin::new(&home.path, std::slice::from_ref(&remote))?;
            Ok(Self { remote, parent, home, login })
        })
        .await
    }

    /// The highest tag in a range, as a version.
    pub async fn highest(&self, range: &VersionRange) -> Result<String, Error> {
        let tags = self.oras(&["repo", "tags"], "", ASK_DEADLINE).await?;
        // A tag cannot hold a plus sign, so Helm writes an underscore for it.
        let tags = String::from_utf8_lossy(&tags).replace('_', "+");
        let missing = || self.failed("it has no tag in the range of versions that is asked for");
        Ok(range.highest(tags.lines()).ok_or_else(missing)?.into())
    }

    /// The digest that a tag, a range of tags or a digest names now. Empty means `latest`.
    pub async fn resolve(&self, revision: &str) -> Result<String, Error> {
        if is_digest(revision) {
            return Ok(revision.into());
        }
        let tag = match VersionRange::of_revision(revision) {
            Some(range) => self.highest(&range).await?,
            None if revision.is_empty() => "latest".into(),
            None => revision.into(),
        };
        let tag = format!(":{}", tag.replace('+', "_"));
        let digest = self.oras(&["resolve"], &tag, ASK_DEADLINE).await?;
        let digest = String::from_utf8_lossy(&digest).trim().to_owned();
        Some(digest).filter(|it| is_digest(it)).ok_or_else(|| self.failed("it gives no digest"))
    }

    /// The files of the artifact's one archive. Those of a Helm chart are not in its directory.
    pub async fn pull(&self, digest: &str) -> Result<Checkout, Error> {
        let manifest =
            self.oras(&["manifest", "fetch"], &format!("@{digest}"), ASK_DEADLINE).await?;
        let Layer { media_type, digest } =
            content_layer(&manifest).map_err(|why| self.failed(why))?;
        let fetch = ["blob", "fetch", "--output=-"];
        let archive = self.oras(&fetch, &format!("@{digest}"), FETCH_DEADLINE).await?;
        let (parent, skipped) = (self.parent.clone(), usize::from(media_type == CHART_LAYER));
        let unpacked = off_thread(move || {
            // `oras push` calls a compressed archive a tar, unless it is told otherwise.
            if archive.starts_with(b"\x1f\x8b") {
                unpack(GzDecoder::new(&*archive), skipped, &parent)
            } else {
                unpack(&*archive, skipped, &parent)
            }
        });
        unpacked.await.map_err(|error| self.failed(&error.to_string()))
    }

    /// `reference` is what follows the repository's name, such as `:v1`.
    async fn oras(
        &self,
        command: &[&str],
        reference: &str,
        deadline: Duration,
    ) -> Result<Vec<u8>, Error> {
        let name = self.remote.url().trim_start_matches("oci://").trim_end_matches('/');
        let oras = Program::new("oras", &self.home.path).args(command);
        let mut oras =
            self.login.give_to(oras, "--insecure").args(["--", &format!("{name}{reference}")]);
        let output = oras.output(deadline).await?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let cause = registry_failure(&String::from_utf8_lossy(&output.stderr));
        Err(self.failed(cause.unwrap_or("oras cannot read it; check the address and the revision")))
    }

    fn failed(&self, why: &str) -> Error {
        Error::Server { server: self.remote.url().into(), why: why.into() }
    }
}

/// As in Argo CD, layers that are no archives, such as a signature, are passed over.
fn content_layer(manifest: &[u8]) -> Result<Layer, &'static str> {
    let Manifest { mut layers } =
        serde_json::from_slice(manifest).map_err(|_| "the artifact's manifest is malformed")?;
    let is_archive =
        |type_: &str| ["tar", "tar+gzip", "tar.gzip"].iter().any(|it| type_.ends_with(it));
    layers.retain(|layer| is_archive(&layer.media_type) && is_digest(&layer.digest));
    let only = <[_; 1]>::try_from(layers).map(|[only]| only);
    only.map_err(|_| "the artifact must have exactly one layer that is a tar or tar+gzip archive")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_artifact_has_one_archive() {
        let (plain, signature) = ("application/vnd.oci.image.layer.v1.tar", "application/x.prov");
        let cases: [(&[_], _); 4] = [
            (&[plain], Some(plain)),
            (&[signature, CHART_LAYER], Some(CHART_LAYER)),
            (&[plain, plain], None),
            (&[], None),
        ];
        for (types, expected) in cases {
            let digest = format!("sha256:{}", "a".repeat(64));
            let layers = types.iter().map(|type_| json!({"mediaType": type_, "digest": digest}));
            let manifest = json!({"layers": layers.collect::<Vec<_>>()}).to_string();
            let found = content_layer(manifest.as_bytes()).ok().map(|layer| layer.media_type);
            assert_eq!(found.as_deref(), expected, "{types:?}");
        }
    }
}
