//! Template functions on lists and maps.

use std::collections::HashSet;

use gotmpl::Value;

use super::{
    numbers::whole,
    sprig::{ANY, Args, Function, Outcome},
};
use crate::{
    budget::check_size,
    params::{self, Params, map, text, to_json},
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("index", 1..=ANY, index),
    ("list", 0..=ANY, |a| Ok(list(a.0))),
    ("first", 1..=1, |a| Ok(a.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    ("last", 1..=1, |a| Ok(a.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    ("rest", 1..=1, |a| Ok(list(a.list(0)?.iter().skip(1)))),
    ("initial", 1..=1, |a| Ok(list(a.list(0)?.iter().rev().skip(1).rev()))),
    ("reverse", 1..=1, |a| Ok(list(a.list(0)?.iter().rev()))),
    ("append", 2..=2, |a| Ok(list(a.list(0)?.iter().chain(a.after(0))))),
    ("prepend", 2..=2, |a| Ok(list(a.after(0).iter().chain(a.list(0)?)))),
    ("concat", 0..=ANY, |a| {
        let lists = (0..a.0.len()).map(|n| a.list(n)).collect::<Result<Vec<_>, _>>()?;
        check_size(lists.iter().map(|list| list.len()).sum())?;
        Ok(list(lists.into_iter().flatten()))
    }),
    ("compact", 1..=1, |a| Ok(list(a.list(0)?.iter().filter(|item| item.is_truthy())))),
    ("without", 1..=ANY, |a| Ok(list(a.list(0)?.iter().filter(|item| !a.after(0).contains(item))))),
    ("uniq", 1..=1, |a| {
        let mut seen = HashSet::new();
        Ok(list(a.list(0)?.iter().filter(|item| seen.insert(to_json(item).to_string()))))
    }),
    ("has", 2..=2, |a| Ok(Value::Bool(a.get(1).is_truthy() && a.list(1)?.contains(a.get(0))))),
    ("chunk", 2..=2, |a| {
        Ok(Value::List(a.list(1)?.chunks(a.count(0)?.max(1)).map(list).collect()))
    }),
    ("mustSlice", 1..=3, |a| {
        let bound = |n: usize| a.0.get(n).map(whole);
        a.get(0).slice(bound(1), bound(2)).map_err(|cause| cause.to_string())
    }),
    ("join", 2..=2, |a| {
        let (separator, words) = (a.text(0)?, words(a.get(1)));
        check_size(separator.len().saturating_mul(words.len()))?;
        Ok(text(words.join(separator)))
    }),
    ("toStrings", 1..=1, |a| Ok(Value::List(words(a.get(0)).iter().map(text).collect()))),
    ("sortAlpha", 1..=1, |a| {
        let mut words = words(a.get(0));
        words.sort_unstable();
        Ok(Value::List(words.iter().map(text).collect()))
    }),
    ("dict", 0..=ANY, |a| {
        let value = |pair: &[Value]| pair.get(1).cloned().unwrap_or_else(|| text(""));
        Ok(map(a.0.chunks(2).map(|pair| (pair[0].to_string().into(), value(pair))).collect()))
    }),
    ("get", 2..=2, |a| Ok(a.map(0)?.get(a.text(1)?).cloned().unwrap_or_else(|| text("")))),
    ("hasKey", 2..=2, |a| Ok(Value::Bool(a.map(0)?.contains_key(a.text(1)?)))),
    ("keys", 0..=ANY, |a| {
        Ok(Value::List(maps(a, 0)?.into_iter().flat_map(Params::keys).map(text).collect()))
    }),
    ("pluck", 1..=ANY, |a| {
        let key = a.text(0)?;
        Ok(list(maps(a, 1)?.into_iter().filter_map(|fields| fields.get(key))))
    }),
    ("set", 3..=3, |a| {
        let mut fields = a.map(0)?.clone();
        fields.insert(a.text(1)?.into(), a.get(2).clone());
        Ok(map(fields))
    }),
    ("unset", 2..=2, |a| filter(a, false)),
    ("merge", 1..=ANY, |a| Ok(map(maps(a, 1)?.into_iter().fold(a.map(0)?.clone(), fill_gaps)))),
    ("mergeOverwrite", 1..=ANY, |a| {
        Ok(map(maps(a, 0)?.into_iter().fold(Params::new(), |all, over| params::merge(over, &all))))
    }),
    ("values", 1..=1, |a| Ok(list(a.map(0)?.values()))),
    ("pick", 1..=ANY, |a| filter(a, true)),
    ("omit", 1..=ANY, |a| filter(a, false)),
    ("dig", 3..=ANY, |a| {
        let keys = a.0.len() - 2;
        let mut found = Some(a.get(keys + 1));
        for n in 0..keys {
            let key = a.text(n)?;
            found = found.and_then(|value| value.field(key));
        }
        Ok(found.unwrap_or(a.get(keys)).clone())
    }),
];

fn list<'a>(items: impl IntoIterator<Item = &'a Value>) -> Value {
    Value::List(items.into_iter().cloned().collect())
}

fn words(value: &Value) -> Vec<String> {
    let items =
        if let Value::List(items) = value { &items[..] } else { std::slice::from_ref(value) };
    items.iter().filter(|item| !matches!(item, Value::Nil)).map(Value::to_string).collect()
}

/// The functions that change their first argument in Go, where maps are shared.
pub(super) const CHANGING: [&str; 4] = ["set", "unset", "merge", "mergeOverwrite"];

fn maps(args: Args<'_>, first: usize) -> Result<Vec<&Params>, String> {
    (first..args.0.len()).map(|n| args.map(n)).collect()
}

/// Takes from `defaults` what `fields` lacks, or has empty.
fn fill_gaps(mut fields: Params, defaults: &Params) -> Params {
    for (name, default) in defaults {
        let value = match (fields.get(name), default) {
            (Some(Value::Map(own)), Value::Map(more)) => map(fill_gaps((**own).clone(), more)),
            (Some(own), _) if own.is_truthy() => continue,
            (_, Value::Nil) => continue,
            _ => default.clone(),
        };
        fields.insert(name.clone(), value);
    }
    fields
}

fn filter(args: Args<'_>, keeps_named: bool) -> Outcome {
    let is_named = |key: &str| args.after(0).iter().any(|name| name.as_str() == Some(key));
    let mut fields = args.map(0)?.clone();
    fields.retain(|key, _| is_named(key) == keeps_named);
    Ok(map(fields))
}

/// Go's own, in which a label that is missing reads as the empty string.
fn index(args: Args<'_>) -> Outcome {
    args.after(0).iter().try_fold(args.get(0).clone(), |whole, key| {
        match (whole.index(key).map_err(|cause| cause.to_string())?, &whole) {
            (Value::Nil, Value::Map(fields))
                if fields.values().all(|field| field.as_str().is_some()) =>
            {
                Ok(text(""))
            }
            (found, _) => Ok(found),
        }
    })
}
