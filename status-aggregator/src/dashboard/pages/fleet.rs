//! The whole fleet, as a grid and as a list.

use maud::{Markup, html};

use super::parts::{application_link, applications, badge, held_deletions, paged, revision};
use crate::{
    Overview, Verdict,
    dashboard::{
        View,
        grid::{Grid, Group, Tally},
        request::{Query, Refusal},
    },
};

const CLUSTERS_A_PAGE: usize = 100;
const SETS_A_PAGE: usize = 12;
const ROWS_A_PAGE: usize = 200;
const SHOWN_PROBLEMS: usize = 8;
const LIST: &str = "/applications";
/// Stands for "no set" in a query. No set can have this name.
const NO_SET: &str = "-";

pub(super) fn overview(view: &View, rollouts: &Markup, query: &Query) -> Result<Markup, Refusal> {
    let keep = |scope: Query, name| scope.with(name, query.get(name).unwrap_or_default());
    let scope = ["namespace", "q"].into_iter().fold(Query::default(), keep);
    let unwell = view.standings.iter().filter(|standing| standing.verdict() != Verdict::Ready);
    let unwell = unwell.cloned().collect::<Overview>().applications;
    let count = |verdict| match verdict {
        Verdict::Ready => view.standings.len() - unwell.len(),
        _ => unwell.iter().filter(|row| row.verdict == verdict).count(),
    };
    Ok(html! {
        h1 { "Fleet" }
        ul.totals {
            @for &verdict in Verdict::ALL {
                li {
                    a href=(scope.clone().with("state", verdict.as_str()).link(LIST)) {
                        strong { (count(verdict)) } (badge(verdict))
                    }
                }
            }
        }
        (held_deletions(&view.held))
        (rollouts)
        @if !unwell.is_empty() {
            section #problems {
                h2 { "Not ready " span.count { (unwell.len()) } }
                (applications(unwell.get(..SHOWN_PROBLEMS).unwrap_or(&unwell)))
                @if unwell.len() > SHOWN_PROBLEMS { p { a href=(scope.link(LIST)) { "Show all" } } }
            }
        }
        @if view.standings.is_empty() {
            p { "No pull-model Applications are in view." }
        } @else {
            (grid(&Grid::of(&view.standings), query, &scope)?)
        }
    })
}

fn grid(grid: &Grid<'_>, query: &Query, scope: &Query) -> Result<Markup, Refusal> {
    let clusters = paged(&grid.clusters, CLUSTERS_A_PAGE, ("/", query), ("page", "Clusters"))?;
    let groups = paged(&grid.groups, SETS_A_PAGE, ("/", query), ("sets", "Sets"))?;
    let of_group = |group: &Group<'_>| {
        scope.clone().with("namespace", group.namespace).with("set", group.set.unwrap_or(NO_SET))
    };
    Ok(html! {
        section #grid {
            h2 { "Sets by clusters" }
            (clusters.links) (groups.links)
            table.grid {
                thead { tr {
                    th scope="col" { "Cluster" }
                    @for (group, tally) in groups.items {
                        th scope="col" {
                            a href=(of_group(group).link(LIST)) { (group.set.unwrap_or("In no set")) }
                            small { (group.namespace) " · " (tally.ready) "/" (tally.all) " ready" }
                        }
                    }
                } }
                tbody {
                    @for (cluster, _) in clusters.items {
                        tr {
                            th scope="row" {
                                a href=(scope.clone().with("cluster", cluster).link(LIST)) { (cluster) }
                            }
                            @for (group, _) in groups.items {
                                td {
                                    @if let Some(tally) = grid.cells.get(&(*group, *cluster)) {
                                        (cell(tally, || of_group(group).with("cluster", cluster)))
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    })
}

fn cell(tally: &Tally<'_>, members: impl Fn() -> Query) -> Markup {
    let Tally { worst, verdict, ready, all } = *tally;
    let link = match all {
        1 => application_link(&worst.namespace, &worst.name),
        _ => members().link(LIST),
    };
    html! {
        a href=(link) {
            (badge(verdict))
            @if all == 1 { (revision(worst.revision.as_deref())) } @else { small { (ready) "/" (all) } }
        }
    }
}

pub(super) fn list(view: View, query: &Query) -> Result<Markup, Refusal> {
    const FILTERS: [&str; 3] = ["set", "cluster", "state"];
    let wanted = FILTERS.map(|name| query.get(name));
    let chosen = view.standings.into_iter().filter(|standing| {
        let found = [
            standing.set.as_deref().unwrap_or(NO_SET),
            &standing.cluster,
            standing.verdict().as_str(),
        ];
        wanted.iter().zip(found).all(|(wanted, found)| wanted.is_none_or(|value| value == found))
    });
    let rows = chosen.collect::<Overview>().applications;
    let page = paged(&rows, ROWS_A_PAGE, (LIST, query), ("page", "Applications"))?;
    Ok(html! {
        h1 { "Applications " span.count { (rows.len()) } }
        p.quiet {
            @for (name, value) in FILTERS.into_iter().zip(wanted) {
                @if let Some(value) = value { (name) " " code { (value) } " " }
            }
        }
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
        assert!(first.len() < 300 * 1024, "{}", first.len());
        assert!(first.contains("Clusters 1–100 of 1000") && first.contains("Sets 1–12 of 20"));
        let first_row = first.split(r#"<th scope="row">"#).nth(1).unwrap();
        assert!(first_row.contains(">edge-999<"), "{first_row}");

        let beyond = overview(&view, &html! {}, &Query::default().with("page", "99")).unwrap();
        assert!(beyond.into_string().contains("Clusters 901–1000 of 1000"));
    }
}
