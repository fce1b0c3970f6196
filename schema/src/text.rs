//! Bounding text that quotes other people's words.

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
    fn only_hashes_are_shortened() {
        assert_eq!(
            short_revision(&format!("{},1.20.300-rc1", "ab".repeat(20))),
            "abababa,1.20.300-rc1"
        );
    }
}
