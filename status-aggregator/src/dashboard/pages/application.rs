//! One Application, and its timeline.

use axum::http::StatusCode;
use maud::{Markup, html};
use towline_schema::meta::ObjectKey;

use super::parts::{ago, badge, held_deletions, revision, table};
use crate::{
    Change, Event, HeldDeletion, Standing, Timeline,
    dashboard::request::{Query, Refusal},
};

/// An Application that is gone keeps its page for as long as it has a hold or a history.
pub(super) fn page(
    key: &ObjectKey,
    standing: Option<&Standing>,
    held: &[HeldDeletion],
    mut timeline: Result<Timeline, String>,
) -> Result<Markup, Refusal> {
    let events = timeline.as_mut().map(|timeline| {
        // A set may have the same name.
        timeline.events.retain(|event| {
            event.rollout.is_none()
                && event.delivery.as_ref().is_none_or(|delivery| delivery.name == key.name)
        });
        timeline.events.iter().any(|event| event.delivery.is_some())
    });
    if standing.is_none() && held.is_empty() && events.is_ok_and(|has_any| !has_any) {
        let why = format!("The hub knows of no pull-model Application {key}.");
        return Err(Refusal::new(StatusCode::NOT_FOUND, why));
    }
    Ok(html! {
        h1 { (key) " " @if let Some(standing) = standing { (badge(standing.verdict())) } }
        @match standing {
            Some(standing) => (facts(standing)),
            None => p { "It is gone, or no longer part of the pull model." },
        }
        (held_deletions(held))
        section #timeline {
            h2 { "Timeline" }
            @match &timeline {
                Ok(timeline) => (events_of(timeline)),
                Err(why) => p { (why) },
            }
        }
        @if let Some(standing) = standing { (resources(standing)) }
    })
}

fn facts(it: &Standing) -> Markup {
    let scope = Query::default().with("namespace", &it.namespace);
    let members = |name, value| scope.clone().with(name, value).link("/applications");
    html! {
        dl {
            dt { "Cluster" } dd { a href=(members("cluster", it.cluster.as_str())) { (it.cluster) } }
            @if let Some(set) = &it.set {
                dt { "Set" } dd { a href=(members("set", set.as_str())) { (set) } }
            }
            dt { "Sync" } dd #sync { (it.sync) }
            dt { "Health" } dd #health { (it.health) }
            @if let Some(revision) = &it.revision { dt { "Revision" } dd { code { (revision) } } }
            @if it.since.is_some() { dt { "For" } dd { (ago(it.since)) } }
            @if let Some(operation) = &it.operation { dt { "Last sync" } dd { (operation.phase) } }
            dt { "Work" } dd { (it.work) @if it.frozen { " (frozen)" } }
            @if let Some(reason) = &it.reason { dt { "Why" } dd #why .text { (reason) } }
            @for problem in &it.problems { dt { (problem.kind) } dd.text { (problem.message) } }
            dt { "More" } dd { code { "towline explain " (it.key()) } }
        }
    }
}

fn events_of(timeline: &Timeline) -> Markup {
    let rows = html! {
        @for Event { at, delivery, change, message, .. } in timeline.events.iter().rev() {
            tr {
                td { time datetime=(at) { (at.strftime("%F %T")) } }
                @if let Change::Status { verdict, sync, health, revision: whole } = change {
                    td { (badge(*verdict)) }
                    td { (sync) } td { (health) } td { (revision(whole.as_deref())) }
                } @else {
                    td colspan="4" { strong { (change.title()) } }
                }
                td { @if let Some(delivery) = delivery { (delivery.cluster) } }
                td.text { (message.as_deref().unwrap_or_default()) }
            }
        }
    };
    html! {
        (table(&["Time (UTC)", "Event", "Sync", "Health", "Revision", "Cluster", "Message"], &rows))
        @if timeline.truncated {
            p.quiet { code { "towline history --limit" } " shows earlier events." }
        }
    }
}

fn resources(standing: &Standing) -> Markup {
    let (listed, omitted) =
        (Vec::from_iter(standing.resources.list()), standing.resources.omitted());
    let rows = html! {
        @for it in &listed { tr { td { (it.kind) } td { (it.namespace) } td { (it.name) } } }
    };
    html! {
        @if !listed.is_empty() {
            section #resources {
                h2 { "Resources" }
                (table(&["Kind", "Namespace", "Name"], &rows))
                @if omitted > 0 { p.quiet { "And " (omitted) " more." } }
            }
        }
    }
}
