//! Following Applications, and giving each a pass when something about it changes.

mod syncer;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use towline_git::Access;
use towline_runtime::{Api, Cache, Client, Error, Events, Next, Priority, Queue, Scope, Shutdown};
use towline_schema::{
    argo,
    meta::{Meta, ObjectKey, is_dns_label},
    pull,
};

pub use self::syncer::Syncer;
use crate::{
    cluster::{
        Census, Cluster, Declarations, Neighbours, Projects, Registrations, Settings,
        awaits_finalizing,
    },
    pass::{AppCache, Pass, Wakers, context::Context},
    render::{Capabilities, RenderOptions, Renderer},
    spec::{Application, HealthScripts, NamespacePattern, homes, is_original},
};

/// The queue does not count a pass that is stuck on some server.
const WORKERS: usize = 16;

/// How Applications are synced.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How repositories are kept.
    pub repositories: towline_git::Options,
    /// The namespaces whose Applications are synced; all of them if there are none. Each is a
    /// name, a glob, or a regular expression between slashes.
    pub namespaces: Vec<String>,
    /// If set, no other Application is synced.
    pub only: Option<ObjectKey>,
    /// The commands that a render may run.
    pub rendering: RenderOptions,
    /// The name that this cluster has on its hub, by which a sync window may select it.
    pub cluster_name: Option<String>,
    /// For the kinds that `argocd-cm` has no health check for.
    pub health_scripts: HealthScripts,
    /// What an [`Inspector`](crate::Inspector) renders through.
    pub syncer: Syncer,
}

impl Options {
    /// Options for the Applications of every namespace.
    pub fn new(repositories: towline_git::Options) -> Self {
        let (namespaces, rendering, cluster_name, health_scripts, syncer) = Default::default();
        Self {
            repositories,
            namespaces,
            only: None,
            rendering,
            cluster_name,
            health_scripts,
            syncer,
        }
    }
}

/// Syncs Applications until shutdown. It begins once every cache has synced.
pub async fn run(client: &Client, options: Options, shutdown: &Shutdown) {
    let syncer = options.syncer.clone();
    let Some(controller) = shutdown.run_until_cancelled(Controller::start(client, options)).await
    else {
        return;
    };
    let controller = Arc::new(controller);
    syncer.lead_to(&controller);
    tracing::info!("syncing Applications");
    let census = &controller.context.census;
    tokio::join!(
        controller.context.queue.run(WORKERS, shutdown, |key| controller.reconcile(key)),
        census.queue.run(1, shutdown, |namespace| census.take(namespace)),
        controller.finalizing.run(1, shutdown, |key| controller.context.projects.finalize(key)),
    );
}

struct Controller {
    context: Context,
    /// Deleted projects that wait for their finalizer.
    finalizing: Queue<ObjectKey>,
    namespaces: Namespaces,
    caches: Mutex<HashMap<ObjectKey, AppCache>>,
}

impl Controller {
    async fn start(
        client: &Client,
        Options { repositories, namespaces, only, rendering, cluster_name, health_scripts, .. }: Options,
    ) -> Self {
        let scope = match &namespaces[..] {
            [one] if is_dns_label(one) => Scope::namespace(one),
            _ => Scope::all(),
        };
        let namespaces = Namespaces { only, ..Namespaces::new(&namespaces) };
        let applications = Cache::<Application>::start(Api::new(client), scope.clone());
        let projects = Projects::start(client, scope);
        let settings = Settings::start(client);
        let access = Access::start(client, &Scope::all());
        tokio::join!(
            applications.synced(),
            projects.cache.synced(),
            settings.cache.synced(),
            access.synced()
        );

        let queue = Queue::new("git-sync");
        let waiters = queue.clone();
        let declarations = Declarations::new(move |key| waiters.add(key));
        let neighbours = Neighbours::new(client, &applications, declarations);
        expect_renders(&applications, Arc::clone(&neighbours.declarations), namespaces.clone());
        let governed = applications.index(|app| homes(&app.key()));
        let revisit = {
            let (queue, declarations) = (queue.clone(), Arc::clone(&neighbours.declarations));
            move |home: &str| {
                for key in governed.keys(home) {
                    declarations.lock().outdate(&key, Instant::now());
                    queue.add_with(key, Priority::Background);
                }
            }
        };
        follow(&projects.cache, revisit.clone());
        follow(&settings.cache, revisit.clone());
        let registrations = Registrations::new(client, revisit.clone());
        access.subscribe(revisit);
        let edits = queue.clone();
        applications.subscribe(move |old, new| {
            new.or(old).inspect(|app| edits.add(app.key()));
        });
        let finalizing = finalizing(&applications, &projects, namespaces.clone());
        let context = Context {
            applications,
            cluster: Cluster::new(client, health_scripts),
            cluster_name,
            neighbours,
            events: Events::new(client, "towline-git-sync"),
            renderer: Renderer::new(Capabilities::of(client), access, repositories, rendering),
            projects,
            settings,
            registrations,
            census: Census::new(client, queue.clone()),
            queue,
        };
        Self { context, finalizing, namespaces, caches: Mutex::default() }
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let mut cache = self.caches.lock().remove(&key).unwrap_or_default();
        let ticket = self.context.neighbours.declarations.lock().ticket(&key);
        let app = self.context.applications.get(&key);
        let Some(app) = app.filter(|app| is_ours(&self.namespaces, app)) else {
            return Ok(Next::Idle);
        };
        let pass = Pass::new(&self.context, app, &mut cache, self.wakers(&key), ticket);
        let wake = Box::pin(pass.run()).await;
        self.caches.lock().insert(key, cache);
        Ok(wake?.map_or(Next::Idle, Next::After))
    }

    fn wakers(&self, key: &ObjectKey) -> Wakers {
        let (queue, app) = (self.context.queue.clone(), key.clone());
        let object = Arc::new(move || queue.add(app.clone()));
        let (declarations, app) = (Arc::clone(&self.context.neighbours.declarations), key.clone());
        let wake = Arc::clone(&object);
        let repository = Arc::new(move || {
            declarations.lock().outdate(&app, Instant::now());
            wake();
        });
        Wakers { object, repository }
    }
}

/// Where Applications are synced.
#[derive(Clone)]
struct Namespaces {
    /// `None` for all of them.
    patterns: Option<Arc<[NamespacePattern]>>,
    /// The one object in them that is covered, if the others are not.
    only: Option<ObjectKey>,
}

impl Namespaces {
    /// A pattern that cannot be read matches nothing.
    fn new(written: &[String]) -> Self {
        let patterns = written.iter().filter_map(|text| {
            let report = |fault: &_| tracing::error!("--application-namespaces: {fault}");
            NamespacePattern::new(text).inspect_err(report).ok()
        });
        Self { patterns: (!written.is_empty()).then(|| patterns.collect()), only: None }
    }

    fn cover(&self, key: &ObjectKey) -> bool {
        let matches = |pattern: &NamespacePattern| pattern.matches(&key.namespace);
        self.only.as_ref().is_none_or(|only| only == key)
            && self.patterns.as_ref().is_none_or(|all| all.iter().any(matches))
    }
}

fn is_ours(namespaces: &Namespaces, app: &Application) -> bool {
    let skips = app.annotation(argo::SKIP_RECONCILE);
    namespaces.cover(&app.key()) && !skips.is_some_and(pull::is_true) && !is_original(app)
}

/// Has removals wait for a new or edited Application from the moment that the watch shows it.
fn expect_renders(
    applications: &Cache<Application>,
    declarations: Arc<Mutex<Declarations>>,
    namespaces: Namespaces,
) {
    applications.subscribe(move |old, new| {
        let renders = |app: &&Application| is_ours(&namespaces, app) && !app.is_deleting();
        match (old.filter(renders), new.filter(renders)) {
            (Some(old), Some(new)) if old.uid_str() == new.uid_str() && old.spec == new.spec => {}
            (_, Some(new)) => declarations.lock().expect(&new.key(), Instant::now()),
            (Some(old), None) => declarations.lock().forget(&old.key()),
            (None, None) => {}
        }
    });
}

/// A queue that gets each deleted project, and gets it again when an Application goes.
fn finalizing(
    applications: &Cache<Application>,
    projects: &Projects,
    namespaces: Namespaces,
) -> Queue<ObjectKey> {
    let queue = Queue::new("project-releases");
    let waiting = projects.cache.index(move |project| {
        (awaits_finalizing(project) && namespaces.cover(&project.key())).then_some(())
    });
    let revisit = {
        let queue = queue.clone();
        move || waiting.keys(&()).into_iter().for_each(|key| queue.add(key))
    };
    follow(&projects.cache, {
        let revisit = revisit.clone();
        move |_| revisit()
    });
    applications.subscribe(move |_, new| {
        if new.is_none() {
            revisit();
        }
    });
    queue
}

fn follow<T>(cache: &Cache<T>, revisit: impl Fn(&str) + Send + 'static)
where
    T: Meta + serde::de::DeserializeOwned + Send + Sync + 'static,
{
    cache.subscribe(move |old, new| {
        new.or(old).inspect(|object| revisit(&object.key().namespace));
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::pull::wire::label::PULL;

    use super::*;

    #[test]
    fn namespaces_are_covered_by_name_or_pattern() {
        let cases: [(&[&str], _); 4] =
            [(&[], true), (&["team"], false), (&["argocd", "team-*"], true), (&["/(/"], false)];
        for (written, expected) in cases {
            let written: Vec<_> = written.iter().map(|&text| text.into()).collect();
            let covers = Namespaces::new(&written).cover(&ObjectKey::new("team-a", "web"));
            assert_eq!(covers, expected, "{written:?}");
        }
    }

    #[test]
    fn a_hubs_original_is_never_synced() {
        let cases = [
            (json!({}), true),
            (json!({"labels": {PULL: "true"}}), false),
            (json!({"labels": {PULL: "T"}}), false),
            (json!({"labels": {PULL: "false"}}), true),
            (json!({"labels": {towline_schema::mirror::LABEL: "true"}}), true),
            (json!({"annotations": {towline_schema::mirror::ORIGINAL: "a/b"}}), false),
            (json!({"annotations": {argo::SKIP_RECONCILE: "true"}}), false),
        ];
        for (metadata, expected) in cases {
            let app = serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap();
            assert_eq!(is_ours(&Namespaces::new(&[]), &app), expected, "{metadata}");
        }
    }
}
