//! A client of the API that `towline hub` serves on `--listen`.

use std::{fmt::Display, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use http::{HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, de::DeserializeOwned};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Args)]
pub(super) struct ServerArgs {
    /// The address of the hub's dashboard, such as http://127.0.0.1:8080 [default: ask through the kubeconfig]
    #[arg(long, env = "TOWLINE_SERVER", value_parser = url, value_name = "URL")]
    server: Option<Uri>,
    /// A bearer token of the hub's API server, if the hub asks for one
    #[arg(long, env = "TOWLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The PEM certificates to trust for an https address [default: the system's]
    #[arg(long, env = "TOWLINE_CERTIFICATE_AUTHORITY", value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
}

pub(super) struct HubApi {
    client: kube::Client,
    server: Uri,
}

impl ServerArgs {
    /// `None` if no server is named.
    pub(super) fn connect(&self) -> anyhow::Result<Option<HubApi>> {
        let Some(server) = self.server.clone() else { return Ok(None) };
        let mut config = kube::Config::new(server.clone());
        config.default_retry = false;
        if let Some(token) = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty())
        {
            ensure!(
                is_confidential(&server),
                "the token would cross the network unencrypted; use https://, or a port-forward"
            );
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .context("the token has characters that no token has")?;
            value.set_sensitive(true);
            config.headers.push((header::AUTHORIZATION, value));
        }
        if let Some(file) = &self.certificate_authority {
            let text = std::fs::read_to_string(file)
                .with_context(|| format!("cannot read {}", file.display()))?;
            let found = CertificateDer::pem_slice_iter(text.trim_matches('\u{feff}').as_bytes());
            let roots: Vec<_> = found.flatten().map(|root| root.to_vec()).collect();
            ensure!(!roots.is_empty(), "{} holds no certificate in PEM form", file.display());
            config.root_cert = Some(roots);
        } else if server.scheme_str() == Some("http") {
            // Or the system's would be loaded, and a machine may have none.
            config.root_cert = Some(Vec::new());
        }
        Ok(Some(HubApi { client: config.try_into()?, server }))
    }
}

impl HubApi {
    /// Reads a path below `/api/v1`.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        let server = &self.server;
        let answer = tokio::time::timeout(DEADLINE, self.fetch(path)).await;
        let (status, body) = answer.map_err(Into::into).flatten().map_err(|error| {
            let cause = error.root_cause();
            anyhow!("cannot reach {server}: {cause}; check --server, and --certificate-authority for https")
        })?;
        let refusal = serde_json::from_slice::<Refusal>(&body).map(|refusal| refusal.error);
        match (serde_json::from_slice(&body), refusal) {
            (Ok(answer), _) if status.is_success() => Ok(answer),
            (_, Ok(why)) if status == StatusCode::UNAUTHORIZED => {
                bail!("{why} Pass one in TOWLINE_TOKEN.")
            }
            (_, Ok(why)) => bail!("{why}"),
            _ => bail!(
                "{server} did not answer as a towline hub does ({status}); --server takes the \
                 hub's --listen address, with https:// if it has a certificate"
            ),
        }
    }

    async fn fetch(&self, path: &str) -> anyhow::Result<(StatusCode, Vec<u8>)> {
        let request = Request::get(format!("/api/v1/{path}")).body(Body::empty())?;
        let (head, body) = self.client.send(request).await?.into_parts();
        let body =
            Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(|cause| anyhow!(cause))?;
        Ok((head.status, body.to_bytes().into()))
    }
}

/// Makes text one part of a path or query.
pub(super) fn encode(text: &str) -> impl Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

/// Reads a URL, or a bare `host:port` as `--listen` takes it.
fn url(text: &str) -> Result<Uri, String> {
    let text = text.trim();
    let whole = match text {
        _ if text.contains("://") => text.to_owned(),
        _ if text.starts_with(':') => format!("http://localhost{text}"),
        _ => format!("http://{text}"),
    };
    let url =
        whole.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    url.ok_or_else(|| "write it like http://127.0.0.1:8080".to_owned())
}

fn is_confidential(url: &Uri) -> bool {
    url.scheme_str() == Some("https") || url.host().is_some_and(towline_runtime::is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_as_people_type_it_and_a_token_needs_a_safe_one() {
        let cases = [
            (":8080", "http://localhost:8080/", true),
            (" 127.0.0.1:8080 ", "http://127.0.0.1:8080/", true),
            ("http://[::1]:8080/", "http://[::1]:8080/", true),
            ("https://hub.example", "https://hub.example/", true),
            ("hub.example:8080", "http://hub.example:8080/", false),
        ];
        for (typed, expected, is_safe) in cases {
            let url = url(typed).unwrap();
            assert_eq!((url.to_string().as_str(), is_confidential(&url)), (expected, is_safe));
        }
        assert!(url("ftp://hub.example").is_err() && url("").is_err());
    }
}
