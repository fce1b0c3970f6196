//! The watch on one kind, or the polling that stands in for it.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use towline_runtime::{Api, Client, Endpoint, Error, Outage, Scope};

use super::slots::Slots;
use crate::LiveObject;

/// How often a kind that is polled is tried for a watch again.
const WATCH_RETRY: Duration = Duration::from_mins(1);

pub(super) struct Feed {
    pub(super) api: Api<LiveObject>,
    pub(super) endpoint: Endpoint,
    pub(super) slots: Mutex<Slots>,
    /// The one namespace of all tracked objects, or empty for the whole cluster.
    namespace: watch::Sender<String>,
    /// Whether the watch on that is open, or `None` until it has been tried.
    is_open: watch::Sender<Option<bool>>,
    poll_interval: Duration,
    polling: AtomicBool,
}

impl Feed {
    pub(super) fn new(
        client: &Client,
        endpoint: &Endpoint,
        namespace: &str,
        poll_interval: Duration,
    ) -> Self {
        Self {
            api: Api::at(client, endpoint.clone()),
            endpoint: endpoint.clone(),
            slots: Mutex::default(),
            namespace: watch::Sender::new(namespace.to_owned()),
            is_open: watch::Sender::new(None),
            poll_interval,
            polling: AtomicBool::new(false),
        }
    }

    /// Widens the watch to the whole cluster if it does not cover `namespace`.
    pub(super) fn cover(&self, namespace: &str) {
        self.namespace.send_if_modified(|watched| {
            let widen = !watched.is_empty() && watched != namespace;
            if widen {
                watched.clear();
                self.is_open.send_if_modified(|is_open| is_open.take_if(|it| *it).is_some());
            }
            widen
        });
    }

    /// Waits for the first attempt at a watch, and tells whether one is open.
    pub(super) async fn is_watching(&self) -> bool {
        self.is_open.subscribe().wait_for(Option::is_some).await.is_ok_and(|it| *it == Some(true))
    }

    pub(super) fn is_polling(&self) -> bool {
        self.polling.load(Ordering::Relaxed)
    }

    pub(super) async fn run(self: Arc<Self>) {
        let (mut outage, mut namespace) = (Outage::default(), self.namespace.subscribe());
        loop {
            let scope = Scope::namespace(namespace.borrow_and_update().clone());
            let error = tokio::select! {
                Err(error) = self.follow(&scope, &mut outage) => error,
                _ = namespace.changed() => continue,
            };
            self.is_open.send_replace(Some(false));
            if matches!(error.code(), Some(403 | 405)) {
                self.poll(&error).await;
                continue;
            }
            // If the kind itself is gone, no watch will ever come to say that its objects are.
            if matches!(error, Error::NotServed { .. }) {
                self.slots.lock().doubt_all();
            }
            outage.endure(&error).await;
        }
    }

    async fn follow(&self, scope: &Scope, outage: &mut Outage) -> Result<Infallible, Error> {
        let version = self.api.current_version(scope).await?;
        let mut watch = self.api.watch(scope, &version).await?;
        outage.end(&self.endpoint);
        self.polling.store(false, Ordering::Relaxed);
        // What was read before this watch began may have changed unseen.
        self.slots.lock().doubt_all();
        self.is_open.send_replace(Some(true));
        loop {
            let event = watch.next().await?;
            self.slots.lock().observe(&event);
        }
    }

    async fn poll(&self, refusal: &Error) {
        if !self.polling.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "{refusal}; polling {} every {:?} instead",
                self.endpoint,
                self.poll_interval
            );
        }
        let started = Instant::now();
        while started.elapsed() < WATCH_RETRY {
            self.slots.lock().doubt_all();
            tokio::time::sleep(self.poll_interval).await;
        }
    }
}
