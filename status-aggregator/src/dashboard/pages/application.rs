//! One Application, and its timeline.

use axum::http::StatusCode;
use maud::{Markup, html};
use towline_schema::{details::Symptom, meta::ObjectKey};

use super::{
    answers, holds,
    parts::{APPLICATIONS, ago, badge, badges, revision, table, utc},
};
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
        h1 { (key) @if let Some(standing) = standing { " " (badges(standing)) } }
        @match standing {
            Some(standing) => { (facts(standing)) (symptoms(&standing.symptoms)) }
            None => p { "It is gone, or no longer part of the pull model." },
        }
        (holds::in_full(held))
        @if let Some(standing) = standing { (answers::forms(standing)) }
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
    let members = |name, value| scope.clone().with(name, value).link(APPLICATIONS);
    html! {
        dl.card {
            @if let Some(reason) = &it.reason { dt { "Why" } dd #why .text { (reason) } }
            @for problem in &it.problems {
                dt { @if problem.is_error() { "Error" } @else { "Warning" } }
                dd.text data-key=(problem.kind) { (problem.message) " " small { (problem.kind) } }
            }
            dt { "Cluster" }
            dd #cluster { a href=(members("cluster", it.cluster.as_str())) { (it.cluster) } }
            @if let Some(set) = &it.set {
                dt { "Set" } dd #set { a href=(members("set", set.as_str())) { (set) } }
            }
            dt { "Sync" } dd #sync { (it.sync) }
            dt { "Health" } dd #health { (it.health) }
            @if let Some(whole) = &it.revision { dt { "Revision" } dd #revision { code { (whole) } } }
            @if it.since.is_some() { dt { "For" } dd #age { (ago(it.since)) } }
            @if let Some(operation) = &it.operation {
                dt { "Last sync" }
                dd #operation .text {
                    (operation.phase) @if let Some(wait) = &it.sync_message { ": " (wait) }
                }
            }
            @if let Some(original) = &it.mirror_of {
                dt { "Mirror of" }
                dd #mirror { (original) ". Its cluster owns it, and the hub cannot change it." }
            } @else {
                dt { "Work" } dd #work { (it.work) }
            }
            @if it.frozen {
                dt { "Frozen" }
                dd #frozen {
                    "No edit reaches it. While the pull model is on, "
                    code { "towline thaw " (it.key()) } " delivers to it again."
                }
            }
            dt { "More" } dd #more { code { "towline explain " (it.key()) } }
        }
    }
}

fn symptoms(symptoms: &[Symptom]) -> Markup {
    html! {
        @if !symptoms.is_empty() {
            section #symptoms {
                h2 { "What is wrong" }
                @for it in symptoms {
                    article.card data-key=(it.object()) {
                        h3 { (it.object()) small { (it.namespace) } }
                        dl { @for (label, fact) in it.facts() { dt { (label) } dd.text { (fact) } } }
                    }
                }
            }
        }
    }
}

fn events_of(timeline: &Timeline) -> Markup {
    let rows =
        timeline.events.iter().rev().map(|Event { at, delivery, change, message, .. }| {
            let [event, sync, health, revision] = match change {
                Change::Status { verdict, sync, health, revision: whole } => [
                    badge(*verdict),
                    html! { (sync) },
                    html! { (health) },
                    revision(whole.as_deref()),
                ],
                _ => [html! { strong { (change.title()) } }, html! {}, html! {}, html! {}],
            };
            let cluster = html! { @if let Some(delivery) = delivery { (delivery.cluster) } };
            let message = html! { (message.as_deref().unwrap_or_default()) };
            (at.to_string(), [utc(*at), event, sync, health, revision, cluster, message])
        });
    html! {
        (table(["Time (UTC)", "Event", "Sync", "Health", "Revision", "Cluster", "Message"], rows))
        @if timeline.truncated {
            p.quiet { code { "towline history --limit" } " shows earlier events." }
        }
    }
}

fn resources(standing: &Standing) -> Markup {
    let (listed, omitted) =
        (Vec::from_iter(standing.resources.list()), standing.resources.omitted());
    let rows = listed.iter().map(|it| {
        let cells = [&it.kind, &it.name, &it.namespace];
        (cells.map(String::as_str).join("/"), cells.map(|text| html! { (text) }))
    });
    html! {
        @if !listed.is_empty() {
            section #resources {
                h2 { "Resources" }
                (table(["Kind", "Name", "Namespace"], rows))
                @if omitted > 0 { p.quiet { "And " (omitted) " more." } }
            }
        }
    }
}
