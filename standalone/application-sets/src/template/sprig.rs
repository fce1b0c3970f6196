//! The Sprig functions in common use, and Argo CD's own. All are pure, so that a set renders the
//! same each time.

use std::{ops::RangeInclusive, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use gotmpl::{FuncMap, TemplateError, Value, ValueFunc};
use serde_json::Value as Json;
use sha2::Digest;
use towline_schema::yaml;

use super::{collections, strings};
use crate::{
    budget::Budget,
    params::{Params, from_json, text, to_json},
};

pub(super) type Outcome = Result<Value, String>;
/// A name, how many arguments it takes, and what it does.
pub(super) type Function = (&'static str, RangeInclusive<usize>, fn(Args<'_>) -> Outcome);
pub(super) const ANY: usize = usize::MAX;

const FUNCTIONS: &[Function] = &[
    ("default", 1..=2, |a| Ok(a.get(usize::from(a.get(1).is_truthy())).clone())),
    ("empty", 1..=1, |a| Ok(Value::Bool(!a.get(0).is_truthy()))),
    ("coalesce", 0..=ANY, |a| {
        Ok(a.0.iter().find(|value| value.is_truthy()).cloned().unwrap_or(Value::Nil))
    }),
    ("ternary", 3..=3, |a| Ok(a.get(usize::from(!a.flag(2)?)).clone())),
    ("fail", 1..=1, |a| Err(a.text(0)?.to_owned())),
    ("kindIs", 2..=2, |a| Ok(Value::Bool(a.text(0)? == kind(a.get(1))))),
    ("kindOf", 1..=1, |a| Ok(text(kind(a.get(0))))),
    ("atoi", 1..=1, |a| Ok(Value::Int(a.text(0)?.parse().unwrap_or(0)))),
    ("int", 1..=1, |a| Ok(Value::Int(cast(a.get(0))))),
    ("int64", 1..=1, |a| Ok(Value::Int(cast(a.get(0))))),
    ("add", 1..=ANY, |a| fold(a, i64::checked_add)),
    ("add1", 1..=1, |a| Ok(Value::Int(cast(a.get(0)).wrapping_add(1)))),
    ("sub", 2..=2, |a| fold(a, i64::checked_sub)),
    ("mul", 1..=ANY, |a| fold(a, i64::checked_mul)),
    ("div", 2..=2, |a| fold(a, i64::checked_div)),
    ("mod", 2..=2, |a| fold(a, i64::checked_rem)),
    ("max", 1..=ANY, |a| fold(a, |x, y| Some(x.max(y)))),
    ("min", 1..=ANY, |a| fold(a, |x, y| Some(x.min(y)))),
    ("b64enc", 1..=1, |a| Ok(text(BASE64_STANDARD.encode(a.text(0)?)))),
    ("b64dec", 1..=1, |a| {
        let bytes = BASE64_STANDARD.decode(a.text(0)?).map_err(|_| "this is not base64")?;
        Ok(text(String::from_utf8_lossy(&bytes)))
    }),
    ("sha1sum", 1..=1, |a| Ok(text(hex::encode(sha1::Sha1::digest(a.text(0)?))))),
    ("sha256sum", 1..=1, |a| Ok(text(hex::encode(sha2::Sha256::digest(a.text(0)?))))),
    ("toJson", 1..=1, |a| Ok(text(escape_html(&to_json(a.get(0)).to_string())))),
    ("toRawJson", 1..=1, |a| Ok(text(to_json(a.get(0)).to_string()))),
    ("toPrettyJson", 1..=1, |a| Ok(text(escape_html(&format!("{:#}", to_json(a.get(0))))))),
    ("fromJson", 1..=1, |a| {
        Ok(from_json(&serde_json::from_str(a.text(0)?).map_err(|cause| cause.to_string())?))
    }),
    ("toYaml", 1..=1, |a| {
        let yaml =
            serde_saphyr::to_string(&to_json(a.get(0))).map_err(|cause| cause.to_string())?;
        Ok(text(yaml.strip_suffix('\n').unwrap_or(&yaml)))
    }),
    ("fromYaml", 1..=1, |a| from_yaml(a.text(0)?, Json::Object(serde_json::Map::new()))),
    ("fromYamlArray", 1..=1, |a| from_yaml(a.text(0)?, Json::Array(Vec::new()))),
];

fn all() -> impl Iterator<Item = &'static Function> {
    [FUNCTIONS, strings::FUNCTIONS, collections::FUNCTIONS].into_iter().flatten()
}

pub(super) fn has(name: &str) -> bool {
    all().any(|(known, ..)| *known == name)
}

pub(super) fn functions(budget: &Budget) -> FuncMap {
    let bind = |(name, arity, function): &'static Function| {
        let budget = budget.clone();
        let checked = move |args: &[Value]| {
            if !arity.contains(&args.len()) {
                return Err(format!("{} is the wrong number of arguments", args.len()));
            }
            budget.spend(args.iter().filter_map(Value::len).sum())?;
            function(Args(args))
        };
        let bound: ValueFunc = Arc::new(move |args| {
            checked(args).map_err(|cause| TemplateError::Exec(format!("{name}: {cause}")))
        });
        ((*name).to_owned(), bound)
    };
    all().map(bind).collect()
}

#[cfg(test)]
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    all().map(|(name, ..)| *name)
}

/// The arguments of one call. A piped value is the last.
#[derive(Clone, Copy)]
pub(super) struct Args<'a>(pub(super) &'a [Value]);

impl<'a> Args<'a> {
    pub(super) fn get(self, n: usize) -> &'a Value {
        self.0.get(n).unwrap_or(&Value::Nil)
    }

    pub(super) fn after(self, n: usize) -> &'a [Value] {
        self.0.get(n + 1..).unwrap_or_default()
    }

    pub(super) fn text(self, n: usize) -> Result<&'a str, String> {
        self.get(n).as_str().ok_or_else(|| self.mismatch(n, "a string"))
    }

    pub(super) fn int(self, n: usize) -> Result<i64, String> {
        self.get(n).as_int().ok_or_else(|| self.mismatch(n, "a number"))
    }

    pub(super) fn count(self, n: usize) -> Result<usize, String> {
        usize::try_from(self.int(n)?).map_err(|_| format!("argument {} is negative", n + 1))
    }

    pub(super) fn flag(self, n: usize) -> Result<bool, String> {
        let Value::Bool(flag) = self.get(n) else { return Err(self.mismatch(n, "true or false")) };
        Ok(*flag)
    }

    pub(super) fn list(self, n: usize) -> Result<&'a [Value], String> {
        let Value::List(items) = self.get(n) else { return Err(self.mismatch(n, "a list")) };
        Ok(items)
    }

    pub(super) fn map(self, n: usize) -> Result<&'a Params, String> {
        static EMPTY: Params = Params::new();
        match self.get(n) {
            Value::Map(fields) => Ok(fields),
            Value::Nil => Ok(&EMPTY),
            _ => Err(self.mismatch(n, "a map")),
        }
    }

    fn mismatch(self, n: usize, expected: &str) -> String {
        match self.get(n) {
            Value::Nil => format!("argument {} is a parameter that does not exist", n + 1),
            other => format!("argument {} must be {expected}, and is a {}", n + 1, kind(other)),
        }
    }
}

/// The name that Go's reflection gives it.
fn kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::Bool(_) => "bool",
        Value::Int(_) | Value::Uint(_) => "int",
        Value::Float(_) => "float64",
        Value::String(_) => "string",
        Value::List(_) => "slice",
        Value::Map(_) => "map",
        Value::Function(_) => "func",
    }
}

/// Sprig reads whatever is no number as 0.
fn cast(value: &Value) -> i64 {
    match value {
        Value::Bool(flag) => i64::from(*flag),
        Value::String(text) => text.parse().unwrap_or(0),
        other => other.as_int().unwrap_or(0),
    }
}

fn fold(args: Args<'_>, step: fn(i64, i64) -> Option<i64>) -> Outcome {
    let result = args.after(0).iter().map(cast).try_fold(cast(args.get(0)), step);
    result.map(Value::Int).ok_or_else(|| "this overflows, or divides by zero".into())
}

/// Go's JSON does this, and a checksum of the text must come out the same.
fn escape_html(json: &str) -> String {
    json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}

fn from_yaml(text: &str, empty: Json) -> Outcome {
    let documents = yaml::documents(text.as_bytes()).map_err(|cause| cause.to_string())?;
    Ok(from_json(&documents.into_iter().next().map_or(empty, |document| document.value)))
}
