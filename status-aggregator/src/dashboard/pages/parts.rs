//! What more than one page shows.

use jiff::Timestamp;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{
    HeldDeletion, Row, Verdict, age,
    dashboard::request::{Query, Refusal},
    short_revision,
};

const SHOWN_HOLDS: usize = 20;

/// Each verdict has a shape and a word of its own, so colour only repeats them.
pub(super) fn badge(verdict: Verdict) -> Markup {
    badge_saying(verdict, verdict.as_str())
}

/// A verdict's shape and colour, with other words.
pub(super) fn badge_saying(verdict: Verdict, words: &str) -> Markup {
    let mark = match verdict {
        Verdict::Failing => "✕",
        Verdict::Silent => "?",
        Verdict::Pending => "…",
        Verdict::Ready => "✓",
    };
    html! { span.badge.(verdict.as_str()) { b aria-hidden="true" { (mark) } (words) } }
}

pub(super) fn application_link(namespace: &str, name: &str) -> String {
    link("applications", namespace, name)
}

pub(super) fn rollout_link(namespace: &str, set: &str) -> String {
    link("rollouts", namespace, set)
}

fn link(pages: &str, namespace: &str, name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    let [namespace, name] = [namespace, name].map(|part| utf8_percent_encode(part, RESERVED));
    format!("/{pages}/{namespace}/{name}")
}

pub(super) fn ago(time: Option<Timestamp>) -> Markup {
    html! {
        @if let Some(time) = time {
            time datetime=(time) title=(format!("{time:.0}")) { (age(time, Timestamp::now())) }
        }
    }
}

pub(super) fn revision(revision: Option<&str>) -> Markup {
    html! { @if let Some(whole) = revision { code title=(whole) { (short_revision(whole)) } } }
}

pub(super) fn table(header: &[&str], rows: &Markup) -> Markup {
    html! {
        table {
            thead { tr { @for name in header { th scope="col" { (name) } } } }
            tbody { (rows) }
        }
    }
}

pub(super) fn applications(rows: &[Row]) -> Markup {
    let rows = html! {
        @for Row { verdict, standing: it } in rows {
            tr {
                td { (badge(*verdict)) }
                td { a href=(application_link(&it.namespace, &it.name)) { (it.key()) } }
                td { (it.cluster) }
                td { (it.sync) }
                td { (it.health) }
                td { (revision(it.revision.as_deref())) }
                td { (ago(it.since)) }
                td.text { (it.headline().or(it.frozen.then_some("Frozen.")).unwrap_or_default()) }
            }
        }
    };
    let header =
        ["State", "Application", "Cluster", "Sync", "Health", "Revision", "Age", "Message"];
    table(&header, &rows)
}

pub(super) fn held_deletions(held: &[HeldDeletion]) -> Markup {
    let rows = html! {
        @for it in held.iter().take(SHOWN_HOLDS) {
            tr {
                td {
                    a href=(application_link(&it.namespace, &it.name)) { (it.namespace) "/" (it.name) }
                }
                td { (it.cluster) }
                td { (it.reason) @if it.approved { " (approved)" } }
                td { (ago(it.since)) }
                td.text { (it.message) }
            }
        }
    };
    html! {
        @if !held.is_empty() {
            section #held {
                h2 { "Held deletions " span.count { (held.len()) } }
                (table(&["Application", "Cluster", "Held because", "Age", "Message"], &rows))
                @if held.len() > SHOWN_HOLDS {
                    p.quiet { code { "towline deletions list -A" } " shows them all." }
                }
            }
        }
    }
}

/// One page of a long list, so that a page costs the same whatever the size of the fleet.
pub(super) struct Paged<'a, T> {
    pub(super) items: &'a [T],
    pub(super) links: Markup,
}

/// The page that the query's `parameter` asks for, or the last if there are fewer by now.
pub(super) fn paged<'a, T>(
    all: &'a [T],
    size: usize,
    (path, query): (&str, &Query),
    (parameter, what): (&str, &str),
) -> Result<Paged<'a, T>, Refusal> {
    let last = all.len().div_ceil(size).max(1);
    let page = query.number::<usize>(parameter)?.unwrap_or(1).clamp(1, last);
    let (from, to) = ((page - 1) * size, all.len().min(page * size));
    let link = |page: usize| query.clone().with(parameter, &page.to_string()).link(path);
    let links = html! {
        @if last > 1 {
            nav.pages {
                (what) " " ((from + 1)) "–" (to) " of " (all.len())
                @if page > 1 { a href=(link(page - 1)) { "Previous" } }
                @if page < last { a href=(link(page + 1)) { "Next" } }
            }
        }
    };
    Ok(Paged { items: &all[from..to], links })
}
