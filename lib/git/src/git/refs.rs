//! What a repository's branches and tags point at.

use std::{collections::BTreeMap, fmt, sync::Arc};

use crate::{Version, VersionRange};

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
pub fn is_hash(text: &str) -> bool {
    (7..=40).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether this names a ref that is no branch or tag, such as that of a pull request.
pub(crate) fn is_other_ref(revision: &str) -> bool {
    match revision.strip_prefix("refs/") {
        Some(name) => !name.starts_with("heads/") && !name.starts_with("tags/"),
        None => revision.starts_with("pull/") || revision.starts_with("merge-requests/"),
    }
}

/// What a revision names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resolution {
    /// The commit.
    pub commit: Commit,
    /// Whether a tag has won over a branch of the revision's name, which has another commit.
    pub hides_branch: bool,
}

impl From<Commit> for Resolution {
    fn from(commit: Commit) -> Self {
        Self { commit, hides_branch: false }
    }
}

/// A branch or tag that has been pushed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PushedRef(Refs);

impl PushedRef {
    /// `name` is whole, such as `refs/heads/main`. If the repository's default branch is not
    /// known, any branch may be it.
    pub fn new(name: &str, default_branch: Option<&str>) -> Self {
        let branch = name.strip_prefix("refs/heads/");
        let is_head = branch.is_some() && (default_branch.is_none() || default_branch == branch);
        let names = [name].into_iter().chain(is_head.then_some("HEAD"));
        Self(Refs(names.map(|name| (name.to_owned(), Commit("".into()))).collect()))
    }

    /// Whether a revision may name another commit now. A range does for any tag within it.
    pub fn moves(&self, revision: &str, tag_prefix: &str) -> bool {
        self.0.find(revision, tag_prefix).is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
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

    /// A version or a range of them is sought among the tags that start with `tag_prefix`.
    pub(crate) fn find(&self, revision: &str, tag_prefix: &str) -> Option<Resolution> {
        let tags = format!("refs/tags/{tag_prefix}");
        let in_range = VersionRange::of_revision(revision).and_then(|range| {
            range.highest(self.0.keys().filter_map(|name| name.strip_prefix(&tags)))
        });
        let name = match in_range {
            Some(version) => &format!("{tags}{version}"),
            None if Version::parse(revision).is_some() => &format!("{tag_prefix}{revision}"),
            None if revision.is_empty() => "HEAD",
            None => revision,
        };
        // This is the order in which Git itself reads a name.
        let prefixes = ["", "refs/", "refs/tags/", "refs/heads/"];
        let commit = prefixes.iter().find_map(|prefix| self.0.get(&format!("{prefix}{name}")))?;
        let branch =
            self.0.get(&format!("refs/heads/{revision}")).filter(|_| tag_prefix.is_empty());
        Some(Resolution {
            commit: commit.clone(),
            hides_branch: branch.is_some_and(|branch| branch != commit),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_is_read_as_git_and_argo_cd_read_it() {
        let names = [
            "HEAD",
            "refs/heads/v1",
            "refs/heads/2.x",
            "refs/pull/7/head",
            "refs/tags/v1",
            "refs/tags/v1.2.0",
            "refs/tags/v1.10.0",
            "refs/tags/v1.11.0-rc.1",
            "refs/tags/web/1.3.0",
        ];
        let refs = Refs((0..).zip(names).map(|(n, name)| (name.into(), hash(n))).collect());
        let cases = [
            ("", "", Some(("HEAD", false))),
            ("v1", "", Some(("refs/tags/v1", true))),
            ("refs/heads/v1", "", Some(("refs/heads/v1", false))),
            ("pull/7/head", "", Some(("refs/pull/7/head", false))),
            ("1.*", "", Some(("refs/tags/v1.10.0", false))),
            (">=1.0.0-0", "", Some(("refs/tags/v1.11.0-rc.1", false))),
            ("2.x", "", Some(("refs/heads/2.x", false))),
            ("1.*", "web/", Some(("refs/tags/web/1.3.0", false))),
            ("1.3.0", "web/", Some(("refs/tags/web/1.3.0", false))),
            ("v1.2.0", "web/", None),
            ("1.2", "", None),
        ];
        for (revision, prefix, expected) in cases {
            let expected = expected.map(|(name, hides_branch)| Resolution {
                commit: refs.0[name].clone(),
                hides_branch,
            });
            assert_eq!(refs.find(revision, prefix), expected, "{prefix} {revision}");
        }
    }

    #[test]
    fn a_push_moves_the_revisions_that_may_name_its_ref() {
        let revisions = ["", "HEAD", "main", "refs/heads/main", "next", "v1.2.0", "1.x", "abcdef0"];
        let cases: [(_, _, &[&str]); 5] = [
            ("refs/heads/main", Some("main"), &["", "HEAD", "main", "refs/heads/main"]),
            ("refs/heads/next", Some("main"), &["next"]),
            ("refs/heads/next", None, &["", "HEAD", "next"]),
            ("refs/tags/v1.2.0", None, &["v1.2.0", "1.x"]),
            ("refs/tags/v2.0.0", Some("main"), &[]),
        ];
        for (name, default_branch, expected) in cases {
            let pushed = PushedRef::new(name, default_branch);
            let moved: Vec<_> = revisions.into_iter().filter(|it| pushed.moves(it, "")).collect();
            assert_eq!(moved, expected, "{name}");
        }
    }

    fn hash(number: u8) -> Commit {
        Commit::parse(&format!("{number:040}")).unwrap()
    }
}
