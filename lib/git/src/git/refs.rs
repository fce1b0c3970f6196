//! What a repository's branches and tags point at.

use std::{collections::BTreeMap, fmt, sync::Arc};

/// The full hash of a commit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Commit(Arc<str>);

impl Commit {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        (text.len() == 40 && is_hash(text)).then(|| Self(text.to_lowercase().into()))
    }

    /// The hash, in lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether this may be a hash, or the start of one.
pub(crate) fn is_hash(text: &str) -> bool {
    (7..=40).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Refs(BTreeMap<String, Commit>);

impl Refs {
    /// Reads the output of `git ls-remote`.
    pub(crate) fn parse(listing: &str) -> Self {
        let entry = |line: &str| {
            let (hash, name) = line.split_once('\t')?;
            // An annotated tag's commit follows the tag itself, and replaces it.
            Some((name.trim_end_matches("^{}").to_owned(), Commit::parse(hash)?))
        };
        Self(listing.lines().filter_map(entry).collect())
    }

    pub(crate) fn find(&self, revision: &str) -> Option<&Commit> {
        let revision = if revision.is_empty() { "HEAD" } else { revision };
        let prefixes = ["", "refs/heads/", "refs/tags/"];
        prefixes.iter().find_map(|prefix| self.0.get(&format!("{prefix}{revision}")))
    }
}
