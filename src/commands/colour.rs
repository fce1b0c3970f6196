//! Colour, which only ever repeats what a word already says.

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use anstyle::AnsiColor;

/// Whether a stream is a terminal whose user has not asked to go without colour.
pub(crate) fn is_wanted(stream: &impl RawStream) -> bool {
    AutoStream::choice(stream) != ColorChoice::Never
}

/// Colours each verdict that begins a line. It runs last, so it neither upsets the columns nor
/// is escaped along with text from a cluster.
pub(crate) fn paint(text: &str) -> String {
    let line = |line: &str| {
        let (word, rest) = line.split_once(' ').unwrap_or_default();
        let style = match word {
            "Failing" | "STUCK" | "Failed" | "Halted" => AnsiColor::Red.on_default().bold(),
            "Silent" => AnsiColor::Magenta.on_default().bold(),
            "Pending" | "WAITING" | "NOTE" | "Open" | "Soaking" | "Unapproved" | "Returning" => {
                AnsiColor::Yellow.on_default()
            }
            "Ready" | "OK" | "Passed" | "Completed" => AnsiColor::Green.on_default(),
            _ => return line.to_owned(),
        };
        format!("{style}{word}{style:#} {rest}")
    };
    text.split_inclusive('\n').map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_verdict_is_coloured() {
        assert_eq!(
            paint("STATE  Ready\nReady  web\n"),
            "STATE  Ready\n\x1b[32mReady\x1b[0m  web\n"
        );
    }
}
