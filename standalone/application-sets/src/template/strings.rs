//! Template functions on text. Those that can multiply it check its size first.

use gotmpl::Value;
use regex::Regex;

use super::sprig::{ANY, Args, Function, Outcome};
use crate::{
    budget::check_size,
    params::{map, normalize, slug, text, texts},
    pattern,
};

pub(super) const FUNCTIONS: &[Function] = &[
    ("lower", 1..=1, |a| Ok(text(a.text(0)?.to_lowercase()))),
    ("upper", 1..=1, |a| Ok(text(a.text(0)?.to_uppercase()))),
    ("title", 1..=1, |a| Ok(text(title(a.text(0)?)))),
    ("trim", 1..=1, |a| Ok(text(a.text(0)?.trim()))),
    ("trimAll", 2..=2, |a| {
        let cut = a.text(0)?;
        Ok(text(a.text(1)?.trim_matches(|c| cut.contains(c))))
    }),
    ("trimPrefix", 2..=2, |a| Ok(text(a.text(1)?.strip_prefix(a.text(0)?).unwrap_or(a.text(1)?)))),
    ("trimSuffix", 2..=2, |a| Ok(text(a.text(1)?.strip_suffix(a.text(0)?).unwrap_or(a.text(1)?)))),
    ("nospace", 1..=1, |a| Ok(text(a.text(0)?.replace(char::is_whitespace, "")))),
    ("contains", 2..=2, |a| Ok(Value::Bool(a.text(1)?.contains(a.text(0)?)))),
    ("hasPrefix", 2..=2, |a| Ok(Value::Bool(a.text(1)?.starts_with(a.text(0)?)))),
    ("hasSuffix", 2..=2, |a| Ok(Value::Bool(a.text(1)?.ends_with(a.text(0)?)))),
    ("trunc", 2..=2, |a| {
        let (count, whole) = (a.int(0)?, a.text(1)?);
        let length = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        let start = if count < 0 { whole.len().saturating_sub(length) } else { 0 };
        Ok(text(bytes(whole, start, start.saturating_add(length))))
    }),
    ("substr", 3..=3, |a| {
        let bound =
            |n, otherwise| a.int(n).map(|index| usize::try_from(index).unwrap_or(otherwise));
        Ok(text(bytes(a.text(2)?, bound(0, 0)?, bound(1, usize::MAX)?)))
    }),
    ("replace", 3..=3, |a| replace(a.text(2)?, a.text(0)?, a.text(1)?).map(text)),
    ("repeat", 2..=2, |a| repeat(a.text(1)?, a.count(0)?).map(text)),
    ("indent", 2..=2, |a| indent(a).map(text)),
    ("nindent", 2..=2, |a| Ok(text(format!("\n{}", indent(a)?)))),
    ("toString", 1..=1, |a| Ok(text(a.get(0).to_string()))),
    ("cat", 0..=ANY, |a| Ok(spaced(a, |word| word))),
    ("quote", 0..=ANY, |a| Ok(spaced(a, |word| serde_json::Value::String(word).to_string()))),
    ("squote", 0..=ANY, |a| Ok(spaced(a, |word| format!("'{word}'")))),
    ("splitList", 2..=2, |a| Ok(Value::List(split(a)?.map(text).collect()))),
    ("split", 2..=2, |a| Ok(numbered(split(a)?))),
    ("splitn", 3..=3, |a| Ok(numbered(a.text(2)?.splitn(most(a, 1)?, a.text(0)?)))),
    ("base", 1..=1, |a| Ok(text(base(a.text(0)?)))),
    ("dir", 1..=1, |a| {
        let path = a.text(0)?;
        Ok(text(clean(path.rfind('/').map_or("", |slash| &path[..=slash]))))
    }),
    ("clean", 1..=1, |a| Ok(text(clean(a.text(0)?)))),
    ("isAbs", 1..=1, |a| Ok(Value::Bool(a.text(0)?.starts_with('/')))),
    ("ext", 1..=1, |a| {
        let name = a.text(0)?.rsplit('/').next().unwrap_or_default();
        Ok(text(name.rfind('.').map_or("", |dot| &name[dot..])))
    }),
    ("regexMatch", 2..=2, |a| Ok(Value::Bool(pattern(a)?.is_match(a.text(1)?)))),
    ("regexFind", 2..=2, |a| {
        Ok(text(pattern(a)?.find(a.text(1)?).map_or("", |found| found.as_str())))
    }),
    ("regexFindAll", 3..=3, |a| {
        let (pattern, most) = (pattern(a)?, most(a, 2)?);
        let found = pattern.find_iter(a.text(1)?).take(most);
        Ok(Value::List(found.map(|found| text(found.as_str())).collect()))
    }),
    ("regexSplit", 3..=3, |a| {
        Ok(Value::List(pattern(a)?.splitn(a.text(1)?, most(a, 2)?).map(text).collect()))
    }),
    ("regexReplaceAll", 3..=3, |a| regex_replace(a, a.text(2)?)),
    ("regexReplaceAllLiteral", 3..=3, |a| regex_replace(a, &a.text(2)?.replace('$', "$$"))),
    ("regexQuoteMeta", 1..=1, |a| {
        // Go escapes fewer letters than the regex crate does.
        let backslash = |letter| r"\.+*?()|[]{}^$".contains(letter).then_some('\\');
        let letters = a.text(0)?.chars().flat_map(|it| backslash(it).into_iter().chain([it]));
        Ok(text(letters.collect::<String>()))
    }),
    ("normalize", 1..=1, |a| Ok(text(normalize(a.text(0)?)))),
    ("slugify", 1..=3, slugify),
];

fn title(words: &str) -> String {
    let ends_word = |c: char| !c.is_alphanumeric() && c != '_';
    let capitalised = words.split_inclusive(ends_word).flat_map(|word| {
        let mut letters = word.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters)
    });
    capitalised.collect()
}

/// Go counts bytes. A letter that the cut would split is left out.
pub(super) fn bytes(whole: &str, start: usize, end: usize) -> &str {
    whole.get(whole.ceil_char_boundary(start)..whole.floor_char_boundary(end)).unwrap_or("")
}

fn replace(whole: &str, old: &str, new: &str) -> Result<String, String> {
    check_size(whole.matches(old).count().saturating_mul(new.len()))?;
    Ok(whole.replace(old, new))
}

fn repeat(part: &str, count: usize) -> Result<String, String> {
    check_size(part.len().saturating_mul(count))?;
    Ok(part.repeat(count))
}

fn indent(args: Args<'_>) -> Result<String, String> {
    let margin = repeat(" ", args.count(0)?)?;
    let rest = replace(args.text(1)?, "\n", &format!("\n{margin}"))?;
    Ok(margin + &rest)
}

fn spaced(args: Args<'_>, wrap: fn(String) -> String) -> Value {
    let words = args.0.iter().filter(|word| !matches!(word, Value::Nil));
    text(words.map(|word| wrap(word.to_string())).collect::<Vec<_>>().join(" "))
}

fn split(args: Args<'_>) -> Result<impl Iterator<Item = &str>, String> {
    let separator = args.text(0)?;
    Ok(args.text(1)?.split(separator).filter(move |part| !separator.is_empty() || !part.is_empty()))
}

fn numbered<'a>(parts: impl Iterator<Item = &'a str>) -> Value {
    map(texts(parts.enumerate().map(|(n, part)| (format!("_{n}"), part))))
}

fn base(path: &str) -> &str {
    let last = path.split('/').rfind(|part| !part.is_empty());
    last.unwrap_or(if path.is_empty() { "." } else { "/" })
}

fn clean(path: &str) -> String {
    let is_rooted = path.starts_with('/');
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if is_rooted || parts.last().is_some_and(|last| *last != "..") => {
                parts.pop();
            }
            part => parts.push(part),
        }
    }
    match (is_rooted, parts.join("/")) {
        (true, dir) => format!("/{dir}"),
        (false, dir) if dir.is_empty() => ".".into(),
        (false, dir) => dir,
    }
}

fn pattern(args: Args<'_>) -> Result<Regex, String> {
    pattern::compile(args.text(0)?)
}

/// A negative count means all.
fn most(args: Args<'_>, n: usize) -> Result<usize, String> {
    Ok(usize::try_from(args.int(n)?).unwrap_or(usize::MAX))
}

fn regex_replace(args: Args<'_>, replacement: &str) -> Outcome {
    let (whole, groups) = (args.text(1)?, replacement.matches('$').count());
    let (mut replaced, mut done) = (String::new(), 0);
    for captures in pattern(args)?.captures_iter(whole) {
        let Some(found) = captures.get(0) else { continue };
        check_size(replaced.len().saturating_add(groups.saturating_mul(found.len())))?;
        replaced.push_str(&whole[done..found.start()]);
        captures.expand(replacement, &mut replaced);
        done = found.end();
    }
    Ok(text(replaced + &whole[done..]))
}

/// `slugify [LENGTH [AT_A_DASH]] NAME`
fn slugify(args: Args<'_>) -> Outcome {
    let last = args.0.len() - 1;
    let length = if last > 0 { args.count(0)? } else { 50 };
    let cuts_at_a_dash = last < 2 || args.flag(1)?;
    Ok(text(slug(args.text(last)?, length, cuts_at_a_dash)))
}
