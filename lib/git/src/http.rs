//! Asking a web server, within limits.

use std::{error::Error as StdError, iter::successors, time::Duration};

pub use reqwest::header;
use reqwest::{
    Certificate, Client, Identity, Method, NoProxy, Proxy,
    header::{HeaderMap, LOCATION},
    redirect::Policy,
};
use tokio::sync::OnceCell;
use towline_runtime::{crypto_provider, off_thread};
use url::Url;

use crate::{Credentials, Error};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 16 << 20;
const MAX_REDIRECTS: usize = 5;

/// An HTTP client, which costs nothing until its first request. A request has 30 seconds, its
/// answer has at most 16 MiB, and an error names no more of an address than its host.
///
/// A redirect to another scheme, host or port is an error, unless the request has no header, body
/// or client certificate. So no credential follows it, and no stranger's view of a server is taken
/// for that of its user.
pub struct Http {
    credentials: Credentials,
    deadline: Duration,
    client: OnceCell<Client>,
}

/// A server's answer, whatever its status.
#[non_exhaustive]
pub struct Response {
    /// Such as 200.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its whole body.
    pub body: Vec<u8>,
}

impl Http {
    /// Takes `authorities`, `insecure`, the client certificate and the proxy from `credentials`.
    /// A login is the caller's to put into a header.
    pub fn new(credentials: &Credentials) -> Self {
        Self { credentials: credentials.clone(), deadline: DEADLINE, client: OnceCell::new() }
    }

    /// Gives each request another time.
    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Sends a GET.
    pub async fn get(&self, url: &str, headers: HeaderMap) -> Result<Response, Error> {
        Box::pin(self.ask(url, headers, None)).await
    }

    /// Sends a POST.
    pub async fn post(
        &self,
        url: &str,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response, Error> {
        Box::pin(self.ask(url, headers, Some(body))).await
    }

    async fn ask(
        &self,
        url: &str,
        headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response, Error> {
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| {
            Error::Invalid("an address is malformed, or does not start with http(s)://".into())
        })?;
        let client = self.client.get_or_try_init(|| {
            // It reads the system's certificates from the disk.
            let credentials = self.credentials.clone();
            off_thread(move || client(&credentials))
        });
        let answer = self.follow(client.await?, url.clone(), headers, body);
        tokio::time::timeout(self.deadline, answer).await.unwrap_or_else(|_| {
            Err(failed(&url, format!("no answer within {} s", self.deadline.as_secs())))
        })
    }

    async fn follow(
        &self,
        client: &Client,
        mut url: Url,
        headers: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response, Error> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let is_anonymous =
            headers.is_empty() && body.is_none() && self.credentials.client_key.is_empty();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = client.request(method.clone(), url.clone()).headers(headers.clone());
            if let Some(body) = &body {
                request = request.header(header::CONTENT_LENGTH, body.len()).body(body.clone());
            }
            let answer = request.send().await.map_err(|error| broken(&url, error))?;
            let location =
                answer.headers().get(LOCATION).filter(|_| answer.status().is_redirection());
            let Some(next) = location.and_then(|to| url.join(to.to_str().ok()?).ok()) else {
                return read(answer, &url).await;
            };
            let loses_tls = url.scheme() == "https" && next.scheme() != "https";
            if next.origin() != url.origin() && (!is_anonymous || loses_tls) {
                let to = next.origin().ascii_serialization();
                return Err(failed(&url, format!("its redirect to {to} is not followed")));
            }
            url = next;
        }
        Err(failed(&url, format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

fn client(credentials: &Credentials) -> Result<Client, Error> {
    // That fails only if there is a default already.
    drop(crypto_provider().install_default());

    let unusable = |what: &'static str| move |_| Error::Invalid(format!("{what} cannot be used"));
    let Credentials { authorities, client_certificate, client_key, proxy, .. } = credentials;
    let authorities = Certificate::from_pem_bundle(authorities.as_bytes());
    let mut client = Client::builder()
        .user_agent(concat!("towline/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none())
        .tls_danger_accept_invalid_certs(credentials.insecure)
        .tls_certs_merge(authorities.map_err(unusable("a certificate to trust"))?);
    if !client_key.is_empty() {
        let identity = Identity::from_pem(format!("{client_certificate}\n{client_key}").as_bytes());
        client = client.identity(identity.map_err(unusable("the client certificate or its key"))?);
    }
    if !proxy.is_empty() {
        let proxy = Proxy::all(proxy).map_err(unusable("the proxy's address"))?;
        client = client.proxy(proxy.no_proxy(NoProxy::from_string(&credentials.no_proxy)));
    }
    client.build().map_err(unusable("the certificates of this machine or of the Secret"))
}

async fn read(mut answer: reqwest::Response, url: &Url) -> Result<Response, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = answer.chunk().await.map_err(|error| broken(url, error))? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            let what = format!("the answer of {}", url.origin().ascii_serialization());
            return Err(Error::TooLarge { what, limit: MAX_BODY_BYTES as u64 });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Response { status: answer.status().as_u16(), headers: answer.headers().clone(), body })
}

/// The innermost cause says the most, such as that a certificate is not trusted.
fn broken(url: &Url, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = successors(Some(&error as &dyn StdError), |&error| error.source());
    failed(url, causes.last().map(ToString::to_string).unwrap_or_default())
}

fn failed(url: &Url, why: String) -> Error {
    Error::Server { server: url.origin().ascii_serialization(), why }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    /// Redirects `/to/X` to X, floods `/flood`, never answers `/hang`, and echoes any other request.
    async fn server() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut request = vec![0; 4096];
                let length = stream.read(&mut request).await.unwrap();
                let request = String::from_utf8_lossy(&request[..length]).into_owned();
                let path = request.split([' ', '?']).nth(1).unwrap();
                let answer = match (path, path.strip_prefix("/to/")) {
                    (_, Some(to)) => {
                        format!("307 Go\r\nconnection: close\r\nlocation: {to}\r\n\r\n")
                    }
                    ("/flood", _) => format!("200 OK\r\n\r\n{}", "x".repeat(MAX_BODY_BYTES + 1)),
                    ("/hang", _) => std::future::pending().await,
                    _ => format!("200 OK\r\n\r\n{request}"),
                };
                drop(stream.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await);
            }
        });
        url
    }

    #[tokio::test]
    async fn a_credential_follows_a_redirect_only_on_its_own_server() {
        let (here, there, http) =
            (server().await, server().await, Http::new(&Credentials::default()));
        let token = HeaderMap::from_iter([("private-token".parse().unwrap(), 4711.into())]);
        let echo = http.get(&format!("{here}/to//echo"), token.clone()).await.unwrap();
        assert!(String::from_utf8(echo.body).unwrap().contains("private-token: 4711"));

        let away = format!("{here}/to/{there}/echo");
        assert_eq!(http.get(&away, HeaderMap::new()).await.unwrap().status, 200);
        let refusal = format!("{here}: its redirect to {there} is not followed");
        assert_eq!(http.get(&away, token).await.err().unwrap().to_string(), refusal);
        let posted = http.post(&away, HeaderMap::new(), b"4711".into()).await;
        assert_eq!(posted.err().unwrap().to_string(), refusal);
    }

    #[tokio::test]
    async fn an_answer_is_held_to_its_limits() {
        let (url, http) = (server().await, Http::new(&Credentials::default()));
        let flood = http.get(&format!("{url}/flood"), HeaderMap::new()).await;
        assert!(matches!(flood, Err(Error::TooLarge { .. })));
        let http = http.within(Duration::from_millis(10));
        let silence = http.get(&format!("{url}/hang?token=hunter2"), HeaderMap::new()).await;
        assert_eq!(silence.err().unwrap().to_string(), format!("{url}: no answer within 0 s"));
    }
}
