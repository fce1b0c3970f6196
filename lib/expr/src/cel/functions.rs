//! Which functions exist, and those that we run ourselves: the libraries lack them, get them
//! wrong, or would copy a whole object to answer.

use std::ops::RangeInclusive;

use kube_cel::cel::common::ast::{CallExpr, Expr};
use kube_cel::cel::objects::Key;
use kube_cel::cel::{IdedExpr, Value};

use super::value::{self, as_optional, no_overload, optional, undeclared};
use super::{library, text};
use crate::Error;
use crate::limits::Meter;
use crate::regex::Regexes;

/// Names, and how many arguments they take.
type Signatures = &'static [(RangeInclusive<usize>, &'static str)];

/// Called as `name(…)`. This and [`METHODS`] are what OCM offers, so a rule works on both agents.
const FUNCTIONS: Signatures = &[
    (0..=0, "optional.none"),
    (0..=0, "format.byte format.date format.datetime format.labelValue format.qualifiedName"),
    (0..=0, "format.dns1035Label format.dns1035LabelPrefix format.dns1123Label format.uri"),
    (0..=0, "format.dns1123LabelPrefix format.dns1123Subdomain format.dns1123SubdomainPrefix"),
    (0..=0, "format.uuid"),
    (1..=1, "bool bytes double duration dyn int size string timestamp type uint hasConditions"),
    (1..=1, "optional.of optional.ofNonZeroValue optional.unwrap strings.quote format.named"),
    (1..=1, "url isURL quantity isQuantity sign ip isIP ip.isCanonical cidr isCIDR"),
    (1..=1, "semver isSemver"),
    (2..=2, "matches"),
];

/// Called as `value.name(…)`.
const METHODS: Signatures = &[
    (0..=0, "size hasValue value first last unwrapOpt lowerAscii upperAscii trim reverse"),
    (0..=0, "getFullYear getMonth getDayOfYear getDayOfMonth getDate getDayOfWeek"),
    (0..=0, "getHours getMinutes getSeconds getMilliseconds isSorted sum min max"),
    (0..=0, "getScheme getHost getHostname getPort getEscapedPath getQuery major minor patch"),
    (0..=0, "isInteger asInteger asApproximateFloat family ip masked prefixLength"),
    (0..=0, "isLoopback isUnspecified isLinkLocalMulticast isLinkLocalUnicast isGlobalUnicast"),
    (0..=1, "join"),
    (1..=1, "contains startsWith endsWith matches find charAt format or orValue validate"),
    (1..=1, "add sub compareTo isGreaterThan isLessThan containsIP containsCIDR"),
    (1..=2, "findAll indexOf lastIndexOf split substring"),
    (2..=3, "replace"),
];

fn signatures(
    table: Signatures,
) -> impl Iterator<Item = (&'static str, &'static RangeInclusive<usize>)> {
    table.iter().flat_map(|(arity, names)| names.split(' ').map(move |name| (name, arity)))
}

/// The function's full name and its receiver. `optional.of(x)` parses as a method of `optional`.
pub(super) fn callee(call: &CallExpr) -> (&str, Option<&IdedExpr>) {
    let target = call.target.as_deref();
    if let Some(Expr::Ident(prefix)) = target.map(|target| &target.expr)
        && matches!(prefix.as_str(), "format" | "ip" | "optional" | "strings")
        && let Some((name, _)) = signatures(FUNCTIONS)
            .find(|(name, _)| name.split_once('.') == Some((prefix, &call.func_name)))
    {
        return (name, None);
    }
    (&call.func_name, target)
}

pub(super) fn check_call(name: &str, method: bool, arguments: usize) -> Result<(), Error> {
    match signatures(if method { METHODS } else { FUNCTIONS }).find(|known| known.0 == name) {
        Some((_, arity)) if arity.contains(&arguments) => Ok(()),
        Some(_) => Err(Error::compile(format!("'{name}' does not take {arguments} argument(s)"))),
        None => Err(undeclared(name)),
    }
}

/// Calls a function. A method's receiver is the first of the values.
pub(super) fn call(
    name: &str,
    method: bool,
    values: &[Value],
    regexes: &mut Regexes,
    meter: &mut Meter,
) -> Result<Value, Error> {
    use Value::{Bool, Bytes, Int, List, Map, String as Text};
    for value in values {
        if let Text(text) = value {
            meter.charge_bytes(text.len())?;
        }
    }
    let size = |size: usize| Int(size.try_into().unwrap_or(i64::MAX));
    let inner = |value| {
        as_optional(value).map(|optional| optional.value()).ok_or_else(|| no_overload(name, values))
    };
    let at_most = |argument: &[Value]| match argument {
        [] => Ok(usize::MAX),
        [Int(most)] => Ok(usize::try_from(*most).unwrap_or(usize::MAX)),
        _ => Err(no_overload(name, values)),
    };
    Ok(match (name, values) {
        ("dyn", [value]) | ("bool", [value @ Bool(_)]) | ("bytes", [value @ Bytes(_)]) => {
            value.clone()
        }
        ("type", [value]) => value::type_of(value),
        ("size", [Text(text)]) => size(text.chars().count()),
        ("size", [Bytes(bytes)]) => size(bytes.len()),
        ("size", [List(items)]) => size(items.len()),
        ("size", [Map(map)]) => size(map.map.len()),
        ("string", [value @ (Bool(_) | Value::Timestamp(_) | Value::Duration(_))]) => {
            text::show(value, meter)?.into()
        }
        ("int", [Value::Timestamp(time)]) => Int(time.timestamp()),
        ("bool", [Text(text)]) => match text.as_str() {
            "1" | "t" | "true" | "True" | "TRUE" => Bool(true),
            "0" | "f" | "false" | "False" | "FALSE" => Bool(false),
            _ => return Err(Error::evaluation("bool: the string is neither true nor false")),
        },
        ("hasConditions", [value]) => Bool(has_conditions(value)),
        ("contains", [Text(text), Text(part)]) => Bool(text.contains(part.as_str())),
        ("optional.none", []) => optional(None),
        ("optional.of", [value]) => optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => optional((!value.is_zero()).then(|| value.clone())),
        ("optional.unwrap" | "unwrapOpt", [List(items)]) => {
            meter.charge(items.len())?;
            let present = items.iter().filter_map(|item| inner(item).transpose());
            value::list(present.map(Result::<&Value, _>::cloned).collect::<Result<_, _>>()?)
        }
        ("hasValue", [value]) => Bool(inner(value)?.is_some()),
        ("value", [value]) => {
            inner(value)?.ok_or_else(|| Error::evaluation("optional.none() dereference"))?.clone()
        }
        ("first", [List(items)]) => optional(items.first().cloned()),
        ("last", [List(items)]) => optional(items.last().cloned()),
        ("matches", [Text(text), Text(pattern)]) => {
            Bool(!regexes.find(pattern, text, 1, meter)?.is_empty())
        }
        ("find", [Text(text), Text(pattern)]) => {
            regexes.find(pattern, text, 1, meter)?.concat().into()
        }
        ("findAll", [Text(text), Text(pattern), most @ ..]) => {
            let most = at_most(most)?;
            value::list(
                regexes.find(pattern, text, most, meter)?.into_iter().map(Value::from).collect(),
            )
        }
        ("split", [Text(text), Text(separator), most @ ..]) if separator.is_empty() => {
            meter.charge(text.len() * library::ITEM_COST)?;
            let most = at_most(most)?;
            let parts = text.char_indices().take(most).enumerate().map(|(index, (at, c))| {
                if index + 1 == most { text[at..].into() } else { c.to_string().into() }
            });
            value::list(parts.collect())
        }
        ("sum", [List(items)]) => sum(items, meter)?,
        (
            "bool" | "contains" | "size" | "first" | "last" | "matches" | "find" | "findAll"
            | "optional.unwrap" | "unwrapOpt",
            _,
        ) => return Err(no_overload(name, values)),
        _ => library::call(name, method, values, meter)?,
    })
}

fn sum(items: &[Value], meter: &mut Meter) -> Result<Value, Error> {
    meter.charge(items.len())?;
    let Some((first, rest)) = items.split_first() else { return Ok(Value::Int(0)) };
    if !matches!(first, Value::Int(_) | Value::UInt(_) | Value::Float(_) | Value::Duration(_)) {
        return Err(no_overload("sum", [first]));
    }
    (rest.iter().try_fold(first.clone(), |sum, item| sum + item.clone()))
        .map_err(|_| Error::evaluation("sum: overflow, or items of different types"))
}

fn has_conditions(status: &Value) -> bool {
    let Value::Map(status) = status else { return false };
    matches!(status.get(&Key::from("conditions")), Some(Value::List(items)) if !items.is_empty())
}

#[cfg(test)]
pub(super) fn every_call() -> impl Iterator<Item = (&'static str, bool, usize)> {
    [(FUNCTIONS, false), (METHODS, true)].into_iter().flat_map(|(table, method)| {
        signatures(table)
            .flat_map(move |(name, arity)| arity.clone().map(move |n| (name, method, n)))
    })
}
