//! Answering a name that is mistyped, or that stands for two things.

use anyhow::anyhow;
use towline_schema::meta::ObjectKey;

use super::terminal::printable;

/// The error for a name that is not there, with the name that was perhaps meant.
pub(crate) fn not_found(what: &str, key: &ObjectKey, hint: Option<&str>) -> anyhow::Error {
    let way_out = match hint {
        Some(hint) => format!("did you mean {hint}?"),
        None => "`towline status -A` lists what there is".to_owned(),
    };
    anyhow!("there is {what} named {} in namespace {}; {way_out}", key.name, key.namespace)
}

/// Tells that an Application and a set share a name, and what the command has made of that.
pub(crate) fn note_namesakes(key: &ObjectKey, choice: &str) {
    let key = printable(&key.to_string());
    eprintln!(
        "note: {key} is both an Application and an ApplicationSet, and {choice}. \
         To choose, write application/{key} or applicationset/{key}."
    );
}

/// The candidate that `name` is most likely a slip for.
pub(crate) fn nearest<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const LEAST_LIKENESS: f64 = 0.5;
    let name = name.to_lowercase();
    let likeness = |candidate: &str| {
        let by_edits = strsim::normalized_damerau_levenshtein(&name, candidate);
        if candidate.contains(&name) { by_edits.max(LEAST_LIKENESS) } else { by_edits }
    };
    let scored = names.map(|candidate| (likeness(candidate), candidate));
    let best = scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)))?;
    (best.0 >= LEAST_LIKENESS).then_some(best.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_finds_the_name_that_was_meant() {
        let names = ["guestbook", "guestbook-east", "billing-production-eu"];
        let cases = [
            ("gusetbook", Some("guestbook")),
            ("Guestbook", Some("guestbook")),
            ("guestbook-est", Some("guestbook-east")),
            ("billing", Some("billing-production-eu")),
            ("shop", None),
        ];
        for (typed, expected) in cases {
            assert_eq!(nearest(typed, names.into_iter()), expected, "{typed}");
        }
    }
}
