//! Which Applications, holds and sets a query asks for.

use axum::http::StatusCode;

use super::request::{Query, Refusal};
use crate::{HeldDeletion, Standing, Verdict};

/// The parameters that follow the reader from page to page.
pub(super) const SCOPE: [&str; 2] = ["namespace", "q"];
/// The parameters that narrow the list of Applications further.
pub(super) const FILTERS: [&str; 3] = ["set", "cluster", "state"];
/// Stands for "no set" in a query. No set can have this name.
pub(super) const NO_SET: &str = "-";

/// The words in the search box. Each must be found.
pub(super) struct Search(Vec<String>);

impl Search {
    pub(super) fn of(query: &Query) -> Self {
        Self(query.get("q").unwrap_or_default().split_whitespace().map(str::to_lowercase).collect())
    }

    pub(super) fn finds_standing(&self, it: &Standing) -> bool {
        let (set, revision) = (it.set.as_deref(), it.revision.as_deref());
        self.finds(&it.namespace, &[Some(&it.name), set, Some(&it.cluster)], revision)
    }

    pub(super) fn finds_hold(&self, it: &HeldDeletion) -> bool {
        self.finds(&it.namespace, &[Some(&it.name), it.set.as_deref(), Some(&it.cluster)], None)
    }

    pub(super) fn finds_set(&self, namespace: &str, name: &str) -> bool {
        self.finds(namespace, &[Some(name)], None)
    }

    /// A word is part of a name, `NAMESPACE/NAME` as tables print it, or the start of a revision.
    fn finds(&self, namespace: &str, names: &[Option<&str>], revision: Option<&str>) -> bool {
        /// Fewer letters would begin some hash by chance.
        const SHORT_HASH: usize = 7;
        let names = names.iter().flatten();
        self.0.iter().all(|word| {
            if let Some((before, after)) = word.split_once('/') {
                return (before.is_empty() || before == namespace)
                    && names.clone().any(|name| name.starts_with(after));
            }
            let mut revisions = revision.unwrap_or_default().split(',');
            word == namespace
                || names.clone().any(|name| name.contains(word))
                || (word.len() >= SHORT_HASH && revisions.any(|it| it.starts_with(word)))
        })
    }
}

/// A value of the parameter `state`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Is(Verdict),
    NotReady,
    Frozen,
    Mirror,
}

impl State {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Is(verdict) => verdict.as_str(),
            Self::NotReady => "NotReady",
            Self::Frozen => "Frozen",
            Self::Mirror => "Mirror",
        }
    }

    pub(super) fn holds_for(self, standing: &Standing) -> bool {
        match self {
            Self::Is(verdict) => standing.verdict() == verdict,
            Self::NotReady => standing.verdict() != Verdict::Ready,
            Self::Frozen => standing.frozen,
            Self::Mirror => standing.mirror_of.is_some(),
        }
    }

    fn parse(text: &str) -> Result<Self, Refusal> {
        let all = Verdict::ALL.iter().copied().map(Self::Is).chain([
            Self::NotReady,
            Self::Frozen,
            Self::Mirror,
        ]);
        all.clone().find(|state| state.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let names = all.map(Self::as_str).collect::<Vec<_>>().join(", ");
            Refusal::new(StatusCode::BAD_REQUEST, format!("`state` must be one of {names}."))
        })
    }
}

/// The values of [`FILTERS`].
pub(super) struct Filter<'a> {
    set: Option<&'a str>,
    cluster: Option<&'a str>,
    state: Option<State>,
}

impl<'a> Filter<'a> {
    pub(super) fn of(query: &'a Query) -> Result<Self, Refusal> {
        let [set, cluster, state] = FILTERS.map(|name| query.get(name));
        Ok(Self { set, cluster, state: state.map(State::parse).transpose()? })
    }

    pub(super) fn admits(&self, standing: &Standing) -> bool {
        self.set.is_none_or(|set| set == standing.set.as_deref().unwrap_or(NO_SET))
            && self.cluster.is_none_or(|cluster| cluster == standing.cluster)
            && self.state.is_none_or(|state| state.holds_for(standing))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::reported;

    #[test]
    fn a_search_finds_what_the_tables_print() {
        let revision = Some("0123456789abcdef,1.2.3".into());
        let standing = Standing { revision, ..reported("web-east", "east", "Synced", "Healthy") };
        let found = ["", "team/web", "Team/Web-East", "team/shop", "team/", "team", "shop east"];
        let missed = ["other/web", "team/eb", "tea", "shop west", "012", "1234567"];
        let finds = |q| Search::of(&Query::default().with("q", q)).finds_standing(&standing);
        for words in found.into_iter().chain(["eb-ea", "/web", "0123456"]) {
            assert!(finds(words), "{words}");
        }
        for words in missed {
            assert!(!finds(words), "{words}");
        }
    }

    #[test]
    fn a_state_is_a_verdict_or_cuts_across_them() {
        let frozen = Standing { frozen: true, ..reported("web", "east", "Synced", "Healthy") };
        let pending = reported("web", "east", "OutOfSync", "Healthy");
        let cases = [
            ("Ready", Some([true, false])),
            ("frozen", Some([true, false])),
            ("NotReady", Some([false, true])),
            ("Failing", Some([false, false])),
            ("Broken", None),
        ];
        for (state, expected) in cases {
            let query = Query::default().with("state", state);
            let admitted = Filter::of(&query).map(|it| [it.admits(&frozen), it.admits(&pending)]);
            assert_eq!(admitted.ok(), expected, "{state}");
        }
    }
}
