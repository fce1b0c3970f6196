//! Real servers on loopback. Debian has each, and `.ci/run` unpacks them.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use towline_sandbox::Process;

use super::*;

/// [`PASSWORD`], as bcrypt has it.
const PASSWORD_HASH: &str = "$2b$04$PzPwiBEo.TMPmxZl.E23bO99nXlHOYJ3Ep6PkeYPK5q7sX5hFISx.";
pub(super) const PROXY_PASSWORD: &str = "hunter2proxy";

/// It ends when this is dropped.
pub(super) struct Server {
    /// `127.0.0.1` and its port.
    pub(super) host: String,
    pub(super) process: Process,
    _held: (Port, TempDir),
}

impl Server {
    /// `configure` gets a directory and the port, and returns the text of the program's settings.
    /// The file with those is the last argument.
    fn start(command: &[&str], configure: impl FnOnce(&Path, u16) -> String) -> Self {
        let (dir, port) = (TempDir::new().unwrap(), Port::reserve().unwrap());
        let settings = dir.path().join("settings");
        fs::write(&settings, configure(dir.path(), port.address().port())).unwrap();
        let mut program = Command::new(on_path(command[0]));
        program.env_clear().current_dir(&dir).args(&command[1..]).arg(settings);
        let mut process = SANDBOX.spawn(&unique(command[0]), &mut program).unwrap();
        eventually(&format!("{} listens", command[0]), || {
            assert!(process.exit_status().is_none(), "{}", process.log());
            TcpStream::connect(port.address())
        });
        Self { host: port.address().to_string(), process, _held: (port, dir) }
    }

    /// An OCI registry for [`USER`]. Without an `identity` it has no TLS.
    pub(super) fn registry(identity: Option<&Identity>) -> Self {
        Self::start(&["docker-registry", "serve"], |dir, port| {
            fs::write(dir.join("users"), format!("{USER}:{PASSWORD_HASH}")).unwrap();
            let mut http = json!({"addr": format!("127.0.0.1:{port}")});
            if let Some(Identity { cert, signing_key }) = identity {
                fs::write(dir.join("cert"), cert.pem()).unwrap();
                fs::write(dir.join("key"), signing_key.serialize_pem()).unwrap();
                http["tls"] = json!({"certificate": "cert", "key": "key"});
            }
            let auth = json!({"htpasswd": {"realm": "test", "path": "users"}});
            json!({"version": "0.1", "storage": {"inmemory": {}}, "http": http, "auth": auth})
                .to_string()
        })
    }

    /// An HTTP proxy for [`USER`], which logs each request.
    pub(super) fn proxy() -> Self {
        Self::start(&["tinyproxy", "-d", "-c"], |_, port| {
            format!(
                "Listen 127.0.0.1\nPort {port}\nBasicAuth {USER} {PROXY_PASSWORD}\nLogLevel Connect\n"
            )
        })
    }

    /// An SSH server on which each key reads one repository, as a forge's deploy keys do.
    pub(super) fn ssh(host: &Key, readers: &[(&Key, &Repo)]) -> Self {
        Self::start(&["sshd", "-D", "-e", "-f"], |dir, port| {
            let (git, keys) = (on_path("git"), dir.join("keys"));
            let lines = readers.iter().map(|(key, repo)| {
                let read = format!("{} upload-pack {}", git.display(), repo.path().display());
                format!("restrict,command=\"{read}\" {}", key.public)
            });
            fs::write(&keys, lines.collect::<Vec<_>>().join("\n")).unwrap();
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {}\nAuthorizedKeysFile {}\nPidFile none\n\
                 StrictModes no\nAuthenticationMethods publickey\nAcceptEnv GIT_PROTOCOL\n",
                host.file.display(),
                keys.display()
            )
        })
    }
}

/// A new pair of keys from `ssh-keygen`. One of RSA is in PKCS #1, as GitHub's are.
pub(super) struct Key {
    pub(super) private: String,
    pub(super) public: String,
    file: PathBuf,
}

impl Key {
    pub(super) fn new(type_: &str) -> Self {
        let file = SANDBOX.dir().join(unique("key"));
        stdout(
            Command::new("ssh-keygen").args(["-t", type_, "-m", "PEM", "-N", "", "-f"]).arg(&file),
        );
        let read = |file: &Path| fs::read_to_string(file).unwrap().trim().to_owned();
        Self { private: read(&file), public: read(&file.with_extension("pub")), file }
    }
}
