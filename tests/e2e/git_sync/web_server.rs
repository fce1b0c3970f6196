//! An HTTPS server on loopback, for repositories' histories and files, or for a mock of an API.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::{fs, thread};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::Repo;

pub(crate) const USER: &str = "deployer";
pub(crate) const PASSWORD: &str = "hunter2 $x";

/// A self-signed certificate for 127.0.0.1, with its key.
pub(super) type Identity = CertifiedKey<KeyPair>;

/// It serves until the test binary ends.
pub(crate) struct WebServer {
    pub(crate) url: String,
    pub(super) certificate: String,
    authorizations: Arc<Mutex<Vec<String>>>,
}

pub(super) struct WebRequest {
    pub(super) method: String,
    pub(super) path: String,
    pub(super) body: Vec<u8>,
    query: String,
    headers: HashMap<String, String>,
}

/// A status, and what follows it: any headers, an empty line and the body.
pub(super) struct Answer(u16, Vec<u8>);

impl WebServer {
    /// Serves the history at `/.git`, and each file at its path, to [`USER`].
    pub(crate) fn start(repo: &Repo) -> Self {
        let root = repo.path().to_owned();
        Self::serving(None, move |request| request.guarded(&basic(USER, PASSWORD), &root))
    }

    /// With a `client`, it shakes hands with nobody else.
    pub(super) fn serving(
        client: Option<&Identity>,
        answer: impl Fn(&WebRequest) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let (config, certificate) = tls_for(client);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let authorizations = Arc::<Mutex<Vec<_>>>::default();
        let seen = Arc::clone(&authorizations);
        let answer = Arc::new(move |request: &WebRequest| {
            seen.lock().push(request.header("authorization").to_owned());
            answer(request)
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let tls = ServerConnection::new(Arc::clone(&config)).unwrap();
                let answer = Arc::clone(&answer);
                thread::spawn(move || serve(StreamOwned::new(tls, stream), &*answer));
            }
        });
        Self { url, certificate, authorizations }
    }

    /// Fails unless it has been asked, and never with a login.
    #[track_caller]
    pub(super) fn assert_saw_no_login(&self) {
        let seen = self.authorizations.lock();
        assert!(!seen.is_empty() && seen.iter().all(String::is_empty), "{seen:?}");
    }
}

impl WebRequest {
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// As [`WebRequest::file_or_history`], if it has this `Authorization`.
    pub(super) fn guarded(&self, authorization: &str, root: &Path) -> Answer {
        if self.header("authorization") == authorization {
            return self.file_or_history(root);
        }
        Answer::with_header(401, "WWW-Authenticate: Basic realm=\"test\"", "")
    }

    /// Has `git http-backend` answer for a directory that ends in `.git`, or else reads a file.
    pub(super) fn file_or_history(&self, root: &Path) -> Answer {
        if !self.path.contains(".git/") {
            let file = fs::read(root.join(self.path.trim_start_matches('/')));
            return file.map_or(Answer::new(404, ""), |content| Answer::new(200, content));
        }
        let mut git = Command::new("git");
        git.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("GIT_PROTOCOL", self.header("git-protocol")),
            ("CONTENT_TYPE", self.header("content-type")),
            ("REQUEST_METHOD", &self.method),
            ("PATH_INFO", &self.path),
            ("QUERY_STRING", &self.query),
        ]);
        git.stderr(Stdio::null()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut git = git.spawn().unwrap();
        git.stdin.take().unwrap().write_all(&self.body).unwrap();
        Answer(200, git.wait_with_output().unwrap().stdout)
    }
}

impl Answer {
    pub(super) fn new(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self(status, [b"\r\n", body.as_ref()].concat())
    }

    pub(super) fn with_header(status: u16, header: &str, body: &str) -> Self {
        Self(status, format!("{header}\r\n\r\n{body}").into())
    }
}

/// The `Authorization` of a login.
pub(super) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Each has a name of its own, so that one file can hold several to trust.
pub(super) fn identity() -> Identity {
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, super::unique("identity"));
    let signing_key = KeyPair::generate().unwrap();
    CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key }
}

/// What a server on loopback needs, and its new certificate in PEM.
pub(super) fn tls() -> (Arc<ServerConfig>, String) {
    tls_for(None)
}

fn tls_for(client: Option<&Identity>) -> (Arc<ServerConfig>, String) {
    let provider = Arc::new(towline_runtime::crypto_provider());
    let clients = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
        let mut roots = RootCertStore::empty();
        roots.add(client.cert.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let own = identity();
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(clients);
    let config = config.with_single_cert(vec![own.cert.der().clone()], key.into()).unwrap();
    (Arc::new(config), own.cert.pem())
}

fn serve(
    stream: StreamOwned<ServerConnection, TcpStream>,
    answer: &impl Fn(&WebRequest) -> Answer,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let lines =
        stream.by_ref().lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<io::Result<Vec<_>>>()?;
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut words = head.first().map_or("", String::as_str).split([' ', '?']);
    let [method, path, query] = [(); 3].map(|()| words.next().unwrap_or_default().to_owned());
    let mut request = WebRequest { method, path, query, headers, body: Vec::new() };
    request.body = vec![0; request.header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut request.body)?;

    let (Answer(status, rest), stream) = (answer(&request), stream.get_mut());
    write!(stream, "HTTP/1.1 {status} Answered\r\nConnection: close\r\n")?;
    stream.write_all(&rest)?;
    stream.conn.send_close_notify();
    stream.flush()
}
