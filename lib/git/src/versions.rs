//! Versions and ranges of them, in the dialect of Go's Masterminds/semver 3.4. Argo CD, Helm and
//! Sprig all read them with it.
//!
//! Cargo's and npm's dialects differ: here `1.2` is a version too, there is a `!=`, and a range that
//! names any pre-release admits all pre-releases.

use std::cmp::Ordering;

/// A version such as `1.2.3`, `v1.2` or `1.2.3-rc.1+build`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Version {
    /// The major, minor and patch number. One that is left out is 0.
    pub numbers: [u64; 3],
    /// What follows the `-`.
    pub prerelease: String,
    /// What follows the `+`, which no comparison looks at.
    pub metadata: String,
}

impl Version {
    /// Reads a version.
    pub fn parse(text: &str) -> Option<Self> {
        let (version, _) = Self::with_wildcards(text, &[])?;
        Some(version)
    }

    /// Also says how many numbers come before the end or the first of `wildcards`.
    fn with_wildcards(text: &str, wildcards: &[&str]) -> Option<(Self, usize)> {
        let (text, metadata) = split_label(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (text, prerelease) = split_label(text, '-')?;
        let parts: Vec<_> = text.split('.').collect();
        let is_padded = |part: &str| is_number(part) && part.len() > 1 && part.starts_with('0');
        if parts.len() > 3
            || !parts.iter().all(|part| is_number(part) || wildcards.contains(part))
            || prerelease.split('.').any(is_padded)
        {
            return None;
        }
        let (mut numbers, given) =
            ([0; 3], parts.iter().take_while(|part| is_number(part)).count());
        for (number, part) in numbers.iter_mut().zip(parts).take(given) {
            *number = part.parse().ok()?;
        }
        Some((Self { numbers, prerelease: prerelease.into(), metadata: metadata.into() }, given))
    }

    /// Which comes first. A release follows its pre-releases, in which numbers come before words.
    pub fn compare(&self, other: &Self) -> Ordering {
        fn rank(version: &Version) -> impl Ord {
            let parts = version.prerelease.split('.');
            let parts: Vec<_> = parts.map(|part| part.parse::<u64>().map_err(|_| part)).collect();
            (version.numbers, version.prerelease.is_empty(), parts)
        }
        rank(self).cmp(&rank(other))
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Splits off what follows `mark`, which must be words between dots.
fn split_label(text: &str, mark: char) -> Option<(&str, &str)> {
    let Some((before, label)) = text.split_once(mark) else { return Some((text, "")) };
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    label.split('.').all(is_word).then_some((before, label))
}

/// A range such as `1.x`, `~1.2`, `>=1.2, <2 || ^3` or `1.2 - 1.4`. A version alone is one too.
#[derive(Clone, Debug)]
pub struct VersionRange(Vec<Vec<Bound>>);

#[derive(Clone, Debug)]
struct Bound {
    operator: Operator,
    version: Version,
    /// How many of the version's numbers were written.
    given: usize,
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Is,
    IsNot,
    Above,
    AtLeast,
    Below,
    AtMost,
    Tilde,
    Caret,
}

/// None comes after one that it starts with.
const OPERATORS: [(&str, Operator); 12] = [
    ("!=", Operator::IsNot),
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("~>", Operator::Tilde),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
    ("=", Operator::Is),
    ("", Operator::Is),
];

impl VersionRange {
    /// Reads a range.
    pub fn parse(text: &str) -> Option<Self> {
        let all_of = |text: &str| {
            let lists = text.split(',').map(Bound::parse_list);
            lists.collect::<Option<Vec<_>>>().map(|lists| lists.concat())
        };
        text.split("||").map(all_of).collect::<Option<_>>().map(Self)
    }

    /// Reads a revision that is a range, and not merely a version: `1.2` names the tag `1.2`.
    pub fn of_revision(revision: &str) -> Option<Self> {
        Self::parse(revision).filter(|_| Version::parse(revision).is_none())
    }

    /// Whether it admits `version`.
    pub fn contains(&self, version: &Version) -> bool {
        self.0.iter().any(|bounds| {
            let takes_prereleases = bounds.iter().any(|bound| !bound.version.prerelease.is_empty());
            (takes_prereleases || version.prerelease.is_empty())
                && bounds.iter().all(|bound| bound.admits(version))
        })
    }

    /// The highest of `tags` that it admits. Those that are not versions are passed over.
    pub fn highest<'t>(&self, tags: impl IntoIterator<Item = &'t str>) -> Option<&'t str> {
        let versions = tags.into_iter().filter_map(|tag| Some((Version::parse(tag)?, tag)));
        let admitted = versions.filter(|(version, _)| self.contains(version));
        // Of equals, such as `1.2.0` and `v1.2.0`, this keeps the first.
        admitted.min_by(|(a, _), (b, _)| b.compare(a)).map(|(_, tag)| tag)
    }
}

impl Bound {
    /// Reads one bound or more, with spaces between them.
    fn parse_list(text: &str) -> Option<Vec<Self>> {
        let (mut bounds, mut words) = (Vec::<Self>::new(), text.split_whitespace());
        while let Some(word) = words.next() {
            let (operator, rest) = if word == "-" {
                bounds.last_mut()?.operator = Operator::AtLeast;
                (Operator::AtMost, "")
            } else {
                let mut operators = OPERATORS.iter();
                operators
                    .find_map(|(sign, operator)| Some((*operator, word.strip_prefix(sign)?)))?
            };
            let written = if rest.is_empty() { words.next()? } else { rest };
            let (version, given) = Version::with_wildcards(written, &["x", "X", "*"])?;
            bounds.push(Self { operator, version, given });
        }
        (!bounds.is_empty()).then_some(bounds)
    }

    fn admits(&self, version: &Version) -> bool {
        let (own, given, whole) = (&self.version, self.given, version.compare(&self.version));
        let first = |count| version.numbers.iter().take(count).cmp(own.numbers.iter().take(count));
        let shares = |count| whole.is_ge() && first(count).is_eq();
        match (self.operator, given) {
            (Operator::Is, 3) => whole.is_eq(),
            (Operator::Tilde, 3) if own.numbers == [0; 3] => whole.is_ge(),
            (Operator::Is | Operator::Tilde, _) => shares(given.min(2)),
            (Operator::Caret, _) if own.numbers[0] > 0 || given == 1 => shares(1),
            (Operator::Caret, _) if own.numbers[1] > 0 || given == 2 => shares(2),
            (Operator::Caret, _) => shares(3),
            (Operator::IsNot, 1) => first(1).is_ne(),
            (Operator::IsNot, 2) => first(2).is_ne() || version.prerelease != own.prerelease,
            (Operator::IsNot, _) => whole.is_ne(),
            (Operator::Above, 1 | 2) => first(given).is_gt(),
            (Operator::Above, _) => whole.is_gt(),
            (Operator::AtMost, 3) => whole.is_le(),
            (Operator::AtMost, 1) => first(1).is_le(),
            (Operator::AtMost, _) => first(2).is_le(),
            (Operator::AtLeast, _) => whole.is_ge(),
            (Operator::Below, _) => whole.is_lt(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_range_picks_the_highest_tag_that_it_admits() {
        let tags = "0.0.3 0.2.5 1.2.0 v1.2.9 1.3 1.10.0+b 2.0.0-rc.2 2.0.0-rc.10 2.0.0-1 latest";
        let cases = [
            ("*", Some("1.10.0+b")),
            (">=0.0.0-0", Some("2.0.0-rc.10")),
            ("1.2.x", Some("v1.2.9")),
            ("~1.2.1", Some("v1.2.9")),
            ("~> v1", Some("1.10.0+b")),
            ("^0.2", Some("0.2.5")),
            ("^0.0.2", None),
            (">= 1.2, <1.10 != 1.3", Some("v1.2.9")),
            ("0.1 - 1.3", Some("1.3")),
            ("<=1.2 || 3.x", Some("v1.2.9")),
            (">1", None),
        ];
        for (range, expected) in cases {
            let parsed = VersionRange::of_revision(range).unwrap();
            assert_eq!(parsed.highest(tags.split(' ')), expected, "{range}");
        }
        for other in ["", "main", "1.2", "v1", "1.2.3.x", ">=", "1.x,", "- 1", "1.x ||", "1.0.0-01"]
        {
            assert!(VersionRange::of_revision(other).is_none(), "{other}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_release_lies_on_one_side_of_any_bound(
            bound in "[0-2](\\.[0-2x](\\.[0-2x])?)?",
            version in "[0-2]\\.[0-2]\\.[0-2]",
        ) {
            let version = Version::parse(&version).unwrap();
            let holds = |sign: &&str| VersionRange::parse(&format!("{sign}{bound}")).unwrap().contains(&version);
            for signs in [&["<", "=", ">"][..], &["<=", ">"], &["<", ">="], &["=", "!="]] {
                prop_assert_eq!(signs.iter().copied().filter(holds).count(), 1, "{:?}", signs);
            }
        }

        #[test]
        fn no_text_upsets_the_parser(text in "[-+.,|<>=~^ vx*01é]{0,12}") {
            prop_assert!(Version::parse(&text).is_none() || VersionRange::parse(&text).is_some());
        }
    }
}
