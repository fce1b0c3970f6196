//! What the admin decides about generating.

use towline_runtime::Scope;

use crate::TokenHost;

/// How sets are generated.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How repositories are kept.
    pub repositories: towline_git::Options,
    /// What kind of cluster the sets are on.
    pub site: Site,
    /// The namespaces whose sets are generated; all of them if there are none.
    pub namespaces: Vec<String>,
    /// The only servers that generators may send a token to.
    pub token_hosts: Vec<TokenHost>,
}

/// What kind of cluster a set is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Site {
    /// Its Applications are delivered to other clusters, and their deletions pass the brake.
    #[default]
    Hub,
    /// Its Applications are synced where they are. The `clusters` generator knows `in-cluster`,
    /// and the set itself holds a prune of many Applications.
    Spoke,
}

impl Options {
    /// What to watch for the sets and Applications of [`Self::namespaces`]. It may hold others.
    pub fn scope(&self) -> Scope {
        if let [only] = &self.namespaces[..] { Scope::namespace(only) } else { Scope::all() }
    }

    /// Whether the sets in a namespace are generated.
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|name| name == namespace)
    }
}

/// The options for every namespace of a hub.
impl From<towline_git::Options> for Options {
    fn from(repositories: towline_git::Options) -> Self {
        Self { repositories, site: Site::Hub, namespaces: Vec::new(), token_hosts: Vec::new() }
    }
}
