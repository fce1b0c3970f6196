//! A chart's schema: where it leads, and which values break it, without the values themselves.

use std::{collections::HashSet, fmt};

use serde_json::Value;

use super::contents::ChartFile;
use crate::{json::list, render::failure::recognise};

/// The rest would push the command out of what the hub shows.
const MAX_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    Required,
    Unknown,
    Type,
    Pattern,
    Choice,
    Length,
    Range,
    Other,
}

const RULES: [(&str, Rule); 10] = [
    ("missing propert", Rule::Required),
    ("additional propert", Rule::Unknown),
    ("does not match pattern", Rule::Pattern),
    ("value must be", Rule::Choice),
    ("minLength: ", Rule::Length),
    ("maxLength: ", Rule::Length),
    ("inimum: ", Rule::Range),
    ("aximum: ", Rule::Range),
    ("Items: ", Rule::Length),
    (", want ", Rule::Type),
];

/// Whether a schema has a `$ref` to an `http` or `https` address.
pub(super) fn refers_to_the_web(schema: &str) -> bool {
    let mut references = schema.split("\"$ref\"").skip(1);
    references
        .any(|after| after.trim_start_matches([':', ' ', '\t', '\r', '\n']).starts_with("\"http"))
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Violation {
    /// A key that no schema declares is `*`, as a mistyped value may have become one.
    path: Vec<String>,
    rule: Rule,
}

#[derive(Debug)]
pub(super) struct Violations(Vec<Violation>);

impl Violations {
    /// Reads Helm's lines of the form `- at '/db/port': got number, want string`.
    pub(super) fn read(printed: &str, schemas: &[ChartFile]) -> Self {
        let mut declared = HashSet::new();
        for schema in schemas {
            note_keys(&serde_json::from_str(&schema.text).unwrap_or_default(), &mut declared);
        }
        let vetted = |key: &str| {
            let is_index = key.parse::<u8>().is_ok();
            if is_index || declared.contains(key) { key } else { "*" }.to_owned()
        };
        let mut found = Vec::new();
        let lines = printed.lines().filter_map(|line| line.trim_start().strip_prefix("- at '"));
        for (pointer, complaint) in lines.filter_map(|line| line.split_once("': ")) {
            let path: Vec<_> = pointer.split('/').skip(1).map(vetted).collect();
            match recognise(complaint, &RULES).unwrap_or(Rule::Other) {
                Rule::Required => {
                    found.extend(complaint.split('\'').skip(1).step_by(2).map(|key| Violation {
                        path: [path.as_slice(), &[vetted(key)]].concat(),
                        rule: Rule::Required,
                    }));
                }
                rule => found.push(Violation { path, rule }),
            }
        }
        // Helm's order changes from run to run, and each new message would be written to the hub.
        found.sort_unstable();
        found.dedup_by(|next, kept| next.path == kept.path);
        Self(found)
    }
}

fn note_keys(schema: &Value, declared: &mut HashSet<String>) {
    let properties = schema["properties"].as_object().into_iter().flatten();
    declared.extend(properties.map(|(key, _)| key.clone()));
    declared.extend(list(&schema["required"]).iter().filter_map(Value::as_str).map(Into::into));
    let fields = schema.as_object().into_iter().flatten().map(|(_, field)| field);
    for inner in fields.chain(list(schema)) {
        note_keys(inner, declared);
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let complaint = match self.rule {
            Rule::Required => "is required",
            Rule::Unknown => "has a key that is not allowed",
            Rule::Type => "has the wrong type",
            Rule::Pattern => "does not match its pattern",
            Rule::Choice => "is none of the allowed values",
            Rule::Length => "is too short or too long",
            Rule::Range => "is out of range",
            Rule::Other => "is not valid",
        };
        if self.path.is_empty() {
            return write!(f, "the top level {complaint}");
        }
        write!(f, "{} {complaint}", self.path.join("."))
    }
}

impl fmt::Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("the values do not meet the schema, or it cannot be read");
        }
        let shown: Vec<_> = self.0.iter().take(MAX_SHOWN).map(ToString::to_string).collect();
        write!(f, "the values do not meet the schema: {}", shown.join(", "))?;
        match self.0.len() - shown.len() {
            0 => Ok(()),
            more => write!(f, ", and {more} more"),
        }
    }
}
