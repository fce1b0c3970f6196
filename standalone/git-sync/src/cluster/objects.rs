//! The cluster, and the objects on it that an Application follows.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::APIGroup};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use towline_apply::{Discovery, LiveObject, ServedKind, Tracked, Tracker, compare::fingerprint};
use towline_runtime::{Api, Client, Endpoint, Error, off_thread};
use towline_schema::meta::{Meta, ObjectKey};

use crate::{
    health::{Verdict, script_for},
    resource::ResourceId,
    spec::{ArgoCdConfig, HealthScripts},
    swept_cache::SweptCache,
};

/// For a kind that may not be watched.
const POLL_INTERVAL: Duration = Duration::from_secs(30);
/// One for the Application's revision, and one for that of a sync which is under way.
const CACHED_DIFFS: usize = 2;

/// How many objects one pass reads or writes at a time.
pub(crate) const AT_ONCE: usize = 20;

/// Asks for another pass over one Application.
pub(crate) type Notify = Arc<dyn Fn() + Send + Sync>;
pub(crate) type Objects = SweptCache<(ResourceId, Endpoint), Arc<Watched>>;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) discovery: Discovery,
    tracker: Tracker,
    health_scripts: HealthScripts,
}

impl Cluster {
    pub(crate) fn new(client: &Client, health_scripts: HealthScripts) -> Self {
        let (discovery, tracker) = (Discovery::new(client), Tracker::new(client, POLL_INTERVAL));
        Self { client: client.clone(), discovery, tracker, health_scripts }
    }

    /// How an object that was deployed in `version` is served now, in whichever version.
    pub(crate) async fn serving(
        &self,
        id: &ResourceId,
        version: &str,
    ) -> Result<Option<ServedKind>, Error> {
        if let Some(served) = self.discovery.resolve(&id.api_version(version), &id.kind).await? {
            return Ok(Some(served));
        } else if id.group.is_empty() {
            return Ok(None);
        }
        let path = Endpoint::group_path(&id.group, "");
        let group = match self.client.get_path(path.trim_end_matches('/')).await {
            Err(Error::NotServed { .. }) => APIGroup::default(),
            group => group?,
        };
        for other in group.versions {
            if let Some(served) = self.discovery.resolve(&other.group_version, &id.kind).await? {
                return Ok(Some(served));
            }
        }
        Ok(None)
    }

    pub(crate) fn follow(
        &self,
        objects: &mut Objects,
        id: &ResourceId,
        endpoint: Endpoint,
        notify: &Notify,
    ) -> Arc<Watched> {
        let key = (id.clone(), endpoint);
        objects.get(&key).unwrap_or_else(|| {
            let notify = Arc::clone(notify);
            let followed = Watched {
                tracked: self.tracker.track(&key.1, id.key(), move || notify()),
                api: Api::at(&self.client, key.1.clone()),
                diffs: Mutex::default(),
                written: Mutex::default(),
                verdict: Mutex::default(),
            };
            objects.insert(key, Arc::new(followed))
        })
    }

    pub(crate) async fn read(&self, object: &Watched) -> Result<Option<LiveObject>, Error> {
        object.tracked.read().await.inspect_err(|error| {
            if matches!(error, Error::NotServed { .. }) {
                self.discovery.forget(object.tracked.endpoint());
            }
        })
    }

    /// The health of `tree`, which is a version of `object`. A script runs once for each version,
    /// unless it runs out of time.
    pub(crate) async fn assess(
        &self,
        argocd_cm: &ArgoCdConfig,
        id: &ResourceId,
        object: &Watched,
        tree: &Value,
    ) -> Verdict {
        let Some(script) = script_for(id, argocd_cm, &self.health_scripts) else {
            return Verdict::built_in(id, tree);
        };
        let asked = fingerprint(&(script, &tree["metadata"]));
        if let Some((_, known)) = object.verdict.lock().as_ref().filter(|last| last.0 == asked)
            && known.time_left() != Some(Duration::ZERO)
        {
            return known.clone();
        }
        let (script, tree) = (script.clone(), tree.clone());
        let verdict = off_thread(move || Verdict::by_script(&script, &tree)).await;
        *object.verdict.lock() = Some((asked, verdict.clone()));
        verdict
    }
}

/// Whether a namespace is being deleted. It is read live, as its deletion reaches the objects in
/// it sooner than it might reach a cache.
pub(crate) async fn is_terminating(client: &Client, namespace: &str) -> Result<bool, Error> {
    let live = Api::<Namespace>::new(client).get(&ObjectKey::cluster_scoped(namespace)).await?;
    Ok(live.is_none_or(|namespace| namespace.is_deleting()))
}

/// One object, which need not exist.
pub(crate) struct Watched {
    pub(crate) tracked: Tracked,
    /// For requests that need `managedFields`, or that store nothing.
    pub(crate) api: Api<Value>,
    /// Whether it is in sync, by a fingerprint of all that the answer depends on.
    diffs: Mutex<VecDeque<(u64, bool)>>,
    written: Mutex<Option<Instant>>,
    /// What a script last said, by a fingerprint of the script and the object's version.
    verdict: Mutex<Option<(u64, Verdict)>>,
}

impl Watched {
    pub(crate) fn known_in_sync(&self, diff_key: u64) -> Option<bool> {
        self.diffs
            .lock()
            .iter()
            .find(|(asked, _)| *asked == diff_key)
            .map(|(_, is_synced)| *is_synced)
    }

    pub(crate) fn remember(&self, diff_key: u64, is_synced: bool) -> bool {
        let mut diffs = self.diffs.lock();
        diffs.truncate(CACHED_DIFFS - 1);
        diffs.push_front((diff_key, is_synced));
        is_synced
    }

    pub(crate) fn note_write(&self) {
        *self.written.lock() = Some(Instant::now());
    }

    pub(crate) fn was_written_within(&self, time: Duration) -> bool {
        self.written.lock().is_some_and(|at| at.elapsed() < time)
    }
}
