//! Fetching a file, and checking it against its sum.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::time::Duration;

use http::header::LOCATION;
use http::{Response, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use sha2::Digest;
use tokio::time::timeout;

use super::{Progress, Report};
use crate::Error;

const MAX_REDIRECTS: usize = 5;
const MAX_BYTES: u64 = 512 << 20;
const MAX_SUM_BYTES: usize = 1024;
const MAX_SILENCE: Duration = Duration::from_secs(30);

/// Returns the download, in a file without a name, only if it has this sum, in hexadecimal.
pub(super) async fn checked<Sha: Digest>(
    url: &str,
    sum: &str,
    report: Report<'_>,
) -> Result<File, Error> {
    let download = async {
        report(Progress::Downloading { received: 0, total: None });
        let mut body = get(url).await?.into_body();
        let total = body.size_hint().exact();
        let (mut file, mut hash, mut received) = (tempfile::tempfile()?, Sha::new(), 0);
        while let Some(frame) = timeout(MAX_SILENCE, body.frame()).await? {
            let chunk = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            received += chunk.len() as u64;
            if total.unwrap_or(received) > MAX_BYTES {
                return Err(io::Error::other(format!("it is over {} MiB", MAX_BYTES >> 20)));
            }
            hash.update(&chunk);
            file.write_all(&chunk)?;
            report(Progress::Downloading { received, total });
        }
        let (actual, bits) = (hex::encode(hash.finalize()), <Sha as Digest>::output_size() * 8);
        if actual != sum {
            return Err(io::Error::other(format!("its SHA-{bits} is {actual}, not {sum}")));
        }
        file.rewind()?;
        Ok(file)
    };
    download.await.map_err(failed(url))
}

/// Reads a file that holds one sum, in hexadecimal.
pub(super) async fn published_sum(url: &str) -> Result<String, Error> {
    let download = async {
        let body = Limited::new(get(url).await?.into_body(), MAX_SUM_BYTES);
        let text = timeout(MAX_SILENCE, body.collect()).await?.map_err(io::Error::other)?;
        let sum = hex::decode(text.to_bytes().trim_ascii());
        sum.map(hex::encode).map_err(|_| io::Error::other("it is not a checksum"))
    };
    download.await.map_err(failed(url))
}

fn failed(url: &str) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action: format!("download {url}"), source }
}

async fn get(url: &str) -> io::Result<Response<Incoming>> {
    let connector = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(towline_runtime::crypto_provider())?
        .https_or_http()
        .enable_http1()
        .build();
    let client = Client::builder(TokioExecutor::new()).build::<_, Empty<Bytes>>(connector);
    let mut uri = Uri::try_from(url).map_err(io::Error::other)?;
    for _ in 0..=MAX_REDIRECTS {
        let response = timeout(MAX_SILENCE, client.get(uri)).await?.map_err(io::Error::other)?;
        let status = response.status();
        match response.headers().get(LOCATION) {
            _ if status.is_success() => return Ok(response),
            Some(location) if status.is_redirection() => {
                uri = Uri::try_from(location.as_bytes()).map_err(io::Error::other)?;
            }
            _ => return Err(io::Error::other(format!("the server answered {status}"))),
        }
    }
    Err(io::Error::other(format!("more than {MAX_REDIRECTS} redirects")))
}
