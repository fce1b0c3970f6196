//! The patterns by which projects and `argocd-cm` name things.

use regex::{Regex, RegexBuilder};
use towline_git::Glob;
pub(super) use towline_git::Pattern;

use crate::{fault::Fault, resource::ResourceId};

const MAX_REGEX_LENGTH: usize = 1024;
const MAX_COMPILED_REGEX: usize = 1 << 20;

/// The kinds that a pair of globs names.
#[derive(Clone)]
pub(crate) struct KindPattern {
    group: Glob,
    kind: Glob,
}

impl KindPattern {
    pub(super) fn new(group: &str, kind: &str) -> Result<Self, Fault> {
        Ok(Self { group: Glob::new(group)?, kind: Glob::new(kind)? })
    }

    pub(super) fn matches(&self, id: &ResourceId) -> bool {
        self.group.matches(&id.group) && self.kind.matches(&id.kind)
    }
}

/// Names the namespaces of Applications: a glob, or a regular expression between slashes.
#[derive(Clone)]
pub(crate) enum NamespacePattern {
    Glob(Glob),
    Containing(Regex),
    NotContaining(Regex),
}

impl NamespacePattern {
    pub(crate) fn new(text: &str) -> Result<Self, Fault> {
        let Some(expression) = between(text, "/", "/") else {
            return Ok(Self::Glob(Glob::new(text)?));
        };
        // Argo CD's engine can look ahead, and its manual gives this one use of that.
        let unwanted = between(expression, "^((?!", ").)*$");
        let mut builder = RegexBuilder::new(unwanted.unwrap_or(expression));
        let regex = (text.len() <= MAX_REGEX_LENGTH)
            .then(|| builder.size_limit(MAX_COMPILED_REGEX).build().ok())
            .flatten()
            .ok_or_else(|| {
                Fault::Invalid(format!(
                    "the regular expression {text} is malformed, too large, or looks ahead or \
                     back; write it in RE2's syntax, or as /^((?!WORD).)*$/"
                ))
            })?;
        Ok(if unwanted.is_some() { Self::NotContaining(regex) } else { Self::Containing(regex) })
    }

    pub(crate) fn matches(&self, namespace: &str) -> bool {
        match self {
            Self::Glob(glob) => glob.matches(namespace),
            Self::Containing(regex) => regex.is_match(namespace),
            Self::NotContaining(regex) => !regex.is_match(namespace),
        }
    }
}

fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    text.strip_prefix(start)?.strip_suffix(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_is_named_by_a_glob_or_a_regular_expression() {
        let cases = [
            ("team-*", Some(true)),
            ("!other", Some(false)),
            ("/", Some(false)),
            ("/am-/", Some(true)),
            (r"/^team-\d+$/", Some(false)),
            ("/^((?!kube|team).)*$/", Some(false)),
            ("/^((?!not-allowed).)*$/", Some(true)),
            ("/(?<!x)team/", None),
            ("/(a{1000}){1000}/", None),
        ];
        for (text, expected) in cases {
            let matches = NamespacePattern::new(text).map(|pattern| pattern.matches("team-a"));
            assert_eq!(matches.ok(), expected, "{text}");
        }
    }
}
