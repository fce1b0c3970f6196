//! Reading a file of YAML or JSON documents as kubectl reads it.

mod aliases;

use std::{borrow::Cow, cell::Cell, iter, rc::Rc};

use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, budget::BudgetBreach};

use self::aliases::Expansion;
use crate::json::{Extent, MAX_DEPTH};

const MAX_NODES: usize = 1_000_000;
const MAX_BYTES: usize = 64 << 20;

/// What the documents of one file have taken so far, with their aliases expanded.
#[derive(Default)]
struct Spent {
    nodes: Cell<usize>,
    bytes: Cell<usize>,
}

/// One document of a file.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Document {
    /// The line of its first content, counted from 1.
    pub line: usize,
    /// Its content.
    pub value: Value,
}

/// Why a file cannot be read. It quotes none of the file's values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct SyntaxError {
    /// Where, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

/// The documents of a file in UTF-8 or UTF-16, without the empty ones.
pub fn documents(file: &[u8]) -> Result<Vec<Document>, SyntaxError> {
    let text = decode(file)?;
    let mut documents = match json_documents(&text) {
        Some(documents) => documents,
        None => yaml_documents(&text)?,
    };
    documents.retain(|document| !document.value.is_null());
    for document in &mut documents {
        round_whole_numbers(&mut document.value);
    }
    Ok(documents)
}

/// Refuses a file whose aliases would exhaust the memory of another program that reads it. Any
/// other fault in it is left for that program to find.
pub fn check_aliases(file: &[u8]) -> Result<(), SyntaxError> {
    let mut expansion = Expansion::default();
    parts(&decode(file)?).try_for_each(|part| expansion.add(&part))
}

fn decode(file: &[u8]) -> Result<Cow<'_, str>, SyntaxError> {
    let not_text = |line| SyntaxError { line, cause: "this is not text in UTF-8 or UTF-16".into() };
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd_byte) = bytes.as_chunks();
        let text = String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>());
        text.ok().filter(|_| odd_byte.is_empty()).map(Cow::Owned).ok_or_else(|| not_text(1))
    };
    match file {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        // kubectl also reads a stray Latin-1 letter, as U+FFFD, which is harmless in a comment.
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => Ok(String::from_utf8_lossy(rest)),
    }
}

/// JSON objects may follow each other with no separator. Anything else is left to YAML, which
/// also refuses what is too large.
fn json_documents(text: &str) -> Option<Vec<Document>> {
    let fits = |extent: Extent| extent.depth <= MAX_DEPTH && extent.nodes <= MAX_NODES;
    if !text.trim_start().starts_with('{') || !fits(Extent::of(text)) {
        return None;
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text.get(stream.byte_offset()..)?.trim_start().len();
        line += text.get(counted..start)?.matches('\n').count();
        counted = start;
        match stream.next() {
            Some(value) => documents.push(Document { line, value: value.ok()? }),
            None => return Some(documents),
        }
    }
}

fn yaml_documents(text: &str) -> Result<Vec<Document>, SyntaxError> {
    let (mut documents, mut expansion, spent) = (Vec::new(), Expansion::default(), Rc::default());
    for part in parts(text) {
        if let Some(offset) = part.text.lines().position(|line| !is_blank(line)) {
            expansion.add(&part)?;
            documents
                .push(Document { line: part.first_line + offset, value: parse(&part, &spent)? });
        }
    }
    Ok(documents)
}

/// The text of one document.
struct Part {
    first_line: usize,
    text: String,
}

impl Part {
    /// `line` counts from this document's start.
    fn error(&self, line: usize, cause: String) -> SyntaxError {
        SyntaxError { line: self.first_line + line.saturating_sub(1), cause }
    }
}

/// kubectl splits a file at its `---` lines before it parses anything.
fn parts(text: &str) -> impl Iterator<Item = Part> {
    // A lone CR ends a line too, or one comment would hide all that follows it.
    let mut lines = text.lines().flat_map(|line| line.split('\r')).zip(1..).peekable();
    let is_separator = |line: &str| line.strip_prefix("---").is_some_and(is_blank);
    iter::from_fn(move || {
        let &(_, first_line) = lines.peek()?;
        let own_lines = lines.by_ref().take_while(|(line, _)| !is_separator(line));
        Some(Part { first_line, text: own_lines.flat_map(|(line, _)| [line, "\n"]).collect() })
    })
}

fn is_blank(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}

fn parse(part: &Part, spent: &Rc<Spent>) -> Result<Value, SyntaxError> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES.saturating_sub(spent.nodes.get()),
            max_total_scalar_bytes: MAX_BYTES.saturating_sub(spent.bytes.get()),
            max_events: 2 * MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
    };
    let spent = Rc::clone(spent);
    let options = options.with_budget_report(move |report| {
        spent.nodes.update(|nodes| nodes + report.nodes);
        spent.bytes.update(|bytes| bytes + report.total_scalar_bytes);
    });
    serde_saphyr::from_str_with_options(&part.text, options).map_err(|error| {
        let line = error.location().and_then(|at| usize::try_from(at.line()).ok()).unwrap_or(1);
        part.error(line, cause_of(&error))
    })
}

/// The library's messages may quote a value, a key or a tag, and a mistyped password may be any of
/// those. Only the messages about syntax are passed on, which are fixed texts.
fn cause_of(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error;
    match (error.budget_breach(), error.original_error()) {
        (Some(BudgetBreach::Depth { .. }), _) => {
            format!("this is nested more than {MAX_DEPTH} levels deep; flatten it")
        }
        (Some(_), _) | (_, Error::AliasReplayLimitExceeded { .. }) => past_the_limits(),
        (_, Error::ExternalMessage { msg, .. }) => unquoted(msg),
        (_, Error::UnknownAnchor { .. }) => {
            "an alias has no anchor; quote a value that starts with *".into()
        }
        (_, Error::MultipleDocuments { .. }) => {
            "a second document begins; put --- on a line of its own before it".into()
        }
        (_, Error::MergeValueNotMapOrSeqOfMaps { .. }) => {
            "<< takes a map, or a list of maps".into()
        }
        _ => "a key or value here has no equivalent in JSON; quote it".into(),
    }
}

fn past_the_limits() -> String {
    format!(
        "with its aliases expanded, the file passes the limit of {MAX_NODES} keys and values, \
         or of {} MiB; split it, or use fewer aliases",
        MAX_BYTES >> 20
    )
}

/// A message about syntax may end with the character that was found, after a backtick.
fn unquoted(message: &str) -> String {
    message.split('`').next().unwrap_or_default().trim_end_matches([' ', ':']).to_owned()
}

/// Go writes `2.0` as `2`, which an integer field then accepts.
fn round_whole_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok());
            if let Some(whole) = whole {
                *value = whole.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(round_whole_numbers),
        Value::Object(fields) => fields.values_mut().for_each(round_whole_numbers),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn read(file: &[u8]) -> Vec<(usize, Value)> {
        documents(file)
            .unwrap()
            .into_iter()
            .map(|document| (document.line, document.value))
            .collect()
    }

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        let clean = "# about\n---\na: |\n  é\n--- # next\n\nb: 1\n---\n";
        let utf16 = |unit: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{clean}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
        };
        let files = [
            clean.into(),
            format!("\u{feff}{clean}").into_bytes(),
            clean.replace('\n', "\r\n").into_bytes(),
            clean.replace('\n', "\r").into_bytes(),
            clean.trim_end_matches("\n---\n").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for file in files {
            assert_eq!(read(&file), [(3, json!({"a": "é\n"})), (7, json!({"b": 1}))], "{file:?}");
        }
    }

    #[test]
    fn values_read_as_in_kubectl() {
        let cases = [
            ("a: 0644", json!(420)),
            ("a: yes", json!(true)),
            ("a: 'yes'", json!("yes")),
            ("a: 2.0", json!(2)),
            ("a: 0.5", json!(0.5)),
            ("a: 2026-01-01", json!("2026-01-01")),
            ("a: 1\na: 2", json!(2)),
            ("a: {80: x}", json!({"80": "x"})),
            ("b: &b {c: 1}\na: {<<: *b, d: 2}", json!({"c": 1, "d": 2})),
            ("{a: 1}", json!(1)),
            ("{\n\t\"a\": \"\\/\"\n}", json!("/")),
        ];
        for (file, expected) in cases {
            assert_eq!(read(file.as_bytes())[0].1["a"], expected, "{file}");
        }
        assert_eq!(read(b"{\"a\":1}\n\n{\"a\":2}"), [(1, json!({"a": 1})), (3, json!({"a": 2}))]);
    }

    #[test]
    fn an_error_names_its_line_and_no_value() {
        let deep = format!("a: {}{}", "[".repeat(200), "]".repeat(200));
        let cases = [
            ("a: 1\n---\nb: 1\nc: hunter2: x\n", 4),
            ("a: *hunter2", 1),
            ("a: @hunter2", 1),
            ("a: !hunter2!x y", 1),
            ("a: !!int hunter2", 1),
            ("a: !!binary hunter2", 1),
            ("a: \"\\hunter2\"", 1),
            ("a: {{hunter2: 1}: 1}", 1),
            ("<<: hunter2", 1),
            (&deep, 1),
        ];
        for (file, line) in cases {
            let error = documents(file.as_bytes()).err().unwrap();
            assert_eq!(error.line, line, "{error}");
            assert!(!error.cause.is_empty() && !error.cause.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_limit_holds_for_the_whole_file_in_either_format() {
        let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        let aliased =
            |value: String, times| format!("a: &a {value}\nb: [{}]\n---\n", "*a,".repeat(times));
        let much_text = aliased("x".repeat(1 << 20), 40);
        let many_values = aliased(format!("[{}]", "1,".repeat(50)), 12_000);
        let cases = [
            (nested(MAX_DEPTH), nested(MAX_DEPTH + 1), "100 levels"),
            (much_text.clone(), much_text.repeat(2), "64 MiB"),
            (many_values.clone(), many_values.repeat(2), "1000000 keys"),
        ];
        for (within, past, words) in cases {
            assert_eq!(documents(within.as_bytes()).err(), None);
            let error = documents(past.as_bytes()).err().unwrap();
            assert!(error.cause.contains(words), "{error}");
        }
        assert!(json_documents(&format!(r#"{{"a":[{}1]}}"#, "1,".repeat(MAX_NODES))).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_read_or_refused_at_one_of_its_lines(text in "[-a1:{}\\[\\]\"#&*|é \n]{0,40}") {
            let lines = match documents(text.as_bytes()) {
                Ok(documents) => documents.iter().map(|document| document.line).collect(),
                Err(error) => vec![error.line],
            };
            prop_assert!(lines.iter().all(|line| (1..=text.lines().count() + 1).contains(line)));
        }
    }
}
