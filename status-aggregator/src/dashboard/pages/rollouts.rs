//! Rollouts, each drawn as steps by clusters.

use axum::http::StatusCode;
use maud::{Markup, html};
use towline_schema::meta::ObjectKey;

use super::parts::{
    ROLLOUTS, ago, application_link, badge_saying, paged, revision, rollout_link, table, utc,
};
use crate::{
    Board, Event, Timeline, Verdict,
    dashboard::{
        filter::SCOPE,
        request::{Query, Refusal},
    },
    rollout::{Chart, Member, MemberState, RollingSet, State, Step, StepState},
};

const ON_THE_FLEETS_PAGE: usize = 3;
const ROLLOUTS_A_PAGE: usize = 20;
/// How many of a step's Applications are shown where a page has several rollouts.
const FEW_MEMBERS: usize = 6;

/// The most urgent rollouts that have not completed, for the fleet's page.
pub(super) fn unfinished(board: &Board, mut sets: Vec<RollingSet>, query: &Query) -> Markup {
    let scope = query.only(&SCOPE);
    sets.retain(|set| set.state() != State::Completed);
    html! {
        @if !sets.is_empty() {
            section #rollouts {
                h2 { "Rollouts " span.count { (sets.len()) } }
                @for set in sets.iter().take(ON_THE_FLEETS_PAGE) {
                    (card(&board.chart(set), FEW_MEMBERS))
                }
                @if sets.len() > ON_THE_FLEETS_PAGE { p { a href=(scope.link(ROLLOUTS)) { "Show all" } } }
            }
        }
    }
}

pub(super) fn list(board: &Board, sets: &[RollingSet], query: &Query) -> Result<Markup, Refusal> {
    let page = paged(sets, ROLLOUTS_A_PAGE, (ROLLOUTS, query), ("page", "Rollouts"))?;
    Ok(html! {
        h1 { "Rollouts " span.count { (sets.len()) } }
        (page.links)
        @if sets.is_empty() {
            p { "No set in view is rolled out in steps. " code { "strategy.type: RollingSync" } " asks for that." }
        }
        @for set in page.items { (card(&board.chart(set), FEW_MEMBERS)) }
    })
}

/// A set that is gone keeps its page for as long as it has a history.
pub(super) fn page(
    key: &ObjectKey,
    chart: Option<&Chart>,
    timeline: &Result<Timeline, String>,
) -> Result<Markup, Refusal> {
    if chart.is_none() && timeline.as_ref().is_ok_and(|timeline| timeline.events.is_empty()) {
        let why = format!("The hub knows of no rollout of a set {key}.");
        return Err(Refusal::new(StatusCode::NOT_FOUND, why));
    }
    Ok(html! {
        h1 { "Rollout" }
        @match chart {
            Some(chart) => (card(chart, usize::MAX)),
            None => p { "The set " (key) " is gone, or no longer rolled out in steps." },
        }
        section #timeline {
            h2 { "Timeline" }
            @match timeline {
                Ok(timeline) => (events_of(timeline)),
                Err(why) => p { (why) },
            }
        }
    })
}

fn card(chart: &Chart, most_members: usize) -> Markup {
    let Chart { namespace, name, .. } = chart;
    let (verdict, words) = match chart.state {
        State::Halted => (Verdict::Failing, "Halted"),
        State::RollingBack => (Verdict::Failing, "Rolling back"),
        State::RolledBack => (Verdict::Failing, "Rolled back"),
        State::Blocked => (Verdict::Pending, "Blocked"),
        State::NeedsApproval => (Verdict::Pending, "Needs approval"),
        State::Paused => (Verdict::Pending, "Paused"),
        State::Progressing => (Verdict::Pending, "Rolling out"),
        State::Completed => (Verdict::Ready, "Completed"),
    };
    html! {
        article.card.rollout data-key={ (namespace) "/" (name) } {
            h3 {
                a href=(rollout_link(namespace, name)) { (namespace) "/" (name) }
                (badge_saying(verdict, words))
                small { "began " (ago(Some(chart.started))) " ago" }
            }
            p.headline { (chart.headline) }
            @for command in &chart.commands { code.command { (command) } }
            ol.steps { @for it in &chart.steps { (step(chart, it, most_members)) } }
            @for remark in &chart.remarks { p.remark { (remark) } }
        }
    }
}

fn step(chart: &Chart, step: &Step, most_members: usize) -> Markup {
    let (look, words) = match step.state {
        StepState::Waiting => ("ahead", "Waiting"),
        StepState::NeedsApproval => ("current", "Needs approval"),
        StepState::Open => ("current", "Open"),
        StepState::Soaking => ("current", "Soaking"),
        StepState::Passed => ("passed", "Passed"),
        StepState::Failed => ("failed", "Failed"),
        StepState::RollingBack => ("current", "Rolling back"),
        StepState::OnEarlierChange => ("ahead", "On the earlier change"),
    };
    let all = step.applications.len();
    let ready = step.applications.iter().filter(|it| it.state == MemberState::Ready).count();
    html! {
        li.(look) {
            h4 { "Step " (step.number) ": " (words) small { (ready) "/" (all) " ready" } }
            ul {
                @for it in step.applications.iter().take(most_members) { (member(chart, it)) }
            }
            @if all > most_members {
                a href=(rollout_link(&chart.namespace, &chart.name)) {
                    "And " ((all - most_members)) " more"
                }
            }
        }
    }
}

fn member(chart: &Chart, member: &Member) -> Markup {
    html! {
        li data-key=(member.name) {
            @match member.state {
                MemberState::Failed => (badge_saying(Verdict::Failing, "Failed")),
                MemberState::Silent => (badge_saying(Verdict::Silent, "Silent")),
                MemberState::Updating => (badge_saying(Verdict::Pending, "Updating")),
                MemberState::Waiting => span.badge.quiet { b aria-hidden="true" { "·" } "Waiting" },
                MemberState::Ready => (badge_saying(Verdict::Ready, "Ready")),
            }
            @match &member.cluster {
                Some(cluster) => a href=(application_link(&chart.namespace, &member.name))
                    title=(member.name) { (cluster) },
                None => span { (member.name) },
            }
            (revision(member.revision.as_deref()))
        }
    }
}

fn events_of(timeline: &Timeline) -> Markup {
    let rows = timeline.events.iter().rev().map(|Event { at, change, message, .. }| {
        let message = message.as_deref().unwrap_or_default();
        (at.to_string(), [utc(*at), html! { strong { (change.title()) } }, html! { (message) }])
    });
    html! {
        (table(["Time (UTC)", "Event", "Message"], rows))
        @if timeline.truncated {
            p.quiet { code { "towline history --rollouts --limit" } " shows earlier events." }
        }
    }
}
