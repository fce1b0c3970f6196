//! The lines of a log, as they arrive.

use maud::{Markup, html};
use towline_schema::question::{LogEntry, LogSource, Refusal};

use super::refused;
use crate::dashboard::pages::parts::counted;

/// Remembers the containers that the first entry has named.
#[derive(Default)]
pub(super) struct Log(Vec<LogSource>);

impl Log {
    pub(super) fn show(&mut self, entry: Result<LogEntry, Refusal>) -> Markup {
        match entry {
            Ok(LogEntry::Sources { read, omitted }) => {
                self.0 = read;
                let names: Vec<_> = (0..self.0.len()).map(|source| self.name(source)).collect();
                html! {
                    p.quiet {
                        "From " (names.join(", ")) "."
                        @if omitted > 0 { " That leaves out " (counted(omitted, "pod")) "." }
                    }
                }
            }
            Ok(LogEntry::Line { source, text }) => html! {
                div.line { @if self.0.len() > 1 { span.quiet { (self.name(source)) " " } } (text) }
            },
            Ok(LogEntry::Unreadable { source, why }) => {
                html! { p.refusal { (self.name(source)) ": " (why) } }
            }
            Err(refusal) => refused(refusal),
        }
    }

    fn name(&self, source: usize) -> String {
        self.0.get(source).map(|it| format!("{}/{}", it.pod, it.container)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dashboard::pages::parts::render;

    #[test]
    fn a_line_stays_text_and_cannot_end_its_piece() {
        let line = LogEntry::Line { source: 7, text: "\t<b>\0\u{1b}[2J\u{202e}".into() };
        let shown = render(Log::default().show(Ok(line))).0;
        assert_eq!(shown, "<div class=\"line\">\t&lt;b&gt;\\u{0}\\u{1b}[2J\\u{202e}</div>");
    }
}
