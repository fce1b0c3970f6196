//! Bounding and escaping text that quotes other people's words.

/// The longest message of a condition on a hub object, far below the 32,768 that the API allows.
pub const MAX_MESSAGE_BYTES: usize = 2048;

/// Cuts `text` to at most `bytes`, and ends it with `…` if anything was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    const MARK: &str = "…";
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}{MARK}", prefix(text, bytes.saturating_sub(MARK.len())))
}

/// The longest start of `text` that has at most `bytes` and splits no character.
pub fn prefix(text: &str, bytes: usize) -> &str {
    text.split_at(text.floor_char_boundary(bytes)).0
}

/// Text from a cluster, made safe to show. Control characters but newline are spelled out, and so
/// are those that reorder or break the text around them.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let moves_text = matches!(
            c,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        );
        if (c.is_control() && c != '\n') || moves_text {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The first `most` names, and how many more there are.
pub fn some_of(names: impl IntoIterator<Item: ToString>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(most).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Shortens each Git hash in a revision as Git does. Tags and chart versions stay whole.
pub fn short_revision(revision: &str) -> String {
    let is_hash =
        |part: &&str| part.len() >= 40 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let parts =
        revision.split(',').map(|part| part.get(..7).filter(|_| is_hash(&part)).unwrap_or(part));
    parts.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clipped_text_fits_and_stays_as_it_is_when_clipped_again() {
        for (text, expected) in [("abcdef", "abcdef"), ("abcdefg", "abc…"), ("ääää", "ä…")]
        {
            assert_eq!([clip(text, 6), clip(expected, 6)], [expected; 2]);
        }
    }

    #[test]
    fn control_characters_cannot_reach_the_reader() {
        assert_eq!(printable("é\u{1b}[2J\r\n\u{202e}"), "é\\u{1b}[2J\\r\n\\u{202e}");
        assert_eq!(printable("\u{9b}\u{200f}\u{2028}"), r"\u{9b}\u{200f}\u{2028}");
    }

    #[test]
    fn only_hashes_are_shortened() {
        assert_eq!(
            short_revision(&format!("{},1.20.300-rc1", "ab".repeat(20))),
            "abababa,1.20.300-rc1"
        );
    }
}
