//! From a path's text to its steps.

use serde_json::Value;

use super::syntax::{Comparison, Dialect, Operand, Step};
use crate::{Error, Limit};

/// Brackets inside brackets. Real paths have two levels at most.
pub(super) const MAX_NESTING: usize = 8;

const OPERATOR_CHARS: [char; 4] = ['!', '<', '>', '='];

pub(super) fn path(dialect: Dialect, text: &str) -> Result<Vec<Step>, Error> {
    let parser = Parser { dialect, nesting: 0 };
    match dialect {
        Dialect::Kubectl => parser.steps(text),
        Dialect::Selector => match text.trim() {
            text if text.starts_with(is_word) => parser.steps(&format!(".{text}")),
            text => parser.steps(text),
        },
    }
}

#[derive(Clone, Copy)]
struct Parser {
    dialect: Dialect,
    nesting: usize,
}

impl Parser {
    fn steps(self, mut text: &str) -> Result<Vec<Step>, Error> {
        let mut steps = Vec::new();
        loop {
            text = text.trim_start_matches([' ', '$', '@']);
            text = if let Some(rest) = text.strip_prefix("..") {
                if matches!(steps.last(), Some(Step::Descend)) {
                    return Err(Error::compile("`..` cannot follow `..`"));
                }
                steps.push(Step::Descend);
                if rest.starts_with(is_word) { field(rest, &mut steps)? } else { rest }
            } else if let Some(rest) = text.strip_prefix('.') {
                if self.dialect == Dialect::Selector && rest.starts_with('[') {
                    rest
                } else {
                    field(rest, &mut steps)?
                }
            } else if let Some(rest) = text.strip_prefix('[') {
                let (inside, rest) = until_closing_bracket(rest)?;
                steps.extend(self.nested()?.bracket(inside)?);
                rest
            } else if text.is_empty() {
                return Ok(steps);
            } else if text.starts_with(['{', '}']) {
                return Err(Error::compile("write the path without braces"));
            } else {
                return Err(Error::compile(format!("expected `.` or `[` at `{text}`")));
            };
        }
    }

    fn nested(self) -> Result<Self, Limit> {
        let nesting = self.nesting + 1;
        if nesting > MAX_NESTING { Err(Limit::Depth) } else { Ok(Self { nesting, ..self }) }
    }

    fn bracket(self, inside: &str) -> Result<Vec<Step>, Error> {
        if let Some(filter) = inside.strip_prefix("?(").and_then(|rest| rest.strip_suffix(')')) {
            return Ok(vec![self.filter(filter)?]);
        }
        let mut members = Vec::new();
        let mut start = 0;
        for (at, _) in outside_quotes(inside).filter(|&(_, c)| c == ',') {
            members.push(self.member(inside[start..at].trim_matches(' '))?);
            start = at + 1;
        }
        if members.is_empty() {
            return self.member(inside);
        }
        members.push(self.member(inside[start..].trim_matches(' '))?);
        Ok(vec![Step::Union(members)])
    }

    fn member(self, text: &str) -> Result<Vec<Step>, Error> {
        match (self.dialect, quoted(text.trim())) {
            (Dialect::Selector, Some(key)) => Ok(vec![Step::Field(unescape_key(key))]),
            (Dialect::Selector, None) if text.trim() == "*" => Ok(vec![Step::Wildcard]),
            (Dialect::Selector, None) => Ok(vec![subscript(text.trim())?]),
            (Dialect::Kubectl, Some(key)) if text.starts_with('\'') && text.ends_with('\'') => {
                self.steps(&format!(".{key}"))
            }
            (Dialect::Kubectl, Some(_)) => Err(Error::compile(format!(
                r"invalid array index {text}: write a key as .key, and a dot in it as \."
            ))),
            (Dialect::Kubectl, None) => Ok(vec![subscript(text)?]),
        }
    }

    fn filter(self, text: &str) -> Result<Step, Error> {
        let Some((at, _)) = outside_quotes(text).find(|(_, c)| OPERATOR_CHARS.contains(c)) else {
            return Ok(Step::Exists(self.steps(text)?));
        };
        let (left, rest) = text.split_at(at);
        let right = rest.trim_start_matches(OPERATOR_CHARS);
        let comparison = match rest.strip_suffix(right).unwrap_or(rest) {
            "==" => Comparison::Equal,
            "!=" => Comparison::NotEqual,
            "<" => Comparison::Less,
            "<=" => Comparison::LessOrEqual,
            ">" => Comparison::Greater,
            ">=" => Comparison::GreaterOrEqual,
            other => {
                return Err(Error::compile(format!(
                    "unknown filter operator `{other}`; use ==, !=, <, <=, > or >="
                )));
            }
        };
        Ok(Step::Compare(self.operand(left)?, comparison, self.operand(right)?))
    }

    fn operand(self, text: &str) -> Result<Operand, Error> {
        let text = text.trim_matches(' ');
        if text.starts_with(['@', '$', '.', '[']) {
            return self.steps(text).map(Operand::Path);
        }
        literal(text).map(Operand::Literal).ok_or_else(|| {
            Error::compile(format!(
                "a filter compares one path with a quoted string, a number, true, false or \
                 another path, not with `{text}`"
            ))
        })
    }
}

fn is_word(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}

/// Reads a field's name, and returns the text after it.
fn field<'t>(text: &'t str, steps: &mut Vec<Step>) -> Result<&'t str, Error> {
    let mut escaped = false;
    let end = text.find(|c| {
        let ends = !escaped && " \t\r\n.,[]$@{}".contains(c);
        escaped = !escaped && c == '\\';
        ends
    });
    if escaped {
        return Err(Error::compile("the path ends in a backslash"));
    }
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    steps.push(if name == "*" { Step::Wildcard } else { Step::Field(name.replace('\\', "")) });
    Ok(rest)
}

/// The characters that are neither quotes nor between quotes, with their offsets.
fn outside_quotes(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut escaped) = (None, false);
    text.char_indices().filter(move |&(_, c)| {
        match quote {
            _ if escaped => escaped = false,
            _ if c == '\\' => escaped = true,
            Some(open) if c == open => quote = None,
            Some(_) => {}
            None if c == '"' || c == '\'' => quote = Some(c),
            None => return true,
        }
        false
    })
}

/// Splits the text after an opening bracket into what is inside and what follows.
fn until_closing_bracket(text: &str) -> Result<(&str, &str), Error> {
    let mut open = 1_usize;
    for (at, c) in outside_quotes(text) {
        match c {
            '[' => open += 1,
            ']' if open == 1 => return Ok((&text[..at], &text[at + 1..])),
            ']' => open -= 1,
            _ => {}
        }
    }
    Err(Error::compile(format!("missing `]` or a closing quote after `[{text}`")))
}

/// What is between the quotes, if the text is exactly one quoted string.
fn quoted(text: &str) -> Option<&str> {
    let inside = ['"', '\''].iter().find_map(|&q| text.strip_prefix(q)?.strip_suffix(q))?;
    outside_quotes(text).next().is_none().then_some(inside)
}

fn unescape_key(key: &str) -> String {
    let mut chars = key.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) }))
        .collect()
}

fn literal(text: &str) -> Option<Value> {
    if let Some(inside) = quoted(text) {
        return unescape_string(inside).map(Value::from);
    }
    if let Ok(boolean) = text.parse::<bool>() {
        return Some(boolean.into());
    }
    if !text.chars().all(|c| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from)).ok()
}

fn unescape_string(text: &str) -> Option<String> {
    let mut string = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        string.push(match c {
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'u' => {
                    let hex: String = chars.by_ref().take(4).collect();
                    char::from_u32(u32::from_str_radix(&hex, 16).ok()?)?
                }
                c @ ('\\' | '"' | '\'') => c,
                _ => return None,
            },
            c => c,
        });
    }
    Some(string)
}

fn subscript(text: &str) -> Result<Step, Error> {
    let invalid = || Error::compile(format!("invalid array index {text}"));
    let number = |part: &str| match part {
        "" => Ok(None),
        _ if part.starts_with('+') => Err(invalid()),
        _ => part.parse::<i64>().map(Some).map_err(|_| invalid()),
    };
    let parts = if text == "*" { ":" } else { text }.split(':');
    let (start, end, stride) = match parts.map(number).collect::<Result<Vec<_>, _>>()?[..] {
        [index] => return Ok(Step::Index(index.unwrap_or(0))),
        [start, end] => (start, end, 1),
        [start, end, stride] => (start, end, stride.unwrap_or(1)),
        _ => return Err(invalid()),
    };
    match usize::try_from(stride) {
        Ok(stride) if stride > 0 => Ok(Step::Slice { start, end, stride }),
        _ => Err(Error::compile(format!("the step in [{text}] must be above 0"))),
    }
}
