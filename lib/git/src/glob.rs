//! Patterns as Argo CD writes them, which is the dialect of Go's gobwas/glob.
//!
//! `globset` speaks another: its `**` crosses slashes only as a whole path segment, so `**.yaml`
//! misses `a/b.yaml`, and its classes match one byte, so `[!0-9]` misses `é`.

use std::str::Chars;

use crate::Error;

const MAX_LENGTH: usize = 2048;
const MAX_NESTING: usize = 8;

/// A pattern with `*`, `**`, `?`, `[a-z]`, `[!a]`, `{a,b}` and `\` to escape.
#[derive(Clone, Debug)]
pub struct Glob {
    tokens: Vec<Token>,
    separator: Option<char>,
}

#[derive(Clone, Debug)]
enum Token {
    Literal(char),
    One,
    Run { crosses_separators: bool },
    Class { negated: bool, ranges: Vec<(char, char)> },
    Either(Vec<Vec<Token>>),
}

impl Glob {
    /// A pattern whose wildcards match any character.
    pub fn new(pattern: &str) -> Result<Self, Error> {
        let parsed = sequence(&mut pattern.chars(), 0).filter(|_| pattern.len() <= MAX_LENGTH);
        let (tokens, _) = parsed.ok_or_else(|| {
            Error::Invalid(format!("the pattern {pattern:?} has an open [ or {{, over {MAX_NESTING} nested braces or over \
                 {MAX_LENGTH} bytes; correct or simplify it"))
        })?;
        Ok(Self { tokens, separator: None })
    }

    /// A pattern in which only `**` matches a slash.
    pub fn of_paths(pattern: &str) -> Result<Self, Error> {
        Ok(Self { separator: Some('/'), ..Self::new(pattern)? })
    }

    /// Whether the whole text matches. This takes at most the product of the two lengths.
    pub fn matches(&self, text: &str) -> bool {
        let text: Vec<char> = text.chars().collect();
        let start = (0..=text.len()).map(|position| position == 0).collect();
        self.advance(&self.tokens, &text, start).last() == Some(&true)
    }

    /// From the positions in `text` that are reached before `tokens`, to those reached after.
    fn advance(&self, tokens: &[Token], text: &[char], reached: Vec<bool>) -> Vec<bool> {
        tokens.iter().fold(reached, |mut reached, token| {
            let step = |accepts: &dyn Fn(char) -> bool| {
                let moved = text.iter().zip(&reached).map(|(&c, &here)| here && accepts(c));
                [false].into_iter().chain(moved).collect()
            };
            match token {
                Token::Literal(literal) => step(&|c| c == *literal),
                Token::One => step(&|c| Some(c) != self.separator),
                Token::Class { negated, ranges } => step(&|c| {
                    ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != *negated
                }),
                Token::Run { crosses_separators } => {
                    for (at, &c) in text.iter().enumerate() {
                        let passes = *crosses_separators || Some(c) != self.separator;
                        reached[at + 1] |= reached[at] && passes;
                    }
                    reached
                }
                Token::Either(branches) => {
                    let ends =
                        branches.iter().map(|branch| self.advance(branch, text, reached.clone()));
                    let union = |a: Vec<_>, b| a.into_iter().zip(b).map(|(a, b)| a || b).collect();
                    ends.fold(vec![false; reached.len()], union)
                }
            }
        })
    }
}

/// Reads up to the end of the pattern or of one branch, and returns the character that ended it.
fn sequence(pattern: &mut Chars, depth: usize) -> Option<(Vec<Token>, Option<char>)> {
    let mut tokens = Vec::new();
    while let Some(c) = pattern.next() {
        tokens.push(match c {
            ',' | '}' if depth > 0 => return Some((tokens, Some(c))),
            '\\' => Token::Literal(pattern.next()?),
            '?' => Token::One,
            '*' => Token::Run { crosses_separators: skip(pattern, '*') },
            '[' => class(pattern)?,
            '{' if depth == MAX_NESTING => return None,
            '{' => {
                let mut branches = Vec::new();
                loop {
                    let (branch, end) = sequence(pattern, depth + 1)?;
                    branches.push(branch);
                    if end? == '}' {
                        break Token::Either(branches);
                    }
                }
            }
            literal => Token::Literal(literal),
        });
    }
    Some((tokens, None))
}

fn class(pattern: &mut Chars) -> Option<Token> {
    let (negated, mut ranges) = (skip(pattern, '!'), Vec::new());
    while !skip(pattern, ']') {
        let low = pattern.next()?;
        let is_range = !pattern.as_str().starts_with("-]") && skip(pattern, '-');
        ranges.push((low, if is_range { pattern.next()? } else { low }));
    }
    Some(Token::Class { negated, ranges })
}

fn skip(pattern: &mut Chars, expected: char) -> bool {
    pattern.as_str().starts_with(expected) && pattern.next().is_some()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn patterns_match_as_in_argo_cd() {
        let cases = [
            ("*.yaml", "a.yaml", true, true),
            ("*.yaml", "a/b.yaml", true, false),
            ("**.yaml", "a/b.yaml", true, true),
            ("{config.json,env/*}", "env/a", true, true),
            ("{config.json,env/*}", "config.yaml", false, false),
            ("a{,{b,c}d}", "acd", true, true),
            ("v?", "v/", true, false),
            ("[a-c_-][!0-9]", "-é", true, true),
            ("[a-c]", "d", false, false),
            ("\\*", "a", false, false),
            ("", "", true, true),
        ];
        for (pattern, text, plain, as_path) in cases {
            assert_eq!(Glob::new(pattern).unwrap().matches(text), plain, "{pattern} {text}");
            assert_eq!(Glob::of_paths(pattern).unwrap().matches(text), as_path, "{pattern} {text}");
        }
        for malformed in ["{a", "[a", "a\\", &"{".repeat(100_000)] {
            assert!(Glob::new(malformed).is_err());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_choice_matches_what_either_branch_does(a in "[ab/*?]{0,6}", b in "[ab/*?]{0,6}", text in "[ab/]{0,6}") {
            let matches = |pattern: &str| Glob::of_paths(pattern).unwrap().matches(&text);
            prop_assert_eq!(matches(&format!("{{{a},{b}}}")), matches(&a) || matches(&b));
            prop_assert!(matches(&text) && matches("**"));
        }
    }
}
