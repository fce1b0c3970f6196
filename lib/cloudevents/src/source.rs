//! A source of works, made to look like an API server to the agent's own client.
//!
//! An agent relies on two things that the protocol lacks: a list that is known to be complete, and
//! a live read before it deletes. Both come from a resync that also lists a made-up UID. The source
//! answers that one last, as missing, and so marks the end of its answer.

mod book;
mod requests;
mod session;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use http::Request;
use kube::{Resource, client::Body};
use parking_lot::Mutex;
use towline_schema::work::ManifestWork;

use self::{book::Book, session::Session};
use crate::{
    Driver,
    config::Config,
    driver::{Fault, subscribe},
};

pub(crate) struct Source {
    driver: Driver,
    file: PathBuf,
    cluster: String,
    client_id: String,
    book: Arc<Mutex<Book>>,
    session: Mutex<Option<Arc<Session>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Source {
    pub(crate) fn new(driver: Driver, file: &Path, cluster: &str, client_id: Option<&str>) -> Self {
        // A broker hangs up on a client when another of the same ID comes, as a standby would.
        let own_id = || format!("{cluster}-work-agent-{:08x}", fastrand::u32(..));
        Self {
            driver,
            file: file.into(),
            cluster: cluster.into(),
            client_id: client_id.map_or_else(own_id, Into::into),
            book: Arc::default(),
            session: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
        }
    }

    /// Where an API server has the cluster's works.
    pub(crate) fn path(&self) -> String {
        ManifestWork::url_path(&(), Some(&self.cluster))
    }

    pub(crate) fn into_transport(self) -> kube::Client {
        let source = Arc::new(self);
        let answer = move |request: Request<Body>| Arc::clone(&source).answer(request);
        kube::Client::new(tower::service_fn(answer), "default")
    }

    /// The session, if it follows the source.
    fn current(&self) -> Result<Arc<Session>, Fault> {
        let session = self.session.lock().clone();
        let session = session.ok_or_else(|| Fault::Unreachable("not connected yet".into()))?;
        session.check().map(|()| session)
    }

    /// The same, but it connects if need be. So the agent's cache paces the attempts, by its lists.
    async fn connected(&self) -> Result<Arc<Session>, Fault> {
        let _turn = self.connecting.lock().await;
        let running = self.session.lock().clone().filter(|session| !session.has_ended());
        let session = match running {
            Some(session) => session,
            None => self.connect().await?,
        };
        session.synced().await.map(|()| session)
    }

    async fn connect(&self) -> Result<Arc<Session>, Fault> {
        self.session.lock().take();
        // Read each time, as its credentials may have been renewed.
        let config = Config::read(self.driver, &self.file).await;
        let config = config.map_err(|error| Fault::Unreachable(error.to_string()))?;
        let (publisher, events) =
            subscribe(self.driver, &config, &self.cluster, &self.client_id).await?;
        let session = Session::start(self, publisher, events);
        *self.session.lock() = Some(Arc::clone(&session));
        Ok(session)
    }
}
