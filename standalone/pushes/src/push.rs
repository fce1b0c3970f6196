//! What a forge says has been pushed.

use std::collections::BTreeSet;

use axum::http::HeaderMap;
use serde::Deserialize;
use towline_git::{PushedRef, normalise};

use crate::signature::header;

/// The most bytes of a ref's name or an address.
const MAX_NAME_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Push {
    /// The repository, by each address that the forge gives for it.
    places: BTreeSet<String>,
    pub(crate) moved: PushedRef,
}

/// Why a push cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the payload is no push with a `ref` and the repository's address")]
pub(crate) struct Malformed;

#[derive(Deserialize)]
struct Payload {
    r#ref: String,
    repository: Option<Repository>,
    /// GitLab's, beside which its `repository` is deprecated.
    project: Option<Repository>,
}

#[derive(Deserialize)]
struct Repository {
    #[serde(alias = "web_url")]
    html_url: Option<String>,
    #[serde(alias = "git_http_url")]
    clone_url: Option<String>,
    ssh_url: Option<String>,
    git_ssh_url: Option<String>,
    default_branch: Option<String>,
}

impl Push {
    /// `None` for any other event, such as the ping with which GitHub tries a new webhook.
    pub(crate) fn read(headers: &HeaderMap, body: &[u8]) -> Result<Option<Self>, Malformed> {
        let names = ["x-github-event", "x-gitea-event", "x-gitlab-event"];
        let event = names.into_iter().find_map(|name| header(headers, name));
        if !matches!(event, Some("push" | "Push Hook" | "Tag Push Hook")) {
            return Ok(None);
        }
        // GitHub sends a form unless it is told otherwise, and Gitea can.
        let payload = serde_json::from_slice(body).ok().or_else(|| {
            let (_, json) = form_urlencoded::parse(body).find(|(name, _)| name == "payload")?;
            serde_json::from_str(&json).ok()
        });
        let Payload { r#ref, repository, project } = payload.ok_or(Malformed)?;
        let it = project.or(repository).ok_or(Malformed)?;
        let is_sound = |text: &String| (1..=MAX_NAME_BYTES).contains(&text.len());
        let urls = [it.html_url, it.clone_url, it.ssh_url, it.git_ssh_url].into_iter().flatten();
        let places: BTreeSet<_> = urls.map(|url| place(&url)).filter(is_sound).collect();
        if places.is_empty() || !is_sound(&r#ref) {
            return Err(Malformed);
        }
        Ok(Some(Self { places, moved: PushedRef::new(&r#ref, it.default_branch.as_deref()) }))
    }

    /// Whether it was pushed to a [`place`].
    pub(crate) fn is_to(&self, place: &str) -> bool {
        self.places.contains(place)
    }
}

/// An address without its scheme and user, which a forge cannot know of its readers.
pub(crate) fn place(url: &str) -> String {
    let url = normalise(url);
    let url = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest);
    let after_user = url.split_once('@').filter(|(user, _)| !user.contains('/'));
    after_user.map_or(url, |(_, rest)| rest).to_owned()
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;
    use crate::signature::tests::headers;

    /// A push to `https://git.example/team/shop`, whose default branch is `main`.
    pub(crate) fn push(name: &str) -> Push {
        let repository =
            json!({"html_url": "https://git.example/team/shop", "default_branch": "main"});
        let body = json!({"ref": name, "repository": repository}).to_string();
        Push::read(&headers(&[("x-github-event", "push")]), body.as_bytes()).unwrap().unwrap()
    }

    #[test]
    fn each_forges_push_names_its_repository_in_every_spelling() {
        let (web, ssh) =
            ("https://git.example/Team/shop", "ssh://git@ssh.example:2222/Team/shop.git");
        let github = json!({"ref": "refs/heads/main", "repository": {
            "html_url": web, "clone_url": format!("{web}.git"), "ssh_url": ssh, "default_branch": "main",
        }});
        let gitlab = json!({"ref": "refs/heads/main", "repository": {"git_ssh_url": ssh}, "project": {
            "web_url": web, "git_http_url": format!("{web}.git"), "http_url": format!("{web}.git"),
            "git_ssh_url": ssh, "ssh_url": ssh, "default_branch": "main",
        }});
        let mut form = form_urlencoded::Serializer::new(String::new());
        let requests = [
            (("x-github-event", "push"), github.to_string()),
            (("x-gitea-event", "push"), form.append_pair("payload", &github.to_string()).finish()),
            (("x-gitlab-event", "Push Hook"), gitlab.to_string()),
        ];
        let spellings = [
            ("https://git.example/team/shop.git/", true),
            ("http://robot@git.example/team/shop", true),
            ("git@git.example:team/shop.git", true),
            ("ssh://gitea@ssh.example:2222/team/shop", true),
            ("https://git.example/team/shop-two", false),
            ("https://other.example/a@git.example/team/shop", false),
        ];
        for (event, body) in requests {
            let push = Push::read(&headers(&[event]), body.as_bytes()).unwrap().unwrap();
            assert!(push.moved.moves("HEAD", ""), "{event:?}");
            for (url, expected) in spellings {
                assert_eq!(push.is_to(&place(url)), expected, "{event:?} {url}");
            }
        }
    }

    #[test]
    fn another_event_is_passed_over_and_a_broken_push_refused() {
        let read =
            |event, body: &str| Push::read(&headers(&[("x-github-event", event)]), body.as_bytes());
        assert_eq!(read("ping", "{}"), Ok(None));
        let nameless = r#"{"ref": "refs/heads/main", "repository": {"html_url": ""}}"#;
        for body in ["", "{}", "payload=%ff", &"[".repeat(100_000), nameless] {
            assert_eq!(read("push", body), Err(Malformed));
        }
    }
}
