//! Template functions on numbers.

use gotmpl::Value;

use super::sprig::{ANY, Args, Function, Outcome};
use crate::{budget::check_size, params::text};

pub(super) const FUNCTIONS: &[Function] = &[
    ("atoi", 1..=1, |a| Ok(Value::Int(a.text(0)?.parse().unwrap_or(0)))),
    ("int", 1..=1, |a| Ok(Value::Int(whole(a.get(0))))),
    ("float64", 1..=1, |a| Ok(Value::Float(real(a.get(0))))),
    ("toDecimal", 1..=1, |a| {
        Ok(Value::Int(i64::from_str_radix(&a.get(0).to_string(), 8).unwrap_or(0)))
    }),
    ("add", 0..=ANY, |a| fold(a, i64::checked_add)),
    ("add1", 1..=1, |a| Ok(Value::Int(whole(a.get(0)).wrapping_add(1)))),
    ("sub", 2..=2, |a| fold(a, i64::checked_sub)),
    ("mul", 1..=ANY, |a| fold(a, i64::checked_mul)),
    ("div", 2..=2, |a| fold(a, i64::checked_div)),
    ("mod", 2..=2, |a| fold(a, i64::checked_rem)),
    ("max", 1..=ANY, |a| fold(a, |x, y| Some(x.max(y)))),
    ("min", 1..=ANY, |a| fold(a, |x, y| Some(x.min(y)))),
    ("addf", 0..=ANY, |a| fold_real(a, |x, y| decimal(x + y))),
    ("add1f", 1..=1, |a| Ok(Value::Float(decimal(real(a.get(0)) + 1.0)))),
    ("subf", 1..=ANY, |a| fold_real(a, |x, y| decimal(x - y))),
    ("mulf", 1..=ANY, |a| fold_real(a, |x, y| decimal(x * y))),
    ("divf", 1..=ANY, |a| fold_real(a, |x, y| decimal(x / y))),
    ("maxf", 1..=ANY, |a| fold_real(a, f64::max)),
    ("minf", 1..=ANY, |a| fold_real(a, f64::min)),
    ("ceil", 1..=1, |a| Ok(Value::Float(real(a.get(0)).ceil()))),
    ("floor", 1..=1, |a| Ok(Value::Float(real(a.get(0)).floor()))),
    ("round", 2..=3, |a| {
        let (scale, half) = (10_f64.powf(real(a.get(1))), a.0.get(2).map_or(0.5, real));
        let scaled = real(a.get(0)) * scale;
        Ok(Value::Float(
            if scaled.fract() >= half { scaled.ceil() } else { scaled.floor() } / scale,
        ))
    }),
    ("until", 1..=1, |a| Ok(Value::List(steps(0, a.int(0)?, a.int(0)?.signum())?.into()))),
    ("untilStep", 3..=3, |a| Ok(Value::List(steps(a.int(0)?, a.int(1)?, a.int(2)?)?.into()))),
    ("seq", 1..=3, |a| {
        let (start, end) = (if a.0.len() > 1 { a.int(0)? } else { 1 }, a.int(a.0.len() - 1)?);
        let direction = if end < start { -1 } else { 1 };
        let step = if a.0.len() > 2 { a.int(1)? } else { direction };
        let numbers = steps(start, end.saturating_add(direction), step)?;
        Ok(text(numbers.iter().map(Value::to_string).collect::<Vec<_>>().join(" ")))
    }),
];

/// Sprig reads whatever is no number as 0.
pub(super) fn whole(value: &Value) -> i64 {
    match value {
        Value::Bool(flag) => i64::from(*flag),
        Value::String(text) => parse_whole(text).unwrap_or(0),
        other => other.as_int().unwrap_or(0),
    }
}

/// As Go writes whole numbers, where a leading zero means octal. A fraction of zeros is dropped.
fn parse_whole(text: &str) -> Option<i64> {
    let (text, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (digits, base) =
        bases.iter().find_map(|(mark, base)| Some((digits.strip_prefix(mark)?, *base)))?;
    let number = i64::from_str_radix(digits, base).ok()?.checked_mul(sign);
    number.filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

fn real(value: &Value) -> f64 {
    match value {
        Value::Bool(flag) => f64::from(*flag),
        Value::String(text) => text.parse().unwrap_or(0.0),
        other => other.as_float().unwrap_or(0.0),
    }
}

/// Sprig computes in decimal, where 0.1 and 0.2 make 0.3. Fifteen digits hide the binary error.
fn decimal(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}

fn fold(args: Args<'_>, step: fn(i64, i64) -> Option<i64>) -> Outcome {
    let result = args.after(0).iter().map(whole).try_fold(whole(args.get(0)), step);
    result.map(Value::Int).ok_or_else(|| OUT_OF_RANGE.into())
}

fn fold_real(args: Args<'_>, step: fn(f64, f64) -> f64) -> Outcome {
    let result = args.after(0).iter().map(real).fold(real(args.get(0)), step);
    if result.is_finite() { Ok(Value::Float(result)) } else { Err(OUT_OF_RANGE.into()) }
}

const OUT_OF_RANGE: &str = "this overflows, or divides by zero";

/// From `start` to just short of `end`; nothing if `step` leads away from that.
fn steps(start: i64, end: i64, step: i64) -> Result<Vec<Value>, String> {
    if step == 0 || (end < start) != (step < 0) {
        return Ok(Vec::new());
    }
    let count = end.abs_diff(start).div_ceil(step.unsigned_abs());
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    check_size(count)?;
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    Ok(numbers.take(count).map(Value::Int).collect())
}
