//! Reading a question about a cluster from a request, and putting it to the desk.

use axum::{
    extract::{FromRequestParts, Path},
    http::{StatusCode, request::Parts},
};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use towline_questions::Replies;
use towline_schema::{
    meta::ObjectKey,
    question::{self, Cause, FleetDiff, LogEntry, LogOptions, Revision, Selection, Tree},
    subject::{Kind, Subject},
};

use super::{
    Dashboard,
    request::{Query, Refusal, check_namespace},
};

/// A browser lets another site send a form or a plain POST here, but no header of its own choice.
const ASKED_ON_PURPOSE: &str = "towline-ask";

pub(super) enum Answer {
    Trees(Vec<Tree>),
    Logs(Replies<LogEntry>),
    Diff(FleetDiff),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Topic {
    Tree,
    Logs,
    Diff,
}

impl Dashboard {
    /// Answers a request whose path ends in a topic, a namespace and a name.
    pub(super) async fn ask(&self, mut request: Parts) -> Result<Answer, Refusal> {
        let Ok(Path((topic, namespace, name))) =
            Path::<(Topic, String, String)>::from_request_parts(&mut request, &()).await
        else {
            let why = "The path must end in `tree`, `logs` or `diff`, a namespace and a name.";
            return Err(Refusal::new(StatusCode::NOT_FOUND, why));
        };
        if !request.headers.contains_key(ASKED_ON_PURPOSE) {
            let why = "A question needs the header `Towline-Ask: true`, which no other site can \
                       make a browser send.";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
        }
        check_namespace(&namespace)?;
        let query = Query::of(&request.uri)?;
        let selection = selection(ObjectKey::new(namespace, name), &query)?;
        let (caller, desk) = (self.0.guard.identify(&request.headers).await?, self.desk());
        Ok(match topic {
            Topic::Tree => Answer::Trees(desk.trees(&caller, &selection).await?),
            Topic::Logs => {
                let mut entries = desk.logs(&caller, &selection, log_options(&query)?).await?;
                // A cluster's refusal comes in place of the first entry, and sets the status.
                let first = entries.try_next().await?;
                Answer::Logs(stream::iter(first.map(Ok)).chain(entries).boxed())
            }
            Topic::Diff => Answer::Diff(desk.diff(&caller, &selection, revision(&query)?).await?),
        })
    }
}

fn selection(key: ObjectKey, query: &Query) -> Result<Selection, Refusal> {
    let kind = match query.get("kind").map(str::to_lowercase).as_deref() {
        None => None,
        Some("application") => Some(Kind::Application),
        Some("applicationset") => Some(Kind::ApplicationSet),
        Some(_) => return Err(invalid("`kind` must be `Application` or `ApplicationSet`.")),
    };
    Ok(Selection { subject: Subject { key, kind }, cluster: query.get("cluster").map(Into::into) })
}

fn log_options(query: &Query) -> Result<LogOptions, Refusal> {
    let options = LogOptions {
        pod: query.get("pod").map(Into::into),
        container: query.get("container").map(Into::into),
        previous: query.flag("previous")?,
        tail: query.number("tail")?.unwrap_or(LogOptions::DEFAULT_TAIL),
        follow: query.flag("follow")?,
    };
    if options.tail > LogOptions::MAX_TAIL {
        return Err(invalid(format!("`tail` may be {} at most.", LogOptions::MAX_TAIL)));
    }
    if options.previous && options.follow {
        return Err(invalid("The previous run has ended, so it cannot be followed."));
    }
    Ok(options)
}

fn revision(query: &Query) -> Result<Option<Revision>, Refusal> {
    let repository = query.get("repository").map(Into::into);
    match query.get("revision") {
        Some(name) => Ok(Some(Revision { name: name.into(), repository })),
        None if repository.is_some() => Err(invalid("A repository needs a revision.")),
        None => Ok(None),
    }
}

fn invalid(why: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, why)
}

impl From<question::Refusal> for Refusal {
    fn from(refusal: question::Refusal) -> Self {
        let (status, lead) = match refusal.cause {
            Cause::Invalid => (StatusCode::BAD_REQUEST, "Cannot be asked"),
            Cause::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            Cause::Forbidden => (StatusCode::FORBIDDEN, "Not allowed"),
            Cause::OverLimit => (StatusCode::TOO_MANY_REQUESTS, "Over a limit"),
            Cause::Silent => (StatusCode::GATEWAY_TIMEOUT, "No answer"),
            Cause::Unsupported => (StatusCode::NOT_IMPLEMENTED, "Not supported"),
            _ => (StatusCode::BAD_GATEWAY, "Failed"),
        };
        Self::new(status, format!("{lead}: {}.", refusal.message.trim_end_matches('.')))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(text: &str) -> Query {
        Query::of(&format!("/?{text}").parse().unwrap()).unwrap()
    }

    #[test]
    fn the_options_of_logs_are_read_as_a_form_sends_them() {
        let usual = LogOptions::default;
        let cases = [
            ("pod=&container=&tail=", Some(usual())),
            ("pod=a%2Fb&tail=0", Some(LogOptions { pod: Some("a/b".into()), tail: 0, ..usual() })),
            ("follow=true&previous=false", Some(LogOptions { follow: true, ..usual() })),
            ("follow=true&previous=true", None),
            ("follow=perhaps", None),
            ("tail=-1", None),
            ("tail=10001", None),
        ];
        for (text, expected) in cases {
            assert_eq!(log_options(&query(text)).ok(), expected, "{text}");
        }
    }
}
