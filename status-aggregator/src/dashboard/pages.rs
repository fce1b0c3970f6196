//! The pages' handlers, and the frame around each. `maud` escapes all text.

mod application;
mod fleet;
mod parts;
mod rollouts;

use axum::{
    extract::{Path, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use towline_schema::meta::ObjectKey;

use super::{
    Dashboard, View,
    request::{Query, Refusal},
};
use crate::{history::Topic, rollout::RollingSet};

/// The request of an open page for its next version, and the answer's version.
const VERSION: &str = "towline-version";
const TIMELINE_EVENTS: u16 = 100;

pub(super) async fn fleet(State(hub): State<Dashboard>, uri: Uri, headers: HeaderMap) -> Response {
    let page = Page::new(&hub, "Fleet", &uri, &headers);
    let content = async |query: &Query| {
        let rollouts = rollouts::unfinished(&hub.0.board, chosen_sets(&hub, query), query);
        fleet::overview(&chosen(&hub, query), &rollouts, query)
    };
    page.show(content).await
}

pub(super) async fn list(State(hub): State<Dashboard>, uri: Uri, headers: HeaderMap) -> Response {
    let page = Page::new(&hub, "Applications", &uri, &headers);
    page.show(async |query: &Query| fleet::list(chosen(&hub, query), query)).await
}

pub(super) async fn application(
    State(hub): State<Dashboard>,
    Path((namespace, name)): Path<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let key = ObjectKey::new(namespace, name);
    let page = Page::about(&hub, &key, &uri, &headers);
    let content = async |_: &Query| {
        let timeline = hub.0.history.timeline(&key, Topic::Everything, TIMELINE_EVENTS).await;
        let mut held = hub.0.board.held_deletions();
        held.retain(|held| held.namespace == key.namespace && held.name == key.name);
        application::page(&key, hub.0.board.get(&key).as_deref(), &held, timeline)
    };
    page.show(content).await
}

pub(super) async fn rollouts(
    State(hub): State<Dashboard>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let page = Page::new(&hub, "Rollouts", &uri, &headers);
    page.show(async |query: &Query| rollouts::list(&hub.0.board, &chosen_sets(&hub, query), query))
        .await
}

pub(super) async fn rollout(
    State(hub): State<Dashboard>,
    Path((namespace, name)): Path<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
) -> Response {
    let key = ObjectKey::new(namespace, name);
    let page = Page::about(&hub, &key, &uri, &headers);
    let content = async |_: &Query| {
        let timeline = hub.0.history.timeline(&key, Topic::Rollouts, TIMELINE_EVENTS).await;
        let chart = hub.0.board.rolling_set(&key).map(|set| hub.0.board.chart(&set));
        rollouts::page(&key, chart.as_ref(), &timeline)
    };
    page.show(content).await
}

/// The rolling sets that are in view, and whose names match the search.
fn chosen_sets(hub: &Dashboard, query: &Query) -> Vec<RollingSet> {
    let word = query.get("q").unwrap_or_default().to_lowercase();
    let mut sets = hub.0.board.rolling_sets(query.get("namespace"));
    sets.retain(|set| set.key.name.contains(&word));
    sets
}

/// What is in view, and matches the search.
fn chosen(hub: &Dashboard, query: &Query) -> View {
    let mut view = hub.view(query.get("namespace"));
    if let Some(word) = query.get("q").map(str::to_lowercase) {
        let matches = |name: &str, set: Option<&str>, cluster: &str| {
            [name, set.unwrap_or_default(), cluster].iter().any(|text| text.contains(&word))
        };
        view.standings
            .retain(|standing| matches(&standing.name, standing.set.as_deref(), &standing.cluster));
        view.held.retain(|hold| matches(&hold.name, hold.set.as_deref(), &hold.cluster));
    }
    view
}

struct Page<'a> {
    hub: &'a Dashboard,
    title: &'a str,
    headers: &'a HeaderMap,
    query: Result<Query, Refusal>,
}

impl<'a> Page<'a> {
    fn new(hub: &'a Dashboard, title: &'a str, uri: &Uri, headers: &'a HeaderMap) -> Self {
        Self { hub, title, headers, query: Query::of(uri) }
    }

    /// The viewer must be admitted to the object's own namespace, whatever the query names.
    fn about(hub: &'a Dashboard, key: &'a ObjectKey, uri: &Uri, headers: &'a HeaderMap) -> Self {
        let query = Query::of(uri).map(|query| query.with("namespace", &key.namespace));
        Self { hub, title: &key.name, headers, query }
    }

    async fn show(self, content: impl AsyncFnOnce(&Query) -> Result<Markup, Refusal>) -> Response {
        let shown = async {
            let query = self.query.as_ref().map_err(Refusal::clone)?;
            self.hub.admit(self.headers, query.get("namespace")).await?;
            let seen =
                self.headers.get(VERSION).and_then(|value| value.to_str().ok()?.parse().ok());
            let version = self.hub.version_after(seen).await;
            let content = content(query).await?;
            Ok::<_, Refusal>((version, html! { (notices(self.hub)) (content) }))
        };
        match shown.await {
            Ok((version, main)) => {
                ([(VERSION, version.to_string())], self.frame(&main)).into_response()
            }
            Err(refusal) => {
                (refusal.status, refusal.headers(), self.frame(&refused(&refusal))).into_response()
            }
        }
    }

    fn frame(&self, main: &Markup) -> Html<String> {
        let get = |name| self.query.as_ref().ok().and_then(|query| query.get(name));
        let scope = Query::default().with("namespace", get("namespace").unwrap_or_default());
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · towline" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/style.css";
                    script type="module" src="/live.js" {}
                }
                body {
                    header {
                        a.brand href="/" { "towline" }
                        nav {
                            a href=(scope.link("/")) { "Fleet" }
                            a href=(scope.link("/applications")) { "Applications" }
                            a href=(scope.link("/rollouts")) { "Rollouts" }
                        }
                        form action="/" role="search" {
                            input name="namespace" value=[get("namespace")]
                                aria-label="Namespace" placeholder="All namespaces";
                            input name="q" type="search" value=[get("q")]
                                aria-label="Search" placeholder="Set, cluster or name";
                            button { "Show" }
                        }
                        span #link role="status" { "Not live" }
                    }
                    main { (main) }
                }
            }
        };
        Html(page.into_string())
    }
}

fn notices(hub: &Dashboard) -> Markup {
    html! {
        @for warning in hub.warnings() { p.notice { (warning) } }
        @match hub.0.switch.get() {
            Some(towline_switch::State::Enabled) => p #switch .quiet { "The pull model is on." },
            Some(towline_switch::State::Disabled) => p #switch .notice {
                "The pull model is switched off, so no edit is delivered and rollouts wait. "
                "Other commits still deploy. "
                code { "towline pull-model enable --thaw" } " resumes it."
            },
            Some(towline_switch::State::Doubt(doubt)) => p #switch .notice {
                "Nothing is delivered while the switch is in doubt: " (doubt.to_string())
            },
            None => p #switch .notice {
                "The position of the switch is not known."
            },
        }
    }
}

fn refused(refusal: &Refusal) -> Markup {
    html! {
        h1 { (refusal.status.canonical_reason().unwrap_or_default()) }
        p { (refusal.message) }
        @if matches!(refusal.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            // The field has no name, so without the script the token goes nowhere.
            form #login {
                input #token type="password" aria-label="Token" placeholder="Token"
                    autocomplete="off" required;
                button { "Sign in" }
            }
            p.quiet { "The token is kept in this tab until it is closed." }
        }
    }
}
