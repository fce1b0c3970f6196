//! Asking forges and plugins for rows. An answer is a whole listing, or else a [`Problem`].

mod forge;
mod hosts;
mod plugin;
pub(crate) mod pulls;
pub(crate) mod repositories;
mod session;

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

pub(crate) use forge::Forge;
pub use hosts::TokenHost;
use jiff::Timestamp;
use parking_lot::Mutex;
use towline_git::{Credentials, GitHubApp, Http};
use url::Url;

use self::session::Session;
use crate::{
    Problem,
    params::{self, Params},
};

/// How long all the requests of one listing may take.
const DEADLINE: Duration = Duration::from_mins(10);
const KEPT_CLIENTS: usize = 16;

/// All that decides what a server answers, and how often to ask it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub(crate) server: Server,
    pub(crate) question: Question,
    /// `None` to ask again only for a refresh, or before a prune.
    pub(crate) interval: Option<Duration>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Server {
    /// Every request goes to a path below it.
    pub(crate) base: Url,
    pub(crate) login: Option<Login>,
    /// Which certificates to trust.
    pub(crate) trust: Credentials,
    /// How long each request may take.
    pub(crate) patience: Duration,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Login {
    Token(String),
    /// An app, and the account that it is installed on.
    App(GitHubApp, String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    Repositories(Forge, repositories::Search),
    Pulls(Forge, pulls::Search),
    /// The body of the request, as JSON.
    Plugin(String),
}

pub(crate) struct Answer {
    pub(crate) rows: Vec<Params>,
    /// Why rows may be missing.
    pub(crate) doubt: Option<String>,
    /// About how much memory the rows take.
    pub(crate) size: usize,
}

impl Answer {
    fn new(rows: &[serde_json::Value], doubt: Option<String>) -> Self {
        let objects = rows.iter().filter_map(|row| row.as_object());
        let size = rows.iter().map(params::size).sum();
        Self { rows: objects.map(params::from_object).collect(), doubt, size }
    }
}

impl Server {
    /// Its scheme, host and port, which is all of it that a message may hold.
    pub(crate) fn name(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}

/// Leaves out the login.
impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.server.name())
    }
}

/// What all sets share in asking. It costs nothing until the first query.
pub(crate) struct Services {
    token_hosts: Vec<TokenHost>,
    clients: Mutex<HashMap<(Credentials, Duration), Arc<Http>>>,
    /// Until when a server has told a login to keep away.
    pauses: Mutex<HashMap<(String, Option<Login>), Timestamp>>,
}

impl Services {
    pub(crate) fn new(token_hosts: &[TokenHost]) -> Self {
        Self {
            token_hosts: token_hosts.into(),
            clients: Mutex::default(),
            pauses: Mutex::default(),
        }
    }

    pub(crate) async fn ask(&self, query: &Query) -> Result<Arc<Answer>, Problem> {
        let Query { server, question, .. } = query;
        if server.login.is_some() {
            hosts::check(&self.token_hosts, &server.base).map_err(Problem::generating)?;
        }
        let asking = async {
            let session = Session::new(self, server, question);
            match question {
                Question::Repositories(forge, search) => search.run(*forge, &session).await,
                Question::Pulls(forge, search) => search.run(*forge, &session).await,
                Question::Plugin(request) => plugin::run(request, &session).await,
            }
        };
        let answer = tokio::time::timeout(DEADLINE, Box::pin(asking)).await.unwrap_or_else(|_| {
            let (name, minutes) = (server.name(), DEADLINE.as_secs() / 60);
            Err(format!("{name}: the listing took more than {minutes} minutes; narrow it"))
        });
        answer.map(Arc::new).map_err(Problem::generating)
    }

    /// Making one reads the system's certificates, and a matrix may ask for each of its rows.
    fn client(&self, server: &Server) -> Arc<Http> {
        let (mut clients, key) = (self.clients.lock(), (server.trust.clone(), server.patience));
        if clients.len() >= KEPT_CLIENTS && !clients.contains_key(&key) {
            clients.clear();
        }
        let new = || Arc::new(Http::new(&server.trust).within(server.patience));
        Arc::clone(clients.entry(key).or_insert_with(new))
    }

    fn pause(&self, server: &Server, until: Timestamp) {
        self.pauses.lock().insert((server.name(), server.login.clone()), until);
    }

    /// Fails while a rate limit is in force. GitHub bans those who go on asking.
    fn check_pause(&self, server: &Server) -> Result<(), String> {
        let (mut pauses, now) = (self.pauses.lock(), Timestamp::now());
        pauses.retain(|_, until| now < *until);
        pauses.get(&(server.name(), server.login.clone())).map_or(Ok(()), |until| {
            Err(format!(
                "{}: its rate limit is used up until {until:.0}; raise requeueAfterSeconds, or use \
                 a token that allows more",
                server.name()
            ))
        })
    }
}
