//! Keeps one mirror on the hub for each Application that the spoke owns.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use towline_runtime::{
    Api, Cache, Client, Error, Index, Next, Outage, Preconditions, Queue, Scope, Shutdown,
};
use towline_schema::{
    argo::Application,
    meta::{Meta, ObjectKey},
    mirror::{self, TRACE_CONFIG_MAP},
    pull::{self, PullWork},
    work::ManifestWork,
};

use crate::original::{Original, Picture};

const MAX_MIRRORS: usize = 1000;
/// The least time between two writes of one mirror.
const PAUSE_FOR_ONE: Duration = Duration::from_secs(1);
/// The least time between any two writes.
const PAUSE_FOR_ALL: Duration = Duration::from_millis(50);
/// How often an Application that is over the limit tries again.
const RECHECK: Duration = Duration::from_mins(1);

/// What is mirrored, and by whom.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The cluster's name, which is its namespace on the hub.
    pub cluster: String,
    /// Without this, it mirrors only while the hub asks for that, and then deletes the mirrors.
    pub is_enabled: bool,
    /// The namespaces whose Applications are mirrored; all, if there are none.
    pub namespaces: Vec<String>,
}

impl Options {
    /// Mirrors nothing.
    pub fn new(cluster: &str) -> Self {
        Self { cluster: cluster.into(), is_enabled: false, namespaces: Vec::new() }
    }
}

/// Mirrors until shutdown. `works` are the cluster's, whose copies are not mirrored. The agent runs
/// in `namespace` of `home`.
pub async fn run(
    hub: &Client,
    spoke: &Client,
    (home, namespace): (&Client, &str),
    works: Cache<ManifestWork>,
    options: Options,
    shutdown: &Shutdown,
) {
    let trace = Trace { api: Api::new(home), key: ObjectKey::new(namespace, TRACE_CONFIG_MAP) };
    if options.is_enabled {
        return keep_mirrors(hub, spoke, &trace, works, options, shutdown).await;
    }
    if shutdown.run_until_cancelled(works.synced()).await.is_none() {
        return;
    }
    let (publish, mut requests) = watch::channel(false);
    works.subscribe(move |old, new| {
        if old.is_some() != new.is_some()
            && new.or(old).is_some_and(|it| it.name() == mirror::ERRAND)
        {
            publish.send_replace(new.is_some());
        }
    });
    while !shutdown.is_cancelled() {
        let is_asked = *requests.borrow_and_update();
        let job = async {
            if is_asked {
                keep_mirrors(hub, spoke, &trace, works.clone(), options.clone(), shutdown).await;
            } else {
                shutdown.run_until_cancelled(trace.clear_up(hub, &options.cluster)).await;
            }
            shutdown.cancelled().await;
        };
        tokio::select! {
            () = job => {}
            Ok(()) = requests.changed() => {}
        }
    }
}

async fn keep_mirrors(
    hub: &Client,
    spoke: &Client,
    trace: &Trace,
    works: Cache<ManifestWork>,
    options: Options,
    shutdown: &Shutdown,
) {
    let controller = Controller::start(hub, spoke, works, options);
    let prepare = async {
        trace.leave().await;
        controller.prepare().await;
    };
    if shutdown.run_until_cancelled(prepare).await.is_some() {
        // One worker, so that the pause between writes bounds their rate.
        controller.queue.run(1, shutdown, |name| Box::pin(controller.reconcile(name))).await;
    }
}

struct Controller {
    options: Options,
    originals: Cache<Original>,
    originals_by_mirror: Index<String, Original>,
    /// Everything in the cluster's hub namespace, so that a mirror which has lost a mark is seen.
    on_hub: Cache<Application>,
    marked: Index<(), Application>,
    works: Cache<ManifestWork>,
    works_by_copy: Index<ObjectKey, ManifestWork>,
    /// The names of mirrors.
    queue: Queue<String>,
    written: Mutex<HashMap<String, Written>>,
}

/// The last write of a mirror.
struct Written {
    at: Instant,
    picture: Picture,
    /// What the hub made of it. Something there may add to each mirror, which is no reason to
    /// write it again.
    version: Option<String>,
}

impl Controller {
    fn start(hub: &Client, spoke: &Client, works: Cache<ManifestWork>, options: Options) -> Self {
        let originals = Cache::<Original>::start(Api::new(spoke), Scope::all());
        let on_hub = Cache::<Application>::start(Api::new(hub), Scope::namespace(&options.cluster));
        Self {
            originals_by_mirror: originals.index(|original| [mirror::name(&original.key())]),
            marked: on_hub.index(|app| mirror::is_mirror(app).then_some(())),
            works_by_copy: works.index(copies),
            queue: Queue::new("mirrors"),
            written: Mutex::default(),
            options,
            originals,
            on_hub,
            works,
        }
    }

    async fn prepare(&self) {
        if self.on_hub.first_attempt().await.is_err_and(|error| error.is_forbidden()) {
            tracing::error!(
                "the hub does not let this agent write mirrors; on the hub, run `towline cluster \
                 add {} --mirror-applications`. The agent's token stays valid, and it starts to \
                 mirror by itself",
                self.options.cluster
            );
        }
        tokio::join!(self.originals.synced(), self.on_hub.synced(), self.works.synced());
        let queue = self.queue.clone();
        self.originals.subscribe(move |old, new| {
            let [before, now] = [old, new].map(|original| original?.picture.as_ref());
            if let Some(original) = new.or(old).filter(|_| before != now) {
                queue.add(mirror::name(&original.key()));
            }
        });
        let queue = self.queue.clone();
        self.on_hub.subscribe(move |old, new| {
            new.or(old).inspect(|app| queue.add(app.name().into()));
        });
        let queue = self.queue.clone();
        self.works.subscribe(move |old, new| {
            if old.map(Meta::generation) != new.map(Meta::generation) {
                let copies = old.into_iter().chain(new).flat_map(copies);
                copies.for_each(|copy| queue.add_after(mirror::name(&copy), PAUSE_FOR_ONE));
            }
        });
    }

    fn wanted(&self, name: &str) -> Option<Picture> {
        let original = self.originals_by_mirror.get(name).pop()?;
        let (key, namespaces) = (original.key(), &self.options.namespaces);
        let is_covered = namespaces.is_empty() || namespaces.contains(&key.namespace);
        original.picture.clone().filter(|_| is_covered && self.works_by_copy.count(&key) == 0)
    }

    async fn reconcile(&self, name: String) -> Result<Next, Error> {
        let key = ObjectKey::new(&self.options.cluster, &name);
        let live = self.on_hub.get(&key);
        if live.as_deref().is_some_and(|live| !mirror::is_mirror(live)) {
            if self.wanted(&name).is_some() {
                tracing::warn!(
                    "{key} on the hub is no mirror, and is in the way of one; delete it"
                );
            }
            return Ok(Next::Idle);
        }
        let Some(picture) = self.wanted(&name) else {
            self.written.lock().remove(&name);
            if let Some(live) = live {
                self.on_hub.api().delete_despite_finalizers(&live.metadata).await?;
                sleep(PAUSE_FOR_ALL).await;
            }
            return Ok(Next::Idle);
        };
        if live.as_ref().is_some_and(|live| picture.is_on(live)) {
            return Ok(Next::Idle);
        }
        if let Some(last) = self.written.lock().get(&name) {
            let version = live.as_ref().map(|live| &live.metadata.resource_version);
            if last.picture == picture && version == Some(&last.version) {
                return Ok(Next::Idle);
            } else if let Some(rest) = PAUSE_FOR_ONE.checked_sub(last.at.elapsed()) {
                return Ok(Next::After(rest));
            }
        }
        if live.is_none() && self.marked.count(&()) >= MAX_MIRRORS {
            tracing::warn!(
                "{name} is not mirrored, as a cluster may have {MAX_MIRRORS} mirrors; choose \
                 among them with --mirror-namespaces or the label {}=false",
                mirror::LABEL
            );
            return Ok(Next::After(RECHECK));
        }
        let stored = self.write(&key, &picture, live.is_some()).await;
        sleep(PAUSE_FOR_ALL).await;
        let version = stored?.metadata.resource_version;
        self.written.lock().insert(name, Written { at: Instant::now(), picture, version });
        Ok(Next::Idle)
    }

    /// The answer is left to the watch if the mirror was waiting to be deleted, as it is gone now.
    async fn write(
        &self,
        key: &ObjectKey,
        picture: &Picture,
        exists: bool,
    ) -> Result<Application, Error> {
        let api = self.on_hub.api();
        // The cache has only a part of the status.
        let live = if exists { api.decoded_as::<Value>().get(key).await? } else { None };
        let mirror = picture.to_mirror(&key.name, live.as_ref());
        let stored = match live {
            Some(_) => api.replace(key, &mirror).await?,
            None => api.create(key, &mirror).await?,
        };
        if !stored.is_deleting() {
            self.on_hub.record(stored.clone());
        }
        Ok(stored)
    }
}

/// The Applications that a work puts on its cluster.
fn copies(work: &ManifestWork) -> Vec<ObjectKey> {
    if let Some(copy) = PullWork::new(work).and_then(PullWork::copy) {
        return vec![ObjectKey::new(&copy.namespace, &copy.name)];
    }
    let manifests = work.spec.workload.manifests.iter().filter(|it| pull::is_application(it));
    manifests.filter_map(|it| Some(it.parse::<Application>().ok()?.key())).collect()
}

/// A ConfigMap that tells an agent which does not mirror that an earlier one did. It may have no
/// right to look on the hub, and mirrors that nobody keeps would stay Healthy for ever.
struct Trace {
    api: Api<ConfigMap>,
    key: ObjectKey,
}

impl Trace {
    async fn leave(&self) {
        let trace = json!({"metadata": {"name": self.key.name}});
        let mut outage = Outage::default();
        loop {
            match self.api.create(&self.key, &trace).await {
                Err(error) if error.code().is_none() => outage.endure(&error).await,
                Err(error) if !error.is_conflict() => {
                    return tracing::warn!(
                        "the mirrors will outlast --mirror-applications: {error}"
                    );
                }
                _ => return,
            }
        }
    }

    async fn clear_up(&self, hub: &Client, cluster: &str) {
        let (mirrors, mut outage) = (Api::<Application>::new(hub), Outage::default());
        let attempt = async || {
            let Some(trace) = self.api.get(&self.key).await? else { return Ok(()) };
            let all = match mirrors.list(&Scope::namespace(cluster)).await {
                // The hub's admin has taken the right back, which deletes the mirrors.
                Err(error) if error.is_forbidden() => Vec::new(),
                listed => listed?,
            };
            for live in all.iter().filter(|app| mirror::is_mirror(*app)) {
                mirrors.delete_despite_finalizers(&live.metadata).await?;
                sleep(PAUSE_FOR_ALL).await;
            }
            tracing::info!("deleted the mirrors, as --mirror-applications is off");
            let uid = trace.uid_str();
            self.api.delete(&self.key, Preconditions { uid, resource_version: None }).await
        };
        // An agent that may not read the ConfigMap could not have written it.
        while let Some(error) = attempt().await.err().filter(|error| !error.is_forbidden()) {
            outage.endure(&error).await;
        }
    }
}
