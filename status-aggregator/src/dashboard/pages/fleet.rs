//! The whole fleet, as a grid and as a list.

use maud::{Markup, html};

use super::{
    holds,
    parts::{
        APPLICATIONS, FLEET, application_link, applications, badge, badge_saying, frozen_badge,
        paged, revision,
    },
};
use crate::{
    Overview, Verdict,
    dashboard::{
        View,
        filter::{FILTERS, Filter, NO_SET, SCOPE, State},
        grid::{Grid, Group, Tally},
        request::{Query, Refusal},
    },
};

const CLUSTERS_A_PAGE: usize = 100;
const SETS_A_PAGE: usize = 12;
const ROWS_A_PAGE: usize = 200;
const SHOWN_PROBLEMS: usize = 8;

pub(super) fn overview(view: &View, rollouts: &Markup, query: &Query) -> Result<Markup, Refusal> {
    let scope = query.only(&SCOPE);
    let unwell = view.standings.iter().filter(|standing| State::NotReady.holds_for(standing));
    let unwell = unwell.cloned().collect::<Overview>().applications;
    Ok(html! {
        h1 { "Fleet" }
        (totals(view, &scope))
        (thaw_notice(view, query))
        @if !unwell.is_empty() {
            section #problems {
                h2 { "Not ready " span.count { (unwell.len()) } }
                (applications(unwell.get(..SHOWN_PROBLEMS).unwrap_or(&unwell)))
                @if unwell.len() > SHOWN_PROBLEMS {
                    p { a href=(those(State::NotReady, &scope)) { "Show all" } }
                }
            }
        }
        (holds::by_namespace(&view.held))
        (rollouts)
        @if view.standings.is_empty() {
            p { "No pull-model Applications are in view." }
        } @else {
            (grid(&Grid::of(&view.standings), query, &scope)?)
        }
    })
}

/// A link to the list of the Applications that are in a state.
fn those(state: State, scope: &Query) -> String {
    scope.clone().with("state", state.as_str()).link(APPLICATIONS)
}

fn count(state: State, view: &View) -> usize {
    view.standings.iter().filter(|standing| state.holds_for(standing)).count()
}

fn totals(view: &View, scope: &Query) -> Markup {
    let total = |link: &str, count: usize, badge: Markup| {
        html! { li data-key=(link) { a href=(link) { strong { (count) } (badge) } } }
    };
    let frozen = count(State::Frozen, view);
    html! {
        ul.totals {
            @for &verdict in Verdict::ALL {
                @let state = State::Is(verdict);
                (total(&those(state, scope), count(state, view), badge(verdict)))
            }
            @if frozen > 0 { (total(&those(State::Frozen, scope), frozen, frozen_badge())) }
            @if !view.held.is_empty() {
                (total("#held", view.held.len(), badge_saying(Verdict::Pending, "Held")))
            }
        }
    }
}

fn thaw_notice(view: &View, query: &Query) -> Markup {
    html! {
        @if count(State::Frozen, view) > 0 {
            p #frozen .notice {
                "No edit reaches a frozen Application. While the pull model is on, "
                code {
                    "towline thaw --all "
                    @match query.get("namespace") { Some(it) => { "-n " (it) }, None => "-A" }
                }
                " delivers to them again."
            }
        }
    }
}

fn grid(grid: &Grid<'_>, query: &Query, scope: &Query) -> Result<Markup, Refusal> {
    let clusters = paged(&grid.clusters, CLUSTERS_A_PAGE, (FLEET, query), ("page", "Clusters"))?;
    let groups = paged(&grid.groups, SETS_A_PAGE, (FLEET, query), ("sets", "Sets"))?;
    let of_group = |group: &Group<'_>| match *group {
        Group::Delivered { namespace, set } => {
            scope.clone().with("namespace", namespace).with("set", set.unwrap_or(NO_SET))
        }
        Group::Mirrors => scope.clone().with("state", State::Mirror.as_str()),
    };
    Ok(html! {
        section #grid {
            h2 { "Sets by clusters" }
            (clusters.links) (groups.links)
            div.scroll { table.grid {
                thead { tr {
                    th scope="col" { "Cluster" }
                    @for (group, tally) in groups.items {
                        th scope="col" data-key=(label(group)) {
                            @let (title, remark) = heading(group);
                            a href=(of_group(group).link(APPLICATIONS)) { (title) }
                            small { (remark) " · " (tally.ready) "/" (tally.all) " ready" }
                        }
                    }
                } }
                tbody {
                    @for (cluster, _) in clusters.items {
                        tr data-key=(cluster) {
                            th scope="row" {
                                a href=(scope.clone().with("cluster", cluster).link(APPLICATIONS)) { (cluster) }
                            }
                            @for (group, _) in groups.items {
                                td data-key=(label(group)) {
                                    @if let Some(tally) = grid.cells.get(&(*group, *cluster)) {
                                        (cell(tally, || of_group(group).with("cluster", cluster)))
                                    }
                                }
                            }
                        }
                    }
                }
            } }
        }
    })
}

fn heading<'a>(group: &Group<'a>) -> (&'a str, &'a str) {
    match *group {
        Group::Delivered { namespace, set } => (set.unwrap_or("In no set"), namespace),
        Group::Mirrors => ("Mirrors", "read-only"),
    }
}

/// Tells a column from the others. A narrow screen shows it in each cell.
fn label(group: &Group<'_>) -> String {
    match group {
        Group::Delivered { namespace, set: Some(set) } => format!("{namespace}/{set}"),
        Group::Delivered { namespace, set: None } => format!("{namespace}, in no set"),
        Group::Mirrors => "Mirrors".into(),
    }
}

fn cell(tally: &Tally<'_>, members: impl Fn() -> Query) -> Markup {
    let Tally { worst, verdict, ready, frozen, all } = *tally;
    let link = match all {
        1 => application_link(&worst.namespace, &worst.name),
        _ => members().link(APPLICATIONS),
    };
    html! {
        a href=(link) {
            (badge(verdict))
            @if frozen > 0 { (frozen_badge()) }
            @if all == 1 || verdict == Verdict::Failing { (revision(worst.revision.as_deref())) }
            @if all > 1 { small { (ready) "/" (all) } }
        }
    }
}

pub(super) fn list(mut view: View, query: &Query) -> Result<Markup, Refusal> {
    let filter = Filter::of(query)?;
    view.standings.retain(|standing| filter.admits(standing));
    let notice = thaw_notice(&view, query);
    let rows = view.standings.into_iter().collect::<Overview>().applications;
    let page = paged(&rows, ROWS_A_PAGE, (APPLICATIONS, query), ("page", "Applications"))?;
    let without = |name| query.clone().with(name, "").with("page", "").link(APPLICATIONS);
    Ok(html! {
        h1 { "Applications " span.count { (rows.len()) } }
        p #filters .filters {
            @for name in FILTERS {
                @if let Some(value) = query.get(name) {
                    a href=(without(name)) title="Remove this filter" { (name) ": " (value) " ✕" }
                }
            }
        }
        (notice)
        (page.links)
        @if rows.is_empty() { p { "None match." } } @else { (applications(page.items)) }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Standing, testing::reported};

    fn fleet(clusters: usize) -> View {
        let standing = |number: usize| {
            let (set, cluster) = (number / clusters, number % clusters);
            let health = if cluster == clusters - 1 { "Degraded" } else { "Healthy" };
            let name = format!("web-{set}-{cluster}");
            let one = reported(&name, &format!("edge-{cluster}"), "Synced", health);
            Arc::new(Standing { set: Some(format!("set-{set}")), ..one })
        };
        View { standings: (0..clusters * 20).map(standing).collect(), held: Vec::new() }
    }

    #[test]
    fn a_page_stays_small_with_a_thousand_clusters_and_leads_with_the_failure() {
        let view = fleet(1000);
        let first = overview(&view, &html! {}, &Query::default()).unwrap().into_string();
        assert!(first.len() < 350 * 1024, "{}", first.len());
        assert!(first.contains("Clusters 1–100 of 1000") && first.contains("Sets 1–12 of 20"));
        let first_row = first.split(r#"<th scope="row">"#).nth(1).unwrap();
        assert!(first_row.contains(">edge-999<"), "{first_row}");

        assert!(first.contains(r#"<a href="/applications?state=NotReady">Show all"#));

        let beyond = overview(&view, &html! {}, &Query::default().with("page", "99")).unwrap();
        assert!(beyond.into_string().contains("Clusters 901–1000 of 1000"));
    }
}
