//! Measuring what a file's aliases would expand to, without expanding them.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{Event, Parser};

use super::{MAX_BYTES, MAX_NODES, Part, SyntaxError, past_the_limits, unquoted};

/// kubectl and Helm also refuse a document that its aliases make this many times larger.
const MAX_GROWTH: usize = 100;
/// The keys and values that any file may expand to, however short it is.
const ALLOWANCE: usize = 10_000;

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

/// The size of a file's documents so far, counting those that may have aliases.
#[derive(Default)]
pub(super) struct Expansion {
    written_nodes: usize,
    expanded: Size,
}

impl Expansion {
    /// Counts a document in, and refuses it at the first node that passes a limit.
    pub(super) fn add(&mut self, part: &Part) -> Result<(), SyntaxError> {
        if !part.text.contains('&') || !part.text.contains('*') {
            return Ok(());
        }
        let mut anchors = HashMap::new();
        // The anchor of each open collection, and the size before it began.
        let mut open = Vec::new();
        for item in Parser::new_from_str(&part.text) {
            let (event, span) = match item {
                Ok(item) => item,
                // A more lenient parser would go on, to aliases that we have not measured.
                Err(error) if seems_to_use_an_anchor(&part.text) => {
                    return Err(part.error(error.marker().line(), unquoted(&error.info())));
                }
                Err(_) => break,
            };
            let refuse = |cause| part.error(span.start.line(), cause);
            let size = match event {
                Event::Scalar { value, anchor_id, .. } => {
                    let size = Size { nodes: 1, bytes: value.len() };
                    anchors.insert(anchor_id, size);
                    size
                }
                Event::MappingStart { anchor_id, .. } | Event::SequenceStart { anchor_id, .. } => {
                    open.push((anchor_id, self.expanded));
                    Size { nodes: 1, bytes: 0 }
                }
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    anchors.extend(open.pop().map(|(anchor, start)| (anchor, self.since(start))));
                    continue;
                }
                Event::Alias { anchor_id, .. } => *anchors
                    .get(&anchor_id)
                    .ok_or_else(|| refuse("an alias stands inside its own anchor".into()))?,
                _ => continue,
            };
            self.grow(size).map_err(refuse)?;
        }
        Ok(())
    }

    fn since(&self, start: Size) -> Size {
        Size { nodes: self.expanded.nodes - start.nodes, bytes: self.expanded.bytes - start.bytes }
    }

    fn grow(&mut self, size: Size) -> Result<(), String> {
        self.written_nodes += 1;
        self.expanded.nodes += size.nodes;
        self.expanded.bytes += size.bytes;
        if self.expanded.nodes > ALLOWANCE + MAX_GROWTH * self.written_nodes {
            Err(format!(
                "its aliases make the file more than {MAX_GROWTH} times as large; use fewer aliases"
            ))
        } else if self.expanded.nodes > MAX_NODES || self.expanded.bytes > MAX_BYTES {
            Err(past_the_limits())
        } else {
            Ok(())
        }
    }
}

/// Whether one name follows both a `&` and a `*`, with the letters that Go's parsers allow there.
fn seems_to_use_an_anchor(text: &str) -> bool {
    let ends_name = |letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter);
    let names_after = |sign: char| {
        let names = text.split(sign).skip(1).filter_map(move |rest| rest.split(ends_name).next());
        names.filter(|name| !name.is_empty())
    };
    let anchors: HashSet<_> = names_after('&').collect();
    names_after('*').any(|name| anchors.contains(name))
}

#[cfg(test)]
mod tests {
    use crate::yaml::{check_aliases, documents};

    /// Each level repeats the one before it nine times, in the form of `level`.
    fn nested(levels: usize, level: fn(&str) -> String) -> String {
        let lines = (1..levels)
            .map(|at| format!("a{at}: &a{at} {}\n", level(&format!("*a{},", at - 1).repeat(9))));
        lines.fold("a0: &a0 {a: x, b: x, c: x, d: x}\n".into(), |file, line| file + &line)
    }

    fn list(aliases: &str) -> String {
        format!("[{aliases}]")
    }

    #[test]
    fn a_short_file_cannot_grow_large() {
        let cases = [
            ("lists", nested(9, list), 5),
            ("within the limit on keys and values", nested(6, list), 5),
            ("merges", nested(9, |aliases| format!("{{<<: [{aliases}]}}")), 5),
            ("keys", nested(9, |aliases| format!("{{[{aliases}]: x}}")), 5),
            ("many documents", format!("{}---\n", nested(4, list)).repeat(9), 19),
        ];
        for (name, file, line) in cases {
            let error = documents(file.as_bytes()).err().unwrap();
            assert!(error.line == line && error.cause.contains("100 times"), "{name}: {error}");
            assert_eq!(check_aliases(file.as_bytes()), Err(error), "{name}");
        }
    }

    #[test]
    fn shared_settings_may_be_used_thousands_of_times() {
        let settings: Vec<_> = (0..100).map(|at| format!("key{at}: value")).collect();
        let uses = "- {<<: *shared, name: a}\n".repeat(3000);
        let file = format!("- &shared {{{}}}\n{uses}", settings.join(", "));
        assert_eq!(documents(file.as_bytes()).unwrap()[0].value[3000]["key99"], "value");
    }

    #[test]
    fn what_cannot_be_measured_passes_only_without_anchors() {
        assert_eq!(check_aliases(b"a: b: c && rm *"), Ok(()));
        assert!(check_aliases(format!("a: b: c\n{}", nested(9, list)).as_bytes()).is_err());
        assert!(check_aliases(b"a: &a [*a]").is_err());
    }
}
