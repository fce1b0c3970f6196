//! Following Applications, and giving each a pass when something about it changes.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use towline_git::Access;
use towline_runtime::{Api, Cache, Client, Error, Events, Next, Priority, Queue, Scope, Shutdown};
use towline_schema::{
    argo,
    meta::{Meta, ObjectKey},
    pull,
    sync::SETTINGS,
};

use crate::{
    cluster::{Cluster, Declarations, Neighbours, Projects, awaits_finalizing, homes},
    pass::{AppCache, Pass, Wakers, context::Context},
    render::Renderer,
    spec::{Application, is_original},
};

/// The queue does not count a pass that is stuck on some server.
const WORKERS: usize = 16;

/// How Applications are synced.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How repositories are kept.
    pub repositories: towline_git::Options,
    /// The namespaces whose Applications are synced; all of them if there are none.
    pub namespaces: Vec<String>,
}

impl Options {
    /// Options for the Applications of every namespace.
    pub fn new(repositories: towline_git::Options) -> Self {
        Self { repositories, namespaces: Vec::new() }
    }
}

/// Syncs Applications until shutdown. It begins once every cache has synced.
pub async fn run(client: &Client, options: Options, shutdown: &Shutdown) {
    let Some(controller) = shutdown.run_until_cancelled(Controller::start(client, options)).await
    else {
        return;
    };
    tracing::info!("syncing Applications");
    tokio::join!(
        controller.context.queue.run(WORKERS, shutdown, |key| controller.reconcile(key)),
        controller.finalizing.run(1, shutdown, |key| controller.context.projects.finalize(key)),
    );
}

struct Controller {
    context: Context,
    /// Deleted projects that wait for their finalizer.
    finalizing: Queue<ObjectKey>,
    namespaces: Vec<String>,
    caches: Mutex<HashMap<ObjectKey, AppCache>>,
}

impl Controller {
    async fn start(client: &Client, Options { repositories, namespaces }: Options) -> Self {
        let scope =
            if let [only] = &namespaces[..] { Scope::namespace(only) } else { Scope::all() };
        let applications = Cache::<Application>::start(Api::new(client), scope.clone());
        let projects = Projects::start(client, scope);
        let argocd_cm = Scope::all().fields(format!("metadata.name={SETTINGS}"));
        let argocd_cm = Cache::<ConfigMap>::start(Api::new(client), argocd_cm);
        let access = Access::start(client, &Scope::all());
        tokio::join!(
            applications.synced(),
            projects.cache.synced(),
            argocd_cm.synced(),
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
        follow(&argocd_cm, revisit.clone());
        access.subscribe(revisit);
        let edits = queue.clone();
        applications.subscribe(move |old, new| {
            new.or(old).inspect(|app| edits.add(app.key()));
        });
        let finalizing = finalizing(&applications, &projects, namespaces.clone());
        let context = Context {
            applications,
            cluster: Cluster::new(client),
            neighbours,
            events: Events::new(client, "towline-git-sync"),
            renderer: Renderer::new(client, access, repositories),
            projects,
            argocd_cm,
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

fn is_ours(namespaces: &[String], app: &Application) -> bool {
    let skips = app.annotation(argo::SKIP_RECONCILE);
    covers(namespaces, &app.key())
        && !skips.is_some_and(pull::is_true)
        && !is_original(&app.metadata)
}

/// Has removals wait for a new or edited Application from the moment that the watch shows it.
fn expect_renders(
    applications: &Cache<Application>,
    declarations: Arc<Mutex<Declarations>>,
    namespaces: Vec<String>,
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
    namespaces: Vec<String>,
) -> Queue<ObjectKey> {
    let queue = Queue::new("project-releases");
    let waiting = projects.cache.index(move |project| {
        (awaits_finalizing(project) && covers(&namespaces, &project.key())).then_some(())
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

fn covers(namespaces: &[String], key: &ObjectKey) -> bool {
    namespaces.is_empty() || namespaces.contains(&key.namespace)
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
    fn a_hubs_original_is_never_synced() {
        let cases = [
            (json!({}), true),
            (json!({"labels": {PULL: "true"}}), false),
            (json!({"labels": {PULL: "T"}}), false),
            (json!({"labels": {PULL: "false"}}), true),
            (json!({"annotations": {argo::SKIP_RECONCILE: "true"}}), false),
        ];
        for (metadata, expected) in cases {
            let app = serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap();
            assert_eq!(is_ours(&[], &app), expected, "{metadata}");
        }
    }
}
