//! Template functions on given dates and durations. None reads the clock, and local time is UTC.

use gotmpl::Value;
use jiff::{
    SignedDuration, Timestamp, Zoned,
    civil::Time,
    fmt::strtime,
    tz::{Offset, TimeZone},
};

use super::{
    numbers::whole,
    sprig::{Args, Function, Outcome},
};
use crate::params::text;

/// A date passes from one function to the next as the text that Go prints for it.
const PRINTED: &str = "%Y-%m-%d %H:%M:%S%.f +0000 UTC";
const HTML_DATE: &str = "2006-01-02";

/// The parts of Go's reference time as `strftime` spells them. The first that fits is meant.
#[rustfmt::skip]
const LAYOUT: &[(&str, &str)] = &[
    ("January", "%B"), ("Jan", "%b"), ("Monday", "%A"), ("Mon", "%a"), ("MST", "%Z"),
    ("2006", "%Y"), ("002", "%j"), ("01", "%m"), ("02", "%d"), ("03", "%I"), ("04", "%M"),
    ("05", "%S"), ("06", "%y"), ("15", "%H"), ("_2006", "_%Y"), ("_2", "%e"), ("1", "%-m"),
    ("2", "%-d"), ("3", "%-I"), ("4", "%-M"), ("5", "%-S"), ("PM", "%p"), ("pm", "%P"),
    ("-07:00", "%:z"), ("-0700", "%z"), ("Z07:00", "%:z"), ("Z0700", "%z"),
    (".000000000", "%.9f"), (".000000", "%.6f"), (".000", "%.3f"),
    (".999999999", "%.f"), (".999999", "%.f"), (".999", "%.f"), ("%", "%%"),
];

pub(super) const FUNCTIONS: &[Function] = &[
    ("date", 2..=2, |a| format(a.text(0)?, date(a, 1)?, "UTC")),
    ("dateInZone", 3..=3, |a| format(a.text(0)?, date(a, 1)?, a.text(2)?)),
    ("htmlDate", 1..=1, |a| format(HTML_DATE, date(a, 0)?, "UTC")),
    ("htmlDateInZone", 2..=2, |a| format(HTML_DATE, date(a, 0)?, a.text(1)?)),
    ("toDate", 2..=2, |a| {
        let (layout, written) = (a.text(0)?, a.text(1)?);
        let is_zulu = layout.contains("Z07") && written.ends_with('Z');
        parse(&strftime(layout, is_zulu), written).map(printed).map_err(|cause| cause.to_string())
    }),
    ("dateModify", 2..=2, |a| {
        let change: SignedDuration = a.text(0)?.parse().map_err(|_| "this is not a duration")?;
        date(a, 1)?.checked_add(change).map(printed).map_err(|cause| cause.to_string())
    }),
    ("unixEpoch", 1..=1, |a| Ok(text(date(a, 0)?.as_second().to_string()))),
    ("duration", 1..=1, |a| {
        let (sign, all) =
            (if whole(a.get(0)) < 0 { "-" } else { "" }, whole(a.get(0)).unsigned_abs());
        Ok(text(match (all / 3600, all / 60 % 60, all % 60) {
            (0, 0, seconds) => format!("{sign}{seconds}s"),
            (0, minutes, seconds) => format!("{sign}{minutes}m{seconds}s"),
            (hours, minutes, seconds) => format!("{sign}{hours}h{minutes}m{seconds}s"),
        }))
    }),
    ("durationRound", 1..=1, |a| {
        const DAY: u64 = 86_400;
        let length = a.text(0).ok().and_then(|written| written.parse().ok());
        let length = length.unwrap_or(SignedDuration::from_nanos(whole(a.get(0))));
        let seconds = length.unsigned_abs().as_secs();
        let units =
            [(365 * DAY, "y"), (30 * DAY, "mo"), (DAY, "d"), (3600, "h"), (60, "m"), (1, "s")];
        let unit = units.into_iter().find(|(size, _)| seconds > *size);
        Ok(text(unit.map_or("0s".into(), |(size, name)| format!("{}{name}", seconds / size))))
    }),
];

/// Sprig takes any other argument for the present moment.
fn date(args: Args<'_>, n: usize) -> Result<Timestamp, String> {
    let date = match args.get(n) {
        Value::String(printed) => parse(PRINTED, printed).ok(),
        other => other.as_int().and_then(|seconds| Timestamp::from_second(seconds).ok()),
    };
    date.ok_or_else(|| format!("argument {} must come from toDate, or count seconds", n + 1))
}

fn printed(date: Timestamp) -> Value {
    text(date.strftime(PRINTED).to_string())
}

fn parse(format: &str, written: &str) -> Result<Timestamp, jiff::Error> {
    let parsed = strtime::parse(format, written)?;
    let civil = parsed.to_date()?.to_datetime(parsed.to_time().unwrap_or(Time::midnight()));
    parsed.offset().unwrap_or(Offset::UTC).to_timestamp(civil)
}

fn format(layout: &str, date: Timestamp, zone: &str) -> Outcome {
    let date = Zoned::new(date, TimeZone::get(zone).unwrap_or(TimeZone::UTC));
    let format = strftime(layout, date.offset() == Offset::UTC);
    strtime::format(format, &date).map(text).map_err(|cause| cause.to_string())
}

/// `is_zulu` says that an offset in the form `Z07:00` is just the letter.
fn strftime(mut layout: &str, is_zulu: bool) -> String {
    let mut format = String::new();
    while let Some(letter) = layout.chars().next() {
        let literal = &layout[..letter.len_utf8()];
        let known = LAYOUT.iter().find(|(part, _)| layout.starts_with(part));
        let (part, directive) = known.copied().unwrap_or((literal, literal));
        format.push_str(if is_zulu && letter == 'Z' { literal } else { directive });
        layout = &layout[part.len()..];
    }
    format
}
