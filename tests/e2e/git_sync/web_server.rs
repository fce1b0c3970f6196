//! An HTTPS server on loopback that wants a password, for a repository's history and its files.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{fs, thread};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Repo;

pub(super) const USER: &str = "deployer";
pub(super) const PASSWORD: &str = "hunter2 $x";

/// It serves until the test binary ends.
pub(super) struct WebServer {
    pub(super) url: String,
    pub(super) certificate: String,
}

impl WebServer {
    /// Serves the history at `/.git`, and each file at its path.
    pub(super) fn start(repo: &Repo) -> Self {
        let (config, certificate) = tls();
        let (listener, root) = (TcpListener::bind("127.0.0.1:0").unwrap(), repo.path().to_owned());
        let url = format!("https://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, root) =
                    (ServerConnection::new(Arc::clone(&config)).unwrap(), root.clone());
                thread::spawn(move || serve(StreamOwned::new(tls, stream), &root));
            }
        });
        Self { url, certificate }
    }
}

/// What a server on loopback needs, and its new certificate in PEM.
pub(super) fn tls() -> (Arc<ServerConfig>, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange")]
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap());
    (config, made.cert.pem())
}

fn serve(stream: StreamOwned<ServerConnection, TcpStream>, root: &Path) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines =
        stream.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<io::Result<Vec<_>>>()?;
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value)).collect();
    let header = |name: &str| headers.get(name).copied().unwrap_or_default();
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let mut request = head.first().map_or("", String::as_str).split([' ', '?']);
    let [method, path, query] = [(); 3].map(|()| request.next().unwrap_or_default());

    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}")));
    let (status, rest) = if header("authorization") != login {
        ("401 Unauthorized", b"WWW-Authenticate: Basic realm=\"test\"\r\n\r\n".to_vec())
    } else if path.starts_with("/.git") {
        let mut git = Command::new("git");
        git.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("GIT_PROTOCOL", header("git-protocol")),
            ("CONTENT_TYPE", header("content-type")),
            ("REQUEST_METHOD", method),
            ("PATH_INFO", path),
            ("QUERY_STRING", query),
        ]);
        let mut git =
            git.stderr(Stdio::null()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        git.stdin.take().unwrap().write_all(&body)?;
        ("200 OK", git.wait_with_output()?.stdout)
    } else {
        ("200 OK", [&b"\r\n"[..], &fs::read(root.join(path.trim_start_matches('/')))?].concat())
    };
    let stream = stream.get_mut();
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n")?;
    stream.write_all(&rest)?;
    stream.conn.send_close_notify();
    stream.flush()
}
