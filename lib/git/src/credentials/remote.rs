//! A repository's address with the means to sign in there.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};

use super::address::{Address, Transport};
use crate::{Error, GitHubApp, Program};

/// What a repository Secret and Argo CD's trust ConfigMaps say. An empty field is unset.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "the switches are those of Argo CD's Secrets")]
pub struct Credentials {
    /// For HTTP's basic authentication.
    pub username: String,
    /// For HTTP's basic authentication.
    pub password: String,
    /// Sends the login without waiting to be asked for it.
    pub force_basic_auth: bool,
    /// For HTTP's bearer authentication.
    pub bearer_token: String,
    /// A TLS client certificate, in PEM.
    pub client_certificate: String,
    /// Its key, in PEM.
    pub client_key: String,
    /// The certificates to trust for this host, in PEM.
    pub authorities: String,
    /// An SSH private key.
    pub ssh_key: String,
    /// Lines of an SSH `known_hosts` file.
    pub known_hosts: String,
    /// Accepts any TLS certificate or SSH host key.
    pub insecure: bool,
    /// An HTTP proxy.
    pub proxy: String,
    /// The hosts to reach without it.
    pub no_proxy: String,
    /// Gets a token to sign in with, where there is no password.
    pub github_app: Option<GitHubApp>,
    /// Reaches an OCI registry without TLS.
    pub plain_http: bool,
    /// Fetches the files that Git LFS keeps.
    pub uses_lfs: bool,
}

impl Credentials {
    /// Gives a program the proxy, and keeps every credential out of its errors.
    pub fn prepare(&self, program: Program) -> Program {
        let secrets = [&self.password, &self.bearer_token, &self.proxy];
        let program = program.hiding(secrets.map(String::as_str));
        if self.proxy.is_empty() {
            return program;
        }
        let variables = [
            ("http_proxy", &self.proxy),
            ("https_proxy", &self.proxy),
            ("no_proxy", &self.no_proxy),
        ];
        variables.into_iter().fold(program, |program, (name, value)| {
            program.env(name, value).env(&name.to_uppercase(), value)
        })
    }

    /// The user and password, as HTTP's basic authentication encodes them.
    pub(crate) fn basic_login(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password))
    }
}

/// A repository and its credentials. Those with different credentials share nothing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Remote {
    pub(crate) address: Address,
    pub(crate) credentials: Credentials,
}

impl Remote {
    /// A repository that needs no credentials.
    pub fn public(url: &str) -> Result<Self, Error> {
        let (address, user) = Address::parse(url)?;
        let credentials = Credentials { username: user.unwrap_or_default(), ..Default::default() };
        Ok(Self { address, credentials })
    }

    /// Its address, which holds no credential.
    pub fn url(&self) -> &str {
        &self.address.url
    }

    /// How to sign in.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// The same repository, with nothing from any Secret. Its server is trusted as before.
    #[must_use]
    pub fn anonymous(&self) -> Self {
        let Credentials { authorities, known_hosts, .. } = self.credentials.clone();
        let credentials = Credentials { authorities, known_hosts, ..Credentials::default() };
        Self { address: self.address.clone(), credentials }
    }

    /// Takes the credentials of `other`, if that has the same scheme, host and port.
    #[must_use]
    pub fn signed_in_as(mut self, other: &Self) -> Self {
        let (own, others) = (&self.address, &other.address);
        let is_downgrade = own.url.starts_with("http:") != others.url.starts_with("http:");
        if own.transport == others.transport && own.host == others.host && !is_downgrade {
            self.credentials.clone_from(&other.credentials);
        }
        self
    }

    /// Whether it is in an OCI registry. Its address then starts with `oci://`.
    pub fn is_oci(&self) -> bool {
        self.address.transport == Transport::Oci
    }

    /// The repository `name` below this one, as in a registry, with the same credentials.
    pub fn below(&self, name: &str) -> Self {
        let mut below = self.clone();
        below.address.url = format!("{}/{name}", self.url().trim_end_matches('/'));
        below
    }

    /// Its host, without the port.
    pub fn host_name(&self) -> &str {
        self.address.host_name()
    }

    /// Whether it has anything to sign in with.
    pub fn has_login(&self) -> bool {
        let Credentials { password, bearer_token, client_key, ssh_key, .. } = &self.credentials;
        [password, bearer_token, client_key, ssh_key].iter().any(|secret| !secret.is_empty())
            || self.credentials.github_app.is_some()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url())
    }
}
