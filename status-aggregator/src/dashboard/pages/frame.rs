//! What surrounds every page, and what stands in for one that is refused.

use axum::{
    http::{HeaderMap, StatusCode, Uri},
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use towline_schema::meta::ObjectKey;

use super::parts::{APPLICATIONS, FLEET, ROLLOUTS, render};
use crate::dashboard::{
    Dashboard,
    filter::{FILTERS, SCOPE},
    request::{Query, Refusal},
};

/// The request of an open page for its next version, and the answer's version.
const VERSION: &str = "towline-version";

pub(super) struct Page<'a> {
    hub: &'a Dashboard,
    title: &'a str,
    /// The page that shows the results of a search from this one.
    list: &'static str,
    headers: &'a HeaderMap,
    query: Result<Query, Refusal>,
}

impl<'a> Page<'a> {
    pub(super) fn listing(
        hub: &'a Dashboard,
        (title, list): (&'a str, &'static str),
        uri: &Uri,
        headers: &'a HeaderMap,
    ) -> Self {
        Self { hub, title, list, headers, query: Query::of(uri) }
    }

    /// The viewer must be admitted to the object's own namespace, whatever the query names.
    pub(super) fn about(
        hub: &'a Dashboard,
        key: &'a ObjectKey,
        uri: &Uri,
        headers: &'a HeaderMap,
    ) -> Self {
        let query = Query::of(uri).map(|query| query.with("namespace", &key.namespace));
        Self { hub, title: &key.name, list: FLEET, headers, query }
    }

    pub(super) async fn show(
        self,
        content: impl AsyncFnOnce(&Query) -> Result<Markup, Refusal>,
    ) -> Response {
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
            Err(refusal) => self.refuse(&refusal),
        }
    }

    pub(super) fn refuse(&self, refusal: &Refusal) -> Response {
        let main = match refusal.status {
            StatusCode::UNAUTHORIZED => sign_in(refusal),
            StatusCode::FORBIDDEN => self.choose_namespace(refusal),
            status => html! {
                h1 { (status.canonical_reason().unwrap_or_default()) }
                p { (refusal.message) }
                p { a href=(FLEET) { "Go to the fleet" } }
            },
        };
        (refusal.status, refusal.headers(), self.frame(&main)).into_response()
    }

    fn choose_namespace(&self, refusal: &Refusal) -> Markup {
        let query = self.query.clone().unwrap_or_default();
        html! {
            h1 { "Choose a namespace" }
            p { (refusal.message) }
            // The script follows this link at once.
            @if let Some(home) = &refusal.home {
                p { a #home href=(query.with("namespace", home).link(self.list)) { "Show " (home) } }
            }
            form #choose action=(self.list) {
                input name="namespace" aria-label="Namespace" placeholder="Namespace"
                    autocapitalize="none" required;
                button { "Show" }
            }
            p.quiet { "To use another token, sign out." }
        }
    }

    fn frame(&self, main: &Markup) -> Html<String> {
        let query = self.query.clone().unwrap_or_default();
        let scope = query.only(&SCOPE);
        render(html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · towline" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/style.css";
                    link rel="stylesheet" href="/answers.css";
                    script type="module" src="/live.js" {}
                    script type="module" src="/questions.js" {}
                }
                body {
                    header {
                        a.skip href="#content" { "Skip to the content" }
                        a.brand href=(FLEET) { "towline" }
                        nav {
                            a href=(scope.link(FLEET)) { "Fleet" }
                            a href=(scope.link(APPLICATIONS)) { "Applications" }
                            a href=(scope.link(ROLLOUTS)) { "Rollouts" }
                        }
                        (self.search(&query))
                        button #sign-out type="button" { "Sign out" }
                        span #link role="status" { "Not live" }
                    }
                    main #content tabindex="-1" { (main) }
                }
            }
        })
    }

    fn search(&self, query: &Query) -> Markup {
        html! {
            // Or going back would fill in what was typed last, above the results of an earlier search.
            form action=(self.list) role="search" autocomplete="off" {
                input name="namespace" value=[query.get("namespace")] aria-label="Namespace"
                    placeholder="All namespaces" autocapitalize="none";
                input name="q" type="search" value=[query.get("q")] aria-label="Search"
                    placeholder="Search" title="A name, set, cluster or commit" autocapitalize="none";
                @for name in FILTERS {
                    @if let Some(value) = query.get(name) { input type="hidden" name=(name) value=(value); }
                }
                button { "Show" }
            }
        }
    }
}

fn notices(hub: &Dashboard) -> Markup {
    html! {
        @for warning in hub.warnings() { p.notice data-key="warning" { (warning) } }
        @match hub.0.switch.beside(&hub.0.board) {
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

fn sign_in(refusal: &Refusal) -> Markup {
    html! {
        section #sign-in {
            h1 { "Sign in" }
            p { (refusal.message) }
            // The field has no name, so without the script the token goes nowhere.
            form #login {
                input #token type="password" aria-label="Token" placeholder="Token"
                    autocomplete="off" required;
                button { "Sign in" }
            }
            p.quiet { "The token is kept in this tab until you sign out or close it." }
        }
    }
}
