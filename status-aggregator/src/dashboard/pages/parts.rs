//! What more than one page shows.

use std::fmt::Display;

use axum::response::Html;
use jiff::Timestamp;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use towline_schema::text::printable;

use crate::{
    Row, Standing, Verdict, age,
    dashboard::request::{Query, Refusal},
    short_revision,
};

pub(super) const FLEET: &str = "/";
pub(super) const APPLICATIONS: &str = "/applications";
pub(super) const ROLLOUTS: &str = "/rollouts";

/// Spells out what would hide or reorder text. Our own markup has none of it, so this is done
/// once for a whole answer, where no message can be forgotten.
pub(super) fn render(markup: Markup) -> Html<String> {
    Html(markup.into_string().split('\t').map(printable).collect::<Vec<_>>().join("\t"))
}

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

/// Goes beside a verdict, as a frozen Application can have any.
pub(super) fn frozen_badge() -> Markup {
    html! { span.badge.Frozen { b aria-hidden="true" { "‖" } "Frozen" } }
}

/// An Application's verdict, and whatever else sets it apart.
pub(super) fn badges(it: &Standing) -> Markup {
    html! {
        (badge(it.verdict()))
        @if it.frozen { " " (frozen_badge()) }
        @if it.mirror_of.is_some() { " " span.badge.quiet { b aria-hidden="true" { "=" } "Mirror" } }
    }
}

pub(super) fn application_link(namespace: &str, name: &str) -> String {
    link(APPLICATIONS, namespace, name)
}

pub(super) fn rollout_link(namespace: &str, set: &str) -> String {
    link(ROLLOUTS, namespace, set)
}

pub(super) fn link(pages: &str, namespace: &str, name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    let [namespace, name] = [namespace, name].map(|part| utf8_percent_encode(part, RESERVED));
    format!("{pages}/{namespace}/{name}")
}

/// As in "1 pod" or "2 pods".
pub(super) fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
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

pub(super) fn utc(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%F %T")) } }
}

/// Each row has a key, by which an update knows it again wherever it moves. Each cell has its
/// column's name, for screens on which the columns do not fit.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = (String, [Markup; N])>,
) -> Markup {
    html! {
        table.rows {
            thead { tr { @for name in header { th scope="col" { (name) } } } }
            tbody {
                @for (key, cells) in rows {
                    tr data-key=(key) {
                        @for (name, cell) in header.into_iter().zip(cells) {
                            td data-label=(name) { @if !cell.0.is_empty() { div { (cell) } } }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn applications(rows: &[Row]) -> Markup {
    let rows = rows.iter().map(|Row { standing: it, .. }| {
        let cells = [
            badges(it),
            html! { a href=(application_link(&it.namespace, &it.name)) { (it.key()) } },
            html! { (it.cluster) },
            html! { (it.sync) },
            html! { (it.health) },
            revision(it.revision.as_deref()),
            ago(it.since),
            html! {
                (it.headline().unwrap_or_default())
                @if let Some(worst) = it.symptoms.first().filter(|it| !it.event.is_empty()) {
                    br; small { "Last event: " (worst.event) }
                }
            },
        ];
        (it.key().to_string(), cells)
    });
    table(["State", "Application", "Cluster", "Sync", "Health", "Revision", "Age", "Message"], rows)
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
            nav.pages data-key=(parameter) {
                (what) " " ((from + 1)) "–" (to) " of " (all.len())
                @if page > 1 { a href=(link(page - 1)) { "Previous" } }
                @if page < last { a href=(link(page + 1)) { "Next" } }
            }
        }
    };
    Ok(Paged { items: &all[from..to], links })
}
