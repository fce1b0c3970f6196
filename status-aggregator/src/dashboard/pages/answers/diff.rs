//! What a sync would change, told once for all the Applications that have one diff.

use maud::{Markup, html};
use towline_schema::question::{Action, DiffGroup, FleetDiff, ObjectChange, Place};

use super::refused;
use crate::{
    Verdict,
    dashboard::pages::parts::{application_link, badge_saying, counted, revision},
};

/// More than these are folded away.
const FEW_PLACES: usize = 5;

pub(super) fn of(FleetDiff { groups, unanswered }: &FleetDiff) -> Markup {
    html! {
        @for it in unanswered {
            section { h4 { (places(&it.applications)) } (refused(it.refusal.clone())) }
        }
        @for DiffGroup { applications, revisions, changes } in groups {
            section {
                h4 { (places(applications)) }
                p {
                    @if changes.is_empty() { "Nothing would change" }
                    @else { (counted(changes.len(), "difference")) }
                    " at" @for it in revisions { " " (revision(Some(it))) } "."
                }
                @for it in changes { (change(it)) }
            }
        }
    }
}

fn places(places: &[Place]) -> Markup {
    let links = html! {
        @for (index, Place { cluster, application }) in places.iter().enumerate() {
            @if index > 0 { ", " }
            a href=(application_link(&application.namespace, &application.name)) { (application.name) }
            " " small { "on " (cluster) }
        }
    };
    html! {
        @if places.len() > FEW_PLACES {
            details { summary { (counted(places.len(), "Application")) } (links) }
        } @else {
            (links)
        }
    }
}

fn change(change: &ObjectChange) -> Markup {
    html! {
        div.change {
            p {
                @match change.action {
                    Action::Create => strong.added { "Create" },
                    Action::Update => strong { "Update" },
                    Action::Prune => strong.removed { "Prune" },
                    Action::Keep => strong.quiet { "Keep" },
                    Action::Fail => (badge_saying(Verdict::Failing, "Would fail")),
                }
                " " (change)
            }
            @if let Some(note) = &change.note { p.text.quiet { (note) } }
            @for line in change.patch.lines() {
                div.line.added[line.starts_with('+')].removed[line.starts_with('-')] { (line) }
            }
        }
    }
}
