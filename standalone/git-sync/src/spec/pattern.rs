//! The patterns by which projects and `argocd-cm` name things.

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, de::Error as _};
use towline_git::Glob;

use crate::{fault::Fault, resource::ResourceId};

const MAX_REGEX_LENGTH: usize = 1024;
const MAX_COMPILED_REGEX: usize = 1 << 20;

/// A glob, which denies if it starts with `!`. An absent one matches the empty text.
#[derive(Clone, Default)]
pub(crate) struct Pattern {
    glob: Option<Glob>,
    pub(super) denies: bool,
}

impl Pattern {
    pub(super) fn new(
        text: &str,
        compile: impl Fn(&str) -> Result<Glob, towline_git::Error>,
    ) -> Result<Self, towline_git::Error> {
        let denied = text.strip_prefix('!');
        let text = denied.unwrap_or(text);
        let glob = (!text.is_empty()).then(|| compile(text)).transpose()?;
        Ok(Self { glob, denies: denied.is_some() })
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        self.glob.as_ref().map_or(text.is_empty(), |glob| glob.matches(text)) != self.denies
    }

    /// For a field whose absence stands for anything.
    pub(super) fn is_absent_or_matches(&self, text: &str) -> bool {
        self.glob.is_none() || self.matches(text)
    }

    pub(super) fn rejects(&self, text: &str) -> bool {
        self.denies && !self.matches(text)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?, Glob::new).map_err(D::Error::custom)
    }
}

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
