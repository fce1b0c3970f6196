//! The read-only API and pages. Both show what the board and the history already hold, and put a
//! question to a cluster only when a reader asks one.

mod access;
mod api;
mod filter;
mod grid;
mod pages;
mod question;
mod request;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::map_response,
    response::Response,
    routing::{get, post},
};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::{sync::watch, time::timeout};
use towline_runtime::{Cache, Client};

pub use self::access::Access;
use self::access::Guard;
use crate::{Board, Desk, HeldDeletion, History, Position, Standing};

/// How long a page's request for news is held open. Its ages are redrawn at least this often.
const LONGEST_POLL: Duration = Duration::from_secs(15);
/// Nothing is loaded from elsewhere, and no text of a page can run as a script.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The path, type and text of each file that the pages load.
const ASSETS: [(&str, &str, &str); 7] = [
    ("/answers.css", "text/css", include_str!("dashboard/assets/answers.css")),
    ("/icon.svg", "image/svg+xml", include_str!("dashboard/assets/icon.svg")),
    ("/live.js", "text/javascript", include_str!("dashboard/assets/live.js")),
    ("/questions.js", "text/javascript", include_str!("dashboard/assets/questions.js")),
    ("/session.js", "text/javascript", include_str!("dashboard/assets/session.js")),
    ("/style.css", "text/css", include_str!("dashboard/assets/style.css")),
    ("/update.js", "text/javascript", include_str!("dashboard/assets/update.js")),
];

/// Serves a board and its history. Clones share it.
#[derive(Clone)]
pub struct Dashboard(Arc<Shared>);

struct Shared {
    board: Board,
    history: History,
    desk: Desk,
    guard: Guard,
    switch: Position,
    /// Changes whenever a page might.
    version: watch::Sender<i64>,
}

/// What is shown of one namespace, or of all.
struct View {
    standings: Vec<Arc<Standing>>,
    held: Vec<HeldDeletion>,
}

impl Dashboard {
    /// `client` is used to ask clusters, and to check tokens if `access` asks for them.
    pub fn new(
        client: &Client,
        board: &Board,
        history: &History,
        switch: &Position,
        access: Access,
    ) -> Self {
        Self(Arc::new(Shared {
            board: board.clone(),
            history: history.clone(),
            desk: Desk::new(client, board, history),
            guard: Guard::new(client, access),
            switch: switch.clone(),
            // So that a page of an earlier process never passes for current.
            version: watch::Sender::new(Timestamp::now().as_microsecond()),
        }))
    }

    /// Where its questions go. Commands share it, so that each caller has one set of limits.
    pub fn desk(&self) -> &Desk {
        &self.0.desk
    }

    /// The pages, and the API under `/api/v1`.
    pub fn routes(&self) -> Router {
        let assets = ASSETS.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
            routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
        });
        assets
            .route("/", get(pages::fleet))
            .route("/applications", get(pages::list))
            .route("/applications/{namespace}/{name}", get(pages::application))
            .route("/rollouts", get(pages::rollouts))
            .route("/rollouts/{namespace}/{name}", get(pages::rollout))
            .route("/api/v1/rollouts", get(api::rollouts))
            .route("/api/v1/status", get(api::status))
            .route("/api/v1/history/{namespace}/{name}", get(api::history))
            .route("/answers/{topic}/{namespace}/{name}", post(pages::answer))
            .route("/api/v1/answers/{topic}/{namespace}/{name}", post(api::answer))
            .fallback(pages::unknown)
            .layer(map_response(async |response| protect(response)))
            .with_state(self.clone())
    }

    /// Keeps open pages up to date, until the future is dropped. A standby runs this too.
    pub async fn follow(&self) {
        let Shared { board, history, switch, version, .. } = &*self.0;
        board.fill().await;
        let on_hold = version.clone();
        board.sources().works.subscribe_to_changes(move |old, new| {
            if old.into_iter().chain(new).any(|work| HeldDeletion::of(work).is_some()) {
                on_hold.send_modify(|version| *version += 1);
            }
        });
        let on_rollout = version.clone();
        board.subscribe_to_rollouts(move |_, _| on_rollout.send_modify(|version| *version += 1));
        tokio::join!(
            self.announce(board.changes()),
            self.announce(history.writes()),
            self.announce(switch.state.subscribe())
        );
    }

    async fn announce<T>(&self, mut changes: watch::Receiver<T>) {
        loop {
            self.0.version.send_modify(|version| *version += 1);
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    /// Waits a while for the version to be other than `seen`, and returns it.
    async fn version_after(&self, seen: Option<i64>) -> i64 {
        let mut version = self.0.version.subscribe();
        let news = version.wait_for(|&version| Some(version) != seen).map(drop);
        drop(timeout(LONGEST_POLL, news).await);
        *version.borrow()
    }

    fn view(&self, namespace: Option<&str>) -> View {
        let (mut standings, mut held) = (self.0.board.all(), self.0.board.held_deletions());
        if let Some(namespace) = namespace {
            standings.retain(|standing| standing.namespace == namespace);
            held.retain(|held| held.namespace == namespace);
        }
        let standings = standings.into_iter().map(|it| self.0.history.backdate(it)).collect();
        View { standings, held }
    }

    /// Why what is shown may be out of date or incomplete.
    fn warnings(&self) -> Vec<String> {
        let sources = self.0.board.sources();
        let failures =
            [sources.applications.failure(), sources.works.failure(), sources.clusters.failure()];
        // A hub may lack the sets' CRD, and then has no rollouts to be wrong about.
        let sets = sources.sets.as_ref().and_then(Cache::failure).filter(|it| !it.is_not_found());
        let stale = failures.into_iter().flatten().chain(sets).next();
        let stale = stale.map(|error| format!("This may be out of date: the hub {error}."));
        let store =
            self.0.board.store_failure().map(|it| format!("This may be out of date: {it}."));
        store.or(stale).into_iter().chain(self.0.history.failure()).collect()
    }
}

fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
