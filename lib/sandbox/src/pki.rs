//! A cluster's certificate authority, and the users that it vouches for.

use std::net::SocketAddr;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Error;

/// Someone who can sign in to a cluster. Any name will do, and shows in the audit log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    name: String,
    group: Option<&'static str>,
}

impl User {
    /// A user who may do anything.
    pub fn admin(name: &str) -> Self {
        Self { name: name.to_owned(), group: Some("system:masters") }
    }

    /// A user who may do only what is granted to that name through RBAC.
    pub fn unprivileged(name: &str) -> Self {
        Self { name: name.to_owned(), group: None }
    }
}

/// The PEM files of a self-signed certificate for 127.0.0.1.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Certificate {
    /// What the server shows, and what its clients must trust.
    pub cert_file: PathBuf,
    /// Its private key.
    pub key_file: PathBuf,
}

/// A private key and what the world sees of it, as PEM.
pub(crate) struct Credential {
    pub(crate) public: String,
    pub(crate) private: String,
}

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new(cluster: &str) -> Result<Self, Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&format!("towline sandbox {cluster}"), None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, new_key()?).map(Self).map_err(failed)
    }

    pub(crate) fn certificate(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn server_credential(&self) -> Result<Credential, Error> {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).map_err(failed)?;
        params.distinguished_name = subject("kube-apiserver", None);
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// A kubeconfig that signs `user` in to the server at `address`.
    pub(crate) fn kubeconfig(
        &self,
        cluster: &str,
        address: SocketAddr,
        user: &User,
    ) -> Result<String, Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&user.name, user.group);
        let credential = self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)?;
        // Named after the cluster too, so that the files of several clusters can be merged.
        let login = format!("{}@{cluster}", user.name);
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": cluster,
            "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": login}}],
            "clusters": [{"name": cluster, "cluster": {
                "server": format!("https://{address}"),
                "certificate-authority-data": STANDARD.encode(self.certificate()),
            }}],
            "users": [{"name": login, "user": {
                "client-certificate-data": STANDARD.encode(credential.public),
                "client-key-data": STANDARD.encode(credential.private),
            }}],
        });
        Ok(format!("{kubeconfig:#}\n"))
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<Credential, Error> {
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0).map_err(failed)?;
        Ok(Credential { public: certificate.pem(), private: key.serialize_pem() })
    }
}

/// The key pair that signs service-account tokens.
pub(crate) fn token_signing_key() -> Result<Credential, Error> {
    let key = new_key()?;
    Ok(Credential { public: key.public_key_pem(), private: key.serialize_pem() })
}

pub(crate) fn self_signed() -> Result<Credential, Error> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).map_err(failed)?;
    Ok(Credential { public: made.cert.pem(), private: made.signing_key.serialize_pem() })
}

/// Other users of the machine can reach loopback, so it is as hard to guess as a key.
pub(crate) fn password() -> Result<String, Error> {
    Ok(hex::encode(Sha256::digest(new_key()?.serialize_der())))
}

fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    if let Some(group) = group {
        subject.push(DnType::OrganizationName, group);
    }
    subject
}

/// On P-256, as every handshake takes many times as long with the default, P-384.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(failed)
}

fn failed(error: rcgen::Error) -> Error {
    Error::Certificate(error.into())
}
