//! The forms that ask an Application's cluster, and the pieces of HTML that answer them.

mod diff;
mod logs;
mod tree;

use std::convert::Infallible;

use axum::{
    body::Body,
    extract::State,
    http::request::Parts,
    response::{Html, IntoResponse, Response},
};
use futures::StreamExt;
use maud::{Markup, html};
use towline_schema::question::LogOptions;

use super::parts::{link, render};
use crate::{
    Standing,
    dashboard::{Dashboard, question::Answer, request::Refusal},
};

/// Ends each piece, so that the script can show it at once. No text has it, once it is rendered.
const END_OF_PIECE: char = '\0';

pub(in crate::dashboard) async fn answer(State(hub): State<Dashboard>, request: Parts) -> Response {
    let piece = |markup| format!("{}{END_OF_PIECE}", render(markup).0);
    match hub.ask(request).await {
        Ok(Answer::Trees(trees)) => Html(piece(tree::of(&trees))).into_response(),
        Ok(Answer::Diff(diff)) => Html(piece(diff::of(&diff))).into_response(),
        Ok(Answer::Logs(entries)) => {
            let mut log = logs::Log::default();
            let pieces = entries.map(move |entry| Ok::<_, Infallible>(piece(log.show(entry))));
            Html(Body::from_stream(pieces)).into_response()
        }
        Err(refusal) => {
            let (status, headers) = (refusal.status, refusal.headers());
            (status, headers, Html(piece(refused(refusal)))).into_response()
        }
    }
}

fn refused(refusal: impl Into<Refusal>) -> Markup {
    html! { p.refusal role="alert" { (refusal.into().message) } }
}

/// A live update leaves these alone, so they say nothing that could go out of date.
pub(super) fn forms(Standing { namespace, name, set, .. }: &Standing) -> Markup {
    let path = |topic: &str, name: &str, kind: &str| {
        format!("{}?kind={kind}", link(&format!("/answers/{topic}"), namespace, name))
    };
    let card = |topic: &str, title: &str, fields: Markup| {
        html! {
            article.card.question #(topic) {
                h3 #{ (topic) "-title" } { (title) }
                form method="post" action=(path(topic, name, "Application")) autocomplete="off" {
                    (fields)
                    button.stop type="button" hidden { "Stop" }
                    span.quiet role="status" {}
                }
                div.answer role="region" aria-labelledby={ (topic) "-title" } {}
            }
        }
    };
    let text = |name: &str, label: &str, usual: &str| {
        html! { label { (label) input name=(name) placeholder=(usual) autocapitalize="none"; } }
    };
    let choice = |name: &str, label: &str| {
        html! { label.choice { input type="checkbox" name=(name) value="true"; (label) } }
    };
    html! {
        section #questions data-keep {
            h2 { "Ask the cluster" }
            (card("tree", "Objects and events", html! { button { "Show the tree" } }))
            (card("logs", "Logs", html! {
                (text("pod", "Pod", "All"))
                (text("container", "Container", "The usual one"))
                label {
                    "Last lines"
                    input name="tail" type="number" min="0" max=(LogOptions::MAX_TAIL)
                        placeholder=(LogOptions::DEFAULT_TAIL);
                }
                div.choices { (choice("previous", "Previous run")) (choice("follow", "Follow")) }
                button { "Show logs" }
            }))
            (card("diff", "What a sync would change", html! {
                (text("revision", "Revision", "Its own"))
                (text("repository", "Repository", "If it has several"))
                button { "Show the diff" }
                @if let Some(set) = set {
                    button formaction=(path("diff", set, "ApplicationSet")) { "Diff the whole set" }
                }
            }))
        }
    }
}
