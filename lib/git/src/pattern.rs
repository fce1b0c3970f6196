//! The patterns by which AppProjects name things, and their rules for destinations.

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{Error, Glob};

/// A glob, which denies if it starts with `!`. An absent one matches the empty text.
#[derive(Clone, Default)]
pub struct Pattern {
    glob: Option<Glob>,
    denies: bool,
}

impl Pattern {
    /// `compile` gets the text without its `!`.
    pub fn new(text: &str, compile: impl Fn(&str) -> Result<Glob, Error>) -> Result<Self, Error> {
        let denied = text.strip_prefix('!');
        let text = denied.unwrap_or(text);
        let glob = (!text.is_empty()).then(|| compile(text)).transpose()?;
        Ok(Self { glob, denies: denied.is_some() })
    }

    /// Whether it starts with `!`.
    pub fn denies(&self) -> bool {
        self.denies
    }

    /// One that denies matches whatever it does not deny.
    pub fn matches(&self, text: &str) -> bool {
        self.glob.as_ref().map_or(text.is_empty(), |glob| glob.matches(text)) != self.denies
    }

    /// For a field whose absence stands for anything.
    pub fn is_absent_or_matches(&self, text: &str) -> bool {
        self.glob.is_none() || self.matches(text)
    }

    /// Whether it denies this text.
    pub fn rejects(&self, text: &str) -> bool {
        self.denies && !self.matches(text)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?, Glob::new).map_err(D::Error::custom)
    }
}

/// All that one cluster is called.
pub struct ClusterNames<'a> {
    /// Its names.
    pub names: Vec<&'a str>,
    /// Its addresses.
    pub servers: Vec<&'a str>,
}

/// An entry of a project's `destinations`. One entry must allow a destination, and none deny it.
///
/// A namespace of `None` is for an Application that names none, whose objects may be in any.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DestinationRule {
    server: Pattern,
    name: Pattern,
    namespace: Pattern,
}

impl DestinationRule {
    /// Whether it allows a namespace of a cluster.
    pub fn allows(&self, cluster: &ClusterNames<'_>, namespace: Option<&str>) -> bool {
        let is_about_it = cluster.servers.iter().any(|server| self.server.matches(server))
            || cluster.names.iter().any(|name| self.name.matches(name));
        is_about_it && namespace.is_none_or(|namespace| self.namespace.matches(namespace))
    }

    /// Whether it denies a namespace of a cluster.
    pub fn denies(&self, cluster: &ClusterNames<'_>, namespace: Option<&str>) -> bool {
        let denies_server = cluster.servers.iter().any(|server| self.server.rejects(server));
        self.denies_name(cluster)
            || (denies_server && namespace.is_none_or(|it| self.namespace.matches(it)))
            || (self.allows(cluster, None)
                && namespace.is_some_and(|it| self.namespace.rejects(it)))
    }

    /// Whether it denies a cluster by name, which Argo CD takes to mean all of its namespaces.
    pub fn denies_name(&self, cluster: &ClusterNames<'_>) -> bool {
        cluster.names.iter().any(|name| self.name.rejects(name))
    }

    /// Whether it could deny anything.
    pub fn has_denial(&self) -> bool {
        self.server.denies || self.name.denies || self.namespace.denies
    }
}
