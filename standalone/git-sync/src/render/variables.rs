//! Argo CD's build environment, which some options may refer to as `$NAME` or `${NAME}`.

use towline_git::Program;

use crate::spec::{ResolvedSpec, Source};

#[derive(Clone, Default)]
pub(super) struct Variables(Vec<(String, String)>);

impl Variables {
    pub(super) fn new(resolved: &ResolvedSpec, source: &Source, revision: &str) -> Self {
        let short = |length| revision.get(..length).unwrap_or(revision);
        let all = [
            ("ARGOCD_APP_NAME", resolved.rendered_as.instance.as_str()),
            ("ARGOCD_APP_NAMESPACE", &resolved.spec.destination.namespace),
            ("ARGOCD_APP_PROJECT_NAME", &resolved.project.key.name),
            ("ARGOCD_APP_REVISION", revision),
            ("ARGOCD_APP_REVISION_SHORT", short(7)),
            ("ARGOCD_APP_REVISION_SHORT_8", short(8)),
            ("ARGOCD_APP_SOURCE_PATH", &source.path),
            ("ARGOCD_APP_SOURCE_REPO_URL", &source.repo_url),
            ("ARGOCD_APP_SOURCE_TARGET_REVISION", &source.target_revision),
        ];
        Self(all.map(|(name, value)| (name.to_owned(), value.to_owned())).into())
    }

    pub(super) fn extend(&mut self, more: impl IntoIterator<Item = (String, String)>) {
        self.0.extend(more);
    }

    /// Puts them into a program's environment.
    pub(super) fn export(&self, program: Program) -> Program {
        self.0.iter().fold(program, |program, (name, value)| program.env(name, value))
    }

    /// As in Argo CD's `Env.Envsubst`, `$$` is a dollar sign and an unknown name is empty.
    pub(super) fn expand(&self, mut text: &str) -> String {
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            let (name, rest) = split_name(after);
            let value = match name {
                None | Some("$") => "$",
                Some(name) => {
                    let known = self.0.iter().rfind(|(known, _)| known == name);
                    known.map_or("", |(_, value)| value)
                }
            };
            expanded.extend([before, value]);
            text = rest;
        }
        expanded + text
    }
}

/// The name after a dollar sign, if there is one, and the rest. As in Go's `os.Expand`, a digit or
/// one of a shell's special characters is a whole name, and a brace that is not closed is dropped.
fn split_name(text: &str) -> (Option<&str>, &str) {
    if let Some(braced) = text.strip_prefix('{') {
        let (name, rest) = braced.split_once('}').unwrap_or(("", braced));
        return (Some(name), rest);
    }
    let length = if text.starts_with(|c: char| c.is_ascii_digit() || "*#$@!?-".contains(c)) {
        1
    } else {
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
    };
    let (name, rest) = text.split_at(length);
    (Some(name).filter(|name| !name.is_empty()), rest)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn names_are_replaced_once() {
        let variables = Variables(vec![("A".into(), "$B".into()), ("B".into(), "b".into())]);
        let cases = [
            ("$A-${B}c", "$B-bc"),
            ("$$B", "$B"),
            ("$HOME/x", "/x"),
            ("5$ $/ $", "5$ $/ $"),
            ("a${B b", "aB b"),
            ("a${}b${$}", "ab$"),
            ("$2y$10$B", "y0b"),
            ("a$-b$@c", "abc"),
        ];
        for (text, expected) in cases {
            assert_eq!(variables.expand(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn doubling_its_dollar_signs_protects_any_text(text in "[$A{}é ]{0,12}") {
            prop_assert_eq!(Variables::default().expand(&text.replace('$', "$$")), text);
        }
    }
}
