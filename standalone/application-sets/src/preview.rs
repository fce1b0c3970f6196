//! What a set would do, for a set that is only a file so far. Nothing here writes to a hub.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::core::DynamicObject;
use serde_json::Value;
use tokio::time::timeout;
use towline_git::{Access, Protocol, Remote, Repositories, Repository};
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    argo::{Application, ApplicationSet, set::GENERATED_BY},
    meta::{Meta, ObjectKey},
    rollout::annotation::MARK,
};

use crate::{
    Problem,
    body::Body,
    generate::generate,
    generator::Tree,
    inputs::{Collection, Objects, Revision, Source},
    options::{Options, Site},
    plan::{Live, Write, has_owner, owner, plan},
    rollout::{Pointer, Policy, pinned},
    service::{Answer, Query, Services},
    spec::Spec,
};

/// How long to try for the hub's repository Secrets, which the user may not be allowed to read.
const ACCESS_PATIENCE: Duration = Duration::from_secs(5);

/// Previews sets, with or without a hub.
///
/// To generate a set from files and Git alone, as an agent would, pass no hub, the objects in the
/// files as `given`, and [`Options`] whose `site` is [`Site::Spoke`]. The `clusters` generator then
/// yields the cluster Secrets among those objects, and `in-cluster` as Argo CD does. A given object
/// counts only in its set's namespace. Each [`Transition::after`] is an Application's manifest.
///
/// Forges and plugins are asked as the controller asks them, with the tokens in the given Secrets.
pub struct Previewer {
    hub: Option<Client>,
    given: Objects,
    repositories: Repositories,
    services: Services,
    options: Options,
}

/// What the controller would make of one set.
#[non_exhaustive]
pub struct Preview {
    /// Every Application that it generates or would prune, by name.
    pub applications: Vec<Transition>,
    /// What would keep a part of it from being carried out.
    pub obstacle: Option<Problem>,
}

/// One Application, as manifests that hold only what a set decides.
#[non_exhaustive]
pub struct Transition {
    /// Which.
    pub key: ObjectKey,
    /// As the hub has it, or as it would be when it is pruned.
    pub before: Option<Value>,
    /// As it would be; `None` if it would be pruned.
    pub after: Option<Value>,
}

impl Previewer {
    /// Generators read the `given` objects in place of the hub's of the same name.
    pub fn new(
        hub: Option<Client>,
        given: Vec<DynamicObject>,
        options: impl Into<Options>,
    ) -> Self {
        let (given, options) = (given.into_iter().map(Arc::new).collect(), options.into());
        let services = Services::new(&options.token_hosts);
        Self {
            hub,
            given,
            services,
            repositories: Repositories::new(options.repositories.clone()),
            options,
        }
    }

    /// Generates a set, and compares the result with the hub if there is one.
    pub async fn preview(&self, set: &ApplicationSet) -> Result<Preview, Problem> {
        let (spec, namespace) = (Arc::new(Spec::of(set, self.options.site)?), set.key().namespace);
        let mut reading =
            Reading { of: self, namespace: &namespace, access: None, open: Vec::new() };
        // The hub's Applications are pinned, so only pinned ones can be compared with them.
        let is_pinned = Policy::of(set)?.is_some() && self.hub.is_some();
        let mut generated = if is_pinned {
            pinned(&spec, &mut reading).await?.0
        } else {
            generate(&spec, &mut reading).await?
        };
        let (set, live) = self.on_the_hub(set).await.map_err(Problem::unreadable)?;
        for (name, body) in generated.applications.iter_mut().filter(|_| is_pinned) {
            let mark = live.get(name).and_then(|app| app.annotation(MARK));
            body.annotations.extend(mark.map(|mark| (MARK.into(), mark.into())));
        }

        let names = generated.applications.keys();
        let mut after: BTreeMap<_, _> =
            names.map(|name| (name.clone(), live.get(name).map(|app| Body::of(app)))).collect();
        let plan = plan(&set, &spec, generated, &live)?;
        after.extend(plan.writes.into_iter().map(|write| (write.name, Some(write.body))));
        after.extend(plan.doomed.iter().map(|app| (app.name().to_owned(), None)));

        let owners = [owner(&set)];
        let transitions = after.into_iter().map(|(name, after)| {
            let preserved = |app| {
                Write::preserving_workload(app)
                    .filter(|_| after.is_none() && spec.preserves_workloads())
            };
            let before = live
                .get(&name)
                .map(|app| preserved(app).map_or_else(|| Body::of(app), |write| write.body));
            let key = ObjectKey::new(&namespace, name);
            let manifest = |body: Option<Body>| body.map(|body| body.manifest(&key, &owners));
            Transition { before: manifest(before), after: manifest(after), key }
        });
        Ok(Preview { applications: transitions.collect(), obstacle: plan.obstacle })
    }

    /// The set with the UID that it has there, and the Applications beside it.
    async fn on_the_hub(
        &self,
        set: &ApplicationSet,
    ) -> Result<(ApplicationSet, Live), towline_runtime::Error> {
        let (mut set, key) = (set.clone(), set.key());
        let Some(hub) = &self.hub else { return Ok((set, Live::new())) };
        let stored = Api::<ApplicationSet>::new(hub).get(&key).await?;
        let mut live = Api::<Application>::new(hub).list(&Scope::namespace(key.namespace)).await?;
        // towline would complain of unmarked Applications. If the set does not, it is Argo CD's.
        if let Some(stored) = stored.as_ref().filter(|stored| stored.error().is_none()) {
            for app in live.iter_mut().filter(|app| has_owner(app, stored)) {
                let annotations = app.metadata.annotations.get_or_insert_default();
                annotations.entry(GENERATED_BY.into()).or_insert_with(|| key.name.clone());
            }
        }
        set.metadata.uid = stored.and_then(|stored| stored.metadata.uid);
        Ok((set, live.into_iter().map(|app| (app.name().to_owned(), Arc::new(app))).collect()))
    }
}

struct Reading<'a> {
    of: &'a Previewer,
    namespace: &'a str,
    access: Option<Access>,
    /// Their checkouts are being read.
    open: Vec<Repository>,
}

impl Reading<'_> {
    async fn remote(
        &mut self,
        protocol: Protocol,
        url: &str,
        project: &str,
    ) -> Result<Remote, Problem> {
        if let Some(hub) = self.of.hub.as_ref().filter(|_| self.access.is_none()) {
            let access = self.access.insert(Access::start(hub, &Scope::namespace(self.namespace)));
            drop(timeout(ACCESS_PATIENCE, access.synced()).await);
        }
        let remote = match &self.access {
            Some(access) => access.remote(protocol, url, self.namespace, project),
            None => Remote::public(url),
        };
        remote.map_err(Problem::unreadable)
    }

    fn repository(&mut self, remote: &Remote) -> Result<Repository, Problem> {
        let repository = self.of.repositories.open(remote, || {}).map_err(Problem::unreadable)?;
        self.open.push(repository.clone());
        Ok(repository)
    }
}

impl Source for Reading<'_> {
    async fn objects(&mut self, collection: &Collection) -> Result<Objects, Problem> {
        let is_meant = |object: &&Arc<DynamicObject>| {
            collection.includes(object) && object.key().namespace == self.namespace
        };
        let mut objects: Objects = self.of.given.iter().filter(is_meant).cloned().collect();
        match &self.of.hub {
            Some(hub) => {
                let mut stored = collection.list(hub, self.namespace).await?;
                stored.retain(|stored| !objects.iter().any(|given| given.name() == stored.name()));
                objects.extend(stored);
            }
            None if self.of.options.site == Site::Spoke => {}
            None if matches!(collection, Collection::Secret(_) | Collection::ConfigMap(_)) => {}
            None if self.of.given.iter().any(|given| names_clusters(given, self.namespace)) => {}
            None => {
                return Err(Problem::generating(
                    "its clusters are not known without a hub; pass --kubeconfig, or add a file \
                     with the cluster Secrets, or the ConfigMap and PlacementDecisions",
                ));
            }
        }
        Ok(objects)
    }

    async fn tree(&mut self, revision: &Revision, project: &str) -> Result<Tree, Problem> {
        let remote = self.remote(Protocol::Git, &revision.url, project).await?;
        revision.check_out(&self.repository(&remote)?).await
    }

    async fn resolve(&mut self, pointer: &Pointer, project: &str) -> Result<String, Problem> {
        let remote = self.remote(pointer.protocol(), &pointer.url, project).await?;
        match pointer.protocol() {
            Protocol::Git => pointer.commit_in(&self.repository(&remote)?).await,
            _ => pointer.version_at(&remote, &self.of.options.repositories.dir).await,
        }
    }

    async fn answer(&mut self, query: &Query) -> Result<Arc<Answer>, Problem> {
        self.of.services.ask(query).await
    }
}

fn names_clusters(object: &DynamicObject, namespace: &str) -> bool {
    object.key().namespace == namespace
        && (Collection::ClusterSecrets.includes(object) || object.data["status"].is_object())
}
