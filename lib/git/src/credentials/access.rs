//! Argo CD's repository Secrets, and its ConfigMaps of hosts to trust.

use std::sync::Arc;

use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use towline_runtime::{Api, Cache, Client, Index, Scope};
use towline_schema::{
    gitops::label::SECRET_TYPE,
    meta::{Meta, ObjectKey},
};

use super::{
    address::Transport,
    secret::{field, has_login, read_into},
};
use crate::{Error, Remote, normalise};

const REPOSITORY: &str = "repository";
/// A template, for every repository whose address starts with its own.
const TEMPLATE: &str = "repo-creds";
const KNOWN_HOSTS: &str = "argocd-ssh-known-hosts-cm";
const AUTHORITIES: &str = "argocd-tls-certs-cm";

/// What kind of repository an address names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// A Git repository.
    Git,
    /// A Helm repository, or an OCI registry if the address has no scheme or has `oci://`.
    Helm,
}

/// The credentials on one cluster.
pub struct Access(Objects);

enum Objects {
    Watched {
        secrets: Cache<Secret>,
        by_namespace: Index<String, Secret>,
        configs: Box<[Cache<ConfigMap>; 2]>,
    },
    Fixed {
        secrets: Vec<Arc<Secret>>,
        configs: Vec<Arc<ConfigMap>>,
    },
}

impl Access {
    /// Starts to follow the Secrets and ConfigMaps in `scope`.
    pub fn start(client: &Client, scope: &Scope) -> Self {
        let secrets = Cache::start(Api::<Secret>::new(client), repository_secrets(scope.clone()));
        let by_namespace = secrets.index(|secret| secret.metadata.namespace.clone());
        let configs = Box::new([KNOWN_HOSTS, AUTHORITIES].map(|name| {
            Cache::start(Api::new(client), scope.clone().fields(format!("metadata.name={name}")))
        }));
        Self(Objects::Watched { secrets, by_namespace, configs })
    }

    /// Reads the objects in a namespace once, for a command. It goes without any that it cannot read.
    pub async fn read(client: &Client, namespace: &str) -> Self {
        let scope = repository_secrets(Scope::namespace(namespace));
        let secrets = Api::<Secret>::new(client).list(&scope).await.unwrap_or_default();
        let mut configs = Vec::new();
        for name in [KNOWN_HOSTS, AUTHORITIES] {
            let config = Api::<ConfigMap>::new(client).get(&ObjectKey::new(namespace, name)).await;
            configs.extend(config.unwrap_or_default());
        }
        Self::fixed(secrets, configs)
    }

    /// Goes by these objects alone, with no cluster. They may be as a file has them: with
    /// `stringData`, or with no namespace, which makes them count in every one.
    pub fn fixed(secrets: Vec<Secret>, configs: Vec<ConfigMap>) -> Self {
        let stored = |mut secret: Secret| {
            let texts = secret.string_data.take().into_iter().flatten();
            let bytes = texts.map(|(name, text)| (name, ByteString(text.into())));
            secret.data.get_or_insert_default().extend(bytes);
            Arc::new(secret)
        };
        Self(Objects::Fixed {
            secrets: secrets.into_iter().map(stored).collect(),
            configs: configs.into_iter().map(Arc::new).collect(),
        })
    }

    /// Waits until they have all been listed.
    pub async fn synced(&self) {
        if let Objects::Watched { secrets, configs, .. } = &self.0 {
            tokio::join!(secrets.synced(), configs[0].synced(), configs[1].synced());
        }
    }

    /// Calls `handler` with a namespace whenever its credentials may have changed.
    pub fn subscribe(&self, handler: impl Fn(&str) + Clone + Send + 'static) {
        fn relay<T: Meta>(old: Option<&T>, new: Option<&T>, handler: &impl Fn(&str)) {
            new.or(old).inspect(|object| handler(&object.key().namespace));
        }
        let Objects::Watched { secrets, configs, .. } = &self.0 else { return };
        for configs in configs.iter() {
            let handler = handler.clone();
            configs.subscribe(move |old, new| relay(old, new, &handler));
        }
        secrets.subscribe(move |old, new| relay(old, new, &handler));
    }

    /// The repository at `url`, with the credentials in `namespace` that `project` may use.
    pub fn remote(
        &self,
        protocol: Protocol,
        url: &str,
        namespace: &str,
        project: &str,
    ) -> Result<Remote, Error> {
        let mut remote = public(protocol, url)?;
        for secret in matching(&self.secrets(namespace), protocol, &remote, project) {
            read_into(secret, &mut remote.credentials)?;
        }
        let Remote { address, credentials } = &mut remote;
        if address.transport == Transport::Ssh {
            credentials.known_hosts = self.entry(namespace, KNOWN_HOSTS, "ssh_known_hosts");
        } else {
            credentials.authorities = self.authorities(namespace, address.host_name());
        }
        if let Some(app) = &mut credentials.github_app {
            app.authorities = self.authorities(namespace, &app.host_name());
        }
        Ok(remote)
    }

    /// The certificates that `namespace` says to trust for a host without its port, in PEM.
    pub fn authorities(&self, namespace: &str, host_name: &str) -> String {
        self.entry(namespace, AUTHORITIES, host_name)
    }

    /// The addresses of the repository Secrets that name `project`, as they are written. Argo CD
    /// adds these to the project's `sourceRepos`.
    pub fn project_repositories(&self, namespace: &str, project: &str) -> Vec<String> {
        scoped_repositories(&self.secrets(namespace), project)
    }

    /// The address of the repository whose Secret has this `name`, by which a chart may refer to it.
    pub fn address_of(&self, name: &str, namespace: &str, project: &str) -> Option<String> {
        let secrets = self.secrets(namespace);
        let named = usable(&secrets, REPOSITORY, project)
            .filter(|secret| !name.is_empty() && field(secret, "name") == name);
        let own = named.min_by_key(|secret| field(secret, "project").is_empty())?;
        Some(field(own, "url").to_owned())
    }

    fn secrets(&self, namespace: &str) -> Vec<Arc<Secret>> {
        match &self.0 {
            Objects::Watched { by_namespace, .. } => by_namespace.get(namespace),
            Objects::Fixed { secrets, .. } => within(secrets, namespace).collect(),
        }
    }

    fn entry(&self, namespace: &str, name: &str, key: &str) -> String {
        let config = match &self.0 {
            Objects::Watched { configs, .. } => {
                configs.iter().find_map(|configs| configs.get(&ObjectKey::new(namespace, name)))
            }
            Objects::Fixed { configs, .. } => {
                within(configs, namespace).find(|config| config.name() == name)
            }
        };
        config.and_then(|config| config.data.as_ref()?.get(key).cloned()).unwrap_or_default()
    }
}

pub(super) fn scoped_repositories(secrets: &[Arc<Secret>], project: &str) -> Vec<String> {
    let scoped =
        usable(secrets, REPOSITORY, project).filter(|secret| !field(secret, "project").is_empty());
    scoped.map(|secret| field(secret, "url").to_owned()).collect()
}

pub(super) fn repository_secrets(scope: Scope) -> Scope {
    scope.labels(format!("{SECRET_TYPE} in ({REPOSITORY},{TEMPLATE})"))
}

fn within<T: Meta>(objects: &[Arc<T>], namespace: &str) -> impl Iterator<Item = Arc<T>> {
    let is_there = move |object: &&Arc<T>| ["", namespace].contains(&&*object.key().namespace);
    objects.iter().filter(is_there).cloned()
}

/// Argo CD writes the address of a registry of charts without a scheme.
pub(super) fn public(protocol: Protocol, url: &str) -> Result<Remote, Error> {
    if protocol == Protocol::Helm && !url.contains("://") {
        return Remote::public(&format!("oci://{}", url.trim()));
    }
    Remote::public(url)
}

fn usable<'s>(
    secrets: &'s [Arc<Secret>],
    type_: &str,
    project: &str,
) -> impl Iterator<Item = &'s Secret> {
    secrets.iter().map(Arc::as_ref).filter(move |secret| {
        secret.label(SECRET_TYPE) == Some(type_)
            && ["", project].contains(&field(secret, "project"))
    })
}

/// The repository's own Secret and, unless that has a login, the longest template before it.
pub(super) fn matching<'s>(
    secrets: &'s [Arc<Secret>],
    protocol: Protocol,
    remote: &Remote,
    project: &str,
) -> Vec<&'s Secret> {
    let url = normalise(remote.url());
    let url_of = |secret: &Secret| {
        let written = field(secret, "url");
        normalise(public(protocol, written).as_ref().map_or(written, Remote::url))
    };
    let of_type = |type_| {
        usable(secrets, type_, project)
            .filter(|secret| protocol == Protocol::Helm || field(secret, "type") != "helm")
    };
    // A prefix ends at a slash, or `example.com`'s password would go to `example.com.test`.
    let covers = |secret: &&Secret| {
        let rest = url.strip_prefix(&url_of(secret)).filter(|_| !url_of(secret).is_empty());
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    // Each chart in a registry is a repository of its own, below the one that the Secret names.
    let own = of_type(REPOSITORY)
        .filter(|secret| url_of(secret) == url || (remote.is_oci() && covers(secret)))
        .max_by_key(|secret| (url_of(secret).len(), !field(secret, "project").is_empty()));
    let template = of_type(TEMPLATE).filter(covers).max_by_key(|secret| url_of(secret).len());
    template.filter(|_| !own.is_some_and(has_login)).into_iter().chain(own).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Credentials;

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
    fn a_registry_is_the_same_with_and_without_its_scheme() {
        let login = ("password", "x");
        let secrets = [
            secret("host", TEMPLATE, &[("url", "oci://example.com"), login]),
            secret("charts", REPOSITORY, &[("url", "example.com/charts"), ("type", "helm"), login]),
            secret("web", REPOSITORY, &[("url", "https://example.com/web"), login]),
        ];
        let cases: [(_, &[&str]); 5] = [
            ("example.com/charts", &["charts"]),
            ("oci://example.com/charts/web", &["charts"]),
            ("example.com/web", &["host"]),
            ("example.com:5000/charts", &[]),
            ("https://example.com/charts", &[]),
        ];
        for (url, expected) in cases {
            let remote = public(Protocol::Helm, url).unwrap();
            let found = matching(&secrets, Protocol::Helm, &remote, "red");
            assert_eq!(found.into_iter().map(Meta::name).collect::<Vec<_>>(), expected, "{url}");
        }
    }

    #[test]
    fn fixed_secrets_are_read_as_files_have_them() {
        let url = "https://example.com/a";
        let fields = [("url", url), ("name", "a"), ("project", "red"), ("password", "x")];
        let mut written = Arc::unwrap_or_clone(secret("a", REPOSITORY, &[]));
        written.string_data = Some(fields.map(|(key, value)| (key.into(), value.into())).into());
        let access = Access::fixed(vec![written], Vec::new());
        let seen_by = |project| {
            let remote = access.remote(Protocol::Git, url, "argocd", project).unwrap();
            let scoped = access.project_repositories("argocd", project);
            (remote.credentials.password, scoped, access.address_of("a", "argocd", project))
        };
        assert_eq!(seen_by("red"), ("x".into(), vec![url.into()], Some(url.into())));
        assert_eq!(seen_by("blue"), (String::new(), Vec::new(), None));
    }

    #[test]
    fn a_field_that_cannot_be_honoured_is_named() {
        for (name, value) in
            [("useAzureWorkloadIdentity", "true"), ("password", "hunter2\nhost=other")]
        {
            let secret = secret("s", REPOSITORY, &[(name, value)]);
            let refusal = read_into(&secret, &mut Credentials::default()).unwrap_err().to_string();
            assert!(refusal.contains(name) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
