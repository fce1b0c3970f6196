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
}
