//! The pages' handlers. `maud` escapes all text.

mod answers;
mod application;
mod fleet;
mod frame;
mod holds;
mod parts;
mod rollouts;

use axum::{
    extract::{Path, State, rejection::PathRejection},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use towline_schema::meta::ObjectKey;

pub(super) use self::answers::answer;
use self::{
    frame::Page,
    parts::{APPLICATIONS, FLEET, ROLLOUTS},
};
use super::{
    Dashboard, View, api,
    filter::Search,
    request::{Query, Refusal},
};
use crate::{history::Topic, rollout::RollingSet};

const TIMELINE_EVENTS: u16 = 100;

/// The namespace and name in a path, unless they are not text.
type Named = Result<Path<ObjectKey>, PathRejection>;

pub(super) async fn fleet(State(hub): State<Dashboard>, uri: Uri, headers: HeaderMap) -> Response {
    let page = Page::listing(&hub, ("Fleet", FLEET), &uri, &headers);
    let content = async |query: &Query| {
        let rollouts = rollouts::unfinished(&hub.0.board, chosen_sets(&hub, query), query);
        fleet::overview(&chosen(&hub, query), &rollouts, query)
    };
    page.show(content).await
}

pub(super) async fn list(State(hub): State<Dashboard>, uri: Uri, headers: HeaderMap) -> Response {
    let page = Page::listing(&hub, ("Applications", APPLICATIONS), &uri, &headers);
    page.show(async |query: &Query| fleet::list(chosen(&hub, query), query)).await
}

pub(super) async fn application(
    State(hub): State<Dashboard>,
    named: Named,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let Ok(Path(key)) = named else { return unknown(State(hub), uri, headers).await };
    let page = Page::about(&hub, &key, &uri, &headers);
    let content = async |_: &Query| {
        let timeline = hub.0.history.timeline(&key, Topic::Everything, TIMELINE_EVENTS).await;
        let mut held = hub.0.board.held_deletions();
        held.retain(|held| held.namespace == key.namespace && held.name == key.name);
        let standing = hub.0.board.get(&key).map(|standing| hub.0.history.backdate(standing));
        application::page(&key, standing.as_deref(), &held, timeline)
    };
    page.show(content).await
}

pub(super) async fn rollouts(
    State(hub): State<Dashboard>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let page = Page::listing(&hub, ("Rollouts", ROLLOUTS), &uri, &headers);
    page.show(async |query: &Query| rollouts::list(&hub.0.board, &chosen_sets(&hub, query), query))
        .await
}

pub(super) async fn rollout(
    State(hub): State<Dashboard>,
    named: Named,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let Ok(Path(key)) = named else { return unknown(State(hub), uri, headers).await };
    let page = Page::about(&hub, &key, &uri, &headers);
    let content = async |_: &Query| {
        let timeline = hub.0.history.timeline(&key, Topic::Rollouts, TIMELINE_EVENTS).await;
        let chart = hub.0.board.rolling_set(&key).map(|set| hub.0.board.chart(&set));
        rollouts::page(&key, chart.as_ref(), &timeline)
    };
    page.show(content).await
}

/// Any other path. One that a reader has shortened by hand leads to the page that they meant.
pub(super) async fn unknown(
    State(hub): State<Dashboard>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let refusal = |why| Refusal::new(StatusCode::NOT_FOUND, why);
    if uri.path().starts_with("/api/") {
        return api::refuse(&refusal("The API has no such path."));
    }
    match meant_by(&uri) {
        Some(page) => Redirect::temporary(&page).into_response(),
        None => Page::listing(&hub, ("Not found", FLEET), &uri, &headers)
            .refuse(&refusal("The dashboard has no such page.")),
    }
}

fn meant_by(uri: &Uri) -> Option<String> {
    let (query, path) = (Query::of(uri).ok()?, uri.path().trim_end_matches('/'));
    let below = |list| Some((list, path.strip_prefix(list)?));
    let (list, rest) = [APPLICATIONS, ROLLOUTS].into_iter().find_map(below)?;
    match rest.split('/').collect::<Vec<_>>()[..] {
        [""] => Some(query.link(list)),
        ["", namespace] => Some(query.with("namespace", namespace).link(list)),
        ["", _, _] if path != uri.path() => Some(query.link(path)),
        _ => None,
    }
}

/// The rolling sets that are in view, and match the search.
fn chosen_sets(hub: &Dashboard, query: &Query) -> Vec<RollingSet> {
    let (search, mut sets) = (Search::of(query), hub.0.board.rolling_sets(query.get("namespace")));
    sets.retain(|set| search.finds_set(&set.key.namespace, &set.key.name));
    sets
}

/// What is in view, and matches the search.
fn chosen(hub: &Dashboard, query: &Query) -> View {
    let (search, mut view) = (Search::of(query), hub.view(query.get("namespace")));
    view.standings.retain(|standing| search.finds_standing(standing));
    view.held.retain(|hold| search.finds_hold(hold));
    view
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortened_path_leads_to_a_page_of_ours_or_nowhere() {
        let cases = [
            ("/applications/argocd", Some("/applications?namespace=argocd")),
            ("/rollouts/argocd/?q=web", Some("/rollouts?q=web&namespace=argocd")),
            ("/applications/", Some("/applications")),
            ("/applications/argocd/web/", Some("/applications/argocd/web")),
            ("/applications/argocd/%ff", None),
            ("/applications/argocd/web/pods", None),
            ("/applications-old", None),
            ("//elsewhere.example/", None),
        ];
        for (path, expected) in cases {
            assert_eq!(meant_by(&path.parse().unwrap()).as_deref(), expected, "{path}");
        }
    }
}
