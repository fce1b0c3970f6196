//! A server's certificate: made on the spot, or read from files.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tower::BoxError;

use crate::{crypto_provider, off_thread};

/// Answers handshakes.
#[derive(Clone)]
pub(super) struct Tls {
    acceptor: TlsAcceptor,
    files: Option<Arc<Files>>,
}

impl Tls {
    pub(super) fn offering_http2(self) -> Self {
        let mut config = ServerConfig::clone(self.acceptor.config());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Self { acceptor: Arc::new(config).into(), ..self }
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        if let Some(files) = self.files.clone() {
            off_thread(move || files.follow_renewal()).await;
        }
        self.acceptor.accept(stream).await
    }
}

pub(super) fn self_signed() -> Result<Tls, BoxError> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let pair = CertifiedKey::from_der(vec![made.cert.into()], key.into(), &crypto_provider())?;
    Ok(Tls { acceptor: acceptor(Arc::new(SingleCertAndKey::from(pair)))?, files: None })
}

pub(super) fn from_files(certificate: &Path, key: &Path) -> Result<Tls, BoxError> {
    let last_good = Mutex::new(load(certificate, key)?);
    let files = Arc::new(Files { certificate: certificate.into(), key: key.into(), last_good });
    Ok(Tls { acceptor: acceptor(files.clone())?, files: Some(files) })
}

fn acceptor(certificate: Arc<dyn ResolvesServerCert>) -> Result<TlsAcceptor, BoxError> {
    let config = ServerConfig::builder_with_provider(Arc::new(crypto_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    Ok(Arc::new(config).into())
}

#[derive(Debug)]
struct Files {
    certificate: PathBuf,
    key: PathBuf,
    last_good: Mutex<Arc<CertifiedKey>>,
}

impl Files {
    fn follow_renewal(&self) {
        // Half-way through a renewal the two files do not match.
        if chain(&self.certificate).is_ok_and(|chain| chain != self.last_good.lock().cert) {
            match load(&self.certificate, &self.key) {
                Ok(renewed) => *self.last_good.lock() = renewed,
                Err(error) => tracing::warn!("still using the old certificate: {error}"),
            }
        }
    }
}

impl ResolvesServerCert for Files {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(Arc::clone(&self.last_good.lock()))
    }
}

fn load(certificate: &Path, key_file: &Path) -> Result<Arc<CertifiedKey>, String> {
    let (chain, shown) = (chain(certificate)?, key_file.display());
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?)
        .map_err(|_| format!("{shown} holds no unencrypted private key in PEM form"))?;
    let pair = CertifiedKey::from_der(chain, key, &crypto_provider());
    let unusable = |cause| format!("{shown} is no key for {}: {cause}", certificate.display());
    pair.map(Arc::new).map_err(unusable)
}

fn chain(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| format!("{} holds no certificate in PEM form", file.display()))
}

fn read(file: &Path) -> Result<Vec<u8>, String> {
    let bytes =
        fs::read(file).map_err(|cause| format!("cannot read {}: {cause}", file.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
