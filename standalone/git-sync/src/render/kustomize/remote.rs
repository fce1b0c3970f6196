//! The addresses of remote bases, as Kustomize's `NewRepoSpecFromURL` reads them.

use towline_git::Remote;
use url::form_urlencoded;

/// A repository at some revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pinned {
    pub(super) url: String,
    pub(super) revision: String,
}

impl Pinned {
    /// The address as it is written may start with a token.
    pub(super) fn shown(&self) -> String {
        Remote::public(&self.url).map_or_else(|_| "a remote base".into(), |at| at.url().into())
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct RemoteBase {
    pub(super) repository: Pinned,
    pub(super) dir: String,
    /// Nothing in the address tells a repository from a file on a web server.
    pub(super) may_be_a_file: bool,
}

/// Whether Kustomize would download this in place of reading a file.
pub(super) fn is_web_address(entry: &str) -> bool {
    ["https:", "http:"].iter().any(|scheme| without_prefix(entry, scheme).is_some())
}

impl RemoteBase {
    pub(super) fn parse(entry: &str) -> Option<Self> {
        let (address, query) = entry.split_once('?').unwrap_or((entry, ""));
        let is_a_file = [".yaml", ".yml", ".json"].iter().any(|end| address.ends_with(end));
        if is_a_file || entry.contains(['\n', '{']) {
            return None;
        }
        let (host, path) = split_host(without_prefix(address, "git::").unwrap_or(address))?;
        let marked = end_of_repository(path);
        let unmarked = match path.match_indices('/').nth(1) {
            Some((at, _)) if host != "file://" => at,
            _ => path.len(),
        };
        let (repository, dir) = path.split_at(marked.unwrap_or(unmarked));
        let parameter = |name| {
            let mut pairs = form_urlencoded::parse(query.as_bytes());
            pairs.find(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value)
        };
        let revision = parameter("ref").or_else(|| parameter("version")).unwrap_or_default();
        Some(Self {
            repository: Pinned { url: host + repository, revision: revision.into() },
            dir: dir.trim_start_matches('/').into(),
            may_be_a_file: is_web_address(entry) && marked.is_none(),
        })
    }
}

/// What comes before the repository's path, as Git is given it, and the rest.
fn split_host(address: &str) -> Option<(String, &str)> {
    let mut schemes = ["https://", "http://", "ssh://", "file://"].into_iter();
    let with_scheme = schemes.find_map(|scheme| Some((scheme, without_prefix(address, scheme)?)));
    let (scheme, rest) = with_scheme.unwrap_or(("", address));
    if scheme == "file://" {
        return Some((scheme.into(), rest));
    }
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let user = rest.find('@').filter(|&at| at > 0 && is_name(&rest[..at]));
    let (user, rest) = rest.split_at(user.map_or(0, |at| at + 1));
    let ends: &[char] = if scheme.is_empty() { &['/', ':'] } else { &['/'] };
    let on_github = ["github.com/", "github.com:"].iter().find_map(|to| without_prefix(rest, to));
    match (on_github, scheme, user) {
        (Some(path), "" | "http://" | "https://", "") => Some(("https://github.com/".into(), path)),
        (Some(path), "" | "ssh://", _) => Some((format!("{user}github.com:"), path)),
        (None, "", "") => None,
        _ => {
            let (host, path) = rest.split_at(rest.find(ends)? + 1);
            Some((format!("{scheme}{user}{host}"), path))
        }
    }
}

/// Where the path says that the repository's own part of it ends.
fn end_of_repository(path: &str) -> Option<usize> {
    // Azure DevOps has the repository's name after this.
    if let Some((_, rest)) = path.split_once("_git/") {
        return Some(path.len() - rest.len() + rest.find('/').unwrap_or(rest.len()));
    }
    path.find("//").or_else(|| Some(path.find(".git")? + ".git".len()))
}

fn without_prefix<'t>(text: &'t str, prefix: &str) -> Option<&'t str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn an_address_is_split_as_kustomize_splits_it() {
        let cases = [
            ("https://a.test/o/r//d/e?ref=v1&timeout=9", "https://a.test/o/r v1 d/e"),
            ("https://a.test/g/o/r.git/d?version=a%2Fb", "https://a.test/g/o/r.git a/b d"),
            ("https://a.test/o/r/d/e", "https://a.test/o/r  d/e or a file"),
            ("git::HTTPS://a.test/o/p/_git/r/d", "https://a.test/o/p/_git/r  d"),
            ("github.com/o/r/d?ref=main", "https://github.com/o/r main d"),
            ("ssh://git@github.com/o/r", "git@github.com:o/r  "),
            ("git@a.test:o/r.git//d", "git@a.test:o/r.git  d"),
            ("ssh://git@a.test:22/o/r/d", "ssh://git@a.test:22/o/r  d"),
            ("file:///srv/o/r//d", "file:///srv/o/r  d"),
        ];
        for (entry, expected) in cases {
            let RemoteBase { repository: Pinned { url, revision }, dir, may_be_a_file } =
                RemoteBase::parse(entry).unwrap();
            let doubt = if may_be_a_file { " or a file" } else { "" };
            assert_eq!(format!("{url} {revision} {dir}{doubt}"), expected);
        }
        for entry in ["../base", "a.test/o/r", "https://a.test/o/r/a.yaml?ref=v1", "a@b", "/a"] {
            assert_eq!(RemoteBase::parse(entry), None, "{entry}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_repository_is_the_start_of_its_address(entry in "(https://|git@|file://)(/|:|@|é|a|_git/|\\.git){0,8}") {
            let base = RemoteBase::parse(&entry);
            prop_assert!(base.is_none_or(|base| entry.starts_with(&base.repository.url) && entry.ends_with(&base.dir)));
        }
    }
}
