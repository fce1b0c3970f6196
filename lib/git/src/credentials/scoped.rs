//! The repository Secrets that name one project.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use towline_runtime::Scope;

use super::{
    access::{matching, public, repository_secrets, scoped_repositories},
    secret::field,
};
use crate::Protocol;

/// The Secrets beside a project that are kept to it.
pub struct ProjectSecrets {
    project: String,
    secrets: Vec<Arc<Secret>>,
}

impl ProjectSecrets {
    /// Selects the repository Secrets of every namespace.
    pub fn scope() -> Scope {
        repository_secrets(Scope::all())
    }

    /// The project that a Secret names, if any.
    pub fn project_of(secret: &Secret) -> Option<&str> {
        Some(field(secret, "project")).filter(|project| !project.is_empty())
    }

    /// Keeps those of `secrets` that name `project`.
    pub fn new(project: &str, mut secrets: Vec<Arc<Secret>>) -> Self {
        secrets.retain(|secret| Self::project_of(secret) == Some(project));
        Self { project: project.into(), secrets }
    }

    /// Those with which [`Access::remote`](crate::Access::remote) would sign in at `url`.
    pub fn serving(&self, protocol: Protocol, url: &str) -> Vec<&Secret> {
        let used = |remote| matching(&self.secrets, protocol, &remote, &self.project);
        public(protocol, url).map(used).unwrap_or_default()
    }

    /// The addresses that Argo CD adds to the project's `sourceRepos` for them.
    pub fn repositories(&self) -> Vec<String> {
        scoped_repositories(&self.secrets, &self.project)
    }
}
