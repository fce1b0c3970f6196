//! Which repositories a project wants signed commits from. towline cannot check a signature.

use serde::Deserialize;
use serde_json::Value;

use crate::spec::pattern::Pattern;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SourceIntegrity {
    git: Option<Git>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Git {
    policies: Vec<Policy>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Policy {
    repos: Vec<Repo>,
    gpg: Option<Gpg>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Repo {
    url: Pattern,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpg {
    mode: String,
    #[serde(rename = "keys")]
    _keys: Value,
}

impl SourceIntegrity {
    /// Whether commits from `url` must be signed. Without policies, the older `signatureKeys` say.
    pub(super) fn covers(&self, url: &str) -> Option<bool> {
        let applies = |policy: &Policy| {
            let patterns = || policy.repos.iter().map(|repo| &repo.url);
            patterns().any(|pattern| !pattern.denies() && pattern.matches(url))
                && !patterns().any(|pattern| pattern.rejects(url))
                && policy.gpg.as_ref().is_some_and(|gpg| gpg.mode != "none")
        };
        Some(self.git.as_ref()?.policies.iter().any(applies))
    }
}
