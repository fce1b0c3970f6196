//! What sets read. A watch or repository is shared, and ends with its last reader. An answer of a
//! forge or plugin is kept for its set until it is due again.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use kube::core::DynamicObject;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use towline_git::{Access, Protocol, Remote, Repositories, Repository};
use towline_runtime::{Cache, Client, Index, Queue, Scope};
use towline_schema::{argo::ApplicationSet, meta::ObjectKey};

use crate::{
    Problem,
    generator::Tree,
    inputs::{Collection, MAX_INPUTS, Objects, Revision, Source},
    options::Options,
    rollout::Pointer,
    service::{Answer, Query, Services},
};

const ACCESS_PATIENCE: Duration = Duration::from_secs(20);
/// How soon a query that failed is asked again, unless its own interval is shorter.
const QUERY_RETRY: Duration = Duration::from_mins(1);

pub(crate) struct Feeds {
    client: Client,
    queue: Queue<ObjectKey>,
    sets_by_namespace: Index<String, ApplicationSet>,
    watches: Mutex<HashMap<(String, Collection), Weak<Watch>>>,
    repositories: Repositories,
    options: towline_git::Options,
    /// Started by the first set that reads a repository, so that other hubs hold no credentials in memory.
    access: OnceLock<Access>,
    services: Services,
}

struct Watch {
    cache: Cache<DynamicObject>,
    readers: Arc<Mutex<Vec<Weak<ObjectKey>>>>,
}

/// What one set follows. A change to any of it gives the set a pass.
#[derive(Default)]
pub(crate) struct Subscriptions {
    watches: HashMap<Collection, (Arc<Watch>, Arc<ObjectKey>)>,
    repositories: HashMap<Remote, Repository>,
    answers: HashMap<Query, Kept>,
    /// What the pointers to charts have named, and when.
    versions: HashMap<(Remote, Pointer), (Instant, String)>,
}

#[derive(Clone)]
struct Kept {
    answer: Result<Arc<Answer>, Problem>,
    asked: Instant,
    due: Option<Instant>,
}

impl Feeds {
    pub(crate) fn new(
        client: &Client,
        queue: &Queue<ObjectKey>,
        sets: &Cache<ApplicationSet>,
        options: &Options,
    ) -> Self {
        Self {
            client: client.clone(),
            queue: queue.clone(),
            sets_by_namespace: sets.index(|set| set.metadata.namespace.clone()),
            watches: Mutex::default(),
            repositories: Repositories::new(options.repositories.clone()),
            options: options.repositories.clone(),
            access: OnceLock::new(),
            services: Services::new(&options.token_hosts),
        }
    }

    fn watch(&self, set: &ObjectKey, collection: &Collection) -> (Arc<Watch>, Arc<ObjectKey>) {
        let (mut watches, key) = (self.watches.lock(), (set.namespace.clone(), collection.clone()));
        let watch = watches.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Arc::new(self.start_watch(&set.namespace, collection));
            watches.retain(|_, watch| watch.strong_count() > 0);
            watches.insert(key, Arc::downgrade(&watch));
            watch
        });
        let reader = Arc::new(set.clone());
        let mut readers = watch.readers.lock();
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        drop(readers);
        (watch, reader)
    }

    fn start_watch(&self, namespace: &str, collection: &Collection) -> Watch {
        let cache = Cache::start(collection.api(&self.client), collection.scope(namespace));
        let readers = Arc::new(Mutex::new(Vec::<Weak<ObjectKey>>::new()));
        let (queue, woken) = (self.queue.clone(), Arc::clone(&readers));
        cache.subscribe(move |_, _| {
            woken.lock().iter().filter_map(Weak::upgrade).for_each(|set| queue.add((*set).clone()));
        });
        Watch { cache, readers }
    }

    async fn access(&self) -> Result<&Access, Problem> {
        let access = self.access.get_or_init(|| {
            let access = Access::start(&self.client, &Scope::all());
            let (queue, sets) = (self.queue.clone(), self.sets_by_namespace.clone());
            access.subscribe(move |namespace| {
                sets.keys(namespace).into_iter().for_each(|set| queue.add(set));
            });
            access
        });
        timeout(ACCESS_PATIENCE, access.synced()).await.map_err(|_| {
            Problem::unreadable(
                "cannot read the repository Secrets; let towline list and watch Secrets and ConfigMaps",
            )
        })?;
        Ok(access)
    }
}

/// One generation's reading of one set's inputs.
pub(crate) struct Reading<'a> {
    feeds: &'a Feeds,
    set: &'a ObjectKey,
    /// If set, nothing that is read may be older.
    live_since: Option<Instant>,
    held: &'a mut Subscriptions,
    used: Subscriptions,
    /// How soon the first of its inputs is due to be read again.
    interval: Option<Duration>,
    /// The repository or server that is being read, for as long as that takes.
    awaited: watch::Sender<Option<String>>,
}

impl<'a> Reading<'a> {
    pub(crate) fn new(
        feeds: &'a Feeds,
        set: &'a ObjectKey,
        held: &'a mut Subscriptions,
        live_since: Option<Instant>,
        awaited: watch::Sender<Option<String>>,
    ) -> Self {
        Self {
            feeds,
            set,
            live_since,
            held,
            used: Subscriptions::default(),
            interval: None,
            awaited,
        }
    }

    /// Lets go of what the set no longer reads, and says when it wants to read again.
    pub(crate) fn finish(self, is_complete: bool) -> Option<Duration> {
        let Self { held, used, interval, .. } = self;
        // A generation that stopped early must not cost the later generators their clones.
        if is_complete
            || held.watches.len() + held.repositories.len() + held.answers.len() > MAX_INPUTS
        {
            *held = used;
        } else {
            held.watches.extend(used.watches);
            held.repositories.extend(used.repositories);
            held.answers.extend(used.answers);
            held.versions = used.versions;
        }
        interval
    }

    async fn remote(
        &self,
        protocol: Protocol,
        url: &str,
        project: &str,
    ) -> Result<Remote, Problem> {
        let access = self.feeds.access().await?;
        access.remote(protocol, url, &self.set.namespace, project).map_err(Problem::generating)
    }

    fn repository(&mut self, remote: Remote) -> Result<Repository, Problem> {
        let known = self.used.repositories.get(&remote).or(self.held.repositories.get(&remote));
        let repository = if let Some(known) = known {
            known.clone()
        } else {
            let (queue, set) = (self.feeds.queue.clone(), self.set.clone());
            let opened = self.feeds.repositories.open(&remote, move || queue.add(set.clone()));
            opened.map_err(Problem::unreadable)?
        };
        self.used.repositories.insert(remote, repository.clone());
        Ok(repository)
    }

    /// Charts are asked for as often as Git is polled.
    async fn version(&mut self, remote: Remote, pointer: &Pointer) -> Result<String, Problem> {
        let towline_git::Options { dir, poll_interval, .. } = &self.feeds.options;
        let key = (remote, pointer.clone());
        let held = self.held.versions.get(&key).filter(|(asked, _)| {
            self.live_since.is_none_or(|since| since <= *asked) && asked.elapsed() < *poll_interval
        });
        let (asked, version) = match held {
            Some(held) => held.clone(),
            None => (Instant::now(), pointer.version_at(&key.0, dir).await?),
        };
        let left = poll_interval.saturating_sub(asked.elapsed());
        self.interval = self.interval.into_iter().chain([left]).min();
        self.used.versions.insert(key, (asked, version.clone()));
        Ok(version)
    }
}

impl Source for Reading<'_> {
    async fn objects(&mut self, collection: &Collection) -> Result<Objects, Problem> {
        let held = self.held.watches.get(collection).cloned();
        let (watch, reader) = held.unwrap_or_else(|| self.feeds.watch(self.set, collection));
        self.used.watches.insert(collection.clone(), (Arc::clone(&watch), reader));
        if self.live_since.is_some() {
            return collection.list(&self.feeds.client, &self.set.namespace).await;
        }
        watch.cache.first_attempt().await.map_err(Problem::unreadable)?;
        Ok(watch.cache.all())
    }

    async fn tree(&mut self, revision: &Revision, project: &str) -> Result<Tree, Problem> {
        let remote = self.remote(Protocol::Git, &revision.url, project).await?;
        let repository = self.repository(remote)?;
        self.interval = self.interval.into_iter().chain(revision.interval).min();
        let oldest = revision.interval.and_then(|interval| Instant::now().checked_sub(interval));
        self.awaited.send_replace(Some(format!("the repository {}", revision.url)));
        if let Some(since) = self.live_since.or(oldest) {
            repository.refresh(since).await;
        }
        let tree = revision.check_out(&repository).await;
        self.awaited.send_replace(None);
        tree
    }

    async fn answer(&mut self, query: &Query) -> Result<Arc<Answer>, Problem> {
        let now = Instant::now();
        let held = self.held.answers.get(query).filter(|kept| {
            self.live_since.is_none_or(|since| since <= kept.asked)
                && kept.due.is_none_or(|due| now < due)
        });
        let kept = if let Some(held) = held {
            held.clone()
        } else {
            self.awaited.send_replace(Some(format!("an answer from {}", query.server.name())));
            let answer = self.feeds.services.ask(query).await;
            self.awaited.send_replace(None);
            let lasts =
                query.interval.into_iter().chain(answer.is_err().then_some(QUERY_RETRY)).min();
            Kept { answer, asked: now, due: lasts.map(|lasts| Instant::now() + lasts) }
        };
        let left = kept.due.map(|due| due.saturating_duration_since(Instant::now()));
        self.interval = self.interval.into_iter().chain(left).min();
        self.used.answers.insert(query.clone(), kept.clone());
        kept.answer
    }

    async fn resolve(&mut self, pointer: &Pointer, project: &str) -> Result<String, Problem> {
        let remote = self.remote(pointer.protocol(), &pointer.url, project).await?;
        self.awaited.send_replace(Some(format!("the repository {}", remote.url())));
        let pin = if pointer.protocol() == Protocol::Git {
            let repository = self.repository(remote)?;
            if let Some(since) = self.live_since {
                repository.refresh(since).await;
            }
            pointer.commit_in(&repository).await
        } else {
            self.version(remote, pointer).await
        };
        self.awaited.send_replace(None);
        pin
    }
}
