//! Sprig's functions, and Argo CD's own. All are pure, so that a set renders the same each time.

use std::{ops::RangeInclusive, sync::Arc};

use gotmpl::{FuncMap, TemplateError, Value, ValueFunc};

use super::{collections, dates, encodings, numbers, strings, versions, words};
use crate::{
    budget::Budget,
    params::{Params, text},
};

pub(super) type Outcome = Result<Value, String>;
/// A name, how many arguments it takes, and what it does.
pub(super) type Function = (&'static str, RangeInclusive<usize>, fn(Args<'_>) -> Outcome);
pub(super) const ANY: usize = usize::MAX;

const FUNCTIONS: &[Function] = &[
    ("default", 1..=ANY, |a| Ok(a.get(usize::from(a.get(1).is_truthy())).clone())),
    ("empty", 1..=1, |a| Ok(Value::Bool(!a.get(0).is_truthy()))),
    ("coalesce", 0..=ANY, |a| {
        Ok(a.0.iter().find(|value| value.is_truthy()).cloned().unwrap_or(Value::Nil))
    }),
    ("ternary", 3..=3, |a| Ok(a.get(usize::from(!a.flag(2)?)).clone())),
    ("fail", 1..=1, |a| Err(a.text(0)?.to_owned())),
    ("kindIs", 2..=2, |a| Ok(Value::Bool(a.text(0)? == kind(a.get(1))))),
    ("kindOf", 1..=1, |a| Ok(text(kind(a.get(0))))),
    ("typeOf", 1..=1, |a| Ok(text(go_type(a.get(0))))),
    ("typeIs", 2..=2, |a| Ok(Value::Bool(a.text(0)? == go_type(a.get(1))))),
    ("all", 0..=ANY, |a| Ok(Value::Bool(a.0.iter().all(Value::is_truthy)))),
    ("any", 0..=ANY, |a| Ok(Value::Bool(a.0.iter().any(Value::is_truthy)))),
    ("deepEqual", 2..=2, |a| Ok(Value::Bool(a.get(0) == a.get(1)))),
    ("deepCopy", 1..=1, |a| Ok(a.get(0).clone())),
    ("hello", 0..=0, |_| Ok(text("Hello!"))),
];

/// Other names for the same functions. A `must` form differs only in how Go reports its failure.
#[rustfmt::skip]
const ALIASES: &[(&str, &[&str])] = &[
    ("append", &["push", "mustAppend", "mustPush"]), ("prepend", &["mustPrepend"]),
    ("first", &["mustFirst"]), ("last", &["mustLast"]), ("rest", &["mustRest"]),
    ("initial", &["mustInitial"]), ("reverse", &["mustReverse"]), ("uniq", &["mustUniq"]),
    ("without", &["mustWithout"]), ("has", &["mustHas"]), ("compact", &["mustCompact"]),
    ("chunk", &["mustChunk"]), ("list", &["tuple"]), ("deepCopy", &["mustDeepCopy"]),
    ("merge", &["mustMerge"]), ("mergeOverwrite", &["mustMergeOverwrite"]),
    ("toJson", &["mustToJson"]), ("toRawJson", &["mustToRawJson"]),
    ("toPrettyJson", &["mustToPrettyJson"]), ("regexMatch", &["mustRegexMatch"]),
    ("regexFind", &["mustRegexFind"]), ("regexFindAll", &["mustRegexFindAll"]),
    ("regexSplit", &["mustRegexSplit"]), ("regexReplaceAll", &["mustRegexReplaceAll"]),
    ("regexReplaceAllLiteral", &["mustRegexReplaceAllLiteral"]), ("trimAll", &["trimall"]),
    ("base", &["osBase"]), ("dir", &["osDir"]), ("ext", &["osExt"]), ("clean", &["osClean"]),
    ("isAbs", &["osIsAbs"]), ("int", &["int64"]), ("max", &["biggest"]),
    ("typeIs", &["typeIsLike"]), ("toDate", &["mustToDate"]), ("dateInZone", &["date_in_zone"]),
    ("dateModify", &["date_modify", "mustDateModify", "must_date_modify"]),
];

/// The rest of Sprig, with why it is refused.
#[rustfmt::skip]
const REFUSED: &[(&str, &[&str])] = &[
    (
        "its result differs at each call, so the Applications would be rewritten for ever; derive \
         the value from a parameter, as with sha256sum",
        &[
            "now", "ago", "randAlpha", "randAlphaNum", "randAscii", "randNumeric", "randInt",
            "randBytes", "shuffle", "uuidv4", "bcrypt", "htpasswd", "encryptAES", "genPrivateKey",
            "genCA", "genCAWithKey", "genSelfSignedCert", "genSelfSignedCertWithKey",
            "genSignedCert", "genSignedCertWithKey",
        ],
    ),
    (
        "it would put a key or password into an Application; keep that in a Secret",
        &["derivePassword", "decryptAES", "buildCustomCert"],
    ),
    ("it reads the controller's surroundings, which Argo CD forbids too", &["env", "expandenv", "getHostByName"]),
];

fn listing(table: &[(&'static str, &[&str])], name: &str) -> Option<&'static str> {
    table.iter().find(|(_, names)| names.contains(&name)).map(|(heading, _)| *heading)
}

fn all() -> impl Iterator<Item = &'static Function> {
    let tables = [
        FUNCTIONS,
        collections::FUNCTIONS,
        dates::FUNCTIONS,
        encodings::FUNCTIONS,
        numbers::FUNCTIONS,
        strings::FUNCTIONS,
        versions::FUNCTIONS,
        words::FUNCTIONS,
    ];
    tables.into_iter().flatten()
}

/// The name under which [`functions`] has the function that a template calls `name`.
pub(super) fn resolve(name: &str) -> Result<&'static str, String> {
    let known = all().map(|(known, ..)| *known).find(|known| *known == name);
    known.or_else(|| listing(ALIASES, name)).ok_or_else(|| match listing(REFUSED, name) {
        Some(why) => format!("the function {name:?} is not supported, as {why}"),
        None => {
            format!("the function {name:?} is not supported; if it is a parameter, write .{name}")
        }
    })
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

/// The name of its type in Go.
fn go_type(value: &Value) -> &'static str {
    match value {
        Value::Nil => "<nil>",
        Value::List(_) => "[]interface {}",
        Value::Map(_) => "map[string]interface {}",
        other => kind(other),
    }
}
