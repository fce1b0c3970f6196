//! The requests of one query. No message quotes a server's answer, which may repeat the token, or
//! come from a server that the set's author could not read.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    sync::Arc,
};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::Value;
use towline_git::{
    Http, Response,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue},
};
use towline_runtime::off_thread;
use url::Url;

use super::{Answer, Forge, Login, Question, Server, Services, forge};
use crate::budget::MAX_ROWS;

const MAX_REQUESTS: usize = 10_000;
const MAX_LIST_BYTES: usize = 256 << 20;
const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub(super) struct Session<'a> {
    services: &'a Services,
    server: &'a Server,
    http: Arc<Http>,
    /// The word before the token in `Authorization`.
    scheme: &'static str,
    requests: Cell<usize>,
    doubt: RefCell<Option<String>>,
}

impl<'a> Session<'a> {
    pub(super) fn new(services: &'a Services, server: &'a Server, question: &Question) -> Self {
        let scheme = match question {
            Question::Repositories(Forge::Gitea, _) | Question::Pulls(Forge::Gitea, _) => "token",
            _ => "Bearer",
        };
        let http = services.client(server);
        Self { services, server, http, scheme, requests: Cell::new(0), doubt: RefCell::default() }
    }

    /// The address of a path below the server's. Each segment is escaped, slashes included.
    pub(super) fn url<'s>(
        &self,
        segments: impl IntoIterator<Item = &'s str>,
        parameters: &[(&str, &str)],
    ) -> Url {
        let mut url = self.server.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        for (name, value) in parameters.iter().filter(|(_, value)| !value.is_empty()) {
            url.query_pairs_mut().append_pair(name, value);
        }
        url
    }

    /// `None` if the server has no such thing.
    pub(super) async fn get<T>(&self, url: &Url) -> Result<Option<T>, String>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let Some(response) = self.send(url, None).await? else { return Ok(None) };
        self.decode(url, response.body).await.map(Some)
    }

    pub(super) async fn post<T>(&self, url: &Url, body: &str) -> Result<T, String>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let response = self.send(url, Some(body)).await?.ok_or_else(|| self.not_found(url))?;
        self.decode(url, response.body).await
    }

    /// The items of all pages, or `None` if the server has no such list. They are a set, as one
    /// that is pushed onto the next page by a newcomer comes twice.
    pub(super) async fn list<T>(
        &self,
        forge: Forge,
        url: &Url,
    ) -> Result<Option<BTreeSet<T>>, String>
    where
        T: DeserializeOwned + Ord + Send + 'static,
    {
        let (mut items, mut bytes) = (BTreeSet::new(), 0);
        for number in 1.. {
            let mut url = url.clone();
            url.query_pairs_mut().extend_pairs([forge.page_size(), ("page", &number.to_string())]);
            let Some(Response { headers, body, .. }) = self.send(&url, None).await? else {
                return if number == 1 { Ok(None) } else { Err(self.not_found(&url)) };
            };
            bytes += body.len();
            // Gitea writes an empty list as null.
            let page = self.decode::<Option<Vec<T>>>(&url, body).await?.unwrap_or_default();
            let before = items.len();
            items.extend(page);
            if items.len() > MAX_ROWS || bytes > MAX_LIST_BYTES {
                let most = format!("{MAX_ROWS} items or {} MiB", MAX_LIST_BYTES >> 20);
                return Err(self.failure(&url, &format!("lists more than the limit of {most}")));
            }
            let lacks_some = forge::total(&headers).is_some_and(|total| items.len() < total);
            if !lacks_some && !forge::has_next_page(&headers) {
                break;
            } else if items.len() == before {
                let doubt = self.failure(&url, "lists less than it says it has");
                self.doubt.replace(Some(doubt));
                break;
            }
        }
        Ok(Some(items))
    }

    pub(super) fn answer(&self, rows: &[Value]) -> Answer {
        Answer::new(rows, self.doubt.take())
    }

    pub(super) fn not_found(&self, url: &Url) -> String {
        self.failure(url, "is not found (HTTP 404); check the name, and that the token may see it")
    }

    pub(super) fn failure(&self, url: &Url, what: &str) -> String {
        format!("{}{} {what}", self.server.name(), url.path())
    }

    /// A successful response, or `None` for a 404.
    async fn send(&self, url: &Url, body: Option<&str>) -> Result<Option<Response>, String> {
        self.services.check_pause(self.server)?;
        if self.requests.replace(self.requests.get() + 1) >= MAX_REQUESTS {
            let name = self.server.name();
            return Err(format!(
                "{name}: the listing takes more than {MAX_REQUESTS} requests; narrow it"
            ));
        }
        let mut headers = self.headers().await?;
        let response = match body {
            None => self.http.get(url.as_str(), headers).await,
            Some(body) => {
                headers.insert(CONTENT_TYPE, JSON);
                self.http.post(url.as_str(), headers, body.into()).await
            }
        };
        let response = response.map_err(|cause| cause.to_string())?;
        let Response { status, headers, body, .. } = &response;
        if let Some(until) = forge::pause(*status, headers, body, Timestamp::now()) {
            self.services.pause(self.server, until);
            self.services.check_pause(self.server)?;
        }
        let what = match status {
            200..300 => return Ok(Some(response)),
            404 => return Ok(None),
            401 | 403 => {
                format!("is refused (HTTP {status}); check the token, and what it may read")
            }
            _ => format!("fails with HTTP {status}"),
        };
        Err(self.failure(url, &what))
    }

    async fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, JSON)]);
        let token = match &self.server.login {
            None => return Ok(headers),
            Some(Login::Token(token)) => token.clone(),
            Some(Login::App(app, owner)) => {
                app.token(&self.http, owner).await.map_err(|cause| cause.to_string())?
            }
        };
        let login = format!("{} {token}", self.scheme).try_into();
        headers.insert(AUTHORIZATION, login.map_err(|_| "the token must be one line of text")?);
        Ok(headers)
    }

    async fn decode<T>(&self, url: &Url, body: Vec<u8>) -> Result<T, String>
    where
        T: DeserializeOwned + Send + 'static,
    {
        off_thread(move || serde_json::from_slice(&body)).await.map_err(|cause| {
            let (line, column) = (cause.line(), cause.column());
            let what = format!(
                "does not answer as its API should, at line {line}, column {column}; check the address"
            );
            self.failure(url, &what)
        })
    }
}
