//! Argo CD's repository Secrets, and its ConfigMaps of hosts to trust.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use towline_runtime::{Api, Cache, Client, Index, Scope};
use towline_schema::{
    gitops::label::SECRET_TYPE,
    meta::{Meta, ObjectKey},
};

use super::address::Transport;
use crate::{Credentials, Error, Remote, normalise};

const REPOSITORY: &str = "repository";
/// A template, for every repository whose address starts with its own.
const TEMPLATE: &str = "repo-creds";
const KNOWN_HOSTS: &str = "argocd-ssh-known-hosts-cm";
const AUTHORITIES: &str = "argocd-tls-certs-cm";
const UNSUPPORTED: [&str; 6] = [
    "enableLfs",
    "enableOCI",
    "githubAppPrivateKey",
    "gcpServiceAccountKey",
    "useAzureWorkloadIdentity",
    "azureServicePrincipalClientSecret",
];

/// What kind of repository an address names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// A Git repository.
    Git,
    /// A Helm repository.
    Helm,
}

/// The credentials on one cluster, kept current by watches.
pub struct Access {
    secrets: Cache<Secret>,
    by_namespace: Index<String, Secret>,
    known_hosts: Cache<ConfigMap>,
    authorities: Cache<ConfigMap>,
}

impl Access {
    /// Starts to follow the Secrets and ConfigMaps in `scope`.
    pub fn start(client: &Client, scope: &Scope) -> Self {
        let selector = format!("{SECRET_TYPE} in ({REPOSITORY},{TEMPLATE})");
        let secrets = Cache::start(Api::<Secret>::new(client), scope.clone().labels(selector));
        let by_namespace = secrets.index(|secret| secret.metadata.namespace.clone());
        let named = |name| {
            Cache::start(Api::new(client), scope.clone().fields(format!("metadata.name={name}")))
        };
        let (known_hosts, authorities) = (named(KNOWN_HOSTS), named(AUTHORITIES));
        Self { secrets, by_namespace, known_hosts, authorities }
    }

    /// Waits until they have all been listed.
    pub async fn synced(&self) {
        tokio::join!(self.secrets.synced(), self.known_hosts.synced(), self.authorities.synced());
    }

    /// Calls `handler` with a namespace whenever its credentials may have changed.
    pub fn subscribe(&self, handler: impl Fn(&str) + Clone + Send + 'static) {
        fn relay<T: Meta>(old: Option<&T>, new: Option<&T>, handler: &impl Fn(&str)) {
            new.or(old).inspect(|object| handler(&object.key().namespace));
        }
        for configs in [&self.known_hosts, &self.authorities] {
            let handler = handler.clone();
            configs.subscribe(move |old, new| relay(old, new, &handler));
        }
        self.secrets.subscribe(move |old, new| relay(old, new, &handler));
    }

    /// The repository at `url`, with the credentials in `namespace` that `project` may use.
    pub fn remote(
        &self,
        protocol: Protocol,
        url: &str,
        namespace: &str,
        project: &str,
    ) -> Result<Remote, Error> {
        let mut remote = Remote::public(url)?;
        let secrets = self.by_namespace.get(namespace);
        for secret in matching(&secrets, protocol, &remote, project) {
            read_into(secret, &mut remote.credentials)?;
        }
        let entry = |configs: &Cache<ConfigMap>, name, key: &str| {
            configs.get(&ObjectKey::new(namespace, name))?.data.as_ref()?.get(key).cloned()
        };
        let Remote { address, credentials } = &mut remote;
        if address.transport == Transport::Ssh {
            credentials.known_hosts =
                entry(&self.known_hosts, KNOWN_HOSTS, "ssh_known_hosts").unwrap_or_default();
        } else {
            credentials.authorities =
                entry(&self.authorities, AUTHORITIES, address.host_name()).unwrap_or_default();
        }
        Ok(remote)
    }
}

/// The repository's own Secret and, unless that has a login, the longest template before it.
fn matching<'s>(
    secrets: &'s [Arc<Secret>],
    protocol: Protocol,
    remote: &Remote,
    project: &str,
) -> Vec<&'s Secret> {
    let url = normalise(remote.url());
    let url_of = |secret: &Secret| {
        let written = field(secret, "url");
        normalise(Remote::public(written).as_ref().map_or(written, Remote::url))
    };
    let usable = |type_: &'static str| {
        let secrets = secrets.iter().map(Arc::as_ref);
        secrets.filter(move |secret| {
            secret.label(SECRET_TYPE) == Some(type_)
                && ["", project].contains(&field(secret, "project"))
                && (protocol == Protocol::Helm || field(secret, "type") != "helm")
        })
    };
    let own = usable(REPOSITORY).filter(|secret| url_of(secret) == url);
    let own = own.min_by_key(|secret| field(secret, "project").is_empty());
    let has_login = |secret: &Secret| {
        let logins = ["username", "password", "bearerToken", "sshPrivateKey", "tlsClientCertData"];
        logins.iter().any(|name| !field(secret, name).is_empty())
    };
    // A prefix ends at a slash, or `example.com`'s password would go to `example.com.test`.
    let covers = |secret: &&Secret| {
        let rest = url.strip_prefix(&url_of(secret)).filter(|_| !url_of(secret).is_empty());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let template = usable(TEMPLATE).filter(covers).max_by_key(|secret| url_of(secret).len());
    template.filter(|_| !own.is_some_and(has_login)).into_iter().chain(own).collect()
}

fn read_into(secret: &Secret, credentials: &mut Credentials) -> Result<(), Error> {
    let refuse = |why: String| Err(Error::Invalid(format!("Secret {}: {why}", secret.key())));
    let is_set = |name: &str| !matches!(field(secret, name), "" | "false" | "False" | "0");
    if let Some(name) = UNSUPPORTED.into_iter().find(|name| is_set(name)) {
        return refuse(format!("{name} is not supported"));
    }
    let texts = [
        ("username", &mut credentials.username),
        ("password", &mut credentials.password),
        ("bearerToken", &mut credentials.bearer_token),
        ("proxy", &mut credentials.proxy),
        ("noProxy", &mut credentials.no_proxy),
        ("tlsClientCertData", &mut credentials.client_certificate),
        ("tlsClientCertKey", &mut credentials.client_key),
        ("sshPrivateKey", &mut credentials.ssh_key),
    ];
    for (name, target) in texts {
        let text = field(secret, name);
        if text.contains(char::is_control) && !text.contains("-----BEGIN") {
            return refuse(format!("{name} must be one line, or a key or certificate in PEM"));
        } else if !text.is_empty() {
            text.clone_into(target);
        }
    }
    let is_true = |name| ["true", "t", "1"].contains(&field(secret, name).to_lowercase().as_str());
    credentials.insecure |= is_true("insecure") || is_true("insecureIgnoreHostKey");
    credentials.force_basic_auth |= is_true("forceHttpBasicAuth");
    Ok(())
}

/// Trimmed, because `echo token | base64` adds a newline.
fn field<'s>(secret: &'s Secret, name: &str) -> &'s str {
    let bytes = secret.data.as_ref().and_then(|data| data.get(name));
    let text = bytes.and_then(|bytes| str::from_utf8(&bytes.0).ok()).unwrap_or_default();
    text.trim_start_matches('\u{feff}').trim()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn secret(name: &str, type_: &str, fields: &[(&str, &str)]) -> Arc<Secret> {
        let data = fields.iter().map(|&(key, value)| (key.into(), ByteString(value.into())));
        let mut secret = Secret { data: Some(data.collect()), ..Secret::default() };
        secret.metadata.name = Some(name.into());
        secret.metadata.labels = Some([(SECRET_TYPE.into(), type_.into())].into());
        Arc::new(secret)
    }

    #[test]
    fn the_most_specific_secret_wins() {
        let login = ("password", "x");
        let secrets = [
            secret("host", TEMPLATE, &[("url", "https://example.com"), login]),
            secret("team", TEMPLATE, &[("url", "https://example.com/team/"), login]),
            secret("no-url", TEMPLATE, &[login]),
            secret("a", REPOSITORY, &[("url", "https://example.com/a.git\n"), login]),
            secret(
                "a-red",
                REPOSITORY,
                &[("url", "https://example.com/a"), ("project", "red"), login],
            ),
            secret("b", REPOSITORY, &[("url", "https://example.com/b"), ("insecure", "true")]),
        ];
        let cases: [(_, _, &[&str]); 7] = [
            ("https://example.com/A", "blue", &["a"]),
            ("https://example.com/a", "red", &["a-red"]),
            ("https://example.com/b", "red", &["host", "b"]),
            ("https://example.com/team/c", "red", &["team"]),
            ("https://example.com/teammate", "red", &["host"]),
            ("https://example.com.test/a", "red", &[]),
            ("/srv/a", "red", &[]),
        ];
        for (url, project, expected) in cases {
            let found = matching(&secrets, Protocol::Git, &Remote::public(url).unwrap(), project);
            assert_eq!(found.into_iter().map(Meta::name).collect::<Vec<_>>(), expected, "{url}");
        }
    }

    #[test]
    fn a_field_that_cannot_be_honoured_is_named() {
        for (name, value) in [("enableLfs", "true"), ("password", "hunter2\nhost=other")] {
            let secret = secret("s", REPOSITORY, &[(name, value)]);
            let refusal = read_into(&secret, &mut Credentials::default()).unwrap_err().to_string();
            assert!(refusal.contains(name) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
