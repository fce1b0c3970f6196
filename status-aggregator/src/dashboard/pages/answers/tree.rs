//! An Application's objects down to containers, and their events.

use maud::{Markup, html};
use towline_schema::{
    argo::{HEALTHY, SYNCED},
    meta::ObjectKey,
    question::{ContainerFacts, LiveTree, Node, Tree},
};

use super::refused;
use crate::{
    Verdict,
    dashboard::pages::parts::{badge_saying, counted, table, utc},
};

const SHOWN_EVENTS: usize = 30;

pub(super) fn of(trees: &[Tree]) -> Markup {
    html! {
        @for Tree { place, live, refusal } in trees {
            @if let Some(refusal) = refusal {
                (refused(refusal.clone().about(format!("cluster {}", place.cluster))))
            }
            @if let Some(LiveTree { root, gaps }) = live {
                ul.tree { (branch(root, None)) }
                @for gap in gaps { p.quiet { "Incomplete: " (gap) } }
                (events(root))
            }
        }
    }
}

fn branch(node: &Node, parent: Option<&Node>) -> Markup {
    let containers = node.pod.as_ref().map_or(&[][..], |pod| &pod.containers);
    let is_told = containers.iter().any(|container| container.state.contains(&node.message));
    html! {
        li {
            div.node {
                span { small { (node.kind) } " " (node.name) }
                @if !node.namespace.is_empty() && parent.is_none_or(|it| it.namespace != node.namespace) {
                    small { "in " (node.namespace) }
                }
                @if let Some(health) = &node.health { (badge_saying(verdict(health), health)) }
                @if let Some(sync) = &node.sync {
                    @if sync == SYNCED { small { (sync) } } @else { strong { (sync) } }
                }
                @if !node.message.is_empty() && !is_told { span.text.message { (node.message) } }
            }
            @if !containers.is_empty() || !node.children.is_empty() {
                ul {
                    @for it in containers { (container(node, it)) }
                    @for child in &node.children { (branch(child, Some(node))) }
                }
            }
        }
    }
}

fn verdict(health: &str) -> Verdict {
    match health {
        HEALTHY => Verdict::Ready,
        "Degraded" | "Missing" => Verdict::Failing,
        _ => Verdict::Pending,
    }
}

fn container(
    pod: &Node,
    ContainerFacts { name, image, state, restarts }: &ContainerFacts,
) -> Markup {
    html! {
        li {
            div.node {
                span { small { "Container" } " " (name) }
                span { (state) @if *restarts > 0 { ", " (counted(*restarts, "restart")) } }
                code.quiet { (image) }
                button type="button" data-pod=(ObjectKey::new(&pod.namespace, &pod.name))
                    data-container=(name) aria-label={ "Logs of " (name) " in " (pod.name) } { "Logs" }
            }
        }
    }
}

/// The warnings first, and of each sort the newest first.
fn events(root: &Node) -> Markup {
    let mut all: Vec<_> =
        root.walk().flat_map(|node| node.events.iter().map(move |it| (node, it))).collect();
    all.sort_by_key(|(_, event)| std::cmp::Reverse((event.warning, event.at)));
    let rows = all.iter().take(SHOWN_EVENTS).enumerate().map(|(index, (node, event))| {
        let cells = [
            event.at.map(utc).unwrap_or_default(),
            html! {
                @if event.warning { (badge_saying(Verdict::Failing, "Warning")) " " }
                strong { (event.reason) }
                @if event.count > 1 { " " small { (event.count) " times" } }
            },
            html! { small { (node.kind) } " " (node.name) },
            html! { (event.message) },
        ];
        (index.to_string(), cells)
    });
    html! {
        h4 { "Events " span.count { (all.len()) } }
        @if !all.is_empty() { (table(["Last seen (UTC)", "Reason", "Object", "Message"], rows)) }
        @if all.len() > SHOWN_EVENTS {
            p.quiet { code { "towline tree -o json" } " shows them all." }
        }
    }
}
