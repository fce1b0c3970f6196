//! Template functions that recase, shorten and wrap words.

use super::{
    sprig::{Args, Function, Outcome},
    strings::bytes,
};
use crate::{budget::check_size, params::text};

const ELLIPSIS: &str = "...";

pub(super) const FUNCTIONS: &[Function] = &[
    ("snakecase", 1..=1, |a| Ok(text(joined_by('_', a.text(0)?)))),
    ("kebabcase", 1..=1, |a| Ok(text(joined_by('-', a.text(0)?)))),
    ("camelcase", 1..=1, |a| Ok(text(camel_case(a.text(0)?)))),
    ("swapcase", 1..=1, |a| {
        let swapped = a.text(0)?.chars().map(|letter| match letter {
            upper if upper.is_uppercase() => upper.to_lowercase().to_string(),
            other => other.to_uppercase().to_string(),
        });
        Ok(text(swapped.collect::<String>()))
    }),
    ("untitle", 1..=1, |a| {
        let words = a.text(0)?.split_inclusive(char::is_whitespace).flat_map(|word| {
            let mut letters = word.chars();
            letters.next().into_iter().flat_map(char::to_lowercase).chain(letters)
        });
        Ok(text(words.collect::<String>()))
    }),
    ("initials", 1..=1, |a| {
        let words = a.text(0)?.split_whitespace();
        Ok(text(words.filter_map(|word| word.chars().next()).collect::<String>()))
    }),
    ("plural", 3..=3, |a| Ok(text(a.text(usize::from(a.int(2)? != 1))?))),
    ("abbrev", 2..=2, |a| Ok(text(abbreviate(a.text(1)?, 0, a.count(0).unwrap_or(0))))),
    ("abbrevboth", 3..=3, |a| {
        Ok(text(abbreviate(a.text(2)?, a.count(0).unwrap_or(0), a.count(1).unwrap_or(0))))
    }),
    ("wrap", 2..=2, |a| wrap(a, "\n", false)),
    ("wrapWith", 3..=3, |a| wrap(a, a.text(1)?, true)),
];

fn is_connector(letter: char) -> bool {
    letter == '-' || letter == '_' || letter.is_whitespace()
}

/// Splits words as Go's xstrings does: `HTTPServer` after `HTTP`, `Bld4Floor` after the number,
/// and `http2xx` before it.
fn joined_by(connector: char, words: &str) -> String {
    let letters: Vec<_> = words.chars().collect();
    let (mut joined, mut has_number) = (String::new(), false);
    for (n, &letter) in letters.iter().enumerate() {
        let (before, after) = (letters[..n].last().unwrap_or(&' '), &letters[n + 1..]);
        let starts_word = if letter.is_uppercase() {
            let is_word = after.first().is_some_and(|next| next.is_lowercase());
            before.is_alphanumeric() && (!before.is_uppercase() || is_word)
        } else {
            letter.is_numeric()
                && !has_number
                && before.is_alphabetic()
                && after.iter().find(|next| !next.is_numeric()).is_some_and(|it| it.is_lowercase())
        };
        has_number = letter.is_numeric() || has_number && letter.is_lowercase();
        if starts_word || is_connector(letter) {
            joined.push(connector);
        }
        joined.extend(letter.to_lowercase().filter(|_| !is_connector(letter)));
    }
    joined
}

/// Only a connector between two words is dropped, and a word in capitals keeps its first.
fn camel_case(words: &str) -> String {
    let (mut joined, mut has_word) = (String::new(), false);
    for word in words.split_inclusive(is_connector) {
        let mut letters = word.chars();
        let Some(first) = letters.next().filter(|first| !is_connector(*first)) else {
            joined.push_str(word);
            continue;
        };
        if std::mem::replace(&mut has_word, true) {
            joined.pop();
        }
        joined.extend(first.to_uppercase());
        let mut is_shouted = first.is_uppercase();
        for letter in letters {
            is_shouted &= letter.is_uppercase();
            if is_shouted { joined.extend(letter.to_lowercase()) } else { joined.push(letter) }
        }
    }
    joined
}

/// At most `width` bytes from about `offset`, with dots for what is left out at either end.
fn abbreviate(whole: &str, offset: usize, width: usize) -> String {
    if whole.len() <= width || width < if offset > 0 { 7 } else { 4 } {
        return whole.into();
    }
    let kept = width - ELLIPSIS.len();
    match offset.min(whole.len() - kept) {
        0..=4 => format!("{}{ELLIPSIS}", bytes(whole, 0, kept)),
        start => format!("{ELLIPSIS}{}", abbreviate(bytes(whole, start, usize::MAX), 0, kept)),
    }
}

fn wrap(args: Args<'_>, newline: &str, splits_words: bool) -> Outcome {
    let (width, mut rest) = (args.count(0).unwrap_or(0).max(1), args.text(args.0.len() - 1)?);
    let (newline, mut wrapped) = (if newline.is_empty() { "\n" } else { newline }, String::new());
    while rest.len() > width {
        if let Some(trimmed) = rest.strip_prefix(' ') {
            rest = trimmed;
            continue;
        }
        let space = rest.as_bytes()[..=width].iter().rposition(|byte| *byte == b' ');
        let (line, after) = match space.or_else(|| rest.find(' ').filter(|_| !splits_words)) {
            Some(space) => (&rest[..space], &rest[space + 1..]),
            None if splits_words => rest.split_at(rest.ceil_char_boundary(width)),
            None => break,
        };
        wrapped.extend([line, newline]);
        check_size(wrapped.len())?;
        rest = after;
    }
    Ok(text(wrapped + rest))
}
