//! The last known works, kept for a restart without the hub. Passes never wait for the disk.

mod file;

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use towline_apply::compare::fingerprint;
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, ManifestWorkStatus},
};

use self::file::{Batch, File};
use crate::metrics::METRICS;

const RETRY: Duration = Duration::from_secs(5);
/// How long a report waits for a slow disk.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Store {
    file: tokio::sync::Mutex<File>,
    /// A digest of each work as it is, or is about to be, in the file.
    saved: Mutex<HashMap<Arc<str>, u64>>,
    unwritten: Mutex<Batch>,
    changed: Notify,
    /// The works that are on their way to a file that is not failing.
    underway: watch::Sender<HashSet<Arc<str>>>,
}

impl Store {
    pub(crate) fn new(dir: &Path, hub_hash: &str, cluster: &str) -> Self {
        Self {
            file: File::new(dir, hub_hash, cluster).into(),
            saved: Mutex::default(),
            unwritten: Mutex::default(),
            changed: Notify::new(),
            underway: watch::Sender::default(),
        }
    }

    pub(crate) async fn load(&self) -> Vec<ManifestWork> {
        let mut file = self.file.lock().await;
        let rows = match file.read().await {
            Ok(rows) => rows,
            Err(error) => {
                file.recover(&error).await;
                Vec::new()
            }
        };
        let decode = |(name, json): (String, String)| {
            // The decoder's message may quote a Secret.
            let report =
                |_: &_| tracing::warn!(work = name, "its stored copy is damaged, and is not used");
            serde_json::from_str(&json).inspect_err(report).ok()
        };
        rows.into_iter().filter_map(decode).collect()
    }

    /// Keeps a work with its conditions, which tell a later agent what has been done already.
    pub(crate) fn save(&self, name: &Arc<str>, work: &ManifestWork, status: &ManifestWorkStatus) {
        let of_manifests = status.resource_status.manifests.iter().flat_map(|one| &one.conditions);
        let conditions = status.conditions.iter().chain(of_manifests);
        let gist = conditions.map(|one| (&one.type_, &one.status, one.observed_generation));
        let metadata =
            (work.uid_str(), work.generation(), &work.metadata.labels, &work.metadata.annotations);
        let digest = fingerprint(&(metadata, gist.collect::<Vec<_>>()));
        if self.saved.lock().insert(Arc::clone(name), digest) == Some(digest) {
            return;
        }
        let (metadata, spec, mut status) =
            (work.metadata.clone(), work.spec.clone(), status.clone());
        for manifest in &mut status.resource_status.manifests {
            manifest.status_feedback.values.clear();
        }
        let work = ManifestWork { metadata, spec, status: Some(status) };
        self.enqueue(name, serde_json::to_string(&work).ok());
    }

    pub(crate) fn forget(&self, name: &Arc<str>) {
        self.saved.lock().remove(name);
        self.enqueue(name, None);
    }

    /// Forgets every other work, including those that an earlier process saved.
    pub(crate) fn keep_only(&self, names: HashSet<Arc<str>>) {
        self.saved.lock().retain(|name, _| names.contains(name));
        let mut unwritten = self.unwritten.lock();
        unwritten.works.retain(|name, _| names.contains(name));
        unwritten.keep_only = Some(names);
        self.changed.notify_one();
    }

    fn enqueue(&self, name: &Arc<str>, json: Option<String>) {
        self.unwritten.lock().works.insert(Arc::clone(name), json);
        if METRICS.store_failing.get() == 0 {
            self.underway.send_if_modified(|names| names.insert(Arc::clone(name)));
        }
        self.changed.notify_one();
    }

    /// Waits, but not for long, until a work is in the file.
    pub(crate) async fn flushed(&self, name: &str) {
        let mut underway = self.underway.subscribe();
        let _ =
            tokio::time::timeout(FLUSH_PATIENCE, underway.wait_for(|names| !names.contains(name)))
                .await;
    }

    /// Writes changes as they come. `on_loss` must have all works saved again.
    pub(crate) async fn run(&self, on_loss: impl Fn()) {
        loop {
            let batch = std::mem::take(&mut *self.unwritten.lock());
            let mut file = self.file.lock().await;
            let Err(error) = file.write(&batch).await else {
                METRICS.store_failing.set(0);
                self.underway.send_replace(self.unwritten.lock().works.keys().cloned().collect());
                self.changed.notified().await;
                continue;
            };
            self.unwritten.lock().take_back(batch);
            if file.recover(&error).await {
                self.saved.lock().clear();
                on_loss();
            }
            self.underway.send_replace(HashSet::new());
            tokio::time::sleep(RETRY).await;
        }
    }
}
