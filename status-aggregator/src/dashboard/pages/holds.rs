//! Held deletions. They come in bursts, so the fleet's page has one card for each namespace.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::parts::{ago, application_link, table};
use crate::HeldDeletion;

const SHOWN_NAMESPACES: usize = 5;
const SHOWN_OF_A_NAMESPACE: usize = 50;

pub(super) fn by_namespace(held: &[HeldDeletion]) -> Markup {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for hold in held {
        groups.entry(hold.namespace.as_str()).or_default().push(hold);
    }
    let cards = html! {
        @for (namespace, held) in groups.iter().take(SHOWN_NAMESPACES) { (group(namespace, held)) }
        @if groups.len() > SHOWN_NAMESPACES {
            p.quiet { code { "towline deletions list -A" } " shows those of all namespaces." }
        }
    };
    section(held, &cards)
}

/// The holds of one Application, each with its ways out.
pub(super) fn in_full(held: &[HeldDeletion]) -> Markup {
    let rows = held.iter().map(|it| {
        let cells = [html! { (it.cluster) }, reason(it), ago(it.since), html! { (it.message) }];
        (format!("{}/{}", it.cluster, it.work), cells)
    });
    section(held, &table(["Cluster", "Held because", "Age", "Message"], rows))
}

fn section(held: &[HeldDeletion], content: &Markup) -> Markup {
    html! {
        @if !held.is_empty() {
            section #held { h2 { "Held deletions " span.count { (held.len()) } } (content) }
        }
    }
}

fn group(namespace: &str, held: &[&HeldDeletion]) -> Markup {
    let mut reasons = BTreeMap::<_, usize>::new();
    for hold in held {
        *reasons.entry(if hold.approved { "Approved" } else { hold.reason }).or_default() += 1;
    }
    let rows = held.iter().take(SHOWN_OF_A_NAMESPACE).map(|it| {
        let name = html! { a href=(application_link(&it.namespace, &it.name)) { (it.name) } };
        let cells = [name, html! { (it.cluster) }, reason(it), ago(it.since)];
        (format!("{}/{}", it.cluster, it.work), cells)
    });
    html! {
        article.card data-key=(namespace) {
            h3 {
                (namespace)
                @for (reason, count) in reasons { small { (reason) ": " (count) } }
            }
            @if held.iter().any(|hold| !hold.approved) {
                code.command { "towline deletions approve --all -n " (namespace) }
                p.quiet {
                    "That lists all that is held in the namespace, and asks before it deletes. "
                    code { "towline release" } " keeps an Application running instead."
                }
            }
            details {
                summary { "Applications" }
                (table(["Application", "Cluster", "Held because", "Age"], rows))
                @if held.len() > SHOWN_OF_A_NAMESPACE {
                    p.quiet { code { "towline deletions list -n " (namespace) } " shows them all." }
                }
            }
        }
    }
}

fn reason(hold: &HeldDeletion) -> Markup {
    html! { (hold.reason) @if hold.approved { " (approved)" } }
}
